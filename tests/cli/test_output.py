"""The layout of the commands' tables."""

import sys

import pytest

from tuner.cli.output import show_table

LONG_LABEL = "elementwise expression=" + " + ".join(["x0"] * 15)
ROWS = [(LONG_LABEL, "strided", "8.93 µs"), ("gemm", "blocked", "10.0 µs")]


def test_a_label_too_long_for_the_terminal_gets_its_own_line(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    show_table(("problem", "kernel", "tuned"), ROWS, right=(2,))
    assert capsys.readouterr().out.splitlines() == [
        "problem  kernel     tuned",
        LONG_LABEL,
        "         strided  8.93 µs",
        "gemm     blocked  10.0 µs",
    ]


def test_a_pipe_gets_each_row_on_one_line(monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> None:
    monkeypatch.setenv("COLUMNS", "100")
    show_table(("problem", "kernel", "tuned"), [*ROWS, ("two\nlines", "rows", "-")])
    assert len(capsys.readouterr().out.splitlines()) == 4

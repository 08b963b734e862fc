"""Small faults made in the examples' kernels. Each must be caught, unless it leaves the mathematics as it was."""

import functools
import random
import re
import runpy
import shutil
import unittest.mock
from pathlib import Path

import pytest

import tuner
from tests.helpers import ROOT

EXAMPLES = ROOT / "examples"
CONFIGS = {
    "reduction": {"GROUP": 64, "RUN": 4},
    "histogram": {"PRIVATISE": True, "RUN": 8, "GROUP": 64},
    "stencil": {"ROWS": 8, "LOCAL_X": 64, "LOCAL_Y": 2},
    "image_filter": {"IMAGE": 0, "ROWS": 8, "LX": 16, "LY": 4},
}
FAULTS = {
    "a bound off by one": [(" < ", " <= "), (" <= ", " < "), (" >= ", " > "), (r" > 0", " > 1"), (r" [+-] 1\b", "")],
    "a dropped term": [(r" \+ \w+\[[^\[\]]*\]", ""), (r" \+ (row|item|x|i)\b", ""), (r" \+= ", " = ")],
    "a dropped step": [(r"\b(sums?(\[row\])?|own\[bin\]) = 0;", r"\1;"), (r"above = here;|sum -= .*;", "")],
    "a dropped barrier": [(r"barrier\(\w+\);", ""), (r"atomic_inc\((own.*)\);", r"++*(\1);")],
    "swapped indices": [(r"\(0\)", "(1)"), (r"\(1\)", "(0)"), (r"\bx(?=[\],])", "y"), (r"(?<=[\[(])y\b", "x")],
}
# These survive, by their example and their changed line, with the reason why each is right.
EQUIVALENT = {
    ("histogram", "11: else atomic_inc(bins);"): "under PRIVATISE the line never runs",
    **{
        ("image_filter", f"4: #define PIXEL({x}, y) convert_float4(read_imageui(photo, edges, (int2)({at}, y)))"): (
            "without IMAGE the line is not compiled"
        )
        for x, at in ("yx", "xy")
    },
    ("image_filter", "18: for (int row = 0; row < ROWS && x <= W && top + row < H; row++)"): "LX divides W",
    ("image_filter", "18: for (int row = 0; row < ROWS && x < W && top < H; row++)"): "ROWS divides H",
    ("stencil", "9: if (x >= WIDTH || top > HEIGHT) return;"): "that work-item reads the border, and writes nothing",
    ("two_stage", "11: if (x > WIDTH || y >= HEIGHT) return;"): "that work-item reads the next row, and writes nothing",
    ("two_stage", "11: if (x >= WIDTH || y > HEIGHT) return;"): "the launch has no work-item at y = HEIGHT",
}
SAMPLE = 5


class Called(Exception):
    pass


@functools.cache
def call_of(example):
    """Return the arguments with which an example calls tune_kernel."""

    def stop(*given, **keywords):
        raise Called(given, keywords)

    stopping, arguments = unittest.mock.patch.object(tuner, "tune_kernel", stop), unittest.mock.patch("sys.argv", [""])
    with stopping, arguments, pytest.raises(Called) as called:
        runpy.run_path(str(EXAMPLES / f"{example}.py"))
    return called.value.args


def source_of(example):
    if example == "two_stage":
        return (EXAMPLES / example / "blur.cl").read_text()
    source = call_of(example)[0][0]
    return source.read_text() if isinstance(source, Path) else source


def mutants():
    """Yield each example's name, a changed line, and the source with that line."""
    for example in [*CONFIGS, "two_stage"]:
        lines = source_of(example).splitlines()
        for number, line in enumerate(lines):
            for pattern, replacement in (pair for pairs in FAULTS.values() for pair in pairs):
                for match in () if line.lstrip().startswith("//") else re.finditer(pattern, line):
                    changed = line[: match.start()] + match.expand(replacement) + line[match.end() :]
                    source = "\n".join([*lines[:number], changed, *lines[number + 1 :]])
                    yield example, f"{number + 1}: {changed.strip()}", source


def pytest_generate_tests(metafunc):
    every = list(mutants())
    chosen = every if metafunc.config.option.full else random.Random(0).sample(every, SAMPLE)
    metafunc.parametrize("mutant", chosen, ids=[f"{example} {line}" for example, line, _ in chosen])


def tune(example, source, folder, device):
    usual = {"dir": folder, "device": str(device), "timeout": 2}
    if example == "two_stage":
        shutil.copy(EXAMPLES / example / "blur.py", folder)
        (folder / "blur.cl").write_text(source)
        text = (folder / "blur.py").read_text().replace("[1, 4, 16]", "[16]")
        (folder / "blur.py").write_text(text)
        problem = {"op": "box_blur", "height": 100, "width": 150}
        return tuner.tune([problem], kernels=[folder / "blur.py"], trials=1, **usual)[0]
    (_, *given), keywords = call_of(example)
    space = {name: [value] for name, value in CONFIGS[example].items()}
    return tuner.tune_kernel(source, *given, **{**keywords, **usual, "space": space})


def test_a_mutant_survives_only_where_it_is_right(mutant, tmp_path, intel, oclgrind, record_property, monkeypatch):
    # Beside other tests, the default's 2 s can pass before Oclgrind has begun to simulate.
    monkeypatch.setattr("tuner.tuning.winners.hidden_faults._BRIEF_SIMULATION_S", 8)
    example, line, source = mutant
    (trial,) = tune(example, source, tmp_path, intel).trials.itertuples()
    if trial.status == "build_failed":
        pytest.skip("the mutant does not build")
    record_property("verdict", f"{trial.status}: {trial.evidence}")
    assert (trial.status == "ok") == ((example, line) in EQUIVALENT), trial.evidence

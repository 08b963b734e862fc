"""The command: what passes through it, its folder, its messages, and a stored recording."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.capture.programs_under_test import CASE, captured, listing, script_text, tuned
from tests.helpers import FIXTURES, TUNER, cli
from tuner.capture.case_folder import CaseFolder
from tuner.core.campaign import Settings
from tuner.runtime.layer import launching


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stored():
    """The recording of version 1, in the folder `case`."""
    return Path(shutil.copytree(FIXTURES / "recording-v1", CASE / ".recording"))


def test_a_stored_recording_gives_a_private_script_that_runs(stored, intel, monkeypatch):
    monkeypatch.setattr(Settings, "trial_limit", 2)
    done = cli("capture", "--device", intel)
    (row,) = listing()

    assert "100.0%" in done.stdout and "next: python case/add/tune.py" in done.stdout
    assert all(path.stat().st_mode & 0o077 == 0 for path in [CASE / "add", *(CASE / "add").rglob("*")])
    assert tuned(row).best.config["STEP"] == 2


def test_a_recording_that_cannot_be_read_is_refused_by_name(stored):
    (launch,) = stored.glob("kernels/*/launch-*")
    (launch.parent / "tally").write_bytes(b"short")
    assert "tally: the recording is damaged" in cli("capture", status=2).stderr

    (stored / "recording.json").write_text(json.dumps({"format": "opencl-tuner recording", "version": 2}))
    assert "upgrade opencl-tuner" in cli("capture", status=2).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "has no recording"),
        (["--skip", "1"], "give the program"),
        (["--", "./absent"], "no such program"),
        (["--max-size", "1kB", "true"], "at least 64"),
        (["--cc", "absent-compiler", "true"], "no C compiler"),
        (["-o", "/dev/null/case", "true"], "cannot be written"),
    ],
)
def test_mistakes(words, message):
    assert message in cli("capture", *words, status=2).stderr
    assert not CASE.exists()


def test_an_edited_folder_is_left_alone_and_an_unedited_one_is_renewed():
    def write(script):
        return CaseFolder(CASE).write_script("blur", script, {"kernel.cl": "kernel"}, {})

    CASE.mkdir()
    first = write("first")
    (first.parent / "results").mkdir()
    assert write("second") == first and first.read_text() == "second" and (first.parent / "results").exists()

    first.write_text("mine")
    assert write("third") == CASE / "blur-2" / "tune.py"
    (CASE / "blur-2" / "source" / "kernel.cl").write_text("mine")
    assert write("fourth") == write("fifth") == CASE / "blur-3" / "tune.py"
    assert first.read_text() == "mine"


def test_one_command_at_a_time_has_a_folder():
    with CaseFolder(CASE).opened():
        assert "another tuner capture" in cli("capture", "true", status=2).stderr


def test_the_cpu_extra_is_shown_only_on_request_or_for_lack_of_drivers(intel, monkeypatch, tmp_path):
    for name in launching._DRIVER_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(launching, "_SYSTEM_DRIVERS", tmp_path)
    assert launching.driver_variables(asks_for_cpu_extra=False)

    (tmp_path / "gpu.icd").touch()
    assert not launching.driver_variables(asks_for_cpu_extra=False)
    assert launching.driver_variables(asks_for_cpu_extra=True)


@pytest.mark.full_only
def test_streams_arguments_and_status_pass_through():
    script = 'cat; echo "$@" "[$LC_CTYPE]"; echo complaint >&2; exit 7'
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG"))}
    done = cli("capture", "sh", "-c", script, "sh", "-o", "--help", input="typed\n", env=environment, status=7)

    assert done.stdout == "typed\n-o --help []\n"
    assert done.stderr.startswith("complaint\n") and "a loader without layers" in done.stderr


@pytest.mark.full_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_program_and_its_kernels_are_still_written(compiled, on_intel, number):
    command = [*TUNER, "capture", "--", compiled("habits"), "linger"]

    def heed_signal():
        """A shell's background job ignores SIGINT, and the program would rightly inherit that."""
        signal.signal(number, signal.SIG_DFL)

    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True, preexec_fn=heed_signal) as capture:
        capture.stdout.readline()
        capture.send_signal(number)
        assert capture.wait(timeout=240) == -number
    assert listing()[0]["script"] == "add/tune.py"


@pytest.mark.full_only
def test_kernels_of_one_name_get_a_folder_each_and_all_is_private(compiled, on_intel):
    rows = captured(compiled("habits"), "variants")
    assert {row["script"] for row in rows} == {"add/tune.py", "add-2/tune.py"}
    assert {'"STEP": [2]' in script_text(row) for row in rows} == {True, False}
    assert all(path.stat().st_mode & 0o077 == 0 for path in [CASE, *CASE.rglob("*")])


@pytest.mark.full_only
def test_only_the_costliest_get_scripts_until_more_are_asked_for(compiled, on_intel):
    rows = captured(compiled("habits"), "cheap-and-costly", flags=["--top", "1"])
    assert [row["script"] for row in rows] == ["slow/tune.py", None]

    assert "--kernel ad matches none" in cli("capture", "--kernel", "add", "--kernel", "ad").stderr
    assert [row["script"] for row in listing()] == [None, "add/tune.py"]


@pytest.mark.full_only
def test_a_refusal_is_shown_and_the_status_stays_the_programs(compiled, on_intel):
    done = cli("capture", compiled("habits"), "svm")
    assert "add cannot be replayed: it uses shared virtual memory" in done.stderr and not done.stdout


@pytest.mark.full_only
def test_a_script_of_a_lesser_size_is_said_to_be_one(compiled, on_intel):
    done = cli("capture", "--max-size", "1MiB", compiled("habits"), "small-and-large")
    assert "a size that took less of its time" in done.stderr and "--max-size" in done.stderr
    assert "global_size=[1024]" in script_text(listing()[0])

"""Capturing and tuning the kernels of other people's libraries, unedited."""

import ctypes.util
import importlib.util
import sys

import pytest

from tests.capture.programs_under_test import PROGRAMS, captured, recorded, run, script_text, tuned
from tests.conftest import missing
from tuner.core.campaign import Settings

pytestmark = pytest.mark.full_only


@pytest.fixture(autouse=True)
def few_trials(monkeypatch):
    monkeypatch.setattr(Settings, "trial_limit", 3)


def test_pyopencl_with_its_cache_full(on_intel, monkeypatch, tmp_path, capfd):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    command = sys.executable, PROGRAMS / "with_pyopencl.py"
    alone = run(*command)

    rows = captured(*command)
    assert capfd.readouterr().out == alone
    assert {row["name"] for row in rows} == {"smooth", "axpbyz", "axpb"}
    for row in rows:
        assert "np.uint8" not in script_text(row)
        assert tuned(row).best.check == "reference"


def test_clblast(compiled, on_intel, request):
    if not ctypes.util.find_library("clblast"):
        missing(request, "CLBlast")
    (row,) = captured(compiled("gemm", "-lclblast"))

    assert row["name"].startswith("XgemmDirect")
    assert 'load("cgm.after", np.float32)' in script_text(row) and 'load("agm.before", np.float32)' in script_text(row)
    tuned(row)


def test_opencv(on_intel, request, monkeypatch, tmp_path, capfd):
    if not importlib.util.find_spec("cv2"):
        missing(request, "OpenCV")
    monkeypatch.setenv("OPENCV_OPENCL_DEVICE", ":CPU:")
    monkeypatch.setenv("OPENCV_OPENCL_CACHE_DIR", str(tmp_path))
    command = sys.executable, PROGRAMS / "with_opencv.py"
    alone = run(*command)

    rows = captured(*command, flags=["--kernel", "*"])
    assert capfd.readouterr().out == alone
    assert len({row["name"] for row in rows}) >= 10
    for row in rows:
        tuned(row)


def test_two_loaders_in_one_process(on_intel, request, monkeypatch):
    """pyopencl has a loader of its own, and OpenCV opens the system's."""
    if not importlib.util.find_spec("cv2"):
        missing(request, "OpenCV")
    monkeypatch.setenv("OPENCV_OPENCL_DEVICE", ":CPU:")
    both = "import runpy, sys; kept = [runpy.run_path(path) for path in sys.argv[1:]]"

    recording, _ = recorded(sys.executable, "-c", both, PROGRAMS / "with_pyopencl.py", PROGRAMS / "with_opencv.py")
    assert {"smooth", "transpose"} <= {kernel.name for kernel in recording.kernels if kernel.launch_folder}

import functools
import subprocess
from pathlib import Path

import pytest

from tests.capture.programs_under_test import PROGRAMS
from tests.helpers import PLATFORMS
from tuner.runtime.machine.drivers import embedded_driver_variables


@pytest.fixture(scope="session")
def compiled(tmp_path_factory, program):
    """Builds a C program once, from its name in programs/ or from its path."""

    @functools.cache
    def build(name, *flags):
        source = name if isinstance(name, Path) else PROGRAMS / f"{name}.c"
        path = tmp_path_factory.mktemp("program") / source.stem
        subprocess.run([program("cc"), "-pthread", source, *flags, "-lOpenCL", "-o", path], check=True)
        return path

    return build


def show_to_programs(device, monkeypatch):
    monkeypatch.setenv("TEST_PLATFORM", device.platform)
    if device.platform == PLATFORMS["intel"]:
        for name, value in embedded_driver_variables().items():
            monkeypatch.setenv(name, value)


@pytest.fixture
def on_intel(intel, monkeypatch, tmp_path):
    """Programs run on Intel's runtime, in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    show_to_programs(intel, monkeypatch)


@pytest.fixture
def on_each_cpu(quick_cpu, monkeypatch, tmp_path):
    """Programs run on each CPU runtime in turn, in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    show_to_programs(quick_cpu, monkeypatch)

"""Proving x86's VNNI without risk to the process that asks.

A compiler whose target lacks the instruction aborts its process, as does one that gives LLVM's name for it other
types. A processor that lacks it ends the process at the launch. So the probe runs only where the host has the
instruction, and then in a child process.
"""

import os
import subprocess
import sys
from typing import Any

from numpy._core._multiarray_umath import __cpu_features__

from tuner.runtime.backends.features import CPU_BIT, works
from tuner.runtime.backends.interface import Backend
from tuner.support.interpreter import python_command

# With these, a user has Intel's runtime or PoCL compile for another processor.
_TARGET_VARIABLES = ("CL_CONFIG_CPU_TARGET_ARCH", "POCL_LLVM_CPU_NAME", "POCL_KERNELLIB_NAME")
# The child takes about a second on an idle machine.
_PROBE_DEADLINE_S = 60
# What the child prints before the probe, and after it has passed.
_TRYING, _PROVED = "trying vnni", "vnni works"


def is_likely(handle: Any, backend: Backend) -> bool:
    """Say whether a device is this host's processor, that has the instruction, and its vectors are wide enough."""
    if backend.is_remote or not handle.platform.name.startswith(("Intel", "Portable")):
        return False
    has_wide_vectors = handle.type & CPU_BIT and handle.native_vector_width_int >= 16
    return bool(has_wide_vectors and __cpu_features__.get("AVX512VNNI"))


def target_settings() -> list[str]:
    """Return what a proof depends on, besides the device and its driver."""
    return [os.environ.get(name, "") for name in _TARGET_VARIABLES]


def works_in_child(handle: Any) -> bool | None:
    """Say whether the probe gives the right sums on a device. Return None where the child did not get to try."""
    if getattr(sys, "frozen", False):  # A bundled application's executable is no interpreter.
        return None
    command = python_command(__name__, handle.platform.name, handle.name, handle.driver_version)
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_DEADLINE_S)
    except (OSError, subprocess.TimeoutExpired):
        return None
    said = done.stdout.decode(errors="replace")
    return _PROVED in said if _TRYING in said else None


def main(platform: str, name: str, driver: str) -> None:
    """Run the probe on the device that has these names."""
    # Only the child loads pyopencl. A tuning's own process imports this file too, and must not.
    from tuner.runtime.backends.opencl import PyOpenCL

    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # An abort is an answer here, and should leave no file.

    backend = PyOpenCL()
    for handle in backend.handles():
        if (handle.platform.name, handle.name, handle.driver_version) == (platform, name, driver):
            backend.open(handle)
            print(_TRYING, flush=True)
            if works(backend, "vnni"):
                print(_PROVED, flush=True)
            return

"""CLBlast's C interface, through ctypes. The numbers are those of clblast_c.h."""

import ctypes
import ctypes.util
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from tuner.core.gemm_call import GemmCall
from tuner.runtime.protocol.failures import TrialFailure

_LAYOUTS = {"row": 101, "column": 102}
_TRANSPOSES = {"n": 111, "t": 112}
_STATUS_NAMES = {
    -4: "CLBlastTempBufferAllocFailure",
    -5: "CLBlastOpenCLOutOfResources",
    -11: "CLBlastOpenCLBuildProgramFailure",
    -53: "CLBlastInvalidLocalNumDimensions",
    -54: "CLBlastInvalidLocalThreadsTotal",
    -55: "CLBlastInvalidLocalThreadsDim",
    -2046: "CLBlastInvalidLocalMemUsage",
    -2047: "CLBlastMissingOverrideParameter",
    -2045: "CLBlastNoHalfPrecision",
}

_FILE_NAMES = ("libclblast.so.1", "libclblast.so", "libclblast.dylib", "clblast.dll")
_FUNCTIONS = ("CLBlastSgemm", "CLBlastHgemm", "CLBlastOverrideParameters", "CLBlastClearCache")


class Library:
    """A loaded CLBlast, in one precision.

    Its handles are plain addresses. They may come from another OpenCL loader than the one that it is linked to, since
    each handle leads to its own driver.

    Args:
        path: The library's file, or None to search for it. Raises OSError where none can be loaded.
        precision: 16 or 32.
    """

    def __init__(self, path: str | None, precision: int) -> None:
        self._functions = ctypes.CDLL(path) if path else _search()
        for name in _FUNCTIONS:
            if not hasattr(self._functions, name):
                raise OSError(f"{self._functions._name} has no function {name}")
        self._precision = precision

    def gemm(self, call: GemmCall, buffers: Sequence[int], queue: int) -> int:
        """Queue a call on the buffers of A, B and C, and return its status."""
        a, b, c = (
            (c_void_p(buffer), c_size_t(call.offset), c_size_t(storage.length + call.gap))
            for buffer, storage in zip(buffers, call.storages, strict=True)
        )
        function = self._functions.CLBlastHgemm if self._precision == 16 else self._functions.CLBlastSgemm
        status: int = function(
            _LAYOUTS[call.layout],
            *(_TRANSPOSES[letter] for letter in call.transpose),
            *map(c_size_t, call.size),
            self._scalar(call.alpha),
            *a,
            *b,
            self._scalar(call.beta),
            *c,
            ctypes.byref(c_void_p(queue)),
            None,
        )
        return status

    def override(self, device: int, kernel: str, parameters: Mapping[str, int]) -> None:
        """Replace all of one kernel's parameters, for the later calls on a device."""
        count = len(parameters)
        names = (c_char_p * count)(*(name.encode() for name in parameters))
        values = (c_size_t * count)(*parameters.values())
        status = self._functions.CLBlastOverrideParameters(
            c_void_p(device), kernel.encode(), c_int(self._precision), c_size_t(count), names, values
        )
        require_success(status, f"overriding {kernel}")

    def clear_cache(self) -> None:
        """Drop the programs that it has built."""
        require_success(self._functions.CLBlastClearCache(), "clearing its cache")

    def _scalar(self, value: float) -> Any:
        """Return alpha or beta as the routine takes it. A cl_half is passed as its bits."""
        if self._precision == 16:
            return ctypes.c_uint16(int(np.float16(value).view(np.uint16)))
        return ctypes.c_float(value)


def require_success(status: int, doing: str) -> None:
    if status:
        name = f" ({_STATUS_NAMES[status]})" if status in _STATUS_NAMES else ""
        raise TrialFailure("launch_failed", {"message": f"{doing} gave status {status}{name}", "status": status})


def _search() -> ctypes.CDLL:
    """Load the first library that there is. One that is there but cannot be loaded gives the error."""
    errors = []
    for place in _places():
        try:
            return ctypes.CDLL(place)
        except OSError as error:
            errors.append(str(error))
    lacks_another = [error for error in errors if "clblast" not in error.partition(":")[0] or "version" in error]
    raise OSError(lacks_another[0] if lacks_another else "it is not installed")


def _places() -> Iterator[str]:
    """Yield the names for the system's own search, and then the files of Python's or conda's environment."""
    yield from _FILE_NAMES
    for prefix in filter(None, (sys.prefix, os.environ.get("CONDA_PREFIX"), "/usr/local", "/opt/homebrew")):
        paths = [Path(prefix, "lib", name) for name in _FILE_NAMES]
        yield from (str(path) for path in paths if path.exists())
    if found := ctypes.util.find_library("clblast"):
        yield found

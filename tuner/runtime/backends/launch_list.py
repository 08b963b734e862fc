"""Queueing the same launches again and again, without an event for each.

pyopencl makes an event for every launch, which costs the host and the device more than a small kernel takes. So these
launches call the OpenCL loader that pyopencl has loaded, with arguments that are converted once.
"""

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any

import pyopencl as cl

from tuner.runtime.backends.interface import DriverError, KernelCall

# A library's handle also finds the functions of the libraries that it depends on.
_enqueue = ctypes.CDLL(cl._cl.__file__).clEnqueueNDRangeKernel


class LaunchList:
    """Launches for one in-order queue. Each uses the arguments that its kernel has when it is queued."""

    def __init__(self, queue: Any, calls: Iterable[KernelCall]) -> None:
        # The driver gets bare handles, so this keeps their owners alive.
        self._queue = queue
        self._calls = list(calls)
        self._arguments = [_arguments(queue, call) for call in self._calls]

    def enqueue(self) -> None:
        for arguments in self._arguments:
            if status := _enqueue(*arguments):
                name = cl.status_code.to_string(status, "error %d")
                raise DriverError(f"clEnqueueNDRangeKernel failed: {name}")


def _arguments(queue: Any, call: KernelCall) -> tuple[Any, ...]:
    """Return those of clEnqueueNDRangeKernel, with no event to wait for, and none to make."""
    handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(call.kernel.int_ptr)
    sizes = _sizes(call.global_offset), _sizes(call.global_size), _sizes(call.local_size)
    return *handles, len(call.global_size), *sizes, 0, None, None


def _sizes(sizes: Sequence[int] | None) -> Any:
    return None if sizes is None else (ctypes.c_size_t * len(sizes))(*sizes)

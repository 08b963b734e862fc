"""The queue and the built programs that all threads of this process share for a device."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from tuner.core import Device, Launch
from tuner.runtime.backends import description
from tuner.runtime.backends.opencl import PyOpenCL
from tuner.runtime.backends.programs import ProgramCache
from tuner.runtime.devices.selection import by_preference, select, usable

# The programs that no prepared layer holds may take this much of the host's memory, on each device.
_KEPT_BYTES = 256 << 20
# No driver says what a program takes. Under Intel's CPU runtime a layer's is 1.8 MiB, nearly all of it a fixed cost.
_PROGRAM_BYTES = 2 << 20
_LOCK = threading.RLock()


def shared_queue(wanted: str | int | None) -> Any:
    """Return the queue of the device that `--device` would choose. Every thread gets the same."""
    with _LOCK:
        return _find_queue(wanted)


def device_of(queue: Any) -> Device:
    return _describe(queue.device)


def built_kernels(queue: Any, launches: Sequence[Launch]) -> list[Any]:
    """Return a new kernel object for each launch, building the programs that the queue's context lacks."""
    with _LOCK:
        programs = _programs(queue.context, queue.device)
        return [cl.Kernel(programs.get(launch), launch.entry) for launch in launches]


@functools.cache
def _find_queue(wanted: str | int | None) -> Any:
    handles = description.find_devices(PyOpenCL(), with_features=False)
    devices = by_preference(handles)
    chosen = usable(devices)[0] if wanted is None else select(devices, wanted)[0]
    _, queue = _open(handles[chosen])
    return queue


@functools.cache
def _open(handle: Any) -> tuple[Any, Any]:
    """Return a context and its queue. The cache keeps both, since Intel's queues do not keep their context alive."""
    context = cl.Context([handle])
    return context, cl.CommandQueue(context)


@functools.lru_cache(maxsize=16)
def _programs(context: Any, handle: Any) -> ProgramCache:
    backend = PyOpenCL(cl.CommandQueue(context, handle))
    return ProgramCache(backend, _describe(handle), kept=_KEPT_BYTES // _PROGRAM_BYTES)


@functools.cache
def _describe(handle: Any) -> Device:
    return description.describe(handle, PyOpenCL())

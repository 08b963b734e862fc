"""The queue and the built programs that all threads of this process share for a device."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from tuner.core import Device, Launch
from tuner.runtime.backends import description
from tuner.runtime.backends.opencl import PyOpenCL
from tuner.runtime.devices.selection import by_preference, select, usable
from tuner.runtime.in_process.program_supply import ProgramSupply

_QUEUE_LOCK = threading.RLock()
# One thread builds at a time, so no program is built twice, and there is one pool of builders.
_BUILD_LOCK = threading.RLock()


def shared_queue(wanted: str | int | None) -> Any:
    """Return the queue of the device that `--device` would choose. Every thread gets the same."""
    with _QUEUE_LOCK:
        return _find_queue(wanted)


def device_of(queue: Any) -> Device:
    return _describe(queue.device)


def built_kernels(queue: Any, launches: Sequence[Launch]) -> list[Any]:
    """Return a new kernel object for each launch, loading or building the programs that the queue's context lacks."""
    with _BUILD_LOCK:
        programs = _supply(queue.context, queue.device).programs(launches)
        return [cl.Kernel(program, launch.entry) for program, launch in zip(programs, launches, strict=True)]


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
def _supply(context: Any, handle: Any) -> ProgramSupply:
    backend = PyOpenCL(cl.CommandQueue(context, handle))
    return ProgramSupply(backend, _describe(handle))


@functools.cache
def _describe(handle: Any) -> Device:
    return description.describe(handle, PyOpenCL())

"""Running plans in the caller's own process, on numpy or pyopencl arrays, with no checks and no worker."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from tuner.device import Device
from tuner.errors import DeviceError, InputError
from tuner.plan import Buffer, Plan
from tuner.runtime import opencl
from tuner.runtime.devices import by_preference, select, usable


def is_device_array(value: object) -> bool:
    return isinstance(value, cl.array.Array)


@functools.cache
def shared_queue(wanted: str | int | None) -> Any:
    """The queue of the device that `--device` would choose."""
    handles = opencl.find_devices()
    devices = by_preference(handles)
    return _open(handles[usable(devices)[0] if wanted is None else select(devices, wanted)[0]])[1]


@functools.cache
def _open(handle: Any) -> tuple[Any, Any]:
    """The context is kept too, since a queue of Intel's runtime does not keep it alive."""
    context = cl.Context([handle])
    return context, cl.CommandQueue(context)


@functools.lru_cache(maxsize=16)
def _programs(context: Any, handle: Any) -> opencl.Programs:
    return opencl.Programs(context, handle)


@functools.cache
def _describe(handle: Any) -> Device:
    return opencl.describe(handle)


def device_of(queue: Any) -> Device:
    return _describe(queue.device)


def execute(queue: Any, plan: Plan, inputs: Mapping[str, Any]) -> Any:
    """The plan's output: on the device, and perhaps still being computed, where any input is there."""
    try:
        arrays = {buffer.name: _array_for(queue, buffer, inputs.get(buffer.name)) for buffer in plan.buffers}
        buffers = {name: array.base_data for name, array in arrays.items()}
        # Each launch waits for the one before, since the caller's queue may be out of order.
        events = [event for array in arrays.values() for event in array.events]
        for launch in plan.launches:
            kernel = opencl.make_kernel(_programs(queue.context, queue.device).get(launch), launch, buffers)
            events = [opencl.enqueue(queue, kernel, launch, events)]
        output = next(arrays[buffer.name] for buffer in plan.buffers if buffer.role == "output")
        output.add_event(events[0])
        queue.flush()
        return output if any(map(is_device_array, inputs.values())) else output.get()
    except (cl.Error, opencl.BuildError) as error:
        raise DeviceError(f"{device_of(queue)} could not run {plan.launches[0].entry}: {error}") from error


def _array_for(queue: Any, buffer: Buffer, given: Any) -> Any:
    if given is None:
        return cl.array.empty(queue, buffer.shape, buffer.dtype)
    if not is_device_array(given):
        return cl.array.to_device(queue, np.ascontiguousarray(given, buffer.dtype))
    if given.context != queue.context:
        raise InputError(f"{buffer.name} lives in another OpenCL context than the queue; put all arrays in one")
    if not given.flags.c_contiguous:
        raise InputError(f"{buffer.name} is a strided device array; give a C-contiguous one")
    if not given.offset:
        return given
    # The kernels count on a buffer's alignment, which a slice may lack, so it is copied within the device.
    moved = cl.array.empty(queue, buffer.shape, buffer.dtype)
    place = {"src_offset": given.offset, "byte_count": given.nbytes, "wait_for": given.events}
    moved.add_event(cl.enqueue_copy(queue, moved.base_data, given.base_data, **place))
    return moved

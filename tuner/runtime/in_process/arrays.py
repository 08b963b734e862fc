"""Callers' arrays, which are numpy's or pyopencl's, as the buffers of a plan."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array

from tuner.core import Array, Buffer
from tuner.errors import DeviceError, InputError
from tuner.runtime.backends.interface import BuildError, DriverError
from tuner.runtime.in_process.queues import device_of


class _Address(NamedTuple):
    """Where a device array starts. `allocation` is None for the host's memory."""

    allocation: int | None
    offset: int


@contextlib.contextmanager
def as_device_error(queue: Any, what: str) -> Iterator[None]:
    """Turn a driver's failure into a DeviceError that says what the device could not run."""
    try:
        yield
    except (cl.Error, DriverError, BuildError) as error:
        raise DeviceError(f"{device_of(queue)} could not run {what}: {error}") from error


def is_device_array(value: object) -> bool:
    return isinstance(value, cl.array.Array)


def require_like(buffer: Buffer, array: Any) -> None:
    """Refuse an array whose shape or dtype is not the buffer's."""
    if (array.shape, array.dtype.name) != (buffer.shape, buffer.dtype):
        wanted, given = f"{buffer.dtype} of shape {buffer.shape}", f"{array.dtype} of shape {array.shape}"
        raise InputError(f"{buffer.name} must be {wanted}, not {given}")


def on_host(array: Any) -> Any:
    """Return a numpy array, after waiting for a device array's values."""
    return array.get(array.queue or cl.CommandQueue(array.context)) if is_device_array(array) else array


def empty_on_device(queue: Any, buffer: Buffer) -> Any:
    return cl.array.empty(queue, buffer.shape, buffer.dtype)


def empty_like(array: Any) -> Any:
    """Return a new device array of another's form, which is several times quicker than to describe one."""
    return cl.array.empty_like(array)


def on_device(queue: Any, buffer: Buffer, given: Any, as_copy: bool = False) -> Any:
    """Return an array as a whole one on the device. With `as_copy`, later writes to the given one do not reach it."""
    if not is_device_array(given):
        return cl.array.to_device(queue, np.ascontiguousarray(given, buffer.dtype))
    if given.context != queue.context:
        raise InputError(f"{buffer.name} lives in another OpenCL context than the queue; put all arrays in one")
    if not given.flags.c_contiguous:
        raise InputError(f"{buffer.name} is a strided device array; give a C-contiguous one")
    if not given.offset and not as_copy:
        return given

    # The kernels count on a buffer's alignment, which a slice may lack, so it is copied within the device.
    moved = empty_on_device(queue, buffer)
    place = {"src_offset": given.offset, "byte_count": given.nbytes, "wait_for": given.events}
    moved.add_event(cl.enqueue_copy(queue, moved.base_data, given.base_data, **place))
    if as_copy:
        moved.finish()
    return moved


def start_upload(array: Any, values: Array) -> None:
    """Queue a copy of C-contiguous values into a device array. They must stay as they are until it is done."""
    array.events[:] = [cl.enqueue_copy(array.queue, array.base_data, values, is_blocking=False, wait_for=array.events)]


def download(arrays: Sequence[Any]) -> list[Array]:
    """Return whole device arrays of one queue as numpy arrays, with one wait for all of them."""
    results = [np.empty(array.shape, array.dtype) for array in arrays]
    copies = [
        cl.enqueue_copy(array.queue, values, array.base_data, is_blocking=False, wait_for=array.events)
        for array, values in zip(arrays, results, strict=True)
        if array.size
    ]
    if copies:
        arrays[0].queue.finish()
        cl.wait_for_events(copies)
    for array in arrays:
        array.events.clear()
    return results


def overlap(first: Any, second: Any) -> bool:
    """Say whether two device arrays share any memory."""
    one, other = _address(first), _address(second)
    if one.allocation != other.allocation:
        return False
    return bool(one.offset < other.offset + second.nbytes and other.offset < one.offset + first.nbytes)


def _address(array: Any) -> _Address:
    """Find an array's start, through shared virtual memory, a host pointer or a sub-buffer."""
    data = array.base_data
    if not isinstance(data, cl.MemoryObjectHolder):
        return _Address(None, data.svm_ptr + array.offset)
    if data.get_info(cl.mem_info.FLAGS) & cl.mem_flags.USE_HOST_PTR:
        return _Address(None, data.get_host_array((1,), np.uint8).ctypes.data + array.offset)
    whole = data.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or data
    return _Address(whole.int_ptr, data.get_info(cl.mem_info.OFFSET) + array.offset)

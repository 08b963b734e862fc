"""Running plans in the caller's own process, on numpy or pyopencl arrays, with no checks and no worker."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from tuner.core import PREPARE, Buffer, Device, Launch, Plan
from tuner.errors import DeviceError, InputError
from tuner.runtime.backends.interface import BuildError, Call, DriverError
from tuner.runtime.backends.opencl import PyOpenCL
from tuner.runtime.backends.programs import Programs, arguments_of, require_work_group
from tuner.runtime.devices import description
from tuner.runtime.devices.selection import by_preference, select, usable

# Queues, contexts and built programs are shared by all threads.
_SHARED = threading.RLock()


def is_device_array(value: object) -> bool:
    return isinstance(value, cl.array.Array)


def shared_queue(wanted: str | int | None) -> Any:
    """Return the queue of the device that `--device` would choose. Every thread gets the same."""
    with _SHARED:
        return _find_queue(wanted)


@functools.cache
def _find_queue(wanted: str | int | None) -> Any:
    handles = description.find_devices(PyOpenCL(), with_features=False)
    devices = by_preference(handles)
    return _open(handles[usable(devices)[0] if wanted is None else select(devices, wanted)[0]])[1]


@functools.cache
def _open(handle: Any) -> tuple[Any, Any]:
    """The context is kept too, since a queue of Intel's runtime does not keep it alive."""
    context = cl.Context([handle])
    return context, cl.CommandQueue(context)


@functools.lru_cache(maxsize=16)
def _programs(context: Any, handle: Any) -> Programs:
    return Programs(PyOpenCL(cl.CommandQueue(context, handle)), _describe(handle), kept=512)


@functools.cache
def _describe(handle: Any) -> Device:
    return description.describe(handle, PyOpenCL())


def device_of(queue: Any) -> Device:
    return _describe(queue.device)


class Prepared:
    """This is an operation that is ready for repeated calls: `layer(x)`, or `layer(x, residual=skip, out=y)`.

    Its programs are built, and its transformed weights and its scratch stay on the device. Calls share that scratch,
    so make one for each thread.
    """

    def __init__(self, queue: Any, plan: Plan, weights: Mapping[str, Any], keeps_copies: bool = True) -> None:
        self._queue, self._backend, self._entry = queue, PyOpenCL(queue), plan.launches[-1].entry
        self._input = plan.buffers[0]
        self._output = next(buffer for buffer in plan.buffers if buffer.role == "output")
        self._residual = next((buffer for buffer in plan.buffers if buffer.name == "residual"), None)
        held = [buffer for buffer in plan.buffers if buffer not in (self._input, self._residual, self._output)]
        with self._explained():
            with _SHARED:
                programs = _programs(queue.context, queue.device)
                built = [(cl.Kernel(programs.get(launch), launch.entry), launch) for launch in plan.launches]
            for kernel, launch in built:
                require_work_group(self._backend.limits(kernel)(), launch, device_of(queue))
            self._images = {each.name: self._backend.image(each) for each in held if each.image}
            self._arrays = {b.name: on_device(queue, b, weights.get(b.name), keeps_copies) for b in held if not b.image}
            self._kernels = [pair for pair in built if pair[1].stage != PREPARE]
            self._events = [event for array in self._arrays.values() for event in array.events]
            self._launch([pair for pair in built if pair[1].stage == PREPARE], self._arrays)
        needed = {name for _, launch in self._kernels for name in launch.args if isinstance(name, str)}
        self._arrays = {name: array for name, array in self._arrays.items() if name in needed}

    def __call__(self, x: Any, out: Any = None, *, residual: Any = None) -> Any:
        """A numpy array gives a numpy array. A device array gives one, which may still be being computed."""
        if (residual is None) != (self._residual is None):
            raise InputError(f"the layer was prepared {'with' if self._residual else 'without'} a residual; call it so")
        given = {self._input: x, **({self._residual: residual} if self._residual else {})}
        for buffer, array in given.items():
            require_like(buffer, array if is_device_array(array) else np.asarray(array))
        on_devices = list(filter(is_device_array, given.values()))
        if out is not None:
            if not is_device_array(out) or out.offset or any(_overlap(out, each) for each in on_devices):
                raise InputError("out must be a whole device array that shares no memory with the input or a residual")
            require_like(self._output, out)
        with self._explained():
            ends = {buffer.name: on_device(self._queue, buffer, array) for buffer, array in given.items()}
            ends[self._output.name] = y = on_device(self._queue, self._output, out)
            self._events += [event for array in ends.values() for event in array.events]
            self._launch(self._kernels, self._arrays | ends)
            y.add_event(self._events[0])
            return y if on_devices or out is not None else y.get()

    def _launch(self, kernels: Sequence[tuple[Any, Launch]], arrays: Mapping[str, Any]) -> None:
        """Each launch waits for the one before, since the caller's queue may be out of order."""
        buffers = {name: array.base_data for name, array in arrays.items()} | self._images
        for kernel, launch in kernels:
            self._backend.set_arguments(kernel, arguments_of(launch, buffers))
            self._events = [self._backend.enqueue(Call(kernel, launch.global_size, launch.local_size), self._events)]
        self._queue.flush()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (cl.Error, DriverError, BuildError) as error:
            raise DeviceError(f"{device_of(self._queue)} could not run {self._entry}: {error}") from error


def require_like(buffer: Buffer, array: Any) -> None:
    if (array.shape, array.dtype.name) != (buffer.shape, buffer.dtype):
        wanted, given = f"{buffer.dtype} of shape {buffer.shape}", f"{array.dtype} of shape {array.shape}"
        raise InputError(f"{buffer.name} must be {wanted}, not {given}")


def _overlap(first: Any, second: Any) -> bool:
    (memory, start), (other_memory, other_start) = _place(first), _place(second)
    return memory == other_memory and start < other_start + second.nbytes and other_start < start + first.nbytes


def _place(array: Any) -> tuple[int | None, int]:
    """Return an array's allocation and its offset there, through sub-buffers. None stands for the host's memory."""
    data = array.base_data
    if not isinstance(data, cl.MemoryObjectHolder):
        return None, data.svm_ptr + array.offset
    if data.get_info(cl.mem_info.FLAGS) & cl.mem_flags.USE_HOST_PTR:
        return None, data.get_host_array((1,), np.uint8).ctypes.data + array.offset
    whole = data.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or data
    return whole.int_ptr, data.get_info(cl.mem_info.OFFSET) + array.offset


def on_host(array: Any) -> Any:
    """Return a numpy array, after waiting for a device array's values."""
    return array.get(array.queue or cl.CommandQueue(array.context)) if is_device_array(array) else array


def on_device(queue: Any, buffer: Buffer, given: Any, as_copy: bool = False) -> Any:
    """Return an array as a whole one on the device. With `as_copy`, later writes to the given one do not reach it."""
    if given is None:
        return cl.array.empty(queue, buffer.shape, buffer.dtype)
    if not is_device_array(given):
        return cl.array.to_device(queue, np.ascontiguousarray(given, buffer.dtype))
    if given.context != queue.context:
        raise InputError(f"{buffer.name} lives in another OpenCL context than the queue; put all arrays in one")
    if not given.flags.c_contiguous:
        raise InputError(f"{buffer.name} is a strided device array; give a C-contiguous one")
    if not given.offset and not as_copy:
        return given
    # The kernels count on a buffer's alignment, which a slice may lack, so it is copied within the device.
    moved = cl.array.empty(queue, buffer.shape, buffer.dtype)
    place = {"src_offset": given.offset, "byte_count": given.nbytes, "wait_for": given.events}
    moved.add_event(cl.enqueue_copy(queue, moved.base_data, given.base_data, **place))
    if as_copy:
        moved.finish()
    return moved

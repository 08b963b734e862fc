"""The backend that calls pyopencl, for a worker and for `tuner.ops`. Its replies are ready at once."""

import contextlib
import functools
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import pyopencl as cl

from tuner.core import Array, Buffer, LocalMemory
from tuner.core.image import FORMATS, KINDS, ImageSampler, sampler_codes
from tuner.core.plan import image_format, image_region
from tuner.runtime.backends.interface import (
    ArgumentInfo,
    BuildError,
    DriverError,
    KernelCall,
    KernelLimits,
    Reply,
    Timing,
)
from tuner.runtime.backends.launch_list import LaunchList
from tuner.runtime.machine.drivers import register_embedded_driver
from tuner.runtime.machine.thermal import Zone, read_zones
from tuner.runtime.protocol.deadlines import HEARTBEAT_S, Step

register_embedded_driver()
_Method = TypeVar("_Method", bound=Callable[..., Any])


def _explained(method: _Method) -> _Method:
    """Make a method raise pyopencl's errors as DriverError, as every backend does."""

    @functools.wraps(method)
    def explained(*arguments: Any, **keywords: Any) -> Any:
        try:
            return method(*arguments, **keywords)
        except cl.Error as error:
            raise DriverError(str(error).strip()) from error

    return cast(_Method, explained)


class PyOpenCL:
    """A `Backend` on a caller's `queue`, or on the one that `open` makes.

    `announce` tells a worker's parent which step begins, so that the parent starts that step's deadline.
    """

    is_remote = False

    def __init__(self, queue: Any = None, announce: Callable[[Step], None] = lambda step: None) -> None:
        self.queue = queue
        self.building_s = 0.0
        self._context = queue and queue.context
        self._samplers: dict[ImageSampler, Any] = {}
        self._announce = announce
        self._quiet_until = 0.0

    def begin(self, step: Step) -> None:
        """Announce a step. Launches that follow each other quickly are announced only once in a heartbeat."""
        if step != "run" or time.perf_counter() >= self._quiet_until:
            self._announce(step)
            self._quiet_until = time.perf_counter() + HEARTBEAT_S if step == "run" else 0.0

    def handles(self) -> list[Any]:
        found = []
        with contextlib.suppress(cl.Error):
            for platform in cl.get_platforms():
                with contextlib.suppress(cl.Error):
                    found += platform.get_devices()
        return found

    @_explained
    def open(self, handle: Any) -> None:
        self._context = cl.Context([handle])
        self.queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    @_explained
    def allocate(self, nbytes: int) -> Any:
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)

    @_explained
    def sub_buffer(self, buffer: Any, offset: int, nbytes: int) -> Any:
        return buffer.get_sub_region(offset, nbytes)

    @_explained
    def write(self, buffer: Any, values: Array) -> None:
        cl.enqueue_copy(self.queue, buffer, values)

    @_explained
    def read(self, buffer: Any, dtype: Any, count: int, offset: int = 0) -> Reply[Array]:
        values = np.empty(count, dtype)
        cl.enqueue_copy(self.queue, values, buffer, src_offset=offset)
        return lambda: values

    @_explained
    def fill(self, buffer: Any, pattern: Any, offset: int, nbytes: int) -> None:
        cl.enqueue_fill_buffer(self.queue, buffer, pattern, offset, nbytes)

    @_explained
    def copy(self, source: Any, target: Any, nbytes: int, source_offset: int = 0, target_offset: int = 0) -> None:
        offsets = {"src_offset": source_offset, "dst_offset": target_offset}
        cl.enqueue_copy(self.queue, target, source, byte_count=nbytes, **offsets)

    @_explained
    def image(self, spec: Buffer, buffer: Any = None) -> Any:
        description = cl.ImageDescriptor()
        description.image_type = KINDS[spec.image_kind].code
        description.shape = image_region(spec)
        description.array_size = spec.shape[0] if spec.image_kind.endswith("array") else 0
        description.pitches = (0, 0)
        description.num_mip_levels = description.num_samples = 0
        description.buffer = buffer

        form = cl.ImageFormat(*FORMATS[image_format(spec)])
        return cl.Image(self._context, cl.mem_flags.READ_WRITE, form, desc=description)

    @_explained
    def copy_image(self, buffer: Any, image: Any, spec: Buffer, is_to_image: bool) -> None:
        # The bare calls, because pyopencl's `enqueue_copy` knows no 1-D images.
        place = {"offset": 0, "origin": (0, 0, 0), "region": image_region(spec)}
        if is_to_image:
            cl._cl._enqueue_copy_buffer_to_image(self.queue, buffer, image, **place)
        else:
            cl._cl._enqueue_copy_image_to_buffer(self.queue, image, buffer, **place)

    @_explained
    def image_formats(self) -> list[tuple[int, int]]:
        found = cl.get_supported_image_formats(self._context, cl.mem_flags.READ_WRITE, cl.mem_object_type.IMAGE2D)
        return [(each.channel_order, each.channel_data_type) for each in found]

    @_explained
    def build(self, content: str | bytes, options: str) -> Any:
        # The bare program class, because pyopencl's own cache takes a lock that a killed worker would leave
        # behind, and its wrapper drops the program, with its log, when a build fails.
        handle = self.queue.device
        if isinstance(content, str):
            program = cl._cl._Program(self._context, content)
        else:
            program = cl._cl._Program(self._context, [handle], [content])

        # Intel's compiler logs text on success, which pyopencl makes a warning.
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            try:
                program.build(options.encode(), [handle])
            except cl.Error as error:
                log = program.get_build_info(handle, cl.program_build_info.LOG).strip()
                raise BuildError(log or str(error)) from None
        return program

    @_explained
    def binary(self, program: Any) -> bytes:
        # A caller's context may have several devices, and a program lists a binary for each.
        handles = program.get_info(cl.program_info.DEVICES)
        position = handles.index(self.queue.device) if self.queue.device in handles else 0
        return bytes(program.get_info(cl.program_info.BINARIES)[position])

    @_explained
    def entries(self, program: Any) -> list[str]:
        return [name for name in program.get_info(cl.program_info.KERNEL_NAMES).split(";") if name]

    @_explained
    def kernel(self, program: Any, entry: str) -> Any:
        return cl.Kernel(program, entry)

    def set_arguments(self, kernel: Any, arguments: Sequence[Any]) -> None:
        for position, argument in enumerate(arguments):
            self.set_argument(kernel, position, argument)

    @_explained
    def set_argument(self, kernel: Any, position: int, argument: Any) -> None:
        if isinstance(argument, LocalMemory):
            kernel.set_arg(position, cl.LocalMemory(argument.nbytes))
        elif isinstance(argument, ImageSampler):
            if argument not in self._samplers:  # A kernel does not keep its arguments alive.
                self._samplers[argument] = cl.Sampler(self._context, *sampler_codes(argument))
            kernel.set_arg(position, self._samplers[argument])
        elif isinstance(argument, np.generic | np.ndarray):
            kernel.set_arg(position, argument.tobytes())
        else:
            kernel.set_arg(position, argument)

    @_explained
    def limits(self, kernel: Any, then: Callable[[KernelLimits], None] = lambda _: None) -> Reply[KernelLimits]:
        info = cl.kernel_work_group_info
        asked = info.WORK_GROUP_SIZE, info.LOCAL_MEM_SIZE, info.COMPILE_WORK_GROUP_SIZE
        limits = KernelLimits(*(kernel.get_work_group_info(what, self.queue.device) for what in asked))
        then(limits)
        return lambda: limits

    def arguments(self, kernel: Any) -> list[ArgumentInfo | None]:
        info = cl.kernel_arg_info
        asked = info.NAME, info.TYPE_NAME, info.ADDRESS_QUALIFIER, info.ACCESS_QUALIFIER, info.TYPE_QUALIFIER
        found: list[ArgumentInfo | None] = [None] * kernel.num_args
        for index in range(kernel.num_args):
            with contextlib.suppress(cl.Error):
                found[index] = ArgumentInfo(*(kernel.get_arg_info(index, what) for what in asked))
        return found

    @_explained
    def run(self, calls: Sequence[KernelCall], repeats: int = 1, compiles: bool = False) -> Reply[Timing]:
        self.queue.finish()
        if compiles:
            self.begin("build")
        start = time.perf_counter_ns()

        # Several launches wait for an event until all are in the queue, so that Python's pauses fall between none.
        gate = [cl.UserEvent(self._context)] if len(calls) > 1 and repeats == 1 else []
        try:
            events = [self.enqueue(call, None if number else gate) for number, call in enumerate([*calls] * repeats)]
        finally:
            for event in gate:
                event.set_status(cl.command_execution_status.COMPLETE)

        if compiles:
            self.wait_until_running(events[0])
            self.building_s += 1e-9 * (time.perf_counter_ns() - start)
            self.begin("run")
        cl.wait_for_events(events)
        timing = Timing(time.perf_counter_ns() - start, list(map(_span, events[: len(calls)])))
        return lambda: timing

    @_explained
    def run_as_program(self, calls: Sequence[KernelCall]) -> Reply[Timing]:
        if len(calls) <= 2:
            return self.run(calls)
        middle = LaunchList(self.queue, calls[1:-1])
        self.queue.finish()

        start = time.perf_counter_ns()
        first = self.enqueue(calls[0])
        middle.enqueue()
        last = self.enqueue(calls[-1])
        last.wait()
        timing = Timing(time.perf_counter_ns() - start, [_span(first), _span(last)])
        return lambda: timing

    def enqueue(self, call: KernelCall, wait_for: Sequence[Any] | None = None) -> Any:
        return cl.enqueue_nd_range_kernel(self.queue, *call, wait_for=wait_for)

    def wait_until_running(self, event: Any) -> None:
        self.queue.flush()
        while event.command_execution_status > cl.command_execution_status.RUNNING:
            time.sleep(0.001)

    def thermal_zones(self, numbers: Sequence[int]) -> Reply[list[Zone]]:
        zones = read_zones(numbers)
        return lambda: zones

    def wait(self) -> None:
        """Return at once, since each failure has been raised where it happened."""


def _span(event: Any) -> tuple[int, int]:
    with contextlib.suppress(cl.Error):
        return event.profile.start, event.profile.end
    return 0, 0

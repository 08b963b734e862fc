"""Devices, programs and launches through pyopencl: what the worker and `tuner.ops` share."""

import contextlib
import math
import os
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyopencl as cl

from tuner.core import Device
from tuner.core.plan import Launch, LocalMemory, program_text
from tuner.runtime.drivers import register_embedded_driver
from tuner.runtime.features import find_features

register_embedded_driver()
_KINDS = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU}


class BuildError(Exception):
    """Its text is the compiler's log."""


class WorkGroupTooLarge(Exception):
    """A built kernel allows fewer work-items than its device, as where it uses many registers."""

    def __init__(self, launch: Launch, limit: int) -> None:
        size = math.prod(launch.local_size or ())
        super().__init__(f"the work-group has {size} work-items, and as it was built {launch.entry} allows {limit}")
        self.limit = limit


def work_group_limit(kernel: Any, handle: Any) -> int:
    """Return a built kernel's limit. NVIDIA's says 256 of kernels that launch at 1,024, so there it is not asked."""
    if handle.platform.name.startswith("NVIDIA"):
        return int(handle.max_work_group_size)
    return int(kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, handle))


def require_work_group(kernel: Any, launch: Launch, handle: Any) -> None:
    if math.prod(launch.local_size or ()) > (limit := work_group_limit(kernel, handle)):
        raise WorkGroupTooLarge(launch, limit)


def find_devices(with_features: bool = True) -> dict[Device, Any]:
    """Return each device once, with pyopencl's handle. A driver that is registered twice shows its devices twice."""
    found: dict[Device, Any] = {}
    with contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                for handle in platform.get_devices():
                    found.setdefault(describe(handle, with_features), handle)
    return found


def describe(handle: Any, with_features: bool = True) -> Device:
    platform = handle.platform.name.strip()
    kind = next((name for name, bit in _KINDS.items() if handle.type & bit), "accelerator")
    return Device(
        platform=platform,
        name=handle.name.strip(),
        driver=handle.driver_version.strip(),
        kind="simulator" if platform == "Oclgrind" else kind,
        slot=_slot(handle),
        compute_units=handle.max_compute_units,
        vector_width=max(4, handle.native_vector_width_float),
        max_work_group_size=handle.max_work_group_size,
        max_work_item_sizes=tuple(handle.max_work_item_sizes),
        local_memory_bytes=handle.local_mem_size,
        global_memory_bytes=handle.global_mem_size,
        max_buffer_bytes=handle.max_mem_alloc_size,
        vendor_id=handle.vendor_id,
        features=find_features(handle) if with_features else (),
    )


def _slot(handle: Any) -> str:
    """Return the bus address where there is one: unlike a list position, CUDA_VISIBLE_DEVICES does not move it."""
    siblings = handle.platform.get_devices()
    with contextlib.suppress(cl.Error, AttributeError):
        if "cl_nv_device_attribute_query" in handle.extensions:
            addresses = [f"pci-{sibling.pci_domain_id_nv}-{sibling.pci_bus_id_nv}" for sibling in siblings]
            if len(set(addresses)) == len(siblings):
                return str(addresses[siblings.index(handle)])
    return str(siblings.index(handle) if handle in siblings else 0)


class Programs:
    """It owns one device's built programs. Launches that differ only in their sizes share a build."""

    def __init__(self, context: Any, handle: Any, kept: int) -> None:
        self._context, self._handle, self._kept = context, handle, kept
        self._built: OrderedDict[tuple[str, Sequence[str]], Any] = OrderedDict()

    def get(self, launch: Launch, binary: bytes | None = None) -> Any:
        return self.build(program_text(launch), launch.options, binary)

    def build(self, text: str, options: Sequence[str] = (), binary: bytes | None = None) -> Any:
        key = text, tuple(options)
        if key not in self._built:
            program = None
            with contextlib.suppress(cl.Error, BuildError):  # A driver may refuse a binary that it made.
                program = binary and self._compile(text, options, binary)
                if program and not program.all_kernels():
                    program = None
            self._built[key] = program or self._compile(text, options, None)
            if len(self._built) > self._kept:
                self._built.popitem(last=False)
        self._built.move_to_end(key)
        return self._built[key]

    def _compile(self, text: str, options: Sequence[str], binary: bytes | None) -> Any:
        # The bare program class, because pyopencl's own cache takes a lock that a killed worker would leave
        # behind, and its wrapper drops the program, with its log, when a build fails.
        bare = cl._cl._Program
        program = bare(self._context, [self._handle], [binary]) if binary else bare(self._context, text)
        if self._handle.platform.name == "Oclgrind":
            # Inlining a function with restrict parameters leaves an intrinsic that Oclgrind cannot run.
            options = [*options, "-Drestrict=", "-D__restrict=", "-D__restrict__="]
        flags = " ".join([*options, os.environ.get("PYOPENCL_BUILD_OPTIONS", "")]).strip()
        with warnings.catch_warnings():
            # Intel's compiler logs text on success, which pyopencl makes a warning.
            warnings.simplefilter("ignore", cl.CompilerWarning)
            try:
                program.build(flags.encode(), [self._handle])
            except cl.Error as error:
                log = program.get_build_info(self._handle, cl.program_build_info.LOG).strip()
                raise BuildError(log or str(error)) from None
        return program


def make_kernel(program: Any, launch: Launch, buffers: Mapping[str, Any]) -> Any:
    """Return a kernel object of its own for the launch, with its arguments set."""
    kernel = cl.Kernel(program, launch.entry)
    set_arguments(kernel, launch, buffers)
    return kernel


def set_arguments(kernel: Any, launch: Launch, buffers: Mapping[str, Any]) -> None:
    for index, argument in enumerate(launch.args):
        if isinstance(argument, str):
            kernel.set_arg(index, buffers[argument])
        elif isinstance(argument, LocalMemory):
            kernel.set_arg(index, cl.LocalMemory(argument.nbytes))
        else:
            kernel.set_arg(index, argument.tobytes())


def enqueue(queue: Any, kernel: Any, launch: Launch, wait_for: Sequence[Any] | None = None) -> Any:
    return cl.enqueue_nd_range_kernel(queue, kernel, launch.global_size, launch.local_size, wait_for=wait_for)


@contextlib.contextmanager
def gate(context: Any) -> Iterator[list[Any]]:
    """Give an event that fires when the block ends, so that Python's pauses do not fall between launches."""
    event = cl.UserEvent(context)
    try:
        yield [event]
    finally:
        event.set_status(cl.command_execution_status.COMPLETE)

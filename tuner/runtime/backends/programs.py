"""Built programs, and the kernels that are made from them, on either backend."""

import contextlib
import math
import os
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tuner.core import Device
from tuner.core.plan import BufferView, Launch, program_text
from tuner.runtime.backends.interface import Backend, BuildError, DriverError, KernelCall, KernelLimits
from tuner.support.line_marks import with_marked_places

ProgramKey = tuple[str, tuple[str, ...]]
"""A program's text and its options."""
DeviceMemory = Mapping[str | BufferView, Any]
"""What a backend has made for each buffer's name, and for each view."""

# A whole model is timed with up to four finalists for each step, and with its defaults.
_PLANS_SIDE_BY_SIDE = 5


class WorkGroupTooLarge(Exception):
    """A built kernel allows fewer work-items than its device, as where it uses many registers."""

    def __init__(self, launch: Launch, limit: int) -> None:
        size = math.prod(launch.local_size or ())
        super().__init__(f"the work-group has {size} work-items, and as it was built {launch.entry} allows {limit}")
        self.limit = limit


def work_group_limit(limits: KernelLimits, device: Device) -> int:
    """Return a built kernel's limit. NVIDIA's says 256 of kernels that launch at 1,024, so there it is ignored."""
    return device.max_work_group_size if device.platform.startswith("NVIDIA") else limits.work_group_size


def require_work_group(limits: KernelLimits, launch: Launch, device: Device) -> None:
    if math.prod(launch.local_size or ()) > (limit := work_group_limit(limits, device)):
        raise WorkGroupTooLarge(launch, limit)


def program_key(launch: Launch) -> ProgramKey:
    return program_text(launch), tuple(launch.options)


def program_keys(launches: Sequence[Launch]) -> list[ProgramKey]:
    """Return each launch's key. A model's like steps share their macros, whose text is then made only once."""
    identities = [(id(launch.source), id(launch.defines), launch.options) for launch in launches]
    distinct = dict(zip(identities, launches, strict=True))
    keys = {identity: program_key(launch) for identity, launch in distinct.items()}
    return [keys[identity] for identity in identities]


def room_for(launches: Iterable[Launch]) -> int:
    """Return how many programs a cache must hold, so that several plans like this one can take turns with no build."""
    return _PLANS_SIDE_BY_SIDE * len(set(map(program_key, launches)))


class ProgramCache:
    """One device's most recently used programs. Launches that differ only in their sizes share a build."""

    def __init__(self, backend: Backend, device: Device, kept: int) -> None:
        self._backend, self._kept = backend, kept
        # Inlining a function with restrict parameters leaves an intrinsic that Oclgrind cannot run.
        self._options = ["-Drestrict=", "-D__restrict=", "-D__restrict__="] if device.kind == "simulator" else []
        self._built: OrderedDict[ProgramKey, Any] = OrderedDict()

    def __contains__(self, launch: Launch) -> bool:
        return program_key(launch) in self._built

    def make_room(self, launches: Iterable[Launch]) -> None:
        """Keep more programs from here on, where a plan has as many as a whole model's."""
        self._kept = max(self._kept, room_for(launches))

    def get(self, launch: Launch, binary: bytes | None = None, wait: bool = True) -> Any:
        return self.build(program_text(launch), launch.options, binary, wait)

    def build(self, text: str, options: Sequence[str] = (), binary: bytes | None = None, wait: bool = True) -> Any:
        """Return a program. A caller that does not `wait` must `forget` it where a BuildError comes later."""
        key = text, tuple(options)
        if key not in self._built:
            flags = self._flags(options)
            try:
                program = (binary and self._load(binary, flags)) or self._backend.build(text, flags)
                if wait:
                    self._backend.wait()
            except BuildError as error:
                raise BuildError(with_marked_places(str(error), text)) from None
            self._keep(key, program)
        self._built.move_to_end(key)
        return self._built[key]

    def load(self, launch: Launch, binary: bytes) -> Any:
        """Return a launch's program from its binary, or None where the driver refuses that."""
        if program := self._load(binary, self._flags(launch.options)):
            self._keep(program_key(launch), program)
        return program

    def forget(self, launches: Iterable[Launch]) -> None:
        for launch in launches:
            self._built.pop(program_key(launch), None)

    def _flags(self, options: Sequence[str]) -> str:
        return " ".join([*options, *self._options, os.environ.get("PYOPENCL_BUILD_OPTIONS", "")]).strip()

    def _keep(self, key: ProgramKey, program: Any) -> None:
        self._built[key] = program
        if len(self._built) > self._kept:
            self._built.popitem(last=False)

    def _load(self, binary: bytes, flags: str) -> Any:
        """Return the program in a binary, or None where the driver cannot use it."""
        self._backend.wait()
        with contextlib.suppress(DriverError, BuildError):  # A driver may refuse a binary that it made.
            program = self._backend.build(binary, flags)
            return program if self._backend.entries(program) else None
        return None


def arguments_of(launch: Launch, buffers: DeviceMemory) -> list[Any]:
    return [buffers[argument] if isinstance(argument, str | BufferView) else argument for argument in launch.args]


def make_call(backend: Backend, program: Any, launch: Launch, buffers: DeviceMemory) -> KernelCall:
    """Return a launch as a kernel object of its own, with its arguments set."""
    kernel = backend.kernel(program, launch.entry)
    backend.set_arguments(kernel, arguments_of(launch, buffers))
    return KernelCall(kernel, launch.global_size, launch.local_size, launch.global_offset)

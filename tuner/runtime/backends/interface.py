"""What a backend does: allocate, copy, fill, build and launch. pyopencl is one, and the agent is the other.

The agent is across a link, so what a backend returns is a `Reply`, which is called for its value. Ask for several
before calling the first, and they take one round trip. A failure may be raised by any later call of a reply.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from tuner.core import Array, Buffer
from tuner.runtime.machine.thermal import Zone
from tuner.runtime.protocol.deadlines import Step

T = TypeVar("T")
Reply = Callable[[], T]


class BuildError(Exception):
    """A program that does not build. The text is the compiler's log."""


class DriverError(Exception):
    """A failed OpenCL call."""


class KernelCall(NamedTuple):
    """A kernel whose arguments are set, with its sizes."""

    kernel: Any
    global_size: Sequence[int]
    local_size: Sequence[int] | None = None
    global_offset: Sequence[int] | None = None


class Timing(NamedTuple):
    """The wall time of some launches, and the start and end of each by its event."""

    wall_ns: float
    spans: Sequence[tuple[int, int]]


class KernelLimits(NamedTuple):
    """A built kernel's largest work-group, the local memory that it takes, and its `reqd_work_group_size`."""

    work_group_size: int
    local_bytes: int
    required_size: Sequence[int]


class ArgumentInfo(NamedTuple):
    """One parameter of a kernel, as the driver tells it. The qualifiers are OpenCL's constants."""

    name: str
    type_name: str
    address_qualifier: int
    access_qualifier: int
    type_qualifier: int


class Backend(Protocol):
    """A context and an in-order queue. What it makes is freed when the last reference goes."""

    is_remote: bool

    @property
    def building_s(self) -> float:
        """The time that has been spent waiting for builds that ended only as a launch began, or across a link."""

    def begin(self, step: Step) -> None:
        """Name the deadline of what is asked next."""

    def handles(self) -> Sequence[Any]:
        """Return the devices, as objects with the attributes of pyopencl's."""

    def open(self, handle: Any) -> None: ...

    # Memory. Offsets and sizes are in bytes, and `count` in elements.
    def allocate(self, nbytes: int) -> Any: ...
    def sub_buffer(self, buffer: Any, offset: int, nbytes: int) -> Any: ...
    def write(self, buffer: Any, values: Array) -> None: ...
    def read(self, buffer: Any, dtype: Any, count: int, offset: int = 0) -> Reply[Array]: ...
    def fill(self, buffer: Any, pattern: Any, offset: int, nbytes: int) -> None: ...
    def copy(self, source: Any, target: Any, nbytes: int, source_offset: int = 0, target_offset: int = 0) -> None: ...
    def image(self, spec: Buffer, buffer: Any = None) -> Any:
        """Make an image. One of the kind "buffer" lies over a `buffer`."""

    def copy_image(self, buffer: Any, image: Any, spec: Buffer, is_to_image: bool) -> None: ...
    def image_formats(self) -> Sequence[tuple[int, int]]: ...

    # Programs and kernels.
    def build(self, content: str | bytes, options: str) -> Any:
        """Build a program from its source or its binary."""

    def binary(self, program: Any) -> bytes: ...
    def entries(self, program: Any) -> list[str]: ...
    def kernel(self, program: Any, entry: str) -> Any: ...
    def set_arguments(self, kernel: Any, arguments: Sequence[Any]) -> None:
        """Set a kernel's arguments. Each is something that this backend made, or an argument of a Launch."""

    def limits(self, kernel: Any, then: Callable[[KernelLimits], None] = lambda _: None) -> Reply[KernelLimits]:
        """Ask for a kernel's limits. `then` gets them as soon as they are known, before any later reply is given."""

    def arguments(self, kernel: Any) -> list[ArgumentInfo | None]: ...
    def run(self, calls: Sequence[KernelCall], repeats: int = 1, compiles: bool = False) -> Reply[Timing]:
        """Launch the calls with no pause between them. With `compiles`, the wait until they begin is a build."""

    def run_as_program(self, calls: Sequence[KernelCall]) -> Reply[Timing]:
        """Launch the calls as a program does, without an event for each if it can. The first and last have spans."""

    def thermal_zones(self, numbers: Sequence[int]) -> Reply[list[Zone]]: ...
    def wait(self) -> None:
        """Raise the first failure of what has been asked."""


def upload(backend: Backend, values: Array) -> Any:
    """Return a new buffer that holds some values."""
    buffer = backend.allocate(values.nbytes)
    backend.write(buffer, values)
    return buffer

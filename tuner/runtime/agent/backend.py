"""The backend that sends its calls to an agent."""

import collections
import functools
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tuner.core import Array, Buffer, LocalMemory
from tuner.core.image import FORMATS, KINDS, ImageSampler, sampler_codes
from tuner.core.plan import image_format, image_region
from tuner.runtime.agent import opencl_codes as codes
from tuner.runtime.agent.link import Link
from tuner.runtime.agent.wire import MAX_SLOTS, Command, Form, Subject
from tuner.runtime.backends.interface import ArgumentInfo, DriverError, KernelCall, KernelLimits, Reply, Timing
from tuner.runtime.machine.thermal import Zone, parse_zones
from tuner.runtime.protocol.deadlines import Step

T = TypeVar("T")

# A larger transfer is cut into requests of this size.
_TRANSFER_BYTES = 4 << 20
# Counts that come over the link are believed only up to these.
_MAX_DEVICES, _MAX_ARGUMENTS = 64, 4096


class _Platform:
    """One of the agent's platforms, with the attributes of pyopencl's."""

    def __init__(self, name: str, version: str) -> None:
        self.name = name
        self.version = version
        self.devices: list[Any] = []

    def get_devices(self) -> list[Any]:
        return self.devices


class _Handle:
    """One of the agent's devices, with the attributes of pyopencl's."""

    def __init__(self, number: int, platform: _Platform, answers: dict[str, Any]) -> None:
        self.number = number
        self.platform = platform
        vars(self).update(answers)
        platform.devices.append(self)


class _Slot:
    """The name of an object of the agent's, which is released once this is dropped."""

    def __init__(self, number: int) -> None:
        self.number = number


class AgentBackend:
    """A `Backend` whose calls become requests on a link. It chooses the slots of the agent's objects."""

    is_remote = True

    def __init__(self, link: Link) -> None:
        self._link = link
        self._samplers: dict[ImageSampler, _Slot] = {}

        # A slot is dropped by the garbage collector, at any moment. It is free once its release has been requested.
        self._slots_made = 0
        self._dropped: collections.deque[int] = collections.deque()
        self._free: list[int] = []

    @property
    def building_s(self) -> float:
        return self._link.building_s

    def begin(self, step: Step) -> None:
        self._link.step = step

    def wait(self) -> None:
        self._link.wait()

    def handles(self) -> list[Any]:
        platform_numbers = self._link.ask(Command.DEVICES, (), b"", lambda data: data[:_MAX_DEVICES])()
        asked = [self._ask_about_device(device) for device in range(len(platform_numbers))]

        platforms: dict[int, _Platform] = {}
        handles = []
        for device, (number, replies) in enumerate(zip(platform_numbers, asked, strict=True)):
            answers = {name: reply() for name, reply in replies.items()}
            platform = platforms.setdefault(number, _Platform(answers.pop("platform"), answers.pop("platform_version")))
            handles.append(_Handle(device, platform, answers))
        return handles

    def open(self, handle: Any) -> None:
        self._link.request(Command.OPEN, [handle.number])

    def allocate(self, nbytes: int) -> Any:
        return self._create(Command.BUFFER, [nbytes])

    def sub_buffer(self, buffer: Any, offset: int, nbytes: int) -> Any:
        return self._create(Command.SUB_BUFFER, [buffer.number, offset, nbytes])

    def write(self, buffer: Any, values: Array) -> None:
        flat = values.reshape(-1).view(np.uint8)
        for start in range(0, len(flat), _TRANSFER_BYTES):
            self._link.request(Command.WRITE, [buffer.number, start], flat[start : start + _TRANSFER_BYTES].tobytes())

    def read(self, buffer: Any, dtype: Any, count: int, offset: int = 0) -> Reply[Array]:
        values = np.empty(count, dtype)
        flat = values.view(np.uint8)
        parts = []
        for start in range(0, len(flat), _TRANSFER_BYTES):
            part = flat[start : start + _TRANSFER_BYTES]
            store = functools.partial(memoryview(part).__setitem__, slice(None))  # type: ignore[arg-type]
            parts.append(self._link.ask(Command.READ, [buffer.number, offset + start, len(part)], b"", store))

        def reply() -> Array:
            for each in parts:
                each()
            return values

        return reply

    def fill(self, buffer: Any, pattern: Any, offset: int, nbytes: int) -> None:
        self._link.request(Command.FILL, [buffer.number, offset, nbytes], pattern.tobytes())

    def copy(self, source: Any, target: Any, nbytes: int, source_offset: int = 0, target_offset: int = 0) -> None:
        self._link.request(Command.COPY, [source.number, target.number, source_offset, target_offset, nbytes])

    def image(self, spec: Buffer, buffer: Any = None) -> Any:
        form = [KINDS[spec.image_kind].code, *FORMATS[image_format(spec)]]
        return self._create(Command.IMAGE, [*form, *_region(spec), buffer.number if buffer else 0])

    def copy_image(self, buffer: Any, image: Any, spec: Buffer, is_to_image: bool) -> None:
        self._link.request(Command.COPY_IMAGE, [buffer.number, image.number, *_region(spec), is_to_image])

    def image_formats(self) -> list[tuple[int, int]]:
        return self._info(Subject.IMAGE_FORMATS, 0, 0, lambda data: list(struct.iter_unpack("<II", data)))()

    def build(self, content: str | bytes, options: str) -> Any:
        is_binary = isinstance(content, bytes)
        raw = content if isinstance(content, bytes) else content.encode()
        return self._create(Command.BUILD, [is_binary], options.encode() + b"\0" + raw)

    def binary(self, program: Any) -> bytes:
        return self._link.ask(Command.BINARY, [program.number], b"", bytes)()

    def entries(self, program: Any) -> list[str]:
        names = self._info(Subject.PROGRAM, program.number, codes.PROGRAM_KERNEL_NAMES, _text)()
        return [name for name in names.split(";") if name]

    def kernel(self, program: Any, entry: str) -> Any:
        return self._create(Command.KERNEL, [program.number], entry.encode())

    def set_arguments(self, kernel: Any, arguments: Sequence[Any]) -> None:
        for index, argument in enumerate(arguments):
            form, word, data = self._encode_argument(argument)
            self._link.request(Command.ARGUMENT, [kernel.number, index, form, word], data)

    def limits(self, kernel: Any, then: Callable[[KernelLimits], None] = lambda _: None) -> Reply[KernelLimits]:
        size = self._info(Subject.WORK_GROUP, kernel.number, codes.KERNEL_WORK_GROUP_SIZE, _number)
        local_bytes = self._info(Subject.WORK_GROUP, kernel.number, codes.KERNEL_LOCAL_MEM_SIZE, _number)

        # Answers come in order, so the other two are there when the last is decoded.
        def complete(data: bytes) -> KernelLimits:
            limits = KernelLimits(size(), local_bytes(), _three_sizes(data))
            then(limits)
            return limits

        return self._info(Subject.WORK_GROUP, kernel.number, codes.KERNEL_COMPILE_WORK_GROUP_SIZE, complete)

    def arguments(self, kernel: Any) -> list[ArgumentInfo | None]:
        count = self._info(Subject.KERNEL, kernel.number, codes.KERNEL_NUM_ARGS, _number)()
        asked = [self._ask_about_argument(kernel, index) for index in range(min(count, _MAX_ARGUMENTS))]

        found: list[ArgumentInfo | None] = []
        for replies in asked:
            fields = [reply() for reply in replies]
            found.append(None if None in fields else ArgumentInfo(*fields))
        return found

    def run(self, calls: Sequence[KernelCall], repeats: int = 1, compiles: bool = False) -> Reply[Timing]:
        words = [repeats, compiles]
        for call in calls:
            words += [call.kernel.number, len(call.global_size)]
            for sizes in (call.global_size, call.local_size, call.global_offset):
                words += _padded(sizes or ())

        def timing(data: bytes) -> Timing:
            wall_ns, *ends = struct.unpack(f"<{1 + 2 * len(calls)}Q", data)
            return Timing(wall_ns, list(zip(ends[::2], ends[1::2], strict=True)))

        if compiles:  # A first answer says that the launch has begun.
            self._link.expect(len, "build")
        return self._link.ask(Command.RUN, words, b"", timing)

    def run_as_program(self, calls: Sequence[KernelCall]) -> Reply[Timing]:
        """Launch the calls. An agent makes an event for each all the same."""
        return self.run(calls)

    def thermal_zones(self, numbers: Sequence[int]) -> Reply[list[Zone]]:
        return self._link.ask(Command.THERMAL, numbers, b"", lambda data: parse_zones(_text(data)))

    def _encode_argument(self, argument: Any) -> tuple[Form, int, bytes]:
        """Return the form, the last word and the data of an ARGUMENT request."""
        if isinstance(argument, ImageSampler):
            if argument not in self._samplers:
                self._samplers[argument] = self._create(Command.SAMPLER, sampler_codes(argument))
            argument = self._samplers[argument]

        if isinstance(argument, _Slot):
            return Form.BY_SLOT, argument.number, b""
        if isinstance(argument, LocalMemory):
            return Form.LOCAL_MEMORY, argument.nbytes, b""
        if argument is None:
            return Form.NULL_POINTER, 0, b""
        return Form.BY_VALUE, 0, argument.tobytes()

    def _ask_about_device(self, device: int) -> dict[str, Reply[Any]]:
        ask = functools.partial(self._info, Subject.DEVICE, device)
        return {
            "platform": self._info(Subject.PLATFORM, device, codes.PLATFORM_NAME, _text),
            "platform_version": self._info(Subject.PLATFORM, device, codes.PLATFORM_VERSION, _text),
            "max_work_item_sizes": ask(codes.DEVICE_MAX_WORK_ITEM_SIZES, _three_sizes),
            **{name: ask(query, _text) for name, query in codes.DEVICE_TEXTS.items()},
            **{name: ask(query, _text, is_optional=True) for name, query in codes.OPTIONAL_DEVICE_TEXTS.items()},
            **{name: ask(query, _number) for name, query in codes.DEVICE_NUMBERS.items()},
            **{name: ask(query, _number, is_optional=True) for name, query in codes.OPTIONAL_DEVICE_NUMBERS.items()},
        }

    def _ask_about_argument(self, kernel: _Slot, index: int) -> list[Reply[Any]]:
        """Ask for the fields of an ArgumentInfo, in their order."""
        ask = functools.partial(self._info, Subject.ARGUMENT, kernel.number, index=index, is_optional=True)
        return [
            ask(codes.KERNEL_ARG_NAME, _text),
            ask(codes.KERNEL_ARG_TYPE_NAME, _text),
            ask(codes.KERNEL_ARG_ADDRESS_QUALIFIER, _number),
            ask(codes.KERNEL_ARG_ACCESS_QUALIFIER, _number),
            ask(codes.KERNEL_ARG_TYPE_QUALIFIER, _number),
        ]

    def _info(
        self,
        subject: Subject,
        which: int,
        query: int,
        decode: Callable[[bytes], T],
        index: int = 0,
        is_optional: bool = False,
    ) -> Reply[T]:
        """Ask one of OpenCL's queries. `which` is a device's number or a slot's, and `index` an argument's."""
        return self._link.ask(Command.INFO, [subject, which, query, index], b"", decode, is_optional)

    def _create(self, command: int, words: Sequence[int], data: bytes = b"") -> _Slot:
        """Request an object, into a free slot."""
        slot = _Slot(self._free_slot())
        weakref.finalize(slot, self._dropped.append, slot.number)
        self._link.request(command, [slot.number, *words], data)
        return slot

    def _free_slot(self) -> int:
        while self._dropped:
            number = self._dropped.popleft()
            self._link.request(Command.RELEASE, [number])
            self._free.append(number)
        if self._free:
            return self._free.pop()

        if self._slots_made == MAX_SLOTS:
            raise DriverError("the agent holds too many objects")
        self._slots_made += 1
        return self._slots_made - 1


def _padded(sizes: Sequence[int]) -> list[int]:
    """Return three sizes, with zeros for the missing ones."""
    return [*sizes, 0, 0, 0][:3]


def _region(image: Buffer) -> list[int]:
    """Return an image's three sizes, with ones for those that its kind lacks."""
    return [*image_region(image), 1, 1][:3]


def _text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")


def _number(data: bytes) -> int:
    """Decode a number. A size has four bytes on some targets, and eight on others."""
    return int(struct.unpack("<I" if len(data) == 4 else "<Q", data)[0])


def _three_sizes(data: bytes) -> tuple[int, ...]:
    return struct.unpack_from("<3I" if len(data) == 12 else "<3Q", data)

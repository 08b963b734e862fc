"""The backend that sends its calls to an agent."""

import collections
import functools
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tuner.core import Array, Buffer, LocalMemory
from tuner.core.image import FORMATS, ImageSampler, sampler_codes
from tuner.core.plan import image_format
from tuner.runtime.agent.link import Command, Link
from tuner.runtime.backends.interface import ArgumentInfo, DriverError, KernelCall, KernelLimits, Reply, Timing
from tuner.runtime.machine.thermal import Zone, parse_zones
from tuner.runtime.protocol.deadlines import Step

T = TypeVar("T")

_TRANSFER_BYTES, _MAX_SLOTS, _MAX_DEVICES, _MAX_ARGUMENTS = 4 << 20, 1 << 16, 64, 4096
_OF_PLATFORM, _OF_DEVICE, _OF_PROGRAM, _OF_KERNEL, _OF_WORK_GROUP, _OF_ARGUMENT, _OF_IMAGE_FORMATS = range(7)
_BY_VALUE, _BY_SLOT, _LOCAL_MEMORY, _NULL_POINTER = range(4)
# These are OpenCL's numbers for its queries.
_PLATFORM_VERSION, _PLATFORM_NAME = 0x0901, 0x0902
_KERNEL_NAMES, _ARGUMENT_COUNT, _WORK_ITEM_SIZES = 0x1168, 0x1191, 0x1005
_DEVICE_TEXTS = {
    "name": 0x102B,
    "driver_version": 0x102D,
    "version": 0x102F,
    "opencl_c_version": 0x103D,
    "extensions": 0x1030,
}
_DEVICE_NUMBERS = {
    **{"type": 0x1000, "vendor_id": 0x1001, "max_compute_units": 0x1002, "max_work_group_size": 0x1004},
    **{"max_mem_alloc_size": 0x1010, "image2d_max_width": 0x1011, "image2d_max_height": 0x1012},
    **{"image_support": 0x1016, "global_mem_cache_size": 0x101E, "global_mem_size": 0x101F, "local_mem_type": 0x1022},
    **{"local_mem_size": 0x1023, "native_vector_width_int": 0x1038, "native_vector_width_float": 0x103A},
}
_OPTIONAL_TEXTS = {"board_name_amd": 0x4038}
_OPTIONAL_NUMBERS = {
    **{"host_unified_memory": 0x1035, "non_uniform_work_group_support": 0x1065, "compute_capability_major_nv": 0x4000},
    **{"pci_bus_id_nv": 0x4008, "pci_slot_id_nv": 0x4009, "pci_domain_id_nv": 0x400A},
}


class _Platform:
    def __init__(self, name: str, version: str) -> None:
        self.name, self.version, self.devices = name, version, list[Any]()

    def get_devices(self) -> list[Any]:
        return self.devices


class _Handle:
    """This is one of the agent's devices, with the attributes of pyopencl's."""

    def __init__(self, number: int, platform: _Platform, answers: dict[str, Any]) -> None:
        self.number, self.platform = number, platform
        vars(self).update(answers)
        platform.devices.append(self)


class _Slot:
    """This names an object of the agent's."""

    def __init__(self, number: int) -> None:
        self.number = number


class AgentBackend:
    """It turns calls into requests on a link, and owns the agent's slots."""

    is_remote = True

    def __init__(self, link: Link) -> None:
        self._link, self._slots_made, self._samplers = link, 0, dict[ImageSampler, _Slot]()
        self._dropped, self._free = collections.deque[int](), list[int]()

    @property
    def building_s(self) -> float:
        return self._link.building_s

    def begin(self, step: Step) -> None:
        self._link.step = step

    def wait(self) -> None:
        self._link.wait()

    def handles(self) -> list[Any]:
        numbers = self._link.ask(Command.DEVICES, (), b"", lambda data: data[:_MAX_DEVICES])()
        asked = [self._ask_about_device(device) for device in range(len(numbers))]
        platforms: dict[int, _Platform] = {}
        handles = []
        for device, (number, replies) in enumerate(zip(numbers, asked, strict=True)):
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
        flat, parts = values.view(np.uint8), []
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

    def image(self, spec: Buffer) -> Any:
        return self._create(Command.IMAGE, [*spec.shape[1::-1], *FORMATS[image_format(spec)]])

    def copy_image(self, buffer: Any, image: Any, spec: Buffer, is_to_image: bool) -> None:
        self._link.request(Command.COPY_IMAGE, [buffer.number, image.number, *spec.shape[1::-1], is_to_image])

    def image_formats(self) -> list[tuple[int, int]]:
        return self._info(_OF_IMAGE_FORMATS, 0, 0, lambda data: list(struct.iter_unpack("<II", data)))()

    def build(self, content: str | bytes, options: str) -> Any:
        raw = content if isinstance(content, bytes) else content.encode()
        return self._create(Command.BUILD, [raw is content], options.encode() + b"\0" + raw)

    def binary(self, program: Any) -> bytes:
        return self._link.ask(Command.BINARY, [program.number], b"", bytes)()

    def entries(self, program: Any) -> list[str]:
        return [name for name in self._info(_OF_PROGRAM, program.number, _KERNEL_NAMES, _text)().split(";") if name]

    def kernel(self, program: Any, entry: str) -> Any:
        return self._create(Command.KERNEL, [program.number], entry.encode())

    def set_arguments(self, kernel: Any, arguments: Sequence[Any]) -> None:
        for index, argument in enumerate(arguments):
            if isinstance(argument, ImageSampler):
                if argument not in self._samplers:
                    self._samplers[argument] = self._create(Command.SAMPLER, sampler_codes(argument))
                argument = self._samplers[argument]
            if isinstance(argument, _Slot):
                form, word, data = _BY_SLOT, argument.number, b""
            elif isinstance(argument, LocalMemory):
                form, word, data = _LOCAL_MEMORY, argument.nbytes, b""
            else:
                form, word, data = (_NULL_POINTER, 0, b"") if argument is None else (_BY_VALUE, 0, argument.tobytes())
            self._link.request(Command.ARGUMENT, [kernel.number, index, form, word], data)

    def limits(self, kernel: Any, then: Callable[[KernelLimits], None] = lambda _: None) -> Reply[KernelLimits]:
        size, local_bytes = (self._info(_OF_WORK_GROUP, kernel.number, query, _number) for query in (0x11B0, 0x11B2))

        def complete(data: bytes) -> KernelLimits:
            then(limits := KernelLimits(size(), local_bytes(), _three_sizes(data)))
            return limits

        return self._info(_OF_WORK_GROUP, kernel.number, 0x11B1, complete)

    def arguments(self, kernel: Any) -> list[ArgumentInfo | None]:
        count = min(_MAX_ARGUMENTS, self._info(_OF_KERNEL, kernel.number, _ARGUMENT_COUNT, _number)())
        queries: dict[int, Any] = {0x119A: _text, 0x1198: _text, 0x1196: _number, 0x1197: _number, 0x1199: _number}
        asked = [
            [self._info(_OF_ARGUMENT, kernel.number, *query, index, is_optional=True) for query in queries.items()]
            for index in range(count)
        ]
        rows = [[reply() for reply in replies] for replies in asked]
        return [None if None in row else ArgumentInfo(*row) for row in rows]

    def run(self, calls: Sequence[KernelCall], repeats: int = 1, compiles: bool = False) -> Reply[Timing]:
        words = [repeats, compiles]
        for kernel, sizes, local_size in calls:
            words += [kernel.number, len(sizes), *[*sizes, 0, 0][:3], *[*(local_size or ()), 0, 0, 0][:3]]

        def timing(data: bytes) -> Timing:
            wall_ns, *ends = struct.unpack(f"<{1 + 2 * len(calls)}Q", data)
            return Timing(wall_ns, list(zip(ends[::2], ends[1::2], strict=True)))

        if compiles:  # A first answer says that the launch has begun.
            self._link.expect(len, "build")
        return self._link.ask(Command.RUN, words, b"", timing)

    def thermal_zones(self, numbers: Sequence[int]) -> Reply[list[Zone]]:
        return self._link.ask(Command.THERMAL, numbers, b"", lambda data: parse_zones(_text(data)))

    def _ask_about_device(self, device: int) -> dict[str, Reply[Any]]:
        ask = functools.partial(self._info, _OF_DEVICE, device)
        return {
            "platform": self._info(_OF_PLATFORM, device, _PLATFORM_NAME, _text),
            "platform_version": self._info(_OF_PLATFORM, device, _PLATFORM_VERSION, _text),
            "max_work_item_sizes": ask(_WORK_ITEM_SIZES, _three_sizes),
            **{name: ask(query, _text) for name, query in _DEVICE_TEXTS.items()},
            **{name: ask(query, _text, is_optional=True) for name, query in _OPTIONAL_TEXTS.items()},
            **{name: ask(query, _number) for name, query in _DEVICE_NUMBERS.items()},
            **{name: ask(query, _number, is_optional=True) for name, query in _OPTIONAL_NUMBERS.items()},
        }

    def _info(
        self, subject: int, of: int, query: int, decode: Callable[[bytes], T], index: int = 0, is_optional: bool = False
    ) -> Reply[T]:
        return self._link.ask(Command.INFO, [subject, of, query, index], b"", decode, is_optional)

    def _create(self, command: int, words: Sequence[int], data: bytes = b"") -> _Slot:
        while self._dropped:
            self._free.append(self._dropped.popleft())
            self._link.request(Command.RELEASE, self._free[-1:])
        if not self._free:
            if self._slots_made == _MAX_SLOTS:
                raise DriverError("the agent holds too many objects")
            self._free, self._slots_made = [self._slots_made], self._slots_made + 1
        slot = _Slot(self._free.pop())
        weakref.finalize(slot, self._dropped.append, slot.number)
        self._link.request(command, [slot.number, *words], data)
        return slot


def _text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")


def _number(data: bytes) -> int:
    """A size has four bytes on some targets, and eight on others."""
    return int(struct.unpack("<I" if len(data) == 4 else "<Q", data)[0])


def _three_sizes(data: bytes) -> tuple[int, ...]:
    return struct.unpack_from("<3I" if len(data) == 12 else "<3Q", data)

"""The folder that the layer fills: making it, and reading it. docs/formats.md describes its files."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import numpy as np
import pydantic
from pydantic import Field, NonNegativeInt, PositiveInt

from tuner.errors import InputError
from tuner.support.files import PRIVATE_FOLDER, cannot_write, write_atomically

FORMAT = "opencl-tuner recording"
VERSION = 1

# The structs `class_tally`, `kernel_tally` and `recording_totals` of the layer.
_CLASS_COUNTERS = ("launches", "weight", "weighted_ns", "last_timed", "next_timed", "stored_bytes")
_CLASS_TALLY = np.dtype([(name, np.uint64) for name in _CLASS_COUNTERS])
_TALLY = np.dtype([("masks", np.uint64, 3), ("classes", _CLASS_TALLY, 64)])
_TOTALS = np.dtype([("used_bytes", np.uint64), ("unlisted_launches", np.uint64)])

ProgramId = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
Sizes = Annotated[list[PositiveInt], Field(min_length=1, max_length=3)]
Described = TypeVar("Described")


class CannotReplay(Exception):
    """A kernel for which no script can be written. The message gives the reason."""


@dataclass(frozen=True)
class Header:
    """The file recording.json, which has the settings that the layer ran with."""

    format: str
    version: int
    limit_bytes: int = 0
    kernels: Sequence[str] = ()
    skip: int = 0


@dataclass(frozen=True)
class SourceFile:
    """A source or a header. `includes` has the place of the file that each of its #include lines found."""

    name: str
    text: str
    includes: dict[str, NonNegativeInt]


@dataclass(frozen=True)
class Program:
    """One build. From source it has `files`, of which the first is the source; a link has `parts`."""

    origin: Literal["source", "link", "binary", "il", "built-in"]
    options: str = ""
    files: Sequence[SourceFile] = ()
    parts: Sequence[ProgramId] = ()


@dataclass(frozen=True)
class Argument:
    """What clSetKernelArg was given. `bytes` is in hexadecimal, and `memory` is a place in the launch's list."""

    size: NonNegativeInt
    bytes: Annotated[str, Field(pattern="^([0-9a-f]{2})+$")] | None = None
    memory: NonNegativeInt | None = None
    sampler: tuple[int, int, int] | None = None


@dataclass(frozen=True)
class ImageFacts:
    """An image's type and format, in OpenCL's numbers, and its width, height and depth."""

    type: int
    order: int
    channel_type: int
    region: tuple[PositiveInt, PositiveInt, PositiveInt]


@dataclass(frozen=True)
class Memory:
    """A buffer or an image. Those of one `root` lie in the same memory, each at its `offset`.

    One that uses the program's own memory, by CL_MEM_USE_HOST_PTR, has the `host_address` of its first byte.
    """

    size: PositiveInt
    root: int
    offset: NonNegativeInt
    image: ImageFacts | None = None
    host_address: PositiveInt | None = None


@dataclass(frozen=True)
class Launch:
    """A recorded launch. Its `number` counts the kernel's launches from 1."""

    number: int
    global_size: Sizes
    local_size: Sizes | None
    global_offset: list[NonNegativeInt] | None
    arguments: list[Argument]
    memory: list[Memory]


@dataclass(frozen=True)
class Refusal:
    """The layer's word for why it did not record a launch, with a size or an error's code."""

    reason: str
    number: int


@dataclass(frozen=True)
class _Identity:
    program: ProgramId
    name: str
    device: str
    platform: str


@dataclass(frozen=True)
class Kernel:
    """A kernel of one name, one build and one model of device, with all its launches.

    Attributes:
        total_ns: The device time of all its launches, as estimated from those that were timed.
        launch_folder: The recorded launch of the size that took the most time, if any.
        launch_ns: The mean time of launches of that size.
        has_costliest_launch: Whether no size that was not recorded took more time.
    """

    name: str
    program: str
    device: str
    platform: str
    launches: int
    total_ns: float
    launch_folder: Path | None
    launch_ns: float
    has_costliest_launch: bool
    refusal: Refusal | None


class Recording:
    """A recording on disk.

    Attributes:
        kernels: Those that were launched, the costliest first.
        was_loaded: Whether a loader loaded the layer.
        unlisted_launches: The launches of kernels for whose description there was no room.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.header = _read_header(folder)

        self.was_loaded = (folder / "totals").exists()
        self.unlisted_launches = 0
        if self.was_loaded:
            self.unlisted_launches = int(_read_counters(folder / "totals", _TOTALS)["unlisted_launches"])

        kernels = [_read_kernel(tally.parent) for tally in sorted(folder.glob("kernels/*/tally"))]
        launched = [kernel for kernel in kernels if kernel.launches]
        self.kernels = sorted(launched, key=lambda kernel: (-kernel.total_ns, -kernel.launches, kernel.name))

    def program(self, program_id: str) -> Program:
        path = self.folder / "programs" / f"{program_id}.json"
        if not path.exists():
            raise CannotReplay("its program's source was not recorded: there was no room, or an extension made it")

        program = _read_json(path, Program)
        places = [place for file in program.files for place in file.includes.values()]
        if program.origin == "source" and max(places, default=0) >= len(program.files):
            raise _damaged(path, "it lacks a file")
        return program


def start_recording(folder: Path, limit_bytes: int, patterns: Sequence[str], skip: int) -> None:
    """Make an empty, private recording for the layer to fill, in place of any that is there."""
    try:
        if folder.exists():
            shutil.rmtree(folder)
        for each in (folder, folder / "programs", folder / "binaries", folder / "kernels"):
            each.mkdir(PRIVATE_FOLDER)
    except OSError as error:
        raise cannot_write(folder, error.strerror or error) from None

    header = Header(FORMAT, VERSION, limit_bytes, list(patterns), skip)
    write_atomically(folder / "recording.json", json.dumps(vars(header)) + "\n", durable=False, private=True)
    write_atomically(folder / ".gitignore", "*\n", durable=False, private=True)


def read_launch(folder: Path) -> Launch:
    launch = _read_json(folder / "launch.json", Launch)
    if any(each.memory is not None and each.memory >= len(launch.memory) for each in launch.arguments):
        raise _damaged(folder / "launch.json", "an argument's memory is missing")
    return launch


def read_memory(folder: Path, place: int, memory: Memory) -> tuple[bytes, bytes | None]:
    """Return a memory object's bytes before a launch, and after it unless they are the same."""
    before = folder / f"{place}.before"
    after = folder / f"{place}.after"
    return _read_bytes(before, memory.size), _read_bytes(after, memory.size) if after.exists() else None


def _read_header(folder: Path) -> Header:
    path = folder / "recording.json"
    if not path.exists():
        raise InputError(f"{folder.parent} has no recording; give the program to record, after --")

    header = _read_json(path, Header)
    if header.format != FORMAT or header.version != VERSION:
        raise InputError(
            f"{path}: this is version {header.version} of {header.format!r}, and this release reads version {VERSION} "
            "of its recordings; upgrade opencl-tuner, or record the program again"
        )
    return header


def _read_kernel(folder: Path) -> Kernel:
    identity = _read_json(folder / "kernel.json", _Identity)
    classes = _read_counters(folder / "tally", _TALLY)["classes"]
    mean_ns = classes["weighted_ns"] / np.maximum(classes["weight"], 1)
    total_ns = mean_ns * classes["launches"]

    recorded = [number for number in range(len(classes)) if (folder / f"launch-{number}" / "launch.json").exists()]
    chosen = max(recorded, key=lambda number: (total_ns[number], number), default=None)
    refusal = folder / "refusal.json"
    return Kernel(
        name=identity.name,
        program=identity.program,
        device=identity.device,
        platform=identity.platform,
        launches=int(classes["launches"].sum()),
        total_ns=float(total_ns.sum()),
        launch_folder=None if chosen is None else folder / f"launch-{chosen}",
        launch_ns=0.0 if chosen is None else float(mean_ns[chosen]),
        has_costliest_launch=chosen is not None and bool(total_ns[chosen] == total_ns.max()),
        refusal=_read_json(refusal, Refusal) if refusal.exists() else None,
    )


def _read_bytes(path: Path, size: int | None = None) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise _damaged(path, error.strerror) from None
    if size not in (None, len(content)):
        raise _damaged(path, f"it has {len(content):,} bytes, not {size:,}")
    return content


def _read_counters(path: Path, layout: np.dtype[np.void]) -> np.void:
    counters: np.void = np.frombuffer(_read_bytes(path, layout.itemsize), layout)[0]
    return counters


def _read_json(path: Path, kind: type[Described]) -> Described:
    """Read a description. A program's text need not be UTF-8, and its other bytes become lone surrogates."""
    try:
        values = json.loads(_read_bytes(path).decode(errors="surrogateescape"))
        return pydantic.TypeAdapter(kind).validate_python(values)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise _damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except json.JSONDecodeError as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path}: the recording is damaged ({cause}); record the program again")

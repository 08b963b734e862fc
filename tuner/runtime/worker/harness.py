"""The harness's own device work: trying the device, flushing its caches and screening buffers."""

import functools
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tuner.checking.accuracy import POISON_BITS
from tuner.core import Array, Device, LocalMemory
from tuner.runtime.backends.interface import Backend, KernelCall, Reply, Timing, upload
from tuner.runtime.backends.programs import ProgramCache
from tuner.runtime.protocol.fillers import Filler, filling

# Drivers understate their caches: NVIDIA's says 4 MB of a 60 MB L2, and Intel's gives one core's L2.
_MIN_EVICTION_BYTES = 256 << 20
# A clock is judged on launches that take at least this much longer than an empty one.
_CLOCK_TRIAL_NS = 5e6
# Mesa's llvmpipe ends any loop after 65,535 steps, so more work takes more work-items.
_MOST_STEPS, _MOST_WORK = 1 << 15, 1 << 23
# The struct `finding` of harness.cl, and how many of them are read back.
_FINDING = np.dtype([("position", "u8"), ("excess", "f4"), ("got", "f4"), ("want", "f4"), ("largest_gap", "f4")])
_FINDINGS = 64
# Some drivers keep a little of the local memory that they report.
_RESERVED_LOCAL_BYTES = 256
_LITTER_GROUP, _LITTER_GROUPS_BY_UNIT = 16, 16


class Ranges(NamedTuple):
    """Two stretches of buffers that should hold the same bytes."""

    first: Any
    first_offset: int
    second: Any
    second_offset: int
    nbytes: int


class Harness:
    """The host's side of harness.cl, and the owner of its buffers. `cache_bytes` is what the driver reports."""

    def __init__(self, backend: Backend, programs: ProgramCache, device: Device, cache_bytes: int) -> None:
        self._backend = backend
        self._programs = programs
        self._device = device
        self._cache_bytes = cache_bytes

        # A CPU has a few work-items that each take a block of elements, and a GPU many that take turns.
        self._blocked = device.kind != "gpu"
        self._work_items = device.compute_units * (8 if self._blocked else 1024)
        self._kernels: dict[str, Any] = {}

    def works(self) -> bool:
        """Say whether the device builds a known good kernel and computes the right answer."""
        states = np.arange(min(1024, self._work_items), dtype=np.uint32)
        buffer = upload(self._backend, states)
        self._run("spin", buffer, np.uint32(1), work_items=len(states))
        found = self._backend.read(buffer, np.uint32, len(states))()
        return np.array_equal(found, (states ^ (states >> 15)) * 1664525 + 1013904223)

    def builds_anew(self) -> bool:
        """Say the same of a kernel that no cache can hold, so that the compiler has to run and to write its files."""
        word = secrets.randbits(31)
        found = self._filled(4, 0)
        program = self._programs.build(f"kernel void control(global uint *found) {{ *found = {word}; }}")
        kernel = self._backend.kernel(program, "control")
        self._backend.set_arguments(kernel, [found])
        self._backend.run([KernelCall(kernel, (1,), (1,))])
        return bool(self._backend.read(found, np.uint32, 1)()[0] == word)

    def litter_local_memory(self, filler: Filler) -> None:
        """Leave a filler in the local memory of every compute unit."""
        nbytes = (self._device.local_memory_bytes - _RESERVED_LOCAL_BYTES) & ~3
        word = filling(filler, np.dtype(np.float32)).view(np.uint32)[0]
        group = min(_LITTER_GROUP, self._device.max_work_group_size)
        work_items = group * _LITTER_GROUPS_BY_UNIT * self._device.compute_units
        self._run("litter", LocalMemory(nbytes), np.uint32(nbytes // 4), word, work_items=work_items, group=group)

    def clock_readings(self) -> list[tuple[float, float]]:
        """Return the event and wall nanoseconds of a near-empty launch, one far longer than that, and twice that."""
        idle = self._spin(1)()
        _, idle_wall_ns = idle

        # Raise the work, by up to 16 times at a step, until it clearly outlasts the empty launch.
        work = 1 << 10
        while True:
            _, wall_ns = self._spin(work, repeats=1)()
            shortfall = max(_CLOCK_TRIAL_NS, idle_wall_ns) / max(1, wall_ns - idle_wall_ns)
            if shortfall <= 1 or work >= _MOST_WORK:
                break
            work = min(_MOST_WORK, work << min(4, int(shortfall).bit_length()))

        long, longer = self._spin(work), self._spin(2 * work)
        return [idle, long(), longer()]

    def _spin(self, work: int, repeats: int = 3) -> Reply[tuple[float, float]]:
        """Time `work` steps for each usual work-item. Other work can only stretch a time, so the least is taken."""
        steps = min(work, _MOST_STEPS)
        count = self._work_items * (work // steps)
        states = self._filled(4 * count, 1)
        replies = [self._run("spin", states, np.uint32(steps), work_items=count) for _ in range(repeats)]

        def least() -> tuple[float, float]:
            quickest = min(reply() for reply in replies)
            start, end = quickest.spans[0]
            return end - start, quickest.wall_ns

        return least

    def flush_caches(self) -> None:
        ballast, nbytes = self._ballast
        self._run("evict", ballast, np.uint64(nbytes // 16), ballast)

    def differ(self, pairs: Sequence[Ranges]) -> Reply[list[bool]]:
        """Say of each pair of stretches whether they differ in any bit."""
        if not pairs:
            return lambda: []

        found = self._filled(4 * len(pairs), 0)
        for place, (first, first_offset, second, second_offset, nbytes) in enumerate(pairs):
            sizes = map(np.uint64, (first_offset, second_offset, nbytes))
            self._run("differ", first, second, *sizes, found, np.uint32(place))
        flags = self._backend.read(found, np.uint32, len(pairs))
        return lambda: list(map(bool, flags()))

    def invert(self, source: Any, target: Any, nbytes: int) -> None:
        """Poison an integer output, given its expected values."""
        self._run("invert", source, target, np.uint64(nbytes), np.uint8(POISON_BITS))

    def worst(self, got: Any, want: Any, count: int, is_half: bool, rtol: float) -> Reply[Array]:
        """Return the worst element, as a record with its `position`, and what it has `got` and should `want`."""
        many = self._backend.allocate(_FINDING.itemsize * self._work_items)
        few = self._backend.allocate(_FINDING.itemsize * _FINDINGS)
        self._run("worst", got, want, np.uint64(count), np.int32(is_half), np.float32(rtol), many)
        self._run("narrow", many, np.uint32(self._work_items), few, work_items=_FINDINGS)
        findings = self._backend.read(few, _FINDING, _FINDINGS)

        def worst() -> Any:
            records = findings()
            records["largest_gap"] = records["largest_gap"].max()
            return records[records["excess"].argmax()]

        return worst

    @functools.cached_property
    def _ballast(self) -> tuple[Any, int]:
        """A buffer whose reading displaces all else from the caches, and its bytes."""
        wanted = max(_MIN_EVICTION_BYTES, 2 * self._cache_bytes)
        nbytes = min(wanted, self._device.max_buffer_bytes, self._device.global_memory_bytes // 4) & ~15
        return self._filled(nbytes, 0), nbytes

    def _filled(self, nbytes: int, word: int) -> Any:
        buffer = self._backend.allocate(nbytes)
        self._backend.fill(buffer, np.uint32(word), 0, nbytes)
        return buffer

    def _run(self, entry: str, *arguments: Any, work_items: int = 0, group: int = 0) -> Reply[Timing]:
        if entry not in self._kernels:
            text = f"#define BLOCKED {int(self._blocked)}\n" + Path(__file__).with_suffix(".cl").read_text()
            self._kernels[entry] = self._backend.kernel(self._programs.build(text), entry)
        kernel = self._kernels[entry]
        self._backend.set_arguments(kernel, arguments)

        # Unless a group is given, a CPU's work-items each get one of their own, and a GPU's driver chooses.
        local_size = (group or 1,) if group or self._blocked else None
        return self._backend.run([KernelCall(kernel, (work_items or self._work_items,), local_size)])

"""The harness's own device work: trying the device, flushing its caches and screening large buffers."""

import contextlib
import functools
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from tuner.core import Array, Device
from tuner.runtime.opencl import Programs

# Drivers understate their caches: NVIDIA's says 4 MB of a 60 MB L2, and Intel's gives one core's L2.
_MIN_EVICTION_BYTES = 256 << 20
_CLOCK_TRIAL_NS = 5e6
# Mesa's llvmpipe ends any loop after 65,535 steps, so more work takes more work-items.
_MOST_STEPS, _MOST_WORK = 1 << 15, 1 << 23


def _event_ns(event: Any) -> int:
    with contextlib.suppress(cl.Error):
        return int(event.profile.end - event.profile.start)
    return 0


class Harness:
    """It runs the kernels of harness.cl for the trial executor, and owns their buffers."""

    def __init__(self, queue: Any, programs: Programs, device: Device) -> None:
        self._queue, self._programs, self._device = queue, programs, device
        self._blocked = device.kind != "gpu"
        self._work_items = device.compute_units * (8 if self._blocked else 1024)
        self._kernels: dict[str, Any] = {}

    def works(self) -> bool:
        """Say whether the device builds a known good kernel and computes the right answer."""
        states = np.arange(self._work_items, dtype=np.uint32)
        buffer = self.upload(states)
        self._run("spin", buffer, np.uint32(1))
        return np.array_equal(self._download(buffer, np.uint32), (states ^ (states >> 15)) * 1664525 + 1013904223)

    def clock_readings(self) -> list[tuple[float, float]]:
        """Return the event and wall nanoseconds of a near-empty launch, one far longer than that, and twice that."""
        idle, work = self._spin(1), 1 << 10
        while self._spin(work, 1)[1] - idle[1] < max(_CLOCK_TRIAL_NS, idle[1]) and work < _MOST_WORK:
            work *= 2
        return [idle, self._spin(work), self._spin(2 * work)]

    def _spin(self, work: int, repeats: int = 3) -> tuple[float, float]:
        """Time `work` steps for each usual work-item. Other work can only stretch a time, so the least is taken."""
        steps = min(work, _MOST_STEPS)
        states = self._allocate(4 * self._work_items * (work // steps))
        cl.enqueue_fill_buffer(self._queue, states, np.uint32(1), 0, states.size).wait()
        readings = []
        for _ in range(repeats):
            start = time.perf_counter_ns()
            event = self._run("spin", states, np.uint32(steps), work_items=states.size // 4)
            readings.append((time.perf_counter_ns() - start, _event_ns(event)))
        return min(readings)[::-1]

    def flush_caches(self) -> None:
        self._run("evict", self._eviction_buffer, np.uint64(self._eviction_buffer.size // 16), self._eviction_buffer)

    def differ(self, first: Any, second: Any, nbytes: int) -> bool:
        found = self.upload(np.zeros(1, np.uint32))
        self._run("differ", first, second, np.uint64(nbytes), found)
        return bool(self._download(found, np.uint32)[0])

    def worst_position(self, got: Any, want: Any, count: int, is_half: bool, rtol: float) -> int:
        excesses, positions = (self._allocate(size * self._work_items) for size in (4, 8))
        self._run("worst", got, want, np.uint64(count), np.int32(is_half), np.float32(rtol), excesses, positions)
        return int(self._download(positions, np.uint64)[self._download(excesses, np.float32).argmax()])

    def upload(self, values: Array) -> Any:
        buffer = self._allocate(values.nbytes)
        cl.enqueue_copy(self._queue, buffer, values)
        return buffer

    @functools.cached_property
    def _eviction_buffer(self) -> Any:
        nbytes = max(_MIN_EVICTION_BYTES, 2 * self._queue.device.global_mem_cache_size)
        ballast = self._allocate(
            min(nbytes, self._device.max_buffer_bytes, self._device.global_memory_bytes // 4) & ~15
        )
        cl.enqueue_fill_buffer(self._queue, ballast, np.uint32(0), 0, ballast.size)
        return ballast

    def _allocate(self, nbytes: int) -> Any:
        return cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, nbytes)

    def _download(self, buffer: Any, dtype: type[np.generic]) -> Array:
        values = np.empty(buffer.size // np.dtype(dtype).itemsize, dtype)
        cl.enqueue_copy(self._queue, values, buffer)
        return values

    def _run(self, entry: str, *arguments: Any, work_items: int = 0) -> Any:
        if entry not in self._kernels:
            text = f"#define BLOCKED {int(self._blocked)}\n" + Path(__file__).with_suffix(".cl").read_text()
            self._kernels[entry] = cl.Kernel(self._programs.build(text), entry)
        kernel = self._kernels[entry]
        for index, argument in enumerate(arguments):
            kernel.set_arg(index, argument)
        sizes = (work_items or self._work_items,), (1,) if self._blocked else None
        event = cl.enqueue_nd_range_kernel(self._queue, kernel, *sizes)
        event.wait()
        return event

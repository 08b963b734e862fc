"""The harness's own device work: trying the device, flushing its caches and screening large buffers."""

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
_CLOCK_TRIAL_NS = 10e6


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
        """Return the event and wall nanoseconds of launches that are long enough for their overhead not to matter."""
        buffer, steps = self.upload(np.arange(self._work_items, dtype=np.uint32)), 1 << 12
        readings: list[tuple[float, float]] = []
        while len(readings) < 5:
            start = time.perf_counter_ns()
            event = self._run("spin", buffer, np.uint32(steps))
            wall = time.perf_counter_ns() - start
            if wall < _CLOCK_TRIAL_NS and steps < 1 << 30:
                steps *= 2
                readings.clear()
            else:
                readings.append((event.profile.end - event.profile.start, wall))
        return readings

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

    def _run(self, entry: str, *arguments: Any) -> Any:
        if entry not in self._kernels:
            text = f"#define BLOCKED {int(self._blocked)}\n" + Path(__file__).with_suffix(".cl").read_text()
            self._kernels[entry] = cl.Kernel(self._programs.build(text), entry)
        kernel = self._kernels[entry]
        for index, argument in enumerate(arguments):
            kernel.set_arg(index, argument)
        event = cl.enqueue_nd_range_kernel(self._queue, kernel, (self._work_items,), (1,) if self._blocked else None)
        event.wait()
        return event

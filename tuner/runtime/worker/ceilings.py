"""Measuring a device's ceilings: the rate of a large copy, and that of float32 multiply-adds."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from tuner.core import Ceilings, Device
from tuner.runtime.opencl import Programs, work_group_limit
from tuner.runtime.protocol import TrialFailure
from tuner.runtime.worker.timers import Timer

# Far larger than the caches, and long enough for the launch not to count.
_COPY_BYTES = {"gpu": 1 << 30}
_OTHER_COPY_BYTES = 64 << 20
_LAUNCHES = 5
# A busy host can keep a CPU runtime's threads on one core for many launches.
_WATCHED_NS = 0.15e9
_CHAINS, _STEPS = 12, 8
_LONG_ENOUGH_NS, _MOST_ROUNDS = 5e6, 1 << 15


def measure_ceilings(queue: Any, programs: Programs, device: Device, timer: Timer) -> Ceilings:
    """Each is the best of a few launches, whose results are checked. Raises TrialFailure where one is wrong."""
    lanes = 4 if device.kind == "gpu" else min(16, device.vector_width)
    program = programs.build(f"typedef float{lanes} floatv;\n" + Path(__file__).with_suffix(".cl").read_text())
    return Ceilings(
        _copy_rate(queue, timer, cl.Kernel(program, "copy"), device, lanes),
        _fma_rate(queue, timer, cl.Kernel(program, "count"), device, lanes),
    )


def _copy_rate(queue: Any, timer: Timer, kernel: Any, device: Device, lanes: int) -> float:
    room = min(device.max_buffer_bytes, device.global_memory_bytes // 8)
    nbytes = min(_COPY_BYTES.get(device.kind, _OTHER_COPY_BYTES), 1 << room.bit_length() - 1)
    source, target = _filled(queue, nbytes, 1.25), _filled(queue, nbytes, 0)
    kernel.set_args(source, target)
    group = min(256, 1 << work_group_limit(kernel, queue.device).bit_length() - 1)
    best_ns = min(_launch_ns(queue, timer, kernel, nbytes // (4 * lanes), group) for _ in range(_LAUNCHES))
    _require_last(queue, target, 1.25)
    return 2 * nbytes / best_ns


def _fma_rate(queue: Any, timer: Timer, kernel: Any, device: Device, lanes: int) -> float:
    group = min(256 if device.kind == "gpu" else 1, work_group_limit(kernel, queue.device))
    work_items = 32 * device.compute_units * group
    rounds = 16
    times_ns: list[float] = []
    while len(times_ns) < _LAUNCHES or (sum(times_ns) < _WATCHED_NS and len(times_ns) < 8 * _LAUNCHES):
        totals = _filled(queue, 4 * lanes * work_items, 0)
        kernel.set_args(totals, np.float32(1), np.float32(1), np.int32(rounds))
        times_ns.append(_launch_ns(queue, timer, kernel, work_items, group))
        _require_last(queue, totals, _CHAINS * _STEPS * rounds)
        if min(times_ns) < _LONG_ENOUGH_NS and rounds < _MOST_ROUNDS:
            rounds, times_ns = 2 * rounds, []
    return 2 * _CHAINS * _STEPS * rounds * lanes * work_items / min(times_ns)


def _filled(queue: Any, nbytes: int, value: float) -> Any:
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, nbytes)
    cl.enqueue_fill_buffer(queue, buffer, np.float32(value), 0, nbytes)
    return buffer


def _launch_ns(queue: Any, timer: Timer, kernel: Any, work_items: int, group: int) -> float:
    queue.finish()
    start = time.perf_counter()
    return max(1, timer.elapsed_ns(cl.enqueue_nd_range_kernel(queue, kernel, (work_items,), (group,)), start))


def _require_last(queue: Any, buffer: Any, expected: float) -> None:
    last = np.empty(1, np.float32)
    cl.enqueue_copy(queue, last, buffer, src_offset=buffer.size - 4)
    if last[0] != expected:
        raise TrialFailure("wrong", {"message": f"a ceiling's kernel gave {last[0]}, not {expected}"})

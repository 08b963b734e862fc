"""Timing launches, by their profiling events or by the host's clock."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from tuner.core import Launch
from tuner.runtime import opencl
from tuner.runtime.timing import Clock

Durations = dict[str, float]
"""These are nanoseconds by stage, and under "" those of the whole."""
Kernels = Sequence[tuple[Any, Launch]]

# The host times so many launches together that the cost of waiting for them is lost in it.
_BATCH_NS, _MOST_IN_BATCH = 5e6, 256


class Timer:
    """It launches kernels on one queue for the trial executor, and gives their durations."""

    def __init__(self, queue: Any, clock: Clock) -> None:
        self._queue, self._scale, self._is_host = queue, clock.scale, clock.timer == "host"

    def elapsed_ns(self, event: Any, enqueued_at: float) -> float:
        """Wait for a launch that was enqueued alone, at a time of `time.perf_counter`, and return its duration."""
        event.wait()
        return 1e9 * (time.perf_counter() - enqueued_at) if self._is_host else self._span(event, event)

    def time(self, kernels: Kernels, may_repeat: bool) -> Durations:
        """Run a plan's launches. `may_repeat` says that nothing must be restored or flushed between two runs."""
        if self._is_host:
            return self._by_host(kernels, may_repeat)
        if len(kernels) == 1:
            events = [opencl.enqueue(self._queue, *kernels[0])]
        else:
            with opencl.gate(self._queue.context) as opened:
                events = [opencl.enqueue(self._queue, *kernels[0], opened)]
                events += [opencl.enqueue(self._queue, *pair) for pair in kernels[1:]]
        cl.wait_for_events(events)
        stages: Counter[str] = Counter()
        for event, (_, launch) in zip(events, kernels, strict=True):
            stages[launch.stage] += self._span(event, event)  # type: ignore[assignment]
        return {**stages, "": self._span(events[0], events[-1])}

    def _by_host(self, kernels: Kernels, may_repeat: bool) -> Durations:
        self._queue.finish()
        stages: Counter[str] = Counter()
        for pair in kernels:
            stages[pair[1].stage] += self._batch_ns([pair])  # type: ignore[assignment]
        apart_ns = whole_ns = float(stages.total())
        if may_repeat and apart_ns < _BATCH_NS:
            count = min(_MOST_IN_BATCH, int(2 * _BATCH_NS / apart_ns))
            whole_ns = self._batch_ns([*kernels] * count) / count
        return {**{stage: own_ns * whole_ns / apart_ns for stage, own_ns in stages.items()}, "": whole_ns}

    def _batch_ns(self, kernels: Kernels) -> float:
        start = time.perf_counter()
        return self.elapsed_ns([opencl.enqueue(self._queue, *pair) for pair in kernels][-1], start)

    def _span(self, first: Any, last: Any) -> float:
        return float(last.profile.end - first.profile.start) * self._scale

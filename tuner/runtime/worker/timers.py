"""Timing launches, by their profiling events or by the clock of the device's host."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tuner.runtime.backends.interface import Backend, KernelCall, Reply, Timing
from tuner.runtime.protocol.clock import Clock
from tuner.runtime.protocol.messages import WHOLE, Durations

# The host times so many launches together that the cost of waiting for them is lost in it.
_BATCH_NS, _MOST_IN_BATCH = 5e6, 256


class StagedCall(NamedTuple):
    """A launch's kernel, with the stage that its time counts towards."""

    stage: str
    call: KernelCall


class Timer:
    """A launcher of kernels that gives their durations by a device's `Clock`."""

    def __init__(self, backend: Backend, clock: Clock) -> None:
        self.is_host = clock.timer == "host"
        self._backend = backend
        self._scale = clock.scale

    def time_alone(self, call: KernelCall, compiles: bool = False) -> Reply[float]:
        """Launch one kernel, and give its nanoseconds. With `compiles`, the wait until it begins is a build."""
        timing = self._backend.run([call], compiles=compiles)
        return lambda: self._whole_ns(timing())

    def time(self, calls: Sequence[StagedCall], repeats: int = 1) -> Reply[Durations]:
        """Run a plan's launches, and give the time of each stage and of the whole. Only the host's clock `repeats`."""
        stages = [each.stage for each in calls]
        kernels = [each.call for each in calls]
        return self._time_by_host(stages, kernels, repeats) if self.is_host else self._time_by_events(stages, kernels)

    def time_as_program(self, calls: Sequence[StagedCall]) -> Reply[Durations]:
        """Time the stages in one run and the whole in another, without the events that slow small launches down."""
        by_events = self.time(calls)
        timing = self._backend.run_as_program([each.call for each in calls])
        return lambda: {**by_events(), WHOLE: self._whole_ns(timing())}

    def repeats(self, once_ns: float) -> int:
        """Return how often the host's clock should repeat launches that took so long."""
        if once_ns >= _BATCH_NS:
            return 1
        return min(_MOST_IN_BATCH, int(2 * _BATCH_NS / max(1, once_ns)))

    def _time_by_events(self, stages: Sequence[str], calls: Sequence[KernelCall]) -> Reply[Durations]:
        timing = self._backend.run(calls)

        def durations() -> Durations:
            each_ns = [(end - start) * self._scale for start, end in timing().spans]
            return {**by_stage(stages, each_ns), WHOLE: self._whole_ns(timing())}

        return durations

    def _time_by_host(self, stages: Sequence[str], calls: Sequence[KernelCall], repeats: int) -> Reply[Durations]:
        """Take the stages' shares from launches made one by one, and the whole from a batch of `repeats`."""
        singly = [self.time_alone(call) for call in calls]
        batch = self._backend.run(calls, repeats) if repeats > 1 else None

        def durations() -> Durations:
            singly_ns = [max(1, reply()) for reply in singly]
            whole_ns = batch().wall_ns / repeats if batch else sum(singly_ns)
            shares_ns = [each * whole_ns / sum(singly_ns) for each in singly_ns]
            return {**by_stage(stages, shares_ns), WHOLE: whole_ns}

        return durations

    def _whole_ns(self, timing: Timing) -> float:
        if self.is_host:
            return float(timing.wall_ns)
        first_start, _ = timing.spans[0]
        _, last_end = timing.spans[-1]
        return float((last_end - first_start) * self._scale)


def by_stage(stages: Iterable[str], times_ns: Iterable[float]) -> Durations:
    """Sum the times of launches by their stages."""
    totals: Durations = {}
    for stage, time_ns in zip(stages, times_ns, strict=True):
        totals[stage] = totals.get(stage, 0) + time_ns
    return totals

"""Timing launches, by their profiling events or by the clock of the device's host."""

from collections import Counter
from collections.abc import Iterable, Sequence

from tuner.runtime.backends.interface import Backend, KernelCall, Reply, Timing
from tuner.runtime.protocol.clock import Clock
from tuner.runtime.protocol.messages import Durations

StagedCalls = Sequence[tuple[str, KernelCall]]

# The host times so many launches together that the cost of waiting for them is lost in it.
_BATCH_NS, _MOST_IN_BATCH = 5e6, 256


class Timer:
    """It launches kernels for the trial executor, and gives their durations."""

    def __init__(self, backend: Backend, clock: Clock) -> None:
        self._backend, self._scale, self.is_host = backend, clock.scale, clock.timer == "host"

    def time_alone(self, call: KernelCall, compiles: bool = False) -> Reply[float]:
        timing = self._backend.run([call], compiles=compiles)
        return lambda: self._whole_ns(timing())

    def time(self, calls: StagedCalls, repeats: int = 1) -> Reply[Durations]:
        """Run a plan's launches. The host's clock takes stages' shares from one run, and the whole from `repeats`."""
        stages, bare = [stage for stage, _ in calls], [call for _, call in calls]
        if not self.is_host:
            timing = self._backend.run(bare)
            return lambda: {
                **by_stage(stages, ((end - start) * self._scale for start, end in timing().spans)),
                "": self._whole_ns(timing()),
            }
        apart, batch = list(map(self.time_alone, bare)), self._backend.run(bare, repeats) if repeats > 1 else None

        def durations() -> Durations:
            own_ns = [max(1, reply()) for reply in apart]
            whole_ns = batch().wall_ns / repeats if batch else sum(own_ns)
            return {**by_stage(stages, (each * whole_ns / sum(own_ns) for each in own_ns)), "": whole_ns}

        return durations

    def repeats(self, once_ns: float) -> int:
        """Return how often the host's clock should repeat launches that took so long."""
        return min(_MOST_IN_BATCH, int(2 * _BATCH_NS / max(1, once_ns))) if once_ns < _BATCH_NS else 1

    def _whole_ns(self, timing: Timing) -> float:
        return float(timing.wall_ns if self.is_host else (timing.spans[-1][1] - timing.spans[0][0]) * self._scale)


def by_stage(stages: Iterable[str], times_ns: Iterable[float]) -> Durations:
    totals: Counter[str] = Counter()
    for stage, time_ns in zip(stages, times_ns, strict=True):
        totals[stage] += time_ns  # type: ignore[assignment]
    return dict(totals)

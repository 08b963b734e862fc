"""Launching one built plan: once to check it, and then often to time it.

Each step first asks the backend for all its work, and then returns a `Reply` that gathers the results. Across a link,
a step so takes one round trip, and several steps can share one.
"""

import dataclasses
import functools
import re
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tuner.checking.case import Outputs
from tuner.core import PREPARE, Device, Launch, Plan
from tuner.runtime.backends.interface import Backend, KernelLimits, Reply
from tuner.runtime.backends.programs import make_call, require_work_group
from tuner.runtime.machine.drivers import compiles_at_launch
from tuner.runtime.protocol.failures import TrialFailure
from tuner.runtime.protocol.fillers import Filler
from tuner.runtime.protocol.messages import GAPS, WHOLE, Durations, Launched
from tuner.runtime.protocol.sampling import VERY_LONG_NS, WARM_UP_S, Sampling
from tuner.runtime.worker.harness import Harness
from tuner.runtime.worker.timers import StagedCall, Timer, by_stage
from tuner.runtime.worker.trial_buffers import TrialBuffers
from tuner.support.units import format_bytes

# For an observer, launches go to the queue in batches of about this long, and of at most so many.
_BATCH_S, _MOST_IN_BATCH = 0.05, 1000
_PREPARATION_SAMPLES = 2
_LAUNCHES_ON_LEFTOVERS = 2
_USES_LOCAL_MEMORY = re.compile(r"\b(__)?local\b")


class Bench(NamedTuple):
    """What a worker keeps for an open device, and lends to each plan."""

    device: Device
    backend: Backend
    harness: Harness
    buffers: TrialBuffers
    timer: Timer
    temperature: Callable[[], Reply[float | None]]


class PlanLauncher:
    """A plan with a program for each launch. `launch_checked` comes first, and makes the kernels that the rest use."""

    def __init__(self, bench: Bench, plan: Plan, programs: Sequence[Any]) -> None:
        self.plan = plan
        self._programs = programs
        self._device, self._backend, self._harness, self._buffers, self._timer, self._temperature = bench

        # The launches that prepare constants, which a program makes once, and those that it makes every time.
        self._preparation: list[StagedCall] = []
        self._calls: list[StagedCall] = []

    def launch_checked(self, filler: Filler | None = None) -> Reply[Launched]:
        """Poison, launch and inspect. A `filler` takes the poison's place, and goes into local memory too."""
        building_before_s = self._backend.building_s
        calls = self._make_calls(filler or "poison")
        self._preparation = [each for each in calls if each.stage == PREPARE]
        self._calls = calls[len(self._preparation) :]

        self._buffers.restore_inouts()
        times = []
        for (_, call), launch in zip(calls, self.plan.launches, strict=True):
            if filler and filler != "leftovers" and _USES_LOCAL_MEMORY.search(launch.source):
                self._backend.begin("build")
                self._harness.litter_local_memory(filler)
            self._backend.begin("run")
            times.append(self._timer.time_alone(call, compiles_at_launch(self._device)))
        inspection = self._inspect()

        def launched() -> Launched:
            outputs, celsius = inspection()
            stages_ns = by_stage([each.stage for each in calls], [reply() for reply in times])
            whole_ns = sum(time_ns for stage, time_ns in stages_ns.items() if stage != PREPARE)
            stages_ns.pop("", None)  # Launches that name no stage count only in the whole.
            return Launched([whole_ns], stages_ns, outputs, celsius, self._backend.building_s - building_before_s)

        return launched

    def sample(self, sampling: Sampling, first_ns: float) -> Reply[Launched]:
        """Time the plan, whose checked launch took `first_ns`, and inspect what its last launch left."""
        if sampling.cold:
            self._harness.flush_caches()  # The first flush allocates, which is no part of a launch's deadline.
        preparations = []
        if self._preparation:
            preparations = [self._time(self._preparation, sampling) for _ in range(_PREPARATION_SAMPLES)]

        samples = self._take_samples(sampling, first_ns)

        if sampling.afresh and self._has("scratch") and first_ns < VERY_LONG_NS:
            for _ in range(_LAUNCHES_ON_LEFTOVERS):  # A program does not clear its scratch, so that must work too.
                self._time(self._calls, Sampling())
        inspection = self._inspect()

        def launched() -> Launched:
            outputs, celsius = inspection()
            readings = [reply() for reply in samples]
            stages_ns = {PREPARE: min(reply()[WHOLE] for reply in preparations)} if preparations else {}
            for stage in readings[0]:
                if stage != WHOLE:
                    stages_ns[stage] = statistics.median(reading[stage] for reading in readings)
            if sampling.as_program and not self._timer.is_host:
                stages_ns[GAPS] = statistics.median(map(_gaps_ns, readings))
            return Launched([reading[WHOLE] for reading in readings], stages_ns, outputs, celsius)

        return launched

    def repeat(self, seconds: float, each_ns: float, afresh: bool) -> tuple[int, float, Outputs]:
        """Launch the plan back to back for so long. Return the count, the seconds, and what the launches left.

        Clearing up between launches would count in an observer's readings. So launches that should start `afresh` do
        only where they are far quicker back to back than the `each_ns` that they were timed at.
        """
        calls = [each.call for each in self._calls]
        batch = max(1, min(_MOST_IN_BATCH, int(1e9 * min(seconds, _BATCH_S) / each_ns)))
        if self._has("inout"):
            batch = 1

        if afresh:
            self._restore(afresh=False)
            gains_from_leftovers = self._backend.run(calls, batch)().wall_ns < batch * each_ns / 2
            afresh = gains_from_leftovers and not self._timer.is_host
        if afresh:
            batch = 1

        count = 0
        start = time.perf_counter()
        while not count or time.perf_counter() < start + seconds:
            self._restore(afresh)
            self._backend.run(calls, batch)()
            count += batch
        taken_s = time.perf_counter() - start

        outputs, _ = self._inspect()()
        return count, taken_s, outputs

    def _make_calls(self, filler: Filler) -> list[StagedCall]:
        """Fill the buffers, and make each launch's kernel. One that the device cannot hold fails before it runs."""
        launches = self.plan.launches
        buffers = self._buffers.bind(self.plan, filler)
        calls = [
            StagedCall(launch.stage, make_call(self._backend, program, launch, buffers))
            for program, launch in zip(self._programs, launches, strict=True)
        ]
        for (_, call), launch in zip(calls, launches, strict=True):
            self._backend.limits(call.kernel, functools.partial(self._require_limits, launch))
        return calls

    def _require_limits(self, launch: Launch, limits: KernelLimits) -> None:
        # CPU runtimes do not refuse too much local memory: they overrun their pool, or abort.
        if limits.local_bytes > self._device.local_memory_bytes and self._device.kind != "gpu":
            wanted = format_bytes(limits.local_bytes)
            held = format_bytes(self._device.local_memory_bytes)
            message = f"it needs {wanted} of local memory; the device has {held}"
            raise TrialFailure("launch_failed", {"message": message})
        require_work_group(limits, launch, self._device)

    def _take_samples(self, sampling: Sampling, first_ns: float) -> list[Reply[Durations]]:
        # The host's clock is too coarse for one short launch, so each of its samples is of several.
        repeats = 1
        expected_ns = first_ns
        if self._timer.is_host:
            expected_ns = self._time(self._calls, dataclasses.replace(sampling, cold=False))()[WHOLE]
            if not (sampling.cold or sampling.afresh or self._has("inout")):
                repeats = self._timer.repeats(expected_ns)

        if not self._backend.is_remote:
            return self._sample_until_enough(sampling, first_ns, repeats)

        # Asking after each launch whether it was enough would take a round trip.
        warm_ups, count = sampling.planned(first_ns, expected_ns * repeats)
        replies = [self._time(self._calls, sampling, repeats) for _ in range(warm_ups + count)]
        return replies[warm_ups:]

    def _sample_until_enough(self, sampling: Sampling, first_ns: float, repeats: int) -> list[Reply[Durations]]:
        samples_ns = [first_ns] if sampling.counts(first_ns) else []

        # The inspection has displaced the data from the caches, and has let the device idle.
        if not sampling.cold and not samples_ns:
            warm_until = time.perf_counter() + WARM_UP_S
            while time.perf_counter() < warm_until:
                self._time(self._calls, sampling)

        replies: list[Reply[Durations]] = []
        start = time.perf_counter()
        while not replies or not sampling.is_enough(samples_ns, time.perf_counter() - start):
            reply = self._time(self._calls, sampling, repeats)
            replies.append(reply)
            samples_ns.append(reply()[WHOLE])
        return replies

    def _time(self, calls: Sequence[StagedCall], sampling: Sampling, repeats: int = 1) -> Reply[Durations]:
        self._restore(sampling.afresh, prepares=calls is not self._preparation)
        if sampling.cold:
            self._harness.flush_caches()
        if sampling.as_program and not self._timer.is_host and calls is self._calls:
            return self._timer.time_as_program(calls)
        return self._timer.time(calls, repeats)

    def _restore(self, afresh: bool, prepares: bool = True) -> None:
        """Make the buffers ready for another launch. To start `afresh`, what was prepared is made again too."""
        self._backend.begin("run")
        self._buffers.restore_inouts()
        if afresh:
            self._buffers.clear_leftovers()
            if prepares and self._preparation:
                self._backend.run([each.call for each in self._preparation])

    def _has(self, role: str) -> bool:
        return any(buffer.role == role for buffer in self.plan.buffers)

    def _inspect(self) -> Reply[tuple[Outputs, float | None]]:
        """Ask for the outputs and the temperature. The reply raises any failure of the launches before it."""
        self._backend.begin("host")
        celsius = self._temperature()
        outputs = self._buffers.inspect()

        def inspected() -> tuple[Outputs, float | None]:
            self._backend.wait()
            return outputs(), celsius()

        return inspected


def _gaps_ns(reading: Durations) -> float:
    launches_ns = sum(time_ns for stage, time_ns in reading.items() if stage != WHOLE)
    return max(0.0, reading[WHOLE] - launches_ns)

"""A trial's steps on either backend. The runner calls these methods by name."""

import dataclasses
import functools
import os
import re
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.checking.case import Outputs
from tuner.core import PREPARE, Arrays, Buffer, Ceilings, Device, Launch, Plan
from tuner.runtime.backends.description import find_devices
from tuner.runtime.backends.interface import Backend, BuildError, DriverError, KernelLimits, Reply
from tuner.runtime.backends.programs import ProgramCache, WorkGroupTooLarge, make_call, require_work_group
from tuner.runtime.machine.drivers import compiles_at_launch
from tuner.runtime.machine.thermal import ALL_ZONES, Thermometer, zones_to_watch
from tuner.runtime.protocol.clock import Clock
from tuner.runtime.protocol.failures import MAX_LOG_CHARACTERS, TrialFailure
from tuner.runtime.protocol.fillers import Filler
from tuner.runtime.protocol.messages import Durations, Launched, Turn
from tuner.runtime.protocol.sampling import VERY_LONG_NS, WARM_UP_S, Sampling
from tuner.runtime.protocol.signature import Signature
from tuner.runtime.worker.bitcode import Bitcode
from tuner.runtime.worker.ceilings import CeilingsMeter
from tuner.runtime.worker.harness import Harness
from tuner.runtime.worker.signature_query import read_signature
from tuner.runtime.worker.timers import StagedCalls, Timer, by_stage
from tuner.runtime.worker.trial_buffers import TrialBuffers
from tuner.support.units import format_bytes

# These are enough for a model's defaults, which are all timed first, to be there still for their confirmations.
_KEPT_PROGRAMS = 192
_BATCH_S, _MOST_REPEATS = 0.05, 1000
_LAUNCHES_ON_LEFTOVERS = 2


class TrialExecutor:
    """It owns a backend's programs and buffers. It runs in a worker process for pyopencl, and in the runner's own
    process for an agent.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._zones: Sequence[int] = ()
        self._thermometer = Thermometer()

    def devices(self, with_features: bool = True) -> list[Device]:
        return list(find_devices(self._backend, with_features))

    def open(self, device: Device, kept_programs: int = _KEPT_PROGRAMS) -> None:
        # Some drivers report the memory that is free, so devices are matched by what names them.
        names, backend = ("platform", "name", "driver", "slot"), self._backend
        for found, handle in find_devices(backend, with_features=False).items():
            if all(getattr(found, name) == getattr(device, name) for name in names):
                backend.open(handle)
                self._device, self._programs = device, ProgramCache(backend, device, kept_programs)
                self._harness = Harness(backend, self._programs, device, handle.global_mem_cache_size)
                self._memory = TrialBuffers(backend, self._harness, device)
                return
        raise TrialFailure("launch_failed", {"message": "the driver no longer lists it"})

    def try_device(self) -> None:
        if not self._harness.works():
            raise TrialFailure("wrong", {"message": "a known good kernel gave a wrong result"})

    def try_new_build(self) -> None:
        """Build and run a known good kernel that is new to the driver, as a control for a config that has failed."""
        self._backend.begin("build")
        if not self._harness.builds_anew():
            raise TrialFailure("wrong", {"message": "a known good kernel gave a wrong result"})

    def set_variables(self, variables: Mapping[str, str]) -> None:
        """Change the environment, which Oclgrind reads again for each context and launch."""
        os.environ.update(variables)

    def clock_readings(self) -> list[tuple[float, float]]:
        return self._harness.clock_readings()

    def set_clock(self, clock: Clock) -> None:
        self._timer = Timer(self._backend, clock)

    def watch_temperature(self) -> float | None:
        """Choose the zones that later launches report, and return their temperature now."""
        self._zones = zones_to_watch(self._backend.thermal_zones(ALL_ZONES)(), self._device.kind)
        return self.temperature()

    def temperature(self) -> float | None:
        return self._temperature()()

    def ceilings(self) -> Ceilings:
        return CeilingsMeter(self._backend, self._programs, self._device, self._timer).measure()

    def peak(self, feature: str, operand: str) -> float:
        self._backend.begin("build")
        return CeilingsMeter(self._backend, self._programs, self._device, self._timer).peak(feature, operand)

    def load(self, inputs: Arrays) -> None:
        self._memory.load(inputs)

    def expect(self, expected: Arrays, screened: Mapping[str, float], judged: Sequence[str] | None) -> None:
        self._memory.expect(expected, screened, judged)

    def compile(self, launch: Launch) -> bytes:
        """Return a binary that another worker on the same device can load."""
        self._backend.begin("build")
        return self._backend.binary(self._programs.get(launch))

    def compile_to_text(self, launch: Launch, oclgrind: str) -> str:
        """Return Oclgrind's binary as LLVM's text. The program is not kept, so that a changed one can replace it."""
        binary = self.compile(launch)
        self._programs.forget([launch])
        return Bitcode(oclgrind).to_text(binary)

    def assemble(self, text: str, oclgrind: str) -> bytes:
        return Bitcode(oclgrind).from_text(text)

    def precompile(self, launch: Launch, buffers: Sequence[Buffer]) -> None:
        from tuner.runtime.worker.pocl_precompile import precompile  # Only a local worker has pyopencl.

        self._backend.begin("build")
        precompile(self._backend, self._programs.get(launch), launch, buffers)  # type: ignore[arg-type]

    def signatures(self, launches: Sequence[Launch]) -> list[Signature]:
        found = []
        for launch in launches:
            self._backend.begin("build")
            found.append(read_signature(self._backend, self._programs, launch))
        return found

    def build_log(self, launch: Launch) -> str:
        self._backend.begin("build")
        try:
            self._programs.get(launch)
        except BuildError as error:
            return str(error)
        return ""

    def build(self, plan: Plan, binaries: Sequence[bytes | None]) -> None:
        """Begin the builds. A simulator's are awaited, so that their chatter is not taken for its findings."""
        self._plan, self._built = plan, []
        for launch, binary in zip(plan.launches, binaries, strict=True):
            self._backend.begin("build")
            self._built.append(self._programs.get(launch, binary, wait=self._device.kind == "simulator"))

    def launch_checked(self, filler: Filler | None = None) -> Launched:
        """Poison, launch and inspect. A `filler` takes the poison's place, and goes into local memory too."""
        try:
            return self._launch_checked(filler)()
        except BuildError:
            self._programs.forget(self._plan.launches)
            raise

    def sample(self, sampling: Sampling, first_ns: float) -> Launched:
        """Time the plan just checked, and inspect what its last launch left."""
        return self._sample(sampling, first_ns)()

    def take_turns(self, plans: Mapping[Plan, float], sampling: Sampling) -> dict[Plan, Turn]:
        """Check and time plans in one round trip. They have passed before, and their first launches then took so long.

        The first that an inspection rejects is the last with a result, since it may have spoilt the later ones.
        """
        replies, turns = [], dict[Plan, Turn]()
        for plan, first_ns in plans.items():
            self.build(plan, [None] * len(plan.launches))
            replies.append((self._launch_checked(), self._sample(sampling, first_ns)))
        self._backend.wait()
        for plan, (checked, sampled) in zip(plans, replies, strict=True):
            try:
                turns[plan] = checked(), sampled()
            except TrialFailure as failure:
                return {**turns, plan: failure}
        return turns

    def repeat(self, seconds: float, each_ns: float, afresh: bool) -> tuple[int, float, Outputs]:
        """Launch the plan just checked back to back for so long. Return the count, the seconds, and what they left.

        Clearing up between launches would count in an observer's readings. So launches that should start `afresh` do
        only where they are far quicker back to back than the `each_ns` that they were timed at.
        """
        calls = [call for _, call in self._calls]
        batch = 1 if self._has("inout") else max(1, min(_MOST_REPEATS, int(1e9 * min(seconds, _BATCH_S) / each_ns)))
        if afresh:
            self._restore(afresh=False)
            afresh = self._backend.run(calls, batch)().wall_ns < batch * each_ns / 2 and not self._timer.is_host
            batch = 1 if afresh else batch

        count, start = 0, time.perf_counter()
        while not count or time.perf_counter() < start + seconds:
            self._restore(afresh)
            self._backend.run(calls, batch)()
            count += batch
        return count, time.perf_counter() - start, self._inspect()()[0]

    def _launch_checked(self, filler: Filler | None = None) -> Reply[Launched]:
        backend, launches, built_s = self._backend, self._plan.launches, self._backend.building_s
        buffers = self._memory.bind(self._plan.buffers, filler or "poison")
        calls = [make_call(backend, *pair, buffers) for pair in zip(self._built, launches, strict=True)]
        for call, launch in zip(calls, launches, strict=True):
            backend.limits(call.kernel, functools.partial(self._require_limits, launch))
        self._memory.restore_inouts()
        times = []
        for call, launch in zip(calls, launches, strict=True):
            if filler and filler != "leftovers" and re.search(r"\b(__)?local\b", launch.source):
                backend.begin("build")
                self._harness.litter_local_memory(filler)
            backend.begin("run")
            times.append(self._timer.time_alone(call, compiles_at_launch(self._device)))
        inspection = self._inspect()
        staged = [(launch.stage, call) for launch, call in zip(launches, calls, strict=True)]
        self._preparation = [pair for pair in staged if pair[0] == PREPARE]
        self._calls = staged[len(self._preparation) :]

        def launched() -> Launched:
            found = inspection()
            stages = by_stage((launch.stage for launch in launches), (reply() for reply in times))
            whole_ns = sum(time_ns for stage, time_ns in stages.items() if stage != PREPARE)
            stages.pop("", None)
            return Launched([whole_ns], stages, *found, backend.building_s - built_s)

        return launched

    def _sample(self, sampling: Sampling, first_ns: float) -> Reply[Launched]:
        if sampling.cold:
            self._harness.flush_caches()  # The first flush allocates, which is no part of a launch's deadline.
        preparations = [self._time(self._preparation, sampling) for _ in range(2 * bool(self._preparation))]
        repeats, expected_ns = 1, first_ns
        if self._timer.is_host:
            expected_ns = self._time(self._calls, dataclasses.replace(sampling, cold=False))()[""]
            if not (sampling.cold or sampling.afresh or self._has("inout")):
                repeats = self._timer.repeats(expected_ns)
        if self._backend.is_remote:
            # Asking after each launch whether it was enough would take a round trip.
            warm_ups, count = sampling.planned(first_ns, expected_ns * repeats)
            replies = [self._time(self._calls, sampling, repeats) for _ in range(warm_ups + count)][warm_ups:]
        else:
            replies = self._sample_until_enough(sampling, first_ns, repeats)
        if sampling.afresh and self._has("scratch") and first_ns < VERY_LONG_NS:
            for _ in range(_LAUNCHES_ON_LEFTOVERS):  # A program does not clear its scratch, so that must work too.
                self._time(self._calls, Sampling())
        inspection = self._inspect()

        def launched() -> Launched:
            found, readings = inspection(), [reply() for reply in replies]
            stages = {PREPARE: min(reply()[""] for reply in preparations)} if preparations else {}
            stages |= {stage: statistics.median(each[stage] for each in readings) for stage in readings[0] if stage}
            return Launched([reading[""] for reading in readings], stages, *found)

        return launched

    def _sample_until_enough(self, sampling: Sampling, first_ns: float, repeats: int) -> list[Reply[Durations]]:
        samples_ns = [first_ns] if sampling.counts(first_ns) else []
        # The inspection has displaced the data from the caches, and has let the device idle.
        warm_until = time.perf_counter() + WARM_UP_S
        while not (sampling.cold or samples_ns) and time.perf_counter() < warm_until:
            self._time(self._calls, sampling)
        replies: list[Reply[Durations]] = []
        start = time.perf_counter()
        while not replies or not sampling.is_enough(samples_ns, time.perf_counter() - start):
            replies.append(self._time(self._calls, sampling, repeats))
            samples_ns.append(replies[-1]()[""])
        return replies

    def _time(self, calls: StagedCalls, sampling: Sampling, repeats: int = 1) -> Reply[Durations]:
        self._restore(sampling.afresh, prepares=calls is not self._preparation)
        if sampling.cold:
            self._harness.flush_caches()
        return self._timer.time(calls, repeats)

    def _restore(self, afresh: bool, prepares: bool = True) -> None:
        """Make the buffers ready for another launch. To start `afresh`, what was prepared is made again too."""
        self._backend.begin("run")
        self._memory.restore_inouts()
        if afresh:
            self._memory.clear_leftovers()
        if afresh and prepares and self._preparation:
            self._backend.run([call for _, call in self._preparation])

    def _has(self, role: str) -> bool:
        return any(buffer.role == role for buffer in self._plan.buffers)

    def _inspect(self) -> Reply[tuple[Outputs, float | None]]:
        self._backend.begin("host")
        celsius, outputs = self._temperature(), self._memory.inspect()

        def inspected() -> tuple[Outputs, float | None]:
            self._backend.wait()
            return outputs(), celsius()

        return inspected

    def _temperature(self) -> Reply[float | None]:
        zones: Reply[list[Any]] = self._backend.thermal_zones(self._zones) if self._zones else list
        return lambda: self._thermometer.celsius(zones())

    def _require_limits(self, launch: Launch, limits: KernelLimits) -> None:
        # CPU runtimes do not refuse too much local memory: they overrun their pool, or abort.
        if limits.local_bytes > self._device.local_memory_bytes and self._device.kind != "gpu":
            wanted, held = format_bytes(limits.local_bytes), format_bytes(self._device.local_memory_bytes)
            raise TrialFailure(
                "launch_failed", {"message": f"it needs {wanted} of local memory; the device has {held}"}
            )
        require_work_group(limits, launch, self._device)


def as_failure(error: Exception) -> TrialFailure | None:
    """Return the trial failure that an exception stands for, or None where it is a fault of ours."""
    if isinstance(error, TrialFailure):
        return error
    if isinstance(error, BuildError):
        log = str(error)[:MAX_LOG_CHARACTERS]
        first = re.search(r"^.*\berror\b.*$", log, re.MULTILINE | re.IGNORECASE)
        return TrialFailure("build_failed", {"message": (first[0] if first else log)[:300].strip(), "log": log})
    if isinstance(error, WorkGroupTooLarge):
        return TrialFailure("launch_failed", {"message": str(error), "work_group_limit": error.limit})
    if isinstance(error, DriverError | MemoryError):
        return TrialFailure("launch_failed", {"message": str(error).strip() or "out of host memory"})
    return None

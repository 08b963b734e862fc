"""A worker's side of a trial. The parent calls these methods by name."""

import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyopencl as cl

from tuner.checking.accuracy import WorstElement
from tuner.core import PREPARE, Array, Arrays, Buffer, Ceilings, Device, Launch, Plan
from tuner.runtime import opencl
from tuner.runtime.drivers import compiles_at_launch
from tuner.runtime.protocol import HEARTBEAT_S, MAX_LOG_CHARACTERS, Step, TrialFailure
from tuner.runtime.signature import Signature
from tuner.runtime.timing import Clock, Sampling
from tuner.runtime.worker.ceilings import measure_ceilings
from tuner.runtime.worker.harness import Harness
from tuner.runtime.worker.pocl_precompile import precompile, wait_until_running
from tuner.runtime.worker.signature_query import read_signature
from tuner.runtime.worker.timers import Durations, Kernels, Timer
from tuner.runtime.worker.trial_buffers import TrialBuffers
from tuner.support.units import format_bytes

_WARM_UP_S = 0.002
# Enough for a confirmation of pipelines. A CPU runtime holds some megabytes for each.
# These are enough for a model's defaults, which are all timed first, to be there still for their confirmations.
_KEPT_PROGRAMS = 192


class TrialExecutor:
    """It owns a worker's context, programs and buffers. The parent calls its methods by name."""

    def __init__(self, announce: Callable[[Step], None]) -> None:
        self._announce = announce

    def devices(self) -> list[Device]:
        return list(opencl.find_devices())

    def open(self, device: Device, kept_programs: int = _KEPT_PROGRAMS) -> None:
        # Some drivers report the memory that is free, so devices are matched by what names them.
        names = ("platform", "name", "driver", "slot")
        for found, handle in opencl.find_devices(with_features=False).items():
            if all(getattr(found, name) == getattr(device, name) for name in names):
                self._device = device
                self._context = cl.Context([handle])
                self._queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
                self._programs = opencl.Programs(self._context, handle, kept_programs)
                self._harness = Harness(self._queue, self._programs, device)
                return
        raise TrialFailure("launch_failed", {"message": "the driver no longer lists it"})

    def try_device(self) -> None:
        if not self._harness.works():
            raise TrialFailure("wrong", {"message": "a known good kernel gave a wrong result"})

    def clock_readings(self) -> list[tuple[float, float]]:
        return self._harness.clock_readings()

    def set_clock(self, clock: Clock) -> None:
        self._timer = Timer(self._queue, clock)

    def ceilings(self) -> Ceilings:
        return measure_ceilings(self._queue, self._programs, self._device, self._timer)

    def load(self, inputs: Arrays) -> None:
        self._memory = TrialBuffers(self._queue, self._harness, self._device, inputs)

    def expect(self, expected: Arrays, screened: Mapping[str, float]) -> None:
        self._memory.expect(expected, screened)

    def compile(self, launch: Launch) -> bytes:
        """Return a binary that another worker on the same device can load."""
        self._announce("build")
        return bytes(self._programs.get(launch).get_info(cl.program_info.BINARIES)[0])

    def precompile(self, launch: Launch, buffers: Sequence[Buffer]) -> None:
        self._announce("build")
        precompile(self._queue, self._programs.get(launch), launch, buffers, lambda: self._announce("host"))

    def signatures(self, launches: Sequence[Launch]) -> list[Signature]:
        found = []
        for launch in launches:
            self._announce("build")
            found.append(read_signature(self._programs, self._queue.device, launch))
        return found

    def build_log(self, launch: Launch) -> str:
        self._announce("build")
        try:
            self._programs.get(launch)
        except opencl.BuildError as error:
            return str(error)
        return ""

    def build(self, plan: Plan, binaries: Sequence[bytes | None]) -> None:
        self._plan, self._built = plan, []
        for launch, binary in zip(plan.launches, binaries, strict=True):
            self._announce("build")
            self._built.append(self._programs.get(launch, binary))

    def launch_checked(self) -> tuple[Durations, dict[str, Array | WorstElement], float]:
        """Poison, launch and inspect. The last result is the seconds that the driver spent compiling meanwhile."""
        self._compiling_s = 0.0
        buffers = self._memory.bind(self._plan.buffers)
        pairs = zip(self._built, self._plan.launches, strict=True)
        self._kernels = [(opencl.make_kernel(program, launch, buffers), launch) for program, launch in pairs]
        for kernel, launch in self._kernels:
            self._require_local_memory(kernel)
            opencl.require_work_group(kernel, launch, self._queue.device)
        self._memory.restore_inouts()
        self._queue.finish()
        stages: Durations = {}
        for kernel, launch in self._kernels:
            stages[launch.stage] = stages.get(launch.stage, 0) + self._launch_first(kernel, launch)
        self._announce("host")
        self._preparation = [pair for pair in self._kernels if pair[1].stage == PREPARE]
        self._kernels = self._kernels[len(self._preparation) :]
        stages[""] = sum(time_ns for stage, time_ns in stages.items() if stage != PREPARE)
        return stages, self._memory.inspect(), self._compiling_s

    def sample(
        self, sampling: Sampling, first_ns: float
    ) -> tuple[list[float], Durations, dict[str, Array | WorstElement]]:
        """Time the plan just checked: its samples, its stages' medians, and what the last launch left."""
        if sampling.cold:
            self._harness.flush_caches()  # The first flush allocates, which is no part of a launch's deadline.
        self._beat_at = 0.0
        stages = {}
        if self._preparation:
            stages[PREPARE] = min(self._launch_timed(self._preparation, sampling.cold)[""] for _ in range(2))
        earlier_ns = [first_ns] if sampling.counts(first_ns) else []
        # The inspection has displaced the data from the caches, and has let the device idle.
        warm_until = time.perf_counter() + _WARM_UP_S
        while not (sampling.cold or earlier_ns) and time.perf_counter() < warm_until:
            self._launch_timed(self._kernels, cold=False)
        readings: list[Durations] = []
        start = time.perf_counter()
        while not readings or not sampling.is_enough(
            [*earlier_ns, *(each[""] for each in readings)], time.perf_counter() - start
        ):
            readings.append(self._launch_timed(self._kernels, sampling.cold))
        self._announce("host")
        stages |= {stage: statistics.median(reading[stage] for reading in readings) for stage in readings[0] if stage}
        return [reading[""] for reading in readings], stages, self._memory.inspect()

    def _require_local_memory(self, kernel: Any) -> None:
        """CPU runtimes do not refuse such a launch: they overrun their pool, or abort."""
        needed = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, self._queue.device)
        if needed > self._device.local_memory_bytes and self._device.kind != "gpu":
            wanted, held = format_bytes(needed), format_bytes(self._device.local_memory_bytes)
            raise TrialFailure(
                "launch_failed", {"message": f"it needs {wanted} of local memory; the device has {held}"}
            )

    def _launch_first(self, kernel: Any, launch: Launch) -> float:
        compiles_now, start = compiles_at_launch(self._device), time.perf_counter()
        self._announce("build" if compiles_now else "run")
        event = opencl.enqueue(self._queue, kernel, launch)
        self._queue.flush()
        if compiles_now:
            wait_until_running(event)
            self._compiling_s += time.perf_counter() - start
            self._announce("run")
        return self._timer.elapsed_ns(event, start)

    def _launch_timed(self, kernels: Kernels, cold: bool) -> Durations:
        if time.perf_counter() >= self._beat_at:
            self._announce("run")
            self._beat_at = time.perf_counter() + HEARTBEAT_S
        self._memory.restore_inouts()
        if cold:
            self._harness.flush_caches()
        return self._timer.time(kernels, may_repeat=not cold and all(b.role != "inout" for b in self._plan.buffers))


def as_failure(error: Exception) -> TrialFailure | None:
    """Return the trial failure that an exception stands for, or None where it is a fault of ours."""
    if isinstance(error, TrialFailure):
        return error
    if isinstance(error, opencl.BuildError):
        log = str(error)[:MAX_LOG_CHARACTERS]
        first = re.search(r"^.*\berror\b.*$", log, re.MULTILINE | re.IGNORECASE)
        return TrialFailure("build_failed", {"message": (first[0] if first else log)[:300].strip(), "log": log})
    if isinstance(error, opencl.WorkGroupTooLarge):
        return TrialFailure("launch_failed", {"message": str(error), "work_group_limit": error.limit})
    if isinstance(error, cl.Error | MemoryError):
        return TrialFailure("launch_failed", {"message": str(error).strip() or "out of host memory"})
    return None

"""All that a worker can be asked to do, on either backend. The parent calls these methods by name."""

import os
import re
from collections.abc import Mapping, Sequence

from tuner.checking.case import Outputs
from tuner.core import Arrays, Buffer, Ceilings, Device, Launch, Plan
from tuner.runtime.backends.description import find_devices
from tuner.runtime.backends.interface import Backend, BuildError, DriverError, Reply
from tuner.runtime.backends.programs import ProgramCache, WorkGroupTooLarge
from tuner.runtime.machine.thermal import ALL_ZONES, Thermometer, zones_to_watch
from tuner.runtime.protocol.clock import Clock
from tuner.runtime.protocol.failures import MAX_LOG_CHARACTERS, TrialFailure
from tuner.runtime.protocol.fillers import Filler
from tuner.runtime.protocol.messages import Launched, Turn
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.protocol.signature import Signature
from tuner.runtime.worker.bitcode import Bitcode
from tuner.runtime.worker.ceilings import CeilingsMeter
from tuner.runtime.worker.harness import Harness
from tuner.runtime.worker.plan_launcher import Bench, PlanLauncher
from tuner.runtime.worker.signature_query import read_signature
from tuner.runtime.worker.timers import Timer
from tuner.runtime.worker.trial_buffers import TrialBuffers
from tuner.support.line_marks import ignores_marks

# Enough for a model's defaults, which are all timed first, to be there still for their confirmations.
_KEPT_PROGRAMS = 192
# Some drivers report the memory that is free, so a device is found again by only the fields that name it.
_NAMING_FIELDS = ("platform", "name", "driver", "slot")
_MAX_MESSAGE_CHARACTERS = 300


class TrialExecutor:
    """The owner of a backend's programs and buffers.

    It runs in a worker process for pyopencl, and in the parent's own process for an agent. After `open` and
    `set_clock`, a trial is `build`, then `load` and `expect` where the data is new, `launch_checked`, and `sample`.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._zones: Sequence[int] = ()
        self._thermometer = Thermometer()

    # Opening a device

    def devices(self, with_features: bool = True) -> list[Device]:
        return list(find_devices(self._backend, with_features))

    def set_variables(self, variables: Mapping[str, str]) -> None:
        """Change the environment, which Oclgrind reads again for each context and launch."""
        os.environ.update(variables)

    def open(self, device: Device, kept_programs: int = _KEPT_PROGRAMS) -> None:
        """Make a new context on a device."""
        for found, handle in find_devices(self._backend, with_features=False).items():
            if all(getattr(found, name) == getattr(device, name) for name in _NAMING_FIELDS):
                self._backend.open(handle)
                self._device = device
                self._programs = ProgramCache(self._backend, device, kept_programs)
                self._harness = Harness(self._backend, self._programs, device, handle.global_mem_cache_size)
                self._buffers = TrialBuffers(self._backend, self._harness, device)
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

    def clock_readings(self) -> list[tuple[float, float]]:
        return self._harness.clock_readings()

    def set_clock(self, clock: Clock) -> None:
        self._timer = Timer(self._backend, clock)

    # A trial

    def build(self, plan: Plan, binaries: Sequence[bytes | None]) -> None:
        """Begin a plan's builds. A simulator's are awaited, so that their chatter is not taken for its findings."""
        self._programs.make_room(plan.launches)
        programs = []
        for launch, binary in zip(plan.launches, binaries, strict=True):
            self._backend.begin("build")
            programs.append(self._programs.get(launch, binary, wait=self._device.kind == "simulator"))

        bench = Bench(self._device, self._backend, self._harness, self._buffers, self._timer, self._ask_temperature)
        self._launcher = PlanLauncher(bench, plan, programs)

    def load(self, inputs: Arrays) -> None:
        self._buffers.load(inputs)

    def expect(self, expected: Arrays, screened: Mapping[str, float], judged: Sequence[str] | None) -> None:
        self._buffers.expect(expected, screened, judged)

    def launch_checked(self, filler: Filler | None = None) -> Launched:
        """Launch the plan just built once, and return what it left. An agent's build may fail as late as this."""
        try:
            return self._launcher.launch_checked(filler)()
        except BuildError as error:
            self._programs.forget(self._launcher.plan.launches)
            if ignores_marks(str(error)):  # Its lines can be placed only once it is known which program failed.
                for launch in self._launcher.plan.launches:
                    self._backend.begin("build")
                    self._programs.get(launch)
            raise

    def sample(self, sampling: Sampling, first_ns: float) -> Launched:
        """Time the plan just checked, and inspect what its last launch left."""
        return self._launcher.sample(sampling, first_ns)()

    def repeat(self, seconds: float, each_ns: float, afresh: bool) -> tuple[int, float, Outputs]:
        """Launch the plan just checked back to back, for an observer."""
        return self._launcher.repeat(seconds, each_ns, afresh)

    def take_turns(self, plans: Mapping[Plan, float], sampling: Sampling) -> dict[Plan, Turn]:
        """Check and time plans in one round trip. Each has passed before, and comes with its first launch's time then.

        The first that an inspection rejects is the last with a result, since it may have spoilt the later ones.
        """
        replies = {}
        for plan, first_ns in plans.items():
            self.build(plan, [None] * len(plan.launches))
            replies[plan] = self._launcher.launch_checked(), self._launcher.sample(sampling, first_ns)
        self._backend.wait()

        turns: dict[Plan, Turn] = {}
        for plan, (checked, sampled) in replies.items():
            try:
                turns[plan] = checked(), sampled()
            except TrialFailure as failure:
                turns[plan] = failure
                break
        return turns

    # The device's temperature and ceilings

    def watch_temperature(self) -> float | None:
        """Choose the zones that later launches report, and return their temperature."""
        self._zones = zones_to_watch(self._backend.thermal_zones(ALL_ZONES)(), self._device.kind)
        return self.temperature()

    def temperature(self) -> float | None:
        return self._ask_temperature()()

    def _ask_temperature(self) -> Reply[float | None]:
        if not self._zones:
            return lambda: None
        zones = self._backend.thermal_zones(self._zones)
        return lambda: self._thermometer.celsius(zones())

    def ceilings(self) -> Ceilings:
        return CeilingsMeter(self._backend, self._programs, self._device, self._timer).measure()

    def peak(self, feature: str, operand: str) -> float:
        self._backend.begin("build")
        return CeilingsMeter(self._backend, self._programs, self._device, self._timer).peak(feature, operand)

    # CLBlast's own routine

    def open_clblast(self, path: str | None, precision: int) -> None:
        from tuner.runtime.worker.clblast.routine import Routine  # Only a local worker has pyopencl.

        self._routine = Routine(self._backend, path, precision)  # type: ignore[arg-type]

    def call_clblast(self, method: str, *arguments: object) -> object:
        """Run a method of that `Routine`."""
        return getattr(self._routine, method)(*arguments)

    # The compiler alone

    def compile(self, launch: Launch) -> bytes:
        """Return a binary that another worker on the same device can load."""
        self._backend.begin("build")
        return self._backend.binary(self._programs.get(launch))

    def precompile(self, launch: Launch, buffers: Sequence[Buffer]) -> None:
        """Have PoCL put a launch's machine code in its disk cache."""
        from tuner.runtime.worker.pocl_precompile import precompile  # Only a local worker has pyopencl.

        self._backend.begin("build")
        precompile(self._backend, self._programs.get(launch), launch, buffers)  # type: ignore[arg-type]

    def compile_to_text(self, launch: Launch, oclgrind: str) -> str:
        """Return Oclgrind's binary as LLVM's text. The program is not kept, so that a changed one can replace it."""
        binary = self.compile(launch)
        self._programs.forget([launch])
        return Bitcode(oclgrind).to_text(binary)

    def assemble(self, text: str, oclgrind: str) -> bytes:
        """Return LLVM's text as a binary for Oclgrind."""
        return Bitcode(oclgrind).from_text(text)

    def signatures(self, launches: Sequence[Launch]) -> list[Signature]:
        found = []
        for launch in launches:
            self._backend.begin("build")
            found.append(read_signature(self._backend, self._programs, launch))
        return found

    def build_log(self, launch: Launch) -> str:
        """Return the compiler's log where a launch does not build, and else an empty string."""
        self._backend.begin("build")
        try:
            self._programs.get(launch)
        except BuildError as error:
            return str(error)
        return ""


def as_failure(error: Exception) -> TrialFailure | None:
    """Return the trial failure that an exception stands for, or None where it is a fault of ours."""
    if isinstance(error, TrialFailure):
        return error
    if isinstance(error, BuildError):
        log = str(error)[:MAX_LOG_CHARACTERS]
        first_error = re.search(r"^.*\berror\b.*$", log, re.MULTILINE | re.IGNORECASE)
        message = first_error[0] if first_error else log
        return TrialFailure("build_failed", {"message": message[:_MAX_MESSAGE_CHARACTERS].strip(), "log": log})
    if isinstance(error, WorkGroupTooLarge):
        return TrialFailure("launch_failed", {"message": str(error), "work_group_limit": error.limit})
    if isinstance(error, DriverError | MemoryError):
        return TrialFailure("launch_failed", {"message": str(error).strip() or "out of host memory"})
    return None

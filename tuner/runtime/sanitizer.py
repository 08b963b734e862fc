"""Running a plan under Oclgrind, which sees the stray reads and races that guard zones cannot."""

import dataclasses
import math
from typing import NamedTuple

from tuner.checking.case import Case, OutputCheck
from tuner.core import Arrays, Device, Outcome, Plan
from tuner.errors import InputError
from tuner.runtime.devices import list_devices
from tuner.runtime.drivers import simulator_advice, simulator_environment
from tuner.runtime.protocol import Deadlines
from tuner.runtime.runner import Runner

_DEADLINES = Deadlines(run_s=60)
# The simulator runs some ten million instructions a second, and its race detector takes about 100 bytes a byte.
_MAX_WHOLE_WORK_ITEMS = 1 << 18
_MAX_RACE_BYTES = 16 << 20


class Sanitized(NamedTuple):
    """`scope` says what was simulated, or is None with a `reason` where nothing could be."""

    finding: Outcome | None
    scope: str | None
    reason: str = ""


def require_simulator() -> dict[str, str]:
    environment = simulator_environment()
    if environment is None:
        raise InputError(simulator_advice())
    return environment


def sanitize(plan: Plan, inputs: Arrays, device: Device) -> Sanitized:
    """Run a plan under Oclgrind. The simulator is given the device's limits. Values are not judged here; the device's
    own check does that.
    """
    nbytes = sum(buffer.nbytes for buffer in plan.buffers)
    environment = {
        **require_simulator(),
        "OCLGRIND_DATA_RACES": str(int(nbytes <= _MAX_RACE_BYTES)),
        "OCLGRIND_GLOBAL_MEM_SIZE": str(min(2 * nbytes + (128 << 20), 2**31 - 1)),
        "OCLGRIND_LOCAL_MEM_SIZE": str(device.local_memory_bytes),
        "OCLGRIND_CONSTANT_MEM_SIZE": str(1 << 24),
        "OCLGRIND_MAX_WGSIZE": str(device.max_work_group_size),
    }
    is_large = sum(math.prod(launch.global_size) for launch in plan.launches) > _MAX_WHOLE_WORK_ITEMS
    # With most work-groups skipped, a later launch would read scratch that nothing wrote.
    modes = [False] if len(plan.launches) > 1 else [True] if is_large else [False, True]
    for is_quick in modes:
        outcome = _simulate(plan, inputs, {**environment, "OCLGRIND_QUICK": str(int(is_quick))})
        if outcome.ok or "sanitizer" in outcome.evidence:
            scope = "first and last work-groups" if is_quick else "all work-groups"
            return Sanitized(None if outcome.ok else outcome, scope + (", without races" * (nbytes > _MAX_RACE_BYTES)))
        if outcome.status != "timeout":
            break
    return Sanitized(None, None, f"under Oclgrind it is {outcome.status}: {outcome.evidence['message']}")


def _simulate(plan: Plan, inputs: Arrays, environment: dict[str, str]) -> Outcome:
    simulator = next((device for device in list_devices(environment) if device.kind == "simulator"), None)
    if simulator is None:
        raise InputError("Oclgrind is installed, but OpenCL does not list it; reinstall it")
    with Runner(simulator, _DEADLINES, environment=environment) as runner:
        outcome = runner.run(plan, Case(inputs, OutputCheck()), None)
        if outcome.status in ("launch_failed", "crashed"):
            # Its compiler's optimiser can emit instructions that its interpreter lacks.
            plain = [dataclasses.replace(each, options=[*each.options, "-cl-opt-disable"]) for each in plan.launches]
            outcome = runner.run(Plan(plan.buffers, plain), Case(inputs, OutputCheck()), None)
    return outcome

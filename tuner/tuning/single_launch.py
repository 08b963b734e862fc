"""Running one config once, for its outputs."""

import contextlib

from tuner.checking.expected import ExpectedOutputs
from tuner.core import Device, describe_config
from tuner.core.campaign import Settings
from tuner.core.problem import BoundProblem, Problem
from tuner.errors import NoWorkingConfig
from tuner.runtime.devices.locks import exclusive
from tuner.tuning.preflight.capacity import check_problems
from tuner.tuning.preflight.device_choice import open_runner
from tuner.tuning.preflight.source_mistakes import require_matching_arguments
from tuner.tuning.progress import Progress


def launch_once(problem: Problem, device: Device, settings: Settings) -> None:
    """Run a problem's default, whose check gets the outputs. Raise NoWorkingConfig where it fails."""
    check_problems([problem], device)
    bound = BoundProblem(problem, device)
    config = bound.default.config
    plan = bound.plan(bound.default)

    with exclusive(device, None, Progress().notify), contextlib.closing(open_runner(device, settings)) as runner:
        require_matching_arguments(bound, runner, failed=())
        outcome = runner.run(plan, ExpectedOutputs(problem, 0).case(config, plan), None)

    if not outcome.ok:
        detail = f"{outcome.evidence['message']}\n{outcome.evidence.get('log', '')}".strip()
        raise NoWorkingConfig(f"{problem.operation.name} {describe_config(config)} is {outcome.status}: {detail}")

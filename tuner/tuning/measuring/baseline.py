"""Running a baseline, whose outputs stand for the expected values."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tuner.checking.case import Case, OutputCheck
from tuner.checking.expected import ExpectedOutputs
from tuner.core import Baseline, Candidate, Misfit, Plan, describe_config, first_default, misfit, origin_of
from tuner.core.problem import BoundProblem
from tuner.errors import InputError, located
from tuner.runtime.protocol.signature import mismatches
from tuner.runtime.trials.runner import Runner
from tuner.support.source import load_source
from tuner.tuning.measuring.closer_look import CloserLook
from tuner.tuning.preflight.source_mistakes import some_configs
from tuner.user.amounts import launch_size

_MOST_STAND_INS = 30


def run_baseline(bound: BoundProblem, runner: Runner, expected: ExpectedOutputs) -> Plan:
    """Give `expected` the baseline's outputs, and return the plan that made them.

    It runs twice. The second run is checked, with other poison, so it shows unwritten elements too.
    """
    complaints = []
    for candidate, plan in _choices(bound, expected.baseline or Baseline()):
        outputs: dict[str, Any] = {}
        inputs, name = expected.inputs_of(candidate.config), f"the baseline {describe_config(candidate.config)}"
        if expected.baseline and expected.baseline.entry and (signatures := runner.compiler.signatures(plan)):
            for complaint in mismatches(plan.launches[0], plan, signatures[0]):
                raise InputError(f"Baseline: {complaint}")
        outcome = runner.run(plan, Case(inputs, OutputCheck(check=outputs.update)), None)
        fault = f"is {outcome.status}"
        if outcome.ok:
            expected.adopt(outputs, plan)
            outcome, fault = CloserLook(runner).run(plan, expected.case(candidate.config, plan)), "does not repeat"
        if not outcome.ok:
            detail = f"{outcome.evidence['message']}\n{outcome.evidence.get('log', '')}".strip()
            complaints.append(f"{name} {fault}, so nothing can be compared with it: {detail}")
            if fault == "does not repeat":
                break
        elif all(each in inputs and np.array_equal(values, inputs[each]) for each, values in outputs.items()):
            raise InputError(
                f"{name} changes no output, so a kernel that does nothing would pass; give it other inputs"
            )
        else:
            return plan
    raise InputError(complaints[0])


def _choices(bound: BoundProblem, baseline: Baseline) -> Iterator[tuple[Candidate, Plan]]:
    """A T1 file's author did not choose its baseline, so other configs stand in for one that cannot run."""
    candidate = first_default(bound.kernels.values(), baseline.config)
    kernel, is_t1 = bound.kernels[candidate.kernel], origin_of(bound.problem.operation)["kind"] == "t1"
    if not baseline.config.items() <= candidate.config.items() and not (baseline.entry or is_t1):
        objection = kernel.objection({**candidate.config, **baseline.config})
        raise InputError(f"the baseline {dict(baseline.config)} cannot run: {objection}")
    with located("Baseline"):
        plan = _own_plan(bound, baseline, candidate)
    yield candidate, plan
    if is_t1:
        others = (each for each in some_configs(kernel) if each != candidate)
        yield from ((each, bound.plan(each)) for each in itertools.islice(others, _MOST_STAND_INS))


def _own_plan(bound: BoundProblem, baseline: Baseline, candidate: Candidate) -> Plan:
    plan = bound.plan(candidate)
    has_own_launch = baseline.entry or baseline.global_size is not None or baseline.local_size is not None
    if baseline.source is None and not has_own_launch:
        return plan
    # The other source may name parameters that the kernel's own does not.
    macros = {name: value for name, value in candidate.config.items() if "." not in name}
    changes: dict[str, Any] = {} if baseline.source is None else {"source": load_source(baseline.source)}
    own = dict(baseline.config) if baseline.entry else {}
    if has_own_launch:
        if len(plan.launches) > 1:
            raise InputError(
                "its own entry or sizes need a kernel of one launch; give the expected values by run_kernel"
            )
        route = bound.kernels[candidate.kernel].routes[0]
        names = {**next(iter(route.stages.values())).space.sizes, **candidate.config, **own}
        changes["entry"] = baseline.entry or plan.launches[0].entry
        if baseline.global_size is not None:
            changes |= {"global_size": launch_size(baseline.global_size, names), "local_size": None}
        if baseline.local_size is not None:
            changes["local_size"] = launch_size(baseline.local_size, names)
    launches = [
        dataclasses.replace(each, **changes, defines={**macros, **each.defines, **own}) for each in plan.launches
    ]
    if objection := misfit(plan := Plan(plan.buffers, launches), bound.device):
        raise Misfit(objection)
    return plan

"""Running a baseline, whose outputs stand for the expected values."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tuner.checking.case import Case, OutputCheck
from tuner.checking.expected import ExpectedOutputs
from tuner.core import Baseline, Candidate, Misfit, Outcome, Plan, describe_config, first_default, misfit, origin_of
from tuner.core.problem import BoundProblem
from tuner.errors import InputError, located
from tuner.runtime.protocol.signature import mismatches
from tuner.runtime.trials.runner import Runner
from tuner.support.overrides import override_of
from tuner.support.source import load_source
from tuner.tuning.measuring.closer_look import CloserLook
from tuner.tuning.preflight.source_mistakes import some_configs
from tuner.user.amounts import launch_size

# So many other configs may stand in for a T1 file's baseline.
_MOST_STAND_INS = 30


def run_baseline(bound: BoundProblem, runner: Runner, expected: ExpectedOutputs) -> Plan:
    """Give `expected` the baseline's outputs, and return the plan that made them.

    It runs twice. The second run is checked, with other poison, so it shows unwritten elements too.
    """
    complaints = []
    for candidate, plan in _choices(bound, expected.baseline or Baseline()):
        name = f"the baseline {describe_config(candidate.config)}"
        inputs = expected.inputs_of(candidate.config)
        if expected.baseline and expected.baseline.entry:
            _require_matching_signature(plan, runner)

        outputs: dict[str, Any] = {}
        first = runner.run(plan, Case(inputs, OutputCheck(check=outputs.update)), None)
        if not first.ok:
            complaints.append(_complaint(f"{name} is {first.status}", first))
            continue

        expected.adopt(outputs, plan)
        second = CloserLook(runner).run(plan, expected.case(candidate.config, plan))
        if not second.ok:
            complaints.append(_complaint(f"{name} does not repeat", second))
            break

        is_idle = all(each in inputs and np.array_equal(values, inputs[each]) for each, values in outputs.items())
        if is_idle and not bound.problem.operation._is_recorded:
            raise InputError(
                f"{name} changes no output, so a kernel that does nothing would pass; give it other inputs"
            )
        return plan
    raise InputError(complaints[0])


def _require_matching_signature(plan: Plan, runner: Runner) -> None:
    signatures = runner.compiler.signatures(plan)
    if signatures and (found := list(mismatches(plan.launches[0], plan, signatures[0]))):
        raise InputError(f"Baseline: {found[0]}")


def _complaint(fault: str, outcome: Outcome) -> str:
    detail = f"{outcome.evidence['message']}\n{outcome.evidence.get('log', '')}".strip()
    return f"{fault}, so nothing can be compared with it: {detail}"


def _choices(bound: BoundProblem, baseline: Baseline) -> Iterator[tuple[Candidate, Plan]]:
    """Yield the baseline. For a T1 file, whose author did not choose it, go on with configs that can stand in."""
    candidate = first_default(bound.kernels.values(), baseline.config)
    kernel = bound.kernels[candidate.kernel]
    is_t1 = origin_of(bound.problem.operation)["kind"] == "t1"

    has_wanted_values = baseline.config.items() <= candidate.config.items()
    if not (has_wanted_values or baseline.entry or is_t1):
        objection = kernel.objection({**candidate.config, **baseline.config})
        raise InputError(f"the baseline {dict(baseline.config)} cannot run: {objection}")
    with located("Baseline"):
        plan = _baseline_plan(bound, baseline, candidate)
    yield candidate, plan

    if is_t1:
        others = (each for each in some_configs(kernel) if each != candidate)
        for other in itertools.islice(others, _MOST_STAND_INS):
            yield other, bound.plan(other)


def _baseline_plan(bound: BoundProblem, baseline: Baseline, candidate: Candidate) -> Plan:
    """Return a candidate's plan with the baseline's own source, entry and sizes, where it has any."""
    plan = bound.plan(candidate)
    own_sizes = baseline.global_size, baseline.local_size, baseline.global_offset
    has_own_launch = baseline.entry or any(sizes is not None for sizes in own_sizes)
    if baseline.source is None and not has_own_launch:
        return plan

    changes: dict[str, Any] = {}
    if baseline.source is not None:
        changes["source"] = load_source(baseline.source)
    own_macros = dict(baseline.config) if baseline.entry else {}
    if has_own_launch:
        if len(plan.launches) > 1:
            raise InputError(
                "its own entry or sizes need a kernel of one launch; give the expected values by run_kernel"
            )
        stage = next(iter(bound.kernels[candidate.kernel].routes[0].stages.values()))
        changes |= _launch_changes(baseline, {**stage.space.sizes, **candidate.config, **own_macros})

    # The other source may name parameters that the kernel's own does not.
    parameters = {name: value for name, value in candidate.config.items() if "." not in name}
    launches = []
    for launch in plan.launches:
        defines = {**parameters, **launch.defines, **own_macros}
        if baseline.source is None:
            for name in [name for name in defines if override_of(name) in defines]:
                defines[override_of(name)] = defines.pop(name)
        launches.append(dataclasses.replace(launch, **changes, defines=defines))
    plan = Plan(plan.buffers, launches)
    if objection := misfit(plan, bound.device):
        raise Misfit(objection)
    return plan


def _launch_changes(baseline: Baseline, names: dict[str, Any]) -> dict[str, Any]:
    """Return the entry and the sizes that a baseline sets. `names` has the values that its sizes may use."""
    changes: dict[str, Any] = {}
    if baseline.entry:
        changes["entry"] = baseline.entry
    if baseline.global_size is not None:
        changes["global_size"] = launch_size(baseline.global_size, names)
        changes["local_size"] = None  # The kernel's own need not divide it.
        changes["global_offset"] = None
    if baseline.local_size is not None:
        changes["local_size"] = launch_size(baseline.local_size, names)
    if baseline.global_offset is not None:
        changes["global_offset"] = launch_size(baseline.global_offset, names)
    return changes

"""The parts of a winner's table entry: what was tuned, what was measured, and for which objective."""

import json
import math
from collections.abc import Mapping
from typing import Any

from tuner.core import Candidate, Device, Outcome, interval, origin_of
from tuner.core.identity import build_hash, plan_hash, source_hash
from tuner.core.objective import Objective
from tuner.core.plan import PREPARE, Plan, scratch_bytes
from tuner.core.problem import Problem, field_defaults
from tuner.store.node_names import use_of, with_uses
from tuner.version import __version__


def problem_part(problem: Problem, winner: Candidate, device: Device, model: Mapping[str, Any]) -> dict[str, Any]:
    # A T1 file's name need not be given in a lookup, unless two files have the same kernel.
    defaults = problem.fields if origin_of(problem.operation)["kind"] == "t1" else field_defaults(problem.operation)
    defaults = {**defaults, **{name: problem.fields[name] for name in problem.optional}}
    requires = next(list(kernel.requires) for kernel in problem.operation.kernels if kernel.name == winner.kernel)
    described = (
        {"operation": problem.description} if problem.is_built_in else {"defaults": json.loads(json.dumps(defaults))}
    )
    return {
        **with_uses({"problem": problem.as_dict(), **described}, [use_of(problem, model)]),
        **({"arguments": problem.arguments} if problem.arguments else {}),
        "kernel": winner.kernel,
        "config": dict(winner.config),
        **({"requires": requires} if requires else {}),
        **(problem.entry_rules(winner.config, device) if problem.entry_rules else {}),
    }


def objective_part(objective: Objective, outcome: Outcome, default: Outcome | None) -> dict[str, Any]:
    """JSON has no NaN, so such a measurement is left out."""
    measurements = {name: value for name, value in outcome.measurements.items() if math.isfinite(value)}
    default_value = objective.value(default) if default else math.nan
    aimed = {"objective": objective.key, "default_value": default_value if math.isfinite(default_value) else None}
    return {**(aimed if objective.key else {}), **({"measurements": measurements} if measurements else {})}


def measured_part(outcome: Outcome, default: Outcome | None, plan: Plan, device: Device, timer: str) -> dict[str, Any]:
    low, high = interval(outcome.samples_ns)
    stages = {stage: round(time_ns) for stage, time_ns in outcome.stages_ns.items()}
    prepare_ns, (scratch, prepared) = stages.pop(PREPARE, None), scratch_bytes(plan)
    return {
        "median_ns": math.ceil(outcome.median_ns),
        "interval_ns": [math.floor(low), math.ceil(high)],
        "default_ns": math.ceil(default.median_ns) if default and default.ok else None,
        **({"stages_ns": stages} if stages else {}),
        **({} if prepare_ns is None else {"prepare_ns": prepare_ns, "prepared_bytes": prepared}),
        "scratch_bytes": scratch,
        "error": float(f"{min(outcome.error or 0, 1e300):.3g}"),
        "source_hash": source_hash(plan),
        "build_hash": build_hash(plan),
        "plan_hash": plan_hash(plan),
        "driver": device.driver,
        "timer": timer,
        "tuner_version": __version__,
    }

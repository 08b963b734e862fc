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


def problem_part(problem: Problem, model: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part by which a lookup finds an entry: the problem, and its nodes."""
    described: dict[str, Any] = {"problem": problem.as_dict()}
    if problem.is_built_in:
        described["operation"] = problem.description
    else:
        described["defaults"] = _lookup_defaults(problem)
    part = dict(with_uses(described, [use_of(problem, model)]))
    if problem.arguments:
        part["arguments"] = problem.arguments
    return part


def winner_part(problem: Problem, winner: Candidate, device: Device) -> dict[str, Any]:
    """Return the part that a lookup gives: the winner, and where it is legal."""
    part = {"kernel": winner.kernel, "config": dict(winner.config), **requirements_of(problem, winner)}
    if problem.entry_rules:
        part |= problem.entry_rules(winner.config, device)
    return part


def requirements_of(problem: Problem, winner: Candidate) -> dict[str, Any]:
    """Return the features that a winner `requires` of a device, where there are any."""
    kernel = next(kernel for kernel in problem.operation.kernels if kernel.name == winner.kernel)
    return {"requires": list(kernel.requires)} if kernel.requires else {}


def _lookup_defaults(problem: Problem) -> Any:
    """Return the fields that a lookup may leave out, with their values as JSON has them."""
    # A T1 file's name need not be given in a lookup, unless two files have the same kernel.
    is_t1 = origin_of(problem.operation)["kind"] == "t1"
    defaults = problem.fields if is_t1 else field_defaults(problem.operation)
    optional = {name: problem.fields[name] for name in problem.optional}
    return json.loads(json.dumps({**defaults, **optional}))


def measured_part(outcome: Outcome, default: Outcome | None, plan: Plan, device: Device, timer: str) -> dict[str, Any]:
    """Return the part that `verify` renews: times, memory and error, and what they were measured with."""
    low, high = interval(outcome.samples_ns)
    part: dict[str, Any] = {
        "median_ns": math.ceil(outcome.median_ns),
        "interval_ns": [math.floor(low), math.ceil(high)],
        "default_ns": math.ceil(default.median_ns) if default and default.ok else None,
    }

    stages_ns = {stage: round(time_ns) for stage, time_ns in outcome.stages_ns.items()}
    prepare_ns = stages_ns.pop(PREPARE, None)
    scratch, prepared = scratch_bytes(plan)
    if stages_ns:
        part["stages_ns"] = stages_ns
    if prepare_ns is not None:
        part["prepare_ns"] = prepare_ns
        part["prepared_bytes"] = prepared

    finite_error = min(outcome.error or 0, 1e300)  # JSON has no infinity.
    return part | {
        "scratch_bytes": scratch,
        "error": float(f"{finite_error:.3g}"),
        "source_hash": source_hash(plan),
        "build_hash": build_hash(plan),
        "plan_hash": plan_hash(plan),
        "driver": device.driver,
        "timer": timer,
        "tuner_version": __version__,
    }


def objective_part(objective: Objective, outcome: Outcome, default: Outcome | None) -> dict[str, Any]:
    """Return the objective, unless it is time, and the measurements. JSON has no NaN, so such a one is left out."""
    part: dict[str, Any] = {}
    if objective.key:
        default_value = objective.value(default) if default else math.nan
        part["objective"] = objective.key
        part["default_value"] = default_value if math.isfinite(default_value) else None

    if measurements := {name: value for name, value in outcome.measurements.items() if math.isfinite(value)}:
        part["measurements"] = measurements
    return part

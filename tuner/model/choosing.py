"""Choosing the config of each of a model's steps on a device."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tuner.core import Device, Plan, buffers_misfit, first_default
from tuner.core.problem import Problem
from tuner.errors import InputError, located
from tuner.lookup import Table
from tuner.model.linking import ModelPlan
from tuner.model.steps import Step
from tuner.resolving import Resolution, resolve


class Choice(NamedTuple):
    """A step's config, where that came from, and its plan."""

    resolution: Resolution
    plan: Plan


def choose_configs(steps: Sequence[Step], device: Device, table: Table | None = None) -> list[Choice]:
    """Return each step's choice: what the table gives it, or its default."""
    return choose_each(steps, lambda step: choose_config(step.problem, device, table))


def choose_each(steps: Sequence[Step], choose: Callable[[Step], Choice]) -> list[Choice]:
    """Return what `choose` gives each step. Equal problems share one choice."""
    chosen: dict[object, Choice] = {}
    for step in steps:
        if step.problem.fields not in chosen:
            with located(f"the step {step.name}"):
                chosen[step.problem.fields] = choose(step)
    return [chosen[step.problem.fields] for step in steps]


def require_room(linked: ModelPlan, device: Device) -> None:
    """Raise InputError where a device cannot hold a model."""
    if linked.plan and (objection := buffers_misfit(linked.kept_buffers, device)):
        raise InputError(f"the model is too large for the device: {objection}; use a smaller batch, or float16")


def choose_config(problem: Problem, device: Device, table: Table | None) -> Choice:
    if objection := buffers_misfit(problem.buffers, device):
        raise InputError(f"too large for the device: {objection}; use a smaller batch, or float16")
    if table is None:
        kernels = problem.kernels(device)
        default = first_default(kernels.values())
        resolution = Resolution(default, "default", cause="there is no table")
        return Choice(resolution, kernels[default.kernel].plan(default.config))
    resolution = resolve(table, device, problem)
    return Choice(resolution, resolution.plan(problem, device))

"""Planning a whole model for an export: at each set of shapes, for each table's device and for any other."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tuner.core import Array, Device
from tuner.errors import InputError, located
from tuner.formats.c_header.models import ExportedModel, ExportedPlan, Reach, plan_name
from tuner.formats.weights_file import WeightsFile
from tuner.lookup import Table
from tuner.model import ModelOptions
from tuner.model.bundled import find_model
from tuner.model.choosing import choose_configs, require_room
from tuner.model.linking import link
from tuner.model.steps import ModelSteps
from tuner.model.whole import ModelFile
from tuner.store.tables import load_table
from tuner.support.plurals import counted
from tuner.tuning.stored.export_devices import PORTABLE_CPU, PORTABLE_GPU, SMALLEST_DEVICE, device_of_table


class ModelRequest(NamedTuple):
    """A model to export, with the options of each set of input shapes."""

    path: Path
    options: Sequence[ModelOptions]
    math: str | None = None


class _Target(NamedTuple):
    """What one plan's configs are chosen for."""

    reach: Reach
    device: Device
    table: Table | None = None


_PORTABLE_TARGETS = _Target("cpus", PORTABLE_CPU), _Target("gpus", PORTABLE_GPU), _Target("any", SMALLEST_DEVICE)


def gather_model(request: ModelRequest, tables: Sequence[Path], notify: Callable[[str], None]) -> ExportedModel:
    """Return a model's plans and weights. Of two tables for a device, the one that tuned more steps is preferred."""
    # The order settles ties, which the later table wins.
    targets = [*map(_target_of, reversed(tables)), *_PORTABLE_TARGETS]
    name = request.path.stem
    plans: dict[str, list[ExportedPlan]] = {}
    constants: dict[str, Array] = {}

    with located(request.path):
        file = ModelFile(find_model(request.path))
        for options in request.options:
            steps = file.steps(options, request.math)
            own = [_plan(steps, options, target, constants) for target in targets]
            plans[plan_name(name, own[0].shapes)] = sorted(own, key=lambda plan: -plan.exact_count)

    if fixed := sorted(file.deciding_inputs & request.options[0].inputs.keys()):
        notify(f"the values of {', '.join(fixed)} decide shapes, so they are fixed, and a program does not write them")
    _report_untuned(plans, notify)
    return ExportedModel(name, [plan for own in plans.values() for plan in own], WeightsFile(constants))


def _target_of(path: Path) -> _Target:
    table = load_table(path)
    features = sorted({feature for entry in table.entries for feature in entry.get("requires", ())})
    with located(path):
        return _Target("device", device_of_table(table.device, features), table)


def _plan(steps: ModelSteps, options: ModelOptions, target: _Target, constants: dict[str, Array]) -> ExportedPlan:
    """Return the plan for one target. Its constants, which are named by their content, join `constants`."""
    choices = choose_configs(steps.steps, target.device, target.table)
    linked = link(steps, [choice.plan for choice in choices])
    if linked.plan is None:
        raise InputError("at these shapes every output is empty, so there is nothing to run")
    require_room(linked, target.device)

    for name, values in linked.constants.items():
        constants.setdefault(name, values)
    return ExportedPlan(
        plan=linked.plan,
        shapes={name: port.shape for name, port in steps.inputs.items()},
        dims=options.dims,
        inputs=[buffer.name for buffer in linked.inputs.values()],
        outputs=[buffer.name for buffer in linked.outputs.values()],
        guards=linked.guards,
        reach=target.reach,
        device=target.table.device if target.table else {},
        step_count=len(choices),
        exact_count=sum(choice.resolution.how in ("exact", "range") for choice in choices),
    )


def _report_untuned(plans: dict[str, list[ExportedPlan]], notify: Callable[[str], None]) -> None:
    of_tables = [(name, plan) for name, own in plans.items() for plan in own if plan.reach == "device"]
    if not of_tables:
        notify("there is no table, so portable default configs run; `tuner run --whole` tunes the model for a device")
    for name, plan in of_tables:
        if untuned := plan.step_count - plan.exact_count:
            device = plan.device.get("model", plan.device.get("name"))
            notify(
                f"{name}: borrowed or default configs run {untuned} of {counted(plan.step_count, 'step')} on {device}; "
                "tune the model with `tuner run --whole` and the same flags"
            )

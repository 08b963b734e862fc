"""A model with a config for each step, as one plan that a runner can launch."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tuner.core import PREPARE, Arrays, Device, Outcome, buffers_misfit
from tuner.errors import InputError, located
from tuner.lookup import Table
from tuner.model.choosing import Choice, choose_configs, require_room
from tuner.model.linking import link
from tuner.runtime.trials.runner import Runner
from tuner.tuning.measuring.closer_look import run_for_outputs

if TYPE_CHECKING:  # Every run imports this module, and only a model's has onnx.
    from tuner.model.runnable import RunnableModel


class ConfiguredModel:
    """A model's steps with their configs, linked as `tuner.Model` links them.

    Attributes:
        inputs: The plan's input buffers: the model's inputs, and its constants. They do not follow the configs.
    """

    def __init__(self, model: "RunnableModel", choices: Sequence[Choice], device: Device) -> None:
        self.choices = choices
        self.linked = link(model.steps, [choice.plan for choice in choices])

        with located(model.file.path):
            if self.linked.plan is None:
                raise InputError("all of its outputs are empty at these shapes, so there is nothing to run")
            require_room(self.linked, device)
            if objection := buffers_misfit(self.linked.plan.buffers, device):
                raise InputError(f"a check keeps the weights beside their prepared copies, and then {objection}")
        self.plan = self.linked.plan

        given = {each.name: model.inputs[name].view(each.dtype) for name, each in self.linked.inputs.items()}
        self.inputs: Arrays = {**self.linked.constants, **given}

    @classmethod
    def from_table(cls, model: "RunnableModel", device: Device, table: Table | None) -> "ConfiguredModel":
        """Give each step the table's config, or its default. Raises InputError where the device is too small."""
        with located(model.file.path):
            choices = choose_configs(model.steps.steps, device, table)
        return cls(model, choices, device)

    @property
    def launches(self) -> int:
        return sum(launch.stage != PREPARE for launch in self.plan.launches)

    @property
    def memory_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.linked.kept_buffers)


class FirstRun(NamedTuple):
    """A model's first run, with its output buffers by name. Those have not been judged."""

    configured: ConfiguredModel
    outcome: Outcome
    buffers: Arrays


def first_run(model: "RunnableModel", runner: Runner, table: Table | None) -> FirstRun:
    """Choose the configs, build their programs side by side, and run the model once."""
    device = runner.device
    while True:
        configured = ConfiguredModel.from_table(model, device, table)
        runner.builders.prepare(configured.plan)
        outcome, buffers = run_for_outputs(runner, configured.plan, configured.inputs)

        # A kernel's own work-group limit shows only once it is built, and means choosing again.
        limit = outcome.evidence.get("work_group_limit")
        if not limit or limit >= device.max_work_group_size:
            return FirstRun(configured, outcome, buffers)
        device = dataclasses.replace(device, max_work_group_size=limit)

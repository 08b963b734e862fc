"""A whole model's plans, as the values that entries.h.jinja writes into tuned_models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tuner.core import Plan
from tuner.formats.c_header.devices import device_values, full_driver, reported_driver
from tuner.formats.c_header.plans import Texts, plan_values
from tuner.formats.c_header.questions import fullest_spelling, spellings
from tuner.formats.weights_file import WeightsFile

Reach = Literal["device", "cpus", "gpus", "any"]

# The bits of a plan's words. A question must have the model's name, and needs only enough sizes to tell plans apart.
_NAME_BIT = 0
_SIZE_BIT = 1


@dataclass(frozen=True, kw_only=True)
class ExportedPlan:
    """A model at one set of input shapes, with the configs of one device or with portable ones.

    Attributes:
        plan: The buffers and launches. Its input buffers are the model's inputs, and the constants.
        shapes: Each input's shape.
        dims: The symbolic sizes that were given, by which a program may ask for it too.
        inputs: The names of the buffers that a program writes.
        outputs: Those that it reads.
        guards: The message of each buffer that must hold 0 after a run.
        reach: Where it runs: on `device`, on CPUs, on most GPUs, or anywhere.
        device: A table's "device". It is empty for portable configs.
        step_count: The model's steps.
        exact_count: The steps whose configs were checked and timed on the device.
    """

    plan: Plan
    shapes: Mapping[str, Sequence[int]]
    dims: Mapping[str, Any]
    inputs: Sequence[str]
    outputs: Sequence[str]
    guards: Mapping[str, str]
    reach: Reach
    device: Mapping[str, Any]
    step_count: int
    exact_count: int


@dataclass(frozen=True)
class ExportedModel:
    """A model's plans, in order of preference, and the one file that has all their constants."""

    name: str
    plans: Sequence[ExportedPlan]
    weights: WeightsFile


def plan_name(model_name: str, shapes: Mapping[str, Sequence[int]]) -> str:
    """Return the whole name by which a program asks for a plan, such as "net x=1x3x48x320"."""
    return " ".join([model_name, *(fullest_spelling(name, list(shape)) for name, shape in shapes.items())])


def model_values(model: ExportedModel, texts: Texts) -> list[dict[str, Any]]:
    """Return the values of each tuned_model. The launches' text joins `texts`."""
    return [_model(model, exported, texts) for exported in model.plans]


def _model(model: ExportedModel, exported: ExportedPlan, texts: Texts) -> dict[str, Any]:
    ends = [*exported.inputs, *exported.outputs]
    buffers = {buffer.name: buffer for buffer in exported.plan.buffers}
    names = [*ends, *(name for name in buffers if name not in ends)]
    plan = Plan([buffers[name] for name in names], exported.plan.launches)

    constants = [name for name in names[len(ends) :] if buffers[name].role == "input"]
    return {
        **device_values(exported.device),
        "driver": reported_driver(exported.device, {}),
        "full_driver": full_driver(exported.device, {}),
        "problem": plan_name(model.name, exported.shapes),
        "words": [(model.name, _NAME_BIT), *((word, _SIZE_BIT) for word in _size_words(exported))],
        "required": 1 << _NAME_BIT,
        "is_measured": int(exported.exact_count == exported.step_count),
        **plan_values(plan, texts, zeroed=(), layouts={}, bounds={}),
        # What only a single problem's entry has.
        **dict.fromkeys(("cache", "kernel", "config", "source_hash", "objective"), ""),
        "median_ns": 0,
        "nodes": [],
        "limits": (0, 0),
        # What a tuned_model adds to its entry.
        "reach": exported.reach,
        "input_count": len(exported.inputs),
        "output_count": len(exported.outputs),
        "step_count": exported.step_count,
        "exact_count": exported.exact_count,
        "constants": [(names.index(name), model.weights.stored[name]) for name in constants],
        "guards": [(names.index(name), message) for name, message in exported.guards.items()],
    }


def _size_words(exported: ExportedPlan) -> list[str]:
    words = [f"{name}={size}" for name, size in exported.dims.items()]
    for name, shape in exported.shapes.items():
        words += [fullest_spelling(name, list(shape)), *spellings(name, list(shape))]
    return list(dict.fromkeys(words))

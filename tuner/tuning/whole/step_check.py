"""Checking each of a model's steps on the device, on the tensors that the steps before it made there.

A step runs as a trial of its own. So a crash, a hang or a stray write names its step, each buffer has guard zones at
its exact ends, and the device never holds more than one step's buffers.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tuner.checking.step_outputs import judge_step
from tuner.core import Array, Arrays, Outcome, describe_config
from tuner.kernels.common.output_slice import dense_twin, is_sliced
from tuner.model.choosing import Choice
from tuner.model.steps import Step, Tensor
from tuner.runtime.trials.runner import Runner
from tuner.tuning.measuring.closer_look import run_for_outputs
from tuner.tuning.whole.result import Fault

if TYPE_CHECKING:  # Every run imports this module, and only a model's has onnx.
    from tuner.model.runnable import RunnableModel

_LARGEST_HALF = float(np.finfo(np.float16).max)


class StepFindings(NamedTuple):
    """The first step that fails, and the first that overflows float16, which may do the outputs no harm."""

    fault: Fault | None
    overflow: Fault | None


class StepRun(NamedTuple):
    """One step's run by itself, with its buffers by name."""

    step: Step
    choice: Choice
    inputs: Arrays
    outcome: Outcome
    outputs: Arrays


def run_steps(model: "RunnableModel", choices: Sequence[Choice], runner: Runner) -> Iterator[StepRun]:
    """Run the steps one after another, up to and with the first that does not end well."""
    steps = model.steps.steps
    tensors = {port.tensor: model.inputs[name] for name, port in model.steps.inputs.items() if port.tensor}
    last_readers = {tensor: step for step in steps for tensor in step.reads.values()}

    for step, choice in zip(steps, choices, strict=True):
        inputs = _inputs_of(step, tensors)
        before = _wider_tensors(step, tensors)
        outcome, outputs = run_for_outputs(runner, choice.plan, {**inputs, **before})
        if outcome.ok and (complaint := _stray_write(step, before, outputs)):
            outcome = Outcome("wrong", evidence=complaint)
        yield StepRun(step, choice, inputs, outcome, outputs)
        if not outcome.ok:
            return

        tensors |= {tensor: outputs[name] for name, tensor in step.writes.items()}
        tensors = {tensor: values for tensor, values in tensors.items() if last_readers.get(tensor, step) is not step}


def own_outputs(step: Step, outputs: Arrays) -> Arrays:
    """Return a step's outputs without the rest of a wider tensor, of which it writes a slice."""
    if not is_sliced(step.problem.fields):
        return outputs
    return {name: step.problem.fields.own_part(values).copy() for name, values in outputs.items()}


def check_steps(model: "RunnableModel", choices: Sequence[Choice], runner: Runner) -> StepFindings:
    """Run the steps one after another, until one fails its own reference and limit."""
    overflow = None
    for step, choice, inputs, outcome, buffers in run_steps(model, choices, runner):
        if not outcome.ok:
            return StepFindings(_fault(step, choice, outcome), overflow)

        # A slice is judged alone, so that the size of its neighbours' values has no part in its limit.
        outputs = own_outputs(step, buffers)
        dense = dataclasses.replace(step.problem, fields=dense_twin(step.problem.fields))
        if complaint := judge_step(dense, inputs, outputs).complaint:
            if overflow and not _are_finite(inputs):
                return StepFindings(blame_overflow(overflow, f"that spoils the step {step.name}"), overflow)
            return StepFindings(_fault(step, choice, Outcome("wrong", evidence=complaint)), overflow)
        overflow = overflow or _overflow(step, inputs, outputs)
    return StepFindings(None, overflow)


def blame_overflow(overflow: Fault, harm: str) -> Fault:
    """Return an overflow as the fault of a model, with the harm that it does."""
    return dataclasses.replace(overflow, message=f"{overflow.message}, and {harm}; use --dtype float32")


def failure_message(outcome: Outcome) -> str:
    return str(outcome.evidence["message"]).removeprefix("check raised AssertionError: ")


def _inputs_of(step: Step, tensors: Mapping[Tensor, Array]) -> Arrays:
    buffers = {buffer.name: buffer for buffer in step.problem.buffers}
    inputs = {}
    for name, tensor in step.reads.items():
        values = tensors[tensor] if tensor.values is None else tensor.values
        buffer = buffers[name]
        inputs[name] = values.reshape(-1)[: buffer.size].view(buffer.dtype).reshape(buffer.shape)
    return inputs


def _wider_tensors(step: Step, tensors: Mapping[Tensor, Array]) -> Arrays:
    """Return the tensor of which a step writes a slice, if it does, as the steps before it have left that."""
    if not is_sliced(step.problem.fields):
        return {}
    buffer = step.problem.buffers[-1]
    values = tensors.get(step.writes[buffer.name])
    return {buffer.name: np.zeros(buffer.shape, buffer.dtype) if values is None else values.reshape(buffer.shape)}


def _stray_write(step: Step, before: Arrays, after: Arrays) -> dict[str, Any] | None:
    """Return the evidence that a step has changed a wider tensor outside its own slice."""
    for name, values in before.items():
        bits = f"u{values.itemsize}"
        is_changed = values.view(bits) != after[name].view(bits)
        step.problem.fields.own_part(is_changed)[...] = False
        if is_changed.any():
            return {"message": f"{name}{np.argwhere(is_changed)[0].tolist()} was changed, and is outside its slice"}
    return None


def _fault(step: Step, choice: Choice, outcome: Outcome) -> Fault:
    candidate = choice.resolution.candidate
    message = (
        f"the step {step.name} fails ({outcome.status}): {failure_message(outcome)}\n"
        f"  problem: {step.problem.label}\n"
        f"  config ({choice.resolution.how}): {candidate.kernel} {describe_config(candidate.config)}"
    )
    return Fault(outcome.status, message, step)


def _overflow(step: Step, inputs: Arrays, outputs: Arrays) -> Fault | None:
    """Return the finding that a step has stored infinities in float16, where it read none."""
    count = sum(int(np.isinf(values).sum()) for values in outputs.values() if values.dtype == np.float16)
    if not count or not _are_finite(inputs):
        return None
    message = f"the step {step.name} overflows float16: {count:,} of its values are past ±{_LARGEST_HALF:,.0f}"
    return Fault("overflow", message, step)


def _are_finite(arrays: Arrays) -> bool:
    return all(np.isfinite(values).all() for values in arrays.values() if values.dtype.kind == "f")

"""Finding where a model leaves ONNX Runtime, when its outputs are wrong although each step is right by itself.

That happens where the steps are not what the model says, and where the model magnifies errors that each step may have.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tuner.core import Array
from tuner.model.choosing import Choice
from tuner.model.steps import Step
from tuner.runtime.trials.runner import Runner
from tuner.tuning.whole.output_check import ModelCheck
from tuner.tuning.whole.result import OutputError
from tuner.tuning.whole.step_check import own_outputs, run_steps

if TYPE_CHECKING:  # Every run imports this module, and only a model's has onnx.
    from tuner.model.runnable import RunnableModel

# ONNX Runtime is asked for about this many elements at a time. A check keeps up to five runs' values of them.
_BATCH_ELEMENTS = 1 << 25


class Departure(NamedTuple):
    """A step, and the error of the tensor that it writes."""

    step: Step
    error: OutputError


class _Written(NamedTuple):
    """The values that a step gave one of the file's tensors."""

    step: Step
    name: str
    values: Array


def first_departure(model: "RunnableModel", choices: Sequence[Choice], runner: Runner) -> Departure | None:
    """Return the first step whose result is further from ONNX Runtime's than an output may be."""
    for batch in _batches(_written_tensors(model, choices, runner)):
        check = ModelCheck(model, list(dict.fromkeys(each.name for each in batch)))
        for step, name, values in batch:
            if not (error := check.judge_inner(name, values)).is_right:
                return Departure(step, error)
    return None


def _written_tensors(model: "RunnableModel", choices: Sequence[Choice], runner: Runner) -> Iterator[_Written]:
    # ONNX Runtime gives no tensor from inside an If's branch.
    visible = {name for node in model.file.outline.graph.node for name in node.output}
    last_writers = {tensor: step for step in model.steps.steps for tensor in step.writes.values()}

    for run in run_steps(model, choices, runner):
        if not run.outcome.ok:
            return

        # A slice is compared at once, and the tensor that it is a part of once that is whole.
        step = run.step
        finished = [(step.part, values) for values in own_outputs(step, run.outputs).values()] if step.part else []
        finished += [
            (tensor, run.outputs[name]) for name, tensor in step.writes.items() if last_writers[tensor] is step
        ]
        for tensor, values in finished:
            original = model.steps.originals.get(tensor)
            if original and original.name in visible:
                yield _Written(step, original.name, original.read_from(values))


def _batches(written: Iterator[_Written]) -> Iterator[list[_Written]]:
    batch: list[_Written] = []
    for each in written:
        batch.append(each)
        if sum(member.values.size for member in batch) >= _BATCH_ELEMENTS:
            yield batch
            batch = []
    if batch:
        yield batch

"""A call's `expected`, as the reference of an operation."""

import dataclasses
from typing import Any

import numpy as np

from tuner.checking.expected import Expected
from tuner.core.operation import Baseline
from tuner.errors import InputError
from tuner.support.plurals import counted
from tuner.user.amounts import evaluate
from tuner.user.arguments import View
from tuner.user.planner import CallPlanner
from tuner.user.slots import array_under


def reference_of(planner: CallPlanner) -> Any:
    """Return the reference: arrays by name, a function of the config that gives those, or a Baseline."""
    expected = planner.call.expected
    if isinstance(expected, Baseline):
        source = expected.source and planner.programs.load_source(expected.source)
        return dataclasses.replace(expected, source=source)
    if callable(expected):
        return lambda config: _by_output_name(planner, evaluate(expected, planner.names(config)))
    return _by_output_name(planner, expected)


def _by_output_name(planner: CallPlanner, expected: Any) -> dict[str, Any]:
    """Pair a user's answers with the outputs. An answer of None leaves its output unchecked."""
    answers = _output_answers(planner, expected)

    # An InOut that is passed twice may have one answer, or one for each place.
    outputs = planner.outputs
    if len(answers) < len(outputs):
        outputs = list(dict.fromkeys(outputs))
    if len(answers) != len(outputs):
        arguments = counted(len(outputs), "Out or InOut argument", "Out and InOut arguments")
        counts = f"{arguments}, and {counted(len(answers), 'expected array')}"
        advice = ""
        if any(isinstance(arg, View) for step in planner.steps for arg in step.args):
            advice = ". The views of one buffer share one array, which has all of that buffer"
        raise InputError(f"expected: give one array for each output, in order; there are {counts}{advice}")

    by_name: dict[str, Any] = {}
    for slot, answer in zip(outputs, answers, strict=True):
        if answer is None:
            continue
        values: Any = answer if isinstance(answer, Expected) else slot.element.unpack_expected(answer, slot.name)
        first = by_name.setdefault(slot.name, values)
        if first is not values and not np.array_equal(first, values):
            raise InputError(
                f"expected: {slot.name} is one InOut that is passed twice, so it is one buffer and cannot have "
                "two answers; for two buffers, give the second as InOut(array.copy())"
            )
    return by_name


def _output_answers(planner: CallPlanner, expected: Any) -> list[Any]:
    """Return the answers as a list for the outputs alone.

    A single one need not be in a list. Kernel Tuner's form, with an item for each argument and None for the inputs, is
    taken too.
    """
    is_list = isinstance(expected, list | tuple) and not isinstance(expected, Expected)
    answers = list(expected) if is_list else [expected]
    is_one_for_each_argument = not planner.call.steps and len(planner.outputs) < len(answers) == len(planner.slots[0])
    if not is_one_for_each_argument:
        return answers

    # Of the views of one buffer, the first has its answer.
    awaited = list(planner.outputs)
    kept = []
    for slot, answer in zip(planner.resolved_slots(planner.sample)[0], answers, strict=True):
        array = array_under(slot)
        is_output = array is not None and array in awaited
        if array is not None and is_output:
            awaited.remove(array)
        if is_output or answer is not None:
            kept.append(answer)
    return kept

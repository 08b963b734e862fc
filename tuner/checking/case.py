"""A case: the inputs of a trial, and the means to judge its outputs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from tuner.checking.accuracy import NAN_HINT, Look, Reference, Verdict, WorstElement, worst_verdict
from tuner.core import Array, Arrays
from tuner.errors import InputError

Outputs = Mapping[str, Array | WorstElement]

# These come from a mistake in the function, whatever the outputs; any other exception rejects the outputs.
MISTAKES = (NameError, TypeError, AttributeError, KeyError, ImportError, OSError)


class Doubt(Exception):
    """A check's request for a closer look. The check can judge once `settle` has one for each output."""

    def __init__(self, settle: Callable[[Mapping[str, Look]], None]) -> None:
        super().__init__()
        self.settle = settle


@dataclass(frozen=True, eq=False)
class OutputCheck:
    """What a trial's outputs must be.

    Attributes:
        references: The expected values, by the name of the output.
        check: A function of the whole outputs, which passes them unless it raises or returns false.
        allows_nan: Whether `check` is left to judge a NaN. Otherwise one fails first, unless it is expected.
    """

    references: Mapping[str, Reference] = field(default_factory=dict)
    check: Callable[[Arrays], object] | None = None
    allows_nan: bool = False

    def judge(self, outputs: Outputs) -> Verdict:
        worst = worst_verdict(reference.judge(outputs[name]) for name, reference in self.references.items())
        if worst.complaint or self.check is None:
            return worst

        unjudged = {
            name: values for name, values in outputs.items() if not (self.allows_nan or name in self.references)
        }
        try:
            message = find_nan(cast(Arrays, unjudged)) or run_check(self.check, cast(Arrays, outputs))
        except Doubt:
            return Verdict(math.inf, {"message": "the outputs differ a little from the first's", "in_doubt": True})
        return Verdict(math.inf, {"message": message}) if message else worst

    def looking_closer(self, looks: Mapping[str, Look]) -> "OutputCheck":
        """Return the check that settles the doubts about one config."""
        references = {name: reference.looking_closer(looks[name]) for name, reference in self.references.items()}
        try:
            if self.check:
                run_check(self.check, {name: look.own.copy() for name, look in looks.items()})
        except Doubt as doubt:
            doubt.settle(looks)
        return OutputCheck(references, self.check, self.allows_nan)


@dataclass(frozen=True, eq=False)
class Case:
    """A trial's inputs, and what its outputs must be."""

    inputs: Arrays
    answer: OutputCheck


def find_nan(outputs: Arrays) -> str | None:
    """Return a message that names the first NaN among the outputs, or None."""
    for name, values in outputs.items():
        if values.dtype.kind == "f" and (found := np.isnan(values)).any():
            index = [int(i) for i in np.unravel_index(found.argmax(), values.shape)]
            return f"{name}{index} is nan{NAN_HINT}"
    return None


def run_check(check: Callable[[Arrays], object], outputs: Arrays) -> str | None:
    """Return why a user's check rejects the outputs, or None."""
    try:
        result = check(outputs)
    except Doubt:
        raise
    except MISTAKES as error:
        raise InputError(f"check: the function itself failed: {error!r}") from error
    except Exception as error:
        return f"check raised {type(error).__name__}: {' '.join(str(error).split())[:500]}"

    if result is None:
        return None
    if np.asarray(result).dtype != bool:
        raise InputError(f"check: return True or False, or raise AssertionError; it returned {result!r:.80}")
    return None if np.all(np.asarray(result)) else "check returned False"

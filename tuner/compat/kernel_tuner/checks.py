"""Kernel Tuner's `verify`, and what stands in for a check where a script has none."""

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tuner.checking.accuracy import Look, Reference
from tuner.checking.case import Doubt
from tuner.checking.code_traits import CodeTraits, traits_of
from tuner.checking.expected import Expected, ExpectedOutputs
from tuner.checking.user_references import approximate_tolerance, user_reference
from tuner.compat.kernel_tuner.arguments import Arguments
from tuner.core import Array, Arrays, Buffer, Plan, Tolerance
from tuner.core.problem import Problem
from tuner.core.space import config_key
from tuner.errors import InputError
from tuner.user.call import KernelCall
from tuner.user.elements import Element

# These are numpy.allclose's own relative tolerance, and Kernel Tuner's absolute one.
RTOL, USUAL_ATOL = 1e-5, 1e-6
# Among fewer elements, a few that `verify` has a reason to skip may be half.
_LEAST_WORK = 16


def verifying(verify: Any, arguments: Arguments, atol: float) -> Callable[..., bool]:
    """Return a check that calls a script's `verify(answer, outputs)`.

    Where the answer shows what the outputs must be, `verify` is first tried on spoilt ones.
    """
    keywords = {"atol": atol} if "atol" in inspect.signature(verify).parameters else {}
    answer, given = arguments.answer, arguments.given
    answered = [place for place in arguments.written if answer is None or answer[place] is not None]

    def passes(found: Mapping[int, Array]) -> bool:
        return bool(np.all(verify(answer, [found.get(place) for place in range(len(given))], **keywords)))

    right = _right_outputs(answer, answered, given)
    if not (right and _passes_made_up(passes, right)):
        right = {}
    for place in right:
        for fault, spoilt in _gross_faults(right[place], given[place]):
            if _passes_made_up(passes, {**right, place: spoilt}):
                raise InputError(
                    f"verify passes a kernel that {fault} of arguments[{place}]. Make it compare all of that with "
                    f"answer[{place}], or leave verify out"
                )

    # A test such as `not (difference > atol).any()` passes NaN. Where the answer has a number, that is wrong.
    floats = [place for place in right if right[place].dtype.kind == "f"]
    blind = [p for p in floats if _passes_made_up(passes, {**right, p: np.full_like(right[p], np.nan)})]

    def check(outputs: Sequence[Array], config: object) -> bool:
        found = {place: each for place, each in enumerate(arguments.for_verify(outputs)) if each is not None}
        for place in blind:
            if (np.isnan(found[place]) & ~np.isnan(right[place])).any():
                raise AssertionError(f"arguments[{place}] has NaN, which verify does not notice")
        return passes(found)

    return check


def with_answers(call: KernelCall, arguments: Arguments, atol: float) -> KernelCall:
    """Return a call that compares its outputs with the script's answers.

    Our own comparison of integers is exact. An `atol` that lets them differ, as for pixels, takes a check of its own.
    """
    assert call.args is not None
    answers = arguments.expected()
    is_integer = [call.args[place].initial.dtype.kind in "iu" for place in arguments.written]
    loose = {at: each for at, each in enumerate(answers) if each is not None and is_integer[at] and atol >= 1}

    expected = [None if at in loose else _expectation(each, atol) for at, each in enumerate(answers)]
    check = functools.partial(_are_within, loose, atol) if loose else None
    return dataclasses.replace(call, expected=expected, check=check, tolerance=Tolerance(rtol=RTOL, atol=atol))


def _are_within(answers: Mapping[int, Array], atol: float, outputs: Sequence[Array], config: object) -> bool:
    return all(np.allclose(outputs[at], answer, rtol=RTOL, atol=atol) for at, answer in answers.items())


def _right_outputs(answer: Any, places: Sequence[int], arguments: Sequence[Any]) -> dict[int, Array]:
    """Return the answers as a right kernel would leave them, or nothing where they are not of the arguments' form."""
    if answer is None:
        return {}
    pairs = {place: (answer[place], arguments[place]) for place in places}
    for given, argument in pairs.values():
        is_alike = isinstance(given, np.ndarray) and given.size == argument.size
        if not (is_alike and {given.dtype.kind, argument.dtype.kind} <= set("biufc")):
            return {}
    with warnings.catch_warnings(action="ignore"):
        return {place: given.reshape(like.shape).astype(like.dtype) for place, (given, like) in pairs.items()}


def _gross_faults(right: Array, initial: Array) -> Iterator[tuple[str, Array]]:
    """Yield outputs with half of their work missing. A `verify` may well skip less than that, such as a border."""
    with np.errstate(all="ignore"):
        changes = np.nan_to_num(np.abs(right.astype(complex) - initial), posinf=0.0)
        # Small changes may be within the tolerance of a sound `verify`.
        work = np.flatnonzero(changes > np.maximum(np.quantile(changes, 0.99), np.abs(right)) / 10)
    parts = {"the first half": work[: len(work) // 2], "the second half": work[len(work) // 2 :]}
    for name, part in parts.items() if len(work) >= _LEAST_WORK else ():
        spoilt = right.copy()
        spoilt.flat[part] = initial.flat[part]
        yield f"leaves out {name}", spoilt


def _passes_made_up(passes: Callable[[Mapping[int, Array]], bool], outputs: Mapping[int, Array]) -> bool:
    try:
        with np.errstate(all="ignore"):
            return passes({place: values.copy() for place, values in outputs.items()})
    except Exception:
        return False


def _expectation(answer: Array | None, atol: float) -> Any:
    """Return an answer as `expected` takes it. Where the usual `atol` would hide small values, our limit applies."""
    if answer is None or answer.dtype.kind != "f" or atol != USUAL_ATOL:
        return answer
    sizes = np.abs(answer[np.isfinite(answer) & (answer != 0)])
    return Expected(answer, Tolerance()) if len(sizes) and np.quantile(sizes, 0.1) < 1000 * atol else answer


class Agreement:
    """A check that passes every config, and remembers which gave the outputs of the first.

    NaN is no answer. So a config that fills an array with it agrees with none, and one that has numbers in the place of
    the first's NaNs becomes the first.

    `problem` is the one that it checks, and must be set before the first trial.
    """

    problem: Problem

    def __init__(self, names: Sequence[str], atol: float) -> None:
        self._names = names
        self._tolerance = Tolerance() if atol == USUAL_ATOL else Tolerance(rtol=RTOL, atol=atol)
        self._first: dict[str, Array] = {}
        self._first_key: object = None
        self._first_code = CodeTraits()
        self._references: dict[tuple[Buffer, CodeTraits], Reference] = {}
        self._agrees: dict[object, bool] = {}
        # By config, the references that a closer look has informed; or None while one is awaited.
        self._closer: dict[object, dict[str, Reference] | None] = {}

    def __call__(self, outputs: list[Array], config: Mapping[str, Any]) -> bool:
        key = self._key(config)
        plan = self.problem.operation.kernels[0].plan(self.problem.fields, {name: config[name] for name in self._names})
        found = dict(zip((buffer.name for buffer in plan.buffers if buffer.role == "inout"), outputs, strict=True))

        if not self.of(config) or any(np.isnan(_plain(values)).all() for values in outputs):
            self._agrees[key] = False
        elif not self._first or (key != self._first_key and self._fills_in_nans(found)):
            self._first, self._first_key, self._first_code = found, key, traits_of(plan)
            self._references, self._closer = {}, {}
            self._agrees = {**dict.fromkeys(self._agrees, False), key: True}
        elif key != self._first_key:  # The first agrees with itself, even where its outputs vary between launches.
            self._compare(key, plan, found)
        return True

    def of(self, config: Mapping[str, Any]) -> bool:
        return self._agrees.get(self._key(config), True)

    def _key(self, config: Mapping[str, Any]) -> object:
        return config_key({name: config[name] for name in self._names})

    @functools.cached_property
    def _inputs(self) -> Arrays:
        return ExpectedOutputs(self.problem, 0).inputs

    @functools.cached_property
    def _has_nan_inputs(self) -> bool:
        """Say whether the data have gaps, which a right kernel may pass on. An array of NaN only awaits its values."""
        return any((is_nan := np.isnan(values)).any() and not is_nan.all() for values in self._inputs.values())

    def _fills_in_nans(self, outputs: Arrays) -> bool:
        """Say whether outputs are like the first's, but for numbers that were written where that has NaN."""
        if self._has_nan_inputs:
            return False
        is_fuller = False
        for name, first in self._first.items():
            known, values = _plain(first), _plain(outputs[name])
            is_nan = np.isnan(known)
            is_fuller |= bool((is_nan & np.isfinite(values) & (values != self._inputs[name])).any())
            if is_nan.any() and not np.allclose(values[~is_nan], known[~is_nan], 1e-3, USUAL_ATOL):
                return False
        return is_fuller

    def _compare(self, key: object, plan: Plan, outputs: Arrays) -> None:
        """Note whether a config agrees. Raises Doubt where that needs a closer look."""
        buffers, code = [buffer for buffer in plan.buffers if buffer.name in outputs], traits_of(plan)

        def settle(looks: Mapping[str, Look]) -> None:
            self._closer[key] = {b.name: self._reference(b, code).looking_closer(looks[b.name]) for b in buffers}

        if (closer := self._closer.get(key, {})) is None:
            raise Doubt(settle)
        differing = [b for b in buffers if outputs[b.name].tobytes() != self._first[b.name].tobytes()]
        verdicts = [(closer.get(b.name) or self._reference(b, code)).judge(_plain(outputs[b.name])) for b in differing]
        complaints = [verdict.complaint for verdict in verdicts if verdict.complaint]
        if complaints and all(complaint.get("in_doubt") for complaint in complaints):
            self._closer[key] = None
            raise Doubt(settle)
        self._agrees[key] = not complaints

    def _reference(self, buffer: Buffer, code: CodeTraits) -> Reference:
        if (buffer, code) not in self._references:
            first = self._first[buffer.name]
            expected = Element.of(first.dtype, buffer.name).unpack_expected(first, buffer.name)
            tolerance = self._tolerance
            if self._first_code.is_approximate and not tolerance.is_given:
                tolerance = approximate_tolerance(expected)
            self._references[buffer, code] = user_reference(buffer, expected, tolerance, self._inputs, code)
        return self._references[buffer, code]


def _plain(output: Array) -> Array:
    return Element.of(output.dtype, "an output").unpack(output)

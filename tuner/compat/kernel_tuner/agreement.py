"""What stands in for a check where a script has none: whether each config's outputs agree with the first's."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuner.checking.accuracy import Look, Reference
from tuner.checking.case import Doubt
from tuner.checking.code_traits import CodeTraits, traits_of
from tuner.checking.expected import ExpectedOutputs
from tuner.checking.user_references import approximate_tolerance, user_reference
from tuner.compat.kernel_tuner.answers import RTOL, USUAL_ATOL
from tuner.core import Array, Arrays, Buffer, Plan, Tolerance
from tuner.core.problem import Problem
from tuner.core.space import config_key
from tuner.user.elements import Element

# How near an output's numbers must be to the first's, for it to replace a first that has NaN elsewhere.
_RTOL_BESIDE_NANS = 1e-3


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

        # The outputs that set the standard, and the config and the code that gave them.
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
        output_names = [buffer.name for buffer in plan.buffers if buffer.role == "inout"]
        found = dict(zip(output_names, outputs, strict=True))

        if not self.agrees(config) or any(np.isnan(_plain(values)).all() for values in outputs):
            self._agrees[key] = False
        elif not self._first or (key != self._first_key and self._fills_in_nans(found)):
            self._make_first(key, plan, found)
        elif key != self._first_key:  # The first agrees with itself, even where its outputs vary between launches.
            self._compare(key, plan, found)
        return True

    def agrees(self, config: Mapping[str, Any]) -> bool:
        """Say whether a config gave the first's outputs. One that has not run yet is taken to."""
        return self._agrees.get(self._key(config), True)

    def _key(self, config: Mapping[str, Any]) -> object:
        return config_key({name: config[name] for name in self._names})

    def _make_first(self, key: object, plan: Plan, outputs: dict[str, Array]) -> None:
        """Take a config's outputs as the standard. No config that came before agrees with it."""
        self._first = outputs
        self._first_key = key
        self._first_code = traits_of(plan)
        self._references = {}
        self._closer = {}
        self._agrees = {**dict.fromkeys(self._agrees, False), key: True}

    @functools.cached_property
    def _inputs(self) -> Arrays:
        return ExpectedOutputs(self.problem, 0).inputs

    @functools.cached_property
    def _has_nan_inputs(self) -> bool:
        """Say whether the data have gaps, which a right kernel may pass on. An array of NaN only awaits its values."""
        masks = map(np.isnan, self._inputs.values())
        return any(is_nan.any() and not is_nan.all() for is_nan in masks)

    def _fills_in_nans(self, outputs: Arrays) -> bool:
        """Say whether outputs are like the first's, but for numbers that were written where that has NaN."""
        if self._has_nan_inputs:
            return False

        is_fuller = False
        for name, first in self._first.items():
            known = _plain(first)
            values = _plain(outputs[name])
            is_nan = np.isnan(known)
            is_fuller |= bool((is_nan & np.isfinite(values) & (values != self._inputs[name])).any())
            if is_nan.any() and not np.allclose(values[~is_nan], known[~is_nan], _RTOL_BESIDE_NANS, USUAL_ATOL):
                return False
        return is_fuller

    def _compare(self, key: object, plan: Plan, outputs: Arrays) -> None:
        """Note whether a config agrees. Raise Doubt where that needs a closer look."""
        buffers = [buffer for buffer in plan.buffers if buffer.name in outputs]
        code = traits_of(plan)

        def settle(looks: Mapping[str, Look]) -> None:
            self._closer[key] = {b.name: self._reference(b, code).looking_closer(looks[b.name]) for b in buffers}

        closer = self._closer.get(key, {})
        if closer is None:
            raise Doubt(settle)

        complaints = []
        for buffer in buffers:
            output = outputs[buffer.name]
            if output.tobytes() == self._first[buffer.name].tobytes():
                continue
            reference = closer.get(buffer.name) or self._reference(buffer, code)
            if complaint := reference.judge(_plain(output)).complaint:
                complaints.append(complaint)

        if complaints and all(complaint.get("in_doubt") for complaint in complaints):
            self._closer[key] = None
            raise Doubt(settle)
        self._agrees[key] = not complaints

    def _reference(self, buffer: Buffer, code: CodeTraits) -> Reference:
        """Return the first's output as the reference for a config whose code has these traits."""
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

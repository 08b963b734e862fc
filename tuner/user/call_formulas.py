"""The formulas of a call's plan under a range, which its table entry keeps so that an export needs no script."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from tuner.core import Config, parse
from tuner.core.formulas import SCALAR_TYPES, Formulas, Place
from tuner.user.amounts import ReadRecorder, as_amounts
from tuner.user.arguments import Local, Scalar
from tuner.user.derived import DerivedSlot
from tuner.user.planner import CallPlanner
from tuner.user.slots import ArraySlot, Slot, array_under


class _NoFormula(Exception):
    """A number follows a size, and no expression says how."""


def call_formulas(planner: CallPlanner, config: Config, ranged: Collection[str]) -> dict[str, Any]:
    """Return a piece's `formulas`; or its `no_formulas`, which says what keeps it out of a C header."""
    try:
        formulas = _Finder(planner, config, ranged).formulas()
    except _NoFormula as cause:
        return {"no_formulas": str(cause)}
    return {"formulas": formulas.as_dict()}


class _Finder:
    """The finder of one config's formulas."""

    def __init__(self, planner: CallPlanner, config: Config, ranged: Collection[str]) -> None:
        self._planner = planner
        self._config = config
        self._ranged = set(ranged)
        self._names = planner.names(config)
        self._arrays = planner.arrays(config)

    def formulas(self) -> Formulas:
        amounts = dict(self._amounts())
        texts = {
            place: parse(amount).text
            for place, amount in amounts.items()
            if isinstance(amount, str) and parse(amount).names & self._ranged
        }

        used = {name for text in texts.values() for name in parse(text).names} - self._ranged
        values = {name: _plain(self._names[name]) for name in sorted(used)}
        return Formulas(texts, values, derived=list(self._planner.derived_inputs(self._config)))

    def _amounts(self) -> Iterator[tuple[Place, Any]]:
        """Yield what the user gave for each of the plan's numbers. None is a function of a ranged size."""
        planner = self._planner
        for owner, (step, slots) in enumerate(zip(planner.steps, planner.resolved_slots(self._config), strict=True)):
            for axis, amount in enumerate(self._listed(step.global_size, f"the global_size of {step.entry}")):
                yield Place("global_size", owner, axis), amount
            for axis, amount in enumerate(self._listed(step.local_size, f"the local_size of {step.entry}")):
                yield Place("local_size", owner, axis), amount
            for axis, amount in enumerate(self._listed(step.global_offset, f"the global_offset of {step.entry}")):
                yield Place("global_offset", owner, axis), amount

            for position, (given, slot) in enumerate(zip(planner.slots[owner], slots, strict=True)):
                name = planner.argument_name(owner, position)
                if array := array_under(slot):
                    shape = self._listed(self._shape(given, array), f"the shape of {name}")
                    yield from (
                        (Place("shape", self._arrays.index(array), axis), size) for axis, size in enumerate(shape)
                    )
                    continue

                if isinstance(given, DerivedSlot):
                    self._refuse_reading(given.function, name, "give it as tuner.Scalar or tuner.Local")
                if isinstance(slot, Local):
                    self._refuse_reading(slot.bytes_expr, name)
                    yield Place("local_bytes", owner, position), slot.bytes_expr
                elif isinstance(slot, Scalar):
                    yield Place("scalar", owner, position), self._scalar(slot, name)

    def _shape(self, given: Slot | DerivedSlot, slot: ArraySlot) -> Any:
        if isinstance(given, DerivedSlot):
            if given.shape is not None:
                return given.shape
            advice = f'declare it, as in tuner.Derived(function, shape=["{min(self._ranged)}"])'
            self._refuse_reading(given.function, f"the shape of {slot.name}", advice)
        return slot.shape

    def _scalar(self, slot: Scalar, name: str) -> Any:
        self._refuse_reading(slot.expr, name)
        if not (isinstance(slot.expr, str) and parse(slot.expr).names & self._ranged):
            return None

        dtype = np.dtype(slot.dtype)
        if dtype.kind == "b":
            return f"1 if ({parse(slot.expr).text}) else 0"
        if dtype.name not in SCALAR_TYPES:
            raise _NoFormula(f"{name} follows a size, and C has no {dtype}; pass an integer, a float or a double")
        return slot.expr

    def _listed(self, given: Any, what: str) -> list[Any]:
        """Return the amounts of a shape or a launch size, which one function may give together."""
        self._refuse_reading(given, what)
        amounts = as_amounts(given(dict(self._names)) if callable(given) else given)
        for amount in amounts:
            self._refuse_reading(amount, what)
        return amounts

    def _refuse_reading(self, amount: Any, what: str, advice: str = "give it as an expression") -> None:
        """Refuse a function that reads a ranged size. One that does not gives the same at every size."""
        if not callable(amount):
            return
        names = ReadRecorder(self._names)
        try:
            amount(names)
        except (TypeError, AttributeError):  # It needs a real dict, so what it reads is unknown.
            names.read |= self._ranged
        if read := names.read & self._ranged:
            raise _NoFormula(f"only a function knows how {what} follows {min(read)}; {advice}")


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value

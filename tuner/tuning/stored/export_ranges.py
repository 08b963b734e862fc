"""Finding the formulas of a ranged entry's pieces, for an export."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from tuner.core import Entry, Plan
from tuner.core.formulas import Formulas
from tuner.core.ranged_problem import RangedProblem
from tuner.core.ranges import Range
from tuner.errors import InputError
from tuner.formats.c_header import Exported
from tuner.formats.c_header.ranges import ExportedPiece
from tuner.lookup import ranges_of, sizes_in
from tuner.store.ranged_entries import Piece
from tuner.tuning.stored.follow_plans import Case, follow_plans


def pieces_of(entry: Entry, piece: Piece, timed: Exported, problem: RangedProblem | None) -> list[ExportedPiece]:
    """Return what a header has for a table's piece: one of its own for each path that the plan takes there.

    Args:
        entry: The ranged entry.
        piece: One of its pieces.
        timed: The piece as an ordinary entry, of the size at which it was timed.
        problem: The entry's problem, or None for a kernel that was tuned in one call.
    """
    if (box := _box(entry, piece)) is None:
        return []

    if problem is None:
        cases = [Case(piece["sizes"], timed.plan, _stored_formulas(piece, timed.plan))]
    else:
        kernel = next(each for each in problem.operation.kernels if each.name == timed.entry["kernel"])
        cases = follow_plans(problem, kernel, timed.entry["config"], box)

    # These are what a lookup holds a size to.
    rules: Sequence[str] = piece.get("rules", [])
    # An operation's cases have conditions of their own, which follow its rules.
    alternatives = piece.get("legal_where", [[]]) if problem is None else [[]]
    rule_values = {**piece.get("rule_values", {}), **entry["problem"], **piece["config"]}
    return [
        ExportedPiece(
            entry={**timed.entry, "problem": {**entry["problem"], **case.sizes}, "median_ns": 0},
            is_measured=timed.is_measured,
            zeroed=timed.zeroed,
            box=box,
            plan=case.plan,
            formulas=case.formulas,
            rules=[*rules, *conditions],
            rule_values=rule_values,
        )
        for case, conditions in itertools.product(cases, alternatives)
    ]


def _box(entry: Entry, piece: Piece) -> Mapping[str, Range] | None:
    """Return the sizes within a piece's bounds, or None where those hold no multiple of the range's step."""
    box = {}
    for name, described in ranges_of(entry).items():
        low, high = piece["bounds"][name]
        if not sizes_in({**described, "low": low, "high": high}):
            return None
        box[name] = dataclasses.replace(Range.parse(described), low=low, high=high)
    return box


def _stored_formulas(piece: Piece, plan: Plan) -> Formulas:
    """Return the formulas that a call left in its piece. They must give the plan that was timed."""
    if "no_formulas" in piece:
        raise InputError(f"C cannot serve its range: {piece['no_formulas']}")
    try:
        formulas = Formulas.from_dict(piece["formulas"])
    except (KeyError, TypeError, ValueError):
        raise InputError('its "formulas" are missing or damaged; run its script again') from None
    if not formulas.agree_with(plan, piece["sizes"]):
        raise InputError('its "formulas" do not give the launches that were timed; run its script again')
    return formulas

"""An entry over ranges of sizes, as the values that entries.h.jinja writes into tuned_range and tuned_piece."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.core import PREPARE, Entry, Plan
from tuner.core.formulas import Formulas, Place, numbers_of
from tuner.core.identity import plan_hash
from tuner.core.ranges import MAX_RANGES, Range
from tuner.errors import located
from tuner.formats.c_header.questions import fields_of, fullest_spelling
from tuner.formats.c_header.terms import Terms
from tuner.lookup import ranges_of

_SCALAR_TARGETS = {"i": "SIGNED", "u": "UNSIGNED", "f": "REAL"}  # by numpy's kind


@dataclass(frozen=True, kw_only=True)
class ExportedPiece:
    """Sizes that one config serves with one list of launches.

    Attributes:
        entry: An ordinary entry of one of its sizes.
        is_measured: As an `Exported` has it, and so is `zeroed`.
        box: The bounds of each ranged field.
        plan: The plan at the entry's sizes.
        formulas: What gives the plan at the others.
        rules: Expressions that a size must obey, whose other names are in `rule_values`.
    """

    entry: Entry
    is_measured: bool
    zeroed: Container[str]
    box: Mapping[str, Range]
    plan: Plan
    formulas: Formulas
    rules: Sequence[str]
    rule_values: Mapping[str, Any]


class Pieces:
    """The writer of a header's pieces, which share their terms and the numbers of their preparations."""

    def __init__(self) -> None:
        self.terms = Terms()
        self._preparations: dict[str, int] = {}

    def values(self, piece: ExportedPiece, names: Sequence[str]) -> dict[str, Any]:
        """Return what a tuned_piece adds to its entry. `names` are the ranged fields, in the problem's order."""
        formulas = piece.formulas
        padding = [0] * (MAX_RANGES - len(names))
        with located("a rule"):
            conditions = [self.terms.add(str(rule), names, piece.rule_values) for rule in piece.rules]
        conditions += [self.terms.add(text, names, formulas.values) for text in formulas.conditions]

        return {
            "low": [piece.box[name].low for name in names] + padding,
            "high": [piece.box[name].high for name in names] + padding,
            "condition": self.terms.all_of(conditions),
            "formulas": [self._formula(place, piece, names) for place in formulas.texts],
            "preparation": self._preparation(piece),
        }

    def _formula(self, place: Place, piece: ExportedPiece, names: Sequence[str]) -> dict[str, Any]:
        name = place.describe(piece.plan)
        with located(name):
            term = self.terms.add(piece.formulas.texts[place], names, piece.formulas.values)

        number = numbers_of(piece.plan)[place]
        target = _SCALAR_TARGETS[number.dtype.kind] if place.kind == "scalar" else place.kind.upper()
        return {"target": target, "owner": place.owner, "position": place.position, "term": term, "name": name}

    def _preparation(self, piece: ExportedPiece) -> int:
        """Return a number that equal preparations share; or 0 where there is none, or it follows the sizes."""
        plan = piece.plan
        launches = [launch for launch in plan.launches if launch.stage == PREPARE]
        used = {name for launch in launches for name in launch.buffer_names}
        buffers = [buffer for buffer in plan.buffers if buffer.name in used]

        def is_in_preparation(place: Place) -> bool:
            return plan.buffers[place.owner].name in used if place.kind == "shape" else place.owner < len(launches)

        writes_a_result = any(buffer.role in ("output", "inout") for buffer in buffers)
        if not launches or writes_a_result or any(map(is_in_preparation, piece.formulas.texts)):
            return 0
        return self._preparations.setdefault(plan_hash(Plan(buffers, launches)), len(self._preparations) + 1)


def range_values(entry: Entry, pieces: Sequence[ExportedPiece]) -> dict[str, Any]:
    """Return what a tuned_range has beside its pieces."""
    ranges = {name: Range.parse(described) for name, described in ranges_of(entry).items()}
    bits = list(fields_of(pieces[0].entry))

    parts = [str(entry["problem"]["op"])]
    for name, value in entry["problem"].items():
        if name in ranges:
            parts[-1] += f" {name}="
            parts.append("")
        elif name != "op":
            parts[-1] += f" {fullest_spelling(name, value)}"

    return {
        "fields": [{"name": name, "field": bits.index(name), **each.as_dict()} for name, each in ranges.items()],
        "problem_parts": parts + [""] * (MAX_RANGES + 1 - len(parts)),
        "derived": list(dict.fromkeys(name for piece in pieces for name in piece.formulas.derived)),
    }

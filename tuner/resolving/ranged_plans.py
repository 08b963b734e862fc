"""The plans of a product at any m of a table's range, which take neither a search nor a build."""

import dataclasses
import functools
from typing import Any, NamedTuple

from tuner.core import Device, Entry, Kernel, Launch, Operation, Plan
from tuner.core.problem import Problem
from tuner.errors import InputError
from tuner.kernels.common.dynamic_m import DynamicM
from tuner.lookup import Table, ranges_of, sizes_in
from tuner.resolving import Resolution, adopt_piece, lookup_with_batches
from tuner.store.ranged_entries import is_within
from tuner.support.plurals import counted


class Piece(NamedTuple):
    """The rows that one config serves, and its plan for the least of them."""

    rows: range
    resolution: Resolution
    kernel: Kernel
    least_plan: Plan

    def plan(self, fields: Any) -> Plan:
        """Return its plan for the product's fields at any of its rows."""
        dynamic = fields if fields.dynamic_m else dataclasses.replace(fields, dynamic_m=True)
        return self.kernel.plan(dynamic, self.resolution.candidate.config)


class RangedPlans:
    """The pieces of a ranged entry, for the products that differ from one only in m."""

    def __init__(self, entry: Entry, problem: Problem, device: Device, is_foreign: bool) -> None:
        kernels = {kernel.name: kernel for kernel in problem.operation.kernels}
        sizes = sizes_in(ranges_of(entry)["m"])
        self._batch = _batch(problem.fields)
        self.pieces = []
        for piece in entry["pieces"]:
            low, high = piece["bounds"]["m"]
            rows = range(low + -low % sizes.step, high + 1, sizes.step)
            if rows and is_within(piece["bounds"], {**vars(problem.fields), "m": low}):
                least = dataclasses.replace(problem, fields=dataclasses.replace(problem.fields, m=rows[0]))
                resolution = adopt_piece({**entry, **piece}, device, least, is_foreign)
                kernel = kernels[resolution.candidate.kernel]
                self.pieces.append(Piece(rows, resolution, kernel, resolution.plan(least, device)))

    @property
    def launches(self) -> list[Launch]:
        """Launches that have all the programs which any m needs."""
        return [launch for piece in self.pieces for launch in piece.least_plan.launches]

    def piece_for(self, fields: Any, m: int) -> Piece:
        """Return the piece that serves a product's fields with another m. Raises InputError where none does."""
        m *= _batch(fields) // self._batch  # The range may be that of a batch's rows as one matrix.
        for piece in self.pieces:
            if m in piece.rows:
                return piece

        served = ", ".join(f"{piece.rows[0]}..{piece.rows[-1]}" for piece in self.pieces)
        step = self.pieces[0].rows.step
        multiples = f", in multiples of {step}" if step > 1 else ""
        raise InputError(f"the table's range has no config for {counted(m, 'row')}, but only for {served}{multiples}")


def _batch(fields: Any) -> int:
    return getattr(fields, "batch", 1)


@dataclasses.dataclass(frozen=True)
class _EntryKey:
    """A ranged entry as a cache's key. The entries of its pieces all share one list of those."""

    identity: int
    entry: Entry = dataclasses.field(compare=False)


def ranged_plans(table: Table, device: Device, problem: Problem, objective: str | None = None) -> RangedPlans | None:
    """Return the plans of the range of m that answers a table's lookup of a problem, if one does."""
    if not isinstance(problem.fields, DynamicM):
        return None
    problem, match = lookup_with_batches(table, problem, objective)
    if not match or match.how != "range" or "m" not in match.entry["bounds"]:
        return None

    key = _EntryKey(id(match.entry["pieces"]), match.entry)
    names = [field.name for field in dataclasses.fields(problem.fields) if field.name not in ("m", "dynamic_m")]
    others = tuple((name, getattr(problem.fields, name)) for name in names)
    return _ranged_plans(table, key, device, problem.operation, others)


@functools.lru_cache(maxsize=256)
def _ranged_plans(
    table: Table, key: _EntryKey, device: Device, operation: Operation, others: tuple[tuple[str, Any], ...]
) -> RangedPlans:
    # The keys of the piece that answered must not stand in for those that another piece lacks.
    own_keys = {name for piece in key.entry["pieces"] for name in piece}
    entry = {name: value for name, value in key.entry.items() if name not in own_keys}
    problem = Problem(operation, operation.fields(m=1, **dict(others)))
    return RangedPlans(entry, problem, device, is_foreign=not table.is_for(device))

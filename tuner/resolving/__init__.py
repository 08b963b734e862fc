"""The resolver: which kernel and config a table gives a problem on a device. What it returns is legal."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Container, Mapping
from typing import Any, Literal, NamedTuple

from tuner.core import BoundKernel, Candidate, Device, Entry, Operation, Plan, first_default
from tuner.core.identity import is_as_tuned
from tuner.core.problem import Problem
from tuner.core.ranged_problem import RangedProblem, parse_problem
from tuner.errors import InputError
from tuner.kernels.common.dynamic_m import as_one_matrix
from tuner.lookup import Match, Table, TableError, ranges_of
from tuner.resolving.borrowing import borrow


class Resolution(NamedTuple):
    """A legal config, and the entry that it came from.

    `how` is "exact" where that entry's time and check hold for it; "range" where a ranged entry's piece serves it;
    "borrowed" where the entry is another problem's, source's or device's; and "default", for which `cause` has the
    reason. Within a ranged entry, `fields` are the problem's as its operation plans them under that range.
    """

    candidate: Candidate
    how: Literal["exact", "range", "borrowed", "default"]
    entry: Entry | None = None
    cause: str = ""
    fields: Any = None

    def plan(self, problem: Problem, device: Device) -> Plan:
        """Return the config's plan for the problem that was resolved."""
        if self.fields is not None:
            problem = dataclasses.replace(problem, fields=self.fields)
        return problem.kernels(device)[self.candidate.kernel].plan(self.candidate.config)


def resolve(table: Table, device: Device, problem: Problem, objective: str | None = None) -> Resolution:
    """Return the config of the problem's own entry or range; or else the best that one can lend; or the default."""
    _, match = lookup_with_batches(table, problem, objective)
    lending = problem.operation.lending

    if match and match.how == "range":
        return adopt_piece(match.entry, device, problem, is_foreign=not table.is_for(device))

    # An operation without a lending of its own takes the lookup's nearest entry.
    if match and (match.how == "exact" or not lending):
        return adopt(match.entry, device, problem, is_foreign=match.how != "exact" or not table.is_for(device))
    if not lending and (plainer := _lookup_plainer(table, problem, objective)):
        return adopt(plainer.entry, device, problem, is_foreign=True)
    if lending:
        with contextlib.suppress(TableError):
            if loan := borrow(table, problem, lending, device, table.objective_key(objective)):
                return Resolution(loan.candidate, "borrowed", loan.entry)

    too_far = "the table's nearest entry does not fit: it is too unlike this problem, or this device lacks its kernel"
    return _default(problem.kernels(device), too_far if match else "the table has no entry for it")


def adopt(entry: Entry, device: Device, problem: Problem, is_foreign: bool = False) -> Resolution:
    """Return an entry's config, or the nearest legal one. A foreign entry is another problem's or another device's."""
    kernels, name = problem.kernels(device), entry["kernel"]
    if name not in kernels:
        lack = problem.lacking(name, device) or f"this problem has no kernel {name!r}"
        return _default(kernels, f"the table's entry does not fit: {lack}")

    config = kernels[name].filled_in(entry["config"])
    if (objection := kernels[name].objection(config)) is None:
        is_exact = not is_foreign and config == entry["config"] and is_as_tuned(entry, kernels[name].plan(config))
        return Resolution(Candidate(name, config), "exact" if is_exact else "borrowed", entry)

    # A tuned config is a guide to a legal one. An entry without a source was written by hand, and is just a mistake.
    if is_foreign or "source_hash" in entry:
        with contextlib.suppress(InputError, TypeError):
            return Resolution(first_default([kernels[name]], entry["config"]), "borrowed", entry)
    return _default(kernels, f"the table's entry does not fit: its config cannot run: {objection}")


def adopt_piece(piece: Entry, device: Device, problem: Problem, is_foreign: bool) -> Resolution:
    """Return the config of a ranged entry's piece, which has its entry's keys too, for one of its sizes."""
    fields = problem.operation.under_range(problem.fields, ranges_of(piece).keys())
    at_size = dataclasses.replace(problem, fields=fields)

    # The piece's hashes are those of another size, at which they are compared.
    resolution = adopt(piece, device, at_size, is_foreign=True)
    if not is_foreign and resolution.entry and resolution.candidate.config == piece["config"]:
        timed = {name: piece[name] for name in ("problem", "sizes", "source_hash", "plan_hash") if name in piece}
        if _is_piece_as_tuned(problem.operation, problem.is_step, device, resolution.candidate, json.dumps(timed)):
            resolution = resolution._replace(how="range")
    return resolution._replace(fields=fields)


@functools.lru_cache(maxsize=256)
def _is_piece_as_tuned(operation: Operation, is_step: bool, device: Device, winner: Candidate, timed: str) -> bool:
    """Say whether a piece's plan is still the one that it was timed with. `timed` is JSON, so that it can be a key."""
    piece = json.loads(timed)
    try:
        ranged = parse_problem(operation, piece["problem"])
        assert isinstance(ranged, RangedProblem)
        kernel = dataclasses.replace(ranged.at(piece["sizes"]), is_step=is_step).kernels(device).get(winner.kernel)
    except InputError:
        return False
    return kernel is not None and kernel.fits(winner.config) and is_as_tuned(piece, kernel.plan(winner.config))


def lookup_with_batches(table: Table, problem: Problem, objective: str | None) -> tuple[Problem, Match | None]:
    """Return a problem and its match. An untuned batch gives way to one matrix of its rows, if a range holds that."""
    match = _lookup(table, problem, objective)
    if (match is None or match.how == "nearest") and (flat := as_one_matrix(problem)) is not problem:
        flat_match = _lookup(table, flat, objective)
        if flat_match and flat_match.how == "range":
            return flat, flat_match
    return problem, match


def _lookup_plainer(table: Table, problem: Problem, objective: str | None) -> Match | None:
    """Look a problem up without its dispensable fields, for a table whose description of the operation lacks those."""
    described = problem.description["fields"] if problem.is_built_in else {}
    dispensable = {name for name, traits in described.items() if "dispensable" in traits}
    return _lookup(table, problem, objective, without=dispensable) if dispensable else None


def _lookup(table: Table, problem: Problem, objective: str | None, without: Container[str] = ()) -> Match | None:
    """Ask a table for a problem, leaving out the fields that `without` names."""
    values = {name: value for name, value in problem.as_dict().items() if name not in without}
    try:
        return table.lookup(values.pop("op"), **values, objective=objective)
    except TableError:  # The table's operation of this name is another, with other fields.
        return None


def _default(kernels: Mapping[str, BoundKernel], cause: str) -> Resolution:
    return Resolution(first_default(kernels.values()), "default", cause=cause)

"""Choosing which of a table's entries lends its config to a problem that the table lacks.

The operation's `Lending` says which problems are near. This module adds what the entries themselves show: how well each
was tuned, and how much it gained. All distances are in doublings.
"""

import contextlib
import functools
import math
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from tuner.core import Array, BoundKernel, Candidate, Device, Entry, Operation, first_default
from tuner.core.lending import Lending
from tuner.core.problem import Problem
from tuner.core.ranged_problem import RangedProblem, parse_problem
from tuner.errors import InputError
from tuner.lookup import Table, nearest_size, ranges_of, sizes_in
from tuner.store.ranged_entries import piece_at

# An entry that is twice as slow as the table's trend for its sizes was tuned badly, and ranks this much further away.
_SLOWNESS_PENALTY = 1.0
_LEAST_ENTRIES_FOR_TREND = 8
_COLD_CACHE_PENALTY = 0.5
# The default follows the sizes, so it is as good as a neighbour this far away.
_REACH = 2.0
# A neighbour that was twice as fast as its own default reaches this much further.
_REACH_FOR_DOUBLE_SPEED = 4.0


class Loan(NamedTuple):
    """A lender's entry, and its config as it is legal for the borrower."""

    entry: Entry
    candidate: Candidate


class _Lender(NamedTuple):
    """An entry at one size. A ranged entry's time was taken at a `timed_place` other than its `place`."""

    entry: Entry
    problem: Problem
    place: Array
    timed_place: Array


def borrow(table: Table, problem: Problem, lending: Lending, device: Device, objective: str) -> Loan | None:
    """Return the loan that promises most; or None, where the default config does."""
    lenders = _eligible_lenders(table, problem, lending, objective)
    if not lenders:
        return None

    distances = np.linalg.norm(np.array([each.place for each in lenders]) - lending.place(problem.fields), axis=1)
    penalties = [
        lending.penalty(each.problem.fields, problem.fields) + _COLD_CACHE_PENALTY * (each.entry.get("cache") == "cold")
        for each in lenders
    ]
    ranks = distances + penalties + _SLOWNESS_PENALTY * _slowness(lenders) * (distances > 0)

    kernels = problem.kernels(device)
    default = first_default(kernels.values())
    winning_kernels = kernels.keys() & {each.entry["kernel"] for each in lenders}
    for row in np.argsort(ranks, kind="stable"):
        lender, distance = lenders[row], float(distances[row])
        if lender.entry["kernel"] in kernels and distance <= _reach(lender.entry, default):
            with contextlib.suppress(InputError, TypeError):  # The entry's config may be damaged.
                if candidate := _adapted(lender, distance, device, kernels, default, winning_kernels):
                    return Loan(lender.entry, candidate)
    return None


def _eligible_lenders(table: Table, problem: Problem, lending: Lending, objective: str) -> list[_Lender]:
    """Return the entries that may lend. A borrowed config is not checked, so none may have a looser accuracy limit."""
    values = problem.as_dict()
    at_one_size = [
        _nearest_piece(each, problem, lending) if isinstance(each.problem, RangedProblem) else each
        for each in _lenders(table, problem.operation, lending)
    ]
    return [
        each
        for each in filter(None, at_one_size)
        if each.entry.get("objective", "") == objective
        and (each.problem.max_error or 0) <= table.index_of(each.entry).usual_limit(values)
        and lending.may_lend(each.problem.fields, each.entry["kernel"], problem.fields)
    ]


@functools.lru_cache(maxsize=16)
def _lenders(table: Table, operation: Operation, lending: Lending) -> list[_Lender]:
    """Return an operation's entries. A user's operation may share a built-in one's name, and its entries differ."""
    found = []
    for entry in table.entries:
        if entry["problem"]["op"] == operation.name:
            with contextlib.suppress(InputError):
                problem = parse_problem(operation, entry["problem"])
                if problem.is_built_in == ("defaults" not in entry):
                    place = _place(problem, lending)
                    found.append(_Lender(entry, problem, place, place))
    return found


def _nearest_piece(ranged: _Lender, borrower: Problem, lending: Lending) -> _Lender | None:
    """Return a ranged entry at its size that is nearest to the borrower's; or None, where it has no config there."""
    assert isinstance(ranged.problem, RangedProblem)
    ranges = ranges_of(ranged.entry)
    sizes = {name: nearest_size(sizes_in(each), getattr(borrower.fields, name)) for name, each in ranges.items()}
    piece = piece_at(ranged.entry, sizes) if ranges else None
    if piece is None:
        return None

    try:
        nearest, timed = ranged.problem.at(sizes), ranged.problem.at(piece["sizes"])
    except InputError:  # Not every size of a range is a problem, as where the groups must divide it.
        return None
    return _Lender({**ranged.entry, **piece}, nearest, _place(nearest, lending), _place(timed, lending))


def _place(problem: Problem, lending: Lending) -> Array:
    return np.array(lending.place(problem.fields), float)


def _reach(entry: Entry, default: Candidate) -> float:
    """Return how far an entry's config is a better guess than the default. Another kernel's has only its gain."""
    gain = max(1, (entry.get("default_ns") or 0) / (entry["median_ns"] or 1))
    least = _REACH if entry["kernel"] == default.kernel else 0.0
    return least + _REACH_FOR_DOUBLE_SPEED * math.log2(gain)


def _adapted(
    lender: _Lender,
    distance: float,
    device: Device,
    kernels: Mapping[str, BoundKernel],
    default: Candidate,
    winning_kernels: Set[str],
) -> Candidate | None:
    """Return a lender's winner as a legal config of the borrower's kernels; or None, where it says nothing of those."""
    winner = Candidate(lender.entry["kernel"], lender.entry["config"])
    lenders_kernels = lender.problem.kernels(device)
    lenders_default = first_default(lenders_kernels.values())
    is_switch = winner.kernel != default.kernel

    # A winner says nothing of a kernel that it never met.
    if not winning_kernels <= lenders_kernels.keys():
        return None
    # A gain within the lender's default kernel is no reason to switch to that kernel.
    if is_switch and distance > 0 and winner.kernel == lenders_default.kernel:
        return None

    candidate = first_default([kernels[winner.kernel]], winner.config)
    # One kernel can have several designs, each with parameters of its own.
    if not winner.config.keys() <= candidate.config.keys():
        return None
    # Where nothing beat the lender's default, the borrower's own default is the better guess.
    return default if winner == lenders_default and not is_switch else candidate


def _slowness(lenders: Sequence[_Lender]) -> Array:
    """Return how many doublings each entry's time is above a trend that is fitted to the entries' first two sizes."""
    if len(lenders) < _LEAST_ENTRIES_FOR_TREND:
        return np.zeros(len(lenders))
    log_times = np.log2([max(1, each.entry["median_ns"]) for each in lenders])
    sizes = np.array([[1, *each.timed_place[:2]] for each in lenders])
    trend = np.linalg.lstsq(sizes, log_times, rcond=None)[0]
    return np.asarray(log_times - sizes @ trend)

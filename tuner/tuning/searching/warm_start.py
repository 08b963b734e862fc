"""Starting a search warm: the stored searches that are most like it, and the winners that it should try first."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

from tuner.core import Candidate, Device, Entry
from tuner.core.problem import BoundProblem
from tuner.resolving.borrowing import borrow
from tuner.search.route_search import RelatedSearch
from tuner.store.protocol import TuningStore
from tuner.store.records import Search
from tuner.store.tables import table_of

_MAX_RELATED = 8
# So many of a run's winners are offered to a similar problem.
_MAX_LOANS = 2

# The distance between two searches counts doublings of one size. Each other difference counts as so many:
_OTHER_CONDITIONS = 0.5  # Another driver or cache mode.
_OTHER_DEVICE = 1.5
_OTHER_VENDOR = 4
_OTHER_KIND = 24  # A CPU against a GPU, say.
_OTHER_WORD = 4  # A field that is no number, such as a dtype.

# A relative this much further than the nearest would only dilute it.
_MAX_BEHIND = 12


def find_related_searches(
    store: TuningStore, problem: Mapping[str, Any], device: Device, cache: str, inherited: Container[int]
) -> list[RelatedSearch]:
    """Return the verdicts of the stored searches that are most like a new one, the nearest first.

    A search with `inherited` trials is left out, since those are verdicts already. The problem's other
    trials count too, where an edit or a driver has outdated them.
    """

    def distance(search: Search) -> float:
        fields = (problem.keys() | search.problem.keys()) - {"max_error"}
        between_problems = sum(_field_distance(problem.get(name), search.problem.get(name)) for name in fields)
        between_caches = 0 if search.cache == cache else _OTHER_CONDITIONS
        return between_problems + _device_distance(device, search.device) + between_caches

    related: list[RelatedSearch] = []
    limit = math.inf
    for search in sorted(store.searches(problem["op"]), key=distance):
        if len(related) == _MAX_RELATED or distance(search) > limit:
            break
        verdicts = store.tuning(search.tuning_id).verdicts
        if not any(trial.id in inherited for trial in verdicts):
            related.append({trial.candidate: trial.outcome for trial in verdicts})
            limit = min(limit, distance(search) + _MAX_BEHIND)
    return related


def borrow_winners(lenders: Sequence[Entry], bound: BoundProblem, objective: str) -> list[Candidate]:
    """Return the winners of the most similar problems, as configs that are legal here, the nearest first."""
    problem = bound.problem
    lending = problem.operation.lending
    lenders = [entry for entry in lenders if entry["problem"]["op"] == problem.operation.name]

    borrowed: list[Candidate] = []
    while lending and lenders and len(borrowed) < _MAX_LOANS:
        loan = borrow(table_of(lenders), problem, lending, bound.device, objective)
        if loan is None:
            break
        borrowed.append(loan.candidate)
        lenders = [entry for entry in lenders if entry["problem"] != loan.entry["problem"]]
    return list(filter(bound.fits, borrowed))


def _field_distance(ours: Any, theirs: Any) -> float:
    if ours == theirs:
        return 0
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return sum(map(_field_distance, ours, theirs)) / len(ours)
    if isinstance(ours, int | float) and isinstance(theirs, int | float):
        return abs(math.log2(ours) - math.log2(theirs)) if min(ours, theirs) > 0 else 1
    return _OTHER_WORD


def _device_distance(ours: Device, theirs: Mapping[str, Any]) -> float:
    """Return the distance for the greatest difference between two devices."""
    gaps = {"kind": _OTHER_KIND, "platform": _OTHER_VENDOR, "name": _OTHER_DEVICE, "driver": _OTHER_CONDITIONS}
    return next((gap for name, gap in gaps.items() if getattr(ours, name) != theirs[name]), 0)

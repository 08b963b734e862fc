"""Finding the stored searches that are most like a new one, to guide it."""

import math
from collections.abc import Container, Mapping
from typing import Any

from tuner.core import Device
from tuner.search.route_search import RelatedSearch
from tuner.store.database import Store
from tuner.store.records import Search

_MAX_RELATED = 8
# Distances count doublings of one size. These are what the other differences count as.
_OTHER_CONDITIONS, _OTHER_DEVICE, _OTHER_VENDOR, _OTHER_KIND, _OTHER_WORD = 0.5, 1.5, 4, 24, 4
# A relative this much further than the nearest would only dilute it.
_MAX_BEHIND = 12


def find_related_searches(
    store: Store, problem: Mapping[str, Any], device: Device, cache: str, inherited: Container[int]
) -> list[RelatedSearch]:
    """Return the verdicts of the stored searches that are most like a new one, the nearest first. The problem's own
    trials count too, where an edit or a driver has outdated them.
    """

    def distance(search: Search) -> float:
        fields = (problem.keys() | search.problem.keys()) - {"max_error"}
        apart = sum(_gap(problem.get(name), search.problem.get(name)) for name in fields)
        return apart + _device_gap(device, search.device) + _OTHER_CONDITIONS * (search.cache != cache)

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


def _gap(ours: Any, theirs: Any) -> float:
    if ours == theirs:
        return 0
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return sum(map(_gap, ours, theirs)) / len(ours)
    if isinstance(ours, int | float) and isinstance(theirs, int | float):
        return abs(math.log2(ours) - math.log2(theirs)) if min(ours, theirs) > 0 else 1
    return _OTHER_WORD


def _device_gap(ours: Device, theirs: Mapping[str, Any]) -> float:
    gaps = {"kind": _OTHER_KIND, "platform": _OTHER_VENDOR, "name": _OTHER_DEVICE, "driver": _OTHER_CONDITIONS}
    return next((gap for name, gap in gaps.items() if getattr(ours, name) != theirs[name]), 0)

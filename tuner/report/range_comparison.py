"""What a comparison of two tables needs of ranged entries: the sizes that they were timed at, and those they serve."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tuner.core import Entry, entry_key
from tuner.lookup import Table, TableError, ranges_of, sizes_in
from tuner.store.ranged_entries import Bounds, entry_of_piece, is_ranged, piece_at, timings_of, uncovered, winner_of


def timed_sizes(entries: Sequence[Entry]) -> list[Entry]:
    """Return an entry for each size that has a time. One from a ranged entry has that one's problem as its `range`.

    Where several are for one size, the one that a lookup gives is the last.
    """

    def width(entry: Entry) -> int:
        return math.prod(len(sizes_in(each)) for each in ranges_of(entry).values())

    widest_first = sorted(filter(is_ranged, entries), key=width, reverse=True)
    from_ranges = [each for entry in widest_first for each in _timed_sizes_of(entry)]
    return from_ranges + [entry for entry in entries if not is_ranged(entry)]


def _timed_sizes_of(entry: Entry) -> Iterator[Entry]:
    """Yield a ranged entry's timings as ordinary entries, and then its pieces' own times, which are confirmed."""
    origin = {"range": entry["problem"], "arguments": ""}
    for timing in timings_of(entry):
        piece = piece_at(entry, timing.sizes)
        time_ns = timing.times_ns.get(winner_of(piece)) if piece else None
        if piece and time_ns:
            at_size = entry_of_piece(entry, {**piece, "sizes": timing.sizes})
            interval_ns = timing.interval_ns or _scaled_interval(at_size, time_ns)
            yield at_size | origin | {"median_ns": time_ns, "interval_ns": interval_ns}

    for piece in entry["pieces"]:
        yield entry_of_piece(entry, piece) | origin


def _scaled_interval(piece: Entry, time_ns: float) -> Any:
    """Return an interval for a time that has none, which is as wide in proportion as that of its piece."""
    try:
        return [time_ns * end_ns / piece["median_ns"] for end_ns in piece.get("interval_ns", [piece["median_ns"]] * 2)]
    except (TypeError, ZeroDivisionError):
        return None  # The comparison refuses it as damaged.


def is_served_by_a_range(entry: Entry, table: Table) -> bool:
    """Say whether one of a table's ranges answers for an entry's problem, cache mode and objective."""
    question = {**entry["problem"], "cache": entry.get("cache")}
    if "objective" in entry:
        question["objective"] = entry["objective"]
    try:
        match = table.lookup(question.pop("op"), **question)
    except TableError:
        return False
    return match is not None and match.how == "range"


def ranges_only_in(entry: Entry, others: Sequence[Entry]) -> list[Entry]:
    """Return the parts of a ranged entry that no range among `others` serves, as entries without a time."""
    served = [piece["bounds"] for piece in entry["pieces"]]
    covers = [box for other in filter(is_ranged, others) for box in _boxes_served(other, entry)]
    left = uncovered(entry, served, covers)

    part = {**entry, "range": entry["problem"], "median_ns": None}
    if left == uncovered(entry, served, []):
        return [part]
    return [part | {"problem": _narrowed(entry, box)} for box in left]


def _boxes_served(other: Entry, entry: Entry) -> list[Bounds]:
    """Return the boxes of one ranged entry's sizes that another serves, which may have further ranges."""
    ours, theirs = ranges_of(entry), ranges_of(other)
    fixed = {name: entry["problem"].get(name) for name in theirs.keys() - ours.keys()}
    as_ours = {**other, "problem": {**other["problem"], **ours, **fixed}}
    if not ours.keys() <= theirs.keys() or entry_key(as_ours).question != entry_key(entry).question:
        return []

    has_our_multiples = all(sizes_in(ours[name]).step % sizes_in(theirs[name]).step == 0 for name in ours)
    if not has_our_multiples or not all(
        type(size) is int and size in sizes_in(theirs[name]) for name, size in fixed.items()
    ):
        return []
    boxes = [piece["bounds"] for piece in other["pieces"]]
    return [box for box in boxes if all(box[name][0] <= size <= box[name][1] for name, size in fixed.items())]


def _narrowed(entry: Entry, box: Bounds) -> dict[str, Any]:
    problem = dict(entry["problem"])
    for name, (low, high) in box.items():
        problem[name] = low if low == high else {**problem[name], "low": low, "high": high}
    return problem

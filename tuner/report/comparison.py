"""Comparing two tables, problem by problem. Pure logic."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tuner.core import Entry, entry_key
from tuner.errors import InputError
from tuner.lookup import Table
from tuner.report.range_comparison import is_served_by_a_range, ranges_only_in, timed_sizes
from tuner.search.paired_timing import Ratio
from tuner.store.ranged_entries import is_ranged

Verdict = Literal["slower", "missing", "undecided", "faster", "same", "new"]
# The worst first.
VERDICTS: tuple[Verdict, ...] = ("slower", "missing", "undecided", "faster", "same", "new")
# What a verdict rests on: the tables' own times, times taken in turns just now, or that nothing has changed.
Basis = Literal["stored", "side by side", "same program"]
UNDECIDED = (
    "undecided: the measurements allow both a change past the threshold and a smaller one. "
    "Measure on a quieter machine, or raise --threshold"
)
# The page's axis shows ratios from 1/10 to 10 at most.
_WIDEST_RATIO = 10


@dataclass(frozen=True)
class Change:
    """One problem's entries in two tables, and the verdict on them.

    It is "missing" where only the old table has the problem, and "new" where only the new one has. It is "undecided"
    where the intervals allow both a change past the threshold and none, or where a range serves it without a time.

    A ranged entry stands here as an entry for each size that it was timed at, which has the ranged problem as its
    `range`, and as an entry without a time for each part of it that only one table has.

    Attributes:
        paired: The ratio of times that were taken side by side. `old` and `new` then have those times too.
    """

    verdict: Verdict
    old: Entry | None
    new: Entry | None
    remark: str = ""
    basis: Basis = "stored"
    paired: Ratio | None = None

    @property
    def entry(self) -> Entry:
        return self.new or self.old or {}

    @property
    def ratios(self) -> Ratio | None:
        """Return the new time over the old, with its interval as it was measured."""
        return self.paired or (_ratios(self.old, self.new) if self.old and self.new else None)

    @property
    def variation(self) -> float:
        """Return how far these times move between runs, as a part of them, where the verdict counts that."""
        return _variation(self.old, self.new) if self.old and self.new and self.basis == "stored" else 0.0

    @property
    def widened(self) -> Ratio | None:
        """Return the ratio that the verdict is about, whose interval includes the variation."""
        return self.ratios and _widened(self.ratios, self.variation)

    @property
    def notes(self) -> list[str]:
        """Say what differs beside the times, and how they were compared."""
        if not (self.old and self.new):
            return [self.remark or f"only in the {'old' if self.old else 'new'} table"]
        if self.basis == "same program":
            return ["the same program and driver, so only the moment differs"]

        notes = [_first_difference(self.old, self.new), self.ranged_sides, self.remark]
        if self.basis == "side by side":
            notes.append("timed side by side")
        if self.variation:
            notes.append(f"its times vary by {self.variation:.0%} between runs")
        return list(filter(None, notes))

    @property
    def ranged_sides(self) -> str:
        """Say which of its two times are those of a range."""
        sides = [name for name, entry in (("old", self.old), ("new", self.new)) if entry and "range" in entry]
        if not self.ratios or not sides:
            return ""
        return "both from ranges" if len(sides) == 2 else f"the {sides[0]} one from a range"


def compare_tables(old: Table, new: Table, threshold: float) -> list[Change]:
    """Return each problem's change, the worst first. Times of different cache modes are different problems."""
    old_entries, new_entries = ([table.standalone(entry) for entry in table.entries] for table in (old, new))

    # The arguments' sizes, which a table may lack, count only where a table has several entries for one question.
    counts = [Counter(entry_key(entry).question for entry in table.entries) for table in (old, new)]

    def key_of(entry: Entry) -> tuple[str, ...]:
        key = entry_key(entry)
        return key if any(count[key.question] > 1 for count in counts) else key.question

    before = {key_of(entry): entry for entry in timed_sizes(old_entries)}
    after = {key_of(entry): entry for entry in timed_sizes(new_entries)}
    changes = []
    for key in sorted(before.keys() | after.keys()):
        if key in before and key in after:
            changes.append(Change(_verdict(before[key], after[key], threshold), before[key], after[key]))
        elif key in before and "range" not in before[key]:
            changes.append(_unpaired(Change("missing", before[key], None), new, "new"))
        elif key in after and "range" not in after[key]:
            changes.append(_unpaired(Change("new", None, after[key]), old, "old"))

    changes += _range_changes(old_entries, new_entries, changes)
    return worst_first(changes)


def worst_first(changes: Sequence[Change]) -> list[Change]:
    return sorted(changes, key=_place_in_list)


def _unpaired(change: Change, other: Table, other_name: str) -> Change:
    """Return the change of a problem that one table lacks, unless a range of that table serves it."""
    if not is_served_by_a_range(change.entry, other):
        return change
    return Change("undecided", change.old, change.new, f"the {other_name} table's range was not timed at this size")


def _range_changes(old: Sequence[Entry], new: Sequence[Entry], paired: Sequence[Change]) -> list[Change]:
    """Return the parts of ranges that only one table serves, and the ranges that share no timed size."""
    compared = [change.old["range"] for change in paired if change.old and "range" in change.old]

    changes = []
    for entry in filter(is_ranged, old):
        lost = ranges_only_in(entry, new)
        changes += [Change("missing", part, None) for part in lost]
        if entry["problem"] not in compared and lost != ranges_only_in(entry, []):
            whole = {**entry, "median_ns": None}
            changes.append(Change("undecided", whole, None, "no size was timed in both tables"))
    for entry in filter(is_ranged, new):
        changes += [Change("new", None, part) for part in ranges_only_in(entry, old)]
    return changes


def _place_in_list(change: Change) -> tuple[Any, ...]:
    """Order changes by verdict and then by problem, with the sizes of a range together and rising."""
    entry = change.entry
    whole = entry.get("range", entry["problem"])
    sizes = [entry["problem"][name] for name in whole if whole[name] != entry["problem"][name]]
    lows = [size["low"] if isinstance(size, dict) else size for size in sizes]
    return VERDICTS.index(change.verdict), entry_key({**entry, "problem": whole}), lows


def ratio_axis(changes: list[Change], threshold: float) -> dict[str, Any]:
    """Return a log axis from 1 / `span` to `span`, with a function that gives a ratio's `place` on it in percent."""
    ratios = [ratio for change in changes for ratio in change.widened or ()]
    inverses = [1 / max(ratio, 1 / _WIDEST_RATIO) for ratio in ratios]
    least_span = max(1.1, (1 + threshold) ** 2)  # Twice as wide as the threshold's band.
    span = min(_WIDEST_RATIO, max([least_span, *ratios, *inverses]))

    def place(ratio: float) -> float:
        clamped = min(span, max(1 / span, ratio))
        return round(50 + 50 * math.log(clamped, span), 2)

    return {"span": span, "place": place, "threshold": threshold}


def parse_threshold(text: str) -> float:
    """Read a fraction from 5%, or from 0.05."""
    number = text.strip().removesuffix("%").replace(",", ".")
    try:
        fraction = float(number) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        fraction = math.nan

    # A bare 5 is refused: it more likely means 5% than 500%.
    if not 0 <= fraction < (math.inf if "%" in text else 1):
        raise InputError(f"--threshold: cannot use {text!r}; give a percentage with its sign, such as 5%")
    return fraction


def _verdict(old: Entry, new: Entry, threshold: float) -> Verdict:
    if _times(old) == _times(new):
        return "same"  # Both tables hold the same measurement, however wide its interval.

    return judge_ratio(_widened(_ratios(old, new), _variation(old, new)), threshold)


def judge_ratio(ratio: Ratio, threshold: float) -> Verdict:
    _, least, most = ratio
    if least > 1 + threshold:
        return "slower"
    if most < 1 / (1 + threshold):
        return "faster"
    return "same" if least >= 1 / (1 + threshold) and most <= 1 + threshold else "undecided"


def is_same_program(old: Entry, new: Entry) -> bool:
    """Say whether two entries were built, launched and timed alike, under one driver."""
    names = "kernel", "config", "build_hash", "plan_hash", "timer", "driver"
    return all(name in old and old[name] == new.get(name) for name in names)


def _variation(old: Entry, new: Entry) -> float:
    variations = [entry.get("variation", 0) for entry in (old, new)]
    if not all(isinstance(each, int | float) and 0 <= each < math.inf for each in variations):
        raise InputError(f'the entry of {json.dumps(new["problem"])} has a damaged "variation"')
    return float(max(variations))


def _widened(ratio: Ratio, variation: float) -> Ratio:
    return Ratio(ratio.median, ratio.least / (1 + variation), ratio.most * (1 + variation))


def _first_difference(old: Entry, new: Entry) -> str:
    """Say what differs between two entries, beside their times."""
    if old.get("timer", "events") != new.get("timer", "events"):
        return "another timer"
    # A piece's source is that of another size.
    has_range = "range" in old or "range" in new
    for key in ("kernel", "config") if has_range else ("kernel", "config", "source_hash"):
        if old.get(key) != new.get(key):
            return f"another {key.removesuffix('_hash')}"
    return ""


def _ratios(old: Entry, new: Entry) -> Ratio:
    old_median, old_low, old_high = _times(old)
    new_median, new_low, new_high = _times(new)
    return Ratio(new_median / old_median, new_low / old_high, new_high / old_low)


def _times(entry: Entry) -> tuple[float, float, float]:
    """Return an entry's median and its interval's ends. The low end is never 0, since it is divided by."""
    median = entry["median_ns"]
    match entry.get("interval_ns", [median, median]):
        case [int(low) | float(low), int(high) | float(high)] if 0 < median < math.inf and 0 <= low <= high < math.inf:
            return median, min(low, median) or math.ulp(1), max(high, median)
    raise InputError(f'the entry of {json.dumps(entry["problem"])} has a damaged "median_ns" or "interval_ns"')

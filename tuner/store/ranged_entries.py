"""Building a ranged problem's table entry, and taking it apart. docs/formats.md has the format."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tuner.core import Candidate, Entry
from tuner.core.ranges import Sizes
from tuner.lookup import ranges_of, sizes_in

Bounds = Mapping[str, Sequence[int]]
"""The lowest and the highest size of each ranged field, both included."""

Piece = Mapping[str, Any]

# A config with one of these statuses at one size may have it at any, so it serves none.
SILENT_FAULTS = ("wrong", "out_of_bounds")
# The keys that only a ranged entry has, and those that only its pieces have.
_RANGE_KEYS = ("pieces", "timings", "loss_by_count")
_PIECE_KEYS = ("bounds", "sizes", "checked")


class Timing(NamedTuple):
    """What was measured at one size: the best time of any config, and the times of those that ran there.

    `interval_ns` is that of the config which serves the size, where that is known.
    """

    sizes: Sizes
    best_ns: float | None
    times_ns: Mapping[Candidate, float]
    interval_ns: Sequence[float] | None = None


def make_piece(
    bounds: Bounds, winner: Candidate, sizes: Sizes, measured: Mapping[str, Any], checked: Iterable[Sizes] = ()
) -> dict[str, Any]:
    """Return a piece of a ranged entry.

    Args:
        bounds: The box of sizes that it serves.
        winner: Its kernel and config.
        sizes: A size within the bounds, at which it was timed.
        measured: What an ordinary entry of that size says of its winner: `median_ns` and the rest of `measured_part`,
            and any `requires`, `rules`, `rule_values` and `sanitized`. A lookup holds every size to the `rules`.
        checked: The sizes at which it passed the check.
    """
    piece = {
        "bounds": {name: [int(low), int(high)] for name, (low, high) in bounds.items()},
        "kernel": winner.kernel,
        "config": dict(winner.config),
        "sizes": _plain(sizes),
    }
    others = {name: value for name, value in measured.items() if name not in piece}
    return {**piece, **others, "checked": list(map(_plain, checked))}


def ranged_entry(
    shared: Entry,
    pieces: Iterable[Piece],
    timings: Iterable[Timing] = (),
    loss_by_count: Mapping[int, float] | None = None,
) -> dict[str, Any]:
    """Return a ranged problem's entry.

    Args:
        shared: What holds for all sizes: the ranged `problem`, its `operation` or `defaults`, and such keys as
            `cache`, `check`, `driver`, `arguments` and `names`. It has no `kernel`, `config` or `median_ns`.
        pieces: At least one piece, from `make_piece`, in any order.
        timings: What was measured. The times of configs that serve no piece are left out.
        loss_by_count: The expected mean loss with so many configs.
    """
    ordered = sorted(pieces, key=lambda piece: list(piece["bounds"].values()))
    entry = {name: value for name, value in shared.items() if name not in _RANGE_KEYS} | {"pieces": ordered}

    kept = kept_configs(entry)
    by_size = sorted(timings, key=lambda timing: list(timing.sizes.values()))
    entry["timings"] = [_timing_record(timing, kept) for timing in by_size]

    losses = sorted((loss_by_count or {}).items())
    entry["loss_by_count"] = {str(count): round(float(loss), 4) for count, loss in losses if math.isfinite(loss)}
    return entry


def is_ranged(entry: Entry | None) -> bool:
    return entry is not None and "pieces" in entry


def winner_of(record: Entry | Piece) -> Candidate:
    """Return the kernel and config of a piece, or of an entry for one size."""
    return Candidate(record["kernel"], record["config"])


def kept_configs(entry: Entry) -> list[Candidate]:
    """Return a ranged entry's distinct configs, in the order of their first pieces."""
    return list(dict.fromkeys(map(winner_of, entry["pieces"])))


def timings_of(entry: Entry) -> list[Timing]:
    """Return a ranged entry's timings, as `ranged_entry` takes them."""
    kept = kept_configs(entry)
    timings = []
    for timing in entry.get("timings", []):
        pairs = zip(kept, timing["times_ns"], strict=True)
        times_ns = {candidate: time_ns for candidate, time_ns in pairs if time_ns is not None}
        timings.append(Timing(timing["sizes"], timing["best_ns"], times_ns, timing.get("interval_ns")))
    return timings


def piece_at(entry: Entry, sizes: Sizes) -> Piece | None:
    """Return the piece whose bounds hold a size, if there is one."""
    return next((piece for piece in entry["pieces"] if is_within(piece["bounds"], sizes)), None)


def is_within(bounds: Bounds, sizes: Sizes) -> bool:
    return all(low <= sizes[name] <= high for name, (low, high) in bounds.items())


def gaps_of(entry: Entry) -> list[Bounds]:
    """Return the boxes of a ranged entry's sizes that lie in no piece."""
    whole = {name: (each["low"], each["high"]) for name, each in ranges_of(entry).items()}
    return uncovered(entry, [whole], [piece["bounds"] for piece in entry["pieces"]])


def uncovered(entry: Entry, boxes: Iterable[Bounds], covers: Iterable[Bounds]) -> list[Bounds]:
    """Return what is left of some boxes of a ranged entry's sizes outside others. Each ends on sizes of the entry."""
    left = list(boxes)
    for cover in covers:
        left = [part for box in left for part in _outside(box, cover)]

    remaining: list[Bounds] = []
    for box in left:
        sizes = sizes_within(entry, box)
        if all(sizes.values()):
            remaining.append({name: (each[0], each[-1]) for name, each in sizes.items()})
    return sorted(remaining, key=lambda box: list(box.values()))


def sizes_within(entry: Entry, bounds: Bounds) -> dict[str, range]:
    """Return each ranged field's sizes within some bounds."""
    ranges = ranges_of(entry)
    return {name: sizes_in(ranges[name] | {"low": low, "high": high}) for name, (low, high) in bounds.items()}


def _outside(box: Bounds, cover: Bounds) -> list[Bounds]:
    """Return the parts of a box outside another, by cutting off what lies below and above it in each field."""
    if any(high < cover[name][0] or cover[name][1] < low for name, (low, high) in box.items()):
        return [box]

    parts: list[Bounds] = []
    rest = dict(box)
    for name, (low, high) in box.items():
        cover_low, cover_high = cover[name]
        if low < cover_low:
            parts.append({**rest, name: (low, cover_low - 1)})
        if cover_high < high:
            parts.append({**rest, name: (cover_high + 1, high)})
        rest[name] = (max(low, cover_low), min(high, cover_high))
    return parts


def describe_bounds(bounds: Bounds) -> str:
    """Return a box of sizes as "m=1..24 n=64"."""
    return " ".join(f"{name}={low}" if low == high else f"{name}={low}..{high}" for name, (low, high) in bounds.items())


def entry_of_piece(entry: Entry, piece: Piece) -> dict[str, Any]:
    """Return a piece as an ordinary entry, of the size at which it was timed."""
    joined = {name: value for name, value in {**entry, **piece}.items() if name not in (*_RANGE_KEYS, *_PIECE_KEYS)}
    return joined | {"problem": {**entry["problem"], **piece["sizes"]}}


def single_size_entries(entries: Iterable[Entry]) -> list[Entry]:
    """Return entries with an ordinary one for each piece in place of those that are ranged."""
    plain: list[Entry] = []
    for entry in entries:
        plain += [entry_of_piece(entry, piece) for piece in entry["pieces"]] if is_ranged(entry) else [entry]
    return plain


def _timing_record(timing: Timing, kept: Sequence[Candidate]) -> dict[str, Any]:
    record: dict[str, Any] = {
        "sizes": _plain(timing.sizes),
        "best_ns": _whole_ns(timing.best_ns),
        "times_ns": [_whole_ns(timing.times_ns.get(candidate)) for candidate in kept],
    }
    if timing.interval_ns:
        low_ns, high_ns = timing.interval_ns
        record["interval_ns"] = [math.floor(low_ns), math.ceil(high_ns)]
    return record


def _plain(sizes: Sizes) -> dict[str, int]:
    return {name: int(size) for name, size in sizes.items()}


def _whole_ns(time_ns: float | None) -> int | None:
    """Round a time up. JSON has no infinity, so a failure's time is null."""
    return math.ceil(time_ns) if time_ns is not None and math.isfinite(time_ns) else None

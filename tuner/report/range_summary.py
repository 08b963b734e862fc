"""A ranged problem's result in words, for the terminal and for `Result`."""

import statistics

from tuner.core import Entry, describe_config
from tuner.core.ranges import describe_sizes
from tuner.store.ranged_entries import describe_bounds, gaps_of, kept_configs
from tuner.support.plurals import counted
from tuner.support.units import format_ns

PIECE_HEADINGS = ("sizes", "kernel", "config", "timed at", "default", "tuned")
# A note names at most so many gaps.
_NAMED_GAPS = 4


def piece_rows(entry: Entry) -> list[tuple[str, ...]]:
    """Return each piece's cells under PIECE_HEADINGS."""
    return [
        (
            describe_bounds(piece["bounds"]),
            piece["kernel"],
            describe_config(piece["config"]),
            describe_sizes(piece["sizes"]),
            format_ns(piece["default_ns"]) if piece.get("default_ns") else "-",
            format_ns(piece["median_ns"]),
        )
        for piece in entry["pieces"]
    ]


def range_speed_up(entry: Entry) -> float | None:
    """Return the geometric mean of the pieces' speed-ups over their defaults, or None where no default ran."""
    gains = [piece["default_ns"] / piece["median_ns"] for piece in entry["pieces"] if piece.get("default_ns")]
    return statistics.geometric_mean(gains) if gains else None


def count_of_configs(entry: Entry) -> str:
    return counted(len(kept_configs(entry)), "config")


def loss_note(entry: Entry) -> str:
    """Say how much slower than each size's own best config the range is expected to be, by its count of configs."""
    losses = ", ".join(f"{loss:.1%} with {count}" for count, loss in entry.get("loss_by_count", {}).items())
    return f"expected loss against each size's best, by the count of configs: {losses}" if losses else ""


def gaps_note(entry: Entry) -> str:
    """Say which sizes have no config, or return nothing where all have one."""
    parts = [describe_bounds(bounds) for bounds in gaps_of(entry)]
    parts += [f"those of {describe_bounds(bounds)} that break its rules" for bounds in entry.get("partly_served", [])]
    if len(parts) > _NAMED_GAPS:
        parts = [*parts[:_NAMED_GAPS], f"{len(parts) - _NAMED_GAPS} more"]
    return f"no config serves {'; '.join(parts)}, so a lookup there finds nothing" if parts else ""

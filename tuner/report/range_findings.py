"""What a report says of a ranged problem: which config serves where, what that gains, and what the count costs."""

from typing import NamedTuple

from tuner.core import Candidate, Entry
from tuner.core.ranges import Sizes, describe_sizes
from tuner.report.range_summary import count_of_configs
from tuner.store.ranged_entries import Piece, kept_configs, piece_at, timings_of, winner_of
from tuner.support.plurals import counted

# A smaller change in the mean loss is within the noise of the times.
_LEAST_CHANGE = 0.005


class Served(NamedTuple):
    """A measured size, with the config that serves it, that config's time, and the best time of any there."""

    sizes: Sizes
    winner: Candidate
    time_ns: float
    best_ns: float

    @property
    def ratio(self) -> float:
        return self.time_ns / self.best_ns


def config_names(entry: Entry) -> dict[Candidate, str]:
    """Return the letter that stands for each config in the tables and figures, or its number past Z."""
    letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    return {
        candidate: letters[place] if place < len(letters) else str(place + 1)
        for place, candidate in enumerate(kept_configs(entry))
    }


def pieces_by_config(entry: Entry) -> list[tuple[str, Candidate, list[Piece]]]:
    """Return each config after its letter, with the pieces that it serves."""
    return [
        (name, candidate, [piece for piece in entry["pieces"] if winner_of(piece) == candidate])
        for candidate, name in config_names(entry).items()
    ]


def served_sizes(entry: Entry) -> list[Served]:
    """Return the sizes at which the config that serves them was timed."""
    served = []
    for timing in timings_of(entry):
        piece = piece_at(entry, timing.sizes)
        if piece and (time_ns := timing.times_ns.get(winner_of(piece))):
            served.append(Served(timing.sizes, winner_of(piece), time_ns, min(timing.best_ns or time_ns, time_ns)))
    return served


def slowest_piece(entry: Entry) -> Piece:
    """Return the piece whose time stands for the entry where there is room for only one."""
    piece: Piece = max(entry["pieces"], key=lambda each: each["median_ns"])
    return piece


def losses_by_count(entry: Entry) -> dict[int, float]:
    return dict(sorted((int(count), loss) for count, loss in entry.get("loss_by_count", {}).items()))


def range_conclusions(entry: Entry) -> list[str]:
    """Return sentences on how near the configs come to each size's best, and on one config fewer and one more."""
    count = len(kept_configs(entry))
    losses = losses_by_count(entry)

    sentences = []
    if count in losses:
        sentences.append(
            f"With {count_of_configs(entry)}, a size is expected to take {losses[count]:z.1%} longer than with "
            "its own best one, on average."
        )
    if served := served_sizes(entry):
        worst = max(served, key=lambda each: each.ratio)
        loss = f"Of the {counted(len(served), 'timed size')}, the largest loss is {_change(worst.ratio - 1)}"
        sentences.append(f"{loss}, at {describe_sizes(worst.sizes)}.")

    if {count - 1, count} <= losses.keys():
        lost = (1 + losses[count - 1]) / (1 + losses[count]) - 1
        sentences.append(f"One config fewer would lose {_change(lost)}.")
    if {count, count + 1} <= losses.keys():
        gained = (1 + losses[count]) / (1 + losses[count + 1]) - 1
        sentences.append(f"One config more would gain {_change(gained)}.")
    return sentences


def _change(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction >= _LEAST_CHANGE else f"under {_LEAST_CHANGE:.1%}"

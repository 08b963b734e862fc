"""What a report says of a ranged problem: which config serves where, what that gains, and what the count costs."""

import statistics
from typing import NamedTuple

from tuner.core import Candidate, Entry
from tuner.core.ranges import Sizes, describe_sizes
from tuner.store.ranged_entries import Piece, describe_bounds, gaps_of, kept_configs, piece_at, timings_of, winner_of

# A smaller change in the mean loss is within the noise of the times.
_LEAST_CHANGE = 0.005
_MOST_GAPS_LISTED = 8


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


def mean_speed_up(entry: Entry) -> float | None:
    """Return the geometric mean of the pieces' speed-ups over the default, each at the size that it was timed at."""
    gains = [piece["default_ns"] / piece["median_ns"] for piece in entry["pieces"] if piece.get("default_ns")]
    return statistics.geometric_mean(gains) if gains else None


def losses_by_count(entry: Entry) -> dict[int, float]:
    return dict(sorted((int(count), loss) for count, loss in entry.get("loss_by_count", {}).items()))


def count_of_configs(count: int) -> str:
    return "1 config" if count == 1 else f"{count} configs"


def gaps_sentence(entry: Entry) -> str:
    """Say which sizes have no config, or nothing where all have one."""
    gaps = list(map(describe_bounds, gaps_of(entry)))
    if not gaps:
        return ""
    more = f", and {len(gaps) - _MOST_GAPS_LISTED} more parts" if len(gaps) > _MOST_GAPS_LISTED else ""
    return f"No config serves {', '.join(gaps[:_MOST_GAPS_LISTED])}{more}. A lookup there finds nothing."


def range_conclusions(entry: Entry) -> list[str]:
    """Return sentences on how near the configs come to each size's best, and on one config fewer and one more."""
    count = len(kept_configs(entry))
    losses = losses_by_count(entry)

    sentences = []
    if count in losses:
        sentences.append(
            f"With {count_of_configs(count)}, a size is expected to take {losses[count]:z.1%} longer than with "
            "its own best one, on average."
        )
    if served := served_sizes(entry):
        worst = max(served, key=lambda each: each.ratio)
        where = f"The most is {worst.ratio - 1:.1%}, at {describe_sizes(worst.sizes)}"
        loss = where if worst.ratio - 1 >= _LEAST_CHANGE else "It loses nothing at any of them"
        sentences.append(f"The serving config was timed against the best at {len(served)} size(s). {loss}.")

    if {count - 1, count} <= losses.keys():
        lost = (1 + losses[count - 1]) / (1 + losses[count]) - 1
        sentences.append(f"One config fewer would lose {f'{lost:.1%}' if lost >= _LEAST_CHANGE else 'nothing'}.")
    if {count, count + 1} <= losses.keys():
        gained = (1 + losses[count]) / (1 + losses[count + 1]) - 1
        sentences.append(f"One config more would gain {f'{gained:.1%}' if gained >= _LEAST_CHANGE else 'nothing'}.")
    return sentences

"""Timing a few candidates side by side, in shuffled rounds, and choosing among them.

The minimum of a noisy search is biased low, so its finalists are timed afresh. In a *round* each has one *turn*, and
the median of a turn is one sample. Nothing here knows of devices: it is handed a function that measures.
"""

import dataclasses
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

from tuner.core import Candidate, Outcome, interval

# What is timed: a candidate, or a whole model with a candidate for each step.
Entrant = TypeVar("Entrant", bound=Hashable)

FINALISTS = 4

LEAST_ROUNDS = 3  # Played even where the allowance is spent.
ENOUGH_ROUNDS = 7  # From here on, the rounds end once every interval is tight.
MOST_ROUNDS = 21
_TIGHT = 0.01  # Half of a tight interval, as a part of the median.

# An entrant whose launch is shorter than this is cheap to time, and never leaves early.
_COSTLY_NS = 20e6
# A costly entrant leaves at once at this multiple of the best time, and after the least rounds at this one.
_FAR_SLOWER = 10
_CLEARLY_SLOWER = 1.5

# A challenger unseats a previous winner with a time ratio under the first, or under the second in most rounds.
_CLEAR_WIN_RATIO = 0.9
_NARROW_WIN_RATIO = 0.995
_MOST_OF_THE_ROUNDS = 0.75


def run_rounds(
    entrants: Sequence[Entrant],
    measure: Callable[[Entrant], Outcome],
    allowance_s: float,
    seed: int,
    clock: Callable[[], float] = time.monotonic,
    announce: Callable[[Sequence[Entrant]], None] = lambda entrants: None,
    least_rounds: int = LEAST_ROUNDS,
) -> dict[Entrant, Outcome]:
    """Return each entrant's outcome over shuffled rounds: its first failure, or else one sample for each round.

    `announce` is told each round's order before it begins. The `least_rounds` are played whatever they take.
    """
    rng = random.Random(seed)
    start = clock()
    turns: dict[Entrant, list[Outcome]] = {entrant: [] for entrant in entrants}
    playing = list(turns)

    for number in range(1, MOST_ROUNDS + 1):
        rng.shuffle(playing)
        announce(playing)
        for entrant in playing:
            turns[entrant].append(measure(entrant))

        standings = {entrant: _merge(turns[entrant]) for entrant in playing if turns[entrant][-1].ok}
        playing = _worth_timing(standings, _FAR_SLOWER)
        rivals = _worth_timing(standings, _CLEARLY_SLOWER)

        if number < least_rounds:
            least_rounds_s = (clock() - start) * least_rounds / number
            if least_rounds_s > allowance_s:
                playing = rivals
            continue

        if not playing or clock() - start >= allowance_s:
            break
        playing = rivals
        if number >= ENOUGH_ROUNDS and all(_is_tight(standings[entrant]) for entrant in playing):
            break

    return {entrant: _merge(outcomes) for entrant, outcomes in turns.items()}


def choose_winner(outcomes: Mapping[Candidate, Outcome], incumbents: Sequence[Candidate]) -> Candidate | None:
    """Return the fastest that passed, unless it only ties with a previous winner."""
    passed = [entrant for entrant, outcome in outcomes.items() if outcome.ok]
    if not passed:
        return None
    passed.sort(key=lambda entrant: outcomes[entrant].median_ns)

    fastest = passed[0]
    holder = next((entrant for entrant in passed if entrant in incumbents), None)
    if holder is None or _beats(outcomes[fastest], outcomes[holder]):
        return fastest
    return holder


def _worth_timing(standings: Mapping[Entrant, Outcome], slower: float) -> list[Entrant]:
    """Return the entrants that are cheap to time, or had a turn of less than `slower` times the best median."""
    best_ns = min((outcome.median_ns for outcome in standings.values()), default=0)
    limit_ns = max(slower * best_ns, _COSTLY_NS)
    return [entrant for entrant, outcome in standings.items() if min(outcome.samples_ns) < limit_ns]


def _beats(challenger: Outcome, holder: Outcome) -> bool:
    """Compare two outcomes round by round, since a machine's slow spells hit both."""
    ratios = [ours / theirs for ours, theirs in zip(challenger.samples_ns, holder.samples_ns, strict=False)]
    median_ratio = statistics.median(ratios)
    share_won = sum(ratio < 1 for ratio in ratios) / len(ratios)
    return median_ratio < _CLEAR_WIN_RATIO or (median_ratio < _NARROW_WIN_RATIO and share_won >= _MOST_OF_THE_ROUNDS)


def _is_tight(outcome: Outcome) -> bool:
    low, high = interval(outcome.samples_ns)
    return high - low <= 2 * _TIGHT * outcome.median_ns


def _merge(turns: Sequence[Outcome]) -> Outcome:
    """Return an entrant's turns as one outcome, with a sample for each. Only the last turn can be a failure."""
    spent_s: Counter[str] = Counter()
    for turn in turns:
        spent_s.update(turn.spent_s)
    if not turns[-1].ok:
        return dataclasses.replace(turns[-1], spent_s=dict(spent_s))

    stages_ns = {}
    for stage in turns[0].stages_ns:
        stages_ns[stage] = statistics.median(turn.stages_ns[stage] for turn in turns)
    measurements = {}
    for name in turns[0].measurements:
        measurements[name] = statistics.median(turn.measurements[name] for turn in turns if name in turn.measurements)

    return Outcome(
        "ok",
        samples_ns=tuple(turn.median_ns for turn in turns),
        error=max(turn.error or 0.0 for turn in turns),
        stages_ns=stages_ns,
        spent_s=dict(spent_s),
        measurements=measurements,
    )

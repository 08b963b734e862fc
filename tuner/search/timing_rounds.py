"""Confirming the finalists. The minimum of a noisy search is biased low, so they are timed afresh, side by side."""

import dataclasses
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from tuner.core import Candidate, Outcome, interval

FINALISTS = 4
LEAST_ROUNDS = 3
ENOUGH_ROUNDS = 7
MOST_ROUNDS = 21
_TIGHT = 0.01
# A clear loser whose launch takes longer than this leaves after the least rounds, and a far slower one at once.
_COSTLY_NS = 20e6
_FAR_SLOWER = 10


def run_rounds(
    entrants: Sequence[Candidate],
    measure: Callable[[Candidate], Outcome],
    allowance_s: float,
    seed: int,
    clock: Callable[[], float] = time.monotonic,
    announce: Callable[[Sequence[Candidate]], None] = lambda entrants: None,
) -> dict[Candidate, Outcome]:
    """Return each entrant's outcome over shuffled rounds: its first failure, or else one sample for each round.

    `announce` is told each round's order before it begins.
    """
    rng, start = random.Random(seed), clock()
    turns: dict[Candidate, list[Outcome]] = {entrant: [] for entrant in entrants}
    playing = list(turns)
    for number in range(1, MOST_ROUNDS + 1):
        rng.shuffle(playing)
        announce(playing)
        for entrant in playing:
            turns[entrant].append(measure(entrant))
        standings = {entrant: _merge(turns[entrant]) for entrant in playing if turns[entrant][-1].ok}
        playing = list(standings)
        best_ns = min((outcome.median_ns for outcome in standings.values()), default=0)
        playing = [e for e in playing if min(standings[e].samples_ns) < max(_FAR_SLOWER * best_ns, _COSTLY_NS)]
        rivals = [e for e in playing if min(standings[e].samples_ns) < max(1.5 * best_ns, _COSTLY_NS)]
        if number < LEAST_ROUNDS:
            # A costly loser has no more turns where the least rounds would not fit in the allowance.
            playing = rivals if (clock() - start) * LEAST_ROUNDS / number > allowance_s else playing
            continue
        if not playing or clock() - start >= allowance_s:
            break
        playing = rivals
        if number >= ENOUGH_ROUNDS and all(_is_tight(standings[entrant]) for entrant in playing):
            break
    return {entrant: _merge(outcomes) for entrant, outcomes in turns.items()}


def choose_winner(outcomes: Mapping[Candidate, Outcome], incumbents: Sequence[Candidate]) -> Candidate | None:
    """Return the fastest that passed, unless it only ties with a previous winner."""
    passed = sorted((entrant for entrant in outcomes if outcomes[entrant].ok), key=lambda e: outcomes[e].median_ns)
    holder = next((entrant for entrant in passed if entrant in incumbents), None)
    if holder is not None and not _beats(outcomes[passed[0]], outcomes[holder]):
        return holder
    return passed[0] if passed else None


def _beats(challenger: Outcome, holder: Outcome) -> bool:
    """Rounds are compared in pairs, since a machine's slow spells hit both."""
    ratios = [ours / theirs for ours, theirs in zip(challenger.samples_ns, holder.samples_ns, strict=False)]
    ratio, won = statistics.median(ratios), sum(ratio < 1 for ratio in ratios) / len(ratios)
    return ratio < 0.9 or (ratio < 0.995 and won >= 0.75)


def _is_tight(outcome: Outcome) -> bool:
    low, high = interval(outcome.samples_ns)
    return high - low <= 2 * _TIGHT * outcome.median_ns


def _merge(turns: Sequence[Outcome]) -> Outcome:
    spent: Counter[str] = Counter()
    for turn in turns:
        spent.update(turn.spent_s)
    if not turns[-1].ok:
        return dataclasses.replace(turns[-1], spent_s=dict(spent))
    return Outcome(
        "ok",
        tuple(turn.median_ns for turn in turns),
        max(turn.error or 0.0 for turn in turns),
        stages_ns={stage: statistics.median(turn.stages_ns[stage] for turn in turns) for stage in turns[0].stages_ns},
        spent_s=dict(spent),
        measurements={
            name: statistics.median(turn.measurements[name] for turn in turns if name in turn.measurements)
            for name in turns[0].measurements
        },
    )

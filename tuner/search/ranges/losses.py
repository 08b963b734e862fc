"""Estimating each config's loss at any size from its times at a few, and finding the times that are in doubt.

The logarithm of a config's slowness is taken to wander with that of the size, as Brownian motion does. Its expected
value is then linear between two probes, and its variance grows with the distance from them.
"""

import math
import statistics
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np

from tuner.search.ranges.sizes import Size
from tuner.search.samplers.surrogate import Floats

Entrant = TypeVar("Entrant", bound=Hashable)

# Over one doubling of the size, a slowness may well fall by the first part. A choice allows for a rise by the second.
_HOPE = 0.15
_CAUTION = 0.06
# That of good configs changes by about this part, which a size's noise is weighed against.
_WANDER = 0.1
# A config is worth timing where it may come within this part of the best, since few configs must serve many sizes.
_NEAR = 0.03
# The contenders of a probe are so many of its fastest, up to this multiple of its best time.
_CONTENDERS = 8
_CONTENDING = 1.25
# Each pass of a median polish about halves what is left of its error.
_POLISHES = 10
# One turn that is far off moves no median, so its logarithm counts as no more noise than this.
_MOST_RESIDUAL = 0.5


class LossModel(Generic[Entrant]):
    """What the times that were measured say of all sizes.

    Args:
        times_ns: By size, the times of the configs that passed.
        noise: The standard error of a size's times, as a part of them. The noisier, the more its neighbours count.
    """

    def __init__(
        self, times_ns: Mapping[Size, Mapping[Entrant, float]], noise: Mapping[Size, float] | None = None
    ) -> None:
        self._noise = noise or {}
        self.times_ns = {size: times for size, times in times_ns.items() if times}
        self._log_slowness: dict[Entrant, dict[Size, float]] = {}
        for size, times in self.times_ns.items():
            best_ns = min(times.values())
            for entrant, time_ns in times.items():
                self._log_slowness.setdefault(entrant, {})[size] = math.log(time_ns / best_ns)

    def knows(self, entrant: Entrant) -> bool:
        return entrant in self._log_slowness

    @property
    def entrants(self) -> list[Entrant]:
        return list(self._log_slowness)

    def contenders(self) -> list[Entrant]:
        """Return the configs that are among the fastest at some size, or that were timed at most sizes."""
        found = []
        for times in self.times_ns.values():
            fastest = sorted(times, key=times.__getitem__)[:_CONTENDERS]
            found += [each for each in fastest if times[each] <= _CONTENDING * times[fastest[0]]]
        found += [each for each, known in self._log_slowness.items() if 2 * len(known) > len(self.times_ns) > 1]
        return list(dict.fromkeys(found))

    def losses(self, entrant: Entrant, places: Floats, is_cautious: bool = True) -> Floats:
        """Return a config's loss at some places, each of which is a size's logarithms to base 2.

        A cautious one errs on the slow side where the config was not timed, so that a choice prefers what is known.
        """
        mean, deviation = self._estimate(entrant, places)
        return np.expm1(np.maximum(0, mean) + (_CAUTION * deviation if is_cautious else 0))

    def loss_at(self, entrant: Entrant, size: Size) -> float:
        return float(self.losses(entrant, np.log2([size]))[0])

    def doubts(self, size: Size, kept: Sequence[Entrant], is_legal: Callable[[Entrant], bool]) -> list[Entrant]:
        """Return the contenders without a time at a size that may beat the `kept` there, the likeliest first."""
        known = self.times_ns.get(size, {})
        served = [self._log_slowness[each][size] for each in kept if each in known]
        to_beat = min(served, default=math.inf if not known else 0.0) + _NEAR

        hopes = {}
        for entrant in self.contenders():
            if entrant not in known:
                mean, deviation = self._estimate(entrant, np.log2([size]))
                hopes[entrant] = float(mean[0] - _HOPE * deviation[0])
        return [each for each in sorted(hopes, key=hopes.__getitem__) if hopes[each] < to_beat and is_legal(each)]

    def _estimate(self, entrant: Entrant, places: Floats) -> tuple[Floats, Floats]:
        """Return the expected logarithm of a config's slowness, and its deviation in units of one doubling's.

        That is ordinary kriging, with a variogram that is linear in the distance, and a nugget for noise.
        """
        known = self._log_slowness[entrant]
        probes = np.log2(list(known))
        count = len(probes)

        system = np.ones((count + 1, count + 1))
        nuggets = [(self._noise.get(size, 0.0) / _WANDER) ** 2 for size in known]
        system[:count, :count] = _distances(probes, probes) / 2 - np.diag(nuggets)
        system[count, count] = 0
        wanted = np.vstack([_distances(probes, places) / 2, np.ones(len(places))])
        shares = np.linalg.lstsq(system, wanted, rcond=None)[0]

        mean = np.array(list(known.values())) @ shares[:count]
        variance = (shares * wanted).sum(axis=0)
        return mean, np.sqrt(np.maximum(0, variance))


def side_by_side_times(rounds: Sequence[Mapping[Entrant, float]]) -> dict[Entrant, float]:
    """Return each config's time from rounds, in each of which some of them had a turn.

    A machine's slow spell hits a whole round. So each turn is taken as its config's time multiplied by its round's
    pace, and the two are found from each other in turn (Tukey's median polish).
    """
    entrants = dict.fromkeys(entrant for turns in rounds for entrant in turns)
    paces = [1.0] * len(rounds)
    times_ns: dict[Entrant, float] = {}
    for _ in range(_POLISHES):
        for entrant in entrants:
            paced = zip(rounds, paces, strict=True)
            times_ns[entrant] = _median(turns[entrant] / pace for turns, pace in paced if entrant in turns)
        paces = [_median(time_ns / times_ns[entrant] for entrant, time_ns in turns.items()) for turns in rounds]

    usual_pace = _median(paces)
    return {entrant: usual_pace * time_ns for entrant, time_ns in times_ns.items()}


def noise_of(rounds: Sequence[Mapping[Entrant, float]], times_ns: Mapping[Entrant, float]) -> float:
    """Return the standard error of the times that came from some rounds, as a part of them."""
    squares = 0.0
    freedom = 1 - len(times_ns)
    for turns in rounds:
        ratios = np.log([time_ns / times_ns[entrant] for entrant, time_ns in turns.items()])
        residuals = np.clip(ratios - np.median(ratios), -_MOST_RESIDUAL, _MOST_RESIDUAL)
        squares += float(np.sum(residuals**2))
        freedom += len(turns) - 1

    turns_each = sum(map(len, rounds)) / max(1, len(times_ns))
    return math.sqrt(squares / freedom / turns_each) if rounds and freedom > 0 else 0.0


def with_confirmed(searched: Mapping[Entrant, float], confirmed: Mapping[Entrant, float]) -> dict[Entrant, float]:
    """Return one size's times, with those that were taken side by side in the place of the search's.

    The others are scaled as the confirmed ones have moved. None of them passes the best, whose time is the surer one.
    """
    if not confirmed:
        return dict(searched)
    drift = _median(confirmed[each] / searched[each] for each in confirmed if each in searched)
    best_ns = min(confirmed.values())
    return {each: max(best_ns, drift * time_ns) for each, time_ns in searched.items()} | dict(confirmed)


def _median(ratios: Iterable[float]) -> float:
    return statistics.median(list(ratios) or [1.0])


def _distances(rows: Floats, columns: Floats) -> Floats:
    return np.asarray(np.linalg.norm(rows[:, None] - columns[None], axis=2))

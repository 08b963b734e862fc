"""What a range's confirmation times and chooses, on made-up devices with waves of work-groups and with noise."""

import math
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

from tuner import Range
from tuner.core import Candidate, Outcome
from tuner.runtime.trials.stopwatch import Stopwatch
from tuner.search.ranges.sizes import probe_sizes, small_probe_sizes
from tuner.tuning.ranged.serving import Serving
from tuner.tuning.ranged.settling import Settling

TRIAL_S = 0.04


class MadeUpTrials:
    """A range's trials after a search that has timed every config at every probe. `curves` gives their true times."""

    def __init__(self, whole, curves, noise, seed, search_s=12.0):
        self.curves = curves
        self.ranges = [whole]
        self.steps = [1]
        self.problem = SimpleNamespace(max_configs=4, is_built_in=True)
        self.runner = SimpleNamespace(device=None, stopwatch=Stopwatch())
        self.settings = SimpleNamespace(seed=0)
        self.confirmed = defaultdict(list)  # By size, the config of each trial.

        self._noise = noise
        self._rng = np.random.default_rng(seed)
        self._search_s = search_s
        self.probes = {size: self.open(size) for size in (*probe_sizes([whole]), *small_probe_sizes([whole]))}
        self._searched_ns = {size: {each: self._turn_ns(each, size) for each in curves} for size in self.probes}

    @property
    def confirmed_count(self):
        return sum(map(len, self.confirmed.values()))

    def open(self, size):
        def compare(entrants, *_):
            self.confirmed[size] += entrants
            samples_ns = {each: tuple(self._turn_ns(each, size) for _ in range(3)) for each in entrants}
            return {each: Outcome("ok", samples_ns[each], spent_s={"timing": TRIAL_S}) for each in entrants}

        return SimpleNamespace(
            bound=SimpleNamespace(fits=lambda candidate: True, default=next(iter(self.curves))),
            log=SimpleNamespace(tuning_id=1, record=lambda *_: None),
            evaluator=SimpleNamespace(compare=compare),
        )

    def search_times_ns(self):
        return self._searched_ns

    def search_s(self):
        return self._search_s

    def failures(self):
        return {}

    def failed_at(self, candidate):
        return []

    def passed_at(self, candidate):
        return list(self.probes)

    def _turn_ns(self, candidate, size):
        return self.curves[candidate](*size) * self._rng.lognormal(0, self._noise)


class WithoutRules(Serving):
    _has_rules = False

    def is_legal(self, candidate, size):
        return True


class WithoutChecks(Settling):
    def _vet(self, candidate):
        return True

    def _check_pieces(self, service):
        return True


def scores(trials):
    """Settle a range, and return the best time over the served one at many log-uniform sizes."""
    service = WithoutChecks(trials, WithoutRules(trials), lambda *_: None, math.inf).run()
    sizes = np.geomspace(1, trials.ranges[0].high, 300).round().astype(int).tolist()
    best_ns = [min(curve(size) for curve in trials.curves.values()) for size in sizes]
    return np.array(best_ns) / [trials.curves[service.config_at((size,))](size) for size in sizes]


def waves(fixed_ns, wave_ns, wave_rows, row_ns=0):
    return lambda rows: fixed_ns + wave_ns * math.ceil(rows / wave_rows) + row_ns * rows


def product_curves(wave_rows):
    """Return the times of a product. `thin` wins before its second wave, and loses far to SPLIT=4 just after."""
    curves = {
        Candidate("blocked", {"SPLIT": 1}): waves(23_000, 0, 1, row_ns=38),
        Candidate("blocked", {"SPLIT": 4}): waves(6_500, 12_000, wave_rows * 4 // 3, row_ns=25),
        Candidate("thin", {"ROWS": 4}): waves(8_000, 0, 1, row_ns=150),
    }
    for sibling in range(10):
        curves[Candidate("thin", {"ROWS": 8, "KB": sibling})] = waves(9_000 + 50 * sibling, 12_000, wave_rows)
    return curves


def tied_curves():
    """Return the times of a sum, whose configs all take as long as their launches do, but for the largest sizes."""
    return {Candidate("sum", {"RUN": run}): waves(21_000, 0, 1, row_ns=0.0005 + 0.00003 * run) for run in range(24)}


@pytest.mark.parametrize("wave_rows", [128, 192, 256])
def test_no_size_is_left_on_a_step_between_the_probes(wave_rows):
    found = scores(MadeUpTrials(Range(1, 4096), product_curves(wave_rows), 0.02, seed=1))
    assert found.min() >= 0.8
    assert np.exp(np.log(found).mean()) >= 0.97


def test_noisy_ties_are_not_confirmed_again_and_again():
    trials = MadeUpTrials(Range(1, 1 << 24), tied_curves(), 0.04, seed=0, search_s=1000)
    assert scores(trials).min() >= 0.85
    assert trials.confirmed_count <= 200


def test_the_confirmations_time_follows_the_searchs():
    steep = {Candidate("sum", {"RUN": run}): waves(1000 * run, 0, 1, row_ns=1 / run) for run in range(1, 9)}
    brief, long = (MadeUpTrials(Range(1, 1 << 24), steep, 0.02, 0, search_s) for search_s in (5, 1000))
    assert scores(brief).min() >= 0.8
    scores(long)

    beyond_probes = sum(len(own) for size, own in brief.confirmed.items() if size not in brief.probes)
    assert 0 < beyond_probes * TRIAL_S <= 5
    assert len(long.confirmed) > len(brief.confirmed)

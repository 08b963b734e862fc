"""Settling a range's configs and thresholds. Each step can change the choice, which then starts again.

choose -> time them side by side -> time the thresholds -> vet each config -> check each piece -> settled
  ^          | a config is new         | a time is new        | one fails        | one fails
  +----------+-------------------------+----------------------+------------------+
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tuner.core import Candidate
from tuner.runtime.protocol.sampling import Sampling
from tuner.search.ranges.sizes import (
    Box,
    Size,
    awkward_sizes,
    box_of,
    ends_of,
    octaves_between,
    telling_sizes,
    tiles_of,
)
from tuner.tuning.measuring.trial_data import SEARCH_DATA_SEED
from tuner.tuning.ranged.confirming import RangeConfirmation
from tuner.tuning.ranged.searching import Report
from tuner.tuning.ranged.serving import Service, Serving
from tuner.tuning.ranged.trials import RangeTrials
from tuner.tuning.recording.recorded_call import AT_AN_END
from tuner.tuning.winners.hidden_faults import find_hidden_faults

# A check takes one sample, since any time loses to this one.
_CHECK = Sampling(best_ns=0)
# After so many confirmations, the choice is among the configs that have had one.
_MOST_CONFIRMATIONS = 3
# Before that, a config without one must promise to lower the mean loss by this much. Less is a tie.
_LEAST_STAKE = 0.01
# The thresholds are timed up to so often, since each time may move them.
_MOST_THRESHOLD_SWEEPS = 2
# Where sanitizing was asked for and Oclgrind cannot run so many configs, it will not run the others.
_MOST_REFUSALS = 3


class _Check(NamedTuple):
    size: Size
    candidate: Candidate
    is_end: bool = False


class Settling:
    """The choice of one range's configs, from what its search has measured.

    Attributes:
        confirmation: The times that were taken side by side.
        notes: What an entry says of each vetted config's hidden faults.
    """

    def __init__(self, trials: RangeTrials, serving: Serving, report: Report, deadline: float) -> None:
        self._trials = trials
        self._serving = serving
        self._report = report
        self._whole = box_of(trials.ranges)

        self.confirmation = RangeConfirmation(trials, serving, report, deadline)
        self.notes: dict[Candidate, Mapping[str, Any]] = {}
        self._finalists: list[Candidate] = []
        self._passed: set[_Check] = set()
        self._confirmations = 0
        self._threshold_sweeps = 0
        self._refusals = 0

    def run(self) -> Service | None:
        """Return a choice whose configs have passed every check and were timed side by side, or None without any."""
        while (service := self._choose()) and self._refusals < _MOST_REFUSALS:
            if self._time_further(service):
                continue
            has_passed = all(map(self._vet, service.configs)) and self._check_pieces(service)
            if has_passed and self.confirmation.time_pieces(service):
                return service
        return None

    def paths_of(self, candidate: Candidate, box: Box) -> list[list[str]]:
        """Return the conditions that a settled piece needs in the place of its rules. Most need none."""
        paths = self._serving.paths.get((candidate, box), [])
        return paths if all(paths) else []

    def _choose(self) -> Service | None:
        model = self.confirmation.model()
        distrusted = self._serving.distrusted()
        finalists = [each for each in self._finalists if each not in distrusted and model.knows(each)]
        service = self._serving.choose(model, dict.fromkeys([*finalists, *model.contenders()]))

        if service is None or set(service.configs) <= set(finalists):
            return service

        among_finalists = self._serving.choose(model, finalists)
        if among_finalists is None or among_finalists.gaps != service.gaps:
            return service
        may_go_on = self._confirmations < _MOST_CONFIRMATIONS and not self.confirmation.is_spent
        return service if may_go_on and among_finalists.cost - service.cost >= _LEAST_STAKE else among_finalists

    def _time_further(self, service: Service) -> bool:
        """Take the times that a choice still lacks, and say whether it must be made again."""
        if not set(service.configs) <= set(self._finalists):
            self._confirmations += 1
            self._finalists = list(dict.fromkeys([*self._finalists, *service.configs]))
            self.confirmation.time_range(service)
            return True

        self._threshold_sweeps += 1
        return self._threshold_sweeps <= _MOST_THRESHOLD_SWEEPS and self.confirmation.time_thresholds(service)

    def _vet(self, candidate: Candidate) -> bool:
        """Check a config at the small sizes where faults show best, and at one for hidden faults. Say if it passes."""
        if candidate in self.notes:
            return True
        tiles = self._tiles_of(candidate)
        sizes = self._serving.legal_near(candidate, telling_sizes(self._trials.ranges, tiles), self._whole)
        if not self._make_checks(_Check(size, candidate) for size in sizes):
            return False

        # The simulator gets the size that is nearest to a few work-groups, of which the last is partly empty.
        few_groups = tuple(2 * max(tiles, default=1) + 1 for _ in self._whole)
        passed = self._trials.passed_at(candidate)
        sized = self._trials.open(min(passed, key=lambda size: octaves_between(size, few_groups)))
        assert sized

        def announce(activity: str) -> None:
            self._report(sized, activity, 1.0)

        sanitize = self._trials.settings.sanitize
        failure, notes = find_hidden_faults(candidate, sized.evaluator, SEARCH_DATA_SEED, sanitize, announce)
        if failure:
            sized.log.record("check", candidate, failure)
            self._refusals += "unsimulated" in failure.evidence
            return False
        self.notes[candidate] = notes
        return True

    def _check_pieces(self, service: Service) -> bool:
        """Check each piece's config at both its ends and at awkward sizes inside. Say whether all pass."""
        checks = []
        for box, candidate in service.pieces.items():
            if not self._serving.holds_throughout(candidate, box):
                return False
            ends = self._serving.legal_near(candidate, ends_of(box), box)
            awkward = awkward_sizes(box, self._trials.steps, self._tiles_of(candidate))
            checks += [_Check(size, candidate, is_end=True) for size in ends]
            checks += [_Check(size, candidate) for size in self._serving.legal_near(candidate, awkward, box)]
        return self._make_checks(checks)

    def _make_checks(self, checks: Iterable[_Check]) -> bool:
        """Make the checks that are still open, the smallest size first. Stop at the first failure.

        An end has a check of its own even where it has a verdict, since that keeps a call's arrays for `tuner verify`.
        """
        for check in sorted(checks, key=lambda each: (math.prod(each.size), each.size)):
            size, candidate, is_end = check
            if check in self._passed or (not is_end and self._trials.verdict(candidate, size)):
                continue
            if (sized := self._serving.open_for(candidate, size)) is None:
                return False

            self._report(sized, "checking", 1.0)
            outcome = sized.evaluator.measure(candidate, _CHECK, SEARCH_DATA_SEED)
            if is_end and outcome.ok:
                outcome = dataclasses.replace(outcome, evidence={**outcome.evidence, AT_AN_END: True})
            sized.log.record("check", candidate, sized.evaluator.with_metrics(candidate, outcome))
            if not outcome.ok:
                return False
            self._passed.add(check)
        return True

    def _tiles_of(self, candidate: Candidate) -> list[int]:
        """Infer a config's tiles from its parameters, and from the work-groups of its plan."""
        numbers = [value for value in candidate.config.values() if type(value) is int]
        bounds = (sized.bound for sized in self._trials.probes.values() if sized.bound.fits(candidate))
        if bound := next(bounds, None):
            extents = {extent for launch in bound.plan(candidate).launches for extent in launch.local_size or ()}
            numbers += extents.difference(numbers)
        return tiles_of(numbers)

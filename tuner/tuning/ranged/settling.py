"""Settling a range's configs and thresholds. Each step can change the choice, which then starts again.

choose -> vet each config -> time them side by side -> check each piece -> settled
  ^          | one fails         | always                 | one fails
  +----------+-------------------+------------------------+
"""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tuner.core import Candidate, Outcome
from tuner.runtime.protocol.sampling import LONG_NS, Sampling
from tuner.search.ranges.losses import LossModel, with_confirmed
from tuner.search.ranges.sizes import (
    Box,
    Size,
    awkward_sizes,
    box_of,
    ends_of,
    is_at_most,
    is_inside,
    middle_of,
    octaves_between,
    rounder_sizes,
    telling_sizes,
    tiles_of,
)
from tuner.tuning.measuring.trial_data import SEARCH_DATA_SEED
from tuner.tuning.ranged.searching import SEARCH_PROGRESS, Report
from tuner.tuning.ranged.serving import Service, Serving
from tuner.tuning.ranged.trials import RangeTrials, SizedProblem, passing_times_ns
from tuner.tuning.winners.hidden_faults import find_hidden_faults

# A check takes one sample, since any time loses to this one.
_CHECK = Sampling(best_ns=0)
# Beyond the least rounds, a size's confirmation goes on for so long.
_ROUNDS_S = 0.35
# Beside the chosen configs, so many rivals are timed at a size: those with the least loss there, up to the second.
_RIVALS = 3
_RIVAL_LOSS = 0.3
# So many rivals go on to the next size, where they took under the second part of the chosen configs' time.
_CHALLENGERS = 2
_CLEAR_WIN_RATIO = 0.98
# A chosen config is not timed at a size where its launch would be long, and its loss is expected to pass this.
_HOPELESS_LOSS = 3.0
# After so many confirmations, the choice is among the configs that have had one.
_MOST_CONFIRMATIONS = 2
# A threshold gets a confirmation of its own where the nearest is more than so many doublings away.
_THRESHOLD_OCTAVES = 0.5
_MOST_THRESHOLDS = 4
# Where sanitizing was asked for and Oclgrind cannot run so many configs, it will not run the others.
_MOST_REFUSALS = 3


class Settling:
    """The choice of one range's configs, from what its search has measured.

    Attributes:
        confirmed: By size, the outcomes of the configs that were last timed side by side there.
        notes: What an entry says of each vetted config's hidden faults.
    """

    def __init__(self, trials: RangeTrials, serving: Serving, report: Report, deadline: float) -> None:
        self._trials = trials
        self._serving = serving
        self._report = report
        self._deadline = deadline
        self._whole = box_of(trials.ranges)

        self.confirmed: dict[Size, dict[Candidate, Outcome]] = {}
        self.notes: dict[Candidate, Mapping[str, Any]] = {}
        self._finalists: list[Candidate] = []
        self._confirmations = 0
        self._has_timed_thresholds = False
        self._refusals = 0

    def run(self) -> Service | None:
        """Return a choice whose configs have passed every check and were timed side by side, or None without any."""
        while (service := self._choose()) and self._refusals < _MOST_REFUSALS:
            if not all(self._vet(candidate) for candidate in service.configs):
                continue
            if not set(service.configs) <= set(self._finalists):
                self._confirm(service)
            elif not self._has_timed_thresholds:
                self._time_thresholds(service)
            elif self._check_pieces(service) and self._time_pieces(service):
                return service
        return None

    def model(self) -> LossModel[Candidate]:
        """Return the model of all times, with the confirmed ones in the place of the search's."""
        searched = self._trials.search_times_ns()
        times_ns = {}
        for size in searched.keys() | self.confirmed.keys():
            confirmed = passing_times_ns(self.confirmed.get(size, {}).items())
            times_ns[size] = with_confirmed(searched.get(size, {}), confirmed)
        return self._serving.model_of(dict(sorted(times_ns.items())))

    def timed_size(self, box: Box, candidate: Candidate) -> Size | None:
        """Return the size nearest to a piece's middle at which its config was confirmed, if there is one."""
        middle = middle_of(box, self._trials.steps)
        sizes = [size for size, own in self.confirmed.items() if is_inside(size, box) and candidate in own]
        return min(sizes, key=lambda size: octaves_between(size, middle), default=None)

    def _choose(self) -> Service | None:
        model = self.model()
        distrusted = self._serving.distrusted()
        finalists = [each for each in self._finalists if each not in distrusted and model.knows(each)]
        service = self._serving.choose(model, dict.fromkeys([*finalists, *model.contenders()]))

        is_time_to_end = self._confirmations >= _MOST_CONFIRMATIONS or time.monotonic() > self._deadline
        if service and is_time_to_end:
            among_finalists = self._serving.choose(model, finalists)
            if among_finalists and among_finalists.gaps == service.gaps:
                return among_finalists
        return service

    # Checks.

    def _vet(self, candidate: Candidate) -> bool:
        """Check a config at the small sizes where faults show best, and at one for hidden faults. Say if it passes."""
        if candidate in self.notes:
            return True
        tiles = self._tiles_of(candidate)
        sizes = self._legal_near(candidate, telling_sizes(self._trials.ranges, tiles), self._whole)
        if not self._check({size: [candidate] for size in sizes}):
            return False

        # The simulator gets the size that is nearest to a few work-groups, of which the last is partly empty.
        few_groups = tuple(2 * max(tiles, default=1) + 1 for _ in self._whole)
        passed = self._trials.passed_at(candidate)
        sized = self._trials.open(min(passed, key=lambda size: octaves_between(size, few_groups)))
        assert sized

        def announce(activity: str) -> None:
            self._report(sized, activity, SEARCH_PROGRESS)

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
        wanted: dict[Size, list[Candidate]] = defaultdict(list)
        for box, candidate in service.pieces.items():
            if not self._serving.holds_throughout(candidate, box):
                return False
            awkward = awkward_sizes(box, self._trials.steps, self._tiles_of(candidate))
            for size in self._legal_near(candidate, [*ends_of(box), *awkward], box):
                wanted[size].append(candidate)
        return self._check(wanted)

    def _check(self, wanted: Mapping[Size, Sequence[Candidate]]) -> bool:
        """Check configs at the sizes where they have no verdict yet, the smallest first. Stop at the first failure."""
        for size in sorted(wanted, key=math.prod):
            for candidate in wanted[size]:
                if self._trials.verdict(candidate, size):
                    continue
                if (sized := self._open_for(candidate, size)) is None:
                    return False
                self._report(sized, "checking", 1.0 if self.confirmed else SEARCH_PROGRESS)
                outcome = sized.evaluator.measure(candidate, _CHECK, SEARCH_DATA_SEED)
                sized.log.record("check", candidate, sized.evaluator.with_metrics(candidate, outcome))
                if not outcome.ok:
                    return False
        return True

    def _open_for(self, candidate: Candidate, size: Size) -> SizedProblem | None:
        """Open a size at which a config is thought legal. Where it is not, rule that out and return None."""
        sized = self._trials.open(size)
        if sized and sized.bound.fits(candidate):
            return sized
        self._serving.rule_out(candidate, size)
        return None

    def _legal_near(self, candidate: Candidate, sizes: Iterable[Size], box: Box) -> list[Size]:
        """Return each size, or the least round one beside it in a box at which a config is legal."""
        found = []
        for size in sizes:
            rounder = rounder_sizes(size, box, self._trials.steps)
            if legal := next((each for each in rounder if self._serving.is_legal(candidate, each)), None):
                found.append(legal)
        return list(dict.fromkeys(found))

    def _tiles_of(self, candidate: Candidate) -> list[int]:
        """Infer a config's tiles from its parameters, and from the work-groups of its plan."""
        numbers = [value for value in candidate.config.values() if type(value) is int]
        bounds = (sized.bound for sized in self._trials.probes.values() if sized.bound.fits(candidate))
        if bound := next(bounds, None):
            extents = {extent for launch in bound.plan(candidate).launches for extent in launch.local_size or ()}
            numbers += extents.difference(numbers)
        return tiles_of(numbers)

    # Confirmations.

    def _confirm(self, service: Service) -> None:
        """Time the chosen configs and their rivals side by side at each probe, for as long as the time allows.

        It goes up the sizes and then down. So a rival that wins at one size, which the search's noise had hidden, is
        timed at the next for as long as it keeps winning.
        """
        model = self.model()
        self._confirmations += 1
        self._finalists = list(dict.fromkeys([*self._finalists, *service.configs]))

        upwards = sorted(model.times_ns, key=math.prod)
        for sizes in (upwards, upwards[::-1]):
            challengers: list[Candidate] = []
            for place, size in enumerate(sizes):
                entrants = self._entrants(model, service, size, challengers)
                allowance_s = (self._deadline - time.monotonic()) / (len(sizes) - place)
                if allowance_s > 0 and not set(entrants) <= self.confirmed.get(size, {}).keys():
                    self._compare(size, entrants, min(_ROUNDS_S, allowance_s / 2))
                challengers = self._challengers(service, size)

    def _challengers(self, service: Service, size: Size) -> list[Candidate]:
        """Return the configs that have clearly beaten all the chosen ones at a size, the fastest first."""
        times_ns = passing_times_ns(self.confirmed.get(size, {}).items())
        served_ns = min((times_ns[each] for each in service.configs if each in times_ns), default=0)
        faster = [each for each in times_ns if times_ns[each] < _CLEAR_WIN_RATIO * served_ns]
        return sorted(faster, key=times_ns.__getitem__)[:_CHALLENGERS]

    def _entrants(
        self, model: LossModel[Candidate], service: Service, size: Size, challengers: Sequence[Candidate]
    ) -> list[Candidate]:
        contenders = dict.fromkeys([*service.configs, *service.runners_up, *model.contenders()])
        losses = {each: model.loss_at(each, size) for each in contenders if self._may_run(each, size)}
        best_ns = min(model.times_ns[size].values())

        def is_hopeless(candidate: Candidate) -> bool:
            return losses[candidate] > _HOPELESS_LOSS and best_ns * (1 + losses[candidate]) > LONG_NS

        entrants = [each for each in service.configs if each in losses and not is_hopeless(each)]
        entrants += [each for each in challengers if self._may_run(each, size)]
        if size in self.confirmed:  # Its rivals have had their turn, and only those that won stay.
            return list(dict.fromkeys([*entrants, *self._challengers(service, size)]))

        near = sorted((each for each in losses if losses[each] <= _RIVAL_LOSS), key=losses.__getitem__)
        runners_up = [each for each in service.runners_up if each in near]
        rivals = [each for each in dict.fromkeys([*near[:2], *runners_up, *near]) if each not in entrants]
        return [*entrants, *rivals[:_RIVALS]]

    def _may_run(self, candidate: Candidate, size: Size) -> bool:
        is_too_large = any(is_at_most(failed, size) for failed in self._trials.failures().get(candidate, ()))
        return not is_too_large and self._serving.is_legal(candidate, size)

    def _time_thresholds(self, service: Service) -> None:
        """Time the configs on both sides of each threshold that lies far from any probe."""
        self._has_timed_thresholds = True
        if len(self._whole) > 1:  # A threshold is then a whole line or plane.
            return

        timed = 0
        for (_, below), (box, above) in itertools.pairwise(service.pieces.items()):
            (low, high), *_ = box
            size = middle_of(((low, min(high, low + low // 8)),), self._trials.steps)
            is_far = all(octaves_between(size, other) > _THRESHOLD_OCTAVES for other in self.confirmed)
            is_open = below != above and self._may_run(below, size) and self._may_run(above, size)
            if is_far and is_open and timed < _MOST_THRESHOLDS and time.monotonic() < self._deadline:
                self._compare(size, [below, above], _ROUNDS_S / 2)
                timed += 1

    def _time_pieces(self, service: Service) -> bool:
        """Time the config of each piece that has no confirmed size yet. Say whether that left the choice as it was."""
        failures = self._trials.failures()
        for box, candidate in service.pieces.items():
            if self.timed_size(box, candidate) is None:
                middle = middle_of(box, self._trials.steps)
                size, *_ = self._legal_near(candidate, [middle], box) or self._serving.known_legal_sizes(candidate, box)
                others = passing_times_ns(self.confirmed.get(size, {}).items())
                self._compare(size, [candidate, *others], allowance_s=0.0)
                if self.timed_size(box, candidate) is None or self._trials.failures() != failures:
                    return False
        return True

    def _compare(self, size: Size, entrants: Sequence[Candidate], allowance_s: float) -> None:
        """Time configs side by side at a size, with that size's default."""
        fitting = [candidate for candidate in entrants if self._open_for(candidate, size)]
        if not fitting:
            return
        sized = self._trials.open(size)
        assert sized
        self._report(sized, "confirming", SEARCH_PROGRESS)

        default = sized.bound.default
        if default not in fitting and self._may_run(default, size) and default not in self._serving.distrusted():
            fitting.append(default)
        outcomes = sized.evaluator.compare(
            fitting, sized.log.tuning_id, lambda: allowance_s, self._trials.settings.seed
        )
        for candidate, outcome in outcomes.items():
            sized.log.record("confirm", candidate, outcome)
        self.confirmed[size] = outcomes

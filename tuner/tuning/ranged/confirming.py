"""Timing a range's chosen configs and their rivals side by side, at the probes, between them and at the thresholds.

A size may have several comparisons. A later one has only the configs that are new there, and the fastest of the
earlier ones, which links their times.
"""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Sequence

from tuner.core import Candidate, Outcome
from tuner.runtime.protocol.sampling import LONG_NS
from tuner.search.ranges.losses import LossModel, noise_of, side_by_side_times, with_confirmed
from tuner.search.ranges.sizes import (
    Box,
    Size,
    is_inside,
    middle_of,
    octaves_between,
    sizes_beside,
    sizes_between,
    spread_order,
)
from tuner.tuning.ranged.searching import SEARCH_PROGRESS, Report
from tuner.tuning.ranged.serving import Service, Serving
from tuner.tuning.ranged.trials import RangeTrials

# Beyond the least rounds, a comparison goes on for so long. More sizes tell more than more rounds at one do.
_ROUNDS_S = 0.1
# Beside the chosen configs, a size has up to so many rivals in one comparison.
_RIVALS = 5
# A config is timed where it is expected to take at most this multiple of the time of the best chosen one.
_RIVAL_RATIO = 1.15
_CHOSEN_RATIO = 1.5
# So many rivals go on from each of the two nearest sizes, where they took under this part of the chosen configs' time.
_CHALLENGERS = 2
_CLEAR_WIN_RATIO = 0.98
# A probe has all the chosen configs, but for one whose launch would be long, and whose loss is expected to pass this.
_HOPELESS_LOSS = 3.0
# A size beside a threshold is timed where the nearest on its side is more than so many doublings away.
_THRESHOLD_OCTAVES = 0.2
_MOST_THRESHOLD_SIZES = 10


class RangeConfirmation:
    """The side-by-side times of one range. None is taken after `deadline`, but for those that its entry needs.

    Attributes:
        times_ns: By size, the times of the configs that were compared there.
        outcomes: By size, the latest outcome of each of those.
    """

    def __init__(self, trials: RangeTrials, serving: Serving, report: Report, deadline: float) -> None:
        self._trials = trials
        self._serving = serving
        self._report = report
        self._deadline = deadline

        self.times_ns: dict[Size, dict[Candidate, float]] = {}
        self.outcomes: dict[Size, dict[Candidate, Outcome]] = defaultdict(dict)
        self._rounds: dict[Size, list[dict[Candidate, float]]] = defaultdict(list)
        self._noise: dict[Size, float] = {}
        self._beside_default: dict[tuple[Size, Candidate], dict[Candidate, Outcome]] = {}

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def model(self) -> LossModel[Candidate]:
        """Return the model of all times, with the confirmed ones in the place of the search's."""
        searched = self._trials.search_times_ns()
        sizes = sorted(searched.keys() | self.times_ns.keys())
        times_ns = {size: with_confirmed(searched.get(size, {}), self.times_ns.get(size, {})) for size in sizes}
        return self._serving.model_of(times_ns, self._noise)

    def time_range(self, service: Service) -> None:
        """Time the chosen configs and their rivals, in an order that covers the range wherever the time may end.

        A second sweep takes each rival that has won at one size to the sizes next to it.
        """
        model = self.model()
        ranges = self._trials.ranges
        probes = [size for size in model.times_ns if size in self._trials.probes]
        sizes = spread_order([*probes, *sizes_between(probes, ranges)], ranges)

        for is_first_sweep in (True, False):
            for size in sizes:
                if self.is_out_of_time:
                    return
                entrants = self._challengers_near(service, size)
                if is_first_sweep:
                    entrants = self._entrants(model, service, size, entrants)
                self._add_times(size, entrants)

    def time_thresholds(self, service: Service) -> bool:
        """Time the two configs of each threshold just below it and just above. Say whether any time was new."""
        if len(self._trials.ranges) > 1:  # A threshold is then a whole line or plane.
            return False

        wanted = {}
        for (box_below, below), (box_above, above) in itertools.pairwise(service.pieces.items()):
            pair = [below, above]
            beside = sizes_beside(box_below, box_above, self._trials.steps)
            for size, box in zip(beside, (box_below, box_above), strict=True):
                is_open = below != above and all(self._serving.may_run(each, size) for each in pair)
                if is_open and not self._has_times_near(size, box, pair):
                    wanted[size] = pair

        has_timed = False
        for size in spread_order(wanted, self._trials.ranges)[:_MOST_THRESHOLD_SIZES]:
            if not self.is_out_of_time:
                has_timed |= self._add_times(size, wanted[size])
        return has_timed

    def time_pieces(self, service: Service) -> bool:
        """Time each piece's config beside the default, for its entry. Say whether that left the choice as it was."""
        failures = self._trials.failures()
        untimed = [(box, each) for box, each in service.pieces.items() if not self.beside_default(box, each)]
        wanted = [(self._size_to_report(box, candidate), candidate) for box, candidate in untimed]

        for size, candidate in wanted:
            sized = self._serving.open_for(candidate, size)
            if sized is None:
                return False
            default = sized.bound.default
            has_default = self._serving.may_run(default, size) and default not in self._serving.distrusted()
            entrants = [candidate, default] if has_default else [candidate]
            self._beside_default[size, candidate] = self._compare(size, list(dict.fromkeys(entrants)))
            if self._trials.failures() != failures:
                return False
        return True

    def beside_default(self, box: Box, candidate: Candidate) -> tuple[Size, dict[Candidate, Outcome]] | None:
        """Return the size at which `time_pieces` has timed a piece's config, and that comparison's outcomes."""
        for (size, timed), outcomes in self._beside_default.items():
            if timed == candidate and is_inside(size, box):
                return size, outcomes
        return None

    def _size_to_report(self, box: Box, candidate: Candidate) -> Size:
        """Return a size near a piece's middle: a probe, whose default is built already, where it has one."""
        middle = middle_of(box, self._trials.steps)
        probes = [size for size in self._trials.probes if candidate in self.times_ns.get(size, ())]
        sizes = [size for size in probes if is_inside(size, box)]
        sizes = sizes or self._serving.legal_near(candidate, [middle], box)
        sizes = sizes or self._serving.known_legal_sizes(candidate, box)
        return min(sizes, key=lambda size: octaves_between(size, middle))

    def _has_times_near(self, size: Size, box: Box, pair: Sequence[Candidate]) -> bool:
        timed = (other for other, times_ns in self.times_ns.items() if times_ns.keys() >= set(pair))
        return any(is_inside(other, box) and octaves_between(size, other) <= _THRESHOLD_OCTAVES for other in timed)

    def _entrants(
        self, model: LossModel[Candidate], service: Service, size: Size, challengers: Sequence[Candidate]
    ) -> list[Candidate]:
        """Return the chosen configs that matter at a size, and the rivals that may do better than they."""
        contenders = dict.fromkeys([*service.configs, *service.runners_up, *model.contenders()])
        runnable = [each for each in contenders if model.knows(each) and self._serving.may_run(each, size)]
        slowness = {each: 1 + model.loss_at(each, size) for each in runnable}
        chosen = [each for each in service.configs if each in slowness]
        served = min((slowness[each] for each in chosen), default=math.inf)

        def matters(candidate: Candidate) -> bool:
            if size not in self._trials.probes or size not in model.times_ns:
                return slowness[candidate] <= _CHOSEN_RATIO * served
            expected_ns = slowness[candidate] * min(model.times_ns[size].values())
            return slowness[candidate] <= max(served, 1 + _HOPELESS_LOSS) or expected_ns <= LONG_NS

        near = [each for each in runnable if each not in chosen and slowness[each] <= _RIVAL_RATIO * served]
        runners_up = [each for each in near if each in service.runners_up]
        # The fastest here get their turn in a size's first comparison, whether or not they suit the other sizes.
        fastest = [] if size in self.times_ns else sorted(near, key=slowness.__getitem__)[:2]

        rivals = dict.fromkeys([*challengers, *fastest, *runners_up])
        new_rivals = [each for each in rivals if each not in self.times_ns.get(size, ())]
        return [*filter(matters, chosen), *new_rivals[:_RIVALS]]

    def _challengers_near(self, service: Service, size: Size) -> list[Candidate]:
        """Return the configs that have clearly beaten all the chosen ones at the two nearest sizes."""
        others = sorted(self.times_ns.keys() - {size}, key=lambda other: (octaves_between(size, other), other))

        challengers = []
        for other in others[:2]:
            times_ns = self.times_ns[other]
            served_ns = min((times_ns[each] for each in service.configs if each in times_ns), default=0)
            faster = [each for each in times_ns if times_ns[each] < _CLEAR_WIN_RATIO * served_ns]
            challengers += sorted(faster, key=times_ns.__getitem__)[:_CHALLENGERS]
        return [each for each in challengers if self._serving.may_run(each, size)]

    def _add_times(self, size: Size, entrants: Sequence[Candidate]) -> bool:
        """Time those configs that a size has no time of, and say whether there were any."""
        distrusted = self._serving.distrusted()
        wanted = [each for each in dict.fromkeys(entrants) if each not in self.outcomes[size]]
        new = [each for each in wanted if each not in distrusted and self._serving.open_for(each, size)]
        if not new:
            return False

        known = {each: time_ns for each, time_ns in self.times_ns.get(size, {}).items() if each not in distrusted}
        fastest = sorted(known, key=known.__getitem__)[:1]
        self._compare(size, [*fastest, *new])
        return True

    def _compare(self, size: Size, entrants: Sequence[Candidate]) -> dict[Candidate, Outcome]:
        sized = self._trials.open(size)
        assert sized
        self._report(sized, "confirming", SEARCH_PROGRESS)

        def allowance_s() -> float:
            return 0.0 if self.is_out_of_time else _ROUNDS_S

        outcomes = sized.evaluator.compare(entrants, sized.log.tuning_id, allowance_s, self._trials.settings.seed)
        for candidate, outcome in outcomes.items():
            sized.log.record("confirm", candidate, outcome)
        self.outcomes[size] |= outcomes

        rounds: dict[int, dict[Candidate, float]] = defaultdict(dict)
        for candidate, outcome in outcomes.items():
            for number, sample_ns in enumerate(outcome.samples_ns if outcome.ok else ()):
                rounds[number][candidate] = sample_ns
        self._rounds[size] += rounds.values()

        times_ns = side_by_side_times(self._rounds[size])
        self._noise[size] = noise_of(self._rounds[size], times_ns)
        self.times_ns[size] = {each: time_ns for each, time_ns in times_ns.items() if self.outcomes[size][each].ok}
        return outcomes

"""Timing a range's chosen configs and their rivals side by side, at the probes, at the steps and at the thresholds.

The probes come first. All that follows them is done only where something is at stake, and shares one allowance.

A size may have several comparisons. A later one has only the configs that are new there, and the fastest of the
earlier ones, which links their times.
"""

import bisect
import dataclasses
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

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
    spread_order,
)
from tuner.search.ranges.steps import doubtful_gaps, with_shared_steps
from tuner.tuning.measuring.evaluator import TURN
from tuner.tuning.ranged.searching import SEARCH_PROGRESS, Report
from tuner.tuning.ranged.serving import Service, Serving
from tuner.tuning.ranged.trials import RangeTrials

# More sizes tell more than more samples at one do. So a comparison has the least rounds, and its turns are short.
_SHORT_TURN = dataclasses.replace(TURN, most=20, precision=0.01)
# One whose times the entry shows has whole turns, and goes on for so long.
_REPORTED_ROUNDS_S = 0.1
# After the first sweep over the probes, the allowance is this part of the search's time, and no less than the second.
_PART_OF_SEARCH = 0.7
_LEAST_ALLOWANCE_S = 3.0
# The hunt for steps leaves the rest of the allowance to the configs that it finds, and to the thresholds.
_STEPS_PART = 0.65
# Beside the chosen configs, a size has up to so many rivals in one comparison. The middle of a gap has the second
# count even where no rival has won nearby, and the third where it is on a step.
_RIVALS = 4
_MIDDLE_RIVALS = 2
_STEP_RIVALS = 8
# A size is on a step where the chosen configs take this multiple of the time that its neighbours' best suggest.
_STEP_RATIO = 1.1
# A config is timed where it is expected to take at most this multiple of the time of the best chosen one.
_RIVAL_RATIO = 1.15
_CHOSEN_RATIO = 1.3
_STEP_RIVAL_RATIO = 1.5
# So many rivals go on from each of the two nearest sizes, where they took under this part of the chosen configs' time,
# less so many standard errors.
_CHALLENGERS = 2
_CLEAR_WIN_RATIO = 0.98
_CLEAR_WIN_ERRORS = 2
# Where a threshold's two configs are within this ratio at the nearest sizes, it hardly matters where it lies.
_TIE_RATIO = 1.05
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

        self._allowance_s = max(_LEAST_ALLOWANCE_S, _PART_OF_SEARCH * trials.search_s())
        self._spent_s = 0.0
        self._trial_s: dict[Size, float] = {}  # What one config's part of a size's first comparison took.
        self._halved: set[Size] = set()  # The middles of the gaps that were tried.

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    @property
    def is_spent(self) -> bool:
        """Whether its own allowance is used up."""
        return self._spent_s >= self._allowance_s

    def model(self) -> LossModel[Candidate]:
        """Return the model of all times, with the confirmed ones in the place of the search's."""
        searched = self._trials.search_times_ns()
        sizes = sorted(searched.keys() | self.times_ns.keys())
        times_ns = {size: with_confirmed(searched.get(size, {}), self.times_ns.get(size, {})) for size in sizes}
        if len(self._trials.ranges) == 1:
            times_ns = with_shared_steps(self._serving.model_of(times_ns).times_ns)
        return self._serving.model_of(times_ns, self._noise)

    def time_range(self, service: Service) -> None:
        """Time the chosen configs and their rivals, in an order that covers the range wherever the time may end.

        Then hunt for steps. A last sweep takes each rival that has won at one size to the sizes next to it.
        """
        model = self.model()
        is_first = not self.times_ns
        sizes = spread_order(model.times_ns, self._trials.ranges)
        # Where a config that is new to the choice would serve, most is at stake.
        sizes.sort(key=lambda size: service.config_at(size) in self.times_ns.get(size, ()))

        for size in sizes:
            if self.is_out_of_time or (self.is_spent and not is_first):
                return
            rivals = [*self._challengers_near(service, size), *self._rivals(model, service, size)]
            new_rivals = [each for each in dict.fromkeys(rivals) if each not in self.times_ns.get(size, ())]
            self._add_times(size, [*self._chosen_that_matter(model, service, size), *new_rivals[:_RIVALS]])
        if is_first:
            self._spent_s = 0.0

        self._time_steps(service)
        for size in spread_order(self.times_ns, self._trials.ranges):
            if not (self.is_out_of_time or self.is_spent):
                self._add_times(size, self._challengers_near(service, size))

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
                if is_open and not self._has_times_near(size, box, pair) and not self._tie_around(size, pair):
                    wanted[size] = pair

        has_timed = False
        for size in spread_order(wanted, self._trials.ranges)[:_MOST_THRESHOLD_SIZES]:
            if not (self.is_out_of_time or self.is_spent):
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
            self._beside_default[size, candidate] = self._compare(size, list(dict.fromkeys(entrants)), is_reported=True)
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

    def _tie_around(self, size: Size, pair: Sequence[Candidate]) -> bool:
        """Say whether two configs tie at the nearest size below one at which both were timed, and at that above."""
        timed = sorted(other for other, times_ns in self.times_ns.items() if times_ns.keys() >= set(pair))
        place = bisect.bisect(timed, size)
        if place in (0, len(timed)):
            return False
        around_ns = [[self.times_ns[other][each] for each in pair] for other in timed[place - 1 : place + 1]]
        return all(max(both_ns) <= _TIE_RATIO * min(both_ns) for both_ns in around_ns)

    def _time_steps(self, service: Service) -> None:
        """Halve the gaps in which a step may hide, first those with the most at stake for their cost."""
        axis, *other_axes = self._trials.ranges
        if other_axes or axis.seen:
            return

        model = self.model()
        most_spent_s = self._spent_s + _STEPS_PART * (self._allowance_s - self._spent_s)
        while not self.is_out_of_time and self._spent_s < most_spent_s:
            served_ns = {size: time_ns for size in self.times_ns if (time_ns := self._served_ns(service, size))}
            best_ns = {size: min(self.times_ns[size].values()) for size in served_ns}
            gaps = [gap for gap in doubtful_gaps(served_ns, best_ns, axis) if gap.middle not in self._halved]
            if not gaps:
                return

            gap = max(gaps, key=lambda each: each.stake / self._trial_s[each.above])
            self._halved.add(gap.middle)
            self._time_middle(model, service, gap.middle, gap.smooth_ns(best_ns))

    def _time_middle(self, model: LossModel[Candidate], service: Service, size: Size, smooth_ns: float) -> None:
        """Time the chosen configs and a few rivals in the middle of a gap, and many where all lose to `smooth_ns`."""
        varied = self._varied_rivals(model, service, size)
        rivals = list(dict.fromkeys([*self._challengers_near(service, size), *varied[:_MIDDLE_RIVALS]]))
        self._add_times(size, [*self._chosen_that_matter(model, service, size), *rivals[:_RIVALS]])

        if min(self.times_ns.get(size, {}).values(), default=0) > _STEP_RATIO * smooth_ns:
            self._add_times(size, varied[:_STEP_RIVALS])

    def _varied_rivals(self, model: LossModel[Candidate], service: Service, size: Size) -> list[Candidate]:
        """Return a size's likeliest rivals. The kernels take turns, since the configs of one tend to step together."""
        others = [each for each in model.entrants if each not in service.configs]
        by_kernel = defaultdict(list)
        for candidate in self._within(model, service, size, others, _STEP_RIVAL_RATIO):
            by_kernel[candidate.kernel].append(candidate)
        in_turn = itertools.chain.from_iterable(itertools.zip_longest(*by_kernel.values()))
        return [each for each in in_turn if each is not None]

    def _served_ns(self, service: Service, size: Size) -> float:
        """Return the least time of the chosen configs at a size, or 0 where none was timed there."""
        times_ns = self.times_ns[size]
        return min((times_ns[each] for each in service.configs if each in times_ns), default=0)

    def _within(
        self, model: LossModel[Candidate], service: Service, size: Size, candidates: Iterable[Candidate], ratio: float
    ) -> list[Candidate]:
        """Return those that should take at most a multiple of the chosen configs' time at a size, the fastest first."""
        chosen = [each for each in service.configs if self._serving.may_run(each, size)]
        served = min((1 + model.loss_at(each, size) for each in chosen), default=math.inf)
        slowness = {each: 1 + model.loss_at(each, size) for each in candidates if model.knows(each)}
        near = [each for each in slowness if slowness[each] <= ratio * served and self._serving.may_run(each, size)]
        return sorted(near, key=slowness.__getitem__)

    def _chosen_that_matter(self, model: LossModel[Candidate], service: Service, size: Size) -> list[Candidate]:
        near = self._within(model, service, size, service.configs, _CHOSEN_RATIO)
        if size not in self._trials.probes or size not in model.times_ns:
            return near

        def matters(candidate: Candidate) -> bool:
            loss = model.loss_at(candidate, size)
            expected_ns = (1 + loss) * min(model.times_ns[size].values())
            return candidate in near or loss <= _HOPELESS_LOSS or expected_ns <= LONG_NS

        return [each for each in service.configs if self._serving.may_run(each, size) and matters(each)]

    def _rivals(self, model: LossModel[Candidate], service: Service, size: Size) -> list[Candidate]:
        """Return the configs that may do better at a size than the chosen ones, for its first comparison."""
        if size in self.times_ns:
            return []
        others = [each for each in [*service.runners_up, *model.contenders()] if each not in service.configs]
        near = self._within(model, service, size, others, _RIVAL_RATIO)
        # The two fastest here get their turn, whether or not they suit the other sizes.
        return [*near[:2], *(each for each in service.runners_up if each in near)]

    def _challengers_near(self, service: Service, size: Size) -> list[Candidate]:
        """Return the configs that have clearly beaten all the chosen ones at the two nearest sizes."""
        others = sorted(self.times_ns.keys() - {size}, key=lambda other: (octaves_between(size, other), other))

        challengers = []
        for other in others[:2]:
            times_ns = self.times_ns[other]
            ratio = _CLEAR_WIN_RATIO - _CLEAR_WIN_ERRORS * self._noise[other]
            faster = [each for each in times_ns if times_ns[each] < ratio * self._served_ns(service, other)]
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

    def _compare(
        self, size: Size, entrants: Sequence[Candidate], is_reported: bool = False
    ) -> dict[Candidate, Outcome]:
        sized = self._trials.open(size)
        assert sized
        self._report(sized, "confirming", SEARCH_PROGRESS)

        def allowance_s() -> float:
            return _REPORTED_ROUNDS_S if is_reported and not self.is_out_of_time else 0.0

        turn = TURN if is_reported else _SHORT_TURN
        outcomes = sized.evaluator.compare(entrants, sized.log.tuning_id, allowance_s, self._trials.settings.seed, turn)
        for candidate, outcome in outcomes.items():
            sized.log.record("confirm", candidate, outcome)
        self.outcomes[size] |= outcomes

        spent_s = sum(sum(outcome.spent_s.values()) for outcome in outcomes.values())
        self._spent_s += spent_s
        self._trial_s.setdefault(size, spent_s / len(outcomes))

        rounds: dict[int, dict[Candidate, float]] = defaultdict(dict)
        for candidate, outcome in outcomes.items():
            for number, sample_ns in enumerate(outcome.samples_ns if outcome.ok else ()):
                rounds[number][candidate] = sample_ns
        self._rounds[size] += rounds.values()

        times_ns = side_by_side_times(self._rounds[size])
        self._noise[size] = noise_of(self._rounds[size], times_ns)
        self.times_ns[size] = {each: time_ns for each, time_ns in times_ns.items() if self.outcomes[size][each].ok}
        return outcomes

"""The search of a range: new configs are sought at a few sizes, and the good ones are timed at the others.

    for each pass:  search at each of its anchors, guided by the other sizes' trials
                    time the contenders wherever they may change the choice
    at the end:     measure where no contender is legal

Every limit counts stored trials too, so a second run finds nothing left to do.
"""

import dataclasses
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

import threadpoolctl

from tuner.core import Candidate
from tuner.search.objectives import ObjectiveAllocator
from tuner.search.ranges.losses import LossModel
from tuner.search.ranges.sizes import (
    Size,
    anchor_sizes,
    box_of,
    is_at_most,
    octaves_between,
    probe_sizes,
    rounder_sizes,
    small_probe_sizes,
    spread_order,
)
from tuner.search.route_search import RelatedSearch
from tuner.search.time_sharing import Share
from tuner.tuning.measuring.trial_data import SEARCH_DATA_SEED
from tuner.tuning.ranged.serving import Serving
from tuner.tuning.ranged.trials import RangeTrials, SizedProblem
from tuner.tuning.searching.problem_search import ProblemSearch

Report = Callable[[SizedProblem, str, float], None]
"""What is told of the size at work, the activity, and the part of the tuning that is done."""

# Unless `trials` is given, a range tries up to this multiple of the configs that one size does.
_RANGE_TRIALS = 3
# A pass has at most so many anchors, and each gets at least so many configs.
_MOST_ANCHORS = 5
_LEAST_ANCHOR_TRIALS = 8
# The part of the new configs, and of the time, that is spent by the end of each pass.
_PASSES = (0.6, 1.0)
# An anchor's trials include the configs of other sizes, so it gets this multiple of its share of the new ones.
_WITH_KNOWN_CONFIGS = 1.4
# This part of a pass's time goes to its anchors, and the rest to the doubts.
_ANCHORS_PART = 0.75
# A probe times so many doubtful configs before the others have their turn, and so many beyond a search's in all.
_DOUBTS_AT_ONCE = 3
_MOST_DOUBTS = 14
# Where launches are shorter than this, a known config gets so many samples. A race would stop at one that was
# disturbed, which would keep a good config from all the sizes around.
_SHORT_NS = 300e3
_SHORT_SAMPLES = 7
# A search begins with the winners of so many of the nearest sizes.
_NEAREST_WINNERS = 2
# So many probes may be added where no contender is legal.
_MOST_GAP_PROBES = 6
# The part of a tuning that its progress gives to the search.
SEARCH_PROGRESS = 0.8


class RangeSearch:
    """The search of one ranged problem. `stored_guides` gives the searches of other runs that are like a size's.

    Attributes:
        anchors: The probes at which new configs are sought, in their order.
        is_cut_short: Whether the time ran out before each anchor had had a search.
    """

    def __init__(
        self,
        trials: RangeTrials,
        serving: Serving,
        stored_guides: Callable[[SizedProblem], Sequence[RelatedSearch]],
        report: Report,
    ) -> None:
        self._trials = trials
        self._serving = serving
        self._stored_guides = stored_guides
        self._report = report
        self._settings = trials.settings
        self._done = 0.0
        self.is_cut_short = False
        self.repeated_errors: list[str] = []

        self._most_configs = self._settings.trial_limit * (1 if self._settings.trials else _RANGE_TRIALS)

        first_probes = list(dict.fromkeys(filter(None, map(self._open_near, probe_sizes(trials.ranges)))))
        count = int(min(_MOST_ANCHORS, max(1, self._most_configs / _LEAST_ANCHOR_TRIALS)))
        self.anchors = anchor_sizes(first_probes, trials.ranges, len(_PASSES) * count) if first_probes else []
        for size in small_probe_sizes(trials.ranges):
            trials.open_probe(size)

        # The second pass searches between the first's anchors, and at those again where there are too few probes.
        first_pass = self.anchors[:count]
        self._anchors_by_pass = [first_pass, [*self.anchors[count:], *first_pass][: len(first_pass)]]
        self._quotas: dict[Size, float] = defaultdict(float)  # How many trials each anchor may have had by now.

    def run(self, previous: Sequence[Candidate], deadline: float) -> None:
        """Search until the budget is spent, or until `deadline`, a `time.monotonic` value.

        `previous` has the configs of an earlier entry, which each anchor tries.
        """
        began = time.monotonic()
        for (before, part), anchors in zip(itertools.pairwise((0, *_PASSES)), self._anchors_by_pass, strict=True):
            pass_deadline = began + part * (deadline - began)
            anchors_deadline = time.monotonic() + _ANCHORS_PART * (pass_deadline - time.monotonic())
            for place, size in enumerate(anchors):
                self._quotas[size] += _WITH_KNOWN_CONFIGS * (part - before) * self._most_configs / len(anchors)
                left = len(anchors) - place
                self._search_at(size, previous, part, left, (anchors_deadline - time.monotonic()) / left)
            self._settle_doubts(pass_deadline)
        self._fill_gaps(deadline)

    def is_exhausted(self) -> bool:
        """Say whether every config that is legal at an anchor has been tried at some size."""
        tried = self._trials.searched()
        for size in self.anchors:
            bound = self._trials.probes[size].bound
            allocator = ObjectiveAllocator(bound.kernels.values(), self._settings.objectives, "random", 0, [])
            if allocator.has_at_least(sum(map(bound.fits, tried)) + 1):
                return False
        return True

    def _open_near(self, wanted: Size) -> Size | None:
        """Make a probe of a size, or of the least round one beside it that has a config. Return the size."""
        for size in rounder_sizes(wanted, box_of(self._trials.ranges), self._trials.steps):
            if self._trials.open_probe(size):
                return size
        return None

    def _search_at(
        self, size: Size, previous: Sequence[Candidate], part: float, anchors_left: int, allowance_s: float
    ) -> None:
        """Search at an anchor, for its share of a pass that ends at `part` of the budget."""
        started = time.monotonic()
        if allowance_s <= 0 and self._model().times_ns:
            self.is_cut_short = self.is_cut_short or not self._trials.probes[size].log.searched
            return
        sized = self._trials.open_probe(size)
        assert sized
        # The doubts of the first pass have had trials here too.
        quota = self._quotas[size] + (0 if part == _PASSES[0] else _MOST_DOUBTS)
        if len(sized.log.searched) >= quota:
            return

        for candidate in [*self._nearest_winners(size), *previous]:
            if candidate in self._trials.searched() or self._configs_left() > 0:
                self._time(sized, candidate)

        # The later anchors keep their share of the new configs.
        new_configs = (part * self._most_configs - len(self._trials.searched())) / anchors_left
        room = min(quota - len(sized.log.searched), _WITH_KNOWN_CONFIGS * new_configs, self._configs_left())
        if room <= 0:
            return
        limit = None if room == math.inf else len(sized.log.searched) + math.ceil(room)
        settings = dataclasses.replace(self._settings, trials=limit)

        first_done = self._done
        step = SEARCH_PROGRESS / sum(map(len, self._anchors_by_pass))

        def report(done: float) -> None:
            self._done = first_done + done * step
            self._report(sized, "searching", self._done)

        # The expected values may use every core. The samplers' algebra is far slower on several than on one.
        sized.data.case(sized.bound.default, SEARCH_DATA_SEED)
        with threadpoolctl.threadpool_limits(1):
            allocator = self._allocator(sized)
            search = ProblemSearch(sized.bound, sized.data, sized.log, self._trials.runner, settings)
            search.run(allocator, started, Share(max(0.0, allowance_s)), 0.0, report)
        self.repeated_errors += allocator.repeated_errors()

    def _configs_left(self) -> float:
        return self._most_configs - len(self._trials.searched())

    def _model(self) -> LossModel[Candidate]:
        return self._serving.model_of(self._trials.search_times_ns())

    def _nearest_winners(self, size: Size) -> list[Candidate]:
        times_ns = self._model().times_ns
        others = sorted(times_ns.keys() - {size}, key=lambda other: (octaves_between(size, other), other))
        return [min(times_ns[other], key=times_ns[other].__getitem__) for other in others[:_NEAREST_WINNERS]]

    def _allocator(self, sized: SizedProblem) -> ObjectiveAllocator:
        """Return a size's source of candidates, which knows its trials, the other anchors' and the failures."""
        settings = self._settings
        others = sorted(set(self.anchors) - {sized.size}, key=lambda other: (octaves_between(sized.size, other), other))
        related: list[RelatedSearch] = []
        if settings.sampler == "gp":
            related += filter(None, (self._trials.probes[other].log.verdicts for other in others))
            related = related or [*self._stored_guides(sized)]

        kernels = sized.bound.kernels.values()
        allocator = ObjectiveAllocator(kernels, settings.objectives, settings.sampler, settings.seed, related)
        for candidate, outcome in {**sized.log.verdicts, **self._serving.distrusted()}.items():
            if sized.bound.fits(candidate):
                allocator.record(candidate, outcome)
        return allocator

    def _time(self, sized: SizedProblem, candidate: Candidate) -> None:
        """Give a config a trial at a size, if it fits there and has had none."""
        has_failed = candidate in sized.log.verdicts and not sized.log.verdicts[candidate].ok
        if candidate not in sized.log.searched and not has_failed and sized.bound.fits(candidate):
            settings = self._settings
            if not settings.iterations and sized.log.best_ns < _SHORT_NS:
                settings = dataclasses.replace(settings, iterations=_SHORT_SAMPLES)
            ProblemSearch(sized.bound, sized.data, sized.log, self._trials.runner, settings).trial(candidate)
            self._report(sized, "comparing", self._done)

    def _settle_doubts(self, deadline: float) -> None:
        """Sweep over the probes, timing the contenders that may beat the chosen configs, until none is left."""
        order = spread_order(self._trials.probes, self._trials.ranges)
        has_measured = True
        while has_measured:
            has_measured = False
            model = self._model()
            service = self._serving.choose(model, model.contenders())
            for size in order:
                if time.monotonic() > deadline:
                    return
                has_measured |= self._settle_doubts_at(size, service.configs if service else [])

    def _settle_doubts_at(self, size: Size, kept: Sequence[Candidate]) -> bool:
        """Time the likeliest few of a probe's doubtful configs, and say whether there were any."""
        sized = self._trials.probes[size]
        searched_before = len(sized.log.searched)
        room = _MOST_DOUBTS + self._quotas[size] - searched_before
        if room < 1:
            return False

        failures = self._trials.failures()

        def may_run(candidate: Candidate) -> bool:
            is_too_large = any(is_at_most(failed, size) for failed in failures.get(candidate, ()))
            return not is_too_large and sized.bound.fits(candidate)

        for candidate in self._model().doubts(size, kept, may_run)[: int(min(room, _DOUBTS_AT_ONCE))]:
            self._trials.open(size)
            self._time(sized, candidate)
        return len(sized.log.searched) > searched_before

    def _fill_gaps(self, deadline: float) -> None:
        """Measure at the sizes that have legal configs, of which none is a contender yet."""
        tried: set[Size] = set()
        for _ in range(_MOST_GAP_PROBES):
            sized = None
            for size in self._serving.unserved_sizes(self._model().contenders()):
                if size not in tried:
                    tried.add(size)
                    if sized := self._trials.open_probe(size):
                        break
            if sized is None:
                return

            distrusted = self._serving.distrusted()
            known = [each for each in self._trials.searched() if each not in distrusted and sized.bound.fits(each)]
            if not known and sized.bound.default in distrusted:
                continue
            for candidate in sorted(known, key=repr)[:_DOUBTS_AT_ONCE] or [sized.bound.default]:
                self._time(sized, candidate)
            self._settle_doubts(deadline)

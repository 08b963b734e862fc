"""A ranged problem's trials, each of which is an ordinary trial at one size."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tuner.core import Candidate, Entry, Misfit, Outcome, Trial
from tuner.core.campaign import Campaign
from tuner.core.problem import BoundProblem
from tuner.core.ranged_problem import RangedProblem
from tuner.core.ranges import Sizes
from tuner.core.space import EmptySpace
from tuner.runtime.trials.runner import Runner
from tuner.search.ranges.sizes import Size
from tuner.store.folder import Folder
from tuner.store.protocol import TuningStore
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.measuring.meter import Meter
from tuner.tuning.measuring.trial_data import TrialData
from tuner.tuning.ranged.typical_outputs import TypicalOutputs
from tuner.tuning.recording.trial_log import PartOfRange, TrialLog


class SizedProblem(NamedTuple):
    """The ordinary problem of one size on the device, with its data and its trials."""

    size: Size
    bound: BoundProblem
    data: TrialData
    log: TrialLog
    evaluator: Evaluator


class RangeTrials:
    """The trials of all sizes of a ranged problem during a run. `inherit` and `begin` come before the first.

    Attributes:
        probes: The sizes at which configs are timed. They stay open, where a size that is only checked does not.
    """

    def __init__(
        self,
        problem: RangedProblem,
        campaign: Campaign,
        runner: Runner,
        store: TuningStore,
        conditions: Sequence[str],
        notify: Callable[[str], None],
    ) -> None:
        self.problem = problem
        self.runner = runner
        self.settings = campaign.settings
        self.ranges = list(problem.ranges.values())
        self.steps = [each.multiple_of for each in self.ranges]
        self.probes: dict[Size, SizedProblem] = {}

        self._campaign = campaign
        self._store = store
        self._conditions = conditions
        self._notify = notify
        self._typical_outputs = TypicalOutputs(problem, runner)

        self._verdicts: dict[Size, dict[Candidate, Outcome]] = {}
        self._inherited: list[Trial] = []
        self._first_log: TrialLog | None = None
        self._in_use: SizedProblem | None = None

    def named(self, size: Size) -> Sizes:
        return dict(zip(self.problem.ranges, size, strict=True))

    def inherit(self) -> None:
        """Take the stored trials that still hold. Each size that was searched at is a probe again."""
        stored: dict[Size, list[Trial]] = defaultdict(list)
        for trial in self._store.history(self.runner.device, self.problem.as_dict(), self.settings.cache):
            stored[tuple(trial.sizes[name] for name in self.problem.ranges)].append(trial)

        for size, trials in stored.items():
            if sized := self.open(size):
                sized.log.take_stored(trials, self.runner.deadlines, self.settings.sanitize)
                self._inherited += sized.log.inherited
                if sized.log.searched:
                    self.probes[size] = sized

    def begin(self, first: SizedProblem, run_id: int, folder: Folder, details: Mapping[str, Any]) -> int:
        """Store the start of the tuning, and return its id."""
        first.log.begin(run_id, folder, "", details, sorted(self._inherited, key=lambda trial: trial.id))
        self._first_log = first.log
        for sized in self.probes.values():
            sized.log.join(first.log)
        return first.log.tuning_id

    def finish(self, entry: Entry | None) -> None:
        assert self._first_log
        self._first_log.finish(entry)

    def open(self, size: Size) -> SizedProblem | None:
        """Return the problem of a size, or None where no config is legal there. The last one may free its data."""
        if self._in_use and self._in_use.size == size:
            return self._in_use
        sized = self.probes.get(size) or self._bind(size)
        if sized:
            if self._in_use:
                self._in_use.data.drop_ahead()
                self._in_use.data.release()
            self._in_use = sized
        return sized

    def open_probe(self, size: Size) -> SizedProblem | None:
        if sized := self.open(size):
            self.probes[size] = sized
        return sized

    def verdict(self, candidate: Candidate, size: Size) -> Outcome | None:
        return self._verdicts.get(size, {}).get(candidate)

    def passed_at(self, candidate: Candidate) -> list[Size]:
        return sorted(size for size, own in self._verdicts.items() if candidate in own and own[candidate].ok)

    def failed_at(self, candidate: Candidate) -> list[Size]:
        return [size for size, own in self._verdicts.items() if candidate in own and not own[candidate].ok]

    def failures(self) -> dict[Candidate, dict[Size, Outcome]]:
        found: dict[Candidate, dict[Size, Outcome]] = defaultdict(dict)
        for size, verdicts in self._verdicts.items():
            for candidate, outcome in verdicts.items():
                if not outcome.ok:
                    found[candidate][size] = outcome
        return dict(found)

    def searched(self) -> set[Candidate]:
        """Return the configs that a search has measured at any size, which count against the budget."""
        return {candidate for sized in self.probes.values() for candidate in sized.log.searched}

    def search_times_ns(self) -> dict[Size, dict[Candidate, float]]:
        times_ns = {}
        for size, sized in self.probes.items():
            timed = (each for each in sized.log.verdicts.items() if each[0] in sized.log.searched)
            times_ns[size] = passing_times_ns(timed)
        return times_ns

    def search_s(self) -> float:
        """Return how long the search's trials took, in this run or in an earlier one."""
        return sum(sized.log.search_s for sized in self.probes.values())

    def _bind(self, size: Size) -> SizedProblem | None:
        sizes = self.named(size)
        try:
            problem = self._typical_outputs.problem_at(sizes)
            if not problem.supported_kernels():
                return None
            bound = BoundProblem(problem, self.runner.device, self.settings.memory)
            bound.default  # noqa: B018 - it raises where no config fits
        except (Misfit, EmptySpace):
            return None

        data = TrialData(bound, self.runner)
        meter = Meter(self._campaign, problem, bound.device, self._notify)
        log = TrialLog(bound, data, self._store, self._conditions, meter, PartOfRange(self.problem, sizes))
        log.carry_on(self._verdicts.get(size, {}))
        self._verdicts[size] = log.verdicts  # They outlive a size that is only checked.
        if self._first_log:
            log.join(self._first_log)
        return SizedProblem(
            size, bound, data, log, Evaluator(bound.plan, data, self.runner, self.settings.cache, meter)
        )


def passing_times_ns(outcomes: Iterable[tuple[Candidate, Outcome]]) -> dict[Candidate, float]:
    return {candidate: outcome.median_ns for candidate, outcome in outcomes if outcome.ok}

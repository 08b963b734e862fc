"""Tuning a campaign's problems on one open device: resume, search, confirm."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import threadpoolctl

from tuner.checking.check_validation import validate_check, weaknesses_of
from tuner.core import Candidate, Ceilings, Entry, origin_of
from tuner.core.campaign import Campaign
from tuner.core.identity import timing_conditions
from tuner.core.problem import BoundProblem, Problem, data_set_name
from tuner.core.ranged_problem import RangedProblem
from tuner.core.ranges import Sizes, describe_sizes
from tuner.errors import InputError, located
from tuner.model.whole_campaign import WholeCampaign
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.search.objectives import ObjectiveAllocator
from tuner.search.route_search import RelatedSearch
from tuner.search.time_sharing import Prospect, Share
from tuner.store.folder import Folder
from tuner.store.protocol import TuningStore
from tuner.support.units import format_number
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.measuring.meter import Meter
from tuner.tuning.measuring.trial_data import SEARCH_DATA_SEED, TrialData
from tuner.tuning.peak import cheaper_precisions, peak_of
from tuner.tuning.preflight.source_mistakes import require_matching_arguments, require_tunable_parameters
from tuner.tuning.progress import Position
from tuner.tuning.ranged.trials import RangeTrials, SizedProblem
from tuner.tuning.ranged.tuning import RangeTuning
from tuner.tuning.recording.trial_log import ON_A_SAMPLE, TrialLog
from tuner.tuning.searching.problem_search import ProblemSearch, SearchEnd
from tuner.tuning.searching.prospects import floor_ns, prospect_of, prospect_of_range
from tuner.tuning.searching.warm_start import borrow_winners, find_related_searches
from tuner.tuning.whole.finalists import Finalists, ModelEntrants, ModelVerdict
from tuner.tuning.whole.verdict import judge_model
from tuner.tuning.winners.confirmation import Confirmation, Confirmed
from tuner.tuning.winners.entry import measured_part, objective_part, problem_part, winner_part
from tuner.tuning.winners.hidden_faults import Findings, find_hidden_faults
from tuner.tuning.winners.own_launch import why_not_replayed

# A survey has the defaults of so many problems building at once, which the builders' cache can hold.
_SURVEY_BATCH = 48
# Beside a GPU, it has the data of so many problems in the making.
_SURVEY_AHEAD = 3


class _OpenProblem(NamedTuple):
    """A problem on this device, with its data and its trials."""

    bound: BoundProblem
    data: TrialData
    log: TrialLog


class _OpenSearch(NamedTuple):
    """A problem's search loop, and its source of candidates."""

    search: ProblemSearch
    allocator: ObjectiveAllocator


class Finished(NamedTuple):
    """A finished tuning's id in the store, and the two values of its `SearchEnd`.

    A step of a whole model stays unfinished in the store until that model has passed, and has its `finalists` here.
    """

    tuning_id: int
    is_cut_short: bool
    shift_s: float
    finalists: Finalists | None = None


class DeviceTuner:
    """The tuner of one open device, whose work is one run in the store.

    A pool gives it problems by their index in the campaign. `report` gets its position, and `notify` its warnings.
    """

    def __init__(
        self,
        campaign: Campaign,
        runner: Runner,
        store: TuningStore,
        folder: Folder,
        report: Callable[[Position], None],
        notify: Callable[[str], None],
    ) -> None:
        self._campaign = campaign
        self._settings = campaign.settings
        self._runner = runner
        self._store = store
        self._folder = folder
        self._on_position = report
        self._notify = notify

        self._conditions = timing_conditions(runner.device, self._settings.cache, runner.clock.timer)
        self._surveyed: dict[int, _OpenProblem] = {}
        self._prospects: dict[int, Prospect] = {}
        self._building_ahead: dict[int, _OpenSearch] = {}
        self._warn_of_clock()

    def survey(self) -> list[Prospect]:
        """Measure each problem's default, where that is not stored, and return what its search may save."""
        problems = self._campaign.problems
        for index, problem in enumerate(problems):
            if isinstance(problem, RangedProblem):
                least_ns = self._floor_ns(problem)
                self._prospects[index] = prospect_of_range(len(problem.nodes), least_ns, self._runner.builders)

        indexes = [index for index in range(len(problems)) if index not in self._prospects]
        for first in range(0, len(indexes), _SURVEY_BATCH):
            batch = indexes[first : first + _SURVEY_BATCH]
            # Opening a problem may measure a ceiling, which builds would disturb on a CPU. So all are opened first.
            for index in batch:
                with self._located(index):
                    self._surveyed[index] = self._resume(index)
            for index in batch:
                with self._located(index):
                    if len(batch) > 1 and self._lacks_default(self._surveyed[index]):
                        self._build_default(self._surveyed[index].bound)
            for place, index in enumerate(batch):
                for upcoming in batch[place : place + _SURVEY_AHEAD]:
                    with self._located(upcoming):
                        if self._lacks_default(self._surveyed[upcoming]):
                            self._surveyed[upcoming].data.make_ahead(SEARCH_DATA_SEED)
                with self._located(index):
                    self._prospects[index] = self._measure_prospect(self._surveyed[index])
        return [self._prospects[index] for index in range(len(problems))]

    def tune(
        self,
        index: int,
        started: float,
        share: Share,
        previous: Sequence[Entry],
        lenders: Sequence[Entry] = (),
        upcoming: int | None = None,
    ) -> Finished:
        """Search and confirm one problem.

        Args:
            index: The problem's place in the campaign.
            started: The `time.monotonic` value from which its time counts.
            share: Its time.
            previous: Its earlier winners, which join the confirmation.
            lenders: Other problems' winners. The most similar are its first trials.
            upcoming: The problem that comes next, whose first builds start during this one's confirmation.
        """
        if isinstance(problem := self._campaign.problems[index], RangedProblem):
            with self._located(index):
                return self._tune_range(index, problem, started, share, previous)

        with self._located(index), contextlib.ExitStack() as held:
            opened = self._surveyed.pop(index) if index in self._surveyed else self._resume(index)
            bound, data, log = opened
            report = functools.partial(self._report, index, log)

            # Search.
            end = SearchEnd()
            assembled = {}
            is_exhausted = False
            if self._has_time_to_search(index, log, share):
                if data.can_work_ahead:
                    # The data is made in threads of its own, and the builders need the other cores.
                    held.enter_context(threadpoolctl.threadpool_limits(1))
                    held.callback(data.drop_ahead)
                ahead = self._building_ahead.pop(index, None)
                search, allocator = ahead or self._open_search(opened)
                self._offer_winners(lenders, bound, allocator)
                report_search = functools.partial(report, "searching")
                end = search.run(allocator, started, share, self._floor_ns(bound.problem), report_search)
                assembled = allocator.assembled()
                is_exhausted = not allocator.has_at_least(len(log.searched) + 1)

                for message in allocator.repeated_errors():
                    self._warn(bound, f"the search stopped early, since every config fails alike: {message}")
                self._warn(bound, search.control.note())

                if upcoming is not None:
                    self._build_ahead(upcoming, lenders)

            # Confirm.
            report("confirming")
            evaluator = Evaluator(bound.plan, data, self._runner, self._settings.cache, log.meter)
            if bound.default not in log.verdicts:  # On a resume, the stored default may be a smaller one.
                evaluator.measure_shrinking(bound, bound.default, Sampling(best_ns=0), log.tuning_id)
            winners = list(filter(bound.fits, (bound.candidate_of(e["kernel"], e["config"]) for e in previous)))
            check_winner = functools.partial(self._check_winner, opened, evaluator, report)
            confirmation = Confirmation(evaluator, log, assembled, self._campaign, started)
            deadline = started + share.allowance_s + end.shift_s
            confirmed = confirmation.run(bound.default, winners, deadline, check_winner)
            self._warn(bound, confirmation.warning)
            if data.own_launch and (own := log.verdicts.get(data.own_launch)) and not own.ok:
                self._warn(bound, why_not_replayed(data.own_launch, own, evaluator, log.tuning_id))

            entry = self._entry(opened, confirmed) if confirmed else None
            if entry and is_exhausted:
                entry = {**entry, "exhausted": True}
            if isinstance(self._campaign, WholeCampaign):
                return Finished(log.tuning_id, *end, Finalists(log.tuning_id, confirmed, entry))
            log.finish(entry)
        return Finished(log.tuning_id, *end)

    def _tune_range(
        self, index: int, problem: RangedProblem, started: float, share: Share, previous: Sequence[Entry]
    ) -> Finished:
        trials = RangeTrials(problem, self._campaign, self._runner, self._store, self._conditions, self._notify)

        def report(sized: SizedProblem, activity: str, done: float) -> None:
            where = describe_sizes(trials.named(sized.size))
            self._report(index, sized.log, f"{activity} at {where}", done, len(trials.searched()))

        def warn(message: str) -> None:
            self._notify(f"{problem.label}: {message}")

        tuning = RangeTuning(trials, lambda sized: self._related_searches(sized.bound, sized.log), report, warn)
        first = tuning.first
        self._refuse_mistakes(_OpenProblem(first.bound, first.data, first.log), trials.named(first.size))
        tuning_id = trials.begin(first, self._run_id, self._folder, self._details_of(problem))

        entry = tuning.run(started, share.allowance_s, previous, self._campaign.model)
        if entry and tuning.search.is_exhausted():
            entry = {**entry, "exhausted": True}
        if isinstance(self._campaign, WholeCampaign):  # Its pieces have no rivals inside the model.
            return Finished(tuning_id, tuning.search.is_cut_short, 0.0, Finalists(tuning_id, None, entry))
        trials.finish(entry)
        return Finished(tuning_id, tuning.search.is_cut_short, shift_s=0.0)

    def check_model(self, entrants: ModelEntrants, deadline: float) -> ModelVerdict:
        """Settle the winners inside the campaign's whole model, and then check and time that.

        The settling ends early enough for the rest to be done by `deadline`, a `time.monotonic` value.
        """
        assert isinstance(self._campaign, WholeCampaign)
        return judge_model(self._campaign, self._runner, entrants, self._entry_of_finalist, deadline)

    def _entry_of_finalist(self, index: int, finalists: Finalists, finalist: Candidate) -> Entry | None:
        """Return the entry of a finalist that did not win alone, or None where it fails a winner's checks."""
        assert finalists.confirmed
        with self._located(index):
            opened = self._bind(index)
            opened.log.tuning_id = finalists.tuning_id
            evaluator = Evaluator(opened.bound.plan, opened.data, self._runner, self._settings.cache)
            failure, notes = self._check_winner(opened, evaluator, lambda activity: None, finalist)
            if failure:
                opened.log.record("confirm", finalist, failure)
                return None
            return self._entry(opened, Confirmed(finalist, finalists.confirmed.outcomes, notes))

    def time_foreign_winners(self, index: int, tuning_id: int, winners: Sequence[Candidate]) -> None:
        """Time other devices' winners beside this one's, as turns of a finished confirmation. They change no entry."""
        with self._located(index):
            bound, data, log = self._bind(index)
            log.tuning_id = tuning_id
            self._report(index, log, "timing other devices' winners")

            fitting = list(filter(bound.fits, winners))
            if len(fitting) > 1:
                evaluator = Evaluator(bound.plan, data, self._runner, self._settings.cache)
                for winner, outcome in evaluator.compare(fitting, tuning_id, allowance_s=lambda: 0).items():
                    log.record("confirm", winner, outcome)

    def _lacks_default(self, opened: _OpenProblem) -> bool:
        bound, _, log = opened
        return bound.default not in log.verdicts and len(log.searched) < self._settings.trial_limit

    def _build_default(self, bound: BoundProblem) -> None:
        self._runner.builders.prepare(bound.plan(bound.default))

    def _measure_prospect(self, opened: _OpenProblem) -> Prospect:
        bound, data, log = opened
        if self._lacks_default(opened):
            ProblemSearch(bound, data, log, self._runner, self._settings).trial(bound.default)
            data.release()

        count = len(bound.problem.nodes)
        builders = self._runner.builders
        return prospect_of(
            log, count, self._floor_ns(bound.problem), builders, data.making_s, self._settings.trial_limit
        )

    def _floor_ns(self, problem: Problem) -> float:
        """Return the least time that the ceilings allow. They say nothing of another objective, so there it is 0."""
        if self._settings.objectives[0].key:
            return 0.0
        return floor_ns(problem, self._ceilings, peak_of(problem, self._runner).get("peak"))

    def _has_time_to_search(self, index: int, log: TrialLog, share: Share) -> bool:
        """Say whether to search at all. A surveyed problem that has a working config needs time for one trial."""
        if index not in self._prospects or log.best_ns == math.inf:
            return True
        return share.search_s >= self._prospects[index].trial_s

    def _open_search(self, opened: _OpenProblem) -> _OpenSearch:
        bound, data, log = opened
        search = ProblemSearch(bound, data, log, self._runner, self._settings)
        allocator = self._allocator(bound, log)
        for shared in search.stages.stored(self._store):
            allocator.share(*shared)
        return _OpenSearch(search, allocator)

    def _offer_winners(self, lenders: Sequence[Entry], bound: BoundProblem, allocator: ObjectiveAllocator) -> None:
        if self._settings.sampler == "gp":  # The other samplers take nothing from other searches.
            starts = filter(bound.fits, bound.problem.starts)
            for candidate in (*starts, *borrow_winners(lenders, bound, self._settings.objectives[0].key)):
                allocator.offer(candidate)

    def _build_ahead(self, index: int, lenders: Sequence[Entry]) -> None:
        """Start the next problem's builds beside a GPU: its first proposals after a survey, and else its default."""
        if not self._runner.builders.has_idle_cores:
            return

        problem = self._campaign.problems[index]
        # A problem's error is raised in its own turn, so that the one before it is still confirmed.
        with contextlib.suppress(InputError):
            if index in self._surveyed:
                search, allocator = self._building_ahead[index] = self._open_search(self._surveyed[index])
                self._offer_winners(lenders, self._surveyed[index].bound, allocator)
                search.start_building(allocator)
            elif problem.is_built_in and not isinstance(problem, RangedProblem):
                self._build_default(BoundProblem(problem, self._runner.device, self._settings.memory))

    def _bind(self, index: int) -> _OpenProblem:
        bound = BoundProblem(self._campaign.problems[index], self._runner.device, self._settings.memory)
        data = TrialData(bound, self._runner)
        meter = Meter(self._campaign, bound.problem, bound.device, self._notify)
        return _OpenProblem(bound, data, TrialLog(bound, data, self._store, self._conditions, meter))

    def _resume(self, index: int) -> _OpenProblem:
        """Open a problem with its stored trials, refuse a user's mistakes in it, and begin its tuning in the store."""
        opened = self._bind(index)
        bound, _, log = opened
        log.inherit(self._settings.cache, self._runner.deadlines, self._settings.sanitize)
        self._refuse_mistakes(opened)
        log.begin(self._run_id, self._folder, self._settings.objectives[0].key, self._details_of(bound.problem))
        return opened

    def _refuse_mistakes(self, opened: _OpenProblem, ranged_sizes: Sizes | None = None) -> None:
        """Raise InputError for what would spoil every trial of a user's problem."""
        bound, data, log = opened
        # The plans of CLBlast's kernels are ours too, and these questions would cost them dozens of builds.
        if origin_of(bound.problem.operation)["kind"] in ("built-in", "clblast"):
            return

        require_tunable_parameters(bound, self._runner)
        if log.best_ns == math.inf:  # A trial that has passed shows that the arguments match.
            if self._runner.builders.has_idle_cores:
                self._build_default(bound)
            require_matching_arguments(bound, self._runner, log.verdicts, ranged_sizes)
            for number, further in enumerate(bound.data_sets):
                with located(data_set_name(number)):
                    require_matching_arguments(further, self._runner, log.verdicts)
        if data.own_launch:
            # The entry will say what the data hide. Only a function that fails, or passes anything, stops the call.
            weaknesses_of(data.case(bound.default, SEARCH_DATA_SEED), bound.plan(bound.default))
        elif not self._campaign.eligible:
            validate_check(data.case(bound.default, SEARCH_DATA_SEED), bound.plan(bound.default))

    def _details_of(self, problem: Problem) -> dict[str, Any]:
        optional: dict[str, Any] = {"arguments": problem.arguments, "model": self._campaign.model}
        optional["cheaper"] = cheaper_precisions(problem, self._runner, may_change_dtype=bool(self._campaign.model))
        rates = peak_of(problem, self._runner)
        return {name: value for name, value in optional.items() if value} | rates

    @functools.cached_property
    def _run_id(self) -> int:
        """The id of this run, which is stored when its first problem begins."""
        return self._store.begin_run(self._campaign, self._runner.device, self._ceilings, self._runner.clock.timer)

    @functools.cached_property
    def _ceilings(self) -> Ceilings | None:
        device = self._runner.device
        if device.kind == "simulator":
            return None
        return self._runner.ceilings.known(stored=self._store.ceilings(device, self._runner.clock.timer))

    def _allocator(self, bound: BoundProblem, log: TrialLog) -> ObjectiveAllocator:
        """Return a problem's source of candidates, which knows the inherited trials and the related searches."""
        settings = self._settings
        related = self._related_searches(bound, log)
        kernels = bound.kernels.values()
        allocator = ObjectiveAllocator(kernels, settings.objectives, settings.sampler, settings.seed, related)
        for candidate, outcome in log.verdicts.items():
            allocator.record(candidate, outcome)
        return allocator

    def _related_searches(self, bound: BoundProblem, log: TrialLog) -> list[RelatedSearch]:
        related: list[RelatedSearch] = [*self._campaign.guides]
        if self._settings.sampler == "gp":
            problem = bound.problem.as_dict()
            inherited = {trial.id for trial in log.inherited}
            related += find_related_searches(self._store, problem, bound.device, self._settings.cache, inherited)
        return related

    def _check_winner(
        self, opened: _OpenProblem, evaluator: Evaluator, report: Callable[[str], None], winner: Candidate
    ) -> Findings:
        """Check a winner on a model's real values, and then for hidden faults."""
        samples = 0
        for case in opened.data.real_cases():
            samples += 1
            outcome = self._runner.run(evaluator.plan(winner), case, None)
            if not outcome.ok:
                message = f"{ON_A_SAMPLE}, {outcome.evidence['message']}"
                evidence = {**outcome.evidence, "message": message, "examined": True}
                return Findings(dataclasses.replace(outcome, evidence=evidence), {})

        failure, notes = find_hidden_faults(winner, evaluator, opened.log.tuning_id, self._settings.sanitize, report)
        return Findings(failure, {"samples": samples, **notes} if samples else notes)

    def _entry(self, opened: _OpenProblem, confirmed: Confirmed) -> Entry:
        bound = opened.bound
        outcome = confirmed.outcomes[confirmed.winner]
        of_default = confirmed.outcomes.get(bound.default)
        return {
            **problem_part(bound.problem, self._campaign.model),
            **winner_part(bound.problem, confirmed.winner, bound.device),
            **measured_part(outcome, of_default, bound.plan(confirmed.winner), bound.device, self._runner.clock.timer),
            "variation": opened.log.variation_of(confirmed.winner),
            **confirmed.notes,
            "check": opened.data.check_kind,
            "cache": self._settings.cache,
            **objective_part(self._settings.objectives[0], outcome, of_default),
        }

    def _located(self, index: int) -> contextlib.AbstractContextManager[None]:
        """Return a context whose errors say which problem they are about."""
        problem = self._campaign.problems[index]
        return located(problem.where or problem.operation.name)

    def _report(self, index: int, log: TrialLog, activity: str, done: float = 1.0, trials: int | None = None) -> None:
        position = Position(
            number=index + 1,
            problems=len(self._campaign.problems),
            label=self._campaign.problems[index].label,
            activity=activity,
            trials=len(log.searched) if trials is None else trials,
            done=done,
            best_ns=min(log.fastest_ns(1), default=None),
            latest=log.take_latest(),
        )
        self._on_position(position)

    def _warn(self, bound: BoundProblem, message: str | None) -> None:
        if message:
            self._notify(f"{bound.problem.label}: {message}")

    def _warn_of_clock(self) -> None:
        """Tell the user where the device's own event times cannot be taken as they are."""
        device = self._runner.device
        clock = self._runner.clock
        if device.kind == "simulator":
            self._notify(f"{device} is a simulator, so its times say nothing of any hardware")
        elif clock.timer == "host":
            self._notify(f"event times on {device} do not follow the work, so the host's clock times its launches")
        elif clock.scale != 1:
            scale = format_number(clock.scale)
            self._notify(f"event times on {device} disagree with the wall clock; multiplying them by {scale}")

"""Tuning a campaign's problems on one open device: resume, search, confirm."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tuner.checking.check_validation import validate_check
from tuner.core import Candidate, Entry
from tuner.core.campaign import Campaign
from tuner.core.identity import timing_conditions
from tuner.core.problem import BoundProblem
from tuner.errors import located
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.search.objectives import ObjectiveAllocator
from tuner.search.route_search import RelatedSearch
from tuner.store.folder import Folder
from tuner.store.protocol import TuningStore
from tuner.support.units import format_number
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.measuring.meter import Meter
from tuner.tuning.measuring.trial_data import SEARCH_DATA_SEED, TrialData
from tuner.tuning.peak import peak_of
from tuner.tuning.preflight.source_mistakes import require_matching_arguments, require_tunable_parameters
from tuner.tuning.progress import Position
from tuner.tuning.recording.trial_log import ON_A_SAMPLE, TrialLog
from tuner.tuning.searching.problem_search import ProblemSearch
from tuner.tuning.searching.warm_start import find_related_searches
from tuner.tuning.winners.confirmation import Confirmation, Confirmed
from tuner.tuning.winners.entry import measured_part, objective_part, problem_part
from tuner.tuning.winners.hidden_faults import Findings, find_hidden_faults


class _OpenProblem(NamedTuple):
    """A problem on this device, with its data and its trials."""

    bound: BoundProblem
    data: TrialData
    log: TrialLog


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
        self._warn_of_clock()

    def survey(self, index: int) -> float:
        """Return a problem's best known time, after measuring its default where that is not stored; or else 0."""
        with self._located(index):
            self._surveyed[index] = self._resume(index)
            bound, data, log = self._surveyed[index]
            if bound.default not in log.verdicts and len(log.searched) < self._settings.trial_limit:
                ProblemSearch(bound, data, log, self._runner, self._settings).trial(bound.default)
                data.release()
        return log.best_ns if log.best_ns < math.inf else 0.0

    def tune(self, index: int, started: float, deadline: float, previous: Sequence[Entry]) -> tuple[int, bool]:
        """Search and confirm one problem, between two times of `time.monotonic`.

        The `previous` winners join the confirmation. Return the tuning's id, and whether the time ran out when the
        search had barely begun.
        """
        with self._located(index):
            opened = self._surveyed.pop(index) if index in self._surveyed else self._resume(index)
            bound, data, log = opened
            report = functools.partial(self._report, index, log)

            # Search.
            search = ProblemSearch(bound, data, log, self._runner, self._settings)
            allocator = self._allocator(bound, log)
            for shared in search.stages.stored(self._store):
                allocator.share(*shared)
            is_cut_short = search.run(allocator, started, deadline, functools.partial(report, "searching"))
            for message in allocator.repeated_errors():
                self._warn(bound, f"the search stopped early, since every config fails alike: {message}")
            self._warn(bound, search.control.note())

            # Confirm.
            report("confirming")
            evaluator = Evaluator(bound.plan, data, self._runner, self._settings.cache, log.meter)
            if bound.default not in log.verdicts:  # On a resume, the stored default may be a smaller one.
                evaluator.measure_shrinking(bound, bound.default, Sampling(best_ns=0), log.tuning_id)
            winners = list(filter(bound.fits, (bound.candidate_of(e["kernel"], e["config"]) for e in previous)))
            check_winner = functools.partial(self._check_winner, opened, evaluator, report)
            confirmation = Confirmation(evaluator, log, allocator.assembled(), self._campaign, started)
            confirmed = confirmation.run(bound.default, winners, deadline, check_winner)
            self._warn(bound, confirmation.warning)

            log.finish(self._entry(opened, confirmed) if confirmed else None)
        return log.tuning_id, is_cut_short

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

    def _bind(self, index: int) -> _OpenProblem:
        bound = BoundProblem(self._campaign.problems[index], self._runner.device, self._settings.memory)
        data = TrialData(bound, self._runner)
        meter = Meter(self._campaign, bound.problem, bound.device, self._notify)
        return _OpenProblem(bound, data, TrialLog(bound, data, self._store, self._conditions, meter))

    def _resume(self, index: int) -> _OpenProblem:
        """Open a problem with its stored trials, refuse a user's mistakes in it, and begin its tuning in the store."""
        bound, data, log = self._bind(index)
        problem = bound.problem

        if not problem.is_built_in:
            require_tunable_parameters(bound, self._runner)
        log.inherit(self._settings.cache, self._runner.deadlines, self._settings.sanitize)
        if not problem.is_built_in:
            if log.best_ns == math.inf:  # A trial that has passed shows that the arguments match.
                require_matching_arguments(bound, self._runner, failed=log.verdicts)
            if not self._campaign.eligible:
                validate_check(data.case(bound.default, SEARCH_DATA_SEED), bound.plan(bound.default))

        optional = {"arguments": problem.arguments, "model": self._campaign.model}
        details = {name: value for name, value in optional.items() if value} | peak_of(problem, self._runner)
        log.begin(self._run_id, self._folder, self._settings.objectives[0].key, details)
        return _OpenProblem(bound, data, log)

    @functools.cached_property
    def _run_id(self) -> int:
        """The id of this run, which is stored when its first problem begins."""
        device = self._runner.device
        timer = self._runner.clock.timer
        ceilings = None
        if device.kind != "simulator":
            ceilings = self._store.ceilings(device, timer) or self._runner.ceilings.known()
        return self._store.begin_run(self._campaign, device, ceilings, timer)

    def _allocator(self, bound: BoundProblem, log: TrialLog) -> ObjectiveAllocator:
        """Return a problem's source of candidates, which knows the inherited trials and the related searches."""
        settings = self._settings
        related: list[RelatedSearch] = [*self._campaign.guides]
        if settings.sampler == "gp":
            problem = bound.problem.as_dict()
            inherited = {trial.id for trial in log.inherited}
            related += find_related_searches(self._store, problem, bound.device, settings.cache, inherited)

        kernels = bound.kernels.values()
        allocator = ObjectiveAllocator(kernels, settings.objectives, settings.sampler, settings.seed, related)
        for candidate, outcome in log.verdicts.items():
            allocator.record(candidate, outcome)
        return allocator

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
            **problem_part(bound.problem, confirmed.winner, bound.device, self._campaign.model),
            **measured_part(outcome, of_default, bound.plan(confirmed.winner), bound.device, self._runner.clock.timer),
            **confirmed.notes,
            "check": opened.data.check_kind,
            "cache": self._settings.cache,
            **objective_part(self._settings.objectives[0], outcome, of_default),
        }

    def _located(self, index: int) -> contextlib.AbstractContextManager[None]:
        """Return a context whose errors say which problem they are about."""
        problem = self._campaign.problems[index]
        return located(problem.where or problem.operation.name)

    def _report(self, index: int, log: TrialLog, activity: str, done: float = 1.0) -> None:
        position = Position(
            number=index + 1,
            problems=len(self._campaign.problems),
            label=self._campaign.problems[index].label,
            activity=activity,
            trials=len(log.searched),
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

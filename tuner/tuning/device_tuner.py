"""Tuning a campaign's problems on one open device: resume, search, confirm."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tuner.checking.check_validation import validate_check
from tuner.core import Candidate, Entry, Outcome
from tuner.core.campaign import Campaign
from tuner.core.identity import timing_conditions
from tuner.core.problem import BoundProblem
from tuner.errors import located
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.search.objectives import ObjectiveAllocator
from tuner.store.database import Store
from tuner.store.folder import Folder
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
from tuner.tuning.winners.confirmation import Confirmation
from tuner.tuning.winners.entry import measured_part, objective_part, problem_part
from tuner.tuning.winners.hidden_faults import find_hidden_faults


class DeviceTuner:
    """It owns one run in the store, and puts the parts together for each problem that a pool gives it, by index."""

    def __init__(
        self,
        campaign: Campaign,
        runner: Runner,
        store: Store,
        folder: Folder,
        report: Callable[[Position], None],
        notify: Callable[[str], None],
    ) -> None:
        self._campaign, self._settings, self._runner, self._store = campaign, campaign.settings, runner, store
        self._folder, self._on_position, self._notify = folder, report, notify
        self._surveyed: dict[int, tuple[BoundProblem, TrialData, TrialLog]] = {}
        self._conditions = timing_conditions(runner.device, self._settings.cache, runner.clock.timer)
        if runner.device.kind == "simulator":
            notify(f"{runner.device} is a simulator, so its times say nothing of any hardware")
        elif runner.clock.timer == "host":
            notify(f"event times on {runner.device} do not follow the work, so the host's clock times its launches")
        elif runner.clock.scale != 1:
            scale = format_number(runner.clock.scale)
            notify(f"event times on {runner.device} disagree with the wall clock; multiplying them by {scale}")

    def survey(self, index: int) -> float:
        """Return a problem's best known time, after measuring its default where that is not stored; or else 0."""
        with self._located(index):
            bound, data, log = self._surveyed[index] = self._resume(index)
            if bound.default not in log.verdicts and len(log.searched) < self._settings.trial_limit:
                ProblemSearch(bound, data, log, self._runner, self._settings).trial(bound.default)
                data.release()
        return log.best_ns if log.best_ns < math.inf else 0.0

    def tune(self, index: int, started: float, deadline: float, previous: Sequence[Entry]) -> tuple[int, bool]:
        """Search and confirm one problem, between two times of `time.monotonic`.

        Return its tuning's id, and whether the time ran out when the search had barely begun.
        """
        problem, settings = self._campaign.problems[index], self._settings
        with self._located(index):
            bound, data, log = self._surveyed.pop(index) if index in self._surveyed else self._resume(index)
            report = functools.partial(self._report, index, log)
            search = ProblemSearch(bound, data, log, self._runner, settings)
            allocator = self._allocator(bound, log)
            for shared in search.stages.stored(self._store):
                allocator.share(*shared)
            is_cut_short = search.run(allocator, started, deadline, functools.partial(report, "searching"))
            for message in allocator.repeated_errors():
                self._notify(f"{problem.label}: the search stopped early, since every config fails alike: {message}")
            if note := search.control.note():
                self._notify(f"{problem.label}: {note}")
            report("confirming")
            evaluator = Evaluator(bound.plan, data, self._runner, settings.cache, log.meter)
            if bound.default not in log.verdicts:  # On a resume, the stored default may be a smaller one.
                evaluator.measure_shrinking(bound, bound.default, Sampling(best_ns=0), log.tuning_id)

            examination = functools.partial(self._examine, data, evaluator, log.tuning_id, report)
            winners = list(filter(bound.fits, (bound.candidate_of(e["kernel"], e["config"]) for e in previous)))
            confirmation, entry = Confirmation(evaluator, log, allocator.assembled(), self._campaign, started), None
            if confirmed := confirmation.run(bound.default, winners, deadline, examination):
                winner, outcomes, examined = confirmed
                entry = problem_part(problem, winner, bound.device, self._campaign.model)
                plan, timer = bound.plan(winner), self._runner.clock.timer
                entry |= measured_part(outcomes[winner], outcomes.get(bound.default), plan, bound.device, timer)
                entry |= {**examined, "check": data.check_kind, "cache": settings.cache}
                entry |= objective_part(settings.objectives[0], outcomes[winner], outcomes.get(bound.default))
            if confirmation.note:
                self._notify(f"{problem.label}: {confirmation.note}")
            log.finish(entry)
        return log.tuning_id, is_cut_short

    def time_foreign_winners(self, index: int, tuning_id: int, winners: Sequence[Candidate]) -> None:
        """Time other devices' winners beside this one's, as turns of a finished confirmation. They change no entry."""
        with self._located(index):
            bound, data, log = self._bind(index)
            log.tuning_id = tuning_id
            self._report(index, log, "timing other devices' winners")
            if len(fitting := list(filter(bound.fits, winners))) > 1:
                evaluator = Evaluator(bound.plan, data, self._runner, self._settings.cache)
                for winner, outcome in evaluator.compare(fitting, tuning_id, lambda: 0).items():
                    log.record("confirm", winner, outcome)

    def _examine(
        self, data: TrialData, evaluator: Evaluator, data_seed: int, report: Callable[[str], None], winner: Candidate
    ) -> Outcome | dict[str, Any]:
        """Check a winner on a model's real values, and examine it. Return a failure, or what the entry says."""
        samples: dict[str, Any] = {}
        for count, case in enumerate(data.real_cases(), 1):
            outcome, samples = self._runner.run(evaluator.plan(winner), case, None), {"samples": count}
            if not outcome.ok:
                message = f"{ON_A_SAMPLE}, {outcome.evidence['message']}"
                return dataclasses.replace(outcome, evidence={**outcome.evidence, "message": message, "examined": True})
        failure, notes = find_hidden_faults(winner, evaluator, data_seed, self._settings.sanitize, report)
        return failure or {**samples, **notes}

    @functools.cached_property
    def _run_id(self) -> int:
        device, timer = self._runner.device, self._runner.clock.timer
        ceilings = (
            None if device.kind == "simulator" else self._store.ceilings(device, timer) or self._runner.ceilings.known()
        )
        return self._store.begin_run(self._campaign, device, ceilings, timer)

    def _located(self, index: int) -> contextlib.AbstractContextManager[None]:
        return located(self._campaign.problems[index].where or self._campaign.problems[index].operation.name)

    def _bind(self, index: int) -> tuple[BoundProblem, TrialData, TrialLog]:
        bound = BoundProblem(self._campaign.problems[index], self._runner.device, self._settings.memory)
        data = TrialData(bound, self._runner)
        meter = Meter(self._campaign, bound.problem, bound.device, self._notify)
        return bound, data, TrialLog(bound, data, self._store, self._conditions, meter)

    def _resume(self, index: int) -> tuple[BoundProblem, TrialData, TrialLog]:
        bound, data, log = self._bind(index)
        if not bound.problem.is_built_in:
            require_tunable_parameters(bound, self._runner)
        log.inherit(self._settings.cache, self._runner.deadlines, self._settings.sanitize)
        if not bound.problem.is_built_in and log.best_ns == math.inf:
            require_matching_arguments(bound, self._runner, failed=log.verdicts)
        if not bound.problem.is_built_in and not self._campaign.eligible:
            validate_check(data.case(bound.default, SEARCH_DATA_SEED), bound.plan(bound.default))
        known = {"arguments": bound.problem.arguments, "model": self._campaign.model}
        details = {name: value for name, value in known.items() if value} | peak_of(bound.problem, self._runner)
        log.begin(self._run_id, self._folder, self._settings.objectives[0].key, details)
        return bound, data, log

    def _allocator(self, bound: BoundProblem, log: TrialLog) -> ObjectiveAllocator:
        settings, inherited, related = self._settings, {trial.id for trial in log.inherited}, []
        if settings.sampler == "gp":
            related = find_related_searches(
                self._store, bound.problem.as_dict(), bound.device, settings.cache, inherited
            )
        allocator = ObjectiveAllocator(
            bound.kernels.values(),
            settings.objectives,
            settings.sampler,
            settings.seed,
            [*self._campaign.guides, *related],
        )
        for candidate, outcome in log.verdicts.items():
            allocator.record(candidate, outcome)
        return allocator

    def _report(self, index: int, log: TrialLog, activity: str, done: float = 1.0) -> None:
        problems, best_ns = self._campaign.problems, min(log.fastest_ns(1), default=None)
        place = index + 1, len(problems), problems[index].label
        self._on_position(Position(*place, activity, len(log.searched), done, best_ns, log.take_latest()))

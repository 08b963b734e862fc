"""One problem's trials in the store: those that it inherits, and those that it adds."""

import heapq
import math
import time
from collections.abc import Sequence
from pathlib import Path

from tuner.core import Candidate, Entry, Outcome, Phase, Trial, origin_of
from tuner.core.identity import trial_key
from tuner.core.problem import BoundProblem, Problem
from tuner.runtime.protocol import Deadlines
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.recordings import Recordings
from tuner.store.records import StageTime
from tuner.tuning.stored_problem import recording
from tuner.tuning.trial_data import SEARCH_DATA_SEED, TrialData


def stored_origin(problem: Problem, folder: Folder) -> dict[str, str]:
    origin = dict(origin_of(problem.operation))
    if "path" in origin and Path(origin["path"]).is_relative_to(folder.root.resolve()):
        # So that a project can be moved, or checked out elsewhere, with its results.
        origin["path"] = Path(origin["path"]).relative_to(folder.root.resolve()).as_posix()
    return origin


class TrialLog:
    """It owns one problem's verdicts during a run, and writes each new trial to the store.

    `tuning_id` also seeds the confirmation's data: it is new for each tuning, and never the search's seed.
    """

    def __init__(self, bound: BoundProblem, data: TrialData, store: Store, conditions: Sequence[str]) -> None:
        self._bound, self._data, self._store, self._conditions, self.tuning_id = bound, data, store, conditions, 0
        self.verdicts: dict[Candidate, Outcome] = {}
        self.searched: set[Candidate] = set()
        self.inherited: list[Trial] = []
        self._recordings: Recordings | None = None
        self._opened = time.time()

    def inherit(self, cache: str, deadlines: Deadlines) -> None:
        """Take the stored trials that still hold: in the space, with the same key, and not cut short by a deadline."""
        stored = self._store.history(self._bound.device, self._bound.problem.as_dict(), cache)
        candidates = filter(self._bound.fits, {trial.candidate for trial in stored})
        keys = {each: key_of(each, self._bound, self._data, self._conditions) for each in candidates}
        for trial in stored:
            evidence = trial.outcome.evidence
            is_cut_short = trial.outcome.status == "timeout" and deadlines.of(evidence["step"]) > evidence["deadline_s"]
            if keys.get(trial.candidate) == trial.key and not is_cut_short:
                self.inherited.append(trial)
                self._note(trial)

    def begin(self, run_id: int, folder: Folder) -> None:
        problem, origin = self._bound.problem, stored_origin(self._bound.problem, folder)
        self._recordings = Recordings(folder.recordings) if origin["kind"] == "call" else None
        amounts = {"flops": problem.flops, "bytes": problem.bytes_moved, "nodes": problem.nodes}
        details = {"label": problem.label, **amounts, "check": self._data.check_kind, "origin": origin}
        self.tuning_id = self._store.begin_tuning(run_id, problem.as_dict(), details, self.inherited)

    def record(self, phase: Phase, candidate: Candidate, outcome: Outcome, stages: Sequence[StageTime] = ()) -> None:
        arrays = None
        if self._recordings:
            case = self._data.case(candidate, SEARCH_DATA_SEED if phase == "search" else self.tuning_id)
            arrays = recording(case, self._bound.problem.tolerance, self._recordings)
        trial = Trial(0, key_of(candidate, self._bound, self._data, self._conditions), phase, candidate, outcome)
        self._store.add_trial(self.tuning_id, trial, self._bound.plan(candidate), arrays, stages)
        self._note(trial)

    def finish(self, entry: Entry | None) -> None:
        self._store.finish_tuning(self.tuning_id, entry)
        if self._recordings:
            self._recordings.prune(self._store.recordings_in_use(), older_than=self._opened)

    def fastest_ns(self, count: int) -> list[float]:
        return heapq.nsmallest(count, (outcome.median_ns for outcome in self.verdicts.values() if outcome.ok))

    @property
    def best_ns(self) -> float:
        return min(self.fastest_ns(1), default=math.inf)

    def _note(self, trial: Trial) -> None:
        if trial.phase == "search":
            self.searched.add(trial.candidate)
        if trial.overrules(trial.candidate in self.verdicts):
            self.verdicts[trial.candidate] = trial.outcome


def key_of(candidate: Candidate, bound: BoundProblem, data: TrialData, conditions: Sequence[str]) -> str:
    problem, plan, identity = bound.problem, bound.plan(candidate), data.identity(candidate)
    return trial_key(conditions, problem.as_dict(), problem.tolerance, candidate, plan, identity)

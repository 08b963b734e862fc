"""One problem's trials in the store: those that it inherits, and those that it adds."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tuner.kernel import Candidate
from tuner.operation import origin_of
from tuner.problem import Problem, field_defaults
from tuner.search.schedule import Relative
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.recordings import Recordings
from tuner.store.records import Tuning
from tuner.trial import Outcome, Phase, Trial
from tuner.tuning.recall import recording
from tuner.tuning.relatives import find_relatives
from tuner.tuning.stages import Borrowed, StageBook
from tuner.tuning.subject import SEARCH_DATA_SEED, Subject


def stored_origin(problem: Problem, folder: Folder) -> dict[str, str]:
    origin = dict(origin_of(problem.operation))
    if "path" in origin and Path(origin["path"]).is_relative_to(folder.root.resolve()):
        # So that a project can be moved, or checked out elsewhere, with its results.
        origin["path"] = Path(origin["path"]).relative_to(folder.root.resolve()).as_posix()
    return origin


class Ledger:
    def __init__(self, subject: Subject, store: Store, folder: Folder, run_id: int) -> None:
        self.subject, self._store, self._opened = subject, store, time.time()
        self.verdicts: dict[Candidate, Outcome] = {}
        self.searched: set[Candidate] = set()
        self._stages = StageBook(subject)
        inherited = self._inherit()
        self._inherited = {trial.id for trial in inherited}
        for trial in inherited:
            self._note(trial)
        problem = subject.problem
        if not problem.is_built_in and not any(outcome.ok for outcome in self.verdicts.values()):
            subject.catch_mistakes(failed=self.verdicts)
        self._origin = stored_origin(problem, folder)
        self._recordings = Recordings(folder.recordings) if self._origin["kind"] == "call" else None
        amounts = {"flops": problem.flops, "bytes": problem.bytes_moved, "nodes": problem.nodes}
        details = {"label": problem.label, **amounts, "check": subject.check_kind, "origin": self._origin}
        self._tuning_id = store.begin_tuning(run_id, problem.as_dict(), details, inherited)

    @property
    def confirm_seed(self) -> int:
        """New for each tuning, and never the search's."""
        return self._tuning_id

    def record(self, phase: Phase, candidate: Candidate, outcome: Outcome) -> None:
        subject, data_seed = self.subject, SEARCH_DATA_SEED if phase == "search" else self.confirm_seed
        arrays = recording(subject, candidate, data_seed, self._recordings) if self._recordings else None
        trial = Trial(0, subject.key(candidate), phase, candidate, outcome)
        stages = self._stages.times(candidate, outcome) if phase == "search" else []
        self._store.add_trial(self._tuning_id, trial, subject.plan(candidate), arrays, stages)
        self._note(trial)

    def borrowed_stages(self) -> list[Borrowed]:
        return self._stages.borrow(self._store)

    def relatives(self) -> list[Relative]:
        subject = self.subject
        return find_relatives(
            self._store, subject.problem.as_dict(), subject.runner.device, subject.cache, self._inherited
        )

    def entry(self, winner: Candidate, measured: Mapping[str, Any]) -> dict[str, Any]:
        problem = self.subject.problem
        # A T1 file's name need not be given in a lookup, unless two files have the same kernel.
        defaults = problem.fields if self._origin["kind"] == "t1" else field_defaults(problem.operation)
        return {
            "problem": problem.as_dict(),
            **({} if problem.is_built_in else {"defaults": json.loads(json.dumps(defaults))}),
            **({"nodes": list(problem.nodes)} if problem.nodes else {}),
            "kernel": winner.kernel,
            "config": dict(winner.config),
            **measured,
            "check": self.subject.check_kind,
            "cache": self.subject.cache,
        }

    def finish(self, entry: Mapping[str, Any] | None) -> Tuning:
        self._store.finish_tuning(self._tuning_id, entry)
        if self._recordings:
            self._recordings.prune(self._store.recordings_in_use(), older_than=self._opened)
        return self._store.tuning(self._tuning_id)

    def _inherit(self) -> list[Trial]:
        """The stored trials that still hold: in the space, with the same key, and not cut short by a deadline."""
        subject = self.subject
        stored = self._store.history(subject.runner.device, subject.problem.as_dict(), subject.cache)
        keys = {c: subject.key(c) for c in {trial.candidate for trial in stored} if subject.fits(c)}
        return [trial for trial in stored if keys.get(trial.candidate) == trial.key and not self._was_cut_short(trial)]

    def _was_cut_short(self, trial: Trial) -> bool:
        evidence, deadlines = trial.outcome.evidence, self.subject.runner.deadlines
        return trial.outcome.status == "timeout" and deadlines.of(evidence["step"]) > evidence["deadline_s"]

    def _note(self, trial: Trial) -> None:
        if trial.phase == "search":
            self.searched.add(trial.candidate)
        if trial.overrules(trial.candidate in self.verdicts):
            self.verdicts[trial.candidate] = trial.outcome

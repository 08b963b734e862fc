"""One problem's trials in the store: those that it inherits, and those that it adds."""

import bisect
import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tuner.core import Candidate, Entry, Outcome, Phase, Trial, origin_of
from tuner.core.campaign import Sanitize
from tuner.core.identity import trial_key
from tuner.core.problem import BoundProblem, Problem
from tuner.core.ranges import Sizes
from tuner.core.trial import trial_row, variation
from tuner.runtime.machine.drivers import simulator_environment
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.blame import DOUBTFUL_STATUSES
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.protocol import TuningStore
from tuner.store.recordings import Recordings
from tuner.store.records import StageTime
from tuner.support.labels import with_objective
from tuner.tuning.measuring.meter import Meter
from tuner.tuning.measuring.trial_data import SEARCH_DATA_SEED, TrialData
from tuner.tuning.recording.recorded_call import has_arrays, keeps_arrays, record_trial, remove_arrays_of

# The opening of the message of a failure on a model's real values.
ON_A_SAMPLE = "on the sample's real values"
# A variation is taken over this many of the latest times, so that one noisy run is forgotten.
_RECENT_MOMENTS = 5


def stored_origin(problem: Problem, folder: Folder) -> dict[str, str]:
    """Return where a problem's operation came from, with a path inside the folder as a relative one."""
    origin = dict(origin_of(problem.operation))
    if "path" in origin and Path(origin["path"]).is_relative_to(folder.root.resolve()):
        # So that a project can be moved, or checked out elsewhere, with its results.
        origin["path"] = Path(origin["path"]).relative_to(folder.root.resolve()).as_posix()
    return origin


class PartOfRange(NamedTuple):
    """A ranged problem, and the sizes at which an ordinary problem is one of its."""

    problem: Problem
    sizes: Sizes


class TrialLog:
    """One problem's trials during a run. `inherit` reads stored ones; then come `begin`, `record` and `finish`.

    The logs of a range's sizes share the ranged problem's tuning: one of them begins it, and the others `join`.

    Attributes:
        verdicts: Each config's deciding outcome.
        searched: The configs that a search has measured, which count against the budget.
        search_s: How long their trials took.
        inherited: The stored trials that still hold.
        tuning_id: The tuning's id in the store. It also seeds the confirmation's data, since it is new for each
            tuning, and never the search's seed.
    """

    def __init__(
        self,
        bound: BoundProblem,
        data: TrialData,
        store: TuningStore,
        conditions: Sequence[str],
        meter: Meter,
        part_of: PartOfRange | None = None,
    ) -> None:
        self._bound = bound
        self._data = data
        self._store = store
        self._conditions = conditions
        self.meter = meter
        self._stored_problem, self._sizes = part_of or PartOfRange(bound.problem, {})

        self.tuning_id = 0
        self.verdicts: dict[Candidate, Outcome] = {}
        self.searched: set[Candidate] = set()
        self.search_s = 0.0
        self.inherited: list[Trial] = []

        self._times_ns: list[float] = []  # Those of the verdicts that passed, sorted.
        self._moments_ns: dict[Candidate, list[float]] = {}  # Each time that a candidate has shown, oldest first.
        self._drifts = [1.0]  # A control's times during the search, over its first.
        self._unreported: list[dict[str, Any]] = []
        self._recordings: Recordings | None = None
        self._is_deferring = False
        self._deferred: Callable[[], object] | None = None
        self._opened = time.time()

    def inherit(self, cache: str, deadlines: Deadlines, sanitize: Sanitize) -> None:
        """Take the stored trials that still hold: in the space, with the same key, and with their verdict proved."""
        stored = self._store.history(self._bound.device, self._bound.problem.as_dict(), cache)
        self.take_stored(stored, deadlines, sanitize)

    def take_stored(self, stored: Sequence[Trial], deadlines: Deadlines, sanitize: Sanitize) -> None:
        """Inherit those of some stored trials that still hold."""
        candidates = filter(self._bound.fits, {trial.candidate for trial in stored})
        keys = {each: key_of(each, self._bound, self._data, self._conditions) for each in candidates}

        changed: dict[int, Mapping[str, float]] = {}
        for trial in stored:
            if keys.get(trial.candidate) != trial.key or not _is_proved(trial.outcome, deadlines):
                continue
            if not self.meter.accepts(trial.outcome, trial.phase == "search") or _is_set_aside(trial, sanitize):
                continue

            # A metric is a function that may have changed.
            outcome = self.meter.with_metrics(trial.candidate, trial.outcome)
            if outcome != trial.outcome:
                changed[trial.id] = outcome.measurements
            self.inherited.append(dataclasses.replace(trial, outcome=outcome))
            self._note(self.inherited[-1])

        if changed:
            self._store.replace_measurements(changed)

    def begin(
        self,
        run_id: int,
        folder: Folder,
        objective: str,
        more_details: Mapping[str, Any],
        inherited: Sequence[Trial] | None = None,
    ) -> None:
        """Store the start of the tuning, which gives it its id. A range gives what all its sizes have `inherited`."""
        problem = self._stored_problem
        origin = stored_origin(problem, folder)
        if origin["kind"] == "call":
            self._recordings = Recordings(folder.recordings, keeps_arrays(origin), 1 + len(problem.data_sets))

        details = {
            "label": with_objective(problem.label, objective),
            "flops": problem.flops,
            "bytes": problem.bytes_moved,
            "nodes": problem.nodes,
            "check": self._data.check_kind,
            "origin": origin,
            **more_details,
        }
        if own := self._data.own_launch:
            details["own_launch"] = {"kernel": own.kernel, "config": dict(own.config)}
        if problem.data_sets:
            details["further_data_sets"] = len(problem.data_sets)
        self.tuning_id = self._store.begin_tuning(run_id, problem.as_dict(), details, inherited or self.inherited)

    def join(self, first: "TrialLog") -> None:
        """Record into the tuning that the log of another size of the same range has begun."""
        self.tuning_id = first.tuning_id
        self._recordings = first._recordings

    def carry_on(self, verdicts: Mapping[Candidate, Outcome]) -> None:
        """Start from the verdicts of an earlier log of the same size, in this run."""
        self.verdicts = dict(verdicts)
        self._times_ns = sorted(outcome.median_ns for outcome in verdicts.values() if outcome.ok)

    def record(self, phase: Phase, candidate: Candidate, outcome: Outcome, stages: Sequence[StageTime] = ()) -> None:
        """Commit a trial to the store, and count its verdict."""
        self.commit_deferred()
        plan = self._bound.plan(candidate)
        if self._sizes:
            outcome = dataclasses.replace(outcome, evidence={**outcome.evidence, "sizes": dict(self._sizes)})

        key = key_of(candidate, self._bound, self._data, self._conditions)
        trial = Trial(0, key, phase, candidate, outcome)  # The store gives it its id.
        recording = None
        if self._recordings and has_arrays(trial):
            data_seed = self.tuning_id if phase == "confirm" else SEARCH_DATA_SEED
            recording = record_trial(candidate, self._data, data_seed, self._bound.problem.tolerance, self._recordings)

        self._deferred = functools.partial(self._store.add_trial, self.tuning_id, trial, plan, recording, stages)
        if not self._is_deferring:
            self.commit_deferred()

        self._note(trial)
        if phase == "search":
            self._unreported.append({**self._sizes, **trial_row(candidate, outcome)})

    @contextlib.contextmanager
    def deferring(self) -> Iterator[None]:
        """Within a block, let a trial's commit wait for `commit_deferred`, the next trial or the block's end."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False
            self.commit_deferred()

    def commit_deferred(self) -> None:
        commit, self._deferred = self._deferred, None
        if commit:
            commit()

    def take_latest(self) -> list[dict[str, Any]]:
        """Return the search's trials since the last call of this."""
        latest, self._unreported = self._unreported, []
        return latest

    def finish(self, entry: Entry | None) -> None:
        """Store the tuning's end, with its winner's entry, and delete the kept arrays that no trial needs."""
        self._store.finish_tuning(self.tuning_id, entry)
        if self._recordings:
            assert isinstance(self._store, Store)  # Only a call has recordings, and no call goes to a fleet.
            self._recordings.prune(self._store.recordings_in_use(), older_than=self._opened)
            if not self._recordings.keeps:
                remove_arrays_of(self._stored_problem.as_dict(), self._store, self._recordings)

    def fastest_ns(self, count: int) -> list[float]:
        return self._times_ns[:count]

    @property
    def best_ns(self) -> float:
        return min(self.fastest_ns(1), default=math.inf)

    def variation_of(self, candidate: Candidate) -> float:
        """Return how far times have lately moved from one moment to another: a candidate's own, or the control's."""
        latest = self._moments_ns.get(candidate, [])[-_RECENT_MOMENTS:], self._drifts[-_RECENT_MOMENTS:]
        return max(map(variation, latest))

    def _note(self, trial: Trial) -> None:
        if trial.outcome.ok and trial.outcome.samples_ns:
            self._moments_ns.setdefault(trial.candidate, []).append(trial.outcome.median_ns)
        if "drift" in trial.outcome.measurements:
            self._drifts.append(trial.outcome.measurements["drift"])
        if trial.phase == "search":
            self.searched.add(trial.candidate)
            self.search_s += sum(trial.outcome.spent_s.values())
        earlier = self.verdicts.get(trial.candidate)
        if not trial.overrules(earlier is not None):
            return

        self.verdicts[trial.candidate] = trial.outcome
        if earlier and earlier.ok:
            self._times_ns.remove(earlier.median_ns)
        if trial.outcome.ok:
            bisect.insort(self._times_ns, trial.outcome.median_ns)


def _is_proved(outcome: Outcome, deadlines: Deadlines) -> bool:
    """Say whether a stored verdict rests on as much as this run would ask. A winner is checked again in any case."""
    evidence = outcome.evidence
    if outcome.status == "timeout" and deadlines.of(evidence["step"]) > evidence["deadline_s"]:
        return False
    if outcome.status in DOUBTFUL_STATUSES:
        return "repeated" in evidence or "work_group_limit" in evidence
    # A failure on a sample that lacks the mark was judged without regard to rounding ties.
    return "examined" in evidence or not evidence.get("message", "").startswith(ON_A_SAMPLE)


def _is_set_aside(trial: Trial, sanitize: Sanitize) -> bool:
    """Say whether a trial is a finding of Oclgrind's in a winner, and should not count in this run."""
    evidence = trial.outcome.evidence
    if trial.phase == "search" or "sanitizer" not in evidence:
        return False
    # A report that lacks the mark was not tested on the device. The config is simulated again, if it wins again.
    return not sanitize or ("examined" not in evidence and simulator_environment() is not None)


def key_of(candidate: Candidate, bound: BoundProblem, data: TrialData, conditions: Sequence[str]) -> str:
    """Return a trial's key: a hash of all that its verdict and its time depend on."""
    problem = bound.problem
    plan = bound.plan(candidate)
    return trial_key(conditions, problem.as_dict(), problem.tolerance, candidate, plan, data.identity(candidate))

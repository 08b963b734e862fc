"""What became of one config on one device, and the table entry that a winner becomes."""

import functools
import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tuner.core.kernel import Candidate

Status = Literal["ok", "build_failed", "launch_failed", "wrong", "out_of_bounds", "timeout", "crashed"]
# Only a range has trials that are a "check": those of its chosen configs, at sizes where they are not timed.
Phase = Literal["search", "confirm", "check"]


@dataclass(frozen=True)
class Outcome:
    """What became of one config.

    A failure's `evidence` has a `message`, and details by its kind. `spent_s` is wall time by activity, and
    `measurements` has what else was read, by name.
    """

    status: Status
    samples_ns: tuple[float, ...] = ()
    error: float | None = None
    evidence: Mapping[str, Any] = field(default_factory=dict)
    stages_ns: Mapping[str, float] = field(default_factory=dict)
    spent_s: Mapping[str, float] = field(default_factory=dict)
    measurements: Mapping[str, float] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @functools.cached_property
    def median_ns(self) -> float:
        """The median of the samples, which is infinite for a failure."""
        return statistics.median(self.samples_ns) if self.ok else float("inf")


@dataclass(frozen=True)
class Trial:
    """A stored outcome. Trials with equal keys measured the same thing under the same check."""

    id: int
    key: str
    phase: Phase
    candidate: Candidate
    outcome: Outcome

    @property
    def sizes(self) -> Mapping[str, int]:
        """In a ranged problem, the sizes at which it ran; else nothing."""
        return dict(self.outcome.evidence.get("sizes", {}))

    def overrules(self, has_verdict: bool) -> bool:
        """Say whether this trial replaces its config's verdict.

        A passed confirmation leaves the search's time in place, since only times from the search can rank configs that
        were never confirmed.
        """
        return self.phase == "search" or not self.outcome.ok or not has_verdict


RESULT_COLUMNS = ("status", "median_ns", "error", "evidence", "check", "kernel", "id")


def trial_row(candidate: Candidate, outcome: Outcome) -> dict[str, Any]:
    """Return a trial as users see it. A parameter that is named like another column gets an underscore."""
    config = {f"{name}_" if name in RESULT_COLUMNS else name: value for name, value in candidate.config.items()}
    return {
        **config,
        "status": outcome.status,
        "median_ns": outcome.median_ns if outcome.ok else None,
        "error": outcome.error,
        "evidence": outcome.evidence.get("message", ""),
        "kernel": candidate.kernel,
        **outcome.measurements,
    }


def interval(samples: Sequence[float]) -> tuple[float, float]:
    """Return a 95% interval for the median that assumes no distribution. Under six samples it is their whole range."""
    ordered, count = sorted(samples), len(samples)
    dropped = 0
    while sum(math.comb(count, below) for below in range(dropped + 2)) / 2**count <= 0.025:
        dropped += 1
    return ordered[dropped], ordered[-1 - dropped]


def variation(times: Sequence[float]) -> float:
    """Return by what part the longest of one program's times exceeds the shortest, rounded up to a percent."""
    positive = [each for each in times if each > 0] or [1]
    return math.ceil(100 * (max(positive) / min(positive) - 1)) / 100


Entry = Mapping[str, Any]


class EntryKey(NamedTuple):
    """What an entry is replaced by: a table has one entry for each of these."""

    op: str
    problem: str
    cache: str
    objective: str
    arguments: str

    @property
    def question(self) -> "EntryKey":
        """Return the part that a lookup can ask for."""
        return self._replace(arguments="")


def entry_key(entry: Entry) -> EntryKey:
    problem = entry["problem"]
    return EntryKey(
        op=problem["op"],
        problem=json.dumps(problem, sort_keys=True),
        cache=entry.get("cache", "warm"),
        objective=entry.get("objective", ""),
        arguments=entry.get("arguments", ""),
    )

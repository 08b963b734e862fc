"""Timing a search's finalists afresh until one is the winner, and making its entry."""

import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tuner.core import Candidate, Device, Outcome, interval, origin_of
from tuner.core.campaign import Settings
from tuner.core.identity import source_hash
from tuner.core.plan import PREPARE, Plan, scratch_bytes
from tuner.core.problem import Problem, field_defaults
from tuner.runtime.sanitizer import Sanitized
from tuner.search.confirm import ENOUGH_ROUNDS, FINALISTS, choose_winner
from tuner.tuning.evaluator import Evaluator
from tuner.tuning.trial_log import TrialLog
from tuner.version import __version__

CONFIRM_S = 3.0


class Confirmed(NamedTuple):
    winner: Candidate
    outcomes: Mapping[Candidate, Outcome]
    sanitized: str | None


def estimate_s(log: TrialLog, default: Candidate) -> float:
    """Estimate a confirmation's time: enough rounds of turns, each with four launches and two inspections."""
    verdict = log.verdicts.get(default)
    times_ns = [*log.fastest_ns(FINALISTS), *([verdict.median_ns] if verdict and verdict.ok else [])]
    return ENOUGH_ROUNDS * sum(4e-9 * time_ns + 0.025 for time_ns in times_ns)


class Confirmation:
    """It runs once, after a search. `assembled` has the expected times of pipelines that may never have run."""

    def __init__(
        self, evaluator: Evaluator, log: TrialLog, assembled: Mapping[Candidate, float], settings: Settings
    ) -> None:
        self._evaluator, self._log, self._assembled, self._settings = evaluator, log, assembled, settings

    def run(
        self,
        default: Candidate,
        previous: Sequence[Candidate],
        deadline: float,
        sanitize: Callable[[Candidate], Sanitized],
    ) -> Confirmed | None:
        """Let the next best replace finalists that fail, until none that waits looks faster than the winner."""

        def allowance_s() -> float:
            return min(max(CONFIRM_S, estimate_s(self._log, default)), deadline - time.monotonic())

        while entrants := list(filter(self._may_win, dict.fromkeys([*self._finalists(), default, *previous]))):
            outcomes = self._evaluator.compare(entrants, self._log.tuning_id, allowance_s, self._settings.seed)
            for candidate, outcome in outcomes.items():
                self._log.record("confirm", candidate, outcome)
            scope = None
            while (winner := choose_winner(outcomes, previous)) and self._settings.sanitize:
                finding, scope, _ = sanitize(winner)
                if finding is None:
                    break
                self._log.record("confirm", winner, finding)
                outcomes[winner] = finding
            waiting = [finalist for finalist in self._finalists() if finalist not in outcomes]
            if winner and all(self._expected_ns(other) >= self._expected_ns(winner) for other in waiting):
                return Confirmed(winner, outcomes, scope)
        return None

    def _finalists(self) -> list[Candidate]:
        hopefuls = filter(self._may_win, dict.fromkeys([*self._assembled, *self._log.verdicts]))
        best = sorted(hopefuls, key=self._expected_ns)[:FINALISTS]
        return [candidate for candidate in best if self._expected_ns(candidate) <= 2 * self._expected_ns(best[0])]

    def _expected_ns(self, candidate: Candidate) -> float:
        verdict = self._log.verdicts.get(candidate)
        return verdict.median_ns if verdict else self._assembled[candidate]

    def _may_win(self, candidate: Candidate) -> bool:
        return candidate not in self._log.verdicts or self._log.verdicts[candidate].ok


def problem_part(problem: Problem, winner: Candidate) -> dict[str, Any]:
    # A T1 file's name need not be given in a lookup, unless two files have the same kernel.
    defaults = problem.fields if origin_of(problem.operation)["kind"] == "t1" else field_defaults(problem.operation)
    return {
        "problem": problem.as_dict(),
        **({} if problem.is_built_in else {"defaults": json.loads(json.dumps(defaults))}),
        **({"nodes": list(problem.nodes)} if problem.nodes else {}),
        "kernel": winner.kernel,
        "config": dict(winner.config),
    }


def measured_part(outcome: Outcome, default: Outcome | None, plan: Plan, device: Device) -> dict[str, Any]:
    low, high = interval(outcome.samples_ns)
    stages = {stage: round(time_ns) for stage, time_ns in outcome.stages_ns.items()}
    prepare_ns, (scratch, prepared) = stages.pop(PREPARE, None), scratch_bytes(plan)
    return {
        "median_ns": math.ceil(outcome.median_ns),
        "interval_ns": [math.floor(low), math.ceil(high)],
        "default_ns": math.ceil(default.median_ns) if default and default.ok else None,
        **({"stages_ns": stages} if stages else {}),
        **({} if prepare_ns is None else {"prepare_ns": prepare_ns, "prepared_bytes": prepared}),
        "scratch_bytes": scratch,
        "error": float(f"{min(outcome.error or 0, 1e300):.3g}"),
        "source_hash": source_hash(plan),
        "driver": device.driver,
        "tuner_version": __version__,
    }

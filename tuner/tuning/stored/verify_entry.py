"""Checking and timing the winner of one size again."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core import Candidate, Entry
from tuner.core.campaign import Sanitize
from tuner.core.identity import is_as_tuned
from tuner.core.problem import BoundProblem
from tuner.errors import InputError
from tuner.report.summary import examination_note
from tuner.runtime.protocol.sampling import Sampling
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.recording.recorded_call import RecordedCall
from tuner.tuning.winners.confirmation import FURTHER_S
from tuner.tuning.winners.entry import measured_part
from tuner.tuning.winners.hidden_faults import find_hidden_faults

# Far from the search's seed and from those of confirmations, which count up from 1.
DATA_SEED = 1 << 40
# The optional parts of an entry that must not outlive the measurement that made them.
_NOTES = ("sanitized", "unexamined", "weak_check", "program_faults", "data_sets")
_MEASURED_ANEW = (*_NOTES, "stages_ns", "prepare_ns", "prepared_bytes", "measurements")


@dataclass(frozen=True)
class Verified:
    """What became of one entry, or of one piece of a ranged entry.

    Attributes:
        old: The entry as the table has it.
        new: The entry with this device's times, or None unless it passed.
        status: A trial's status; or "illegal" where the config does not fit; or "unchecked" where nothing is known.
        detail: The reason for the status, or remarks on an entry that passed.
        pieces: What became of each piece of a ranged entry. Its `new` has those that passed, even where others did not.
    """

    old: Entry
    new: Entry | None
    status: str
    detail: str
    label: str
    pieces: Sequence["Verified"] = ()


def verify_entry(
    entry: Entry, plans: BoundProblem | RecordedCall, evaluator: Evaluator, sanitize: Sanitize
) -> tuple[Entry | None, str, str]:
    """Return `new`, `status` and `detail` of a `Verified`. Raise InputError where the entry cannot be checked."""
    runner = evaluator.runner
    candidate = plans.candidate_of(entry["kernel"], entry["config"])
    if not plans.fits(candidate):
        return None, "illegal", why_illegal(candidate, plans)

    plan = plans.plan(candidate)
    is_changed = not is_as_tuned(entry, plan)
    if isinstance(plans, RecordedCall) and is_changed:
        raise InputError("the stored source is not the one that this entry was tuned with; run its script again")

    # A recorded call does not know its default.
    default = None
    if isinstance(plans, BoundProblem):
        default, _ = evaluator.measure_shrinking(plans, plans.default, Sampling(best_ns=0), DATA_SEED)
    outcomes = evaluator.compare([candidate, default or candidate], DATA_SEED, lambda: FURTHER_S)
    outcome = outcomes[candidate]
    if not outcome.ok:
        return None, outcome.status, outcome.evidence["message"]

    failure, notes = find_hidden_faults(candidate, evaluator, DATA_SEED, sanitize)
    if failure and "unsimulated" in failure.evidence:
        raise InputError(f"it passed on the device, but {failure.evidence['message']}")
    if failure:
        return None, failure.status, failure.evidence["message"]
    if isinstance(plans, RecordedCall) and plans.lacks_its_check(candidate):
        raise InputError("it ran cleanly, but its check is a function in a script; run that to compare its values")

    new = {name: value for name, value in entry.items() if name not in _MEASURED_ANEW} | notes
    new["config"] = dict(candidate.config)
    if isinstance(plans, BoundProblem) and plans.problem.entry_rules:
        new = {name: value for name, value in new.items() if name not in ("rules", "rule_values")}
        new |= plans.problem.entry_rules(candidate.config, runner.device)
    new |= measured_part(outcome, outcomes[default] if default else None, plan, runner.device, runner.clock.timer)

    remarks = ["its source has changed" if is_changed else "", examination_note(notes)]
    return new, "ok", "; ".join(filter(None, remarks))


def why_illegal(candidate: Candidate, plans: BoundProblem | RecordedCall) -> str:
    lacking = isinstance(plans, BoundProblem) and plans.problem.lacking(candidate.kernel, plans.device)
    return lacking or "the config is not in the kernel's space, or does not fit the device"

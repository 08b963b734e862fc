"""Running one stored trial again. It is a diagnosis, and stores nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from tuner.core import Device, Outcome, Plan, Trial
from tuner.core.campaign import Settings
from tuner.core.identity import timing_conditions
from tuner.core.problem import BoundProblem
from tuner.core.ranged_problem import RangedProblem
from tuner.errors import DeviceError, InputError
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.devices.selection import select
from tuner.runtime.oclgrind.sanitizer import require_simulator
from tuner.runtime.protocol.sampling import Sampling
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.records import Run, Tuning
from tuner.store.run_devices import is_of
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.measuring.trial_data import SEARCH_DATA_SEED, TrialData
from tuner.tuning.placement import Placement
from tuner.tuning.preflight.device_choice import find_devices, open_runner
from tuner.tuning.recording.recorded_call import RecordedCall
from tuner.tuning.recording.trial_log import key_of
from tuner.tuning.stored.stored_problem import find_stored_problem, open_stored_problem
from tuner.tuning.winners.hidden_faults import find_hidden_faults

# The keys of evidence that show a failure to have been found in a winner, and not in a plain trial.
_HIDDEN_FAULT_MARKS = {"examined", "sanitizer", "unsimulated"}


@dataclass(frozen=True)
class Retried:
    """A stored trial and its tuning, with the device, the plan and the outcome of its repetition.

    `is_compared` is false where the values could not be compared, because the check is a function in a script.
    """

    trial: Trial
    tuning: Tuning
    device: Device
    plan: Plan
    outcome: Outcome
    is_compared: bool


def retry_trial(
    trial_id: int, folder: Folder, placement: Placement, notify: Callable[[str], None], **settings: Any
) -> Retried:
    """Repeat a trial on its own data, under its run's settings except for those in `settings`."""
    with Store(folder.database) as store:
        trial, tuning = store.find_trial(trial_id)
    run = tuning.run
    chosen = Settings().override(**{**run.settings, "max_temperature": None}).override(**settings)
    device = _choose_device(run, placement, notify)

    with exclusive(device, None, notify), open_runner(device, chosen, notify=notify) as runner:
        problem = find_stored_problem(tuning.problem, tuning, folder, (), notify)
        if isinstance(problem, RangedProblem):
            problem = problem.at(trial.sizes)
        plans, data = open_stored_problem(problem, tuning.at(trial.sizes), folder, runner)
        candidate = plans.candidate_of(trial.candidate.kernel, trial.candidate.config)
        if not plans.fits(candidate):
            raise InputError(f"trial {trial_id}: its config is no longer legal, or does not fit {device}")

        conditions = timing_conditions(device, run.cache, runner.clock.timer)
        is_elsewhere = not is_of(run.facts, device) or device.driver != run.driver
        if isinstance(plans, BoundProblem) and (
            is_elsewhere or key_of(candidate, plans, cast(TrialData, data), conditions) != trial.key
        ):
            notify("the device, driver, source or check has changed since this trial was stored")

        evaluator = Evaluator(plans.plan, data, runner, run.cache)
        data_seed = tuning.data_seed if trial.phase == "confirm" else SEARCH_DATA_SEED
        outcome = evaluator.measure(candidate, Sampling(), data_seed)
        if outcome.ok and _HIDDEN_FAULT_MARKS.intersection(trial.outcome.evidence):
            if "sanitizer" in trial.outcome.evidence and chosen.sanitize:
                require_simulator()
            outcome = find_hidden_faults(candidate, evaluator, data_seed, chosen.sanitize).failure or outcome

        is_compared = not (isinstance(data, RecordedCall) and data.lacks_its_check(candidate))
        return Retried(trial, tuning, device, plans.plan(candidate), outcome, is_compared)


def _choose_device(run: Run, placement: Placement, notify: Callable[[str], None]) -> Device:
    """Return the device that was asked for, or else one of the run's own model."""
    devices = find_devices(placement.remote, notify)
    if placement.device is not None:
        return select(devices, placement.device)[0]
    for device in devices:
        if is_of(run.facts, device):
            return device
    raise DeviceError(f"the trial ran on {run.device}, which is not here; choose another with --device")

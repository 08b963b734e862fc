"""Running one stored trial again. It is a diagnosis, and stores nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tuner.campaign import Settings
from tuner.device import Device
from tuner.errors import DeviceError, InputError, unknown
from tuner.kernels import built_in_operations
from tuner.plan import Plan
from tuner.problem import Problem
from tuner.runtime.devices import list_devices, select
from tuner.runtime.locks import exclusive
from tuner.runtime.timing import Sampling
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.records import Run, Tuning
from tuner.trial import Outcome, Trial
from tuner.tuning.preflight import check_problems
from tuner.tuning.run import open_runner
from tuner.tuning.subject import SEARCH_DATA_SEED, Subject


@dataclass(frozen=True)
class Retried:
    trial: Trial
    tuning: Tuning
    device: Device
    plan: Plan
    outcome: Outcome


def retry_trial(
    trial_id: int, folder: Folder, wanted: str | None, notify: Callable[[str], None], **settings: Any
) -> Retried:
    with Store(folder.database) as store:
        trial, tuning = store.find_trial(trial_id)
    operations = built_in_operations()
    if tuning.problem["op"] not in operations:
        raise unknown("operation", tuning.problem["op"], operations)
    problem = Problem.parse(operations[tuning.problem["op"]], tuning.problem)
    chosen = Settings().override(**tuning.run.settings).override(**settings)
    device = _find_device(tuning.run, wanted)
    check_problems([problem], device)
    with exclusive(device, None, notify), open_runner(device, chosen) as runner:
        subject = Subject(problem, runner, tuning.run.cache)
        if not subject.fits(trial.candidate):
            raise InputError(f"trial {trial_id}: its config is no longer legal, or does not fit {device}")
        if subject.key(trial.candidate) != trial.key:
            notify("the device, driver, source or check has changed since this trial was stored")
        data_seed = SEARCH_DATA_SEED if trial.phase == "search" else tuning.id
        outcome = subject.measure(trial.candidate, Sampling(), data_seed)
        return Retried(trial, tuning, device, subject.plan(trial.candidate), outcome)


def _find_device(run: Run, wanted: str | None) -> Device:
    devices = list_devices()
    if wanted is not None:
        return select(devices, wanted)[0]
    for device in devices:
        if (device.platform, device.name) == (run.platform, run.name):
            return device
    raise DeviceError(f"the trial ran on {run.device}, which is not here; choose another with --device")

"""Running one stored trial again. It is a diagnosis, and stores nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tuner.campaign import Settings
from tuner.device import Device
from tuner.errors import DeviceError, InputError
from tuner.plan import Plan
from tuner.runtime.devices import list_devices, select
from tuner.runtime.locks import exclusive
from tuner.runtime.timing import Sampling
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.records import Tuning
from tuner.trial import Outcome, Trial
from tuner.tuning.recall import Recorded, recall
from tuner.tuning.run import open_runner
from tuner.tuning.subject import SEARCH_DATA_SEED, Subject


@dataclass(frozen=True)
class Retried:
    """`is_compared` is false where the values could not be, because the comparison is a function in a script."""

    trial: Trial
    tuning: Tuning
    device: Device
    plan: Plan
    outcome: Outcome
    is_compared: bool


def retry_trial(
    trial_id: int, folder: Folder, wanted: str | None, notify: Callable[[str], None], **settings: Any
) -> Retried:
    with Store(folder.database) as store:
        trial, tuning = store.find_trial(trial_id)
    run = tuning.run
    chosen = Settings().override(**run.settings).override(**settings)
    devices = list_devices()
    same = [device for device in devices if (device.platform, device.name) == (run.platform, run.name)]
    if wanted is None and not same:
        raise DeviceError(f"the trial ran on {run.device}, which is not here; choose another with --device")
    device = same[0] if wanted is None else select(devices, wanted)[0]
    with exclusive(device, None, notify), open_runner(device, chosen) as runner:
        subject = recall(tuning.problem, tuning, folder, runner, run.cache, (), notify)
        candidate = subject.completed(trial.candidate)
        if not subject.fits(candidate):
            raise InputError(f"trial {trial_id}: its config is no longer legal, or does not fit {device}")
        if isinstance(subject, Subject) and subject.key(candidate) != trial.key:
            notify("the device, driver, source or check has changed since this trial was stored")
        outcome = subject.measure(
            candidate, Sampling(), SEARCH_DATA_SEED if trial.phase == "search" else tuning.data_seed
        )
        if outcome.ok and "sanitizer" in trial.outcome.evidence:
            outcome = subject.sanitize(candidate).finding or outcome
        is_compared = not (isinstance(subject, Recorded) and subject.lacks_its_check(candidate))
        return Retried(trial, tuning, device, subject.plan(candidate), outcome, is_compared)

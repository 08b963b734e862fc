"""Choosing how a campaign runs: on one device, on several of this host's, or on a Dask cluster."""

import importlib.util
import time

from tuner.campaign import Campaign
from tuner.errors import InputError
from tuner.fleet.coordinator import Coordinator
from tuner.fleet.threads import ThreadCrew
from tuner.lookup import Table
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.tuning.progress import Progress
from tuner.tuning.run import Tuned, checked_devices, run_on_one
from tuner.units import parse_seconds

DEFAULT_WAIT_S = 15.0


def run_anywhere(
    campaign: Campaign,
    device: str | int | None,
    folder: Folder,
    progress: Progress,
    previous: Table | None = None,
    scheduler: str | None = None,
    wait: float | str | None = None,
) -> list[Tuned]:
    started, entries = time.monotonic(), previous.entries if previous else []
    if scheduler is None:
        if wait is not None:
            raise InputError("--wait is for a run with --scheduler")
        choices = checked_devices(campaign, device, folder)
        if len(choices) == 1:
            return run_on_one(campaign, choices[0], folder, progress, entries, started)
        with (
            Store(folder.database, create=True) as store,
            ThreadCrew([c[0] for c in choices], campaign, folder) as crew,
        ):
            return Coordinator(campaign, crew, store, folder, progress, entries).run(started)
    try:
        wait_s = DEFAULT_WAIT_S if wait is None else parse_seconds(wait)
    except ValueError as error:
        raise InputError(f"--wait: {error}") from None
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError("--scheduler: give an address, such as tcp://host:8786")
    if importlib.util.find_spec("distributed") is None:
        raise InputError('--scheduler needs Dask; install it with: pip install "opencl-tuner[fleet]"')
    from tuner.fleet.cluster import DaskCrew, connect

    with connect(scheduler.strip()) as client, Store(folder.database, create=True) as store:
        progress.say(f"Waiting for the workers of {scheduler}")
        cluster = DaskCrew(client, device, campaign, store, folder, wait_s)
        return Coordinator(campaign, cluster, store, folder, progress, entries).run(started)

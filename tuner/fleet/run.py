"""Running a campaign: choosing its pool of devices, and handing that to the coordinator."""

import contextlib
import dataclasses
import functools
import importlib.util
import os
import time
from pathlib import Path

from tuner.core.campaign import Campaign
from tuner.errors import InputError
from tuner.fleet.coordinator import Coordinator, DevicePool, Tuned
from tuner.fleet.preloading import preload
from tuner.fleet.single_device import SingleDevice
from tuner.fleet.thread_pool import ThreadPool
from tuner.lookup import Table
from tuner.runtime.devices.selection import devices_of
from tuner.runtime.oclgrind.sanitizer import require_simulator
from tuner.runtime.processes.worker_process import Worker
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.recordings import Recordings
from tuner.support.units import parse_seconds
from tuner.tuning.measuring.meter import require_measurable
from tuner.tuning.placement import Placement
from tuner.tuning.preflight.capacity import check_problems
from tuner.tuning.preflight.device_choice import choose_devices
from tuner.tuning.progress import Progress
from tuner.tuning.winners.table_publisher import table_entries

DEFAULT_WAIT_S = 15.0


def run_campaign(
    campaign: Campaign,
    placement: Placement,
    folder: Folder,
    progress: Progress,
    previous: Table | None = None,
    *,
    only_one: bool = False,
    writes_report: bool = True,
) -> list[Tuned]:
    """Tune a campaign on this host's devices, on targets', or on a Dask scheduler's. `previous` has more previous
    winners.
    """
    device = placement.device
    remote = placement.remote
    scheduler = placement.scheduler
    if scheduler is not None and remote.urls:
        raise InputError("give --at or --scheduler, not both")
    require_measurable(campaign)
    if campaign.model:  # So that a project can be moved with its results, and a table names nobody's home folder.
        path = Path(os.path.relpath(Path(campaign.model["path"]).resolve(), folder.root.resolve())).as_posix()
        campaign = dataclasses.replace(campaign, model={**campaign.model, "path": path})
    Recordings(folder.recordings).protect()
    started = time.monotonic()
    pool: DevicePool
    with contextlib.ExitStack() as held:
        if scheduler is not None and (campaign.metrics or campaign.observers):
            raise InputError("metrics and observers run in this process, so they cannot go to a scheduler's workers")
        if scheduler is None:
            if placement.wait is not None and not remote.urls:
                raise InputError("--wait is for a run with --scheduler or --at")
            if campaign.settings.sanitize is True:
                require_simulator()
            deadlines = Deadlines(campaign.settings.build_timeout, campaign.settings.timeout)
            spare = None if remote.urls else held.enter_context(contextlib.closing(Worker(deadlines)))
            held.callback((loading := preload(campaign, writes_report)).join)
            found = (
                devices_of(spare, any(each.operation._needs_features for each in campaign.problems)) if spare else None
            )
            choices = choose_devices(device, remote, progress.say, found)
            if len(choices) > 1 or any(each.kind != "gpu" for each in choices[0][:1]):
                loading.join()
            for wanted, *_ in choices:
                check_problems(campaign.problems, wanted, campaign.settings.memory)
                table_entries(folder.table(wanted))
            if only_one and len(choices) > 1:
                what = f"at: {list(remote.urls)!r}" if device is None else f"device: {device!r}"
                raise InputError(f"{what} is {len(choices)} devices; call this once for each")
            store = held.enter_context(Store(folder.database, create=True))
            if len(choices) > 1:
                if spare:
                    spare.close()
                pool = held.enter_context(ThreadPool([each[0] for each in choices], campaign, folder))
            else:
                pool = SingleDevice(campaign, store, folder, progress)
                started += pool.open(choices[0], held, spare)
            loading.join()
        else:
            wait_s = _cluster_wait_s(scheduler, placement.wait)
            from tuner.fleet.dask_pool import DaskPool, connect

            client = held.enter_context(connect(scheduler.strip()))
            store = held.enter_context(Store(folder.database, create=True))
            progress.say(f"Waiting for the workers of {scheduler}")
            pool = DaskPool(client, device, campaign, store, folder, wait_s)
        coordinator = Coordinator(campaign, pool, store, folder, progress, previous.entries if previous else [])
        if isinstance(pool, SingleDevice):
            return coordinator.run(started, writes_report, functools.partial(pool.wind_down, held))
        return coordinator.run(started, writes_report)


def _cluster_wait_s(scheduler: str, wait: float | str | None) -> float:
    """Check a cluster's flags, and return how long to wait for a worker."""
    try:
        wait_s = DEFAULT_WAIT_S if wait is None else parse_seconds(wait)
    except ValueError as error:
        raise InputError(f"--wait: {error}") from None
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError("--scheduler: give an address, such as tcp://host:8786")
    if importlib.util.find_spec("distributed") is None:
        raise InputError('--scheduler needs Dask; install it with: pip install "opencl-tuner[fleet]"')
    return wait_s

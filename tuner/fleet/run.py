"""Running a campaign: choosing its pool of devices, and handing that to the coordinator."""

import contextlib
import dataclasses
import functools
import importlib.util
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuner.core import Device
from tuner.core.campaign import Campaign
from tuner.errors import InputError
from tuner.fleet.coordinator import Coordinator, DevicePool, Tuned
from tuner.fleet.preloading import is_tiny, preload
from tuner.fleet.report_helpers import ReportHelpers, affordable_helpers
from tuner.fleet.script_runs import relative_path
from tuner.fleet.single_device import SingleDevice
from tuner.fleet.thread_pool import ThreadPool
from tuner.lookup import Table
from tuner.model.bundled import DEMO_NETWORK
from tuner.model.whole_campaign import WholeCampaign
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
from tuner.tuning.whole.verdict import require_checkable
from tuner.tuning.winners.table_publisher import table_entries

# A run on a cluster waits this long for a worker that it needs.
DEFAULT_WAIT_S = 15.0
# Each helper of the report takes about 100 MB.
_MOST_REPORT_HELPERS = 4


@contextlib.contextmanager
def first_worker(placement: Placement) -> Iterator[Worker | None]:
    """Start the worker that lists this host's devices and then runs trials. A run on other machines needs none."""
    if placement.scheduler is not None or placement.remote.urls:
        yield None
        return
    with contextlib.closing(Worker(Deadlines())) as worker:
        yield worker


def run_campaign(
    campaign: Campaign,
    placement: Placement,
    folder: Folder,
    progress: Progress,
    previous: Table | None = None,
    *,
    only_one: bool = False,
    writes_report: bool = True,
    spare: Worker | None = None,
) -> list[Tuned]:
    """Tune a campaign on this host's devices, on targets', or on a Dask scheduler's.

    Args:
        campaign: The problems and the budget.
        placement: The devices, and where they are.
        folder: Where the store, the tables and the report go.
        progress: What tells the user of the run.
        previous: A table with more earlier winners to time again.
        only_one: Whether choosing several devices is an error.
        writes_report: Whether to write the report at the end.
        spare: A `first_worker`, which the caller started before it read the campaign.
    """
    if placement.scheduler is not None and placement.remote.urls:
        raise InputError("give --at or --scheduler, not both")
    if placement.scheduler is not None and isinstance(campaign, WholeCampaign):
        raise InputError("give --whole or --scheduler, not both: a cluster's workers do not get the model. Use --at")
    require_measurable(campaign)
    campaign = _with_relative_model_path(campaign, folder)
    Recordings(folder.recordings).protect()

    started = time.monotonic()
    with contextlib.ExitStack() as held:
        opener = _PoolOpener(campaign, placement, folder, progress, held)
        if placement.scheduler is None:
            pool, store, waited_s, helpers = opener.open_own_devices(spare, only_one, writes_report)
        else:
            pool, store, waited_s, helpers = opener.open_cluster(placement.scheduler)
        started += waited_s

        entries = previous.entries if previous else []
        coordinator = Coordinator(campaign, pool, store, folder, progress, entries, helpers)
        if isinstance(pool, SingleDevice):
            return coordinator.run(started, writes_report, functools.partial(pool.wind_down, held))
        return coordinator.run(started, writes_report)


def _with_relative_model_path(campaign: Campaign, folder: Folder) -> Campaign:
    """Name a model from the project's folder, so that the project can move and no table names a home folder."""
    if not campaign.model or campaign.model["path"] == DEMO_NETWORK:
        return campaign
    path = relative_path(campaign.model["path"], folder.root)
    return dataclasses.replace(campaign, model={**campaign.model, "path": path})


class _OpenPool(NamedTuple):
    """A pool and its store. `waited_s` went on waiting for other runs, and does not count against the budget."""

    pool: DevicePool
    store: Store
    waited_s: float = 0.0
    report_helpers: ReportHelpers | None = None


@dataclasses.dataclass(frozen=True)
class _PoolOpener:
    """The ways to open a run's pool. The store is made last, so that a refused run leaves no files."""

    campaign: Campaign
    placement: Placement
    folder: Folder
    progress: Progress
    held: contextlib.ExitStack

    def open_own_devices(self, spare: Worker | None, only_one: bool, writes_report: bool) -> _OpenPool:
        """Open the devices that this process drives: this host's, or those of targets."""
        settings = self.campaign.settings
        remote = self.placement.remote
        if self.placement.wait is not None and not remote.urls:
            raise InputError("--wait is for a run with --scheduler or --at")
        if settings.sanitize is True:
            require_simulator()

        # The first worker starts while this process imports.
        spare = spare or self.held.enter_context(first_worker(self.placement))
        if spare:
            spare.deadlines = Deadlines(settings.build_timeout, settings.timeout)
        helpers = min(affordable_helpers(), len(self.campaign.problems), _MOST_REPORT_HELPERS)
        may_have_helpers = writes_report and helpers > 0 and not is_tiny(self.campaign)
        loading = preload(self.campaign, writes_report and not may_have_helpers)
        self.held.callback(loading.join)

        # Each choice lists a device, and then those to fall back on.
        needs_features = any(each.operation._needs_features for each in self.campaign.problems)
        found = devices_of(spare, needs_features) if spare else None
        choices = choose_devices(self.placement.device, remote, self.progress.say, found)
        devices = [choice[0] for choice in choices]
        if len(devices) > 1 or devices[0].kind != "gpu":
            loading.join()  # The imports would disturb a CPU's times.
        self._check_devices(devices, only_one)

        store = self._open_store()
        if len(devices) > 1:
            if spare:
                spare.close()
            return _OpenPool(self.held.enter_context(ThreadPool(devices, self.campaign, self.folder)), store)

        pool = SingleDevice(self.campaign, store, self.folder, self.progress)
        waited_s = pool.open(choices[0], self.held, spare)
        report_helpers = None
        if may_have_helpers and pool.leaves_cores_idle:
            report_helpers = self.held.enter_context(contextlib.closing(ReportHelpers(self.folder, helpers)))
        loading.join()
        return _OpenPool(pool, store, waited_s, report_helpers)

    def open_cluster(self, scheduler: str) -> _OpenPool:
        if self.campaign.metrics or self.campaign.observers:
            raise InputError("metrics and observers run in this process, so they cannot go to a scheduler's workers")
        wait_s = _cluster_wait_s(scheduler, self.placement.wait)
        from tuner.fleet.dask_pool import DaskPool, connect  # Only a cluster needs Dask.

        client = self.held.enter_context(connect(scheduler.strip()))
        store = self._open_store()
        self.progress.say(f"Waiting for the workers of {scheduler}")
        return _OpenPool(DaskPool(client, self.placement.device, self.campaign, store, self.folder, wait_s), store)

    def _check_devices(self, devices: Sequence[Device], only_one: bool) -> None:
        for device in devices:
            check_problems(self.campaign.problems, device, self.campaign.settings.memory)
            if isinstance(self.campaign, WholeCampaign):
                require_checkable(self.campaign, device)
            table_entries(self.folder.table(device))  # A damaged table is refused before any trial.

        if only_one and len(devices) > 1:
            wanted = self.placement.device
            what = f"at: {list(self.placement.remote.urls)!r}" if wanted is None else f"device: {wanted!r}"
            raise InputError(f"{what} is {len(devices)} devices; call this once for each")

    def _open_store(self) -> Store:
        return self.held.enter_context(Store(self.folder.database, create=True))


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

"""One device as a pool. Its work runs in the caller's own thread, where errors and Ctrl-C then arrive."""

import contextlib
import functools
import threading
import time
from collections.abc import Sequence

from tuner.core import Device
from tuner.core.campaign import Campaign
from tuner.errors import DeviceError
from tuner.fleet.assignment import Assignment, carry_out, device_tuner
from tuner.fleet.events import Handler, Joined, Surveyed
from tuner.fleet.preloading import is_tiny
from tuner.fleet.scheduler import DeviceSlot
from tuner.model.whole_campaign import WholeCampaign
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.machine.drivers import install_advice
from tuner.runtime.processes.worker_process import Worker
from tuner.runtime.trials.runner import Runner
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.tuning.device_tuner import DeviceTuner
from tuner.tuning.preflight.capacity import check_problems
from tuner.tuning.preflight.device_choice import open_runner
from tuner.tuning.progress import Progress


class SingleDevice:
    """A pool of one device.

    It holds the device until it is closed, so that drawing this run's report disturbs no other run's times.
    """

    patience_s = 0.0
    is_expecting = False

    def __init__(self, campaign: Campaign, store: Store, folder: Folder, progress: Progress) -> None:
        self._campaign = campaign
        self._store = store
        self._folder = folder
        self._progress = progress
        self._assignment: Assignment | None = None
        self._notify_once = functools.cache(progress.notify)
        self._runner: Runner
        self._tuner: DeviceTuner

    def open(self, devices: Sequence[Device], held: contextlib.ExitStack, spare: Worker | None) -> float:
        """Open the first of `devices` that works, and return the seconds spent waiting for other runs.

        `held` takes what must be closed. `spare` is a worker that has already started, for the first attempt.
        """
        failures: list[str] = []
        waited_s = 0.0
        for device in devices:
            if failures:
                self._progress.notify(f"{failures[-1]}; trying {device}")
                check_problems(self._campaign.problems, device, self._campaign.settings.memory)

            with contextlib.ExitStack() as attempt:
                asked = time.monotonic()
                attempt.enter_context(exclusive(device, self._folder.results, self._progress.notify))
                waited_s += time.monotonic() - asked

                try:
                    runner = open_runner(device, self._campaign.settings, notify=self._notify_once)
                    runner.supervisor.spare = None if failures else spare
                    runner.builders.opens_early = not is_tiny(self._campaign)
                    self._runner = attempt.enter_context(runner)
                except DeviceError as error:  # A driver can list a device on which it builds nothing.
                    failures.append(str(error))
                    continue
                held.enter_context(attempt.pop_all())
                return waited_s

        if not devices[0].target:
            failures.append(install_advice())
        raise DeviceError("\n".join(failures))

    @property
    def leaves_cores_idle(self) -> bool:
        """Whether other work may go on on this host while the open device is timed."""
        return self._runner.builders.has_idle_cores

    def wind_down(self, held: contextlib.ExitStack) -> None:
        """Begin to end the builders, and a GPU's worker, which can go on while the report is drawn."""
        closers = [self._runner.builders.close]
        if self.leaves_cores_idle:
            closers.append(self._runner.supervisor.close)
        for close in closers:
            ending = threading.Thread(target=close)
            held.callback(ending.join)
            ending.start()

    def start(self, assignment: Assignment) -> None:
        self._assignment = assignment

    def poll(self, handle: Handler) -> None:
        """Join at the first call, and carry out the latest assignment at each later one."""
        if self._assignment:
            handle(carry_out(self._assignment, self._tuner, time.monotonic()))
            return

        slot = DeviceSlot.of(self._runner.device)
        handle(Joined(slot))
        self._tuner = device_tuner(slot, self._campaign, self._runner, self._store, self._folder, handle)

        problems = self._campaign.problems
        is_a_model = all(problem.nodes for problem in problems)
        if isinstance(self._campaign, WholeCampaign) or (is_a_model and self._campaign.settings.time):
            self._progress.say(
                f"Timing the defaults of {len(problems)} layers, to share the budget by what each may gain"
            )
            handle(Surveyed(self._tuner.survey()))

"""This host's or some targets' devices as a pool, with a thread for each piece of hardware. It needs no Dask."""

import contextlib
import queue
import threading
import time
from collections.abc import Sequence
from typing import Self

import threadpoolctl

from tuner.core import Device
from tuner.core.campaign import Campaign
from tuner.errors import DeviceError
from tuner.fleet.assignment import Assignment, carry_out, decline, device_tuner
from tuner.fleet.events import Event, Failed, Handler, Joined, Lost, Notice, drain
from tuner.fleet.scheduler import DeviceSlot
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.trials.runner import Runner
from tuner.search.study import quiet_optuna
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.tuning.preflight.device_choice import open_runner

# A device that has had no work for this long is left to other runs.
_IDLE_S = 1.0
# Closing the pool waits this long for its threads.
_STOP_S = 3.0


class _Stopped(Exception):
    """The end of a thread's work, because the pool is closing."""


class ThreadPool:
    """A pool with a thread for each piece of hardware, which opens its device when work comes."""

    patience_s = 0.0
    is_expecting = False

    def __init__(self, devices: Sequence[Device], campaign: Campaign, folder: Folder) -> None:
        self._campaign = campaign
        self._folder = folder
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()

        # Two runtimes that drive one piece of hardware share its thread and its queue. None ends a thread.
        slots = [DeviceSlot.of(device, f"slot {device.slot}") for device in devices]
        self._assignments: dict[object, queue.SimpleQueue[Assignment | None]] = {
            slot.hardware: queue.SimpleQueue() for slot in slots
        }
        self._threads = [
            threading.Thread(target=self._serve, args=[each], daemon=True) for each in self._assignments.values()
        ]
        self._runners: dict[object, Runner] = {}
        self._is_stopping = False
        self._held = contextlib.ExitStack()

        for slot in slots:
            self._events.put(Joined(slot))

    def __enter__(self) -> Self:
        # Both settings are the whole process's, so one thread must not restore them under another.
        self._held.enter_context(quiet_optuna())
        self._held.enter_context(threadpoolctl.threadpool_limits(None))
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Stop each thread after its current trial. One that is in a long build is not waited for."""
        self._is_stopping = True
        until = time.monotonic() + _STOP_S
        for assignments in self._assignments.values():
            assignments.put(None)
        for runner in list(self._runners.values()):
            runner.builders.close()
        for thread in self._threads:
            thread.join(max(0, until - time.monotonic()))
        self._held.close()

    def start(self, assignment: Assignment) -> None:
        self._assignments[assignment.slot.hardware].put(assignment)

    def poll(self, handle: Handler) -> None:
        for event in drain(self._events):
            handle(event)

    def _serve(self, assignments: "queue.SimpleQueue[Assignment | None]") -> None:
        """Carry out assignments. The device stays open between them, unless another runtime needs its hardware."""
        runner: Runner | None = None
        with contextlib.ExitStack() as held:
            while not self._is_stopping:
                try:
                    assignment = assignments.get(timeout=_IDLE_S if runner else None)
                except queue.Empty:
                    # Another run may be waiting for this device, while it holds one that this run is waiting for.
                    runner = None
                    held.close()
                    continue
                if assignment is None:
                    return

                try:
                    if runner is None or runner.device != assignment.slot.device:
                        runner = None
                        held.close()
                        held.enter_context(exclusive(assignment.slot.device, self._folder.results, self._say))
                    started = time.monotonic()
                    runner = runner or self._open(assignment, held)
                    with Store(self._folder.database, check=False) as store:
                        tuner = device_tuner(assignment.slot, self._campaign, runner, store, self._folder, self._tell)
                        self._tell(decline(assignment, self._campaign) or carry_out(assignment, tuner, started))
                except DeviceError as error:
                    runner = None
                    held.close()
                    self._events.put(Lost(assignment.slot, str(error)))
                except BaseException as error:
                    self._events.put(Failed(error))
                    return

    def _open(self, assignment: Assignment, held: contextlib.ExitStack) -> Runner:
        runner = open_runner(assignment.slot.device, self._campaign.settings, assignment.neighbours, self._say)
        self._runners[assignment.slot.hardware] = runner
        return held.enter_context(runner)

    def _say(self, message: str) -> None:
        self._tell(Notice(message))

    def _tell(self, event: Event) -> None:
        if self._is_stopping:
            raise _Stopped
        self._events.put(event)

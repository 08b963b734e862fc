"""This host's devices as a crew, with a thread for each piece of hardware. It needs no Dask."""

import contextlib
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Self

import threadpoolctl

from tuner.campaign import Campaign
from tuner.device import Device
from tuner.errors import DeviceError
from tuner.fleet.job import Event, Failed, Joined, Lost, Order, Said, carry_out, drain
from tuner.fleet.roster import Seat
from tuner.runtime.locks import exclusive
from tuner.runtime.runner import Runner
from tuner.search.study import quiet_optuna
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.tuning.run import open_runner

_IDLE_S, _PARTING_S = 1.0, 3.0


class _Stopped(Exception):
    pass


class ThreadCrew:
    patience_s, is_expecting = 0.0, False

    def __init__(self, devices: Sequence[Device], campaign: Campaign, folder: Folder) -> None:
        self._campaign, self._folder = campaign, folder
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        seats = [Seat(f"slot {device.slot}", "", device) for device in devices]
        self._orders: dict[object, queue.SimpleQueue[Order | None]] = {s.hardware: queue.SimpleQueue() for s in seats}
        self._threads = [
            threading.Thread(target=self._serve, args=[each], daemon=True) for each in self._orders.values()
        ]
        self._runners: dict[object, Runner] = {}
        self._is_stopping, self._held = False, contextlib.ExitStack()
        for seat in seats:
            self._events.put(Joined(seat))

    def __enter__(self) -> Self:
        # Both settings are the whole process's, so one thread must not restore them under another.
        self._held.enter_context(quiet_optuna())
        self._held.enter_context(threadpoolctl.threadpool_limits(None))
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """A thread stops after its trial. One that is in a long build is left to do that alone."""
        self._is_stopping, until = True, time.monotonic() + _PARTING_S
        for orders in self._orders.values():
            orders.put(None)
        for runner in list(self._runners.values()):
            runner.stop_building()
        for thread in self._threads:
            thread.join(max(0, until - time.monotonic()))
        self._held.close()

    def start(self, order: Order) -> None:
        self._orders[order.seat.hardware].put(order)

    def events(self) -> Iterator[Event]:
        return drain(self._events)

    def _serve(self, orders: "queue.SimpleQueue[Order | None]") -> None:
        """A device stays open from one order to the next, until another runtime needs its hardware."""
        runner: Runner | None = None
        with contextlib.ExitStack() as held:
            while not self._is_stopping:
                try:
                    order = orders.get(timeout=_IDLE_S if runner else None)
                except queue.Empty:
                    # Another run may be waiting for this device, while it holds one that this run is waiting for.
                    runner = None
                    held.close()
                    continue
                if order is None:
                    return
                try:
                    if runner is None or runner.device != order.seat.device:
                        runner = None
                        held.close()
                        held.enter_context(exclusive(order.seat.device, self._folder.results, self._say))
                    started = time.monotonic()
                    runner = runner or self._open(order, held)
                    with Store(self._folder.database) as store:
                        self._tell(carry_out(order, self._campaign, runner, store, self._folder, self._tell, started))
                except DeviceError as error:
                    runner = None
                    held.close()
                    self._events.put(Lost(order.seat, str(error)))
                except BaseException as error:
                    self._events.put(Failed(error))
                    return

    def _open(self, order: Order, held: contextlib.ExitStack) -> Runner:
        runner = open_runner(order.seat.device, self._campaign.settings, order.neighbours)
        self._runners[order.seat.hardware] = runner
        return held.enter_context(runner)

    def _say(self, message: str) -> None:
        self._tell(Said(message))

    def _tell(self, event: Event) -> None:
        if self._is_stopping:
            raise _Stopped
        self._events.put(event)

"""What runs in a Dask worker. Its store is the coordinator's, which it reaches through Dask's events and queues."""

import contextlib
import dataclasses
import functools
import pickle
import socket
import time
from pathlib import Path
from typing import Any, NamedTuple, cast

import dask
import distributed

from tuner.core import Arrays, Device
from tuner.core.campaign import Campaign
from tuner.errors import DeviceError, InputError, StorageError, TunerError
from tuner.fleet.assignment import Assignment, carry_out, decline, device_tuner
from tuner.fleet.campaign_bundle import CampaignBundle, unpack
from tuner.fleet.events import Event, Notice
from tuner.fleet.missing_files import explain_missing_file
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.devices.selection import list_devices, select
from tuner.runtime.oclgrind.sanitizer import require_simulator
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.support.host import boot_id
from tuner.tuning.preflight.device_choice import open_runner
from tuner.user.catalog import explain_error

STORE_METHODS = (
    *("ceilings", "history", "searches", "stage_times", "tuning"),
    *("begin_run", "begin_tuning", "add_trial", "finish_tuning"),
)
_SILENCE_S = 300.0


class Request(NamedTuple):
    method: str
    arguments: tuple[Any, ...]


def discover(wanted: str | int | None, sanitize: bool) -> tuple[str, list[Device]]:
    """Return what names this host, and its devices that both the run and the worker's own `tuner.device` setting
    choose.
    """
    if sanitize:
        require_simulator()
    devices = list_devices()
    own = select(devices, dask.config.get("tuner.device", "all"), each=True)
    chosen = [device for device in select(devices, "all" if wanted is None else wanted, each=True) if device in own]
    if not chosen:
        raise DeviceError(f"none of its devices is {wanted!r}")
    return boot_id() or socket.gethostname(), chosen


def work(topic: str, key: str, packed: bytes) -> Event | None:
    """Carry out an assignment. Return None where the coordinator has gone, or has given the task to another."""
    assignment, bundle, samples = cast(tuple[Assignment, CampaignBundle, list[Arrays]], pickle.loads(packed))
    worker, store = distributed.get_worker(), _RemoteStore(topic, key)
    distributed.secede()  # So that all of a worker's devices are busy, however few threads it has.
    try:
        campaign = unpack(bundle, Path(worker.local_directory))
        problems = [dataclasses.replace(each, samples=samples) for each in campaign.problems]  # Only one is tuned.
        campaign = dataclasses.replace(campaign, problems=problems)
        with exclusive(assignment.slot.device, None, lambda message: store.tell(Notice(message))):
            started = time.monotonic()
            with open_runner(assignment.slot.device, campaign.settings, assignment.neighbours) as runner:
                folder = Folder(Path(worker.local_directory))
                tuner = device_tuner(assignment.slot, campaign, runner, cast(Store, store), folder, store.tell)
                return decline(assignment, campaign) or carry_out(assignment, tuner, started)
    except _Cancelled:
        return None
    except Exception as error:
        if not isinstance(error, DeviceError | StorageError) and (missing := explain_missing_file(error)):
            raise InputError(missing) from None
        if not isinstance(error, TunerError) and (explanation := explain_error(error)):
            raise InputError(explanation) from None
        raise
    finally:
        with contextlib.suppress(Exception):
            store.close()


class _Cancelled(BaseException):
    """No handler of a trial's faults may take it for one."""


class _RemoteStore:
    """It stands for the Store. A call returns once the coordinator has made it, so no trial is held only here."""

    def __init__(self, topic: str, key: str) -> None:
        self._topic, self._key, self._worker = topic, key, distributed.get_worker()
        self._replies = distributed.Queue(key, client=distributed.get_client())

    def __getattr__(self, method: str) -> Any:
        if method not in STORE_METHODS:
            raise AttributeError(method)
        return functools.partial(self._call, method)

    def begin_run(self, campaign: Campaign, *arguments: Any) -> Any:
        return self._call("begin_run", *arguments)

    def tell(self, message: Event | Request) -> None:
        self._require_wanted()
        self._worker.log_event(self._topic, [self._key, pickle.dumps(message)])

    def close(self) -> None:
        self._replies.close()

    def _call(self, method: str, *arguments: Any) -> Any:
        self.tell(Request(method, arguments))
        until = time.monotonic() + _SILENCE_S
        while time.monotonic() < until:
            with contextlib.suppress(TimeoutError):
                return pickle.loads(self._replies.get(timeout=2))
            self._require_wanted()
        raise DeviceError(f"the coordinator did not answer within {_SILENCE_S:g} s")

    def _require_wanted(self) -> None:
        """Dask cancels the tasks of a client that has gone, but cannot stop their threads."""
        task = self._worker.state.tasks.get(self._key)
        if task is None or task.state == "cancelled" or self._worker.status.name.startswith("clos"):
            raise _Cancelled

"""What runs in a Dask worker. Its store is the coordinator's, which it reaches through Dask's events and queues."""

import contextlib
import dataclasses
import pickle
import socket
import time
from pathlib import Path
from typing import cast

import dask
import distributed

from tuner.core import Arrays, Device
from tuner.errors import DeviceError, InputError, StorageError, TunerError
from tuner.fleet.assignment import Assignment, carry_out, decline, device_tuner
from tuner.fleet.campaign_bundle import CampaignBundle, unpack
from tuner.fleet.events import Event, Notice
from tuner.fleet.missing_files import explain_missing_file
from tuner.fleet.remote_store import RemoteStore, Request
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.devices.selection import list_devices, select
from tuner.runtime.oclgrind.sanitizer import require_simulator
from tuner.store.folder import Folder
from tuner.support.host import boot_id
from tuner.tuning.preflight.device_choice import open_runner
from tuner.user.catalog import explain_error

# A worker gives up on a coordinator that leaves a request unanswered for this long.
_SILENCE_S = 300.0


def discover(wanted: str | int | None, sanitize: bool) -> tuple[str, list[Device]]:
    """Return the name of this host, and the devices that it offers.

    Those are the ones that both the run's `wanted` and the worker's own `tuner.device` setting choose.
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
    """Carry out an assignment, as the Dask task `key` that reports under `topic`.

    Return None where the coordinator has gone, or has given the task to another worker.
    """
    assignment, bundle, samples = cast(tuple[Assignment, CampaignBundle, list[Arrays]], pickle.loads(packed))
    worker = distributed.get_worker()
    link = _CoordinatorLink(topic, key)
    distributed.secede()  # So that all of a worker's devices are busy, however few threads it has.

    try:
        campaign = unpack(bundle, Path(worker.local_directory))
        problems = [dataclasses.replace(each, samples=samples) for each in campaign.problems]  # Only one is tuned.
        campaign = dataclasses.replace(campaign, problems=problems)

        with exclusive(assignment.slot.device, None, lambda message: link.tell(Notice(message))):
            started = time.monotonic()
            with open_runner(assignment.slot.device, campaign.settings, assignment.neighbours) as runner:
                folder = Folder(Path(worker.local_directory))
                tuner = device_tuner(assignment.slot, campaign, runner, RemoteStore(link.ask), folder, link.tell)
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
            link.close()


class _Cancelled(BaseException):
    """The end of a task that is not wanted. It is no Exception, so that nothing takes it for a trial's fault."""


class _CoordinatorLink:
    """One task's connection to the coordinator: messages go out as Dask events, and replies come in a Dask queue."""

    def __init__(self, topic: str, key: str) -> None:
        self._topic = topic
        self._key = key
        self._worker = distributed.get_worker()
        self._replies = distributed.Queue(key, client=distributed.get_client())

    def tell(self, message: Event | Request) -> None:
        self._require_wanted()
        self._worker.log_event(self._topic, [self._key, pickle.dumps(message)])

    def close(self) -> None:
        self._replies.close()

    def ask(self, request: Request) -> object:
        """Send a request, and wait for its result."""
        self.tell(request)
        until = time.monotonic() + _SILENCE_S
        while time.monotonic() < until:
            with contextlib.suppress(TimeoutError):
                return pickle.loads(self._replies.get(timeout=2))
            self._require_wanted()
        raise DeviceError(f"the coordinator did not answer within {_SILENCE_S:g} s")

    def _require_wanted(self) -> None:
        """End a task that was cancelled. Dask cancels those of a client that has gone, but cannot stop a thread."""
        task = self._worker.state.tasks.get(self._key)
        if task is None or task.state == "cancelled" or self._worker.status.name.startswith("clos"):
            raise _Cancelled

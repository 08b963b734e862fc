"""A Dask cluster's devices as a pool."""

import contextlib
import hashlib
import logging
import pickle
import queue
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import distributed

from tuner.core.campaign import Campaign
from tuner.errors import DeviceError, InputError
from tuner.fleet import dask_worker
from tuner.fleet.assignment import Assignment
from tuner.fleet.campaign_bundle import CampaignBundle, pack
from tuner.fleet.events import Event, Failed, Handler, Joined, Lost, Notice, drain
from tuner.fleet.remote_store import Request, serve
from tuner.fleet.scheduler import DeviceSlot
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.tuning.recording.trial_log import stored_origin

_CONNECT_S = 5
_POLL_S = 1.0
# A worker that is busy with other work may never say what it has. It still joins if it does.
_PROBE_S = 30.0


class _Job(NamedTuple):
    assignment: Assignment
    future: Any
    replies: Any


@contextlib.contextmanager
def connect(address: str) -> Iterator[Any]:
    """Connect to a scheduler. TLS is set up by Dask's own configuration."""
    # Its warning of other versions is about Dask's packages; ours are checked for each worker.
    with warnings.catch_warnings(action="ignore"):
        try:
            client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False, name="opencl-tuner")
        except (ValueError, TypeError) as error:
            raise InputError(f"--scheduler: cannot use {address!r} ({error}); give one like tcp://host:8786") from None
        except (OSError, RuntimeError) as error:
            cause = str(error.__cause__ or error).rpartition(">: ")[2] or "it timed out"
            advice = "start `dask scheduler` there, and check the TLS settings if it has any"
            raise DeviceError(f"no Dask scheduler answers at {address} ({cause}); {advice}") from None
    logger = logging.getLogger("distributed.client")
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # It would log a lost scheduler at length, which is reported in a line.
    try:
        yield client
    finally:
        with contextlib.suppress(OSError):
            client.close(timeout=_CONNECT_S)
        logger.setLevel(level)


class DaskPool:
    """This pool finds the devices of a Dask cluster's workers, sends them assignments, and stores for them."""

    def __init__(
        self, client: Any, wanted: str | int | None, campaign: Campaign, store: Store, folder: Folder, patience_s: float
    ) -> None:
        self._client, self._wanted, self._campaign, self._store, self._folder = client, wanted, campaign, store, folder
        self.patience_s = patience_s
        self._topic = f"opencl-tuner-{uuid.uuid4().hex}"
        self._inbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._slots: dict[str, list[DeviceSlot]] = {}
        self._probes: dict[str, tuple[str, Any]] = {}
        self._due: dict[str, float] = {}
        self._jobs: dict[str, _Job] = {}
        self._bundle: CampaignBundle | None = None
        self._notices: list[str] = []
        self._poll_at = 0.0
        client.subscribe_topic(self._topic, lambda event: self._inbox.put(tuple(event[1])))

    @property
    def is_expecting(self) -> bool:
        return any(time.monotonic() < self._due[address] for address, _ in self._probes.values())

    def start(self, assignment: Assignment) -> None:
        self._bundle = self._bundle or pack(self._campaign, assignment.slot.device, self._notices.append)
        key, samples = f"tune-{uuid.uuid4().hex}", self._campaign.problems[assignment.problem].samples
        address = next(address for address, slots in self._slots.items() if assignment.slot in slots)
        with self._explained():
            replies = distributed.Queue(key, client=self._client)
            future = self._submit(
                address, key, dask_worker.work, self._topic, key, pickle.dumps((assignment, self._bundle, samples))
            )
        self._jobs[key] = _Job(assignment, future, replies)

    def poll(self, handle: Handler) -> None:
        for event in self._events():
            handle(event)

    def _events(self) -> Iterator[Event]:
        while self._notices:
            yield Notice(self._notices.pop(0))
        if time.monotonic() >= self._poll_at:
            yield from self._poll_workers()
        for key, message in drain(self._inbox):
            if key in self._probes:
                yield from self._read_probe(*self._probes.pop(key))
            elif key in self._jobs and message is None:
                yield self._outcome(self._jobs.pop(key))
            elif key in self._jobs and isinstance(event := pickle.loads(message), Request):
                self._answer(self._jobs[key], event)
            elif key in self._jobs:
                yield event

    def _poll_workers(self) -> Iterator[Event]:
        with self._explained():
            present = self._client.nthreads()
            for address in sorted(present.keys() - self._slots.keys()):
                self._slots[address], key = [], f"probe-{uuid.uuid4().hex}"
                self._due[address] = time.monotonic() + _PROBE_S
                asked = self._wanted, self._campaign.settings.sanitize is True
                self._probes[key] = address, self._submit(address, key, _probe_function(), _RELEASE, *asked)
        self._poll_at = time.monotonic() + _POLL_S
        for address, _ in self._probes.values():
            if time.monotonic() >= self._due[address]:
                yield Notice(f"the worker {address} has not answered within {_PROBE_S:g} s; it may have other work")
        for address in self._slots.keys() - present.keys():
            slots = self._slots.pop(address)
            # Whatever else arrives from a worker that was given up is ignored, so no trial is stored twice.
            for key in [key for key, job in self._jobs.items() if job.assignment.slot in slots]:
                with self._explained():
                    self._jobs.pop(key).future.cancel()
            self._probes = {key: probe for key, probe in self._probes.items() if probe[0] != address}
            yield from (Lost(slot, "its worker has gone") for slot in slots)

    def _read_probe(self, address: str, future: Any) -> Iterator[Event]:
        with self._explained():
            about = self._client.scheduler_info(n_workers=-1)["workers"].get(address, {})
        name = str(about.get("name", address))
        name = address if name == address else f"{name} at {address}"
        try:
            host, devices = future.result(_CONNECT_S)
        except Exception as error:
            yield Notice(f"the worker {name} is refused: {error}")
            return
        self._slots[address] = [
            DeviceSlot(f"{name}, slot {d.slot}" if len(devices) > 1 and d.kind != "cpu" else name, host, d)
            for d in devices
        ]
        yield from map(Joined, self._slots[address])

    def _outcome(self, job: _Job) -> Event:
        slot = job.assignment.slot
        try:
            done: Event | None = job.future.result(_CONNECT_S)
        except InputError as error:
            return Failed(InputError(f"on {slot}: {error}"))
        except Exception as error:
            return Lost(slot, str(error) or type(error).__name__)
        return done or Lost(slot, "its worker has gone")

    def _answer(self, job: _Job, request: Request) -> None:
        origin = stored_origin(self._campaign.problems[job.assignment.problem], self._folder)
        result = serve(request, self._store, self._campaign, origin)
        with self._explained():
            job.replies.put(pickle.dumps(result))

    def _submit(self, address: str, key: str, function: Callable[..., Any], *arguments: Any) -> Any:
        future = self._client.submit(function, *arguments, key=key, workers=[address])
        future.add_done_callback(lambda _: self._inbox.put((key, None)))
        return future

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, AttributeError, distributed.client.ClosedClientError) as error:
            if self._client.status == "running" and not isinstance(error, OSError):
                raise
            raise DeviceError(
                "the Dask scheduler was lost. The finished trials are stored, and the same command resumes"
            ) from None


def _probe_function() -> Callable[..., Any]:
    """Make the probe here, so that it is sent whole, and runs on a worker that has another release, or none."""
    release = _release_function()

    def probe(ours: str, wanted: str | int | None, sanitize: bool) -> Any:
        try:
            theirs = release()
        except ImportError:
            raise RuntimeError("it has no opencl-tuner; install the same release there") from None
        if theirs != ours:
            raise RuntimeError(f"it has opencl-tuner {theirs}, and this is {ours}")
        from tuner.fleet.dask_worker import discover

        return discover(wanted, sanitize)

    return probe


def _release_function() -> Callable[[], str]:
    def release() -> str:
        """Checkouts between releases have one version number, so the code is hashed too."""
        from tuner import version

        home = Path(version.__file__).parent
        texts = [path.read_text("utf-8") for path in sorted(home.rglob("*")) if path.suffix in (".py", ".cl")]
        return f"{version.__version__} (code {hashlib.sha256(''.join(texts).encode()).hexdigest()[:8]})"

    return release


_RELEASE = _release_function()()

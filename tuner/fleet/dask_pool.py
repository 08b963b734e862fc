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
# The scheduler is asked for its list of workers this often.
_POLL_S = 1.0
# A worker that is busy with other work may never say what it has. It still joins if it does.
_PROBE_S = 30.0


class _Job(NamedTuple):
    """An assignment under way, with its Dask future and the Dask queue that takes the store's replies."""

    assignment: Assignment
    future: Any
    replies: Any


@contextlib.contextmanager
def connect(address: str) -> Iterator[Any]:
    """Connect to a scheduler. TLS is set up by Dask's own configuration."""
    # Dask's warning of other versions is about Dask's packages; ours are checked for each worker.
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
    logger.setLevel(logging.CRITICAL)  # Dask logs a lost scheduler at length, and we report it in a line.
    try:
        yield client
    finally:
        with contextlib.suppress(OSError):
            client.close(timeout=_CONNECT_S)
        logger.setLevel(level)


class DaskPool:
    """A pool of the devices of a Dask cluster's workers.

    Each new worker first runs a probe, which lists its devices. Each assignment is then one Dask task, whose events and
    requests to the store arrive in `poll`. `wanted` is the user's choice of devices.
    """

    def __init__(
        self, client: Any, wanted: str | int | None, campaign: Campaign, store: Store, folder: Folder, patience_s: float
    ) -> None:
        self._client = client
        self._wanted = wanted
        self._campaign = campaign
        self._store = store
        self._folder = folder
        self.patience_s = patience_s

        self._topic = f"opencl-tuner-{uuid.uuid4().hex}"
        # A task's key with a pickled message, or with None once the task has ended.
        self._inbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        # By a worker's address: its devices, and the time by which its probe should have answered.
        self._slots: dict[str, list[DeviceSlot]] = {}
        self._due: dict[str, float] = {}
        # By a task's key: a probe's address and future, or an assignment.
        self._probes: dict[str, tuple[str, Any]] = {}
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
        samples = self._campaign.problems[assignment.problem].samples
        packed = pickle.dumps((assignment, self._bundle, samples))

        key = f"tune-{uuid.uuid4().hex}"
        address = next(address for address, slots in self._slots.items() if assignment.slot in slots)
        with self._explained():
            replies = distributed.Queue(key, client=self._client)
            future = self._submit(address, key, dask_worker.work, self._topic, key, packed)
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
        """Probe the workers that have come, and give up those that have gone."""
        with self._explained():
            present = self._client.nthreads()
            for address in sorted(present.keys() - self._slots.keys()):
                self._start_probe(address)
        self._poll_at = time.monotonic() + _POLL_S

        for address, _ in self._probes.values():
            if time.monotonic() >= self._due[address]:
                yield Notice(f"the worker {address} has not answered within {_PROBE_S:g} s; it may have other work")

        for address in self._slots.keys() - present.keys():
            yield from self._give_up(address)

    def _start_probe(self, address: str) -> None:
        self._slots[address] = []
        self._due[address] = time.monotonic() + _PROBE_S

        key = f"probe-{uuid.uuid4().hex}"
        needs_simulator = self._campaign.settings.sanitize is True
        future = self._submit(address, key, _probe_function(), _RELEASE, self._wanted, needs_simulator)
        self._probes[key] = address, future

    def _give_up(self, address: str) -> Iterator[Event]:
        """Forget a worker. Whatever else arrives from it is then ignored, so no trial is stored twice."""
        slots = self._slots.pop(address)
        for key in [key for key, job in self._jobs.items() if job.assignment.slot in slots]:
            with self._explained():
                self._jobs.pop(key).future.cancel()
        self._probes = {key: (other, future) for key, (other, future) in self._probes.items() if other != address}
        for slot in slots:
            yield Lost(slot, "its worker has gone")

    def _read_probe(self, address: str, future: Any) -> Iterator[Event]:
        with self._explained():
            about = self._client.scheduler_info(n_workers=-1)["workers"].get(address, {})
        name = str(about.get("name", address))
        if name != address:
            name = f"{name} at {address}"

        try:
            host, devices = future.result(_CONNECT_S)
        except Exception as error:
            yield Notice(f"the worker {name} is refused: {error}")
            return

        for device in devices:
            is_one_of_several = len(devices) > 1 and device.kind != "cpu"
            label = f"{name}, slot {device.slot}" if is_one_of_several else name
            self._slots[address].append(DeviceSlot(label, host, device))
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
        """Turn the many errors that Dask raises for a lost scheduler into one DeviceError."""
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
    """Make the function that names a host's release. Like the probe, it is sent whole."""

    def release() -> str:
        """Return the version and a hash of the code, since checkouts between releases share a version."""
        from tuner import version

        home = Path(version.__file__).parent
        texts = [path.read_text("utf-8") for path in sorted(home.rglob("*")) if path.suffix in (".py", ".cl")]
        return f"{version.__version__} (code {hashlib.sha256(''.join(texts).encode()).hexdigest()[:8]})"

    return release


_RELEASE = _release_function()()

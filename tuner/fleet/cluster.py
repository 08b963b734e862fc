"""A Dask cluster's devices as a crew."""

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

from tuner.campaign import Campaign
from tuner.errors import DeviceError, InputError
from tuner.fleet import remote
from tuner.fleet.job import Event, Failed, Joined, Lost, Order, Said, drain
from tuner.fleet.luggage import Luggage, pack
from tuner.fleet.roster import Seat
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.tuning.ledger import stored_origin

_CONNECT_S = 5
_CENSUS_S = 1.0
# A worker that is busy with other work may never say what it has. It still joins if it does.
_GREETING_S = 30.0


class _Job(NamedTuple):
    order: Order
    future: Any
    replies: Any


@contextlib.contextmanager
def connect(address: str) -> Iterator[Any]:
    """TLS is set up by Dask's own configuration."""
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


class DaskCrew:
    def __init__(
        self, client: Any, wanted: str | int | None, campaign: Campaign, store: Store, folder: Folder, patience_s: float
    ) -> None:
        self._client, self._wanted, self._campaign, self._store, self._folder = client, wanted, campaign, store, folder
        self.patience_s = patience_s
        self._topic = f"opencl-tuner-{uuid.uuid4().hex}"
        self._inbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._seats: dict[str, list[Seat]] = {}
        self._probes: dict[str, tuple[str, Any]] = {}
        self._due: dict[str, float] = {}
        self._jobs: dict[str, _Job] = {}
        self._luggage: Luggage | None = None
        self._census_at = 0.0
        client.subscribe_topic(self._topic, lambda event: self._inbox.put(tuple(event[1])))

    @property
    def is_expecting(self) -> bool:
        return any(time.monotonic() < self._due[address] for address, _ in self._probes.values())

    def start(self, order: Order) -> None:
        self._luggage = self._luggage or pack(self._campaign, order.seat.device)
        key = f"tune-{uuid.uuid4().hex}"
        address = next(address for address, seats in self._seats.items() if order.seat in seats)
        with self._explained():
            replies = distributed.Queue(key, client=self._client)
            future = self._submit(address, key, remote.work, self._topic, key, pickle.dumps((order, self._luggage)))
        self._jobs[key] = _Job(order, future, replies)

    def events(self) -> Iterator[Event]:
        if time.monotonic() >= self._census_at:
            yield from self._take_census()
        for key, message in drain(self._inbox):
            if key in self._probes:
                yield from self._greet(*self._probes.pop(key))
            elif key in self._jobs and message is None:
                yield self._outcome(self._jobs.pop(key))
            elif key in self._jobs and isinstance(event := pickle.loads(message), remote.Request):
                self._answer(self._jobs[key], event)
            elif key in self._jobs:
                yield event

    def _take_census(self) -> Iterator[Event]:
        with self._explained():
            present = self._client.nthreads()
            for address in sorted(present.keys() - self._seats.keys()):
                self._seats[address], key = [], f"probe-{uuid.uuid4().hex}"
                self._due[address] = time.monotonic() + _GREETING_S
                asked = self._wanted, self._campaign.settings.sanitize
                self._probes[key] = address, self._submit(address, key, _probe_function(), _RELEASE, *asked)
        self._census_at = time.monotonic() + _CENSUS_S
        for address, _ in self._probes.values():
            if time.monotonic() >= self._due[address]:
                yield Said(f"the worker {address} has not answered within {_GREETING_S:g} s; it may have other work")
        for address in self._seats.keys() - present.keys():
            seats = self._seats.pop(address)
            # Whatever else arrives from a worker that was given up is ignored, so no trial is stored twice.
            for key in [key for key, job in self._jobs.items() if job.order.seat in seats]:
                with self._explained():
                    self._jobs.pop(key).future.cancel()
            self._probes = {key: probe for key, probe in self._probes.items() if probe[0] != address}
            yield from (Lost(seat, "its worker has gone") for seat in seats)

    def _greet(self, address: str, future: Any) -> Iterator[Event]:
        with self._explained():
            about = self._client.scheduler_info(n_workers=-1)["workers"].get(address, {})
        name = str(about.get("name", address))
        name = address if name == address else f"{name} at {address}"
        try:
            host, devices = future.result(_CONNECT_S)
        except Exception as error:
            yield Said(f"the worker {name} is refused: {error}")
            return
        self._seats[address] = [
            Seat(f"{name}, slot {d.slot}" if len(devices) > 1 and d.kind != "cpu" else name, host, d) for d in devices
        ]
        yield from map(Joined, self._seats[address])

    def _outcome(self, job: _Job) -> Event:
        seat = job.order.seat
        try:
            done: Event | None = job.future.result(_CONNECT_S)
        except InputError as error:
            return Failed(InputError(f"on {seat}: {error}"))
        except Exception as error:
            return Lost(seat, str(error) or type(error).__name__)
        return done or Lost(seat, "its worker has gone")

    def _answer(self, job: _Job, request: remote.Request) -> None:
        method, arguments = request
        if method == "begin_run":
            arguments = self._campaign, *arguments
        elif method == "begin_tuning":
            # The worker's path is that of its copy.
            run_id, values, details, inherited = arguments
            origin = stored_origin(self._campaign.problems[job.order.problem], self._folder)
            arguments = run_id, values, {**details, "origin": origin}, inherited
        result = getattr(self._store, method)(*arguments)
        with self._explained():
            job.replies.put(pickle.dumps(None if method == "add_trial" else result))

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
    """Made here so that it is sent whole, and runs on a worker that has another release, or none."""
    release = _release_function()

    def probe(ours: str, wanted: str | int | None, sanitize: bool) -> Any:
        try:
            theirs = release()
        except ImportError:
            raise RuntimeError("it has no opencl-tuner; install the same release there") from None
        if theirs != ours:
            raise RuntimeError(f"it has opencl-tuner {theirs}, and this is {ours}")
        from tuner.fleet.remote import discover

        return discover(wanted, sanitize)

    return probe


def _release_function() -> Callable[[], str]:
    def release() -> str:
        """Checkouts between releases have one version number, so the code is hashed too."""
        import tuner

        home = Path(tuner.__file__).parent
        texts = [path.read_text("utf-8") for path in sorted(home.rglob("*")) if path.suffix in (".py", ".cl")]
        return f"{tuner.__version__} (code {hashlib.sha256(''.join(texts).encode()).hexdigest()[:8]})"

    return release


_RELEASE = _release_function()()

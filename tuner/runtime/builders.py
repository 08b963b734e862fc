"""Building programs ahead, in a pool of processes. Threads of one process hardly scale."""

import concurrent.futures
import contextlib
import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from tuner.core import Device
from tuner.core.plan import Launch, Plan, program_text
from tuner.errors import InputError
from tuner.runtime.drivers import compiles_at_launch
from tuner.runtime.process import Deadlines, Worker
from tuner.runtime.protocol import TrialFailure

_KEPT_BINARIES = 256
_KEPT_PROGRAMS = 4


class Builders:
    """It owns the processes that build a runner's next plans, and the binaries that they made."""

    def __init__(self, device: Device, deadlines: Deadlines, count: int) -> None:
        self._device, self._deadlines = device, deadlines
        self._threads = ThreadPoolExecutor(count)
        self._workers: dict[int, Worker] = {}
        self._builds: OrderedDict[Hashable, Future[bytes | None]] = OrderedDict()
        self._lock, self._closed = threading.Lock(), False

    @property
    def has_started(self) -> bool:
        return bool(self._builds)

    def start(self, plan: Plan) -> None:
        for launch in plan.launches:
            key = self._key(launch)
            if key not in self._builds:
                self._builds[key] = self._threads.submit(self._build, plan, launch)
            self._builds.move_to_end(key)
        while len(self._builds) > _KEPT_BINARIES and next(iter(self._builds.values())).done():
            self._builds.popitem(last=False)

    def binaries(self, plan: Plan) -> list[bytes | None]:
        """Wait for each launch's binary. It is None where the measuring worker should build the source: none was
        started, the driver's cache holds it, or it failed and the evidence is needed.
        """
        builds = [self._builds.get(self._key(launch)) for launch in plan.launches]
        return [build.result() if build else None for build in builds]

    def first_built(self, plans: Sequence[Plan]) -> int:
        """Wait until one of the plans is built, and return its place."""
        builds = [[self._builds[key] for key in map(self._key, p.launches) if key in self._builds] for p in plans]
        while all(waiting := [[build for build in each if not build.done()] for each in builds]):
            concurrent.futures.wait([each[0] for each in waiting], return_when=concurrent.futures.FIRST_COMPLETED)
        return waiting.index([])

    def wait(self) -> None:
        """Wait until no builder is at work."""
        concurrent.futures.wait([build for build in self._builds.values() if not build.done()])

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._workers.values():
                worker.close()
        self._threads.shutdown(cancel_futures=True)

    def _key(self, launch: Launch) -> Hashable:
        variant = (launch.entry, launch.local_size) if compiles_at_launch(self._device) else ()
        return program_text(launch), launch.options, variant

    def _build(self, plan: Plan, launch: Launch) -> bytes | None:
        thread = threading.get_ident()
        with self._lock:
            if self._closed:
                return None
            is_new = thread not in self._workers
            if is_new:
                self._workers[thread] = Worker(self._deadlines)
            worker = self._workers[thread]
        try:
            if is_new:
                worker.call("open", self._device, _KEPT_PROGRAMS)
            if compiles_at_launch(self._device):
                worker.call("precompile", launch, plan.buffers)
                return None
            return bytes(worker.call("compile", launch))
        except InputError:
            with self._lock, contextlib.closing(worker):
                del self._workers[thread]
            raise
        except TrialFailure as failure:
            if failure.status != "build_failed":
                with self._lock, contextlib.closing(worker):
                    del self._workers[thread]
            if failure.evidence.get("step") == "build" and failure.status == "timeout":
                raise  # Trying again would cost a second deadline.
            return None

"""Building programs ahead, in a pool of processes. Threads of one process hardly scale."""

import concurrent.futures
import contextlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from tuner.core import Device
from tuner.core.plan import Launch, Plan, program_text
from tuner.errors import DeviceError, InputError
from tuner.runtime.devices.drivers import compiles_at_launch, shares_builds
from tuner.runtime.processes.protocol import Deadlines, TrialFailure
from tuner.runtime.processes.worker_process import AnyWorker, start_worker
from tuner.support.host import available_cores

# An ssh server refuses more than ten logins at once.
_MAX_BUILDERS, _MAX_REMOTE_BUILDERS = 14, 4
_KEPT_BINARIES = 256
_KEPT_PROGRAMS = 4


def plan_builders(device: Device, neighbours: int) -> tuple[int, bool]:
    """Return how many builders a device gets, and whether they work while it is timed.

    A CPU waits for its builders, which would disturb its times, and so does a phone's GPU, which shares memory and heat
    with them. `neighbours` counts the GPUs whose builders share the host's cores, this one included.
    """
    target = device.target
    alongside = device.kind == "gpu" and not (target and device.shares_host_memory)
    cores = target.cores if target else available_cores()
    # Beside a GPU, two cores stay free for the parent and the measuring worker.
    cores = cores // max(1, neighbours) - 2 if alongside else cores
    kinds = ("gpu",) if target else ("gpu", "cpu")
    is_useful = device.kind in kinds and shares_builds(device) and cores + alongside > 1
    return min(_MAX_REMOTE_BUILDERS if target else _MAX_BUILDERS, cores) if is_useful else 0, alongside


class Builders:
    """It owns the processes that build a runner's next plans, and the binaries that they made."""

    def __init__(self, device: Device, deadlines: Deadlines, count: int) -> None:
        self._device, self._deadlines = device, deadlines
        self._threads, self._count = ThreadPoolExecutor(count), count
        self._workers: dict[int, AnyWorker] = {}
        self._builds: OrderedDict[Hashable, Future[bytes | None]] = OrderedDict()
        self._lock, self._closed = threading.Lock(), False

    @property
    def has_started(self) -> bool:
        return bool(self._builds)

    def open_all(self) -> None:
        """Start every builder now, since opening a GPU takes longer than many builds."""
        for _ in range(self._count):
            self._threads.submit(self._work, lambda worker: None)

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
            with ThreadPoolExecutor(self._count) as closers:  # A GPU's driver takes a while to let a process go.
                closers.map(lambda worker: worker.close(), self._workers.values())
        self._threads.shutdown(cancel_futures=True)

    def _key(self, launch: Launch) -> Hashable:
        variant = (launch.entry, launch.local_size) if compiles_at_launch(self._device) else ()
        return program_text(launch), launch.options, variant

    def _build(self, plan: Plan, launch: Launch) -> bytes | None:
        if compiles_at_launch(self._device):
            return self._work(lambda worker: worker.call("precompile", launch, plan.buffers))
        return self._work(lambda worker: bytes(worker.call("compile", launch)))

    def _work(self, task: Callable[[AnyWorker], bytes | None]) -> bytes | None:
        """Do a task with this thread's worker. Return None where it fails."""
        thread = threading.get_ident()
        if self._closed:
            return None
        is_new = thread not in self._workers
        try:
            worker = start_worker(self._device, self._deadlines) if is_new else self._workers[thread]
        except DeviceError:  # The measuring worker deals with a lost link.
            return None
        with self._lock:
            self._workers[thread] = worker
            if self._closed:
                worker.close()
                return None
        try:
            if is_new:
                worker.call("open", self._device, _KEPT_PROGRAMS)
            return task(worker)
        except (InputError, DeviceError) as error:
            with self._lock, contextlib.closing(worker):
                del self._workers[thread]
            if isinstance(error, InputError):
                raise
            return None
        except TrialFailure as failure:
            if failure.status != "build_failed":
                with self._lock, contextlib.closing(worker):
                    del self._workers[thread]
            if failure.evidence.get("step") == "build" and failure.status == "timeout":
                raise  # Trying again would cost a second deadline.
            return None

"""Building programs ahead, in a pool of processes. Threads of one process hardly scale."""

import concurrent.futures
import contextlib
import dataclasses
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from tuner.core import Device
from tuner.core.plan import Launch, Plan, program_text
from tuner.errors import DeviceError, InputError
from tuner.runtime.backends.programs import room_for
from tuner.runtime.machine.drivers import compiles_at_launch, shares_builds
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.protocol.failures import TrialFailure
from tuner.runtime.trials.workers import AnyWorker, start_worker
from tuner.support.host import available_cores

IN_DRIVER_CACHE = b""
"""What stands for the binary of a program that the driver's own cache holds, so that its source builds quickly."""

MAX_BUILDERS = 14
# An ssh server refuses more than ten logins at once.
_MAX_REMOTE_BUILDERS = 4
# Beside a GPU, a core stays free for the parent and one for the measuring worker.
_RESERVED_CORES = 2
_KEPT_BINARIES = 256
_KEPT_PROGRAMS = 4


class Builders:
    """The processes that build a device's next plans, and the binaries that they made. There may be none.

    Each process belongs to one thread of a pool, which starts it at its first task.

    Attributes:
        count: How many processes there may be.
        work_alongside: They work while the device is timed. A CPU waits for them, since they would disturb its times.
            So does a phone's GPU, which shares memory and heat with them.
        opens_early: Where they work alongside, the runner starts them all as it opens the device.
    """

    def __init__(self, device: Device, deadlines: Deadlines, count: int | None = None, neighbours: int = 1) -> None:
        self.work_alongside = device.kind == "gpu" and not (device.target and device.shares_host_memory)
        self.count = _usual_count(device, self.work_alongside, neighbours) if count is None else count
        self.opens_early = False

        self._device = device
        self._deadlines = deadlines
        self._threads = ThreadPoolExecutor(max(1, self.count))
        self._builds: OrderedDict[Hashable, Future[bytes | None]] = OrderedDict()
        self._kept = _KEPT_BINARIES
        self._keys: weakref.WeakKeyDictionary[Launch, Hashable] = weakref.WeakKeyDictionary()

        self._lock = threading.Lock()  # Guards the two below.
        self._worker_by_thread: dict[int, AnyWorker] = {}
        self._is_closed = False

    @property
    def has_idle_cores(self) -> bool:
        """Whether the host has cores on which other work may go on while the device is timed."""
        return self.work_alongside and self.count > 0

    def open_all(self) -> list[Future[bytes | None]]:
        """Start every builder at once, since opening a GPU takes longer than many builds.

        Each future gives None where its builder could not open the device.
        """
        return [self._threads.submit(self._work, lambda worker: b"") for _ in range(self.count)]

    def submit(self, launch: Launch) -> Future[bytes | None]:
        """Queue one program's build, apart from any plan. It can be cancelled until a builder takes it.

        The future gives the binary, IN_DRIVER_CACHE, or None where the build failed.
        """
        return self._threads.submit(self._work, lambda worker: self._build_program(worker, launch))

    def prepare(self, *plans: Plan, if_started: bool = False) -> None:
        """Start building plans that will be run soon. With `if_started`, a CPU's builders are not started for them."""
        would_start_on_cpu = not self._builds and not self.work_alongside
        if not self.count or (if_started and would_start_on_cpu):
            return

        for plan in plans:
            if any(launch not in self._keys for launch in plan.launches):
                self._kept = max(self._kept, room_for(plan.launches))
            for launch in plan.launches:
                key = self._key(launch)
                if key not in self._builds:
                    self._builds[key] = self._threads.submit(self._build, plan, launch)
                self._builds.move_to_end(key)
            self._forget_oldest()

    def binaries(self, plan: Plan) -> list[bytes | None]:
        """Wait for each launch's binary, and until no builder can disturb the plan's times.

        A binary is None where the measuring worker should build the source: none was started, the driver's cache holds
        it, or it failed and the evidence is needed.
        """
        if not self.count:
            return [None] * len(plan.launches)

        if self.work_alongside:
            self.prepare(plan)
        else:
            concurrent.futures.wait([build for build in self._builds.values() if not build.done()])
        builds = [self._builds.get(self._key(launch)) for launch in plan.launches]
        return [build.result() if build else None for build in builds]

    def first_built(self, plans: Sequence[Plan]) -> int:
        """Return the index of the prepared plan to run next, so that one slow build does not leave a GPU idle."""
        if not (self.count and self.work_alongside):
            return 0

        builds_by_plan = [self._builds_of(plan) for plan in plans]
        while True:
            awaited = []
            for index, builds in enumerate(builds_by_plan):
                unfinished = [build for build in builds if not build.done()]
                if not unfinished:
                    return index
                awaited.append(unfinished[0])
            concurrent.futures.wait(awaited, return_when=concurrent.futures.FIRST_COMPLETED)

    def close(self) -> None:
        """End the processes. Any thread may call this, and more than once."""
        with self._lock:
            self._is_closed = True
            with ThreadPoolExecutor(max(1, self.count)) as closers:  # A GPU's driver is slow to let a process go.
                closers.map(lambda worker: worker.close(), self._worker_by_thread.values())
        self._threads.shutdown(cancel_futures=True)

    def _key(self, launch: Launch) -> Hashable:
        """Return what names a launch's program. It is kept, since each trial looks at all the plans that wait."""
        if launch not in self._keys:
            variant = (launch.entry, launch.local_size) if compiles_at_launch(self._device) else ()
            self._keys[launch] = program_text(launch), launch.options, variant
        return self._keys[launch]

    def _builds_of(self, plan: Plan) -> list[Future[bytes | None]]:
        return [self._builds[key] for key in map(self._key, plan.launches) if key in self._builds]

    def _forget_oldest(self) -> None:
        while len(self._builds) > self._kept and next(iter(self._builds.values())).done():
            self._builds.popitem(last=False)

    # What follows runs in the pool's threads.

    def _build(self, plan: Plan, launch: Launch) -> bytes | None:
        if compiles_at_launch(self._device):
            return self._work(lambda worker: worker.call("precompile", launch, plan.buffers))
        return self._work(lambda worker: bytes(worker.call("compile", launch)))

    def _build_program(self, worker: AnyWorker, launch: Launch) -> bytes:
        if compiles_at_launch(self._device):
            # Without a local size nothing is launched, so no buffer is needed.
            worker.call("precompile", dataclasses.replace(launch, local_size=None), ())
            return IN_DRIVER_CACHE
        return bytes(worker.call("compile", launch))

    def _work(self, task: Callable[[AnyWorker], bytes | None]) -> bytes | None:
        """Do a task with this thread's worker. Return None where it fails."""
        is_new = threading.get_ident() not in self._worker_by_thread
        worker = self._own_worker()
        if worker is None:
            return None

        try:
            if is_new:
                worker.call("open", self._device, _KEPT_PROGRAMS)
            return task(worker)
        except InputError:
            self._retire(worker)
            raise
        except DeviceError:
            self._retire(worker)
        except TrialFailure as failure:
            if failure.status != "build_failed":
                self._retire(worker)
            if failure.status == "timeout" and failure.evidence.get("step") == "build":
                raise  # Trying again would cost a second deadline.
        return None

    def _own_worker(self) -> AnyWorker | None:
        """Return this thread's worker, started if need be. Return None where none can start, or the pool is closed."""
        if self._is_closed:
            return None
        thread = threading.get_ident()
        try:
            worker = self._worker_by_thread.get(thread) or start_worker(self._device, self._deadlines)
        except DeviceError:  # The measuring worker deals with a lost link.
            return None

        with self._lock:
            self._worker_by_thread[thread] = worker
            if self._is_closed:
                worker.close()
                return None
        return worker

    def _retire(self, worker: AnyWorker) -> None:
        with self._lock, contextlib.closing(worker):
            del self._worker_by_thread[threading.get_ident()]


def _usual_count(device: Device, work_alongside: bool, neighbours: int) -> int:
    """Return how many builders a device gets. `neighbours` counts the GPUs that share the host's cores."""
    helped_kinds = ("gpu",) if device.target else ("gpu", "cpu")
    if device.kind not in helped_kinds or not shares_builds(device):
        return 0

    cores = device.target.cores if device.target else available_cores()
    if work_alongside:
        cores = max(0, cores // max(1, neighbours) - _RESERVED_CORES)
    elif cores <= 1:  # One builder that the device waits for gains nothing.
        return 0
    return min(cores, _MAX_REMOTE_BUILDERS if device.target else MAX_BUILDERS)

"""Building programs ahead, in a pool of processes, while a GPU is timed. Threads of one process hardly scale."""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from tuner.device import Device
from tuner.plan import Launch, Plan, program_text
from tuner.runtime.process import Deadlines, Worker
from tuner.runtime.protocol import TrialFailure

_KEPT_BINARIES = 256


class Builders:
    def __init__(self, device: Device, deadlines: Deadlines, count: int) -> None:
        self._device, self._deadlines = device, deadlines
        self._threads = ThreadPoolExecutor(count)
        self._workers: dict[int, Worker] = {}
        self._builds: OrderedDict[tuple[str, Sequence[str]], Future[bytes | None]] = OrderedDict()
        self._lock, self._closed = threading.Lock(), False

    def start(self, plan: Plan) -> list[Future[bytes | None]]:
        """Each launch's binary, or None where the measuring worker should build it and so find the evidence."""
        builds = []
        for launch in plan.launches:
            key = program_text(launch), launch.options
            if key not in self._builds:
                self._builds[key] = self._threads.submit(self._build, launch)
            self._builds.move_to_end(key)
            builds.append(self._builds[key])
        while len(self._builds) > _KEPT_BINARIES:
            self._builds.popitem(last=False)
        return builds

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._workers.values():
                worker.close()
        self._threads.shutdown(cancel_futures=True)

    def _build(self, launch: Launch) -> bytes | None:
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
                worker.call("open", self._device)
            return bytes(worker.call("compile", launch))
        except TrialFailure as failure:
            if failure.status != "build_failed":
                with self._lock, contextlib.closing(worker):
                    del self._workers[thread]
            if failure.evidence.get("step") == "build" and failure.status == "timeout":
                raise  # Trying again would cost a second deadline.
            return None

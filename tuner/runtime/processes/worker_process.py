"""The parent's handle on a worker process. It holds the deadlines."""

import contextlib
import pickle
import queue
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from tuner.errors import InputError
from tuner.runtime.processes.child import Child
from tuner.runtime.protocol.deadlines import HEARTBEAT_S, Deadlines, Step
from tuner.runtime.protocol.failures import TrialFailure, WorkerError, crashed, timed_out
from tuner.runtime.protocol.messages import send
from tuner.support.interpreter import python_command

_UNSENDABLE = "a plan holds plain data only, and this one cannot reach the worker process"


class Worker:
    """A process that runs `worker/main.py`, and that is given up on when a step passes its deadline.

    It is a fresh interpreter, so it inherits no OpenCL state and a script needs no `__main__` guard.

    Attributes:
        meanwhile: What the parent does between sending a request and waiting for its reply.
        kept_waiting_s: How long the last call's reply had been ready when `meanwhile` ended.
    """

    meanwhile: Callable[[], None] | None = None
    kept_waiting_s = 0.0

    def __init__(self, deadlines: Deadlines, environment: Mapping[str, str] | None = None) -> None:
        self.deadlines = deadlines

        variables = {"PYOPENCL_NO_CACHE": "1", "OPENBLAS_NUM_THREADS": "1", **(environment or {})}
        self._child = Child(python_command("tuner.runtime.worker.main"), variables)

        self._replies: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def call(self, method: str, *arguments: Any) -> Any:
        """Run a method of the worker's TrialExecutor. Raises TrialFailure where it fails, hangs or dies."""
        if method == "load":  # A user's pipes share a quota, so the many builders keep narrow ones.
            self._child.widen_input()
        try:
            with contextlib.suppress(OSError):  # A dead worker is found below.
                send(self._child.input, (method, arguments))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InputError(f"{_UNSENDABLE}: {error}") from None

        self.kept_waiting_s = 0.0
        if self.meanwhile is None:
            return self._await_reply()[0]

        self.meanwhile()
        resumed_at = time.monotonic()
        value, done_at = self._await_reply()
        self.kept_waiting_s = max(0.0, resumed_at - done_at)
        return value

    def _await_reply(self) -> Any:
        step: Step = "host"
        while True:
            limit = self.deadlines.of(step)
            try:
                kind, value = self._replies.get(timeout=min(limit + HEARTBEAT_S, threading.TIMEOUT_MAX))
            except queue.Empty:
                raise timed_out(step, limit) from None

            match kind:
                case "step":
                    step = value
                case "done":
                    return value
                case "failed":
                    raise TrialFailure(*value)
                case "unreadable":
                    raise InputError(f"{_UNSENDABLE}: {value}")
                case "error":
                    raise WorkerError("crashed", {"message": value.strip().splitlines()[-1], "log": value})
                case _:
                    raise crashed("the worker", step, self._child.ending(), self.take_log())

    def take_log(self) -> str:
        return self._child.take_log()

    def close(self) -> None:
        """Kill the worker. Drivers are known to crash or hang in an orderly teardown, and nothing needs one."""
        self._child.kill()

    def _listen(self) -> None:
        with self._child.output as replies, contextlib.suppress(Exception):
            while True:
                self._replies.put(pickle.load(replies))
        self._replies.put(("ended", None))

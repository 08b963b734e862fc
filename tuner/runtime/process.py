"""The parent's handle on a worker process. It holds the deadlines."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from tuner.errors import InputError
from tuner.runtime.protocol import HEARTBEAT_S, MAX_LOG_CHARACTERS, Step, TrialFailure, WorkerError, send
from tuner.support.files import cannot_write

_HOST_DEADLINE_S = 300.0
_UNSENDABLE = "a plan holds plain data only, and this one cannot reach the worker process"


@dataclass(frozen=True)
class Deadlines:
    build_s: float = 120.0
    run_s: float = 30.0

    def of(self, step: Step) -> float:
        return {"build": self.build_s, "run": self.run_s, "host": _HOST_DEADLINE_S}[step]


class Worker:
    """A worker is a fresh interpreter, so it inherits no OpenCL state and a script needs no `__main__` guard."""

    def __init__(self, deadlines: Deadlines, environment: Mapping[str, str] | None = None) -> None:
        self._deadlines = deadlines
        try:
            self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 - it lives as long as the worker
        except OSError as error:
            raise cannot_write("a temporary file", error) from None
        # -P keeps the current folder's files from shadowing libraries; ours may not be installed, so it is named.
        home = str(Path(__file__).parents[2])
        start = f"import sys; sys.path.append({home!r}); from tuner.runtime.worker.main import main; main()"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", start],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "PYOPENCL_NO_CACHE": "1", "OPENBLAS_NUM_THREADS": "1", **(environment or {})},
            start_new_session=True,  # Ctrl-C is for the parent, which then ends the workers.
        )
        self._replies: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def call(self, method: str, *arguments: Any) -> Any:
        """Run a method of the worker's TrialExecutor. Raises TrialFailure where it fails, hangs or dies."""
        try:
            with contextlib.suppress(OSError):  # A dead worker is found below.
                send(cast(IO[bytes], self._process.stdin), (method, arguments))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InputError(f"{_UNSENDABLE}: {error}") from None
        step: Step = "host"
        while True:
            limit = self._deadlines.of(step)
            try:
                kind, value = self._replies.get(timeout=min(limit + HEARTBEAT_S, threading.TIMEOUT_MAX))
            except queue.Empty:
                message = f"the {'launch' if step == 'run' else step} did not end within {limit:g} s"
                raise TrialFailure("timeout", {"message": message, "step": step, "deadline_s": limit}) from None
            if kind == "step":
                step = value
            elif kind == "done":
                return value
            elif kind == "failed":
                raise TrialFailure(*value)
            elif kind == "unreadable":
                raise InputError(f"{_UNSENDABLE}: {value}")
            elif kind == "error":
                raise WorkerError("crashed", {"message": value.strip().splitlines()[-1], "log": value})
            else:
                raise TrialFailure("crashed", self._death(step))

    def take_log(self) -> str:
        """Return what the worker has written to standard error since the last call of this."""
        self._log.seek(0)
        text = self._log.read(MAX_LOG_CHARACTERS).decode(errors="replace")
        self._log.truncate(0)
        return text.strip()

    def close(self) -> None:
        """Kill the worker. Drivers are known to crash or hang in an orderly teardown, and nothing needs one."""
        if self._process.returncode is None and sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        with contextlib.suppress(OSError):
            cast(IO[bytes], self._process.stdin).close()
        self._log.close()

    def _listen(self) -> None:
        with cast(IO[bytes], self._process.stdout) as replies, contextlib.suppress(Exception):
            while True:
                self._replies.put(pickle.load(replies))
        self._replies.put(("ended", None))

    def _death(self, step: Step) -> dict[str, Any]:
        cause = "a broken channel"
        with contextlib.suppress(subprocess.TimeoutExpired):
            code = self._process.wait(5)
            cause = f"exit status {code}"
            with contextlib.suppress(ValueError):
                cause = signal.Signals(-code).name
        during = {"build": " in a build, or as its first launch began", "run": " during a launch", "host": ""}[step]
        return {"message": f"the worker died{during}: {cause}", "signal": cause, "step": step, "log": self.take_log()}

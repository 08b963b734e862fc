"""A worker process. It serves one parent, and never outlives it."""

import contextlib
import ctypes
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from typing import IO, Any

from tuner.runtime.protocol.messages import send

_PR_SET_PDEATHSIG = 1


def main() -> None:
    """Answer the requests on standard input, as `protocol/messages.py` describes."""
    _arrange_to_die_cleanly()

    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    # A kernel's printf goes to standard output, which must not reach the channel.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

    inbox: queue.SimpleQueue[tuple[str, tuple[Any, ...]]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, replies, inbox), daemon=True).start()

    from tuner.runtime.backends.opencl import PyOpenCL  # A driver may print as it loads.
    from tuner.runtime.worker.trial_executor import TrialExecutor, as_failure

    backend = PyOpenCL(announce=lambda step: send(replies, ("step", step)))
    executor = TrialExecutor(backend)
    while True:
        method, arguments = inbox.get()
        backend.begin("host")
        try:
            value = getattr(executor, method)(*arguments)
            send(replies, ("done", (value, time.monotonic())))
        except Exception as error:
            if failure := as_failure(error):
                send(replies, ("failed", (failure.status, failure.evidence)))
            else:
                send(replies, ("error", traceback.format_exc()))


def _listen(requests: IO[bytes], replies: IO[bytes], inbox: queue.SimpleQueue[Any]) -> None:
    """End the process when the parent's end of the pipe closes, even in mid-kernel, with no driver teardown."""
    try:
        while True:
            inbox.put(pickle.load(requests))
    except (AttributeError, ImportError) as error:
        send(replies, ("unreadable", str(error)))
    finally:
        os._exit(0)


def _arrange_to_die_cleanly() -> None:
    if sys.platform == "linux":
        # A driver that hangs while it holds the interpreter's lock would stop the listener too.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Crashes are routine, and each dump is gigabytes.

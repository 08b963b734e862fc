"""What the parent and a worker say to each other.

The parent sends (method, arguments). The worker answers with any number of ("step", name), each of which starts the
deadline of that name, and then with ("done", value), ("failed", (status, evidence)) or ("error", traceback).
It answers ("unreadable", cause) to a request that it cannot load, and ends.
"""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any, Literal

from tuner.core import Device, Status
from tuner.errors import DeviceError

Step = Literal["build", "run", "host"]

# A buffer of this size is compared on the device, and over a link a far smaller one is.
SCREEN_BYTES, _REMOTE_SCREEN_BYTES = 1 << 20, 4 << 10
# A worker reports a series of launches at most this often, so that the parent sleeps while they are timed.
HEARTBEAT_S = 0.25
MAX_LOG_CHARACTERS = 16_000


@dataclass(frozen=True)
class Deadlines:
    build_s: float = 120.0
    run_s: float = 30.0
    host_s: float = 300.0

    def of(self, step: Step) -> float:
        return {"build": self.build_s, "run": self.run_s, "host": self.host_s}[step]


class TrialFailure(Exception):
    def __init__(self, status: Status, evidence: Mapping[str, Any]) -> None:
        super().__init__(evidence["message"])
        self.status, self.evidence = status, evidence


class WorkerError(TrialFailure):
    """A worker's own code raised. Where a fresh worker does so too, no config is to blame."""


class LinkLost(DeviceError):
    """A target no longer answers. `is_suspect` says that what it was doing may have brought it down."""

    def __init__(self, message: str, is_suspect: bool = False) -> None:
        super().__init__(message)
        self.is_suspect = is_suspect


def timed_out(step: Step, limit_s: float) -> TrialFailure:
    message = f"the {'launch' if step == 'run' else step} did not end within {limit_s:g} s"
    return TrialFailure("timeout", {"message": message, "step": step, "deadline_s": limit_s})


def crashed(who: str, step: Step, cause: str, log: str) -> TrialFailure:
    during = {"build": " in a build, or as its first launch began", "run": " during a launch", "host": ""}[step]
    return TrialFailure(
        "crashed", {"message": f"{who} died{during}: {cause}", "signal": cause, "step": step, "log": log}
    )


def screen_bytes(device: Device) -> int:
    return _REMOTE_SCREEN_BYTES if device.target else SCREEN_BYTES


def send(stream: IO[bytes], message: object) -> None:
    pickle.dump(message, stream, protocol=5)
    stream.flush()

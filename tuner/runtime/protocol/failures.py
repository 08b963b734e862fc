"""The ways in which a worker's call can fail."""

from collections.abc import Mapping
from typing import Any

from tuner.core import Status
from tuner.errors import DeviceError
from tuner.runtime.protocol.deadlines import Step

# A log is cut to this length before it becomes evidence.
MAX_LOG_CHARACTERS = 16_000


class TrialFailure(Exception):
    """A failure that becomes a trial's status. Its `evidence` always has a "message", and is stored with the trial."""

    def __init__(self, status: Status, evidence: Mapping[str, Any]) -> None:
        super().__init__(evidence["message"])
        self.status = status
        self.evidence = evidence


class WorkerError(TrialFailure):
    """An exception in a worker's own code. Where a fresh worker raises it too, no config is to blame."""


class LinkLost(DeviceError):
    """A target that has stopped answering. `is_suspect` says that what it was doing may have brought it down."""

    def __init__(self, message: str, is_suspect: bool = False) -> None:
        super().__init__(message)
        self.is_suspect = is_suspect


def timed_out(step: Step, limit_s: float) -> TrialFailure:
    """Return the failure of a step that passed its deadline."""
    what = "launch" if step == "run" else step
    message = f"the {what} did not end within {limit_s:g} s"
    return TrialFailure("timeout", {"message": message, "step": step, "deadline_s": limit_s})


def crashed(who: str, step: Step, cause: str, log: str) -> TrialFailure:
    """Return the failure of a worker or an agent that died in a step."""
    during = {"build": " in a build, or as its first launch began", "run": " during a launch", "host": ""}[step]
    message = f"{who} died{during}: {cause}"
    return TrialFailure("crashed", {"message": message, "signal": cause, "step": step, "log": log})

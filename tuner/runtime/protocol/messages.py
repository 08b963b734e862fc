"""What the parent and a worker process say to each other, as pickles on a pipe.

parent                                 worker
(method, arguments)         -->        calls that method of its TrialExecutor
                            <--        ("step", name), any number of times: starts that step's deadline
                            <--        one of  ("done", (value, when it was done by `time.monotonic`))
                                               ("failed", (status, evidence))
                                               ("error", traceback)     a fault in the worker's own code
                                               ("unreadable", cause)    it cannot load the request, and ends
"""

import pickle
from typing import IO, NamedTuple

from tuner.checking.case import Outputs
from tuner.core import Device
from tuner.runtime.protocol.failures import TrialFailure

# From this size a buffer is screened: compared on the device, so that it need not be read back.
SCREEN_BYTES = 1 << 20
_REMOTE_SCREEN_BYTES = 4 << 10

Durations = dict[str, float]
"""Nanoseconds by stage. Where the whole is included, its key is `WHOLE`."""
WHOLE = ""
GAPS = "gaps"


class Launched(NamedTuple):
    """What some launches took, and what they left. `building_s` is the part of the wait that a compiler took."""

    samples_ns: list[float]
    stages_ns: Durations
    outputs: Outputs
    celsius: float | None
    building_s: float = 0.0


Turn = tuple[Launched, Launched] | TrialFailure
"""A plan's checked launch and its timed ones, or else why they failed."""


def screen_bytes(device: Device) -> int:
    """Return the size from which a buffer is screened. Across a link, reading back costs far more."""
    return _REMOTE_SCREEN_BYTES if device.target else SCREEN_BYTES


def send(stream: IO[bytes], message: object) -> None:
    pickle.dump(message, stream, protocol=5)
    stream.flush()

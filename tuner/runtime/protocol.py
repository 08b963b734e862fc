"""What the parent and a worker say to each other.

The parent sends (method, arguments). The worker answers with any number of ("step", name), each of which starts the
deadline of that name, and then with ("done", value), ("failed", (status, evidence)) or ("error", traceback).
It answers ("unreadable", cause) to a request that it cannot load, and ends.
"""

import pickle
from collections.abc import Mapping
from typing import IO, Any, Literal

from tuner.core import Status

Step = Literal["build", "run", "host"]

SCREEN_BYTES = 1 << 20
# A worker reports a series of launches at most this often, so that the parent sleeps while they are timed.
HEARTBEAT_S = 0.25
MAX_LOG_CHARACTERS = 16_000


class TrialFailure(Exception):
    def __init__(self, status: Status, evidence: Mapping[str, Any]) -> None:
        super().__init__(evidence["message"])
        self.status, self.evidence = status, evidence


class WorkerError(TrialFailure):
    """A worker's own code raised. Where a fresh worker does so too, no config is to blame."""


def send(stream: IO[bytes], message: object) -> None:
    pickle.dump(message, stream, protocol=5)
    stream.flush()

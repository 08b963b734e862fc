"""How long each step of a worker may take."""

from dataclasses import dataclass
from typing import Literal

Step = Literal["build", "run", "host"]
"""What a worker is waiting for: the compiler, a launch, or anything else, such as a copy."""

# A worker reports a series of launches at most this often, so that the parent sleeps while they are timed.
HEARTBEAT_S = 0.25


@dataclass(frozen=True)
class Deadlines:
    """The seconds that each kind of step may take before the worker is killed."""

    build_s: float = 120.0
    run_s: float = 30.0
    host_s: float = 300.0

    def of(self, step: Step) -> float:
        return {"build": self.build_s, "run": self.run_s, "host": self.host_s}[step]

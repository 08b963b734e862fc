"""Asking a device's compiler about a kernel, without launching it."""

from typing import cast

from tuner.core import Launch, Plan
from tuner.runtime.protocol.signature import Signature
from tuner.runtime.trials.supervisor import Supervisor


class CompilerQueries:
    """The questions by which a user's mistake is found before any trial."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def signatures(self, plan: Plan) -> list[Signature] | None:
        """Return each launch's parameters as the compiler sees them, or None where the plan does not build."""
        return cast(list[Signature] | None, self._supervisor.ask("signatures", plan.launches))

    def signature(self, launch: Launch) -> Signature | None:
        """Return the same for one launch, whose arguments do not matter."""
        found = cast(list[Signature] | None, self._supervisor.ask("signatures", [launch]))
        return found[0] if found else None

    def build_log(self, launch: Launch) -> str:
        """Return the compiler's log where a launch does not build, and else an empty string."""
        return str(self._supervisor.ask("build_log", launch) or "")

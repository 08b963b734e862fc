"""A worker whose device is behind an agent."""

import traceback
from typing import Any

from tuner.core.device import Target
from tuner.errors import TunerError
from tuner.runtime.agent.backend import AgentBackend
from tuner.runtime.agent.link import Link
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.protocol.failures import WorkerError
from tuner.runtime.worker.trial_executor import TrialExecutor, as_failure


class AgentWorker:
    """A target's counterpart of `Worker`. Its executor runs in this process, since the agent takes the crashes."""

    def __init__(self, target: Target, deadlines: Deadlines) -> None:
        self.link = Link(target, deadlines)
        self._executor = TrialExecutor(AgentBackend(self.link))

    def call(self, method: str, *arguments: Any) -> Any:
        """Run a method of the executor. Raises TrialFailure as a local worker does, and LinkLost."""
        self.link.step = "host"
        try:
            return getattr(self._executor, method)(*arguments)
        except TunerError:
            raise
        except Exception as error:
            evidence = {"message": repr(error), "log": traceback.format_exc()}
            raise as_failure(error) or WorkerError("crashed", evidence) from None

    def take_log(self) -> str:
        return self.link.take_log()

    def close(self) -> None:
        self.link.close()

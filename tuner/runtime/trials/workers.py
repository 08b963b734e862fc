"""The two kinds of worker, and which of them a device gets."""

from collections.abc import Mapping

from tuner.core import Device
from tuner.runtime.agent.worker import AgentWorker
from tuner.runtime.processes.worker_process import Worker
from tuner.runtime.protocol.deadlines import Deadlines

AnyWorker = Worker | AgentWorker
"""Either has `call(method, *arguments)`, which runs a method of `worker.trial_executor.TrialExecutor`."""


def start_worker(device: Device, deadlines: Deadlines, environment: Mapping[str, str] | None = None) -> AnyWorker:
    """Start a process on this machine, or an agent on the device's target. The device is not yet open."""
    if device.target:
        return AgentWorker(device.target, deadlines)
    return Worker(deadlines, environment)

"""Running trials on one device, from the parent's side. Nothing that a config does can end this process.

Runner.run              whose fault is a failure? Repeats it where it may be the device's
  Supervisor              keeps a worker alive, and reconnects to a target
    Measurer.measure        build, check, time, check again
      Builders                binaries that other processes have built ahead
      HeatWatch               waits while the device is too hot
      worker.call(...)        worker/trial_executor.py, in a child process or in front of an agent
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Self

from tuner.checking.case import Case
from tuner.core import Device, Outcome, Plan
from tuner.errors import TunerError
from tuner.runtime.protocol.clock import Clock
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.protocol.failures import TrialFailure, WorkerError
from tuner.runtime.protocol.fillers import Filler
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.blame import cannot_build, leaves_worker_sound, may_be_the_devices, names_disk_trouble
from tuner.runtime.trials.builders import Builders
from tuner.runtime.trials.ceilings import DeviceCeilings
from tuner.runtime.trials.compiler_queries import CompilerQueries
from tuner.runtime.trials.heat import HeatWatch
from tuner.runtime.trials.measurer import Measurer
from tuner.runtime.trials.stopwatch import Stopwatch
from tuner.runtime.trials.supervisor import Supervisor
from tuner.runtime.trials.trial import Observe, TrialRequest


class Runner:
    """An open device, on which trials run. Entering it tries the device, and leaving it ends its processes.

    Its parts are `supervisor`, `builders`, `heat`, `measurer`, `ceilings`, `compiler` and `stopwatch`.

    Args:
        device: The device.
        deadlines: How long a build and a launch may take.
        builders: The count of processes that build ahead. By default it follows the device and the host's cores.
        environment: Further variables for a worker on this machine.
        neighbours: The count of GPUs whose builders share the host's cores, this one included.
        max_celsius: The temperature above which trials wait.
        notify: Takes messages for the user.
    """

    def __init__(
        self,
        device: Device,
        deadlines: Deadlines,
        builders: int | None = None,
        environment: Mapping[str, str] | None = None,
        neighbours: int = 1,
        max_celsius: float | None = None,
        notify: Callable[[str], None] = lambda message: None,
    ) -> None:
        self.device = device
        self.deadlines = deadlines
        self.stopwatch = Stopwatch()

        self.heat = HeatWatch(device, max_celsius, self.stopwatch, notify)
        self.supervisor = Supervisor(device, deadlines, environment, self.heat, self.stopwatch, notify)
        self.builders = Builders(device, deadlines, builders, neighbours)
        self.measurer = Measurer(self.supervisor, self.builders, self.heat, self.stopwatch)
        self.ceilings = DeviceCeilings(self.supervisor)
        self.compiler = CompilerQueries(self.supervisor)

    @property
    def clock(self) -> Clock:
        """How the device is timed, which is known once the runner has been entered."""
        return self.supervisor.clock

    def __enter__(self) -> Self:
        try:
            self.supervisor.start()
            if self.builders.opens_early and self.builders.work_alongside:
                self.builders.open_all()
            if self.device.kind != "simulator":
                self.supervisor.calibrate_clock()
            self.heat.warn_if_unreadable()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the worker and the builders. From another thread, a trial would take that for its config's crash."""
        self.supervisor.close()
        self.builders.close()

    def run(
        self,
        plan: Plan,
        case: Case,
        sampling: Sampling | None,
        observe: Observe | None = None,
        filler: Filler | None = None,
    ) -> Outcome:
        """Build, check and, given a `sampling`, time a plan, and then `observe` it. A `filler` replaces the poison.

        A failure that may be the device's own counts only where it repeats, straight after a control has passed.
        Raises DeviceError where the control fails too.
        """
        request = TrialRequest(plan, case, sampling, observe, filler)
        result = first = self._attempt(request)
        if isinstance(first, TrialFailure) and may_be_the_devices(first) and self.device.kind != "simulator":
            result = self._attempt_again(request, first)

        spent_s = self.stopwatch.take()
        if isinstance(result, TrialFailure):
            repeated = {} if result is first else {"repeated": True}
            return Outcome(result.status, evidence={**result.evidence, **repeated}, spent_s=spent_s)
        return dataclasses.replace(result, spent_s=spent_s)

    def _attempt(self, request: TrialRequest) -> Outcome | TrialFailure:
        try:
            return self.supervisor.with_worker(lambda worker: self.measurer.measure(worker, request))
        except TrialFailure as failure:
            if not leaves_worker_sound(failure):
                self.supervisor.retire()
            return failure
        except BaseException:
            self.supervisor.retire()
            raise

    def _attempt_again(self, request: TrialRequest, first: TrialFailure) -> Outcome | TrialFailure:
        """Run the control, and then the trial from its source. Raise a failure that is clearly no config's."""
        with self.stopwatch.spending("starting"):
            self.supervisor.run_control()
        second = self._attempt(dataclasses.replace(request, takes_binaries=False))

        if isinstance(first, WorkerError) and isinstance(second, WorkerError):
            raise TunerError(f"this is a fault in opencl-tuner, and no config's:\n{second.evidence['log']}")
        if isinstance(second, TrialFailure) and names_disk_trouble(second):
            raise cannot_build(self.device, second)
        return second

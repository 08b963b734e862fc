"""The life of a device's measuring worker: starting it, replacing it, and reconnecting to a target."""

import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from tuner.core import Device
from tuner.errors import DeviceError
from tuner.runtime.protocol.clock import Clock, agreed_clock, judge_clock
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.protocol.failures import LinkLost, TrialFailure
from tuner.runtime.trials.blame import cannot_build, require_disk_space
from tuner.runtime.trials.heat import HeatWatch
from tuner.runtime.trials.stopwatch import Stopwatch
from tuner.runtime.trials.workers import AnyWorker, start_worker

T = TypeVar("T")

# A config is blamed only where its target went down this often while it ran. A link gets twice as many tries.
_SUSPECT_LOSSES = 3
_RECONNECT_PAUSE_S = 1.0


class Supervisor:
    """The keeper of a device's one measuring worker. It starts a new one whenever work comes and there is none.

    Attributes:
        worker: The living worker, with the device open, or None.
        spare: A worker that has listed the devices. It may serve as the first, which spares starting one.
        clock: How every worker times its launches, as `calibrate_clock` found.
    """

    def __init__(
        self,
        device: Device,
        deadlines: Deadlines,
        environment: Mapping[str, str] | None,
        heat: HeatWatch,
        stopwatch: Stopwatch,
        notify: Callable[[str], None],
    ) -> None:
        self.device = device
        self.deadlines = deadlines
        self.worker: AnyWorker | None = None
        self.spare: AnyWorker | None = None
        self.clock = Clock()
        self._environment = environment
        self._heat = heat
        self._stopwatch = stopwatch
        self._notify = notify
        # How long a target may stay away. A device of this machine is not waited for.
        self._patience_s = device.target.wait_s if device.target else 0

    def start(self, is_restart: bool = False) -> AnyWorker:
        """Start a worker, and try the device with a known good kernel. Raises DeviceError where that fails.

        A target that was lost is waited for. So is its driver, which may come later still after a reboot.
        """
        until = time.monotonic() + self._patience_s
        while True:
            try:
                return self._open()
            except (TrialFailure, DeviceError) as failure:
                self.retire()
                may_recover = is_restart or isinstance(failure, LinkLost)
                if not may_recover or time.monotonic() >= until:
                    raise self._cannot_start(failure, is_restart) from None
            time.sleep(_RECONNECT_PAUSE_S)

    def retire(self) -> None:
        """End the worker, and with it all that it has built and loaded."""
        if self.worker:
            self.worker.close()
        self.worker = None

    def close(self) -> None:
        """End the worker, since no more work will come."""
        self.retire()

    def with_worker(self, work: Callable[[AnyWorker], T]) -> T:
        """Do some work with the worker, and again with a new one for as long as its link is lost.

        Raises TrialFailure where the work keeps bringing the target down, and DeviceError where the link is at fault.
        """
        suspect_losses = 0
        for _ in range(2 * _SUSPECT_LOSSES):
            with self._stopwatch.spending("starting"):
                worker = self.worker or self.start(is_restart=True)
            try:
                return work(worker)
            except LinkLost as error:
                self.retire()
                self._notify(f"{error}; connecting again")
                loss = error

            if loss.is_suspect:
                suspect_losses += 1
            if suspect_losses == _SUSPECT_LOSSES:
                self.start(is_restart=True)  # A target that stays away blames nothing.
                raise self._brought_down(loss)
        raise DeviceError(f"{loss}, again and again. All finished trials are stored, and the same command resumes")

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the worker's executor outside any trial. Return None where it fails."""
        try:
            return self.with_worker(lambda worker: worker.call(method, *arguments))
        except TrialFailure as failure:
            if failure.status != "build_failed":
                self.retire()
            return None
        except BaseException:
            self.retire()
            raise

    def calibrate_clock(self) -> None:
        """Compare the device's events with the wall clock, and choose how to time its launches."""

        def calibrate(worker: AnyWorker) -> None:
            try:
                self.clock = judge_clock(worker.call("clock_readings"))
                if self.clock != Clock():  # A busy host can make a sound clock look wrong, but not twice alike.
                    self.clock = agreed_clock(self.clock, judge_clock(worker.call("clock_readings")))
                worker.call("set_clock", self.clock)
            except TrialFailure as failure:
                raise DeviceError(f"{self.device} does not work: a known good kernel failed ({failure})") from None

        self.with_worker(calibrate)

    def run_control(self) -> None:
        """Raise DeviceError unless a new, known good kernel builds and runs. A target is given its time to recover."""
        until = time.monotonic() + self._patience_s
        while True:
            is_fresh = self.worker is None
            try:
                self.with_worker(lambda worker: worker.call("try_new_build"))
                return
            except TrialFailure as failure:
                self.retire()
                if is_fresh and time.monotonic() >= until:
                    raise cannot_build(self.device, failure) from None

            # A used worker may have been spoilt by a config, so only a fresh one's failure is the device's.
            if is_fresh:
                self._notify(f"{self.device} cannot build a known good kernel; waiting for it to recover")
                time.sleep(_RECONNECT_PAUSE_S)

    def _open(self) -> AnyWorker:
        self.worker = worker = self.spare or start_worker(self.device, self.deadlines, self._environment)
        self.spare = None

        worker.call("open", self.device)
        if self.device.kind != "simulator":
            worker.call("try_device")
        worker.call("set_clock", self.clock)
        self._heat.begin(worker)
        return worker

    def _cannot_start(self, failure: TrialFailure | DeviceError, is_restart: bool) -> DeviceError:
        fate = "was lost" if is_restart else "does not work"
        if isinstance(failure, DeviceError):
            advice = "All finished trials are stored, and the same command resumes; --wait allows longer"
            return DeviceError(f"{self.device} {fate}: {failure}\n{advice}")

        if not self.device.target:
            require_disk_space()
        advice = "See whether its driver's disk is full or read-only"
        return DeviceError(f"{self.device} {fate}: a known good kernel failed ({failure}). {advice}")

    def _brought_down(self, loss: LinkLost) -> TrialFailure:
        url = self.device.target.url if self.device.target else ""
        message = f"the target went down {_SUSPECT_LOSSES} times while it ran: {loss}".replace(f"{url}: ", "")
        return TrialFailure("crashed", {"message": message, "losses": _SUSPECT_LOSSES, "repeated": True})

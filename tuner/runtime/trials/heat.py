"""Following a device's temperature, and holding trials back while it is too hot."""

from collections.abc import Callable

from tuner.core import Device
from tuner.runtime.machine.thermal import wait_until_cool
from tuner.runtime.trials.stopwatch import Stopwatch
from tuner.runtime.trials.workers import AnyWorker


class HeatWatch:
    """A device's latest temperature, and the user's limit on it.

    A target's temperature is always watched, and this machine's only under a limit. `celsius` is None where none is
    read. Each trial brings a new reading, so that watching costs no round trip.
    """

    def __init__(
        self, device: Device, max_celsius: float | None, stopwatch: Stopwatch, notify: Callable[[str], None]
    ) -> None:
        self.is_watched = bool(device.target) or max_celsius is not None
        self.celsius: float | None = None
        self._device = device
        self._max_celsius = max_celsius
        self._stopwatch = stopwatch
        self._notify = notify

    def begin(self, worker: AnyWorker) -> None:
        """Have a new worker report the temperature with its launches."""
        if self.is_watched:
            self.celsius = worker.call("watch_temperature")

    def warn_if_unreadable(self) -> None:
        if self._max_celsius is not None and self.celsius is None:
            self._notify(f"no temperature can be read for {self._device}, so --max-temperature has no effect on it")

    def cool_down(self, worker: AnyWorker) -> None:
        """Wait until the device is within the limit. Raises DeviceError where it stays above it."""
        if self._max_celsius is None or self.celsius is None or self.celsius <= self._max_celsius:
            return
        self._notify(f"{self._device} is above {self._max_celsius:g} °C, so trials wait for it to cool")
        with self._stopwatch.spending("cooling"):
            wait_until_cool(lambda: worker.call("temperature"), self._max_celsius, str(self._device))

"""Holding a target's device against all other runs, through an agent that does nothing else."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Iterator

from tuner.core.device import Device, Target, hardware_name
from tuner.core.identity import digest
from tuner.errors import DeviceError
from tuner.runtime.agent.link import Link
from tuner.runtime.agent.wire import Command
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.protocol.failures import TrialFailure

_POLL_S, _RENEW_S = 0.5, 2.0


@contextlib.contextmanager
def turn_on_target(device: Device, on_waiting: Callable[[], None]) -> Iterator[None]:
    """Wait for a device's turn, and keep it. A target that cannot be reached is left to whoever opens the device."""
    assert device.target
    # The name is the one that the hardware has on the target, whatever URL leads there.
    hardware = hardware_name(dataclasses.replace(device, target=None))
    with contextlib.closing(_Turn(device.target, hardware)) as turn:
        if turn.is_anothers():
            on_waiting()
            while turn.is_anothers():
                time.sleep(_POLL_S)

        over = threading.Event()

        def renew() -> None:
            while not over.wait(_RENEW_S):
                turn.is_anothers()

        # A lost link frees the turn, so it is taken again once the target is back.
        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            over.set()


class _Turn:
    """A claim on some hardware, which lasts as long as the link to the agent that holds it."""

    def __init__(self, target: Target, hardware: str) -> None:
        self._target = target
        self._hardware = hardware
        self._link: Link | None = None
        self._is_held = False
        self._is_closed = False

    def is_anothers(self) -> bool:
        """Take the turn where it is free, and say whether another run has it."""
        try:
            if self._link is None:
                self._link = Link(self._target, Deadlines())
                self._is_held = False
            name = f"opencl-tuner {digest([self._link.greeting.boot_id, self._hardware])}".encode()
            # Asking for a turn that is held already shows whether the link is alive.
            self._is_held |= self._link.ask(Command.TAKE_TURN, (), name, any)()
            return not self._is_held
        except (DeviceError, TrialFailure):
            self._drop_link()
            return False
        finally:
            if self._is_closed:  # Another thread has closed it meanwhile.
                self._drop_link()

    def close(self) -> None:
        self._is_closed = True
        self._drop_link()

    def _drop_link(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

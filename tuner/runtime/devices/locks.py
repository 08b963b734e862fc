"""Taking turns on a device with other runs."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from tuner.core.device import Device, hardware_name
from tuner.runtime.agent.turns import turn_on_target
from tuner.support.files import NO_LOCKS, cannot_write


@contextlib.contextmanager
def exclusive(device: Device, results: Path | None, notify: Callable[[str], None]) -> Iterator[None]:
    """Hold a device against other runs. The system frees the locks when a process dies.

    The lock in the results folder is for runs that do not share a temporary folder, as in containers. A target's
    device is also held on the target, against runs from any folder or machine.
    """
    name = f"{hardware_name(device)}.lock"
    with contextlib.ExitStack() as held:
        # Another user's lock file may be closed to us.
        with contextlib.suppress(OSError):
            held.enter_context(_turn(Path(tempfile.gettempdir()) / f"opencl-tuner-{name}", device, notify))

        if results is not None:
            try:
                held.enter_context(_turn(results / ".locks" / name, device, notify))
            except OSError as error:
                if error.errno not in NO_LOCKS:
                    raise cannot_write(results, error.strerror) from None
                notify(f"the file system of {results} has no locks, so keep other runs out of that folder")

        if device.target:
            held.enter_context(turn_on_target(device, lambda: notify(_waiting(device))))
        yield


def _turn(path: Path, device: Device, notify: Callable[[str], None]) -> contextlib.AbstractContextManager[object]:
    """Lock a file, and tell the user where that means waiting."""
    lock = filelock.FileLock(path, mode=0o666)
    try:
        return lock.acquire(blocking=False)
    except filelock.Timeout:
        notify(_waiting(device))
        return lock.acquire(poll_interval=0.5)


def _waiting(device: Device) -> str:
    return f"waiting for another run to finish with {'the CPU' if device.kind == 'cpu' else device}"

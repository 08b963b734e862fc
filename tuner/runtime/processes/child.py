"""A child process that is spoken to through pipes: a worker, or the command that leads to an agent."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import IO, cast

from tuner.runtime.protocol.failures import MAX_LOG_CHARACTERS
from tuner.support.files import cannot_write

# A pipe carries a layer's arrays. This is the most that Linux allows a user by default, and 16 times the usual.
_PIPE_BYTES = 1 << 20


class Child:
    """A running process, with its pipes and a file that takes its standard error."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        try:
            self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 - it lives as long as the process
        except OSError as error:
            raise cannot_write("a temporary file", error) from None
        try:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={**os.environ, **variables},
                start_new_session=True,  # Ctrl-C is for the parent, which then ends its children.
            )
        except OSError:
            self._log.close()
            raise
        self.input = cast(IO[bytes], self.process.stdin)
        self.output = cast(IO[bytes], self.process.stdout)

    def widen_input(self) -> None:
        """Let large arrays reach the process in fewer steps, where the system allows that."""
        if sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):
                fcntl.fcntl(self.input, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def take_log(self) -> str:
        """Return what it has written to standard error since the last call of this."""
        self._log.seek(0)
        text = self._log.read(MAX_LOG_CHARACTERS).decode(errors="replace")
        self._log.truncate(0)
        return text.strip()

    def ending(self) -> str:
        """Return how the process ended, once its output has closed."""
        try:
            return describe_ending(self.process.wait(5))
        except subprocess.TimeoutExpired:
            return "a broken channel"

    def kill(self) -> None:
        """End the process, and any that it has started, such as a compiler."""
        if self.process.returncode is None and sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        with contextlib.suppress(OSError):
            self.input.close()
        self._log.close()


def describe_ending(code: int) -> str:
    """Name an exit status, which is negative for a signal."""
    with contextlib.suppress(ValueError):
        return signal.Signals(-code).name
    return f"exit status {code}"

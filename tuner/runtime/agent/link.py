"""The host's end of the pipe to an agent. protocol.h describes the messages.

    ask() -> _unsent -> _outgoing -> the thread _speak  -> the command's input:  ssh, adb, or the agent itself
    wait()           <- _incoming <- the thread _listen <- the command's output

Requests wait in `_pending` for their answers, which come in the same order.
"""

import collections
import contextlib
import errno
import queue
import re
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from tuner.core.device import Target
from tuner.errors import DeviceError
from tuner.runtime.agent.opencl_codes import ERROR_NAMES
from tuner.runtime.agent.wire import (
    MAX_DATA,
    MAX_WORDS,
    REPLY_HEADER,
    TICK_S,
    VERSION,
    Command,
    Kind,
    Status,
    pack_request,
)
from tuner.runtime.backends.interface import BuildError, DriverError, Reply
from tuner.runtime.processes.child import Child, describe_ending
from tuner.runtime.protocol.deadlines import Deadlines, Step
from tuner.runtime.protocol.failures import LinkLost, TrialFailure, crashed, timed_out

T = TypeVar("T")

# A link on which nothing comes for this long is lost.
SILENCE_S = 10.0
_LOGIN_S = 5.0
# The host says something this often, so that the agent knows that it is there.
_BEAT_S = 0.1
_CLOSING_S = 2.0
_CHUNK_BYTES = 1 << 16
_MAX_BANNER_LINES = 1000
# Kinds of message that the listening thread adds to the agent's own.
_GREETING, _CLOSED = 1, 2
# SIGHUP, SIGINT, SIGQUIT, SIGKILL and SIGTERM, which come from outside and not from a kernel's fault.
_KILLS = (1, 2, 3, 9, 15)


def patience_s(wait_s: float) -> float:
    """Return how long a target may take to answer at all. However short `--wait` is, a login takes some seconds."""
    return max(wait_s, _LOGIN_S)


class Greeting(NamedTuple):
    """What an agent says of its machine. `boot_id` is empty where the system has none."""

    cores: int
    boot_id: str


class _Message(NamedTuple):
    kind: int
    status: int = 0
    data: bytes = b""


class _Request:
    """A request that has been made, with its answer once that has come."""

    def __init__(self, step: Step, decode: Callable[[bytes], Any], is_optional: bool) -> None:
        self.step = step
        self.decode = decode
        self.is_optional = is_optional
        self.value: Any = None
        self.error: Exception | None = None


class Link:
    """The running command that leads to an agent, with a thread for each direction.

    Deadlines are counted in the agent's own ticks, so a slow or stalled link never makes a timeout. `step` is the
    deadline of the next requests.
    """

    def __init__(self, target: Target, deadlines: Deadlines) -> None:
        self._url = target.url
        self._deadlines = deadlines
        try:
            self._child = Child(target.command, {})
        except OSError as error:
            advice = "check its name and its permissions"
            if error.errno == errno.ENOEXEC:
                advice = "it may be built for another architecture; see `tuner agent build --help`"
            raise LinkLost(f"{self._url}: {target.command[0]} cannot be started ({error.strerror}); {advice}") from None

        self.step: Step = "host"
        self.building_s = 0.0
        self._unsent = bytearray()
        self._pending: collections.deque[_Request] = collections.deque()
        # Why the link can carry no more, once that is so.
        self._end: Exception | None = None

        # Shared with the threads. None in `_outgoing` closes the pipe.
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._incoming: queue.SimpleQueue[_Message] = queue.SimpleQueue()
        self._asked = 0
        self._heard_chunks = 0
        self._is_waiting = False

        threading.Thread(target=self._listen, daemon=True).start()
        try:
            self.greeting = self._await_greeting(patience_s(target.wait_s))
        except BaseException:
            self._child.kill()
            raise
        threading.Thread(target=self._speak, daemon=True).start()

    def request(self, command: int, words: Sequence[int] = (), data: bytes = b"") -> None:
        """Queue a request whose answer says only whether it failed."""
        self.ask(command, words, data, len)

    def ask(
        self, command: int, words: Sequence[int], data: bytes, decode: Callable[[bytes], T], is_optional: bool = False
    ) -> Reply[T]:
        """Queue a request. One that is optional gives None where it fails."""
        if len(words) > MAX_WORDS or len(data) > MAX_DATA:
            raise DriverError("the request is past the limits of the agent's protocol")
        self._unsent += pack_request(command, tuple(words), data)

        # A transfer's time follows the link's speed, so it is not held to a launch's deadline.
        step: Step = "host" if command in (Command.WRITE, Command.READ) else self.step
        reply = self.expect(decode, step, is_optional)
        if len(self._unsent) >= _CHUNK_BYTES:
            self._send()
        return reply

    def expect(self, decode: Callable[[bytes], T], step: Step, is_optional: bool = False) -> Reply[T]:
        """Expect one more answer, and return the reply that waits for it."""
        request = _Request(step, decode, is_optional)
        self._pending.append(request)
        self._asked += 1

        def reply() -> T:
            if request in self._pending:
                self.wait()
            if request.error:
                raise request.error
            return request.value  # type: ignore[no-any-return]

        return reply

    def wait(self) -> None:
        """Take the answers to all requests, and raise the first failure."""
        if self._end:
            raise self._end
        if not self._pending:
            return
        self._unsent += pack_request(Command.FLUSH)
        self._send()

        failure = None
        self._is_waiting = True
        try:
            while self._pending:
                request = self._pending[0]
                self._take(request, self._next_answer(request.step))
                self._pending.popleft()
                failure = failure or request.error
        except (TrialFailure, LinkLost) as error:
            self._end = error
            # What was launched after a failure may well crash, and the failure says more.
            is_crash = isinstance(error, TrialFailure) and error.status == "crashed"
            if not (failure and is_crash):
                raise
        finally:
            self._is_waiting = False
        if failure:
            raise failure

    def take_log(self) -> str:
        return self._child.take_log()

    def close(self) -> None:
        """Close the pipe, which ends the agent, and give that a moment, so that a hung kernel is gone on return."""
        self._outgoing.put(None)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.process.wait(0 if isinstance(self._end, LinkLost) else _CLOSING_S)
        self._child.kill()

    def _send(self) -> None:
        self._outgoing.put(bytes(self._unsent))
        self._unsent.clear()

    def _take(self, request: _Request, answer: _Message) -> None:
        if answer.status:
            request.error = None if request.is_optional else self._failure(answer)
            return
        try:
            request.value = request.decode(answer.data)
        except (struct.error, ValueError, IndexError) as error:
            raise LinkLost(f"{self._url}: the agent's answer makes no sense ({error})") from None
        except Exception as error:  # A caller's check of the value has failed.
            request.error = error

    def _failure(self, answer: _Message) -> Exception:
        text = answer.data.decode(errors="replace").strip("\0 \n")
        if answer.status == Status.BUILD_FAILED:
            return BuildError(text)
        if answer.status == Status.NO_LIBRARY:
            advice = "Install its OpenCL driver, or set TUNER_OPENCL_LIBRARY to the path of the library there"
            return DeviceError(f"{self._url} has no OpenCL library that works. {advice}. These were tried:\n{text}")
        if answer.status == Status.BAD_REQUEST:
            return DriverError(f"the agent refused a request: {text}")
        return DriverError(f"{text} failed: {ERROR_NAMES.get(answer.status, answer.status)}")

    def _next_answer(self, step: Step) -> _Message:
        """Wait for the oldest request's answer. Raises TrialFailure or LinkLost where none will come."""
        limit_s = self._deadlines.of(step)
        start = time.perf_counter()
        ticks = 0
        while (message := self._next_message(step, SILENCE_S)).kind == Kind.ALIVE:
            ticks += 1
            if ticks * TICK_S > limit_s + TICK_S:  # The first tick may have begun before the request.
                raise timed_out(step, limit_s)
        if step == "build":
            self.building_s += time.perf_counter() - start

        if message.kind == Kind.ANSWER:
            return message
        if message.kind == Kind.ENDED:
            ending = describe_ending(-message.status)
            if message.status in _KILLS:  # The system also kills a process that takes too much memory.
                raise LinkLost(f"{self._url}: the agent was killed by {ending}", is_suspect=step != "host")
            raise crashed("the agent", step, ending, self.take_log())
        cause = message.data.decode() or " ".join(self.take_log().splitlines()[-1:]) or "the link closed"
        raise LinkLost(f"{self._url}: {cause}", is_suspect=step == "run")

    def _next_message(self, step: Step, silence_s: float) -> _Message:
        """Wait for a message, for as long as any part of one keeps coming."""
        # Silence is counted in waits and not by the clock, since this process may have been suspended.
        silent_s = 0.0
        while silent_s < silence_s:
            chunks_before = self._heard_chunks
            with contextlib.suppress(queue.Empty):
                return self._incoming.get(timeout=TICK_S)
            silent_s = silent_s + TICK_S if self._heard_chunks == chunks_before else 0.0
        raise LinkLost(f"{self._url}: nothing has come for {silence_s:g} s", is_suspect=step == "run")

    def _await_greeting(self, seconds: float) -> Greeting:
        message = self._next_message("host", seconds)
        if message.kind != _GREETING:
            cause = f"{self._child.ending()}: {self.take_log()}".rstrip(": ")
            raise LinkLost(f"{self._url}: no agent answered ({cause})")

        version, order, cores, boot_id = [*message.data.decode(errors="replace").split(), "", "", ""][:4]
        if version != str(VERSION):
            raise DeviceError(
                f"{self._url}: the agent speaks version {version} of the protocol, and this release speaks {VERSION}; "
                "make a new one with `tuner agent build`"
            )
        if order != "little":
            raise DeviceError(f"{self._url}: only little-endian targets are supported")
        return Greeting(int(cores) if re.fullmatch("[0-9]{1,4}", cores) else 1, boot_id.strip("-"))

    # What follows runs in the two threads.

    def _speak(self) -> None:
        with contextlib.suppress(OSError, ValueError), self._child.input as pipe:
            while True:
                try:
                    chunk = self._outgoing.get(timeout=_BEAT_S)
                except queue.Empty:
                    chunk = pack_request(Command.BEAT)
                if chunk is None:
                    return
                pipe.write(chunk)
                pipe.flush()

    def _listen(self) -> None:
        cause = b""
        with self._child.output, contextlib.suppress(OSError, EOFError):
            # A login script or a driver may have printed first.
            for _ in range(_MAX_BANNER_LINES):
                if greeting := re.fullmatch(rb"opencl-tuner agent (\d.*)\n", self._child.output.readline(1024)):
                    self._incoming.put(_Message(_GREETING, 0, greeting[1]))
                    self._read_replies()
                    cause = b"the stream is not the agent's protocol; the command must pass bytes on unchanged"
                    break
        self._incoming.put(_Message(_CLOSED, 0, cause))

    def _read_replies(self) -> None:
        """Queue replies up to the first that no agent would send. Raises EOFError at the stream's end."""
        answered = 0
        while True:
            kind, status, size = REPLY_HEADER.unpack(self._read(REPLY_HEADER.size))
            if kind == Kind.ANSWER:
                answered += 1
                is_sound = size <= MAX_DATA and answered <= self._asked
            else:
                is_sound = kind in (Kind.ALIVE, Kind.ENDED) and size == 0
            if not is_sound:
                return

            # Ticks that come while nothing is awaited count towards no deadline.
            if kind != Kind.ALIVE or self._is_waiting:
                self._incoming.put(_Message(kind, status, self._read(size)))
            if kind == Kind.ENDED:
                raise EOFError

    def _read(self, size: int) -> bytes:
        chunks = []
        while size:
            chunk = self._child.output.read(min(size, _CHUNK_BYTES))
            if not chunk:
                raise EOFError
            chunks.append(chunk)
            size -= len(chunk)
            self._heard_chunks += 1
        return b"".join(chunks)

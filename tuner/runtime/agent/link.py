"""The host's end of the pipe to an agent. protocol.h describes the messages."""

import collections
import contextlib
import enum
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
from tuner.runtime.backends.interface import BuildError, DriverError, Reply
from tuner.runtime.processes.child import Child, describe_ending
from tuner.runtime.protocol.deadlines import Deadlines, Step
from tuner.runtime.protocol.failures import LinkLost, TrialFailure, crashed, timed_out

T = TypeVar("T")

VERSION = 2
MAX_WORDS, MAX_DATA = 1 << 15, 1 << 26
SILENCE_S, _LOGIN_S = 10.0, 5.0
_TICK_S, _BEAT_S, _CLOSING_S = 0.25, 0.1, 2.0
_CHUNK_BYTES, _MAX_BANNER_LINES = 1 << 16, 1000
_REQUEST, _REPLY = struct.Struct("<III"), struct.Struct("<IiI")
_ANSWER, _ALIVE, _ENDED, _GREETING, _CLOSED = 0x41414141, 0x42424242, 0x43434343, 1, 2
_BAD_REQUEST, _NO_LIBRARY, _BUILD_FAILED = 1, 3, 4
# These are SIGHUP, SIGINT, SIGQUIT, SIGKILL and SIGTERM, which come from outside and not from a kernel's fault.
_KILLS = (1, 2, 3, 9, 15)
_ERROR_NAMES = {
    **{-4: "MEM_OBJECT_ALLOCATION_FAILURE", -5: "OUT_OF_RESOURCES", -6: "OUT_OF_HOST_MEMORY", -30: "INVALID_VALUE"},
    **{-10: "IMAGE_FORMAT_NOT_SUPPORTED", -14: "EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST", -38: "INVALID_MEM_OBJECT"},
    **{-40: "INVALID_IMAGE_SIZE", -46: "INVALID_KERNEL_NAME", -49: "INVALID_ARG_INDEX", -50: "INVALID_ARG_VALUE"},
    **{-51: "INVALID_ARG_SIZE", -52: "INVALID_KERNEL_ARGS", -54: "INVALID_WORK_GROUP_SIZE"},
    **{-55: "INVALID_WORK_ITEM_SIZE", -61: "INVALID_BUFFER_SIZE", -63: "INVALID_GLOBAL_WORK_SIZE"},
}

Command = enum.IntEnum(
    "Command",
    "BEAT FLUSH DEVICES OPEN INFO BUFFER SUB_BUFFER IMAGE SAMPLER RELEASE WRITE READ FILL COPY COPY_IMAGE BUILD BINARY "
    "KERNEL ARGUMENT RUN THERMAL TAKE_TURN",
    start=0,
)


def patience_s(wait_s: float) -> float:
    """Return how long a target may take to answer at all. However short `--wait` is, a login takes some seconds."""
    return max(wait_s, _LOGIN_S)


class Greeting(NamedTuple):
    cores: int
    boot_id: str


class _Message(NamedTuple):
    kind: int
    status: int = 0
    data: bytes = b""


class _Request:
    """This is a request that has been made. It holds the answer once that has come."""

    def __init__(self, step: Step, decode: Callable[[bytes], Any], is_optional: bool) -> None:
        self.step, self.decode, self.is_optional = step, decode, is_optional
        self.value: Any = None
        self.error: Exception | None = None


class Link:
    """It owns the command that leads to an agent, and a thread for each direction.

    Deadlines are counted in the agent's own ticks, so a slow or stalled link never makes a timeout. `step` is the
    deadline of the next requests.
    """

    def __init__(self, target: Target, deadlines: Deadlines) -> None:
        self._url, self._deadlines = target.url, deadlines
        try:
            self._child = Child(target.command, {})
        except OSError as error:
            advice = "it may be built for another architecture; see `tuner agent build --help`"
            advice = advice if error.errno == errno.ENOEXEC else "check its name and its permissions"
            raise LinkLost(f"{self._url}: {target.command[0]} cannot be started ({error.strerror}); {advice}") from None
        self.step: Step = "host"
        self.building_s = 0.0
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._incoming: queue.SimpleQueue[_Message] = queue.SimpleQueue()
        self._unsent, self._pending = bytearray(), collections.deque[_Request]()
        self._asked, self._heard_chunks, self._is_waiting = 0, 0, False
        self._end: Exception | None = None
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
        self._unsent += _REQUEST.pack(command, len(words), len(data)) + struct.pack(f"<{len(words)}Q", *words) + data
        reply = self.expect(decode, "host" if command in (Command.WRITE, Command.READ) else self.step, is_optional)
        if len(self._unsent) >= _CHUNK_BYTES:
            self._send()
        return reply

    def expect(self, decode: Callable[[bytes], T], step: Step, is_optional: bool = False) -> Reply[T]:
        """Expect one more answer."""
        self._pending.append(request := _Request(step, decode, is_optional))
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
        self._unsent += _REQUEST.pack(Command.FLUSH, 0, 0)
        self._send()
        failure, self._is_waiting = None, True
        try:
            while self._pending:
                request = self._pending[0]
                self._take(request, self._next_answer(request.step))
                self._pending.popleft()
                failure = failure or request.error
        except (TrialFailure, LinkLost) as error:
            self._end = error
            # What was launched after a failure may well crash, and the failure says more.
            if not (failure and isinstance(error, TrialFailure) and error.status == "crashed"):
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
        if answer.status == _BUILD_FAILED:
            return BuildError(text)
        if answer.status == _NO_LIBRARY:
            advice = "Install its OpenCL driver, or set TUNER_OPENCL_LIBRARY to the path of the library there"
            return DeviceError(f"{self._url} has no OpenCL library that works. {advice}. These were tried:\n{text}")
        if answer.status == _BAD_REQUEST:
            return DriverError(f"the agent refused a request: {text}")
        return DriverError(f"{text} failed: {_ERROR_NAMES.get(answer.status, answer.status)}")

    def _next_answer(self, step: Step) -> _Message:
        ticks, limit_s, start = 0, self._deadlines.of(step), time.perf_counter()
        while (message := self._next_message(step, SILENCE_S)).kind == _ALIVE:
            if (ticks := ticks + 1) * _TICK_S > limit_s + _TICK_S:
                raise timed_out(step, limit_s)
        self.building_s += (time.perf_counter() - start) * (step == "build")
        if message.kind == _ENDED and message.status not in _KILLS:
            raise crashed("the agent", step, describe_ending(-message.status), self.take_log())
        if message.kind == _ENDED:  # The system also kills a process that takes too much memory.
            raise LinkLost(f"{self._url}: the agent was killed by {describe_ending(-message.status)}", step != "host")
        if message.kind != _ANSWER:
            cause = message.data.decode() or " ".join(self.take_log().splitlines()[-1:]) or "the link closed"
            raise LinkLost(f"{self._url}: {cause}", step == "run")
        return message

    def _next_message(self, step: Step, silence_s: float) -> _Message:
        """Silence is counted in waits and not by the clock, since this process may have been suspended."""
        silent_s, chunks = 0.0, self._heard_chunks
        while silent_s < silence_s:
            with contextlib.suppress(queue.Empty):
                return self._incoming.get(timeout=_TICK_S)
            silent_s, chunks = (silent_s + _TICK_S) * (chunks == self._heard_chunks), self._heard_chunks
        raise LinkLost(f"{self._url}: nothing has come for {silence_s:g} s", step == "run")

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

    def _speak(self) -> None:
        with contextlib.suppress(OSError, ValueError), self._child.input as pipe:
            while True:
                try:
                    chunk = self._outgoing.get(timeout=_BEAT_S)
                except queue.Empty:
                    chunk = _REQUEST.pack(Command.BEAT, 0, 0)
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
        """Return at the first reply that no agent would send."""
        answered = 0
        while True:
            kind, status, size = _REPLY.unpack(self._read(_REPLY.size))
            answered += kind == _ANSWER
            if kind not in (_ANSWER, _ALIVE, _ENDED) or size > MAX_DATA * (kind == _ANSWER) or answered > self._asked:
                return
            if kind != _ALIVE or self._is_waiting:
                self._incoming.put(_Message(kind, status, self._read(size)))
            if kind == _ENDED:
                raise EOFError

    def _read(self, size: int) -> bytes:
        chunks = []
        while size:
            chunks.append(self._child.output.read(min(size, _CHUNK_BYTES)))
            if not chunks[-1]:
                raise EOFError
            size, self._heard_chunks = size - len(chunks[-1]), self._heard_chunks + 1
        return b"".join(chunks)

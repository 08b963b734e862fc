"""Finding the devices at the URLs of `--at`."""

import contextlib
import dataclasses
import os
import shlex
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.core.device import Device, Target, hardware_name
from tuner.errors import DeviceError, InputError
from tuner.runtime.agent.installing import Installed, install
from tuner.runtime.agent.link import patience_s
from tuner.runtime.agent.shells import adb_shell, ssh_shell
from tuner.runtime.agent.worker import AgentWorker
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.protocol.failures import LinkLost, TrialFailure
from tuner.support.host import boot_id
from tuner.support.units import parse_seconds

# A phone starts again within this time.
DEFAULT_WAIT_S = 90.0
# The user is told of a target that takes longer than this to answer.
_QUIET_S = 3.0
_DRIVER_START_S = 10.0
_MAX_AGENT_BYTES = 64 << 20
_FORMS = "ssh://[user@]host[:port], adb://[SERIAL] or exec:COMMAND"


@dataclass(frozen=True)
class Remote:
    """A caller's `--at`, `--agent` and `--wait`. With no URLs, the devices are this machine's."""

    urls: Sequence[str] = ()
    agent: Path | None = None
    wait_s: float = DEFAULT_WAIT_S

    @classmethod
    def parse(
        cls,
        at: str | Sequence[str] | None,
        agent: str | os.PathLike[str] | None = None,
        wait: float | str | None = None,
    ) -> "Remote":
        """Check the three options as a user gave them. Raises InputError."""
        urls = [at] if isinstance(at, str) else at or []
        if not isinstance(urls, Sequence) or not all(isinstance(url, str) for url in urls):
            raise InputError(f"at: give a URL or a list of them, as {_FORMS}")
        urls = list(dict.fromkeys(url.strip() for url in urls))
        for url in urls:
            if not url.lower().startswith(("ssh://", "adb://", "exec:")) or "\0" in url:
                raise InputError(f"--at: cannot use {url!r}; write it as {_FORMS}")

        if agent is not None and all(url.lower().startswith("exec:") for url in urls):
            raise InputError(
                "--agent is the program to push to --at ssh:// or adb://; with exec:, name it in the command"
            )

        try:
            wait_s = DEFAULT_WAIT_S if wait is None else parse_seconds(wait)
        except InputError as error:
            raise InputError(f"--wait: {error}") from None
        return cls(urls, None if agent is None else Path(agent), wait_s)

    def devices(self, notify: Callable[[str], None]) -> list[Device]:
        """Return each target's devices. One that two URLs lead to is listed once."""
        agent = self._read_agent()
        found: dict[object, Device] = {}
        for url in self.urls:
            with _saying_if_slow(f"waiting for {url} to answer", notify):
                devices = _list_devices(url, _install(url, agent, self.wait_s, notify), self.wait_s)
            for device in devices:
                found.setdefault((hardware_name(device), device.platform, device.name, device.slot), device)
        return list(found.values())

    def _read_agent(self) -> bytes | None:
        if self.agent is None:
            return None
        try:
            if 0 < self.agent.stat().st_size <= _MAX_AGENT_BYTES:
                return self.agent.read_bytes()
        except OSError as error:
            raise InputError(f"--agent: {self.agent} cannot be read ({error.strerror}); check the path") from None
        raise InputError(f"--agent: {self.agent} is empty or far too large; make one with `tuner agent build`")


HERE = Remote()


@contextlib.contextmanager
def _saying_if_slow(message: str, notify: Callable[[str], None]) -> Iterator[None]:
    timer = threading.Timer(_QUIET_S, notify, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _install(url: str, agent: bytes | None, wait_s: float, notify: Callable[[str], None]) -> Installed:
    """Return the command that starts an agent at a URL, having put one there if need be."""
    scheme, _, rest = url.partition(":")
    if scheme.lower() != "exec":
        open_shell = ssh_shell if scheme.lower() == "ssh" else adb_shell
        shell = open_shell(url, rest.removeprefix("//"))
        return install(shell, agent, patience_s(wait_s), notify)

    try:
        if command := shlex.split(rest):
            return Installed(tuple(command), "The command must start an agent, which `tuner agent build` makes")
    except ValueError as error:
        raise InputError(f"--at: the command of {url!r} cannot be read: {error}") from None
    raise InputError("--at: give exec: a command that starts an agent, as in exec:./agent")


def _list_devices(url: str, installed: Installed, wait_s: float) -> list[Device]:
    target = Target(url, installed.command, wait_s)
    try:
        worker = AgentWorker(target, Deadlines(host_s=_DRIVER_START_S + patience_s(wait_s)))
    except LinkLost as error:
        raise DeviceError(f"{error}\n{installed.doubt}".strip()) from None

    with contextlib.closing(worker):
        try:
            devices: list[Device] = worker.call("devices")
        except TrialFailure as failure:
            detail = f"{failure}. {failure.evidence.get('log', '')}".strip()
            raise DeviceError(f"{url}: its OpenCL driver could not list its devices: {detail}") from None
    if not devices:
        raise DeviceError(f"{url} has an OpenCL library, but no device; check that this user may open the GPU there")

    # An agent on this very machine shares its devices with local runs, so its machine has no name.
    greeting = worker.link.greeting
    is_here = bool(greeting.boot_id) and greeting.boot_id == boot_id()
    machine = "" if is_here else greeting.boot_id or url
    target = dataclasses.replace(target, machine=machine, cores=greeting.cores)
    return [dataclasses.replace(device, target=target) for device in devices]

"""Reaching a target's shell through the user's own ssh and adb."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.errors import DeviceError, InputError

# A slow board may take this long to compile or receive the agent.
INSTALLING_S = 300.0
_ADB_SERVER_S = 30.0
_SSH = re.compile(r"(?:(?P<user>.+)@)?(?:\[(?P<address>[^\]]+)\]|(?P<host>[^:/@\[]+))(?::(?P<port>[0-9]{1,5}))?/?")
# By the first word of the state that `adb devices` lists.
_ADB_ADVICE = {
    "unauthorized": "is not authorised; unlock it, and allow USB debugging for this computer in the dialog there",
    "offline": "is offline; plug it in again, or run `adb kill-server`",
    "no": "gives this user no permission; add a udev rule for it, or join the group plugdev",
}


@dataclass(frozen=True)
class Shell:
    """A way to run scripts on a target.

    `prefix` is a command that runs its one further argument there. `advice` is for when it cannot.
    """

    url: str
    prefix: Sequence[str]
    advice: str

    def command(self, script: str) -> tuple[str, ...]:
        """Return the command that runs a script. The login shell may be of any kind, so the script goes to sh."""
        return *self.prefix, f"exec sh -c {shlex.quote(script)}"

    def run(self, script: str, seconds: float, content: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        return _run(self.url, self.command(script), seconds, content)


def ssh_shell(url: str, place: str) -> Shell:
    """Return the shell at `[user@]host[:port]`."""
    parts = _SSH.fullmatch(place)
    if parts is None or not 0 < int(parts["port"] or 22) < 65536:
        raise InputError(f"--at: cannot use {url!r}; write it as ssh://[user@]host[:port]")

    login = []
    if parts["user"]:
        login += ["-l", parts["user"]]
    if parts["port"]:
        login += ["-p", parts["port"]]
    login += ["--", parts["address"] or parts["host"]]

    # The user's configuration may ask for a terminal, a command of its own or forwarded ports, and none is wanted.
    plain = ["-T", "-o", "ClearAllForwardings=yes", "-o", "RemoteCommand=none"]
    advice = f"`ssh {shlex.join(login)} true` must work with no question asked, as with a key and a known host"
    return Shell(url, [_program("ssh", "OpenSSH's client"), *plain, *login], advice)


def adb_shell(url: str, serial: str) -> Shell:
    """Return the shell of the Android device with a serial, or of the only one.

    The serial is fixed here, so that a device that is plugged in later is never taken for this one.
    """
    adb = _program("adb", "Android's platform tools")
    serial = serial or os.environ.get("ANDROID_SERIAL", "")
    listing = _run(url, [adb, "devices"], _ADB_SERVER_S)
    if listing.returncode:
        raise DeviceError(f"{url}: `adb devices` failed: {listing.stderr.decode(errors='replace').strip()}")
    states = dict(re.findall(r"^(.+)\t(\w+)", listing.stdout.decode(errors="replace"), re.MULTILINE))

    choices = " or ".join(shlex.quote(f"adb://{each}") for each in states)
    if not states:
        advice = "plug one in and turn on USB debugging in its developer options, or run `adb connect ADDRESS`"
        raise DeviceError(f"{url}: adb sees no device; {advice}")
    if not serial and len(states) > 1:
        raise DeviceError(f"{url}: adb sees {len(states)} devices; name one by its serial, as --at {choices}")
    if serial and serial not in states:
        raise DeviceError(f"{url}: adb sees no device {serial!r}; give --at {choices}, or run `adb connect ADDRESS`")

    serial = serial or next(iter(states))
    if (state := states[serial]) != "device":
        raise DeviceError(f"{url}: {serial} {_ADB_ADVICE.get(state, f'is in the state {state}; start its system')}")
    return Shell(url, [adb, "-s", serial, "shell", "-T"], "`adb shell -T true` must work, which needs Android 7")


def _program(name: str, package: str) -> str:
    if path := shutil.which(name):
        return path
    raise DeviceError(f"there is no `{name}` on PATH; install {package}")


def _run(url: str, command: Sequence[str], seconds: float, content: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """Run a command with no terminal, as the link will have none, so that what would ask a question fails here."""
    try:
        return subprocess.run(command, input=content, capture_output=True, timeout=seconds, start_new_session=True)
    except subprocess.TimeoutExpired:
        advice = "check that it is up and connected; --wait allows longer"
        raise DeviceError(f"{url}: there was no answer within {seconds:g} s; {advice}") from None

"""Putting the agent on a target, where it is kept under a hash of all that made it."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from typing import NamedTuple

from tuner.errors import DeviceError
from tuner.runtime.agent.compiler import (
    agent_source,
    architecture_of,
    build_agent,
    build_command,
    compiler_identity,
    find_ndk,
    ndk_compiler,
)
from tuner.runtime.agent.shells import INSTALLING_S, Shell

# A script that prints the fields of a TargetSystem. An adb shell may run programs only from /data/local/tmp.
_PROBE = (
    "d=/data/local/tmp; [ -w $d ] || d=${XDG_CACHE_HOME:-$HOME/.cache}; "
    "c=$(command -v cc || command -v gcc || command -v clang); "
    'v=$({ [ -n "$c" ] && { "$c" --version; cksum <"$c"; } | tr -cd A-Za-z0-9.; } 2>/dev/null </dev/null); '
    'echo; echo "found|$(uname -m)|$(getprop ro.product.cpu.abi 2>/dev/null)|$c|$v|$d/opencl-tuner"'
)
_PASSED_ON = ("TUNER_OPENCL_LIBRARY",)


class TargetSystem(NamedTuple):
    """What a target has, and the folder where agents are kept on it. `abi` is empty except on Android."""

    machine: str
    abi: str
    compiler: str
    compiler_identity: str
    folder: str


class Installed(NamedTuple):
    """The command that starts an agent. `doubt` says why it may not."""

    command: tuple[str, ...]
    doubt: str = ""


def install(shell: Shell, agent: bytes | None, patience_s: float, notify: Callable[[str], None]) -> Installed:
    """Push a given agent, or else build one, unless the target has it already."""
    system = _probe(shell, patience_s)
    path = f"{system.folder}/agent-{_digest(shell, system, agent)}-{system.machine}"

    if not _has_agent(shell, path, patience_s):
        notify(f"{'Pushing' if agent else 'Building'} the agent for {shell.url}")
        if agent is None and system.compiler:
            _put(shell, path, f'{shlex.join(_command_there(system))} -o "$t"', agent_source().encode())
        else:
            content = agent or build_agent(_compiler_for(shell, system))
            # A link that is cut in mid-push must not leave half an agent under the hash.
            _put(shell, path, f'cat >"$t" && [ $(wc -c <"$t") -eq {len(content)} ] && chmod +x "$t"', content)

    architecture = architecture_of(agent) if agent else None
    command = shell.command(_starting_script(path, system, architecture))
    return Installed(command, _doubt(system, architecture) if agent else "")


def _starting_script(path: str, system: TargetSystem, architecture: str | None) -> str:
    """Return the script that starts an agent. `architecture` is that of an agent which the user gave."""
    variables = [f"{name}={shlex.quote(os.environ[name])}" for name in _PASSED_ON if os.environ.get(name)]
    if system.abi:  # Some vendors' libraries load others from their own folders.
        lib = "lib64" if "64" in (architecture or system.abi) else "lib"
        folders = f"/vendor/{lib}:/vendor/{lib}/egl:/system/vendor/{lib}"
        variables.append(f'LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}{folders}"')

    exports = "".join(f"export {each}; " for each in variables)
    return f"{exports}exec {shlex.quote(path)}"


def _doubt(system: TargetSystem, architecture: str | None) -> str:
    built_for = architecture or "an unknown system"
    target = f"Android on {system.abi}" if system.abi else system.machine
    how = "--ndk DIR" if system.abi else f"--cc {system.machine}-linux-gnu-gcc"
    return f"The agent is built for {built_for}, and the target is {target}. Make one with `tuner agent build {how}`"


def _probe(shell: Shell, patience_s: float) -> TargetSystem:
    done = shell.run(_PROBE, patience_s)
    printed = done.stdout.decode(errors="replace")
    line = re.search(r"^found\|(.*?)\|(.*?)\|(.*?)\|(.*?)\|(.+?)\r?$", printed, re.MULTILINE)
    if line is None:
        cause = done.stderr.decode(errors="replace").strip()
        raise DeviceError(f"{shell.url} cannot be reached: {cause}\n{shell.advice}")
    return TargetSystem(*line.groups())


def _digest(shell: Shell, system: TargetSystem, agent: bytes | None) -> str:
    """Hash a given agent; or else the source, the compiler and the flags that would make one."""
    if agent is not None:
        return hashlib.sha256(agent).hexdigest()[:16]
    if system.compiler:
        recipe = [*_command_there(system), system.compiler_identity]
    else:
        compiler = _compiler_for(shell, system)
        recipe = [*build_command(compiler), compiler_identity(compiler)]
    return hashlib.sha256(repr([agent_source(), *recipe]).encode()).hexdigest()[:16]


def _command_there(system: TargetSystem) -> list[str]:
    return build_command([system.compiler], is_for_android=bool(system.abi))


def _has_agent(shell: Shell, path: str, patience_s: float) -> bool:
    """Say whether a whole agent is at a path. Given any argument, it says what it is."""
    return b"This is opencl-tuner" in shell.run(f"{shlex.quote(path)} --help 2>&1 </dev/null", patience_s).stdout


def _compiler_for(shell: Shell, system: TargetSystem) -> list[str]:
    """Return a compiler on this machine that builds for a target."""
    if system.abi:
        if ndk := find_ndk():
            return ndk_compiler(ndk, system.abi)
        advice = "set ANDROID_NDK_HOME to an NDK, or give a built agent as --agent (see `tuner agent build --ndk DIR`)"
        raise DeviceError(f"{shell.url}: Android has no compiler, and no NDK was found here; {advice}")

    is_alike = sys.platform == "linux" and platform.machine() == system.machine
    cross = "arm-linux-gnueabihf-gcc" if system.machine.startswith("arm") else f"{system.machine}-linux-gnu-gcc"
    if re.fullmatch(r"[\w-]+", cross) and (compiler := shutil.which("cc" if is_alike else cross)):
        return [compiler]
    raise DeviceError(
        f"{shell.url} has no C compiler (cc), and there is none for {system.machine} here. Install gcc there or "
        f"{cross} here, or give a built agent as --agent (see `tuner agent build`)"
    )


def _put(shell: Shell, path: str, writing: str, content: bytes) -> None:
    """Make a file appear whole or not at all. `writing` is a script that turns `content` into the file "$t"."""
    names = f'f={shlex.quote(path)}; t="$f.$$"'
    script = f'{names}; mkdir -p "${{f%/*}}" && {writing} && mv "$t" "$f" || {{ rm -f "$t"; exit 1; }}'
    if (done := shell.run(script, INSTALLING_S, content)).returncode:
        log = done.stderr.decode(errors="replace").strip()[-2000:]
        advice = "It needs a writable folder, and a compiler needs libc's headers; --agent gives a built one"
        raise DeviceError(f"{shell.url}: the agent could not be put at {path}: {log}\n{advice}")

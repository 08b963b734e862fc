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

# This prints the fields of `TargetSystem`. An adb shell may run programs only from /data/local/tmp.
_PROBE = (
    "d=/data/local/tmp; [ -w $d ] || d=${XDG_CACHE_HOME:-$HOME/.cache}; "
    "c=$(command -v cc || command -v gcc || command -v clang); "
    'v=$({ [ -n "$c" ] && { "$c" --version; cksum <"$c"; } | tr -cd A-Za-z0-9.; } 2>/dev/null </dev/null); '
    'echo; echo "found|$(uname -m)|$(getprop ro.product.cpu.abi 2>/dev/null)|$c|$v|$d/opencl-tuner"'
)
_PASSED_ON = ("TUNER_OPENCL_LIBRARY",)


class TargetSystem(NamedTuple):
    """This is what a target has. `abi` is empty except on Android."""

    machine: str
    abi: str
    compiler: str
    compiler_identity: str
    folder: str


class Installed(NamedTuple):
    """`doubt` says why the agent may not start."""

    command: tuple[str, ...]
    doubt: str = ""


def install(shell: Shell, agent: bytes | None, patience_s: float, notify: Callable[[str], None]) -> Installed:
    """Push a given agent, or else build one, unless the target has it already."""
    found = _probe(shell, patience_s)
    path = f"{found.folder}/agent-{_digest(shell, found, agent)}-{found.machine}"
    if not _has_agent(shell, path, patience_s):
        notify(f"{'Pushing' if agent else 'Building'} the agent for {shell.url}")
        if agent is None and found.compiler:
            _put(shell, path, f'{shlex.join(_command_there(found))} -o "$t"', agent_source().encode())
        else:
            content = agent or build_agent(_compiler_for(shell, found))
            # A link that is cut in mid-push must not leave half an agent under the hash.
            _put(shell, path, f'cat >"$t" && [ $(wc -c <"$t") -eq {len(content)} ] && chmod +x "$t"', content)

    variables = [f"{name}={shlex.quote(os.environ[name])}" for name in _PASSED_ON if os.environ.get(name)]
    if found.abi:  # Some vendors' libraries load others from their own folders.
        lib = "lib64" if "64" in ((agent and architecture_of(agent)) or found.abi) else "lib"
        folders = f"/vendor/{lib}:/vendor/{lib}/egl:/system/vendor/{lib}"
        variables.append(f'LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}{folders}"')
    script = f"{''.join(f'export {each}; ' for each in variables)}exec {shlex.quote(path)}"
    built_for = (agent and architecture_of(agent)) or "an unknown system"
    system = f"Android on {found.abi}" if found.abi else found.machine
    how = "--ndk DIR" if found.abi else f"--cc {found.machine}-linux-gnu-gcc"
    doubt = f"The agent is built for {built_for}, and the target is {system}. Make one with `tuner agent build {how}`"
    return Installed(shell.command(script), doubt if agent else "")


def _probe(shell: Shell, patience_s: float) -> TargetSystem:
    done = shell.run(_PROBE, patience_s)
    line = re.search(
        r"^found\|(.*?)\|(.*?)\|(.*?)\|(.*?)\|(.+?)\r?$", done.stdout.decode(errors="replace"), re.MULTILINE
    )
    if line is None:
        raise DeviceError(
            f"{shell.url} cannot be reached: {done.stderr.decode(errors='replace').strip()}\n{shell.advice}"
        )
    return TargetSystem(*line.groups())


def _digest(shell: Shell, found: TargetSystem, agent: bytes | None) -> str:
    """Hash a given agent; or else the source, the compiler and the flags that would make one."""
    if agent is not None:
        return hashlib.sha256(agent).hexdigest()[:16]
    if found.compiler:
        recipe = [*_command_there(found), found.compiler_identity]
    else:
        compiler = _compiler_for(shell, found)
        recipe = [*build_command(compiler), compiler_identity(compiler)]
    return hashlib.sha256(repr([agent_source(), *recipe]).encode()).hexdigest()[:16]


def _command_there(found: TargetSystem) -> list[str]:
    return build_command([found.compiler], is_for_android=bool(found.abi))


def _has_agent(shell: Shell, path: str, patience_s: float) -> bool:
    """An agent that is whole says what it is, given any argument."""
    return b"This is opencl-tuner" in shell.run(f"{shlex.quote(path)} --help 2>&1 </dev/null", patience_s).stdout


def _compiler_for(shell: Shell, found: TargetSystem) -> list[str]:
    if found.abi:
        if ndk := find_ndk():
            return ndk_compiler(ndk, found.abi)
        advice = "set ANDROID_NDK_HOME to an NDK, or give a built agent as --agent (see `tuner agent build --ndk DIR`)"
        raise DeviceError(f"{shell.url}: Android has no compiler, and no NDK was found here; {advice}")
    is_alike = sys.platform == "linux" and platform.machine() == found.machine
    cross = "arm-linux-gnueabihf-gcc" if found.machine.startswith("arm") else f"{found.machine}-linux-gnu-gcc"
    if re.fullmatch(r"[\w-]+", cross) and (compiler := shutil.which("cc" if is_alike else cross)):
        return [compiler]
    raise DeviceError(
        f"{shell.url} has no C compiler (cc), and there is none for {found.machine} here. Install gcc there or {cross} "
        "here, or give a built agent as --agent (see `tuner agent build`)"
    )


def _put(shell: Shell, path: str, writing: str, content: bytes) -> None:
    names = f'f={shlex.quote(path)}; t="$f.$$"'
    script = f'{names}; mkdir -p "${{f%/*}}" && {writing} && mv "$t" "$f" || {{ rm -f "$t"; exit 1; }}'
    if (done := shell.run(script, INSTALLING_S, content)).returncode:
        log = done.stderr.decode(errors="replace").strip()[-2000:]
        advice = "It needs a writable folder, and a compiler needs libc's headers; --agent gives a built one"
        raise DeviceError(f"{shell.url}: the agent could not be put at {path}: {log}\n{advice}")

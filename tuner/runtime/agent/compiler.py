"""Compiling the agent on this machine."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tuner.errors import InputError, unknown

FLAGS = ("-std=c99", "-O2", "-x", "c", "-", "-ldl")
# From Android 15 a phone may have 16 KB pages, and starts no program that is aligned to less. Older NDKs use 4 KB.
_ANDROID_FLAGS = ("-Wl,-z,max-page-size=16384", "-Wl,-z,common-page-size=16384")
_ANDROID_TARGETS = {
    "arm64-v8a": "aarch64-linux-android24",
    "armeabi-v7a": "armv7a-linux-androideabi24",
    "x86_64": "x86_64-linux-android24",
    "x86": "i686-linux-android24",
}
# The values of e_machine, the two bytes at offset 18 of an ELF file.
_ELF_MACHINES = {3: "x86", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv64"}


def agent_source(name: str = "agent.c") -> str:
    """Return the agent as one text, which a compiler can read from a pipe."""
    text = Path(__file__).with_name(name).read_text()
    return re.sub(r'^#include "(.+)"$', lambda include: agent_source(include[1]), text, flags=re.MULTILINE)


def named_compiler(text: str) -> list[str]:
    """Return a compiler's command, from its name or path, or from that and some options."""
    try:
        command = [text] if shutil.which(text) else shlex.split(text)
    except ValueError as error:
        raise InputError(f"--cc: {text!r} cannot be read: {error}") from None
    if not command or not shutil.which(command[0]):
        raise InputError(f"there is no C compiler {text!r}; install one, such as gcc, or name another with --cc")
    return command


def ndk_compiler(ndk: Path, abi: str) -> list[str]:
    """Return the command of an NDK's compiler for an Android ABI."""
    if abi not in _ANDROID_TARGETS:
        raise unknown("Android ABI", abi, _ANDROID_TARGETS)
    for folder in sorted(ndk.glob("toolchains/llvm/prebuilt/*/bin")):
        if clang := shutil.which("clang", path=folder):
            return [clang, f"--target={_ANDROID_TARGETS[abi]}"]
    raise InputError(f"{ndk} is not an Android NDK: it has no toolchains/llvm/prebuilt/*/bin/clang")


def find_ndk() -> Path | None:
    """Return the NDK that the environment names, or else the SDK's newest."""
    for variable in ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT", "ANDROID_NDK"):
        if named := os.environ.get(variable):
            return Path(named)
    sdks = filter(None, map(os.environ.get, ("ANDROID_HOME", "ANDROID_SDK_ROOT")))
    return max((ndk for sdk in sdks for ndk in Path(sdk).glob("ndk/*")), default=None)


def build_command(compiler: Sequence[str], is_for_android: bool = False) -> list[str]:
    """Return the command that compiles the agent from standard input. It lacks only the output's name."""
    is_for_android = is_for_android or any("-linux-android" in word for word in compiler)
    return [*compiler, *(_ANDROID_FLAGS if is_for_android else ()), *FLAGS]


def compiler_identity(compiler: Sequence[str]) -> str:
    """Return text that changes when a compiler on this machine does, or the one that it starts."""
    try:
        file = Path(shutil.which(compiler[0]) or compiler[0]).stat()
        version = subprocess.run([*compiler, "--version"], input=b"", capture_output=True).stdout
    except OSError as error:
        raise InputError(f"the C compiler {compiler[0]} cannot be started ({error.strerror})") from None
    return f"{file.st_size} {file.st_mtime_ns} {version!r}"


def build_agent(compiler: Sequence[str]) -> bytes:
    """Compile the agent, and return the program. Raises InputError where the compiler fails."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "agent")
        command = [*build_command(compiler), "-o", str(path)]
        done = subprocess.run(command, input=agent_source().encode(), capture_output=True)
        if done.returncode or not path.exists():
            log = done.stderr.decode(errors="replace").strip()[-2000:]
            raise InputError(f"{shlex.join(compiler)} could not build the agent; it needs libc's headers:\n{log}")
        return path.read_bytes()


def architecture_of(program: bytes) -> str | None:
    """Return what an ELF file is built for."""
    return _ELF_MACHINES.get(int.from_bytes(program[18:20], "little")) if program.startswith(b"\x7fELF") else None

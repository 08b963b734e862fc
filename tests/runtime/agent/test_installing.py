"""An agent is built again when its compiler or flags change, and one for Android suits 16 KB pages.

The target is a local shell, whose programs and cache are in a temporary folder.
"""

import re
import shutil
import subprocess

import pytest

from tests.helpers import cli
from tuner.runtime.agent import compiler as building
from tuner.runtime.agent.installing import install
from tuner.runtime.agent.shells import Shell

TOOLS = ("sh", "uname", "cksum", "tr", "mkdir", "mv", "rm", "cat", "wc", "chmod")


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def write_compiler(path):
    """It tells the version that is in a file beside it, and makes an agent that holds its command line."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name("version").write_text("1")
    write_script(
        path,
        f"""case "$*" in *--version) exec cat {path.with_name("version")};; esac
        for last; do :; done; cat >/dev/null
        printf '#!/bin/sh\\necho This is opencl-tuner # %s' "$*" >"$last"; chmod +x "$last" """,
    )
    return path


@pytest.fixture
def builds(tmp_path):
    """Gives a function that installs the agent, and says whether it had to be built."""
    (tmp_path / "bin").mkdir()
    for name in TOOLS:
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    shell = Shell("test", ["env", f"PATH={tmp_path / 'bin'}", f"XDG_CACHE_HOME={tmp_path}", "sh", "-c"], "")

    def call():
        said = []
        install(shell, None, 60, said.append)
        return bool(said)

    return call


@pytest.mark.parametrize("is_android", [False, True])
@pytest.mark.parametrize("where", ["there", "here"])
def test_the_cache_counts_the_compiler_and_the_flags(builds, tmp_path, monkeypatch, where, is_android):
    if is_android:
        write_script(tmp_path / "bin" / "getprop", "echo arm64-v8a")
    here = "ndk/toolchains/llvm/prebuilt/any/bin/clang" if is_android else "host/cc"
    compiler = write_compiler(tmp_path / ("bin/cc" if where == "there" else here))
    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path / "ndk"))
    monkeypatch.setenv("PATH", str(tmp_path / "host"), prepend=":")

    assert [builds(), builds()] == [True, False]
    (agent,) = tmp_path.glob("opencl-tuner/agent-*")
    assert ("max-page-size=16384" in agent.read_text()) == is_android

    compiler.with_name("version").write_text("2")
    assert [builds(), builds()] == [True, False]
    compiler.write_text(compiler.read_text() + "# the same version, with other options inside\n")
    assert builds()
    monkeypatch.setattr(building, "FLAGS", ("-O3", *building.FLAGS))
    assert [builds(), builds()] == [True, False]


def test_an_android_builds_segments_are_aligned_to_16_kb(tmp_path, program):
    """A real linker stands in for the NDK's, with the 4 KB default of the older ones."""
    clang = tmp_path / "toolchains/llvm/prebuilt/any/bin/clang"
    write_script(clang, f'shift; exec {program("cc")} -Wl,-z,max-page-size=4096 "$@"')
    cli("agent", "build", "--ndk", tmp_path, "-o", tmp_path / "agent")
    headers = subprocess.run([program("readelf"), "-lW", tmp_path / "agent"], capture_output=True, text=True).stdout
    assert set(re.findall(r"^ +LOAD .* (\w+)$", headers, re.MULTILINE)) == {"0x4000"}

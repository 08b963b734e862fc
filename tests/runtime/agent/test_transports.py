"""Whole campaigns through the real ssh, adb and QEMU, and the message for each way that reaching a target fails."""

import contextlib
import getpass
import json
import os
import shlex
import socket
import subprocess

import numpy as np
import pytest

import tuner
from tests.helpers import COL2IM, SMALL_CAMPAIGN, TUNER, cli, exec_url, query, table_path, wait_until
from tuner.runtime.agent import link, targets
from tuner.runtime.machine.drivers import _embedded_library

AWKWARD = "a b'c\"$(touch x)"


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    """Puts shell scripts in front of the system's programs."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("ANDROID_SERIAL", raising=False)

    def write(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    return write


@pytest.fixture
def campaign(tmp_path):
    (tmp_path / "small.toml").write_text(SMALL_CAMPAIGN)
    return tmp_path / "small.toml"


@pytest.fixture
def namespaces(program):
    if os.geteuid() or subprocess.run([program("unshare"), "-nm", "true"]).returncode:
        pytest.skip("sshd and adbd run in namespaces of their own, which needs root")


def with_libraries(root):
    folders = [*root.glob("usr/lib/*-gnu"), *root.glob("usr/lib/*-gnu/android")]
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(map(str, folders))}


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def sshd(tmp_path, unpacked, program, on_path, namespaces):
    """A server on loopback, whose user has an awkward home and a login script that prints."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (home := tmp_path / AWKWARD.replace('"', "")).mkdir()  # Intel's compiler fails in a program whose path has one.
    (home / ".bashrc").write_text("echo Welcome; printf 'no line end'\n")
    for name in ("host", "user"):
        subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    (tmp_path / "passwd").write_text(f"root:*:0:0::{home}:/bin/bash\nsshd:*:65534:65534::/run/sshd:/bin/false\n")
    server = {"ListenAddress": f"127.0.0.1:{port}", "HostKey": tmp_path / "host", "StrictModes": "no"}
    server |= {"AuthorizedKeysFile": tmp_path / "user.pub", "PidFile": "none"}
    client = {"Host": "board", "HostName": "127.0.0.1", "Port": port, "IdentityFile": tmp_path / "user"}
    client |= {"UserKnownHostsFile": tmp_path / "known", "StrictHostKeyChecking": "no", "RequestTTY": "force"}
    for name, settings in (("server", server), ("client", client)):
        (tmp_path / name).write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    on_path("ssh", f'exec {program("ssh")} -F {tmp_path}/client "$@"')
    script = 'mount --bind passwd /etc/passwd && mount -t tmpfs none /run && mkdir /run/sshd && exec "$0" -D -f server'
    command = ["unshare", "-m", "sh", "-c", script, unpacked("ssh/usr/sbin/sshd")]
    with subprocess.Popen(command, cwd=tmp_path, env=with_libraries(unpacked("ssh"))) as process:
        wait_until(lambda: process.poll() is not None or is_listening(port))
        yield home
        process.terminate()


def test_a_campaign_through_sshd_builds_its_agent_once(sshd, campaign, tmp_path, intel, agent, monkeypatch):
    monkeypatch.setenv("TUNER_OPENCL_LIBRARY", _embedded_library())
    url = f"ssh://{getpass.getuser()}@board"
    assert "Building the agent" in cli("run", campaign, "--at", url, cwd=tmp_path).stderr
    verified = cli("verify", table_path(tmp_path), "--at", url, cwd=tmp_path)
    assert " ok " in verified.stdout and "agent" not in verified.stderr
    assert "now      ok" in cli("retry", 1, "--at", url, cwd=tmp_path).stdout
    (installed,) = sshd.glob(".cache/opencl-tuner/agent-*")
    for size in (0, installed.stat().st_size // 3):
        os.truncate(installed, size)
        assert "Building the agent" in cli("devices", "--at", url).stderr
    assert "Pushing" in cli("devices", "--at", url, "--agent", agent).stderr
    assert len(list(sshd.glob(".cache/opencl-tuner/agent-*"))) == 2
    assert b"board" not in (tmp_path / "results" / "trials.db").read_bytes() + table_path(tmp_path).read_bytes()
    (tmp_path / "foreign").write_bytes(b"\x7fELF\2\1\1" + bytes(9) + b"\2\0\xf3\0" + bytes(100))
    refused = cli("devices", "--at", url, "--agent", tmp_path / "foreign", status=3)
    assert "built for riscv64, and the target is" in refused.stderr
    assert "must work with no question asked" in cli("devices", "--at", "ssh://nobody@board", status=3).stderr


def test_a_campaign_through_adbd(tmp_path, campaign, unpacked, namespaces, program, pocl):
    """adbd takes any client on any interface, so it runs in a network of its own, and ends with its processes."""
    tools = unpacked("adb/usr/lib/android-sdk/platform-tools/adbd").parent
    script = f"""
        {program("ip")} link set lo up; adbd >/dev/null 2>&1 &
        until adb connect 127.0.0.1:5555 | grep -q connected && adb -s emulator-5554 get-state; do
            adb kill-server; sleep 0.3
        done
        {shlex.join(TUNER)} devices --at adb://
        {shlex.join(TUNER)} run small.toml --at adb://127.0.0.1:5555 --trials 2
    """
    environment = {**with_libraries(unpacked("adb")), "HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / AWKWARD)}
    environment |= {"PATH": f"{tools}:{os.environ['PATH']}"}
    command = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc", "sh", "-c", script]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert "adb sees 2 devices; name one by its serial" in done.stderr
    assert len(json.loads(table_path(tmp_path).read_text())["entries"]) == 1


def test_a_campaign_through_an_aarch64_agent_under_qemu(tmp_path, unpacked, program):
    root = unpacked("arm64")
    cli("agent", "build", "--cc", program("aarch64-linux-gnu-gcc"), "-o", tmp_path / "agent")
    variables = {
        "TUNER_OPENCL_LIBRARY": unpacked("arm64/usr/lib/oclgrind/liboclgrind-rt.so"),
        "OCLGRIND_PCH_DIR": next(root.glob("usr/lib/*/oclgrind/*/*.pch")).parent,
    }
    emulator = [program("qemu-aarch64-static"), "-L", str(root), str(tmp_path / "agent")]
    url = f"exec:{shlex.join(['env', *(f'{name}={value}' for name, value in variables.items()), *emulator])}"
    with pytest.warns(UserWarning, match="is a simulator|drifted"):
        (result,) = tuner.tune([{**COL2IM, "height": 2, "width": 3, "channels": 4}], at=url, trials=2, dir=tmp_path)
    assert list(result.trials.status) == ["ok", "ok"]
    assert len(result.table.entries) == 1


@pytest.mark.filterwarnings("ignore:.*drifted")
def test_several_targets_are_a_fleet(tmp_path, agent, intel, pocl):
    urls = [exec_url(agent, _embedded_library()), exec_url(agent), f"exec:{shlex.quote(str(agent))}"]
    listed = json.loads(cli("devices", "--json", *(word for url in urls for word in ("--at", url))).stdout)
    assert [each["at"] for each in listed if each["kind"] == "cpu"] == urls[:2]
    results = tuner.tune([COL2IM], at=urls, device="cpu", trials=1, dir=tmp_path)
    assert sorted(result.device for result in results) == [str(intel), str(pocl)]
    assert len(list(tmp_path.glob("results/tables/*.json"))) == 2


def test_a_users_kernel_has_its_arguments_and_outputs_checked_through_the_agent(tmp_path, agent, intel):
    source = """typedef int count; kernel void k(global float *y, global int *z, count n, local int *spare) {
        int i = get_global_id(0); spare[0] = n; y[i] = i; if (i != SKIP) z[i] = spare[0]; }"""
    y, z = np.arange(5000, dtype=np.float32), np.full(5000, 7, np.int32)
    launch = {"space": {"SKIP": [-1, 77]}, "global_size": 5000, "local_size": 1, "expected": [y, z]}
    launch |= {"at": exec_url(agent, _embedded_library()), "dir": tmp_path}
    with pytest.raises(tuner.InputError, match=r"`count n` in k, and the value is float32"):
        tuner.tune_kernel(source, "k", [tuner.Out(y), tuner.Out(z), np.float32(7), tuner.Local(4)], **launch)
    result = tuner.tune_kernel(source, "k", [tuner.Out(y), tuner.Out(z), np.int32(7), tuner.Local(4)], **launch)
    assert list(result.trials.status) == ["ok", "wrong"]
    assert "[77]" in result.trials.evidence[1]


def test_heat_is_recorded_and_waited_out(tmp_path, campaign, agent, intel, monkeypatch):
    for number, (kind, reading) in enumerate([("soc", 97), ("cpu-0", 52500), ("vbat", 4100)]):
        (zone := tmp_path / f"thermal_zone{number}").mkdir()
        (zone / "type").write_text(f"{kind}\n")
        (zone / "temp").write_text(f"{reading}\n")
    monkeypatch.setenv("TUNER_THERMAL_FOLDER", str(tmp_path))
    wait = tuner.runtime.trials.heat.wait_until_cool
    cool = lambda _: (tmp_path / "thermal_zone1" / "temp").write_text("41000")  # noqa: E731
    monkeypatch.setattr(tuner.runtime.trials.heat, "wait_until_cool", lambda *given: wait(*given, sleep=cool))
    done = cli("run", campaign, "--at", exec_url(agent, _embedded_library()), "--max-temperature", "45", cwd=tmp_path)
    assert "above 45 °C" in done.stderr and "The temperature was 41 to 41 °C. The drift" in done.stdout
    stored = [json.loads(text) for (text,) in query(tmp_path, "SELECT measurements FROM trials")]
    assert {each["temperature_c"] for each in stored} == {41}
    assert ["drift" in each for each in stored[:3]] == [False, False, True]


@pytest.mark.parametrize(
    ("listing", "url", "message"),
    [
        ("", "adb://", "adb sees no device; plug one in"),
        (r"R58\tunauthorized", "adb://", "R58 is not authorised; unlock it"),
        (r"R58\tno permissions (user in plugdev)", "adb://R58", "add a udev rule"),
        (r"R58\tdevice\na b\tdevice", "adb://", "as --at adb://R58 or 'adb://a b'"),
        (r"R58\tdevice", "adb://R59", "sees no device 'R59'; give --at adb://R58"),
        (r"R58\tdevice", "adb://", "no NDK was found here; set ANDROID_NDK_HOME"),
    ],
)
def test_adbs_troubles_say_what_to_do(on_path, monkeypatch, listing, url, message):
    for name in [name for name in os.environ if name.startswith("ANDROID")]:
        monkeypatch.delenv(name)
    phone = "echo 'found|aarch64|arm64-v8a|||/data/local/tmp/a'"
    on_path("adb", f"""[ "$1" = devices ] && printf 'List of devices attached\\n{listing}\\n' || {phone}""")
    assert message in cli("devices", "--at", url, status=3).stderr


def test_the_ndks_compiler_is_given_the_phones_target(tmp_path):
    (folder := tmp_path / "toolchains/llvm/prebuilt/any/bin").mkdir(parents=True)
    assert "is not an Android NDK" in cli("agent", "build", "--ndk", tmp_path, "-o", "a", cwd=tmp_path, status=2).stderr
    (folder / "clang").write_text('#!/bin/sh\nfor last; do :; done; echo "$1" > "$last"')
    (folder / "clang").chmod(0o755)
    cli("agent", "build", "--ndk", tmp_path, "--abi", "armeabi-v7a", "-o", "a", cwd=tmp_path)
    assert (tmp_path / "a").read_text() == "--target=armv7a-linux-androideabi24\n"


def test_a_board_with_no_compiler_says_what_to_do(on_path):
    on_path("ssh", "echo 'found|m68k||||/home/a'")
    assert "has no C compiler (cc)" in cli("devices", "--at", "ssh://board", status=3).stderr


@pytest.mark.parametrize("url", ["ssh://board", "exec:sleep 200"])
def test_a_frozen_board_is_given_up_after_the_wait(on_path, campaign, url, monkeypatch):
    on_path("ssh", "exec sleep 200")
    monkeypatch.setattr(targets, "_QUIET_S", 0)
    monkeypatch.setattr(link, "_LOGIN_S", 0)
    said = cli("run", campaign, "--at", url, "--wait", 0.5, cwd=campaign.parent, status=3).stderr
    assert f"waiting for {url} to answer" in said and " 0.5 s" in said


def test_hosts_and_serials_stay_text(on_path, tmp_path):
    record = f'printf "%s\\n" "$@" > {tmp_path}/words'
    on_path("ssh", record)
    on_path("adb", f'[ "$1" = devices ] && printf "%s\\tdevice\\n" {shlex.quote(f"-{AWKWARD}")} || {record}')
    for url, words in {
        f"ssh://-u {AWKWARD}@-oProxyCommand={AWKWARD}:2": [
            "-l",
            f"-u {AWKWARD}",
            "-p",
            "2",
            "--",
            f"-oProxyCommand={AWKWARD}",
        ],
        "ssh://[::1]": ["--", "::1"],
        f"adb://-{AWKWARD}": ["-s", f"-{AWKWARD}", "shell", "-T"],
    }.items():
        cli("devices", "--at", url, cwd=tmp_path, status=3)
        assert (tmp_path / "words").read_text().splitlines()[-len(words) - 1 : -1] == words
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--at", "board"], 2, "write it as ssh://"),
        (["--at", "ssh://"], 2, "write it as ssh://[user@]host[:port]"),
        (["--at", "ssh://board:99999"], 2, "write it as ssh://[user@]host[:port]"),
        (["--at", "exec:"], 2, "a command that starts an agent"),
        (["--at", "exec:'a"], 2, "cannot be read"),
        (["--agent", "a"], 2, "--agent is the program to push"),
        (["--at", "ssh://board", "--agent", "missing"], 2, "missing cannot be read"),
        (["--at", "exec:./missing"], 3, "cannot be started (No such file"),
        (["--at", "exec:./foreign"], 3, "another architecture"),
        (["--at", "exec:true"], 3, "must start an agent"),
        (["--at", "exec:echo opencl-tuner agent 7 little 1 -"], 3, "version 7 of the protocol"),
        (["--at", "exec:env TUNER_OPENCL_LIBRARY=libnone.so ./agent"], 3, "set TUNER_OPENCL_LIBRARY"),
        (["--at", "exec:env TUNER_OPENCL_LIBRARY=libm.so.6 ./agent"], 3, "libm.so.6: it lacks clGetPlatformIDs"),
    ],
)
def test_other_troubles_say_what_to_do(tmp_path, agent, words, status, message):
    (tmp_path / "agent").symlink_to(agent)
    (tmp_path / "foreign").write_bytes(b"\x7fELF" + bytes(100))
    (tmp_path / "foreign").chmod(0o755)
    with contextlib.chdir(tmp_path):
        assert message in cli("devices", *words, status=status).stderr

"""A link that is slow, cut or garbled, and an agent that is killed or fed nonsense."""

import contextlib
import dataclasses
import random
import shlex
import signal
import struct
import subprocess

import psutil
import pytest

import tuner
from tests.helpers import COL2IM, exec_url, query, wait_until
from tests.runtime.trials.test_runner import SCREENED, SMALL, scale_case, scale_plan
from tuner.errors import DeviceError, TunerError
from tuner.runtime.agent import link
from tuner.runtime.agent.compiler import build_agent
from tuner.runtime.agent.link import Link
from tuner.runtime.agent.targets import Remote
from tuner.runtime.agent.wire import Command
from tuner.runtime.agent.worker import AgentWorker
from tuner.runtime.machine.drivers import _embedded_library
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.protocol.failures import TrialFailure
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner


def device_at(url, like):
    return next(each for each in Remote([url], wait_s=5).devices(print) if str(each) == str(like))


def processes(worker):
    first = psutil.Process(worker.link._child.process.pid)
    return [first, *first.children(recursive=True)]


def have_ended(some):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in some)
    return False


def before(monkeypatch, wanted, times, act):
    """Call `act` with the worker as its calls of one method begin, at the counts in `times`."""
    call, counts = AgentWorker.call, iter(range(1, 10**6))

    def watched(worker, method, *arguments):
        if method == wanted and next(counts) in times:
            act(worker)
        return call(worker, method, *arguments)

    monkeypatch.setattr(AgentWorker, "call", watched)


@pytest.mark.filterwarnings("ignore:.*drifted")
@pytest.mark.parametrize(
    "how", ["kill the work", "stop the work", "kill the agent", "close the link", "stall the link"]
)
@pytest.mark.full_only(how=["stop the work", "kill the agent", "close the link"])
def test_trouble_in_mid_trial_blames_no_config_and_leaves_no_process(tmp_path, agent, intel, monkeypatch, how):
    monkeypatch.setattr(link, "SILENCE_S", 2.0)
    inner, seen = exec_url(agent, _embedded_library()).removeprefix("exec:"), []

    def act(worker):
        seen.extend(found := processes(worker))
        cats, agents = ([each for each in found if each.name().startswith(name)] for name in ("cat", "the agent"))
        for victim in {"work": agents[1:], "agent": agents[:1], "link": cats}[how.split()[-1]]:
            victim.send_signal(signal.SIGSTOP if how.startswith("st") else signal.SIGKILL)

    before(monkeypatch, "sample", (1, 3), act)
    url = f"exec:sh -c {shlex.quote(f'cat | {inner} | cat')}" if "link" in how else f"exec:{inner}"
    with pytest.warns(UserWarning, match="connecting again"):
        (result,) = tuner.tune([COL2IM], at=url, trials=3, timeout=1, dir=tmp_path)
    assert list(result.trials.status) == ["ok"] * 3 and result.best
    wait_until(lambda: have_ended(seen))


@pytest.mark.filterwarnings("ignore:.*drifted|.*connecting again")
def test_a_target_that_stays_away_stops_the_run_with_its_trials_stored(tmp_path, agent, intel, monkeypatch):
    (plug := tmp_path / "agent").symlink_to(agent)
    before(monkeypatch, "launch_checked", (3,), lambda worker: (plug.unlink(), processes(worker)[0].kill()))
    settings = {"at": exec_url(plug, _embedded_library()), "trials": 4, "wait": 0.1, "dir": tmp_path}
    with pytest.raises(DeviceError, match="the same command resumes"):
        tuner.tune([COL2IM], **settings)
    stored = query(tmp_path, "SELECT id, status FROM trials")
    assert [status for _, status in stored] == ["ok", "ok"]
    plug.symlink_to(agent)
    assert list(tuner.tune([COL2IM], **settings)[0].trials.id[:2]) == [number for number, _ in stored]


def test_a_config_that_brings_its_target_down_every_time_cannot_end_the_run(agent, intel, monkeypatch):
    with Runner(device_at(exec_url(agent, _embedded_library()), intel), Deadlines()) as runner:
        before(monkeypatch, "sample", (1, 2, 3), lambda worker: processes(worker)[1].kill())
        assert runner.run(scale_plan(0, SMALL), scale_case(SMALL), Sampling()).evidence["losses"] == 3
        assert runner.run(scale_plan(0, SMALL), scale_case(SMALL), Sampling()).ok


def test_the_agent_ends_in_a_hung_kernel_when_its_pipe_closes(agent, intel):
    device = device_at(exec_url(agent, _embedded_library()), intel)
    with Runner(device, Deadlines(run_s=0.5)) as runner:
        worker, case = runner.supervisor.worker, scale_case(SMALL)
        worker.call("load", case.inputs)
        worker.call("build", scale_plan(11, SMALL), [None])
        with pytest.raises(TrialFailure, match="did not end"):
            worker.call("launch_checked")
        both = processes(worker)
        worker.link._outgoing.put(None)
        wait_until(lambda: have_ended(both))
        assert len(both) == 2


def test_a_trial_is_two_round_trips_a_round_is_one_and_its_data_stays_on_the_target(agent, intel, monkeypatch):
    case, sent, received = scale_case(SCREENED), [], []
    with Runner(device_at(exec_url(agent, _embedded_library()), intel), Deadlines()) as runner:
        assert runner.run(scale_plan(0, SCREENED), case, Sampling()).ok
        send, read = Link._send, Link._read
        monkeypatch.setattr(Link, "_send", lambda self: (sent.append(bytes(self._unsent)), send(self)))
        monkeypatch.setattr(Link, "_read", lambda self, size: (received.append(size), read(self, size))[1])
        plans = [scale_plan(16, SCREENED), scale_plan(17, SCREENED)]
        assert all(runner.run(plan, case, Sampling()).ok for plan in plans)
        runner.measurer.run_ahead(plans, case, Sampling())
        assert all(runner.run(plan, case, Sampling()).ok for plan in plans)
    assert sum(chunk.endswith(struct.pack("<III", Command.FLUSH, 0, 0)) for chunk in sent) == 2 + 2 + 1
    assert sum(map(len, sent)) + sum(received) < 200_000


def test_a_fault_in_a_round_that_ran_ahead_is_its_own_configs(agent, intel):
    case, plans = scale_case(SCREENED), [scale_plan(fault, SCREENED) for fault in (0, 9, 16)]
    with Runner(device_at(exec_url(agent, _embedded_library()), intel), Deadlines()) as runner:
        assert runner.run(plans[0], case, Sampling()).ok
        runner.measurer._passed[runner.supervisor.worker] = dict.fromkeys(plans, 1e6)
        runner.measurer.run_ahead(plans, case, Sampling())
        assert [runner.run(plan, case, Sampling()).status for plan in plans] == ["ok", "wrong", "ok"]


def test_a_round_that_ran_ahead_counts_its_builds_once_and_no_time_below_zero(agent, intel):
    case, plans = scale_case(SCREENED), [scale_plan(fault, SCREENED) for fault in (16, 17)]
    with Runner(device_at(exec_url(agent, _embedded_library()), intel), Deadlines(), builders=0) as runner:
        runner.measurer._passed[runner.supervisor.worker] = dict.fromkeys(plans, 1e6)
        built_s = runner.supervisor.worker.link.building_s
        runner.measurer.run_ahead(plans, case, Sampling())
        spent = [runner.run(plan, case, Sampling()).spent_s for plan in plans]
        built_s = runner.supervisor.worker.link.building_s - built_s
    assert built_s > 0
    assert sum(each.get("building", 0) for each in spent) == pytest.approx(built_s)
    assert min(seconds for each in spent for seconds in each.values()) >= 0


@pytest.fixture(scope="module")
def checked_agent(tmp_path_factory, program):
    path = tmp_path_factory.mktemp("checked") / "agent"
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    path.write_bytes(build_agent([program("cc"), *strict]))
    path.chmod(0o755)
    return path


@pytest.mark.full_only
def test_trials_are_clean_under_the_sanitizers(checked_agent, pocl):
    with Runner(device_at(exec_url(checked_agent), pocl), Deadlines()) as runner:
        statuses = [runner.run(scale_plan(f, SMALL), scale_case(SMALL), Sampling()).status for f in (0, 1, 2)]
        assert statuses == ["ok", "build_failed", "wrong"]
        assert runner.compiler.signatures(scale_plan(0, SMALL))[0].parameters[1].name == "y"
        assert runner.ceilings.measure()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.full_only(seed=[1, 2])
def test_the_agent_answers_every_random_request(checked_agent, pocl, seed):
    rng, device = random.Random(seed), device_at(exec_url(checked_agent), pocl)
    values = [*range(8), *range(8), 64, 65535, 65536, 0x102B, 0x1166, 0x11B0, 2**40, 2**63, 2**64 - 1]
    with contextlib.closing(Link(device.target, Deadlines())) as pipe:
        pipe.request(Command.DEVICES)
        pipe.request(Command.OPEN, [0])
        pipe.request(Command.BUFFER, [1, 64])
        pipe.request(Command.BUILD, [2, 0], b"\0kernel void k(int a) {}")
        pipe.request(Command.KERNEL, [3, 2], b"k")
        pipe.wait()
        refusals = 0
        for _ in range(1500):
            command = rng.choice([each for each in Command if each > Command.OPEN])
            words = rng.choices(values, k=rng.choice((0, 1, 3, 5, 5, 5, 13, 24, 300)))
            if command == Command.RUN and len(words) >= 13:  # A launch may be as long as it is asked to be.
                words = [min(word, 7) for word in words[:1]] + [0] + [min(word, 64) for word in words[2:]]
            is_build = command == Command.BUILD
            data = rng.randbytes(rng.choice((0, 1, 4, 9, 200))).replace(b"\0", b"1" if is_build else b"\0")
            refusals += pipe.ask(command, words, data, len, is_optional=True)() is None
        assert 100 < refusals < 1450
        assert "Sanitizer" not in (log := pipe.take_log()) and "runtime error" not in log


def test_the_agent_ends_at_a_stream_that_is_not_its_protocol(checked_agent):
    rng = random.Random(0)
    too_large = [struct.pack("<III", Command.WRITE, *sizes) for sizes in ((2**32 - 1, 0), (2, 2**32 - 1))]
    for stream in [*too_large, *(rng.randbytes(rng.randint(12, 400)) for _ in range(10))]:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen([checked_agent], **pipes, bufsize=0) as process:
            process.stdin.write(stream)
            assert process.wait(30) == 2
            assert process.stderr.read() == b"opencl-tuner agent: this is not its protocol\n"


def test_garbled_replies_give_errors(agent, pocl, monkeypatch):
    monkeypatch.setattr(link, "SILENCE_S", 0.75)
    device, read, endings = device_at(exec_url(agent), pocl), Link._read, set()
    device = dataclasses.replace(device, target=dataclasses.replace(device.target, wait_s=0))
    for seed in range(25):
        rng = random.Random(seed)

        def garbled(self, size, rng=rng):
            assert size <= link.MAX_DATA
            data = bytearray(read(self, size))
            if data and rng.random() < 0.02:
                data[rng.randrange(len(data))] = rng.randrange(256)
            return bytes(data)

        monkeypatch.setattr(Link, "_read", garbled)
        try:
            Runner(device, Deadlines()).supervisor.start().close()
        except TunerError as error:
            endings.add(str(error).split(": ")[2][:20] if str(error).count(": ") > 1 else "")
    assert len(endings) >= 2

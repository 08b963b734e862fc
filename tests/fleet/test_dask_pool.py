"""A real scheduler and workers, on loopback."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys

import distributed
import pytest

import tuner
from tests.helpers import (
    PAPER_GPU,
    PLATFORMS,
    ROOT,
    SMALL_CAMPAIGN,
    cli,
    query,
    searched,
    started,
    stored_so_far,
    wait_until,
)
from tuner.api import load_campaign
from tuner.checking.expected import ExpectedOutputs
from tuner.core.kernel import first_default
from tuner.fleet.campaign_bundle import pack, unpack

DASK = [sys.executable, "-P", "-m", "dask"]
OWN = {
    "project/c.toml": 'kernels = ["own.py"]\nfiles = ["factor.txt", "b*.txt"]\n'
    '[budget]\ntrials = 2\n[[problem]]\nop = "scale"\nn = 64\n',
    "project/scale_factor.py": "FACTOR = int(open(__file__.replace('scale_factor.py', 'factor.txt')).read())",
    "project/factor.txt": "3",
    "project/bias.txt": "1",
    "project/cl/scale.cl": '#include "../../common/term.h"\n'
    "kernel void scale(const global float *x, global float *y) { y[get_global_id(0)] = TERM(x[get_global_id(0)]); }",
    "common/term.h": "#define TERM(value) (3 * value + 1)\n",
    "project/own.py": """
import dataclasses, pathlib, numpy, tuner, scale_factor
HERE = pathlib.Path(__file__).parent
try:
    open(HERE / "no such" / "cache")
except OSError:
    pass
BIAS = float((HERE / "bias.txt").read_text())
buffers = lambda p: [tuner.Buffer("x", "input", [p.n]), tuner.Buffer("y", "output", [p.n])]
def plan(p, config):
    launch = tuner.Launch(tuner.load_source(HERE / "cl" / "scale.cl"), "scale", ["x", "y"], [p.n], [config["L"]])
    return tuner.Plan(buffers(p), [launch])
SCALE = tuner.Operation(
    name="scale", fields=dataclasses.make_dataclass("Fields", [("n", int)]), buffers=buffers,
    check=lambda p, ins, outs, config: numpy.allclose(outs["y"], scale_factor.FACTOR * ins["x"] + BIAS, atol=1e-5),
    kernels=[tuner.Kernel(name="plain", space=lambda p: tuner.Space({"L": [1, 2]}), plan=plan)])
""",
    "project/private.txt": "not for the workers",
}


@pytest.fixture
def project(tmp_path):
    for name, text in OWN.items():
        (path := tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    yield tmp_path / "home" / "project"
    sys.modules.pop("scale_factor", None)


class Cluster:
    def __init__(self, folder, held):
        self._folder, self._held, file = folder, held, folder / "scheduler.json"
        self.scheduler = self._start(
            "scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file
        )
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def worker(self, name, device, **environment):
        options = ["--no-nanny", "--nthreads", "1", "--name", name, "--dashboard-address", "127.0.0.1:0"]
        return self._start("worker", self.address, *options, DASK_TUNER__DEVICE=device, **environment)

    def wait_for(self, workers):
        with distributed.Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=100)

    def _start(self, *arguments, **environment):
        command = [*DASK, *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        environment = {**os.environ, **environment}
        process = self._held.enter_context(subprocess.Popen(command, cwd=self._folder, env=environment))
        self._held.callback(process.kill)
        return process


@pytest.fixture
def cluster(tmp_path):
    with contextlib.ExitStack() as held:
        yield Cluster(tmp_path, held)


def test_users_files_travel_and_nothing_else_does(project, tmp_path):
    bundle = pack(load_campaign(project / "c.toml"), PAPER_GPU)
    assert {os.path.relpath(name, project.parent) for name in bundle.files} == OWN.keys() - {
        "project/c.toml",
        "project/private.txt",
    }
    shutil.rmtree(project.parent)
    del sys.modules["scale_factor"]
    (problem,) = unpack(bundle, tmp_path / "elsewhere").problems
    kernel = problem.kernels(PAPER_GPU)["plain"]
    assert "3 * value + 1" in kernel.plan(first_default([kernel]).config).launches[0].source
    (twin,) = unpack(bundle, tmp_path / "on a twin").problems
    plan = kernel.plan({"L": 1})
    assert ExpectedOutputs(problem, 0).digest({}, plan) == ExpectedOutputs(twin, 0).digest({}, plan)


def test_two_runtimes_give_two_tables_and_one_report_and_another_version_is_refused(cluster, project, pocl, intel):
    other = shutil.copytree(ROOT / "tuner", project.parent / "other" / "tuner")
    (other / "version.py").write_text('__version__ = "0.0.1"\n')
    cluster.worker("outdated", PLATFORMS["intel"], PYTHONPATH=str(other.parent))
    cluster.worker("first", "pocl")
    cluster.worker("second", PLATFORMS["intel"])
    cluster.wait_for(3)
    done = cli("run", "c.toml", "--scheduler", cluster.address, cwd=project)
    assert "is refused: it has opencl-tuner 0.0.1" in done.stderr
    assert "the worker outdated at tcp://127.0.0.1" in done.stderr
    for device, worker in ((pocl, "first"), (intel, "second")):
        assert f"{device} on {worker} at" in done.stderr
        assert tuner.lookup.find_table(project / "results" / "tables", device).exact("scale", n=64)
        assert device.name in (project / "reports" / "index.html").read_text()
    assert len(searched(project)) == 4
    assert "now      ok" in cli("retry", 1, cwd=project).stdout


def test_each_device_of_a_cluster_tunes_a_range(cluster, project, pocl, intel, full):
    if not full:
        pytest.skip("it runs with --full")
    campaign = project / "c.toml"
    campaign.write_text(campaign.read_text().replace("n = 64", "range.n = {low = 2, high = 64, multiple_of = 2}"))
    cluster.worker("first", "pocl")
    cluster.worker("second", PLATFORMS["intel"])
    cluster.wait_for(2)
    cli("run", "c.toml", "--scheduler", cluster.address, cwd=project)
    for device in (pocl, intel):
        table = tuner.lookup.find_table(project / "results" / "tables", device)
        assert {table.lookup("scale", n=n).how for n in range(2, 65, 2)} == {"range"}
    assert "now      ok" in cli("retry", 1, cwd=project).stdout


@pytest.mark.full_only
def test_a_worker_names_the_file_that_the_campaign_did_not_list(cluster, project, intel):
    (project / "c.toml").write_text(OWN["project/c.toml"].replace(', "b*.txt"', ""))
    cluster.worker("only", PLATFORMS["intel"])
    cluster.wait_for(1)
    said = cli("run", "c.toml", "--scheduler", cluster.address, cwd=project, status=2).stderr
    assert f"your operations read {project / 'bias.txt'}, which the workers do not get" in said
    assert f"{project / 'bias.txt'} is missing there" in said and "under `files`" in said


@pytest.mark.full_only
def test_killed_workers_and_coordinators_lose_and_double_nothing(cluster, tmp_path):
    (tmp_path / "c.toml").write_text(SMALL_CAMPAIGN)
    command, kept = ["c.toml", "--scheduler", cluster.address, "--trials", "12", "--sampler", "random"], []

    def after_more_trials():
        wait_until(lambda: len(stored_so_far(tmp_path)) >= len(kept) + 2)
        assert searched(tmp_path)[: len(kept)] == kept

    alone = cluster.worker("alone", PLATFORMS["intel"])
    cluster.wait_for(1)
    with started(tmp_path, *command, "--wait", "1s") as run:
        after_more_trials()
        alone.kill()
        assert "1 problem is unfinished on" in run.communicate(timeout=100)[1]
        assert run.returncode == 3
    assert "still running, or was interrupted" in (tmp_path / "reports" / "index.html").read_text()

    kept, first = searched(tmp_path), cluster.worker("first", PLATFORMS["intel"])
    with started(tmp_path, *command, "--wait", "100s") as run:
        after_more_trials()
        first.kill()
        cluster.worker("late twin", PLATFORMS["intel"])
        kept = searched(tmp_path)
        wait_until(lambda: query(tmp_path, "SELECT count(*) FROM tunings") == [(3,)])
    assert "late twin" in cli("run", *command, cwd=tmp_path).stderr
    assert searched(tmp_path)[: len(kept)] == kept
    assert len(set(searched(tmp_path))) == len(searched(tmp_path)) == 12


def test_no_scheduler_and_no_workers_are_clear_errors(cluster, tmp_path):
    with pytest.raises(tuner.DeviceError, match="no worker offered a device"):
        tuner.tune("demo", scheduler=cluster.address, wait="1s", dir=tmp_path)
    with pytest.raises(tuner.InputError, match="give one like tcp://"):
        tuner.tune("demo", scheduler="http://127.0.0.1:8787", dir=tmp_path)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(tuner.DeviceError, match="no Dask scheduler answers"):
            tuner.tune("demo", scheduler=f"127.0.0.1:{closed.getsockname()[1]}", dir=tmp_path / "never")
    assert not (tmp_path / "never").exists()

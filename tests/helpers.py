"""What several test files need."""

import contextlib
import io
import math
import os
import shlex
import sqlite3
import subprocess
import sys
import time
import types
import unittest.mock
import warnings
from pathlib import Path

from tuner.checking.expected import ExpectedOutputs
from tuner.cli import main
from tuner.core.device import Device
from tuner.core.problem import Problem
from tuner.core.space import Space
from tuner.kernels import built_in_operations
from tuner.runtime.machine.drivers import _embedded_library

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
# With this path, a child process runs this checkout, and its workers share their builds.
PYTHONPATH = os.pathsep.join([str(ROOT / "tests" / "build_cache"), str(ROOT), os.getenv("PYTHONPATH", str(ROOT))])
TUNER = [sys.executable, "-m", "tuner"]
PLATFORMS = {"intel": "Intel(R) OpenCL", "pocl": "Portable Computing Language"}

# The warnings that follow from how busy the machine is, which no test may depend on.
BUSY_MACHINE = ".*(speed drifted|may be busy or hot)"

COL2IM = {"op": "col2im", "height": 6, "width": 10, "channels": 24, "groups": 2}
SMALL_CAMPAIGN = """name = "small"

[budget]
trials = 3

[[problem]]
op = "col2im"
height = 6
width = 10
channels = 24
groups = 2
"""

PAPER_GPU = Device(
    platform="Paper",
    name="GPU",
    driver="1",
    kind="gpu",
    slot="0",
    compute_units=8,
    vector_width=4,
    max_work_group_size=1024,
    max_work_item_sizes=(1024, 1024, 64),
    local_memory_bytes=48 << 10,
    global_memory_bytes=8 << 30,
    max_buffer_bytes=2 << 30,
)

BOWL = Space({name: [1, 2, 4, 8, 16, 32, 64] for name in "ABCD"})


def bowl(config, bottom=(1, 5, 3, 2)):
    """A made-up time on BOWL, which is 1 at the bottom."""
    return 1 + sum((math.log2(config[name]) - best) ** 2 for name, best in zip("ABCD", bottom, strict=True))


def is_pocl(device):
    """Say whether it is PoCL's, whose builds take about three times as long as those of Intel's runtime."""
    return device.platform == PLATFORMS["pocl"]


def problem_of(values):
    return Problem.parse(built_in_operations()[values["op"]], values)


def make_case(problem, seed):
    """For a problem whose answer does not follow the config."""
    return ExpectedOutputs(problem, seed).case({}, types.SimpleNamespace(buffers=problem.buffers))


def in_this_process(function, argv, cwd):
    """Run a program's main function as a subprocess would, without the seconds that its imports take."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with contextlib.chdir(cwd), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            with warnings.catch_warnings(), unittest.mock.patch.object(sys, "argv", argv):
                function()
        except SystemExit as exit:
            status = exit.code or 0
    return subprocess.CompletedProcess(argv, status, out.getvalue(), err.getvalue())


def cli(*arguments, status=0, cwd=".", **options):
    """Run a command. With any of subprocess's options, such as `env`, it gets a process of its own."""
    words = list(map(str, arguments))
    if options:
        done = subprocess.run([*TUNER, *words], capture_output=True, text=True, timeout=300, cwd=cwd, **options)
    else:
        done = in_this_process(main, ["tuner", *words], cwd)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def exec_url(agent, library=None):
    """Without a library, the agent finds the system's drivers."""
    return f"exec:{shlex.join(['env', f'TUNER_OPENCL_LIBRARY={library or str()}', str(agent)])}"


def placement(request, how):
    """Return the keywords of `tune_kernel` for a runtime such as "pocl", or "intel by agent"."""
    name, _, by_agent = how.partition(" by ")
    keywords = {"device": str(request.getfixturevalue(name))}
    if by_agent:
        keywords["at"] = exec_url(request.getfixturevalue("agent"), _embedded_library() if name == "intel" else None)
    return keywords


def query(folder, sql):
    with contextlib.closing(sqlite3.connect(folder / "results" / "trials.db", timeout=30)) as connection, connection:
        return connection.execute(sql).fetchall()


def searched(folder):
    return [config for (config,) in query(folder, "SELECT config FROM trials WHERE phase = 'search' ORDER BY id")]


def table_path(folder):
    (path,) = (folder / "results" / "tables").glob("*.json")
    return path


@contextlib.contextmanager
def started(folder, *arguments, **options):
    command = [*TUNER, "run", *map(str, arguments)]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    ) as run:
        try:
            yield run
        finally:
            run.kill()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def stored_so_far(folder):
    try:
        return searched(folder) if (folder / "results" / "trials.db").exists() else []
    except sqlite3.OperationalError:
        return []

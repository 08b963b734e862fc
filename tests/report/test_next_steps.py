"""The commands that a report and a run's last lines give, run as they are copied."""

import html
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import tuner
from tests.helpers import PYTHONPATH, ROOT, cli, query
from tests.onnx_helpers import model_of, node, values

CAMPAIGN = """
[budget]
trials = 2
patience = 1

[[problem]]
op = "gemm"
m = 24
n = 24
sweep.k = [24, 40]
"""
SCRIPT = """
import sys
import numpy as np
import tuner

source = "kernel void twice(global float *y, global const float *x) { y[get_global_id(0)] = 2 * x[get_global_id(0)]; }"
for size in (32768, 65536):
    x = np.linspace(-1, 1, size, dtype=np.float32)
    tuner.tune_kernel(
        source, "twice", [tuner.Out(x), x], expected=[2 * x], constants={"N": size}, sanitize=False, trials=1,
        space={"WG": [1, 2, 4]}, default={"WG": 1}, global_size=["N"], local_size=["WG"], dir=sys.argv[1],
    )
"""
# A layer's name with all that a shell or a glob treats specially, and one that such a glob would match.
ODD_NAME = '-it\'s a "b" $c [d]'
LOOKALIKE = '-it\'s a "b" $c d'


def commands_of(root):
    page = (root / "reports" / "index.html").read_text()
    return [html.unescape(each) for each in re.findall(r'<button data-copy="([^"]*)">Copy<', page)]


def trials_of(root):
    return list(tuner.Report(root).summary.sort_values("problem").trials)


def in_a_shell(command, cwd):
    environment = {**os.environ, "PYTHONPATH": PYTHONPATH}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
    done = subprocess.run(["sh", "-c", command], cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def follow(command, cwd, trials):
    """Run a `tuner run` command with fewer trials than it asks for. Of a flag that is given twice, the last counts."""
    program, *words = shlex.split(command)
    assert program == "tuner"
    return cli(*words, "--trials", trials, cwd=cwd)


def test_a_campaigns_command_searches_its_one_problem_on_past_the_files_own_budget(tmp_path):
    root = tmp_path / "my results"
    (tmp_path / "it's.toml").write_text(CAMPAIGN)
    done = cli("run", "it's.toml", "--trials", 1, "--dir", root.name, cwd=tmp_path)
    table, report, step, _ = done.stdout.splitlines()[-4:]
    assert (table[:6], report) == ("table:", "report: my results/reports/index.html")
    assert shlex.split(step) == [
        "next:",
        "tuner",
        "run",
        "it's.toml",
        *["--trials", "50", "--patience", "50"],
        "--dir",
        root.name,
    ]
    assert "weights prepared" not in done.stdout

    follow(next(each for each in commands_of(root) if "k=40" in each), root, trials=3)
    assert trials_of(root) == [1, 3]
    assert "matches no problem" in cli("run", "it's.toml", "--only", "conv*", cwd=tmp_path, status=2).stderr


@pytest.mark.full_only
def test_no_gain_is_figured_without_a_count_of_flops(tmp_path):
    done = cli("run", ROOT / "examples" / "t1" / "potential.json", "--trials", 2, "--no-sanitize", cwd=tmp_path)
    assert done.stdout.endswith("Without a count of FLOPs, the gain is not known.\n")

    page = (tmp_path / "reports" / "index.html").read_text()
    assert "gain not known" in page and "<small>at most</small>" not in page


@pytest.mark.full_only
def test_a_calls_command_runs_its_script_again_and_searches_only_that_call(tmp_path):
    root = tmp_path / "my results"
    (tmp_path / "it's mine.py").write_text(SCRIPT)
    in_a_shell(shlex.join(["python", "it's mine.py", root.name]), tmp_path)

    in_a_shell(next(each for each in commands_of(root) if "N=65536" in each), root)
    assert trials_of(root) == [1, 3]
    assert not any("N=65536" in each for each in commands_of(root))  # Its space has nothing left.


@pytest.mark.full_only
def test_a_scripts_credential_is_not_stored(tmp_path):
    (tmp_path / "tune.py").write_text(SCRIPT)
    in_a_shell("python tune.py . --token hunter2", tmp_path)
    assert "hunter2" not in str(query(tmp_path, "SELECT * FROM runs"))
    assert "Repeat the call with trials=50" in (tmp_path / "reports" / "index.html").read_text()


@pytest.mark.full_only
@pytest.mark.parametrize("whole", [[], ["--whole"]], ids=["layers", "whole"])
@pytest.mark.parametrize("rows", ["8", "2..8"])
def test_a_models_command_searches_one_problem_and_keeps_its_twin(tmp_path, whole, rows):
    nodes = [node("MatMul", "x u", "a"), node("MatMul", "a v", "b"), node("MatMul", "b w", "y")]
    nodes[0].name, nodes[2].name = ODD_NAME, LOOKALIKE
    weights = {"u": values(16, 16), "v": values(16, 16, seed=1), "w": values(16, 24)}
    onnx.save(model_of(nodes, {"x": ["rows", 16]}, weights), tmp_path / "my net's.onnx")
    cli("run", "my net's.onnx", "--dim", f"rows={rows}", "--trials", 1, *whole, cwd=tmp_path)
    before = trials_of(tmp_path)

    done = follow(next(each for each in commands_of(tmp_path) if "$c [" in each), tmp_path, trials=4)
    twins, other = trials_of(tmp_path)
    assert (twins > before[0], other) == (True, before[1])
    assert sorted(tuner.Report(tmp_path).summary.nodes) == [1, 2]
    assert whole or re.search("3 (ranged )?layers? ?", done.stdout)

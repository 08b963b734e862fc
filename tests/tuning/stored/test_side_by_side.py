"""`tuner compare` where the tables' device is at hand."""

import json
import shutil

import numpy as np

import tuner
from tests.helpers import cli, table_path

X = np.arange(64, dtype=np.float32)
# Its time follows STEPS so steeply that no busy machine can hide a change.
SOURCE = """kernel void copy(global float *y, global const float *x) {
  volatile float delay = 0;
  for (int step = 0; step < %s; step++) delay += 1;
  y[get_global_id(0)] = x[get_global_id(0)];
}"""
OPERATION = """
import dataclasses, tuner

@dataclasses.dataclass(frozen=True)
class Fields:
    n: int

def buffers(p):
    return [tuner.Buffer("x", "input", [p.n], "float32"), tuner.Buffer("y", "output", [p.n], "float32")]

def plan(p, config):
    return tuner.Plan(buffers(p), [tuner.Launch(%r, "copy", ["y", "x"], [p.n], [8], defines=config)])

copy = tuner.Operation(
    name="copy", fields=Fields, buffers=buffers, reference=lambda p, inputs: {"y": inputs["x"]},
    kernels=[tuner.Kernel(name="copy", space=lambda p: tuner.Space({"UNUSED": [1]}), plan=plan)],
)
"""


def tune_call(folder, steps, name):
    arguments = [tuner.Out(X), X]
    tuner.tune_kernel(
        SOURCE % "STEPS", "copy", arguments, space={"STEPS": [steps]}, expected=[X], global_size=64, dir=folder
    )
    return shutil.copy(table_path(folder), folder / name)


def misdate(path, factor):
    """Make a table look as if it had been timed at a far faster or slower moment."""
    table = json.loads(path.read_text())
    for entry in table["entries"]:
        entry |= {"median_ns": 1e6 * factor, "interval_ns": [1e6 * factor] * 2, "variation": 0}
    path.write_text(json.dumps(table))


def compared(folder, *flags, status):
    done = cli("compare", "old.json", "new.json", "--json", *flags, cwd=folder, status=status)
    (change,) = json.loads(done.stdout)
    return change["verdict"], change["basis"]


def test_an_unchanged_table_passes_whatever_the_moment(tmp_path):
    misdate(tune_call(tmp_path, 1, "old.json"), 1e-4)
    cli("verify", "old.json", "-o", "new.json", cwd=tmp_path)
    assert compared(tmp_path, status=0) == ("same", "same program")
    # Without the device, the variation that `verify` saw keeps the gate open.
    assert compared(tmp_path, "--stored", status=0) == ("undecided", "stored")


def test_another_config_is_timed_beside_the_old_one(tmp_path):
    misdate(tune_call(tmp_path, 1, "old.json"), 10)
    misdate(tune_call(tmp_path, 20000, "new.json"), 1)
    assert compared(tmp_path, "--stored", status=0) == ("faster", "stored")
    assert compared(tmp_path, status=1) == ("slower", "side by side")


def test_an_edited_source_is_timed_beside_the_stored_one(tmp_path):
    (tmp_path / "c.toml").write_text('kernels = ["ops.py"]\n[[problem]]\nop = "copy"\nn = 64\n')
    (tmp_path / "ops.py").write_text(OPERATION % (SOURCE % "UNUSED"))
    cli("run", "c.toml", cwd=tmp_path)
    misdate(shutil.copy(table_path(tmp_path), tmp_path / "old.json"), 1e4)

    (tmp_path / "ops.py").write_text(OPERATION % (SOURCE % "20000 * UNUSED"))
    cli("verify", "old.json", "-o", "new.json", cwd=tmp_path)
    assert compared(tmp_path, status=1) == ("slower", "side by side")

    shutil.rmtree(tmp_path / "results")
    done = cli("compare", "old.json", "new.json", "--kernels", "ops.py", cwd=tmp_path)
    assert "the old winner's program has changed, and no store has it" in done.stdout


def test_a_device_that_is_not_the_tables_is_refused(tmp_path):
    table = json.loads(tune_call(tmp_path, 1, "new.json").read_text())
    table["device"] |= {"name": "Other", "model": "Other"}
    (tmp_path / "old.json").write_text(json.dumps(table))
    assert "--stored" in cli("compare", "old.json", "new.json", "--device", "0", cwd=tmp_path, status=2).stderr

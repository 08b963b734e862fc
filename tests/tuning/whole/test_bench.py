"""`tuner bench`, and the check and the timing of a whole model behind it."""

import dataclasses
import json

import numpy as np
import onnx
import pytest

from tests.helpers import cli, exec_url
from tests.onnx_helpers import model_of, node, values
from tuner.core import Candidate, Launch, Outcome, Plan
from tuner.core.problem import BoundProblem
from tuner.model import ModelOptions
from tuner.model.runnable import RunnableModel
from tuner.runtime.machine.drivers import _embedded_library
from tuner.runtime.protocol.messages import GAPS
from tuner.tuning.whole import configured, departure
from tuner.tuning.whole.bench import bench_model, note_of_gaps
from tuner.tuning.whole.timing import time_finalists

SPOILER = """
kernel void spoil(global float *y, global float *nothing) { volatile global float *v = y; %s; }
"""
QUICKLY = {"allowance_s": 0.01}


def save_model(folder, scale=1.0):
    """Three steps, named after their nodes. The last two have the same problem."""
    nodes = [node("MatMul", "x a", "first"), node("MatMul", "first b", "second"), node("MatMul", "second c", "third")]
    weights = {"a": values(8, 16), "b": scale * values(16, 16), "c": values(16, 16, seed=1) / scale}
    onnx.save(model_of(nodes, {"x": ["batch", 8]}, weights), folder / "net.onnx")
    return folder / "net.onnx"


def save_joined_model(folder):
    """Two steps, each of which writes a half of the output's rows."""
    nodes = [node("MatMul", "x a", "left"), node("MatMul", "x b", "right"), node("Concat", "left right", "y", axis=1)]
    weights = {"a": values(8, 16), "b": values(8, 16, seed=1)}
    onnx.save(model_of(nodes, {"x": ["batch", 8]}, weights), folder / "net.onnx")
    return folder / "net.onnx"


def read(path, **options):
    return RunnableModel.read(path, ModelOptions(dims={"batch": 4}, **options))


def plant(monkeypatch, name, statement):
    """Follow one step's launches by another, which does a statement to its output `v`."""
    choose = configured.choose_configs

    def choose_with_fault(steps, device, table):
        choices = choose(steps, device, table)
        (place,) = [place for place, step in enumerate(steps) if step.name == name]
        plan = choices[place].plan
        spoiler = Launch(SPOILER % statement, "spoil", [*steps[place].writes, None], [1], [1])
        choices[place] = choices[place]._replace(plan=Plan(plan.buffers, [*plan.launches, spoiler]))
        return choices

    monkeypatch.setattr(configured, "choose_configs", choose_with_fault)


def test_a_right_model_is_checked_and_timed(tmp_path, quick_runner):
    bench = bench_model(read(save_model(tmp_path)), quick_runner, **QUICKLY)

    assert bench.fault is None
    assert bench.error < 1e-5
    assert [each.step.name for each in bench.steps] == ["first", "second", "third"]
    assert sum(each.launches for each in bench.steps) == bench.launches
    steps_ns = sum(each.default_ns for each in bench.steps)
    assert sum(each.share for each in bench.steps) == pytest.approx(steps_ns / (steps_ns + (bench.gaps_ns or 0)))
    assert bench.tuned is None
    for latency in (bench.default, bench.onnxruntime):
        assert 0 < latency.interval_ns[0] <= latency.median_ns <= latency.interval_ns[1]


def test_a_change_in_the_gaps_alone_is_put_down_to_the_host():
    def run(steps_ns, gaps_ns):
        return Outcome("ok", (steps_ns + gaps_ns,), stages_ns={"0": steps_ns, GAPS: gaps_ns})

    assert "496 µs by default and 498 µs tuned" in note_of_gaps(run(496e3, 100e3), run(498e3, 325e3))
    assert not note_of_gaps(run(496e3, 100e3), run(400e3, 110e3))
    assert not note_of_gaps(run(496e3, 100e3), run(496e3, 110e3))


def test_a_wrong_step_is_named_and_exits_with_1(tmp_path, monkeypatch):
    plant(monkeypatch, "second", "v[5] += 0.5f")
    done = cli("bench", save_model(tmp_path), "--dim", "batch=4", "--device", "intel", "--json", status=1)

    found = json.loads(done.stdout)
    assert (found["fault"]["step"], found["fault"]["status"]) == ("second", "wrong")
    assert found["error"] > 1e-3
    assert found["default"] is None
    assert "error: the step second fails (wrong)" in done.stderr


def test_a_wrong_step_is_named_even_where_the_outputs_hide_it(tmp_path, quick_runner, monkeypatch):
    nodes = [node("MatMul", "x a", "first"), node("MatMul", "first b", "second")]
    weights = {"a": values(8, 16), "b": values(16, 16) * (np.arange(16) != 5)[:, None]}
    onnx.save(model_of(nodes, {"x": ["batch", 8]}, weights), tmp_path / "net.onnx")
    plant(monkeypatch, "first", "v[5] += 0.5f")
    bench = bench_model(read(tmp_path / "net.onnx"), quick_runner, **QUICKLY)

    assert bench.outputs[0].is_right
    assert bench.fault.step.name == "first"


@pytest.mark.parametrize(
    ("statement", "message"), [("v[3] += 0.5f", "outside its slice"), ("v[19] += 0.5f", "expected")]
)
def test_a_step_that_writes_a_slice_answers_for_the_whole_tensor(
    tmp_path, quick_runner, monkeypatch, statement, message
):
    plant(monkeypatch, "right", statement)
    fault = bench_model(read(save_joined_model(tmp_path)), quick_runner, **QUICKLY).fault

    assert (fault.status, fault.step.name) == ("wrong", "right")
    assert message in fault.message


@pytest.mark.parametrize(
    ("statement", "status"),
    [("v[-1] = 1", "out_of_bounds"), ("nothing[0] = 1", "crashed"), ("while (v[0] != 12345) {}", "timeout")],
)
def test_a_step_that_does_not_end_well_is_named(tmp_path, monkeypatch, full, statement, status):
    if status != "out_of_bounds" and not full:
        pytest.skip("it restarts the worker several times; run with --full")
    plant(monkeypatch, "second", statement)
    done = cli("bench", save_model(tmp_path), "--dim", "batch=4", "--device", "intel", "--timeout", "2s", status=1)
    assert f"error: the step second fails ({status})" in done.stderr


def with_reads(model, name, **reads):
    """Return a model in which one step reads other tensors, as after a fault in the lowering."""
    steps = [
        dataclasses.replace(step, reads={**step.reads, **reads}) if step.name == name else step
        for step in model.steps.steps
    ]
    return dataclasses.replace(model, steps=dataclasses.replace(model.steps, steps=steps))


@pytest.mark.parametrize(("name", "lender"), [("second", 2), ("third", 1)])
def test_right_steps_that_are_not_the_model_are_wrong(tmp_path, quick_runner, monkeypatch, name, lender):
    monkeypatch.setattr(departure, "_BATCH_ELEMENTS", 100)
    model = read(save_model(tmp_path))
    mislowered = with_reads(model, name, b=model.steps.steps[lender].reads["b"])

    fault = bench_model(mislowered, quick_runner, **QUICKLY).fault
    assert (fault.status, fault.step.name) == ("wrong", name)
    assert "the output third has an error of" in fault.message
    assert f"first leaves ONNX Runtime at the step {name}" in fault.message


@pytest.mark.parametrize("name", ["left", "right"])
def test_a_model_leaves_onnx_runtime_at_a_slice_and_not_at_its_unwritten_neighbour(tmp_path, quick_runner, name):
    model = read(save_joined_model(tmp_path))
    (other,) = [step for step in model.steps.steps if step.name != name]
    mislowered = with_reads(model, name, b=other.reads["b"])
    assert bench_model(mislowered, quick_runner, **QUICKLY).fault.step.name == name


def test_neither_a_layout_nor_a_mask_is_taken_for_leaving_onnx_runtime(tmp_path, quick_runner):
    nodes = [
        node("Conv", "x w", "image"),
        node("Add", "image mask", "masked"),
        node("Softmax", "masked", "shares", axis=1),
        node("Mul", "shares gain", "scaled"),
        node("Conv", "scaled w", "y"),
    ]
    mask = np.float32([0, -3.4e38, 0, 0]).reshape(4, 1, 1)
    weights = {"w": values(4, 4, 1, 1), "mask": mask, "gain": values(4, 3, 5)}
    onnx.save(model_of(nodes, {"x": ["batch", 4, 3, 5]}, weights, opset=17), tmp_path / "net.onnx")
    model = read(tmp_path / "net.onnx", dtype="float16")

    (scaled,) = [step for step in model.steps.steps if step.name == "scaled"]
    ((buffer, gain),) = [each for each in scaled.reads.items() if each[1].values is not None]
    mislowered = with_reads(model, "scaled", **{buffer: dataclasses.replace(gain, values=-gain.values)})
    assert bench_model(mislowered, quick_runner, **QUICKLY).fault.step.name == "scaled"


def test_the_step_that_overflows_float16_is_named(tmp_path, quick_runner):
    bench = bench_model(read(save_model(tmp_path, scale=3e4), dtype="float16"), quick_runner, **QUICKLY)

    assert (bench.fault.status, bench.fault.step.name) == ("overflow", "second")
    assert json.loads(json.dumps(bench.as_json(), allow_nan=False))["error"] is None


def test_finalists_are_timed_inside_the_model(tmp_path, quick_runner):
    model = read(save_model(tmp_path))
    problem = model.steps.steps[1].problem
    default = BoundProblem(problem, quick_runner.device).default
    kernel = problem.kernels(quick_runner.device)[default.kernel]
    others = ({**default.config, name: 2 * value} for name, value in default.config.items())
    rival = next(config for config in others if config != default.config and kernel.fits(config))
    finalists = [default, Candidate(default.kernel, rival)]

    outcomes = time_finalists(model, quick_runner, None, {problem: finalists}, **QUICKLY)[problem]
    assert list(outcomes) == finalists
    assert all(len(outcome.samples_ns) >= 3 and outcome.median_ns > 0 for outcome in outcomes.values())


def test_a_table_is_timed_beside_the_defaults_through_the_agent(tmp_path, agent):
    path = save_model(tmp_path)
    flags = ["--dim", "batch=4", "--at", exec_url(agent, _embedded_library())]
    cli("run", path, *flags, "--trials", 1, "--top", 1, "--dir", tmp_path)
    found = json.loads(cli("bench", path, *flags, "--table", tmp_path / "results" / "tables", "--json").stdout)

    assert found["error"] < 1e-5
    assert found["steps"][1]["how"] == "exact"
    assert all(step["default_ns"] > 0 and step["tuned_ns"] > 0 for step in found["steps"])
    for name in ("default", "tuned", "onnxruntime"):
        assert found[name]["interval_ns"][0] <= found[name]["median_ns"] <= found[name]["interval_ns"][1]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([], "give --dim batch=N"),
        (["--shape", "z=4x8"], "unknown input 'z'"),
        (["--shape", "x=4x9"], "a fixed size cannot change"),
        (["--input", "x=absent.npy"], "cannot be read"),
        (["--dim", "batch=4", "--dtype", "float8"], "unknown dtype"),
        (["--dim", "batch=4", "--table", "absent.json"], "absent.json"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, flags, complaint):
    done = cli("bench", save_model(tmp_path), *flags, status=2, cwd=tmp_path)
    assert complaint in done.stderr
    assert "building" not in done.stderr

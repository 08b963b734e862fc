"""Kernels, values and mistakes that could give a wrong verdict, a wrong winner or a message with no cause."""

import enum
import json
import warnings

import numpy as np
import pytest

import tuner
from tests.helpers import BUSY_MACHINE, cli, query, searched
from tuner.runtime.processes.worker_process import Worker

UPDATE = """kernel void k(global float *w, const global float *g) {
  const int i = get_global_id(0);
  if (PART && i % PART == 0) w[i] -= 1e-4f * g[i];
}"""
W, G = np.random.default_rng(0).uniform(-1, 1, (2, 256)).astype(np.float32)


@pytest.fixture
def tune(tmp_path):
    def call(body, space, args=None, head="", **options):
        source = f"{head}\nkernel void k(global float *y, const global float *x) {{ int i = get_global_id(0); {body} }}"
        usual = {"expected": [W], "global_size": len(W), "sampler": "exhaustive", "dir": tmp_path}
        return tuner.tune_kernel(source, "k", args or [tuner.Out(W), W], space=space, **{**usual, **options})

    return call


def update(folder, size=256, **options):
    w, g = np.resize(W, size), np.resize(G, size)
    usual = {"space": {"PART": [0, 16, 1]}, "global_size": size, "sampler": "exhaustive", "dir": folder}
    return tuner.tune_kernel(UPDATE, "k", [tuner.InOut(w), g], expected=[w - 1e-4 * g], **usual, **options)


@pytest.mark.parametrize("size", [256, 1 << 19])
def test_a_config_that_skips_a_small_update_is_wrong(tmp_path, size):
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", BUSY_MACHINE)
        result = update(tmp_path, size)
    assert (list(result.trials.status), result.best.config) == (["wrong", "wrong", "ok"], {"PART": 1})
    assert "now      wrong" in cli("retry", 2, "--dir", tmp_path, status=1).stdout


def test_a_tolerance_or_a_function_that_cannot_see_the_work_is_named(tmp_path, tune):
    with pytest.warns(UserWarning, match=r"args\[0\] would pass a kernel that does nothing; give rtol and atol"):
        update(tmp_path, atol=1e-3, trials=1)
    with pytest.raises(tuner.InputError, match="a kernel that does nothing would pass"):
        tune("", {}, [tuner.InOut(W), G], expected=None, check=lambda outputs, _: np.allclose(outputs[0], W, atol=1))


@pytest.mark.parametrize(
    "head", ["#define U 1", "#undef U\n # define U (1)", "#ifndef kernel_tuner\n#define U 1\n#endif"]
)
def test_a_source_that_defines_a_tuned_parameter_is_refused(tune, head):
    with pytest.raises(tuner.InputError, match="its own #define U"):
        tune("y[i] = x[i] + 0 * U;", {"U": [1, 16]}, head=head)


def test_a_guarded_default_or_a_clamp_is_no_redefinition(tune):
    head = "#ifndef U\n#define U 1\n#endif\n#if U > 8\n#undef U\n#define U 8\n#endif\n// #define U 2\n#define UU 1"
    assert list(tune("y[i] = x[i] + 0 * U;", {"U": [1, 16]}, head=head).trials.status) == ["ok", "ok"]


def test_one_in_out_passed_twice_is_one_buffer(tune):
    both, body = tuner.InOut(W), "y[i] += 1; y[i] += x[i];"
    for expected in ([2 * W + 2], [2 * W + 2] * 2):
        assert list(tune(body, {}, [both, both], expected=expected).trials.status) == ["ok"]
    with pytest.raises(tuner.InputError, match="one InOut that is passed twice"):
        tune(body, {}, [both, both], expected=[2 * W + 1, W])


@pytest.mark.parametrize("sampler", ["gp", "tpe", "exhaustive"])
def test_equal_values_that_give_different_source_are_different_configs(tune, tmp_path, sampler):
    def statuses(values):
        trials = tune("y[i] = x[i] * (S / 2) * 2;", {"S": values}, sampler=sampler).trials
        return {repr(value): status for value, status in zip(trials.S.tolist(), trials.status, strict=True)}

    assert statuses([1]) == {"1": "wrong"}
    assert statuses([1.0]) == {"1.0": "ok"}
    assert statuses([1, 1.0, True, 0.0, -0.0]) == {"1": "wrong", "1.0": "ok", "0.0": "wrong", "-0.0": "wrong"}
    assert len(searched(tmp_path)) == 4
    assert json.dumps(tuner.Report(tmp_path).summary.config[1]) == json.dumps('{"S": 1.0}')
    cli("export", "optuna", "-o", "studies.db", cwd=tmp_path)


def test_macros_that_could_not_reach_a_worker_are_converted(tune):
    kind = enum.IntEnum("Kind", "ONE")

    def twice(config):
        return 2 * config["A"]

    defines = {"TWICE": twice, "THRICE": lambda config: 3 * config["A"], "ONE": kind.ONE}
    assert (
        list(tune("y[i] = x[i] * ONE * (THRICE - TWICE) / A;", {"A": [1, 2]}, defines=defines).trials.status)
        == ["ok"] * 2
    )


STRUCT = np.dtype([("tag", np.uint8), ("value", np.float32)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"defines": {"X": object()}}, "the macro X: cannot use"),
        ({"defines": {"X": np.float32}}, "the macro X: cannot use"),
        ({"defines": {"A": 1}}, "A is a tuned parameter"),
        ({"defines": lambda config: ["X"]}, "must return a dict"),
        ({"options": lambda config: 5}, "options: give text"),
        ({"include_dirs": 5}, "include_dirs: give text"),
        ({"rules": [lambda A, B: A > B]}, "rule 1 .*missing 1 required.*one dict"),
        ({"rules": [lambda A: A > 1]}, "rule 1 .*one dict"),
        ({"global_size": lambda A, B: [A]}, "test_false_verdicts.py, line .*one dict"),
        ({"expected": lambda: [W]}, "one dict"),
        ({"sizes": {"x": 4}}, "^k: x: this size or parameter is a macro"),
        ({"sizes": {"i": 4, "N": 2}}, "^k: i: this size or parameter is a macro"),
    ],
    ids=range(12),
)
def test_each_message_names_its_cause(tune, tmp_path, options, message):
    with pytest.raises(tuner.InputError, match=message):
        tune("y[i] = x[i] + 0 * A;", {"A": [1, 2]}, **options)
    assert not (tmp_path / "results" / "trials.db").exists() or not searched(tmp_path)


def test_a_packed_struct_array_is_named(tmp_path, device):
    source = """typedef struct { uchar tag; float value; } item;
    kernel void k(global float *y, const global item *x) { y[get_global_id(0)] = x[get_global_id(0)].value; }"""

    def tune(dtype):
        items = np.zeros(len(W), dtype)
        items["value"] = W
        options = {"space": {}, "global_size": len(W), "dir": tmp_path, "device": str(device)}
        return tuner.tune_kernel(source, "k", [tuner.Out(W), items], expected=[W], **options)

    with pytest.raises(tuner.InputError, match=r"of 8 bytes, and the array's struct has 5.*align=True"):
        tune(STRUCT)
    assert tune(np.dtype(STRUCT.descr, align=True)).best.error == 0


def test_a_fault_of_ours_is_no_configs_verdict(tune, tmp_path, monkeypatch):
    call = Worker.call
    monkeypatch.setattr(
        Worker, "call", lambda self, name, *given: call(self, name, *given[: None if name != "sample" else 0])
    )
    with pytest.raises(tuner.TunerError, match="fault in opencl-tuner"):
        tune("y[i] = x[i];", {})
    assert query(tmp_path, "SELECT * FROM trials") == []


@pytest.mark.parametrize("sampler", ["gp", "exhaustive"])
@pytest.mark.full_only(sampler=["exhaustive"])
def test_an_error_that_every_config_has_ends_the_search_early(tune, sampler):
    space = {"A": range(5), "B": range(5), "C": range(8)}
    with pytest.warns(UserWarning, match="stopped early, since every config fails alike.*expected"):
        result = tune("y[i] = x[i] + A * B * C )", space, sampler=sampler, trials=200)
    assert 5 <= len(result.trials) <= 16


def test_an_error_that_only_some_configs_have_does_not(tune):
    head = "#if A != 3\nbroken\n#endif"
    result = tune("y[i] = x[i] + 0 * B;", {"A": range(5), "B": range(6)}, head=head, trials=14)
    assert result.best.config["A"] == 3


def test_a_slower_entry_after_a_value_is_removed_is_named(tune):
    body = "y[i] = x[i]; volatile float delay = 0; for (int step = 0; step < STEPS; step++) delay += 1;"
    tune(body, {"STEPS": [0, 20000]})
    with pytest.warns(UserWarning, match="is replaced by one of .*STEPS=0 is no longer in the space"):
        tune(body, {"STEPS": [20000]})

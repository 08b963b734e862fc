"""Activations as text, as numpy and as OpenCL, and fused layers through `ops` and tables."""

import math
import warnings

import numpy as np
import pyopencl.array
import pytest

from tests.helpers import make_case, problem_of
from tests.kernels.problems import ACTIVATIONS
from tuner import InputError, ops
from tuner.kernels.common.activation import activate
from tuner.lookup import Table, TableWarning, spell_activation

X = np.linspace(-9, 9, 73)
GEMM = {"op": "gemm", "m": 32, "n": 16, "k": 300}
DEFINITIONS = {
    "relu": lambda x: max(x, 0),
    "relu6": lambda x: min(max(x, 0), 6),
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "silu": lambda x: x / (1 + math.exp(-x)),
    "tanh": math.tanh,
    "hard_swish": lambda x: x * min(max(x + 3, 0), 6) / 6,
    "gelu": lambda x: x / 2 * (1 + math.erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "2 - (x - 1) / (3 / (x ** 2 + 1)) - -x": lambda x: 2 - (x - 1) / (3 / (x**2 + 1)) + x,
    "(-x) ** 3 - min(abs(x), exp(x - 1) * 2)": lambda x: -(x**3) - min(abs(x), math.exp(x - 1) * 2),
}


@pytest.mark.parametrize("text", DEFINITIONS)
def test_numpy_and_opencl_compute_the_definition(text):
    want = list(map(DEFINITIONS[text], X))
    np.testing.assert_allclose(activate(spell_activation(text), X), want, atol=1e-6)
    got = ops.gemm(np.float32([[1]]), np.float32([[*X, np.nan]]), activation=text)[0]
    np.testing.assert_allclose(got, [*want, np.nan], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("spellings", "standard"),
    [
        (["ReLU", "max(0,x)", "relu(x)", " max( (x), 0.0 ) "], "relu"),
        (["x", "None", None, "+x"], "none"),
        (["x * (1 / (1 + exp(-x)))", "sigmoid(x) · x"], "silu"),
        (["max(x, 0.1*x)", "max(x * 1e-1, x)", "max(x,0.10000000149*x)"], "max(x, 0.1 * x)"),
        (["2*max(x+1,0)", "relu(1 + x) * (1 + 1)"], "2 * relu(x + 1)"),
    ],
)
def test_spellings_of_one_tree_are_one_problem(spellings, standard):
    assert {problem_of({**GEMM, "activation": text}).fields.activation for text in spellings} == {standard}
    assert spell_activation(standard) == standard


@pytest.mark.parametrize(
    "text",
    [
        *("x); } kernel void evil() { (x", "x\n#include </etc/passwd>", "__import__('os').system('true')", "x.real"),
        *("x /* */", "y", "relu(x, 1)", "max(x, b=1)", "1", "", "x / 0", "x * 1e39", "x ** 99", "x if x else 0", "x\0"),
        *("(" * 199 + "x" + ")" * 198, "x+" * 300 + "x", "'x'", "x * True", 5, ["relu"], "x * " + "9" * 390),
    ],
    ids=range(22),
)
def test_a_hostile_or_mistaken_text_is_refused(text):
    with pytest.raises(InputError, match=r"^gemm: activation: (cannot use|give)"):
        problem_of({**GEMM, "activation": text})


def test_deep_nesting_stays_small():
    problem = problem_of({**GEMM, "activation": "gelu(" * 60 + "x" + ")" * 60})
    assert len(problem.fields.epilogue_macros["ACTIVATION"]) < 20_000


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_trials_inputs_show_a_lost_term_bias_residual_or_activation(activation, dtype):
    problem = problem_of({**GEMM, "activation": activation, "bias": True, "residual": True, "dtype": dtype})
    case = make_case(problem, seed=0)

    def is_right(fields=problem.fields, **changes):
        (got,) = problem.operation.reference(fields, {**case.inputs, **changes}).values()
        return case.answer.judge({"c": got.astype(dtype)}).complaint is None

    assert is_right()
    assert not is_right(a=case.inputs["a"] * (np.arange(300) > 0))
    assert not any(is_right(**{name: 0 * case.inputs[name]}) for name in ("bias", "residual"))
    assert is_right(problem_of({**problem.as_dict(), "activation": "none"}).fields) is (activation == "none")


def test_a_prepared_layer_takes_a_new_residual_at_each_call(device):
    sizes = {"height": 6, "width": 5, "channels": 4, "out_channels": 8, "filter": 3, "bias": True}
    case = make_case(problem_of({"op": "conv2d", **sizes, "activation": "silu", "residual": True}), seed=0)
    (x, w, bias, skip), reference = case.inputs.values(), case.answer.references["y"]
    layer = ops.prepare(ops.conv2d, x.shape, w, bias, activation="silu", residual=skip.shape, device=str(device))
    assert reference.judge(layer(x, residual=-skip)).complaint
    on_device, out = (pyopencl.array.to_device(ops.get_queue(str(device)), skip) for _ in range(2))
    assert reference.judge(layer(x, residual=on_device, out=out).get()).complaint is None
    assert reference.judge(ops.conv2d(x, w, bias, activation="silu", residual=skip)).complaint is None
    for given, message in (({}, "prepared with a residual"), ({"residual": out, "out": out}, "shares no memory")):
        with pytest.raises(InputError, match=message):
            layer(x, **given)


def table_of(*problems):
    entries = [
        {"problem": problem_of({**GEMM, **values}).as_dict(), "kernel": "blocked", "config": {}, "median_ns": number}
        for number, values in enumerate(problems)
    ]
    return Table({"format": "tuner-table", "version": 1, "device": {}, "entries": entries})


def test_old_entries_mean_none_and_the_bare_layer_stands_in():
    table = table_of({}, {"m": 64, "bias": True, "activation": "relu"}, {"m": 128, "residual": True})
    assert "activation" not in table.entries[0]["problem"]

    def found(**fields):
        match = table.lookup("gemm", **{"m": 32, "n": 16, "k": 300, **fields})
        return match.entry["median_ns"], match.how

    assert found() == found(activation="none", residual=False) == (0, "exact")
    assert found(m=64, bias=True, activation="max(0, x)") == (1, "exact")
    assert found(bias=True, activation="relu") == found(m=64) == found(bias=True) == (0, "nearest")
    assert (found(m=60, bias=True, activation="relu"), found(m=100, residual="true")) == (
        (1, "nearest"),
        (2, "nearest"),
    )
    assert table_of({"activation": "relu"}).lookup("gemm", m=32, n=16, k=300) is None


def test_ops_warns_once_for_each_problem_that_runs_the_default():
    table = table_of({"dtype": "float16"})
    with warnings.catch_warnings(record=True, action="always") as caught:
        for rows in (2, 2, 3):
            ops.gemm(np.ones((rows, 2), np.float32), np.ones((2, 2), np.float32), table=table)
    assert [(each.category, "running the default" in str(each.message)) for each in caught] == [
        (TableWarning, True)
    ] * 2

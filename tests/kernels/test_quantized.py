"""8-bit layers on data that trials do not draw: extreme zero points, ties, saturation, and sums near int32's limit."""

import dataclasses
import re
import subprocess
import warnings

import numpy as np
import onnx
import pytest

import tuner
from tests.helpers import PAPER_GPU, make_case, problem_of
from tests.kernels.test_matrix import UNITS, has_room
from tuner import InputError, ops
from tuner.checking.accuracy import Reference, poison_of
from tuner.checking.case import Case, OutputCheck
from tuner.core import Tolerance, first_default
from tuner.core.device import DOT_PRODUCTS
from tuner.core.plan import program_text

CONV = {"op": "qconv2d", "height": 5, "width": 6, "channels": 16, "out_channels": 16, "filter": 3, "pad": [2, 1, 1, 4]}


def require_exact(runner, problem, *changes):
    """Run every kernel's default on the usual inputs with each set of changes. No element may be off at all."""
    usual, output = make_case(problem, seed=0).inputs, problem.buffers[-1]
    device = dataclasses.replace(runner.device, features=(*runner.device.features, *UNITS))
    plans = [kernel.plan(first_default([kernel]).config) for kernel in problem.kernels(device).values()]
    for changed in changes:
        inputs = {name: np.full_like(each, changed.get(name, each)) for name, each in usual.items()}
        expected = problem.operation.reference(problem.fields, inputs)[output.name].astype(output.dtype)
        case = Case(inputs, OutputCheck({output.name: Reference(output.name, expected, Tolerance(max_error=0))}))
        for plan in (plan for plan in plans if has_room(plan, device)):
            outcome = runner.run(plan, case, None)
            assert outcome.ok, f"{changed}, {plan.launches[-1].defines}: {outcome.evidence}"
        yield expected


@pytest.mark.parametrize("groups", [1, 16])
@pytest.mark.parametrize(("dtype", "weight_dtype"), [("int8", "uint8"), ("uint8", "int8")])
@pytest.mark.full_only(groups=[1])
def test_extreme_zero_points_pad_and_saturate(quick_runner, groups, dtype, weight_dtype):
    problem = problem_of(CONV | {"groups": groups, "dtype": dtype, "weight_dtype": weight_dtype})
    x, w = np.iinfo(dtype), np.iinfo(weight_dtype)
    scales = {
        "x_scale": 1,
        "w_scale": 1,
        "y_scale": 2**13 // groups,
        "w_zero": [w.min, w.max] * 8,
        "y_zero": x.max - 99,
    }
    for y in require_exact(quick_runner, problem, {**scales, "x_zero": x.min}, {**scales, "x_zero": x.max}):
        assert (y.min(), y.max()) == (x.min, x.max)
        assert len(np.unique(y)) > 20


def test_ties_round_to_even_before_the_zero_point_is_added(quick_runner):
    a = np.zeros((1, 8, 16))
    a[0, :, 0] = [-5, -3, -1, 1, 3, 5, 7, 2]
    halves = {"a": a, "b": 1, "a_zero": 0, "b_zero": 0, "a_scale": 0.25, "b_scale": 0.5, "y_scale": 0.25, "y_zero": 1}
    (y,) = require_exact(quick_runner, problem_of({"op": "qgemm", "m": 8, "n": 8, "k": 16}), halves)
    assert y[0, :, 0].tolist() == [-1, -1, 1, 1, 3, 3, 5, 2]


@pytest.mark.full_only
def test_sums_reach_the_limits_of_int32(quick_runner):
    problem = problem_of({"op": "qgemm", "m": 2, "n": 8, "k": 33024, "bias": True, "out_dtype": "float32"})
    ends, total = np.array([-128, 127] * 4), 33024 * 255 * 255
    given = {"a": 127, "a_zero": -128, "b": ends, "b_zero": ~ends, "a_scale": 1, "b_scale": 1}
    near, cancelled = require_exact(
        quick_runner, problem, {**given, "bias": 98047 * np.sign(ends)}, {**given, "bias": 3 - total * np.sign(ends)}
    )
    assert near[0, 0, :2].tolist() == [-(2.0**31), 2.0**31]
    assert (cancelled == 3).all()


@pytest.mark.parametrize("activation", ["none", "relu6", "sigmoid"])
@pytest.mark.parametrize("k", [9, 4608])
def test_a_trial_fills_the_range_and_fails_a_dropped_term_or_another_rounding(activation, k):
    problem = problem_of({"op": "qgemm", "m": 64, "n": 64, "k": k, "activation": activation})
    case = make_case(problem, seed=0)
    reference = case.answer.references["c"]
    assert np.ptp(reference.expected.astype(int)) > 200
    assert np.isin(reference.expected, (-128, 127)).mean() < 0.05
    dropped = {**case.inputs, "a": np.where(np.arange(k) == 0, case.inputs["a_zero"], case.inputs["a"])}
    assert reference.judge(problem.operation.reference(problem.fields, dropped)["c"].astype(np.int8)).complaint
    for count, step, passes in ((8, 1, True), (9, 1, False), (1, 2, False)):
        got = reference.expected.copy().reshape(-1)
        got[:count] -= np.where(got[:count] > 0, step, -step).astype(np.int8)
        assert (reference.judge(got).complaint is None) == passes


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_no_poison_is_within_one_of_what_is_expected(dtype):
    values = np.arange(256).astype(dtype)
    assert np.abs(poison_of(values).astype(int) - values).min() > 1


@pytest.mark.parametrize("feature", ["dot_arm", "dot_qcom", "dp4a"])
def test_the_dot_products_of_other_hardware_compile(program, feature):
    kernel = problem_of(CONV).kernels(dataclasses.replace(PAPER_GPU, features=DOT_PRODUCTS))[feature]
    text = "uint qcom_udot8_acc(uint, uint, uint);\n" + program_text(
        kernel.plan(first_default([kernel]).config).launches[-1]
    )
    target = "nvptx64-nvidia-nvcl" if feature == "dp4a" else "spir64"
    flags = f"-target {target} -x cl -cl-std=CL1.2 -cl-no-stdinc -include opencl-c.h -Dasm=__asm__ -S -emit-llvm -o - -"
    command = [program("clang", "clang-14"), *flags.split(), "-Dcl_arm_integer_dot_product_int8=1"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert re.search({"dot_arm": "call.*arm_dot", "dot_qcom": "call.*qcom_udot8"}.get(feature, feature), done.stdout), (
        done.stderr
    )


def test_onnxs_node_tests_pass():
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case import node
        from onnx.backend.test.case.node import convinteger, matmulinteger, qlinearconv, qlinearmatmul  # noqa: F401
    cases = [case for case in node._NodeTestCases if re.search("qlinear(conv|matmul)|(conv|matmul)integer", case.name)]
    assert len(cases) >= 6
    for case in cases:
        (inputs, (expected,)), (only,) = case.data_sets[0], case.model.graph.node
        if only.op_type.endswith("Integer"):
            x, w, x_zero, w_zero = [*inputs, None, None][:4]
            inputs = [x, 1, x_zero, w, 1, w_zero, None, None]
        pads = next((onnx.helper.get_attribute_value(each) for each in only.attribute if each.name == "pads"), 0)
        got = ops.qconv2d(*inputs, pad=pads, layout="nchw") if "Conv" in only.op_type else ops.qgemm(*inputs)
        np.testing.assert_array_equal(got, expected, case.name)


def test_a_float_bias_is_added_after_the_scaling_and_before_the_activation():
    a, b, bias = np.uint8([[3, 5]]), np.int8([[1, 2], [-1, 4]]), np.float32([0.25, 0.25])
    got = ops.qgemm(a, 0.5, 1, b, 1, 0, None, None, float_bias=bias, activation="relu")
    assert got.tolist() == [[0, 10.25]]
    with pytest.raises(tuner.InputError, match="float_bias: only a float32 output"):
        ops.qgemm(a, 0.5, 1, b, 1, 0, 1, 0, float_bias=bias)


def test_a_tuned_layer_reaches_tables_and_prepared_calls(tmp_path):
    (result,) = tuner.tune([CONV | {"dtype": "u8", "activation": "relu"}], trials=2, dir=tmp_path)
    sizes = {name: value for name, value in CONV.items() if name != "op"}
    assert result.table.lookup("qconv2d", **sizes, dtype="uint8", activation="max(x, 0)").how == "exact"
    assert result.table.lookup("qconv2d", **sizes, activation="relu") is None
    assert result.table.lookup("qconv2d", **sizes | {"height": 9}, dtype="uint8", activation="relu").how == "nearest"
    case = make_case(problem_of(result.table.entries[0]["problem"]), seed=3)
    x, *others = (
        case.inputs[name] for name in ["x", "x_scale", "x_zero", "w", "w_scale", "w_zero", "y_scale", "y_zero"]
    )
    layer = ops.prepare(ops.qconv2d, x.shape, *others, pad=CONV["pad"], activation="relu", table=result.table)
    assert case.answer.judge({"y": layer(x)}).complaint is None


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (0, np.ones((2, 4), np.float32), "a must be int8 or uint8, not float32"),
        (2, 200, "a_zero: give whole numbers that fit int8"),
        (2, np.uint8(3), "a_zero is uint8, and must be int8"),
        (4, [1, 2], "b_scale: give one number, or one for each of the 3 output channels"),
        (1, np.nan, "a_scale: give finite numbers"),
        (6, 0, "y_scale must be above 0"),
        (6, None, "y_zero needs a y_scale"),
        (8, [0.5] * 3, "bias: give whole numbers"),
    ],
)
def test_bad_quantization_is_refused(place, value, message):
    arguments = [np.ones((2, 4), np.int8), 1, 0, np.ones((4, 3), np.int8), 1, 0, 1, 5, None]
    arguments[place] = value
    with pytest.raises(InputError, match=message):
        ops.qgemm(*arguments)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "relu6", "clip(x, -1, 1)", "clip(x, -1, 9)"])
def test_no_common_output_of_a_trial_is_a_tie(activation):
    shape = {"batch": 2, "height": 9, "width": 9, "channels": 8, "out_channels": 32, "filter": 1, "pad": 1}
    problem = problem_of({"op": "qconv2d", **shape, "activation": activation})
    for seed in range(5):
        case = make_case(problem, seed=seed)
        for factor in (1 - 1e-6, 1 + 1e-6):
            nudged = problem.operation.reference(
                problem.fields, case.inputs | {"y_scale": case.inputs["y_scale"] * factor}
            )
            assert case.answer.references["y"].judge(nudged["y"].astype("int8")).complaint is None

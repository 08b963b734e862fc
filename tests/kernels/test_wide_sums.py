"""8-bit layers whose sums pass int32, through their length or through their bias."""

import dataclasses

import numpy as np
import pyopencl.array
import pytest

from tests.helpers import PAPER_GPU, make_case, problem_of
from tests.kernels.test_extreme_values import require_close
from tests.kernels.test_matrix import UNITS, has_room
from tuner import InputError, ops
from tuner.core import first_default
from tuner.core.device import DOT_PRODUCTS

INT_MAX = 2**31 - 1
GEMM = {"op": "qgemm", "m": 2, "n": 3, "k": 40_000, "dtype": "uint8", "weight_dtype": "uint8", "out_dtype": "float32"}
CONV = {"op": "qconv2d", "height": 4, "width": 5, "channels": 2 * 4099, "out_channels": 6, "filter": 3, "groups": 2}
# The first runs by default.
LAYERS = [
    {**CONV, "batch": 2, "pad": [1, 0, 2, 1], "stride": [1, 2], "layout": "nchw", "bias": True, "out_dtype": "float32"},
    {**CONV, "height": 6, "dilation": [2, 1], "pad": 1, "dtype": "uint8", "activation": "relu"},
    GEMM,
    {**GEMM, "batch": 2, "k": 20_001, "bias": True, "dtype": "int8", "out_dtype": "int8"},
    {**GEMM, "batch": 2, "shared_b": True, "transpose_b": True, "weight_dtype": "int8"},
    {**GEMM, "batch": 2, "out_pitch": 8, "out_offset": 2},
]


def overflowing_inputs(problem):
    """Return inputs whose channels overflow upwards, overflow downwards, and are safe, in turn."""
    inputs, rng = dict(make_case(problem, seed=0).inputs), np.random.default_rng(0)
    x, w = problem.fields.names
    x_type, w_type, count = np.iinfo(inputs[x].dtype), np.iinfo(inputs[w].dtype), len(inputs[f"{w}_zero"])
    channel_axis = 0 if x == "x" else 1 if problem.fields.transpose_b else 2

    weights = np.resize([w_type.max - 3, w_type.min, w_type.min + 9], count)
    along_channels = [-1 if axis == channel_axis else 1 for axis in range(inputs[w].ndim)]
    changes = {
        x: x_type.max - rng.integers(0, 4, inputs[x].shape),
        w: weights.reshape(along_channels) + rng.integers(0, 4, inputs[w].shape),
        f"{x}_zero": x_type.min + 1,
        f"{w}_zero": np.resize([w_type.min, w_type.max, w_type.min + 10], count),
        f"{x}_scale": 1,
        f"{w}_scale": 2.0**-20,
        "y_scale": 32,
        "y_zero": x_type.min + 128,
        "bias": np.resize([INT_MAX, -INT_MAX - 1, 5], count),
    }
    if problem.fields.is_sliced:
        changes[problem.buffers[-1].name] = 7
    return {name: np.full_like(values, changes[name]) for name, values in inputs.items()}


def require_right(runner, problem, names=None):
    inputs = overflowing_inputs(problem)
    (expected,) = problem.operation.reference(problem.fields, inputs).values()
    real = problem_of({**problem.as_dict(), "out_dtype": "float32", "activation": "none"})
    (sums,) = real.operation.reference(real.fields, inputs).values()
    assert min(sums.max(), -sums.min()) * 2**20 > INT_MAX

    device = dataclasses.replace(runner.device, features=(*runner.device.features, *UNITS))
    for name, kernel in problem.kernels(device).items():
        plan = kernel.plan(first_default([kernel]).config)
        if has_room(plan, device) and (names is None or name in names):
            require_close(runner, plan, inputs, expected, rtol=1e-6)


def test_a_product_of_40_000_full_bytes_is_right(quick_cpu):
    a, b = np.full((2, 40_000), 255, np.uint8), np.full((40_000, 3), 255, np.uint8)
    got = ops.qgemm(a, 1, 0, b, 1, 0, None, None, device=str(quick_cpu))
    np.testing.assert_array_equal(got, np.full((2, 3), 2_601_000_000, np.float32))


def test_the_reference_does_not_wrap():
    problem = problem_of({**GEMM, "bias": True})
    values = {"a": 255, "b": 255, "a_zero": 0, "b_zero": 0, "a_scale": 1, "b_scale": 1, "bias": INT_MAX}
    inputs = {each.name: np.full(each.shape, values[each.name], each.dtype) for each in problem.buffers[:-1]}
    assert (problem.operation.reference(problem.fields, inputs)["c"] == 2_601_000_000 + INT_MAX).all()


@pytest.mark.parametrize("number", range(len(LAYERS)))
def test_every_kernel_is_right_past_int32(quick_runner, full, thorough, number):
    if number and not thorough:
        pytest.skip("this layer runs with --full, and not on PoCL")
    require_right(quick_runner, problem_of(LAYERS[number]), None if full else ["direct"])


def test_oclgrind_finds_no_bad_access_in_wide_sums(simulator, full):
    if not full:
        pytest.skip("its sums are long, so it runs with --full")
    sizes = {"height": 3, "width": 3, "channels": 1900, "out_channels": 3, "groups": 1, "pad": [1, 0, 0, 0]}
    require_right(simulator, problem_of({**CONV, **sizes, "bias": True}), ["direct"])


@pytest.mark.parametrize(("bias", "longest"), [(False, 33_025), (True, 16_512)])
def test_only_a_sum_that_can_pass_int32_has_the_further_launch(bias, longest):
    assert longest * 255**2 + bias * 2**30 <= INT_MAX < (longest + 1) * 255**2 + bias * 2**30
    device = dataclasses.replace(PAPER_GPU, features=(*DOT_PRODUCTS, "mma"), local_memory_bytes=256 << 10)
    for k in (longest, longest + 1):
        for kernel in problem_of({**GEMM, "k": k, "bias": bias}).kernels(device).values():
            last = kernel.plan(first_default([kernel]).config).launches[-1]
            assert (last.entry == "sum_widely") == (k > longest)


def test_the_dot_product_that_saturates_takes_no_sum_that_could():
    device = dataclasses.replace(PAPER_GPU, features=DOT_PRODUCTS)
    assert ["dot_qcom" in problem_of({**GEMM, "k": k}).kernels(device) for k in (33_024, 33_028)] == [True, False]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_large_bias_is_refused_only_where_the_sum_passes_int32(sign):
    a, b = np.full((2, 4), 10, np.uint8), np.int8([[0, sign, 0]] * 4)
    end = INT_MAX if sign > 0 else -INT_MAX - 1
    bias = np.int32([INT_MAX, end - 40 * sign, -INT_MAX - 1])
    assert ops.qgemm(a, 1, 0, b, 1, 0, None, None, bias).tolist() == [[2.0**31, sign * 2.0**31, -(2.0**31)]] * 2

    refusal = pytest.raises(InputError, match=r"bias: -?2,147,483,60. can take the sum of output channel 1 past int32")
    with refusal:
        ops.qgemm(a + 1, 1, 0, b, 1, 0, None, None, bias)
    with refusal:
        ops.qgemm(a + 1, 1, 0, b.T[None], 1, 0, None, None, bias, transpose_b=True)
    with refusal:
        ops.qconv2d(a.reshape(2, 2, 2, 1) + 1, 1, 0, b.T.reshape(3, 2, 2, 1), 1, 0, None, None, bias)

    # These may be any input.
    with refusal:
        ops.prepare(ops.qgemm, a, 1, 0, b, 1, 0, None, None, bias)
    a, b, bias = (pyopencl.array.to_device(ops.get_queue(), each) for each in (a, b, bias))
    with refusal:
        ops.qgemm(a, 1, 0, b, 1, 0, None, None, bias)

"""What the contract test does not show of pool2d, resize and gather."""

import random

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from tests.helpers import PAPER_GPU, make_case, problem_of
from tests.kernels.problems import awkward_problems, first_valid
from tests.kernels.sampling_problems import draw_pool2d
from tuner.checking.accuracy import Reference
from tuner.checking.case import Case, OutputCheck
from tuner.core.kernel import first_default
from tuner.core.plan import program_text
from tuner.errors import InputError

POOL = {"op": "pool2d", "function": "max", "height": 1, "width": 8, "channels": 1, "filter": [1, 2], "stride": 2}
RESIZE = {"op": "resize", "height": 2, "width": 3, "channels": 1, "out_height": 2, "out_width": 4}
GATHER = {"op": "gather", "length": 3, "count": 4}


def default_plan(problem, device):
    (kernel,) = problem.kernels(device).values()
    return kernel.plan(first_default([kernel]).config)


def require_outputs(runner, values, inputs, outputs):
    """Check that the reference and the default config give the outputs. Arrays are repeated to fill their buffers."""
    problem = problem_of(values)
    buffers = {buffer.name: buffer for buffer in problem.buffers}
    inputs, outputs = (
        {name: np.resize(np.asarray(each, buffers[name].dtype), buffers[name].shape) for name, each in arrays.items()}
        for arrays in (inputs, outputs)
    )

    for name, expected in problem.operation.reference(problem.fields, inputs).items():
        np.testing.assert_array_equal(expected, outputs[name])
    answer = OutputCheck({name: Reference(name, each, problem.tolerance) for name, each in outputs.items()})
    outcome = runner.run(default_plan(problem, runner.device), Case(inputs, answer), None)
    assert outcome.ok, outcome.evidence


def pooled_by_onnx_runtime(p, x):
    attributes = {"kernel_shape": p.filter, "strides": p.stride, "pads": p.pad, "dilations": p.dilation}
    if p.function == "average":
        attributes["count_include_pad"] = int(p.count_pad)
    operator = "MaxPool" if p.function == "max" else "AveragePool"
    graph = helper.make_graph(
        [helper.make_node(operator, ["x"], ["y"], ceil_mode=int(p.ceil_mode), **attributes)],
        "pool",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]


@pytest.mark.parametrize(("function", "count_pad"), [("max", False), ("average", False), ("average", True)])
def test_pooling_agrees_with_onnx_runtime(function, count_pad, full):
    rng = random.Random(0)

    def draw():
        values = draw_pool2d(rng, {})
        pad = [rng.randrange(values["filter"][side % 2]) for side in range(4)]  # ONNX Runtime allows no more.
        return {"op": "pool2d", **values, "pad": pad, "function": function, "count_pad": count_pad, "layout": "nchw"}

    for _ in range(1000 if full else 60):
        problem = first_valid(draw)
        case = make_case(problem, seed=0)
        want = pooled_by_onnx_runtime(problem.fields, case.inputs["x"])
        np.testing.assert_allclose(case.answer.references["y"].expected, want, rtol=0, atol=1e-6, err_msg=problem.label)


@pytest.mark.parametrize("channels", [1, 4])
def test_a_maximum_passes_over_nan_unless_it_has_nothing_else(quick_runner, channels):
    x = np.repeat([np.nan, 1, 2, np.nan, np.nan, np.nan, -np.inf, -np.inf], channels)
    y = np.repeat([1, 2, np.nan, -np.inf], channels)
    require_outputs(quick_runner, {**POOL, "channels": channels}, {"x": x}, {"y": y})


def test_an_average_of_halves_is_summed_in_float32(quick_runner):
    x = [60000, 60000, np.nan, 1, np.inf, 1, 1, 2]
    values = {**POOL, "function": "average", "dtype": "float16"}
    require_outputs(quick_runner, values, {"x": x}, {"y": [60000, np.nan, np.inf, 1.5]})


@pytest.mark.parametrize("channels", [1, 4])
def test_resize_clamps_positions_and_leaves_out_taps_of_weight_zero(quick_runner, channels):
    inputs = {
        "x": np.repeat([[1, np.nan, 3], [np.inf, np.inf, np.inf]], channels),
        "rows": [[-7, 1], [2**31 - 1, 0]],
        "row_weights": [[1, 0], [0, 2]],
        "columns": [[0, 1], [1, 2], [-(2**31), 99], [0, 1]],
        "column_weights": [[1, 0], [0, 1], [0.5, 0.5], [0.5, 0.5]],
    }
    y = np.repeat([[1, 3, 2, np.nan], [2, 6, 4, np.nan]], channels)
    require_outputs(quick_runner, {**RESIZE, "taps": 2, "channels": channels}, inputs, {"y": y})


def test_gather_counts_every_stray(quick_runner):
    large = 2**62 + 1  # No float holds it.
    inputs = {"x": [large, 5, 7], "indices": [-3, 3, -1, 2**32, -4, 1, -(2**63)]}
    outputs = {"y": [large, 0, 7, 0, 0, 5, 0], "strays": [4 * 1001]}
    require_outputs(quick_runner, {**GATHER, "count": 7 * 1001, "dtype": "int64"}, inputs, outputs)


@pytest.mark.parametrize(
    ("values", "other_sizes"),
    [
        ({**POOL, "channels": 32}, {"batch": 3, "height": 50, "width": 70, "channels": 64, "pad": [0, 1, 0, 0]}),
        ({**RESIZE, "channels": 32}, {"batch": 3, "height": 50, "channels": 64, "out_width": 301}),
        ({**GATHER, "inner": 64}, {"outer": 3, "length": 5000, "count": 777, "inner": 384}),
    ],
)
def test_one_program_serves_other_sizes(values, other_sizes):
    plans = [default_plan(problem_of(each), PAPER_GPU) for each in (values, values | other_sizes)]
    assert program_text(plans[0].launches[0]) == program_text(plans[1].launches[0])


@pytest.mark.parametrize("op", ["pool2d", "resize", "gather"])
def test_a_small_problem_builds_the_same_program(op):
    for problem in awkward_problems(op, full=True):
        (kernel,) = problem.operation.kernels
        for width in kernel.space(problem.fields).parameters["VEC"]:
            config = {"VEC": width, "RUN": 1, "LOCAL": 4}
            plans = [kernel.plan(fields, config) for fields in (problem.fields, kernel.small(problem.fields, config))]
            assert plans[0].launches[0].defines == plans[1].launches[0].defines, problem.label


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({**POOL, "function": "median"}, "function: must be 'max' or 'average'"),
        ({**POOL, "function": "average", "dtype": "int8"}, "dtype: average pooling has no int8"),
        ({**POOL, "filter": 3}, "larger than the padded input"),
        ({**RESIZE, "taps": 2, "dtype": "uint8"}, "dtype: uint8 cannot be interpolated"),
        ({**GATHER, "index_dtype": "float32"}, "index_dtype: must be 'int32' or 'int64'"),
        ({**GATHER, "count": 2**20, "inner": 2**20}, "too large"),
    ],
)
def test_bad_fields_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        problem_of(values)

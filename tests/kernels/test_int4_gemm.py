"""What the contract test leaves out of int4_gemm. A device without matrix units runs their portable twins."""

import dataclasses
import random

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from tests.helpers import make_case, problem_of
from tests.kernels.problems import awkward_problems, fused
from tests.kernels.test_contract import check, random_config
from tests.kernels.test_matrix import UNITS, has_room, repeated, require_right
from tuner import InputError, ops
from tuner.checking.case import Case
from tuner.core import first_default
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.runner import Runner

SIZES = {"op": "int4_gemm", "m": 3, "n": 24, "k": 96}
DESIGNS = ("thin_mma", "mma", "wgmma")


def with_units(device):
    return dataclasses.replace(device, features=UNITS)


def unit_trials(design, device, count):
    """Yield problems of halves, each with the plan of a random config. Every other one has an epilogue."""
    rng = random.Random(design)
    for number in range(count):
        depths = (24, 160, 200, 576) if design == "thin_mma" else (19, 160, 200, 576)
        sizes = {"m": rng.choice((1, 9, 17, 40)), "n": rng.choice((3, 40, 64, 137)), "k": rng.choice(depths)}
        form = {"block": (32, 64, 128)[number % 3], "zero_points": number % 4 in (0, 3), "bias": rng.random() < 0.5}
        problem = problem_of({**SIZES, **sizes, **form, "dtype": "float16"})
        problem = fused(problem, 3 * number) if number % 2 else problem

        kernel = problem.kernels(with_units(device))[design]
        configs = (random_config(kernel, kernel.routes[0], rng) for _ in range(1000))
        plans = (kernel.plan(each) if design == "thin_mma" else repeated(kernel, each, rng) for each in configs)
        yield problem, next(plan for plan in plans if has_room(plan, device))


@pytest.mark.parametrize("design", DESIGNS)
def test_random_configs_on_matrix_units_are_right(quick_runner, design, thorough):
    for problem, plan in unit_trials(design, quick_runner.device, 12 if thorough else 1):
        require_right(quick_runner, problem, plan)


@pytest.mark.parametrize("design", DESIGNS)
def test_oclgrind_finds_no_fault_on_matrix_units(simulator, design, full):
    if not full:
        pytest.skip("it simulates each instruction's twin; run with --full")
    for block, zero_points in ((32, True), (128, False)):
        form = {"m": 9, "n": 21, "k": 200, "block": block, "zero_points": zero_points, "dtype": "float16"}
        problem = fused(problem_of({**SIZES, **form, "bias": True}), 0)
        kernel = problem.kernels(with_units(simulator.device))[design]
        require_right(simulator, problem, kernel.plan(first_default([kernel]).config))


@pytest.mark.filterwarnings("ignore:event times")
def test_defaults_are_right_on_rusticl(request, full):
    if not full:
        pytest.skip("rusticl runs this with --full")
    with Runner(request.getfixturevalue("rusticl"), Deadlines()) as runner:
        for number, problem in enumerate(awkward_problems("int4_gemm", full=False)):
            assert check(runner, fused(problem, number), defaults=[runner.device], randoms=0)


def by_onnx_runtime(p, inputs):
    """Return MatMulNBits's product, in float32."""
    weights = {name: inputs[name] for name in p.codes.args} | {"scales": inputs["scales"].astype(np.float32)}
    sizes = {"K": p.k, "N": p.n, "bits": 4, "block_size": p.block}
    node = helper.make_node("MatMulNBits", ["a", *weights], ["c"], domain="com.microsoft", **sizes)
    a, c = (helper.make_tensor_value_info(name, 1, None) for name in "ac")
    constants = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(
        helper.make_graph([node], "int4", [a], [c], constants), opset_imports=opsets, ir_version=9
    )
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {"a": inputs["a"].astype(np.float32)})[0]


def test_the_reference_agrees_with_onnx_runtime():
    for problem in awkward_problems("int4_gemm", full=True):
        case = make_case(problem, seed=3)
        theirs = by_onnx_runtime(problem.fields, case.inputs) + case.inputs.get("bias", 0)
        np.testing.assert_allclose(case.answer.references["c"].expected, theirs, atol=1e-4, err_msg=problem.label)


@pytest.mark.parametrize("swapped", ["b", "zero_points"])
def test_the_check_rejects_swapped_halves_of_a_byte(quick_runner, swapped):
    problem = problem_of({**SIZES, "zero_points": True, "dtype": "float16"})
    kernel = problem.kernels(quick_runner.device)["thin"]
    plan = kernel.plan(first_default([kernel]).config)
    case = make_case(problem, seed=0)
    assert quick_runner.run(plan, case, None).ok

    # A right kernel that is given swapped halves computes what one that swaps them would.
    packed = case.inputs[swapped]
    misread = Case({**case.inputs, swapped: packed << 4 | packed >> 4}, case.answer)
    assert quick_runner.run(plan, misread, None).status == "wrong"


def test_prepared_weights_stay_at_four_bits(runner):
    problem = problem_of({**SIZES, "n": 256, "k": 1024, "dtype": "float16"})
    given = sum(buffer.nbytes for buffer in problem.buffers if buffer.name in ("b", "scales"))
    for kernel in problem.kernels(with_units(runner.device)).values():
        plan = kernel.plan(first_default([kernel], {"SPLIT": 1}).config)
        assert sum(buffer.nbytes for buffer in plan.buffers if buffer.role == "scratch") == given


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"block": 16}, "block: 16 is not supported; give 32, 64 or 128"),
        ({"n": 1 << 16, "k": 1 << 15}, "b, counted in padded codes, .* is too large"),
    ],
)
def test_bad_fields_are_refused(fields, message):
    with pytest.raises(InputError, match=message):
        problem_of(SIZES | fields)


def test_ops_runs_it_at_once_and_prepared():
    epilogue = {"bias": True, "residual": True, "activation": "relu"}
    case = make_case(problem_of({**SIZES, "k": 150, "block": 64, "zero_points": True, **epilogue}), seed=0)
    a, b, scales, zero_points, bias, residual = (
        case.inputs[name] for name in ("a", "b", "scales", "zero_points", "bias", "residual")
    )
    c = ops.int4_gemm(a, b, scales, zero_points, bias, "relu", residual)
    np.testing.assert_allclose(c, case.answer.references["c"].expected, atol=1e-4)

    layer = ops.prepare(ops.int4_gemm, a.shape, b, scales, zero_points, bias, "relu", residual=residual.shape)
    np.testing.assert_array_equal(layer(a, residual=residual), c)


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("b", np.zeros((24, 48), np.uint8), r"b must have 3 dimension"),
        ("b", np.zeros((24, 6, 8), np.uint8), "b's last axis has 8 bytes; give 16, 32 or 64"),
        ("b", np.zeros((24, 2, 16), np.uint8), r"b .*24, 3, 16"),
        ("scales", np.zeros((24, 3), np.float16), "scales .*float32"),
        ("zero_points", np.zeros((24, 3), np.uint8), "zero_points .*24, 2"),
    ],
)
def test_ops_refuses_arrays_that_do_not_fit(name, array, message):
    with pytest.raises(InputError, match=message):
        ops.int4_gemm(**{**make_case(problem_of(SIZES), seed=0).inputs, name: array})

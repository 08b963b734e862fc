"""The kernels for matrix units. A device without those runs their instructions' portable twins."""

import contextlib
import dataclasses
import random

import numpy as np
import pytest

import tuner
from tests.helpers import PAPER_GPU, is_pocl, make_case, problem_of
from tests.kernels.problems import first_valid, fused, sliced
from tuner import InputError, ops
from tuner.api import load_campaign
from tuner.checking.accuracy import Reference
from tuner.checking.case import Case, OutputCheck
from tuner.core import Grid, first_default
from tuner.core.plan import Misfit
from tuner.lookup import Table

UNITS = ("wgmma", "mma")
FEATURES = (*UNITS, "tensor_maps")
FORMS = ({"dtype": "float16"}, {"math": "tf32"}, {"math": "split"})
BYTE_FORMS = ({}, {"dtype": "uint8", "out_dtype": "float32"}, {"weight_dtype": "uint8", "activation": "relu6"})
FUSING_OPS = ("conv2d", "conv_transpose2d", "gemm")
OPS = (*FUSING_OPS, "qconv2d", "qgemm")
GEMM = {"op": "gemm", "m": 512, "n": 512, "k": 512}


def draw(op, rng, number):
    """Draw sizes with and without whole chunks and tiles. Every other convolution can use a patch."""
    if op.endswith("gemm"):
        sizes = {name: rng.choice((3, 17, 40, 64, 136)) for name in "mn"} | {"k": rng.choice((5, 24, 72, 523, 576))}
        return sizes | {
            "batch": rng.randint(1, 2),
            **{flag: rng.random() < 0.5 for flag in ("transpose_b", "shared_b")},
        }
    groups, stride = rng.choice((1, 1, 2)), [rng.randint(1, 3) for _ in "hw"]
    values = {"batch": rng.randint(1, 2), "height": rng.randint(1, 7), "width": rng.randint(1, 9), "groups": groups}
    values |= {"channels": groups * rng.choice((3, 8, 24, 48, 144)), "out_channels": groups * rng.choice((3, 16, 41))}
    values |= {"filter": [rng.randint(1, 3) for _ in "hw"], "pad": [rng.randint(0, 3) for _ in range(4)]}
    values |= {"stride": stride, "dilation": [rng.randint(1, 2) for _ in "hw"], "layout": rng.choice(("nhwc", "nchw"))}
    if op.endswith("conv2d"):
        return values | ({"stride": 1} if number % 2 == 0 else {})
    whole_phases = {"filter": [step * rng.randint(1, 2) for step in stride], "dilation": 1}
    return values | {
        "output_pad": [rng.randrange(step) for step in stride],
        **(whole_phases if number % 2 == 0 else {}),
    }


def trials(op, device, count, seed, has_slices=False):
    """Yield problems, each with a plan. The rarer choices of a space are taken as often as not."""
    rng, device = random.Random(f"{op} {seed}"), dataclasses.replace(device, features=FEATURES)
    for number in range(count):
        form = {"op": op, "bias": rng.random() < 0.5, **(FORMS if op in FUSING_OPS else BYTE_FORMS)[number % 3]}
        if op == "qgemm" and number % 6 == 1:
            form["float_bias"] = True
        problem = first_valid(lambda form=form, number=number: {**form, **draw(op, rng, number)})
        problem = fused(problem, rng.choice((0, 1, 3, 8))) if rng.random() < 0.5 and op in FUSING_OPS else problem
        problem = sliced(problem, rng.randrange(6)) if has_slices else problem
        kernel = problem.kernels(device)[UNITS[number // 2 % 2]]
        grid = Grid(kernel.routes[0].stages[""].space)
        configs = [grid.config(point) for point in rng.sample(list(grid.listing.points), min(200, grid.listing.count))]
        configs.sort(key=lambda config: -(config["PATCH"] or config["SPLIT"] > 1) * (number % 5 < 4))
        plans = (repeated(kernel, config, rng) for config in filter(kernel.fits, configs))
        yield problem, next(plan for plan in plans if has_room(plan, device))


def repeated(kernel, config, rng):
    """Only a large problem's space has REPEATS, but any problem has a plan with them."""
    if config["COPIERS"] and config["SPLIT"] == 1:
        with contextlib.suppress(Misfit):
            return kernel.plan(config | {"REPEATS": rng.randint(config["CREWS"], 3)})
    return kernel.plan(config)


def has_room(plan, device):
    most = max(launch.defines.get("LOCAL_BYTES", 0) for launch in plan.launches)
    return device.kind == "gpu" or most <= device.local_memory_bytes


def unoptimised(plan, is_affected=lambda launch: True):
    launches = [
        dataclasses.replace(launch, options=[*launch.options, "-cl-opt-disable"]) if is_affected(launch) else launch
        for launch in plan.launches
    ]
    return dataclasses.replace(plan, launches=launches)


def without_optimised_repeats(plan):
    """PoCL 3.1 can miscompile the barriers in the loop over a work-group's tiles, unless it does not optimise."""
    return unoptimised(plan, lambda launch: launch.defines.get("REPEATS", 1) > 1)


def require_right(runner, problem, plan):
    if "wgmma" not in runner.device.features:  # Only NVIDIA's compiler takes a limit on registers.
        launches = [
            dataclasses.replace(each, options=[option for option in each.options if not option.startswith("-cl-nv-")])
            for each in plan.launches
        ]
        plan = dataclasses.replace(plan, launches=launches)
    if is_pocl(runner.device):
        plan = without_optimised_repeats(plan)
    outcome = runner.run(plan, make_case(problem, seed=1), None)
    if "reduce-cross-barrier-values" in outcome.evidence.get("log", ""):
        # That pass of Intel's optimiser crashes on a rare twin, whose values must be right all the same.
        outcome = runner.run(unoptimised(plan), make_case(problem, seed=1), None)
    assert outcome.ok, f"{problem.label}, {plan.launches[-1].defines}: {outcome.status} {outcome.evidence}"


@pytest.mark.parametrize("op", OPS)
@pytest.mark.full_only(op=["conv_transpose2d", "qconv2d", "qgemm"], device=["intel"])
def test_random_configs_are_right(quick_runner, op, thorough):
    # The forms, the designs and the patches go round together in 12 trials, and with the rarer choices in 60.
    most = 60 if quick_runner.device.kind == "gpu" else 24
    for problem, plan in trials(op, quick_runner.device, most if thorough else 4, seed=0):
        require_right(quick_runner, problem, plan)


@pytest.mark.parametrize("op", OPS)
def test_random_configs_write_slices(quick_runner, op, full):
    if not full:
        pytest.skip("each trial is a build; run with --full")
    for problem, plan in trials(op, quick_runner.device, 6, seed=2, has_slices=True):
        require_right(quick_runner, problem, plan)


@pytest.mark.parametrize(("offset", "are_chunks"), [(8, True), (4, False)])
def test_halves_are_stored_as_chunks_only_in_an_aligned_slice(quick_runner, offset, are_chunks):
    sizes = {"height": 5, "width": 7, "channels": 16, "out_channels": 32, "filter": 1}
    problem = problem_of({"op": "conv2d", **sizes, "dtype": "float16", "out_pitch": 48, "out_offset": offset})
    kernel = problem.kernels(dataclasses.replace(quick_runner.device, features=FEATURES))["mma"]
    plan = kernel.plan(first_default([kernel], {"MR": 1, "NR": 2, "SPLIT": 1}).config)
    assert plan.launches[-1].defines["HALF_PASSES"] == are_chunks
    require_right(quick_runner, problem, plan)


@pytest.mark.parametrize("design", UNITS)
@pytest.mark.parametrize("row_bytes", [64, 128])
def test_halves_that_run_along_n_need_no_other_launch(quick_runner, design, row_bytes):
    problem = problem_of({"op": "gemm", "batch": 2, "m": 33, "n": 136, "k": 88, "dtype": "float16"})
    kernel = problem.kernels(dataclasses.replace(quick_runner.device, features=FEATURES))[design]
    config = {"KB": row_bytes, "NR": 16 if design == "wgmma" else 8, "MR": 1, "STAGES": 2, "SPLIT": 1, "FLIPPED": 0}
    plan = kernel.plan(first_default([kernel], config).config)
    assert [launch.defines["KB"] for launch in plan.launches] == [row_bytes]
    require_right(quick_runner, problem, plan)


@pytest.mark.parametrize("design", UNITS)
@pytest.mark.parametrize("split", [1, 2])
def test_tf32_that_runs_along_n_is_not_rewritten(quick_runner, design, split):
    sizes = {"batch": 2, "m": 43, "n": 140, "k": 268}
    problem = problem_of({"op": "gemm", **sizes, "math": "tf32", "bias": True, "residual": True, "activation": "relu"})
    kernel = problem.kernels(dataclasses.replace(quick_runner.device, features=FEATURES))[design]
    plan = kernel.plan(first_default([kernel], {"MR": 2, "NR": 2, "STAGES": 2, "SPLIT": split}).config)
    assert [launch.entry for launch in plan.launches] == ["clear_arrivals", "product"][-split:]
    require_right(quick_runner, problem, plan)


@pytest.mark.parametrize("design", UNITS)
def test_a_residual_of_whole_vectors_is_added_up_to_ragged_edges(quick_runner, design):
    epilogue = {"bias": True, "residual": True, "activation": "relu"}
    problem = problem_of({"op": "gemm", "batch": 2, "m": 75, "n": 136, "k": 40, "dtype": "float16", **epilogue})
    kernel = problem.kernels(dataclasses.replace(quick_runner.device, features=FEATURES))[design]
    config = first_default([kernel], {"MR": 1, "NR": 8, "STAGES": 2, "SPLIT": 1}).config
    require_right(quick_runner, problem, kernel.plan(config))


@pytest.mark.parametrize("patch", [0, 1])
@pytest.mark.parametrize(
    "form", [{"op": "conv_transpose2d", "filter": 4, "stride": 2, "dtype": "float16"}, {"op": "qconv2d", "filter": 3}]
)
@pytest.mark.full_only(patch=[0], device=["intel"])
def test_a_work_group_repeats_over_tiles_and_phases(quick_runner, patch, form):
    sizes = {"height": 9, "width": 11, "channels": 80, "out_channels": 24, "pad": 1}
    problem = problem_of({**form, **sizes, "bias": True})
    kernel = problem.kernels(dataclasses.replace(quick_runner.device, features=FEATURES))["wgmma"]
    config = first_default([kernel], {"WARPS_M": 4, "MR": 1, "NR": 2, "KB": 64, "STAGES": 4, "SPLIT": 1}).config
    require_right(quick_runner, problem, kernel.plan({**config, "COPIERS": 4, "PATCH": patch, "REPEATS": 3}))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.full_only(op=["conv_transpose2d", "qgemm"])
def test_oclgrind_finds_no_bad_access_or_race(simulator, op, full):
    small = (each for each in trials(op, simulator.device, 200, seed=1) if work(each[1]) < 300_000)
    for _ in range(4 if full else 1):
        require_right(simulator, *next(small))


def work(plan):
    launch = next(launch for launch in plan.launches if launch.entry == "product")
    return np.prod(launch.global_size) * 4 * launch.defines["MR"] * launch.defines["NR"] * max(64, launch.defines["K"])


@pytest.mark.parametrize(("rows", "offset"), [(1 << 20, "uint"), ((1 << 20) + 1, "ulong")])
def test_offsets_are_as_wide_as_the_bytes_of_a_need(rows, offset):
    problem = problem_of({"op": "gemm", "m": rows, "n": 8, "k": 1024, "math": "tf32"})
    kernel = problem.kernels(dataclasses.replace(PAPER_GPU, features=FEATURES, max_buffer_bytes=8 << 30))["mma"]
    assert kernel.plan(first_default([kernel]).config).launches[-1].defines["A_OFFSET"] == offset


def test_a_split_keeps_float32s_range(quick_runner):
    problem = problem_of({"op": "gemm", "m": 8, "n": 8, "k": 8, "math": "split"})
    inputs = dict(make_case(problem, seed=0).inputs)
    inputs = {"a": inputs["a"] * np.float32(3e38), "b": inputs["b"] * np.float32(1e-30)}
    inputs["a"][0, 0, 0] = np.finfo(np.float32).max
    expected = problem.operation.reference(problem.fields, inputs)["c"]
    case = Case(inputs, OutputCheck({"c": Reference("c", expected, tuner.Tolerance(max_error=1e-4))}))
    kernel = problem.kernels(dataclasses.replace(quick_runner.device, features=FEATURES))["mma"]
    assert quick_runner.run(kernel.plan(first_default([kernel]).config), case, None).ok


@pytest.mark.parametrize(
    ("fields", "features", "first"),
    [
        ({}, UNITS, "blocked"),
        ({"math": "tf32"}, (), "blocked"),
        ({"math": "tf32"}, ("mma",), "mma"),
        ({"dtype": "float16"}, UNITS, "wgmma"),
    ],
)
def test_matrix_units_serve_only_where_the_device_and_the_math_allow(fields, features, first):
    kernels = problem_of(GEMM | fields).kernels(dataclasses.replace(PAPER_GPU, features=features))
    assert next(iter(kernels)) == first
    assert set(kernels) == {"blocked", *(features if fields else ())}


def test_math_is_part_of_the_problem_and_permits_without_demanding(tmp_path):
    small = {"op": "gemm", "m": 8, "n": 8, "k": 8}
    assert [problem_of(small | {"math": each}).tolerance.max_error for each in ("split", "TF32")] == [None, 1e-2]
    assert "math" not in problem_of(small).as_dict()
    with pytest.raises(InputError, match="math: tf32 is for float32"):
        problem_of(small | {"math": "tf32", "dtype": "float16"})
    listed = [small, small | {"dtype": "float16"}, small | {"math": "split"}]
    assert [each.fields.math for each in load_campaign(listed, math="tf32").problems] == ["tf32", "float32", "split"]
    (result,) = tuner.tune([small], math="split", trials=1, dir=tmp_path)
    ones = np.ones((8, 8), np.float32)
    assert (ops.gemm(ones, ones, math="split", table=result.table) == 8).all()


def test_a_lookup_never_answers_with_more_than_its_math_permits(tmp_path):
    def answer(tuned, **asked):
        entries = [
            {"problem": problem_of(GEMM | {"math": m}).as_dict(), "kernel": m, "config": {}, "median_ns": 1}
            for m in tuned
        ]
        match = Table({"format": "tuner-table", "version": 1, "device": {}, "entries": entries}).lookup(
            "gemm", **{"m": 512, "n": 512, "k": 512, **asked}
        )
        return match and (match.kernel, match.how)

    assert answer(["split", "tf32"]) is None
    assert answer(["tf32"], math="split", m=64, activation="relu") is None
    assert answer(["split", "tf32"], math="tf32") == ("tf32", "exact")
    assert answer(["float32", "split"], math="tf32") == ("split", "nearest")
    assert answer(["float32", "tf32"], math="tf32", max_error=1e-3) == ("float32", "nearest")


def test_a_missing_feature_is_refused_by_name():
    halves = np.ones((8, 8), np.float16)
    with pytest.raises(InputError, match=r"the kernel wgmma requires the feature wgmma, which .* lacks"):
        ops.gemm(halves, halves, kernel="wgmma", device="cpu")
    with pytest.raises(InputError, match="did you mean 'images'"):
        tuner.Kernel(name="own", plan=print, requires="image")

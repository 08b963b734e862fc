"""The contract of every kernel found: its default, and any legal config, is right on any size."""

import collections
import dataclasses
import itertools
import json
import random

import pytest

from tests.helpers import PAPER_GPU, is_pocl, make_case, problem_of
from tests.kernels.covering import covering
from tests.kernels.problems import MATRICES, awkward_problems, fused, sliced
from tests.onnx_helpers import convolve
from tuner.checking.accuracy import Reference
from tuner.checking.case import Case, OutputCheck
from tuner.core.kernel import first_default
from tuner.core.space import Grid
from tuner.errors import InputError
from tuner.kernels import built_in_operations
from tuner.kernels.common.output_slice import OutputSlice

FUSING_OPS = ("conv2d", "conv_transpose2d", "gemm", "int4_gemm")
OPS, UNITS = list(built_in_operations()), {"mma", "wgmma"}
UNIT_KERNELS = {*UNITS, "thin_mma", "few_channels", "small_groups"}
SLICING_OPS = [name for name, op in built_in_operations().items() if issubclass(op.fields, OutputSlice)]
SLOW_ON_POCL = ("attention", "conv_transpose2d", "int4_gemm", "qconv2d", "qgemm", "winograd_input", "winograd_filter")


def random_config(kernel, route, rng):
    grids = {name: Grid(stage.space) for name, stage in route.stages.items()}
    configs = (route.join({n: g.config(rng.choice(g.listing.points)) for n, g in grids.items()}) for _ in range(1000))
    return next(filter(kernel.fits, configs))


def answers(problem):
    """The case; and for a convolution, the same inputs with ONNX Runtime's output as the answer."""
    case = make_case(problem, seed=1)
    yield case
    if problem.operation.name in ("conv2d", "conv_transpose2d") and not problem.fields.is_sliced:
        bare = {name: values for name, values in case.inputs.items() if name != "residual"}
        theirs = problem.fields.finish(convolve(problem.fields, bare).astype(float), case.inputs)
        theirs = Reference("y", theirs, problem.tolerance)
        yield Case(case.inputs, OutputCheck({"y": theirs}))


def default_configs(runner, problem, name, devices):
    """Return a kernel's defaults for some devices, where the runner's device can run them."""
    likes = [dataclasses.replace(device, features=runner.device.features) for device in devices]
    configs = [first_default([problem.kernels(device)[name]]).config for device in likes]
    return list(filter(problem.kernels(runner.device)[name].fits, configs))


def require_right(runner, problem, name, configs, cases):
    assert configs
    kernel = problem.kernels(runner.device)[name]
    for config, case in itertools.product(configs, cases):
        outcome = runner.run(kernel.plan(config), case, None)
        assert outcome.ok, f"{problem.label}, {name} {config}: {outcome.status} {outcome.evidence}"


def check(runner, problem, *, defaults=(), randoms=1, without=()):
    """Run each kernel's defaults for some devices, and random configs of one route. Return the kernels' names."""
    cases, rng = list(answers(problem)), random.Random(problem.label)
    kernels = {name: kernel for name, kernel in problem.kernels(runner.device).items() if name not in without}
    for name, kernel in kernels.items():
        route = rng.choice(kernel.routes)
        configs = default_configs(runner, problem, name, defaults)
        configs += [random_config(kernel, route, rng) for _ in range(randoms)]
        require_right(runner, problem, name, configs, cases)
    return kernels.keys() - UNIT_KERNELS


def check_covering(runner, problems, defaults):
    """Run a random config of each route that the covering design picks. Return the kernels' names.

    A route's turns go round `defaults`, and each also runs the kernel's defaults for the devices that it finds there.
    """
    ran = set()
    for problem, name, route, turn in covering(problems, runner.device):
        rng = random.Random(f"{problem.label} {name} {route.shared}")
        configs = default_configs(runner, problem, name, defaults[turn % len(defaults)])
        configs.append(random_config(problem.kernels(runner.device)[name], route, rng))
        require_right(runner, problem, name, configs, list(answers(problem)))
        ran.add(name)
    return ran - UNIT_KERNELS


def check_sample(runner, problems, *, most=2, first_defaults=()):
    """Run each kernel on up to `most` problems. Return the kernels' names."""
    ran = collections.Counter()
    for number, problem in enumerate(problems):
        spent = {name for name, count in ran.items() if count >= most}
        ran.update(check(runner, problem, defaults=() if number else first_defaults, without=spent))
    return set(ran)


def kernel_names(op, runner):
    """Those that the device can run, but for the matrix units', which test_matrix.py runs on every device."""
    features = set(runner.device.features) - UNITS
    return {kernel.name for kernel in built_in_operations()[op].kernels if features.issuperset(kernel.requires)}


def test_every_operation_has_problems_to_try():
    assert set(MATRICES) == set(OPS)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.full_only(device=["pocl"], op=SLOW_ON_POCL)
def test_defaults_and_random_configs_are_right(runner, op, full):
    problems, device = awkward_problems(op, full=full), runner.device
    if full:
        ran = check_covering(runner, problems, defaults=[[device], [PAPER_GPU], [device], []])
    elif is_pocl(device):
        ran = check_sample(runner, problems, most=1)
    else:
        ran = check_sample(runner, problems, most=2 if device.kind == "gpu" else 1, first_defaults=[device])
    assert ran == kernel_names(op, runner)


@pytest.mark.parametrize("op", OPS)
def test_oclgrind_finds_no_bad_access_or_race(simulator, op, full):
    problems = sorted(awkward_problems(op, full=full, seed=1), key=lambda problem: problem.bytes_moved)
    if op in FUSING_OPS:
        problems = [fused(problem, 3 * number) if number % 3 else problem for number, problem in enumerate(problems)]
    ran = check_covering(simulator, problems, [[PAPER_GPU], []]) if full else check_sample(simulator, problems, most=1)
    assert ran == kernel_names(op, simulator)


@pytest.mark.parametrize("op", FUSING_OPS)
@pytest.mark.full_only(op=["conv_transpose2d", "gemm"])
def test_every_kernel_applies_the_epilogue(quick_runner, op, thorough):
    bare = awkward_problems(op, full=thorough, seed=2)
    problems = [fused(problem, number) for number, problem in enumerate(bare, len(op))]
    if thorough:
        ran = check_covering(quick_runner, problems, defaults=[[quick_runner.device], [], [], []])
    else:
        ran = check_sample(quick_runner, problems, most=1)
    assert ran == kernel_names(op, quick_runner)


def sliced_problems(op, full, seed):
    """Every other one of a fusing operation has an epilogue, whose residual stays dense."""
    for number, problem in enumerate(awkward_problems(op, full=full, seed=seed)):
        is_fused = op in FUSING_OPS and number % 2 == 0
        yield sliced(fused(problem, 3 * number) if is_fused else problem, number + len(op))


@pytest.mark.parametrize("op", SLICING_OPS)
def test_every_kernel_writes_its_slice_and_nothing_else(quick_runner, op, full, thorough):
    if op not in ("conv2d", "pool2d", "resize", "elementwise") and not full:
        pytest.skip("it mostly shares its stores with conv2d; run with --full")
    problems = sliced_problems(op, thorough, seed=3)
    if thorough:
        ran = check_sample(quick_runner, problems, most=4, first_defaults=[quick_runner.device, PAPER_GPU])
    else:
        ran = check_sample(quick_runner, problems, most=1)
    assert ran == kernel_names(op, quick_runner) - {"planar"}  # That one is for nchw.


@pytest.mark.parametrize("form", [{"op": "conv2d", "residual": True, "dtype": "float16"}, {"op": "qconv2d"}])
def test_a_depthwise_layer_writes_its_slice(quick_runner, form, full):
    sizes = {"batch": 2, "height": 5, "width": 7, "channels": 16, "out_channels": 16, "groups": 16, "filter": 3}
    for number in range(3) if full else [1]:
        problem = sliced(problem_of(form | sizes), number)
        configs = default_configs(quick_runner, problem, "direct", [quick_runner.device])
        require_right(quick_runner, problem, "direct", configs, list(answers(problem)))


@pytest.mark.parametrize("op", SLICING_OPS)
def test_oclgrind_finds_no_unaligned_store_in_a_slice(simulator, op, full):
    if not full:
        pytest.skip("it simulates every kernel again; run with --full")
    problems = sorted(sliced_problems(op, full, seed=4), key=lambda problem: problem.bytes_moved)
    assert check_sample(simulator, problems) == kernel_names(op, simulator) - {"planar"}


@pytest.mark.parametrize("width", [8, 16])
def test_wide_half_vectors_need_no_alignment(runner, width):
    fields = {"batch": 3, "height": 1, "width": 13, "channels": 31, "filter": [3, 1], "tile": 4, "pad": [0, 1, 3, 0]}
    problem = problem_of({"op": "winograd_input", "dtype": "float16", **fields})
    plan = problem.kernels(runner.device)["nhwc"].plan({"VEC": width, "RUN": 8, "LOCAL_C": 1, "LOCAL_T": 8})
    assert runner.run(plan, make_case(problem, seed=0), None).ok


@pytest.fixture(scope="module")
def shared_shapes(shared):
    lines = [json.loads(line) for line in (shared / "awkward-shapes.jsonl").read_text().splitlines()]
    return [line for line in lines if line["problem"]["op"] in OPS]


def test_shared_shapes_have_the_stated_sizes(shared_shapes):
    assert len(shared_shapes) == 45
    for line in shared_shapes:
        if line.get("refused"):
            with pytest.raises(InputError, match="larger than the padded input"):
                problem_of(line["problem"])
        for name in line.keys() & {"tiles", "output"}:
            assert list(getattr(problem_of(line["problem"]).fields, name)) == line[name]


@pytest.mark.parametrize("op", ["winograd_input", "col2im", "conv2d", "conv_transpose2d"])
@pytest.mark.full_only(op=["conv2d", "conv_transpose2d"])
def test_shared_shapes_are_right(quick_runner, shared_shapes, op, full, thorough):
    listed = [line["problem"] for line in shared_shapes if line["problem"]["op"] == op and not line.get("refused")]
    if "layout" in built_in_operations()[op].fields.__dataclass_fields__:
        listed = [{**values, "layout": layout} for values in listed for layout in ("nhwc", "nchw")]
    for values in listed if thorough else random.Random(0).sample(listed, 1):
        assert check(quick_runner, problem_of(values), defaults=[quick_runner.device], randoms=int(full))

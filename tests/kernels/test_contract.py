"""The contract of every kernel found: its default, and any legal config, is right on any size."""

import json
import random

import pytest

from tests.kernels.problems import MATRICES, awkward_problems
from tests.support import PAPER_GPU, make_case, problem_of
from tuner.errors import InputError
from tuner.kernels import built_in_operations
from tuner.space import Grid

OPS = list(built_in_operations())


def random_config(kernel, rng):
    route = rng.choice(kernel.routes)
    grids = {name: Grid(stage.space) for name, stage in route.stages.items()}
    return route.join({name: grid.config(rng.choice(grid.listing.points)) for name, grid in grids.items()})


def check(runner, problem, *, defaults, randoms):
    """Returns the names of the kernels that ran."""
    case, rng = make_case(problem, seed=1), random.Random(problem.label)
    kernels = problem.kernels(runner.device)
    for name, kernel in kernels.items():
        configs = []
        for device in defaults:
            bound = problem.kernels(device)[name]
            configs += filter(kernel.fits, [bound.route_default(bound.routes[0], {})])
        fitting = filter(kernel.fits, (random_config(kernel, rng) for _ in range(1000)))
        configs += [next(fitting) for _ in range(randoms)]
        assert configs
        for config in configs:
            outcome = runner.run(kernel.plan(config), case, None)
            assert outcome.ok, f"{problem.label}, {name} {config}: {outcome.status} {outcome.evidence}"
    return set(kernels)


def kernel_names(op):
    return {kernel.name for kernel in built_in_operations()[op].kernels}


def test_every_operation_has_problems_to_try():
    assert set(MATRICES) == set(OPS)


@pytest.mark.parametrize("op", OPS)
def test_defaults_and_random_configs_are_right(runner, op, full):
    ran = set()
    for number, problem in enumerate(awkward_problems(op, full=full)):
        defaults = [runner.device, PAPER_GPU] if full else [runner.device][: 1 - number % 2]
        ran |= check(runner, problem, defaults=defaults, randoms=2 if full else 1)
    assert ran == kernel_names(op)


@pytest.mark.parametrize("op", OPS)
def test_oclgrind_finds_no_bad_access_or_race(simulator, op, full):
    ran = set()
    for problem in awkward_problems(op, full=full, seed=1):
        ran |= check(simulator, problem, defaults=[PAPER_GPU] if full else [], randoms=2 if full else 1)
    assert ran == kernel_names(op)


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
    assert len(shared_shapes) >= 33
    for line in shared_shapes:
        if line.get("refused"):
            with pytest.raises(InputError, match="larger than the padded input"):
                problem_of(line["problem"])
        for name in line.keys() & {"tiles", "output"}:
            assert list(getattr(problem_of(line["problem"]).fields, name)) == line[name]


@pytest.mark.parametrize("op", OPS)
def test_shared_shapes_are_right(runner, shared_shapes, op, full):
    listed = [line["problem"] for line in shared_shapes if line["problem"]["op"] == op and not line.get("refused")]
    if "layout" in built_in_operations()[op].fields.__dataclass_fields__ and op != "conv_transpose2d":
        listed = [{**values, "layout": layout} for values in listed for layout in ("nhwc", "nchw")]
    if not listed:
        pytest.skip(f"the shared shapes have no {op}")
    for values in listed if full else random.Random(0).sample(listed, 2):
        assert check(runner, problem_of(values), defaults=[runner.device], randoms=2 if full else 0)

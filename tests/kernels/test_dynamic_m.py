"""Products that take m as an argument: one program for each config, which is right around the edges of its tiles."""

import dataclasses
import random

import pytest

from tests.helpers import PAPER_GPU, problem_of
from tests.kernels.test_matrix import has_room, repeated, require_right
from tuner.core import PREPARE, Grid, first_default
from tuner.core.plan import program_text

GEMM = {"op": "gemm", "n": 40, "k": 72, "bias": True}
QGEMM = {"op": "qgemm", "n": 24, "k": 37, "bias": True}
INT4 = {"op": "int4_gemm", "n": 24, "k": 96, "bias": True}
HALVES = {"dtype": "float16"}
SPLIT_TILE = {"STAGED": 2, "MR": 2, "NR": 1, "VEC": 4, "KB": 16, "LOCAL_M": 8, "LOCAL_N": 4, "SPLIT": 2}
WHOLE_TILE = SPLIT_TILE | {"STAGED": 1, "MR": 4, "SPLIT": 1}
SHORT_RING = {"COPIERS": 0, "WARPS_M": 4, "MR": 1, "NR": 2, "KB": 64, "STAGES": 3}

# Each is a problem without its m, a kernel, and a part of its config. The first few run in the default suite.
DESIGNS = {
    "registers": (GEMM | {"batch": 2, "residual": True}, "blocked", {"STAGED": 0, "MR": 3, "LOCAL_M": 2}),
    "tiled": (GEMM | {"batch": 2, "shared_b": True}, "blocked", SPLIT_TILE),
    "thin": (GEMM | {"batch": 2}, "thin", {"MR": 4}),
    "bytes": (QGEMM, "blocked", {"MR": 4}),
    "mma": (GEMM | HALVES | {"k": 523}, "mma", {"SPLIT": 2, "WARPS_M": 2, "MR": 1}),
    "registers along k": (GEMM | {"transpose_b": True}, "blocked", {"STAGED": 0, "MR": 4}),
    "registers, one row": (GEMM, "blocked", {"STAGED": 0, "MR": 1}),
    "registers, sliced": (GEMM | {"out_pitch": 49, "out_offset": 3}, "blocked", {"STAGED": 0}),
    "image": (GEMM, "blocked", {"STAGED": 0, "IMAGE": 1, "VEC": 4}),
    "tiled, whole k": (GEMM | HALVES | {"batch": 3, "transpose_b": True}, "blocked", WHOLE_TILE),
    "thin along k": (
        GEMM | HALVES | {"transpose_b": True, "residual": True},
        "thin",
        {"MR": 16, "NR": 2, "VEC": 4, "KB": 2},
    ),
    "thin, one row": (GEMM, "thin", {"MR": 1}),
    "half": (GEMM | HALVES | {"math": "float16"}, "half", {}),
    "avx2": (QGEMM | {"batch": 2, "out_dtype": "float32"}, "avx2", {}),
    "vnni": (QGEMM, "vnni", {"MR": 3, "STRIPS": 2}),
    "dot": (QGEMM, "dot_khr", {}),
    "wide sums": (QGEMM | {"n": 2, "k": 70_000, "batch": 2}, "blocked", {"MR": 2, "LOCAL_M": 1}),
    "mma, bytes": (QGEMM | {"batch": 2}, "mma", {"WARPS_M": 2, "MR": 1}),
    "mma, tf32": (GEMM | {"math": "tf32", "batch": 2}, "mma", {"WARPS_N": 1, "NR": 2}),
    "wgmma": (GEMM | HALVES | {"residual": True}, "wgmma", {"COPIERS": 4, "WARPS_M": 4, "MR": 1, "SPLIT": 1}),
    "wgmma, split": (GEMM | {"math": "split"}, "wgmma", SHORT_RING),
    "wgmma, bytes": (QGEMM, "wgmma", {"WARPS_M": 4, "MR": 1}),
    "int4 thin": (INT4, "thin", {}),
    "int4 blocked": (INT4 | {"zero_points": True}, "blocked", {}),
    "int4 slabs": (INT4, "slabs", {"BANDS": 2}),
    "int4 thin_mma": (INT4 | HALVES, "thin_mma", {}),
    "int4 mma": (INT4 | HALVES, "mma", {"WARPS_N": 1, "NR": 2}),
    "int4 wgmma": (INT4 | HALVES | {"k": 100}, "wgmma", {"WARPS_N": 1, "NR": 2}),
}
QUICK = 5


def at(values, m, dynamic_m=True):
    return problem_of(values | {"m": m, "dynamic_m": dynamic_m})


def with_twins(device):
    """A device without matrix units runs their instructions' portable twins."""
    return dataclasses.replace(device, features=tuple({*device.features, "mma", "wgmma", "tensor_maps"}))


def tile_rows(name, plan):
    """Return the rows of a work-item's tile and of a work-group's."""
    launch = next(each for each in reversed(plan.launches) if "MR" in each.defines)
    macros = launch.defines
    if name == "thin_mma":
        return [8 * macros["NR"]]
    if name in ("mma", "wgmma"):
        is_transposed = macros["SWAPPED"] or macros["FLIPPED"]
        return [8 * macros["NR"] * macros["WARPS_N"] if is_transposed else 16 * macros["MR"] * macros["WARPS_M"]]
    across = macros.get("BANDS") or macros.get("STRIPS") or macros.get("LOCAL_M")
    across = across or (1 if name == "thin" else launch.local_size[1])
    return [macros["MR"], macros["MR"] * across]


def check_around_tiles(runner, design):
    values, name, part = DESIGNS[design]
    device = with_twins(runner.device)
    kernel = at(values, 40).kernels(device).get(name)
    if kernel is None or (part.get("IMAGE") and "images" not in device.features):
        pytest.skip("the device lacks what this design requires")

    rng = random.Random(design)
    config = first_default([kernel], part).config
    assert part.items() <= config.items()
    if name == "wgmma":
        config |= {"REPEATS": repeated(kernel, config, rng).launches[-1].defines["REPEATS"]}
    assert has_room(kernel.plan(config), device)

    tiles = tile_rows(name, kernel.plan(config))
    sizes = {1, 2 * tiles[-1] + 3, *(tile + step for tile in tiles for step in (-1, 0, 1))} - {0}
    if name in ("mma", "wgmma") and runner.device.kind != "simulator":
        sizes.add(9 * tiles[0] + 1)  # Tiles go in bands of 8.
    programs = set()
    for m in sorted(sizes):
        problem = at(values, m)
        plan = problem.kernels(device)[name].plan(config)
        require_right(runner, problem, plan)
        programs.add(tuple(map(program_text, plan.launches)))
    assert len(programs) == 1


@pytest.mark.parametrize("design", DESIGNS)
def test_a_config_is_right_below_at_and_above_its_tiles(quick_runner, design, full):
    if not full and design not in list(DESIGNS)[:QUICK]:
        pytest.skip("it shares its design with an earlier case; run with --full")
    check_around_tiles(quick_runner, design)


@pytest.mark.parametrize("design", [design for design in DESIGNS if design != "wide sums"])
def test_oclgrind_finds_no_bad_access_around_the_tiles(simulator, design, full):
    if not full:
        pytest.skip("it simulates each design at several sizes; run with --full")
    check_around_tiles(simulator, design)


def prepared_part(plan):
    launches = [launch for launch in plan.launches if launch.stage == PREPARE]
    names = {name for launch in launches for name in launch.buffer_names}
    return [(each.global_size, each.args) for each in launches], [each for each in plan.buffers if each.name in names]


@pytest.mark.parametrize("values", [GEMM | HALVES | {"k": 523}, QGEMM, INT4 | HALVES], ids=lambda each: each["op"])
def test_spaces_programs_and_prepared_weights_are_the_same_at_every_m(values):
    device, rng = with_twins(PAPER_GPU), random.Random(0)
    few, many = (at(values, m).kernels(device) for m in (1, 50_001))
    assert few.keys() == many.keys()

    for name in few:
        space, other = (kernels[name].routes[0].stages[""].space for kernels in (few, many))
        assert (space.parameters, space.rules, space.sizes) == (other.parameters, other.rules, other.sizes)
        wish = {parameter: rng.choice(choices) for parameter, choices in space.parameters.items()}
        config = next(filter(few[name].fits, Grid(space).nearest(wish)))
        small, large = few[name].plan(config), many[name].plan(config)
        assert list(map(program_text, small.launches)) == list(map(program_text, large.launches))
        assert prepared_part(small) == prepared_part(large)


@pytest.mark.parametrize("values", [GEMM, GEMM | HALVES | {"transpose_b": True}, QGEMM, INT4])
@pytest.mark.parametrize("m", [1, 8, 20, 700])
def test_the_default_follows_m_as_at_a_fixed_size(values, m):
    fixed, dynamic = (first_default(at(values, m, flag).kernels(PAPER_GPU).values()) for flag in (False, True))
    assert dynamic.kernel == fixed.kernel
    assert fixed.config.items() <= dynamic.config.items()


def test_the_field_is_absent_at_its_default():
    assert "dynamic_m" not in at(GEMM, 3, dynamic_m=False).as_dict()

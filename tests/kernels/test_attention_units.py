"""Attention on matrix units. A device without those runs their instructions' portable twins."""

import dataclasses
import random

import pytest

from tests.helpers import PAPER_GPU, make_case, problem_of
from tests.kernels.test_attention import case_of, extreme_inputs
from tuner.core import Grid, first_default
from tuner.core.plan import Plan, program_text, with_buffer_names

UNITS = ("wgmma", "mma")
HOPPER = dataclasses.replace(PAPER_GPU, features=UNITS, compute_units=132)
PLAIN = {"STAGES": 2, "COPIERS": 0, "Q_REGISTERS": 0, "LOOKAHEAD": 0, "TURNS": 0, "HANDOVER": 0, "SPLIT": 1}
PLAIN |= {"JOIN": 0, "REPEATS": 1}

# Each case differs from the plain one in few ways, so that the ones that fail name the fault.
RAGGED = {"batch": 2, "queries": 75, "keys": 203, "heads": 2, "head_size": 64}
PIPELINED = {"WARPS": 8, "COPIERS": 4, "LOOKAHEAD": 1}
GROUPED = {"heads": 6, "kv_heads": 2, "queries": 29}
CASES = {
    "mma": ("mma", {}, {}),
    "mma-q_registers": ("mma", {"head_size": 24}, {"Q_REGISTERS": 1, "WARPS": 2, "STAGES": 3}),
    "mma-widest": ("mma", {"head_size": 256, "queries": 19, "keys": 41}, {"WARPS": 1, "BLOCK_KEYS": 16}),
    "mma-full_mask": ("mma", {"mask": "full", "head_size": 72, **GROUPED}, {"BLOCK_KEYS": 16}),
    "mma-split": ("mma", {**GROUPED, "queries": 1, "mask": "keys"}, {"WARPS": 1, "SPLIT": 8}),
    "mma-float_mask": ("mma", {"mask": "full", "float_mask": True}, {}),
    "wgmma": ("wgmma", {}, {}),
    "wgmma-float_mask": ("wgmma", {"mask": "keys", "float_mask": True, "batch": 3}, {}),
    "wgmma-short_panel": ("wgmma", {"head_size": 32}, {}),
    "wgmma-two_panels": ("wgmma", {"head_size": 128, "batch": 1}, {}),
    "wgmma-three_short_panels": ("wgmma", {"head_size": 88, "batch": 1}, {"BLOCK_KEYS": 112}),
    "wgmma-widest": ("wgmma", {"head_size": 256, "batch": 1, "queries": 19, "keys": 71}, {}),
    "wgmma-q_registers": ("wgmma", {"head_size": 64}, {"Q_REGISTERS": 1, "LOOKAHEAD": 1, "BLOCK_KEYS": 64}),
    "wgmma-lookahead": ("wgmma", {}, {"LOOKAHEAD": 1, "STAGES": 3}),
    "wgmma-copiers": ("wgmma", {}, {"COPIERS": 4}),
    "wgmma-pipelined": ("wgmma", {}, PIPELINED),
    "wgmma-turns": ("wgmma", {"queries": 150, "batch": 1}, {**PIPELINED, "WARPS": 12, "TURNS": 1}),
    "wgmma-handover": ("wgmma", {}, {**PIPELINED, "HANDOVER": 1, "Q_REGISTERS": 1}),
    "wgmma-packed": ("wgmma", {"packed": True, "keys": 75, "mask": "keys", "head_size": 32}, {"BLOCK_KEYS": 64}),
    "wgmma-causal": ("wgmma", {"causal": True, **GROUPED}, PIPELINED),
    "wgmma-rows_without_keys": ("wgmma", {"causal": True, "queries": 140, "keys": 40, "head_size": 8}, {}),
    "wgmma-repeats": ("wgmma", {"queries": 139, "keys": 70, "mask": "keys"}, {"COPIERS": 4, "REPEATS": 8}),
    "wgmma-causal_repeats": (
        "wgmma",
        {"causal": True, **GROUPED, "queries": 90},
        {**PIPELINED, "TURNS": 1, "REPEATS": 3},
    ),
    "mma-join": ("mma", {**GROUPED, "queries": 7, "mask": "keys"}, {"WARPS": 1, "SPLIT": 8, "JOIN": 1}),
    "wgmma-join": ("wgmma", {"causal": True, **GROUPED, "queries": 3}, {"COPIERS": 4, "SPLIT": 4, "JOIN": 1}),
    "wgmma-split": ("wgmma", {"causal": True, **GROUPED, "queries": 3}, {"COPIERS": 4, "SPLIT": 4}),
}
# The twins are slow to build, so the default suite runs these, which have all the choices between them.
QUICK = ("mma-join", "wgmma-causal_repeats", "wgmma-packed")


def attention(**fields):
    return problem_of({"op": "attention", "dtype": "float16", **fields})


def kernel_of(problem, design, device):
    return problem.kernels(dataclasses.replace(device, features=UNITS))[design]


def planned(case, device, **changes):
    design, fields, config = CASES[case]
    problem = attention(**RAGGED | fields | changes)
    return problem, kernel_of(problem, design, device).plan(PLAIN | {"WARPS": 4, "BLOCK_KEYS": 32} | config)


def attending(plan):
    return next(launch for launch in plan.launches if launch.entry == "attend")


def has_room(plan, device):
    """Say whether the twins fit, with the 16 bytes that they take for each work-item."""
    launch = attending(plan)
    needed = launch.defines["LOCAL_BYTES"] + 16 * launch.local_size[0]
    return "wgmma" in device.features or needed <= device.local_memory_bytes


def require_right(runner, problem, plan, case=None):
    if "mma" not in runner.device.features:
        plan = dataclasses.replace(plan, launches=[dataclasses.replace(each, options=()) for each in plan.launches])
    outcome = runner.run(plan, case or make_case(problem, seed=1), None)
    config = {name: attending(plan).defines[name] for name in ("WGMMA", "WARPS", "BLOCK_KEYS", *PLAIN)}
    assert outcome.ok, f"{problem.label}, {config}: {outcome.status} {outcome.evidence}"


@pytest.mark.parametrize("case", CASES)
def test_each_choice_is_right(quick_runner, case, full):
    if not (full or case in QUICK or quick_runner.device.kind == "gpu"):
        pytest.skip("each case is a build; run with --full")
    problem, plan = planned(case, quick_runner.device)
    if not has_room(plan, quick_runner.device):
        pytest.skip("the device has too little local memory")
    require_right(quick_runner, problem, plan)


@pytest.mark.parametrize(("case", "mask"), [("mma-split", "keys"), ("wgmma-causal", "full"), ("wgmma-split", "none")])
def test_extreme_masks_and_scores_are_right(quick_runner, case, mask, thorough):
    if not (thorough or quick_runner.device.kind == "gpu"):
        pytest.skip("each case is a build; run with --full")
    sizes = {"queries": 5, "keys": 150, "head_size": 16}
    masked, _ = planned(case, quick_runner.device, **sizes, mask="keys" if mask == "none" else mask)
    problem, plan = planned(case, quick_runner.device, **sizes, mask=mask)
    for inputs in extreme_inputs(masked):
        own = {buffer.name: inputs[buffer.name] for buffer in problem.buffers if buffer.role == "input"}
        require_right(quick_runner, problem, plan, case_of(problem, own))


def draw(rng):
    kv_heads = rng.randint(1, 2)
    fields = {"batch": rng.randint(1, 2), "kv_heads": kv_heads, "heads": kv_heads * rng.choice((1, 1, 3, 4))}
    fields |= {"queries": rng.choice((1, 5, 64, 131)), "keys": rng.choice((1, 33, 128, 197, 530))}
    fields |= {"head_size": rng.choice((32, 64, 128, 8 * rng.randint(1, 32))), "causal": rng.random() < 0.4}
    fields |= {"mask": rng.choice(("none", "keys", "full"))}
    return fields | ({"packed": True, "keys": fields["queries"]} if rng.random() < 0.25 else {})


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("design", UNITS)
def test_random_configs_are_right(quick_runner, design, seed, thorough):
    if not (thorough or quick_runner.device.kind == "gpu"):
        pytest.skip("each config is a build; run with --full")
    rng = random.Random(f"{design} {seed}")
    problem = attention(**draw(rng))
    kernel = kernel_of(problem, design, quick_runner.device)
    grid = Grid(kernel.routes[0].stages[""].space)
    configs = [grid.config(point) for point in rng.sample(list(grid.listing.points), grid.listing.count)]
    plans = (kernel.plan(config) for config in configs if kernel.fits(config))
    require_right(quick_runner, problem, next(plan for plan in plans if has_room(plan, quick_runner.device)))


@pytest.mark.parametrize("case", ["mma-split", "mma-join", "mma-full_mask", "wgmma-causal", "wgmma-packed"])
def test_oclgrind_finds_no_bad_access_or_race(simulator, case, full):
    if not full and case != "mma-split":
        pytest.skip("the twins are slow to simulate; run with --full")
    sizes = {"queries": 37, "keys": 37} if case == "wgmma-packed" else {"queries": 5, "keys": 70}
    require_right(simulator, *planned(case, simulator.device, batch=1, heads=2, kv_heads=1, head_size=8, **sizes))


@pytest.mark.parametrize("design", UNITS)
def test_every_head_size_has_a_default(design):
    for head_size in range(8, 257, 8):
        kernel = kernel_of(attention(queries=300, keys=300, heads=4, head_size=head_size, mask="full"), design, HOPPER)
        config = kernel.routes[0].stages[""].default(HOPPER)
        assert kernel.fits(config), head_size


@pytest.mark.parametrize(
    ("dtype", "features", "first"),
    [("float16", UNITS, "wgmma"), ("float16", ("mma",), "mma"), ("float32", UNITS, None)],
)
def test_matrix_units_serve_halves_first(dtype, features, first):
    kernels = attention(**RAGGED, dtype=dtype).kernels(dataclasses.replace(HOPPER, features=features))
    assert next(iter(kernels)) == first if first else set(kernels).isdisjoint(UNITS)


def test_wgmma_keeps_q_in_registers_only_with_lookahead():
    """ptxas overwrites them otherwise, where a block has as many keys as a head has columns."""
    kernel = kernel_of(attention(queries=300, keys=300, heads=4, head_size=64), "wgmma", HOPPER)
    config = first_default([kernel], {"BLOCK_KEYS": 64, "Q_REGISTERS": 1, "LOOKAHEAD": 1, "TURNS": 0}).config
    assert config["Q_REGISTERS"]
    assert not kernel.fits({**config, "LOOKAHEAD": 0})


def test_one_query_divides_its_keys_by_default():
    problem = attention(queries=1, keys=8192, heads=32, kv_heads=8, head_size=128)
    default = first_default(problem.kernels(HOPPER).values())
    assert (default.kernel, default.config["JOIN"]) == ("wgmma", 1)
    assert default.config["SPLIT"] > 1


@pytest.mark.parametrize("case", ["mma-join", "wgmma-join"])
def test_a_join_leaves_its_counts_ready_for_the_next_launch(quick_runner, case, thorough):
    if not (thorough or case in QUICK or quick_runner.device.kind == "gpu"):
        pytest.skip("each case is a build; run with --full")
    problem, plan = planned(case, quick_runner.device)
    clear, attend = plan.launches
    # The first launch stores its results elsewhere, so only the second can make y right.
    spare = dataclasses.replace(problem.buffers[-1], name="spare", role="scratch")
    earlier = with_buffer_names(attend, {"y": spare.name}, attend.stage)
    require_right(quick_runner, problem, Plan([*plan.buffers, spare], [clear, earlier, attend]))


@pytest.mark.parametrize("design", UNITS)
@pytest.mark.parametrize(
    "lengths",
    [[(1, 3000), (1, 8192), (2, 100_000)], [(40, 40), (100, 100), (197, 197)], [(1500, 1500), (2048, 9000)]],
    ids=["few_rows", "few_keys", "long"],
)
def test_defaults_share_their_programs_within_a_kind_of_lengths(design, lengths):
    def programs(queries, keys):
        problem = attention(queries=queries, keys=keys, heads=32, kv_heads=8, head_size=64)
        kernel = kernel_of(problem, design, HOPPER)
        return tuple(map(program_text, kernel.plan(first_default([kernel]).config).launches))

    assert len({programs(*each) for each in lengths}) == 1

"""Attention on what the contract's sample may miss: every head size, extreme masks and scores, and wrong answers."""

import dataclasses
import itertools

import numpy as np
import pytest

from tests.helpers import PAPER_GPU, make_case, problem_of
from tests.kernels.problems import awkward_problems
from tests.kernels.test_contract import check, default_configs, require_right
from tests.kernels.test_phone_designs import ADRENO
from tuner.checking.accuracy import Reference
from tuner.checking.case import Case, OutputCheck
from tuner.core import first_default
from tuner.core.plan import program_text, scratch_bytes
from tuner.errors import InputError
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.runner import Runner

CPU = dataclasses.replace(PAPER_GPU, kind="cpu", vector_width=16, compute_units=2, features=("cpu",))
HOPPER = dataclasses.replace(PAPER_GPU, compute_units=132)


@pytest.fixture(scope="session")
def only_in_full(full):
    """Skips a test before its runner is started."""
    if not full:
        pytest.skip("it needs --full")


def attention(**fields):
    return problem_of({"op": "attention", "heads": 4, "kv_heads": 2, "head_size": 16, **fields})


def default_plan(problem, device):
    kernels = problem.kernels(device)
    default = first_default(kernels.values())
    return kernels[default.kernel].plan(default.config)


def case_of(problem, inputs):
    expected = problem.operation.reference(problem.fields, inputs)["y"]
    return Case(inputs, OutputCheck({"y": Reference("y", expected, problem.tolerance)}))


def unfit_for(device):
    """Return the kernels that a runtime cannot finish, and never gets by default."""
    return {"lanes"} if device.platform == "rusticl" else set()


def require_defaults_right(runner, problem, cases, devices=()):
    """Run every kernel's default for the runner's device, and for other devices where that fits."""
    for name in sorted(problem.kernels(runner.device).keys() - unfit_for(runner.device)):
        configs = default_configs(runner, problem, name, [runner.device, *devices])
        distinct = {str(config): config for config in configs}
        require_right(runner, problem, name, list(distinct.values()), cases)


def extreme_inputs(problem):
    """Yield inputs under which a careless softmax overflows, or subtracts one infinity from another."""
    p = problem.fields
    plain = make_case(problem, seed=0).inputs

    for hidden in (-np.inf, -30_000, np.finfo(p.dtype).min):
        mask = np.zeros_like(plain["mask"])
        mask[0, ..., : p.keys - p.queries] = hidden
        mask[1, ..., p.keys // 2 :] = hidden
        yield {**plain, "mask": mask}

    # A row of -infinity gives zeros. One of -3.4e38 swallows its scores, and gives a mean.
    for hidden in (-np.inf, -3.4e38) if p.dtype == "float32" else (-np.inf,):
        mask = plain["mask"].copy()
        mask[0] = hidden
        yield {**plain, "mask": mask}

    # Scores of exactly ±1e4 and 0, which rise along the keys in one batch and are all alike in the other.
    q, k = np.zeros_like(plain["q"]), np.zeros_like(plain["k"])
    q[..., 0] = 100 / p.scale
    q[:, ::2] *= -1
    k[0, ..., 0] = 100 * np.round(np.linspace(-1, 1, p.keys))[:, None]
    k[1, ..., 0] = 100
    yield {**plain, "q": q, "k": k, "mask": np.zeros_like(plain["mask"])}

    # The same at about ±4e9, where one rounding of a score is hundreds.
    q = np.sign(q) * q.dtype.type(32752)
    k = np.sign(k) * k.dtype.type(65504)
    q[..., :8], k[..., :8] = q[..., :1], k[..., :1]
    yield {**plain, "q": q, "k": k, "mask": np.zeros_like(plain["mask"])}


def require_extremes_right(runner, thorough):
    forms = itertools.product(("full", "keys"), (True, False), ("float32", "float16"))
    for mask, causal, dtype in itertools.islice(forms, None if thorough else 1):
        problem = attention(batch=2, queries=5, keys=150, mask=mask, causal=causal, dtype=dtype)
        require_defaults_right(runner, problem, [case_of(problem, inputs) for inputs in extreme_inputs(problem)])


@pytest.mark.parametrize("mask", ["keys", "full"])
def test_a_row_that_the_lowest_float_hides_gives_the_mean_of_v(only_in_full, quick_runner, mask):
    problem = attention(batch=3, queries=5, keys=150, mask=mask, float_mask=True, dtype="float16")
    inputs = make_case(problem, seed=0).inputs
    last_row = problem.operation.reference(problem.fields, inputs)["y"][-1, -1, -1]
    np.testing.assert_allclose(last_row, inputs["v"][-1, :, -1].astype(np.float64).mean(axis=0), atol=1e-4)
    require_defaults_right(quick_runner, problem, [case_of(problem, inputs)])


def test_extreme_masks_and_scores_are_right(quick_runner, thorough):
    require_extremes_right(quick_runner, thorough)


def test_extreme_masks_and_scores_are_right_under_oclgrind(only_in_full, simulator):
    require_extremes_right(simulator, thorough=False)


def require_edges_right(runner, head_sizes, devices):
    """Under `causal` with more queries than keys, whole tiles of rows see no key."""
    for number, head_size in enumerate(head_sizes):
        queries, keys = ((50, 7), (3, 100), (37, 70))[number % 3]
        dtype = ("float32", "float16")[number % 2]
        problem = attention(queries=queries, keys=keys, head_size=head_size, causal=True, dtype=dtype)
        require_defaults_right(runner, problem, [make_case(problem, seed=0)], devices)


def test_head_sizes_and_causal_edges_are_right(only_in_full, runner, thorough):
    head_sizes = (8, 16, 24, 32, 40, 64, 80, 96, 128, 136, 248, 256) if thorough else (8, 72, 256)
    require_edges_right(runner, head_sizes, [HOPPER, ADRENO])


def test_head_sizes_and_causal_edges_are_right_under_oclgrind(only_in_full, simulator):
    require_edges_right(simulator, (8, 256, 24, 128), [HOPPER, CPU])


def test_it_is_right_on_rusticl(only_in_full, rusticl):
    with Runner(rusticl, Deadlines()) as runner:
        require_extremes_right(runner, thorough=False)
        require_edges_right(runner, (8, 256, 24), [])
        for problem in awkward_problems("attention", full=False):
            assert check(runner, problem, defaults=[rusticl], randoms=0, without=unfit_for(rusticl))

        # A loop ends there after 65,535 steps.
        for queries, head_size in ((1, 256), (9, 128), (9, 256)):
            problem = attention(queries=queries, keys=20_000, heads=1, kv_heads=1, head_size=head_size)
            assert runner.run(default_plan(problem, rusticl), make_case(problem, seed=0), None).ok


def test_a_nan_reaches_only_its_own_row(quick_runner):
    problem = attention(batch=2, queries=5, keys=150, mask="full", causal=True)
    inputs = make_case(problem, seed=0).inputs
    inputs["q"][1, 3, 2, 5] = np.nan
    case = case_of(problem, inputs)
    assert np.isnan(case.answer.references["y"].expected).sum() == problem.fields.head_size
    require_defaults_right(quick_runner, problem, [case])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("queries", "keys", "head_size"), [(197, 197, 64), (2, 8192, 128), (40, 30, 8)])
def test_the_check_rejects_wrong_answers(queries, keys, head_size, dtype):
    problem = attention(queries=queries, keys=keys, head_size=head_size, causal=True, dtype=dtype)
    p, case = problem.fields, make_case(problem, seed=0)

    def answer(fields, **more):
        return problem.operation.reference(fields, {**case.inputs, **more})["y"]

    def with_diagonal(shift):
        is_seen = np.tri(queries, keys, keys - queries + shift, bool)
        return answer(dataclasses.replace(p, causal=False, mask="full"), mask=np.where(is_seen, 0, -np.inf)[None])

    def complaint(y):
        return case.answer.judge({"y": y.astype(dtype)}).complaint

    assert complaint(with_diagonal(0)) is None
    assert complaint(with_diagonal(1))
    assert complaint(with_diagonal(-1))
    assert complaint(answer(dataclasses.replace(p, scale=1.05 * p.scale)))
    assert complaint(answer(p, q=np.zeros_like(case.inputs["q"])))  # a plain mean of v


def test_a_reference_in_pieces_is_the_whole_one(monkeypatch):
    problem = attention(batch=2, queries=300, keys=200, causal=True, mask="full")
    case = make_case(problem, seed=0)
    monkeypatch.setattr("tuner.kernels.common.pieces.PIECE_ELEMENTS", 1)
    in_pieces = problem.operation.reference(problem.fields, case.inputs)["y"]
    np.testing.assert_allclose(in_pieces, case.answer.references["y"].expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("paper", [CPU, HOPPER, ADRENO], ids=["cpu", "desktop", "phone"])
def test_defaults_share_their_programs_between_lengths(paper):
    def programs(**lengths):
        return tuple(program_text(launch) for launch in default_plan(attention(**lengths), paper).launches)

    assert len({programs(batch=length % 3 + 1, queries=length, keys=length) for length in (2, 9, 128, 1500)}) == 1
    assert len({programs(queries=1, keys=keys) for keys in (1, 33, 1024, 100_000)}) == 1


def test_one_query_fills_a_large_gpu_and_reads_its_keys_once():
    def plan(keys):
        return default_plan(attention(queries=1, keys=keys, heads=32, kv_heads=8, head_size=128), HOPPER)

    first, _ = plan(8192).launches
    tiles, parts = first.global_size[0] // first.local_size[0], first.global_size[1]
    assert tiles == 8
    assert tiles * parts >= HOPPER.compute_units
    assert scratch_bytes(plan(8192)) == scratch_bytes(plan(131_072))


@pytest.mark.parametrize("paper", [CPU, HOPPER, ADRENO], ids=["cpu", "desktop", "phone"])
def test_the_search_does_not_pass_over_the_default(paper):
    for head_size, queries in itertools.product((8, 40, 64, 128, 256), (1, 100)):
        problem = attention(queries=queries, keys=500, head_size=head_size)
        default = first_default(problem.kernels(paper).values())
        (kernel,) = (each for each in problem.operation.kernels if each.name == default.kernel)
        assert kernel.suits(problem.fields, default.config, paper), (problem.label, default)


def test_the_usual_scale_is_one_problem_and_no_part_of_its_label():
    usual = attention(queries=2, keys=3)
    assert usual.as_dict() == attention(queries=2, keys=3, scale=0.25).as_dict()
    assert usual.label == "attention queries=2 keys=3 heads=4 kv_heads=2 head_size=16"
    assert attention(queries=2, keys=3, scale=1).label.endswith(" scale=1.0")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"head_size": 20}, "head_size: cannot use 20; give a multiple of 8 up to 256"),
        ({"head_size": 264}, "head_size: cannot use 264"),
        ({"kv_heads": 3}, "kv_heads: 3 does not divide the 4 heads"),
        ({"scale": -1}, "scale: cannot use -1"),
        ({"scale": float("nan")}, "scale: cannot use nan"),
        ({"packed": True}, "packed: it needs as many queries as keys"),
        ({"mask": "rows"}, "mask: must be 'none', 'keys' or 'full'"),
        ({"math": "float16"}, "math: float16 is for the dtype float16"),
        ({"queries": 1 << 16, "keys": 1 << 16, "mask": "full"}, "the buffer mask .* is too large"),
    ],
)
def test_a_bad_problem_is_refused_by_field(fields, message):
    with pytest.raises(InputError, match=message):
        attention(**{"queries": 2, "keys": 3, **fields})

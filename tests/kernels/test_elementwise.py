"""What the contract test's problems leave out: each function on extreme values, ties, refusals and shared programs."""

import itertools

import numpy as np
import pytest

from tests.helpers import PAPER_GPU, is_pocl, make_case, problem_of
from tuner.checking.accuracy import Reference
from tuner.checking.case import Case, OutputCheck
from tuner.core import Tolerance
from tuner.core.kernel import first_default
from tuner.core.plan import program_text
from tuner.errors import InputError
from tuner.kernels.elementwise.reference import evaluate
from tuner.kernels.elementwise.shrinking import small

INF, NAN = np.inf, np.nan
EXACT = Tolerance(max_error=0)


def elementwise(expression, shape, dtypes, dtype="float32", **fields):
    values = {"expression": expression, "shape": shape, "dtypes": dtypes, "dtype": dtype, **fields}
    return problem_of({"op": "elementwise", **values})


def default_plan(problem, device, **preferred):
    kernel = problem.kernels(device)["strided"]
    return kernel.plan(first_default([kernel], preferred).config)


def require_rows(runner, rows, operands, dtype, tolerance, widths):
    """Run one launch whose rows are the expressions that key `rows`, and compare it and the reference with those."""
    expression = next(iter(rows))
    for number, row in list(enumerate(rows))[1:]:
        expression = f"where(eq(x{len(operands)}, {number}), {row}, {expression})"
    inputs = {f"x{k}": values for k, values in enumerate([*operands, np.arange(len(rows), dtype="int32")])}
    dtypes = [values.dtype.name for values in inputs.values()]
    strides = [[0, 1]] * len(operands) + [[1, 0]]
    problem = elementwise(expression, [len(rows), len(operands[0])], dtypes, dtype, strides=strides)

    check = OutputCheck({"y": Reference("y", np.array(list(rows.values()), dtype), tolerance)})
    ours = problem.operation.reference(problem.fields, inputs)["y"].astype(dtype)
    assert check.judge({"y": ours}).complaint is None
    for lanes in widths:
        outcome = runner.run(default_plan(problem, runner.device, VEC=lanes), Case(inputs, check), None)
        assert outcome.ok, f"VEC={lanes}: {outcome.status} {outcome.evidence}"


def pairs(values, dtype):
    return list(np.array(list(itertools.product(values, values)), dtype).T.copy())


@pytest.fixture
def widths(thorough):
    return [1, 2, 4, 8, 16] if thorough else [4]


def test_float_functions_are_accurate_everywhere(quick_runner, widths):
    from scipy import special

    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 500), np.linspace(0, 12, 3001), np.linspace(12, 110, 500)])
    x32 = np.concatenate([sizes, -sizes, [INF, -INF, NAN]]).astype("float32")
    x = x32.astype(float)
    with np.errstate(all="ignore"):
        rows = {"exp(x0)": np.exp(x), "log(x0)": np.log(x), "sqrt(x0)": np.sqrt(x), "pow(x0, -1.5)": x**-1.5}
        rows |= {"erf(x0)": special.erf(x), "tanh(x0)": np.tanh(x), "sin(x0)": np.sin(x), "cos(x0)": np.cos(x)}
        rows |= {"sigmoid(x0)": special.expit(x), "softplus(x0)": np.logaddexp(x, 0), "pow(x0, 3)": x**3}
        require_rows(quick_runner, rows, [x32], "float32", Tolerance(rtol=1.9e-6, atol=2e-38), widths)


def test_exact_float_functions_keep_nan_infinities_and_ties(quick_runner, widths):
    a, b = pairs([0, 0.5, -0.5, 1.5, 2.5, -2.5, 10, 2049, 65520, 3e9, -3e9, -3.4e38, INF, -INF, NAN], "float32")
    with np.errstate(all="ignore"):
        whole = np.nan_to_num(a.astype(float)).clip(-(2**31), 2**31 - 1).astype("int32")
        is_large = np.abs(a) >= 10
        rows = {
            "min(x0, x1)": np.minimum(a, b),
            "max(x0, x1)": np.maximum(a, b),
            "round(x0 / x1)": np.rint(a / b),
            "floor(x0) - ceil(-abs(x1))": np.floor(a) - np.ceil(-np.abs(b)),
            "float16(x0)": a.astype("float16"),
            "float32(int32(x0))": whole,
            "float32(int8(x0))": whole.astype("int8"),
            "float32(logical_or(isnan(x0), logical_not(le(x0, x1))))": ~(a <= b),
            "float32(logical_and(bool(x0), eq(lt(x0, x1), False)))": (a != 0) & ~(a < b),
            "where(le(10, abs(x0)), erf(x0) + tanh(x0), -inf)": np.where(is_large, 2 * np.sign(a), -INF),
        }
    require_rows(quick_runner, rows, [a, b], "float32", EXACT, widths)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_have_64_bits_and_never_trap(quick_runner, widths, dtype):
    limits = np.iinfo(dtype)
    operands = pairs([0, 1, -1, 2, -7, 5, 200, limits.min, limits.max], dtype)

    def power(a, b):
        return pow(a, b, 2**64) if b >= 0 else a ** (b % 2) * (abs(a) == 1)

    functions = {
        "x0 * x1 - x0": lambda a, b: a * b - a,
        "x0 / x1": lambda a, b: b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
        "pow(x0, x1)": power,
        "abs(x0) + -x1": lambda a, b: abs(a) - b,
        "min(x0, 3000000000) + max(x0, x1)": lambda a, b: min(a, 3000000000) + max(a, b),
        "int8(x0) * uint8(x1)": lambda a, b: ((a + 128) % 256 - 128) * (b % 256),
        "int32(x0 + x1)": lambda a, b: (a + b + 2**31) % 2**32 - 2**31,
    }
    values = [each.tolist() for each in operands]
    rows = {text: [(y + 2**63) % 2**64 - 2**63 for y in map(each, *values)] for text, each in functions.items()}
    require_rows(quick_runner, rows, operands, "int64", EXACT, widths)


def test_quantizing_rounds_ties_as_a_float32_division_does(runner):
    rng = np.random.default_rng(0)
    scales = rng.uniform(1e-3, 3, 4096).astype("float32")
    x = (rng.integers(-128, 127, 4096) + 0.5).astype("float32") * scales
    assert (np.rint(x / scales) != np.rint(x * (1 / scales))).any()
    rows = {"round(div(x0, x1))": np.rint(x / scales)}
    require_rows(runner, rows, [x, scales], "int8", EXACT, [1 if is_pocl(runner.device) else 16])


def test_the_most_inputs_and_axes_fit_in_the_arguments(quick_runner):
    windows = [[0, 2, 0, 2, 0, 2, 0, 2, k % 2, 2, 0, 2 - k % 2, 1, 3, k % 3, 4] for k in range(16)]
    strides = [[axis + k + 5 for axis in range(8)] for k in range(16)]
    expression = " + ".join(f"x{k} * {k + 0.5}" for k in range(16))
    problem = elementwise(expression, [2] * 6 + [3, 5], ["float32"] * 16, strides=strides, windows=windows)

    plan = default_plan(problem, quick_runner.device, VEC=1)
    assert sum(getattr(argument, "nbytes", 8) for argument in plan.launches[0].args) <= 1024
    assert quick_runner.run(plan, make_case(problem, seed=0), None).ok


def test_other_sizes_and_literals_share_a_program():
    def text(pixels, channels, scale):
        strides = [[channels, 1], [0, 1]]
        problem = elementwise(f"max(x0 * {scale} + x1, 0)", [pixels, channels], ["float32"] * 2, strides=strides)
        return program_text(default_plan(problem, PAPER_GPU).launches[0])

    assert text(49, 64, 0.5) == text(3136, 256, 0.125)


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        ("log(x0) * sqrt(x1)", "float32"),
        ("exp(x0 + x1) * 1e-12", "float32"),
        ("eq(x0, x1)", "bool"),
        ("round(sigmoid(x0 * x1) * 255)", "uint8"),
        ("round(tanh(x0 + x1) * 2000) * 0.1", "float32"),
        ("1 / (exp(x0) - exp(x1))", "float16"),
    ],
)
def test_trials_fail_a_wrong_kernel_and_pass_an_inexact_one(expression, dtype):
    problem = elementwise(expression, [300, 100], ["float32"] * 2, dtype, strides=[[100, 1], [0, 1]])
    case = make_case(problem, seed=0)
    places = np.indices(problem.fields.shape, sparse=True)

    for sign in (1, -1):
        inexact = [at for at, node in enumerate(problem.fields.nodes) if node.function in ("exp", "sigmoid", "tanh")]
        y = evaluate(problem.fields, case.inputs, places, {at: sign**at * 1e-6 for at in inexact})
        assert case.answer.judge({"y": y}).complaint is None

    shifted = {**case.inputs, "x1": np.roll(case.inputs["x1"], 1)}
    assert case.answer.judge({"y": evaluate(problem.fields, shifted, places)}).complaint


def test_a_small_problem_builds_the_large_one_s_program():
    shape, strides = [8, 3136, 96], [[3136 * 64, 1, 3136], [3136 * 32, 32, 1]]
    windows = [[0, 8, 0, 3136, 0, 64], [0, 8, 0, 3136, 64, 96]]
    fields = {"strides": strides, "offsets": [0, -64], "windows": windows}
    large = elementwise("where(inside(x0), x0, x1)", shape, ["float32"] * 2, **fields)
    shrunk = problem_of({"op": "elementwise", **vars(small(large.fields, {}))})

    assert shrunk.bytes_moved < 50_000
    texts = [program_text(default_plan(each, PAPER_GPU).launches[0]) for each in (large, shrunk)]
    assert texts[0] == texts[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"expression": "add(x0, x1)"}, "add cannot mix floats and integers"),
        ({"expression": "exp(x1)"}, "exp takes floats, not integers"),
        ({"expression": "sigmod(x0)"}, "did you mean 'sigmoid'"),
        ({"expression": "x2"}, "unknown name 'x2'"),
        ({"expression": "min(x0)"}, "min takes 2 operands, not 1"),
        ({"expression": "where(x0, x0, x0)"}, "must be a bool"),
        ({"expression": "inside(neg(x0))"}, "inside takes an input"),
        ({"expression": "x0.real"}, "cannot use 'x0.real'"),
        ({"expression": "x0 = 1; x0"}, "a new name"),
        ({"expression": "t0 = x0"}, "must end with the result"),
        ({"expression": "add(x0,"}, "cannot read"),
        ({"expression": "x0" + "+x0" * 1600}, "nested too deeply"),
        ({"expression": f"x1 + {2**63}"}, "does not fit in 64 bits"),
        ({"shape": [1] * 9}, "shape: it has 9 axes"),
        ({"shape": [2**20, 2**20]}, "too large"),
        ({"strides": [[1]]}, "strides: give one entry for each of the 2 inputs"),
        ({"strides": [[1], [-1]]}, "x1 would be read at -7"),
        ({"windows": [[], [2, 9]]}, "x1 runs from 2 to 9"),
    ],
)
def test_bad_fields_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        elementwise(**{"expression": "x0", "shape": [8], "dtypes": ["float32", "int32"], **change})


@pytest.mark.parametrize(("channels", "lanes", "dtype"), [(3, 4, "float16"), (2, 8, "float32"), (7, 8, "int8")])
@pytest.mark.full_only(lanes=[8])
def test_short_rows_are_stored_together(quick_runner, channels, lanes, dtype):
    source = "int8" if dtype == "int8" else "float32"
    problem = elementwise("x0", [2, 40, channels], [source], dtype, strides=[[40 * channels, 1, 40]])
    plan = default_plan(problem, quick_runner.device, VEC=lanes, TILED=1)
    assert plan.launches[0].defines["JOINS_ROWS"]
    outcome = quick_runner.run(plan, make_case(problem, seed=0), None)
    assert outcome.ok, outcome.evidence

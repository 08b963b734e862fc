"""A fast wrong config against its slow right twin, with nothing but the expected values given."""

import warnings

import numpy as np
import pytest

import tuner
from tests.helpers import cli, exec_url, query, searched, table_path
from tuner import Image, InOut, InputError, Out, Scratch, Step
from tuner.checking import expected as expected_module
from tuner.checking.accuracy import Reference
from tuner.runtime.machine.drivers import _embedded_library
from tuner.tuning.winners import confirmation, hidden_faults

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 2, 64).astype(np.float32)
DELAY = "volatile float delay = 0; for (int step = 0; !WRONG && i == 0 && step < 30000; step++) delay += 1;"
PARAMETERS = "global float *y, const global float *x"


def source_of(body, parameters=PARAMETERS):
    return f"kernel void k({parameters}) {{\nconst int i = get_global_id(0), l = get_local_id(0);\n{DELAY}\n{body}\n}}"


@pytest.fixture(autouse=True)
def wrong_is_fastest(monkeypatch):
    """The wrong config is far quicker. This keeps a busy machine's noise from saving the check."""
    choose = confirmation.choose_winner

    def favouring(outcomes, previous):
        wrong = (each for each, outcome in outcomes.items() if outcome.ok and each.config.get("WRONG"))
        return next(wrong, None) or choose(outcomes, previous)

    monkeypatch.setattr(confirmation, "choose_winner", favouring)


@pytest.fixture
def tune(tmp_path):
    def call(body, x, want, parameters=PARAMETERS, more=(), **options):
        usual = {"space": {"WRONG": [1, 0]}, "global_size": len(want), "expected": [want], "dir": tmp_path}
        args = [Out(shape=[len(want)], dtype=x.dtype), x, *more]
        return tuner.tune_kernel(source_of(body, parameters), "k", args, **{**usual, **options})

    return call


def assert_twin_wins(result, evidence=""):
    trials = result.trials.set_index("WRONG")
    assert (result.best.config["WRONG"], trials.status[0]) == (0, "ok"), trials.evidence[0]
    assert trials.status[1] in ("wrong", "out_of_bounds")
    assert evidence in trials.evidence[1]


@pytest.mark.parametrize("size", [4096, 1 << 19])
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_small_values_that_are_too_large(tune, size, order):
    x = RNG.uniform(-10, 10, size).astype(np.float32)
    body = "y[i] = exp(x[i]) * (WRONG && x[i] < -2 ? 1.5f : 1);"
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the check")
        assert_twin_wins(tune(body, x, np.exp(x.astype(float)), space={"WRONG": order}), "what rounding explains")


SHORT_SUM = "float sum = 0; for (int j = 0; j < 8192 - 3 * WRONG; j++) sum += x[i * 8192 + j]; y[i] = sum;"
ROWS = RNG.random((16, 8192), np.float32)


@pytest.mark.full_only(device=["pocl"])
def test_a_sum_that_drops_its_last_terms(tune, device):
    assert_twin_wins(tune(SHORT_SUM, ROWS, ROWS.sum(axis=1, dtype=float), device=str(device)))


EDITS = {
    "an unused macro": f"#define MAX_N (1 << 26)\n{SHORT_SUM}",
    "a bound that is never met": SHORT_SUM.replace("8192 - 3 * WRONG", "min(8192 - 3 * WRONG, 1 << 26)"),
    "a name": f"const int native_width = 1; {SHORT_SUM} y[i] *= native_width;",
    "another config's branch": f"{SHORT_SUM}\n#if !WRONG\ny[i] *= native_recip(1.0f) > 0;\n#endif",
    "an approximate function": f"{SHORT_SUM} y[i] = native_divide(sum, 1);",
}


@pytest.mark.parametrize("name", EDITS)
def test_nothing_else_in_the_source_excuses_dropped_terms(tune, name):
    assert_twin_wins(tune(EDITS[name], ROWS[:1], ROWS[:1].sum(axis=1, dtype=float), sanitize=False))


@pytest.mark.parametrize(
    ("low", "high", "length", "excess", "precision"),
    [(4, 6, 4096, "1", np.float64), (4, 6, 4096, "1", np.float32), (1000, 1010, 256, "0.2f", np.float64)],
)
def test_a_variance_with_the_wrong_divisor(tune, low, high, length, excess, precision):
    x = np.random.default_rng(0).uniform(low, high, (8, length)).astype(np.float32)
    loop = f"for (int j = i * {length}; j < (i + 1) * {length}; j++)"
    body = f"""float mean = 0, sum = 0; {loop} mean += x[j] / {length};
      {loop} sum += (x[j] - mean) * (x[j] - mean); y[i] = sum / ({length} - WRONG * {excess});"""
    assert_twin_wins(tune(body, x, x.var(axis=1, dtype=precision), sanitize=False))


@pytest.mark.parametrize(
    ("length", "dropped", "precision"), [(256, 1, np.float64), (4096, 16, np.float64), (4096, 16, np.float16)]
)
def test_a_sum_in_floats_that_is_stored_as_a_half(tune, length, dropped, precision):
    x = np.random.default_rng(0).random((16, length)).astype(np.float16)
    body = f"""float sum = 0;
      for (int j = 0; j < {length} - {dropped} * WRONG; j++) sum += vload_half(i * {length} + j, x);
      vstore_half(sum, i, y);"""
    want = x.sum(axis=1, dtype=float).astype(precision)
    assert_twin_wins(tune(body, x, want, PARAMETERS.replace("float", "half"), sanitize=False))


def test_rounding_excuses_no_more_than_the_usual_limit(tune):
    body = "volatile float large = x[i] + WRONG * 1e5f; y[i] = large - WRONG * 1e5f;"
    assert_twin_wins(tune(body, X, X, sanitize=False), "give rtol and atol")


def test_an_approximate_baseline_does_not_blame_an_exact_config(tune):
    body = "#if WRONG\ny[i] = native_recip(1.0f) > 0 ? x[i] * 1.0003f : 0;\n#else\ny[i] = x[i];\n#endif"
    with warnings.catch_warnings(action="ignore"):
        result = tune(body, X, X, expected=tuner.Baseline({"WRONG": 1}), sanitize=False)
    assert list(result.trials.status) == ["ok", "ok"]


@pytest.mark.parametrize("where", ["here", "through the agent"])
def test_a_large_output_that_passes_through_halves(tune, request, where):
    x = RNG.uniform(-1, 1, 1 << 18).astype(np.float32)
    body = "y[i] = x[i]; ushort h; if (WRONG) { vstore_half(x[i], 0, (half *)&h); y[i] = vload_half(0, (half *)&h); }"
    at = None if where == "here" else exec_url(request.getfixturevalue("agent"), _embedded_library())
    with warnings.catch_warnings(action="ignore"):
        assert_twin_wins(tune(body, x, x, at=at))


def test_a_given_tolerance_is_the_last_word(tune):
    assert list(tune(SHORT_SUM, ROWS, ROWS.sum(axis=1, dtype=float), rtol=1e-3).trials.status) == ["ok", "ok"]


def test_a_winner_of_a_weaker_check_is_checked_again_and_the_trials_stay(tune, tmp_path, monkeypatch):
    want = ROWS.sum(axis=1, dtype=float)
    with monkeypatch.context() as weaker:
        weaker.setattr(expected_module, "user_reference", lambda b, values, *_: Reference(b.name, values, _[0]))
        assert tune(SHORT_SUM, ROWS, want, space={"WRONG": [1]}).best.config == {"WRONG": 1}
        stored = query(tmp_path, "SELECT * FROM trials")
    assert "what rounding explains" in " ".join(cli("verify", table_path(tmp_path), status=1).stdout.split())
    with warnings.catch_warnings(action="ignore"):
        assert_twin_wins(tune(SHORT_SUM, ROWS, want))
    assert query(tmp_path, "SELECT * FROM trials")[: len(stored)] == stored
    assert len(searched(tmp_path)) == 2


LARGE = RNG.uniform(1.9e5, 2.1e5, 64).astype(np.float32)
NEXT = "(WRONG || i < 63 ? x[i + 1] : {})"
STRAY_READS = {
    "a sum": (f"y[i] = x[i] + {NEXT.format(0)};", LARGE, LARGE + np.append(LARGE[1:], 0)),
    "a maximum": (f"y[i] = fmax(x[i], {NEXT.format(0)});", LARGE, np.maximum(LARGE, np.append(LARGE[1:], 0))),
    "a minimum": ("y[i] = fmin(x[i], WRONG || i ? x[i - 1] : 0);", -X, -np.maximum(X, np.append(0, X[:-1]))),
    "its own output": ("y[i] = WRONG ? fmax(y[i], x[i]) : x[i];", X, X),
}


@pytest.mark.parametrize("name", STRAY_READS)
def test_a_read_of_memory_that_was_not_given_needs_no_simulator(tune, tmp_path, name):
    result = tune(*STRAY_READS[name], sanitize=False)
    assert_twin_wins(result)
    assert "now      wrong" in cli("retry", result.trials.id[0], "--dir", tmp_path, status=1).stdout


def test_a_stray_read_among_integers(tune):
    x = RNG.integers(-9, 1, 64, np.int32)
    body, parameters = f"y[i] = min(x[i], {NEXT.format(0)});", PARAMETERS.replace("float", "int")
    assert_twin_wins(tune(body, x, np.minimum(x, np.append(x[1:], 0)), parameters, sanitize=False), "low values")


UNZEROED = "local float t[64]; if (!WRONG) t[l] = 0; t[l] += x[i]; barrier(CLK_LOCAL_MEM_FENCE); y[i] = t[l]; t[l] = 0;"


@pytest.mark.parametrize("body", [UNZEROED, "float sum; if (!WRONG) sum = 0; sum += x[i]; y[i] = sum;"])
@pytest.mark.full_only(device=["pocl"])
def test_a_value_that_was_never_set(tune, oclgrind, device, body):
    assert_twin_wins(tune(body, X, X, local_size=64, device=str(device)))


def test_local_memory_that_was_never_set_needs_no_simulator(tune, pocl):
    assert_twin_wins(tune(UNZEROED, X, X, local_size=64, device=str(pocl), sanitize=False))


RACY = "local float t[64]; t[l] = x[i]; if (!WRONG) barrier(CLK_LOCAL_MEM_FENCE); y[i] = t[l] + t[0];"


def racy(tune, size=64, **options):
    x = RNG.uniform(1, 2, size).astype(np.float32)
    return tune(RACY, x, x + np.repeat(x[::64], 64), local_size=64, **options)


@pytest.mark.parametrize(
    "options", [{}, {"size": 1 << 21}, {"options": "-cl-std=CL3.0"}, {"options": "-cl-std=CL3.0", "sanitize": True}]
)
@pytest.mark.full_only(options=[{"size": 1 << 21}, {"options": "-cl-std=CL3.0", "sanitize": True}])
def test_a_missing_barrier(tune, oclgrind, monkeypatch, options):
    monkeypatch.setattr(hidden_faults, "_BRIEF_SIMULATION_S", 30)
    result = racy(tune, **options, space={"WRONG": [1]})
    assert "data race" in result.trials.evidence[0]
    assert racy(tune, **options).table.entries[0]["sanitized"]


def test_a_race_in_a_later_step(tmp_path, oclgrind):
    source = source_of(RACY) + f"kernel void first({PARAMETERS}) {{ y[get_global_id(0)] = x[get_global_id(0)]; }}"
    between = Scratch(X)
    steps = [Step("first", [between, X], 64), Step("k", [Out(X), between], 64, 64)]
    result = tuner.tune_kernel(source, steps=steps, space={"WRONG": [1, 0]}, expected=[X + X[0]], dir=tmp_path)
    assert_twin_wins(result, "data race")


def test_without_oclgrind_the_entry_says_what_was_not_examined(tune, tmp_path, monkeypatch):
    monkeypatch.setattr(hidden_faults, "simulator_environment", lambda: None)
    result = racy(tune, space={"WRONG": [0]})
    assert result.best.unexamined == "races and unset values, since Oclgrind is not installed"
    assert "sanitized" not in result.table.entries[0]
    assert f"Not examined: {result.best.unexamined}" in (tmp_path / "reports" / "index.html").read_text()


def test_a_source_that_oclgrind_cannot_run_is_recorded_or_refused(tune, tmp_path, oclgrind):
    body = "y[i] = x[i] * (get_sub_group_size() > 0);"
    assert "get_sub_group_size" in tune(body, X, X).best.unexamined
    published = table_path(tmp_path).read_text()
    with pytest.raises(tuner.NoWorkingConfig, match=r"sanitizing was asked for.*get_sub_group_size"):
        tune(body, X, X, sanitize=True).best  # noqa: B018
    assert table_path(tmp_path).read_text() == published
    assert list(tune(body, X, X).trials.status) == ["ok", "ok"]


WORK = "float v = x[i]; for (int j = 0; j < 2000; j++) v = sqrt(v * v);"


@pytest.mark.parametrize("place", ["kept", "y"])
def test_a_config_that_keeps_its_result_for_the_next_launch(tune, place):
    body = f"if (!WRONG || isnan({place}[i])) {{ {WORK} {place}[i] = v; }} y[i] = {place}[i];"
    assert_twin_wins(tune(body, X, X, f"{PARAMETERS}, global float *kept", [Scratch(X)]), "with zeros in its outputs")


def test_every_timed_launch_starts_from_poison(tune, device):
    """The kernel counts its launches in its scratch, and spoils its output from the fourth in a row."""
    body = "y[i] = ++count[i] - 0xA5A5A5A5u - 4 < 1000 ? 0 : x[i];"
    more = {"parameters": f"{PARAMETERS}, global uint *count", "more": [Scratch(X, dtype=np.uint32)]}
    assert list(tune(body, X, X, **more, space={"WRONG": [1]}, device=str(device)).trials.status) == ["ok"]


def update(folder, args, expected, body="y[i] += x[i];", **options):
    return tuner.tune_kernel(
        source_of(body), "k", args, expected=expected, space={"WRONG": [1]}, global_size=64, dir=folder, **options
    )


@pytest.mark.parametrize(("scale", "options"), [(0, {}), (0, {"atol": 1e-3}), (1e-9, {}), (3e-7, {})])
def test_an_answer_that_is_the_initial_values_is_refused(tmp_path, scale, options):
    step = np.float32(scale) * X
    with pytest.raises(InputError, match=r"a kernel that does nothing.*Give inputs"):
        update(tmp_path, [InOut(X), step], [X + step.astype(float)], **options)
    assert not searched(tmp_path)


def test_an_in_out_may_stay_as_it_is_beside_an_output_that_shows_the_work(tune):
    flag = np.zeros(1, np.float32)
    more = {"parameters": f"{PARAMETERS}, global float *flag", "more": [InOut(flag)], "expected": [X, flag]}
    assert_twin_wins(tune("y[i] = x[i]; if (WRONG) *flag = 1;", X, X, **more))


def test_an_answer_of_zeros_is_said_once_to_prove_little(tune):
    with pytest.warns(UserWarning, match="all zero, which proves little") as caught:
        assert_twin_wins(tune("if (!WRONG) y[i] = 0;", X, 0 * X))
    assert len(caught) == 1


WIDER = np.append(X, X)


@pytest.mark.parametrize("args", [[InOut(X), X], [InOut(X), InOut(X)], [InOut(WIDER[:64]), WIDER[1:65]]])
def test_an_in_out_that_shares_its_memory_is_refused(tmp_path, args):
    with pytest.raises(InputError, match=r"args\[0\] and args\[1\] share their memory.*x.copy\(\).*one InOut twice"):
        update(tmp_path, args, [X + 1])


def test_both_ways_out_mean_what_they_say(tmp_path):
    body, both = "y[i] = 1; y[i] += x[i];", InOut(X)
    assert list(update(tmp_path, [InOut(X.copy()), X], [X + 1], body).trials.status) == ["ok"]
    with warnings.catch_warnings(action="ignore"):
        assert list(update(tmp_path, [both, both], [X + 1], body).trials.status) == ["wrong"]


def test_one_input_given_twice_is_one_buffer(tune):
    body = "y[i] = (x == same) != WRONG ? x[i] : 0;"
    assert_twin_wins(tune(body, X, X, f"{PARAMETERS}, const global float *same", [X]))


@pytest.mark.parametrize(
    ("tolerance", "statuses"),
    [({}, "ok ok wrong wrong wrong"), ({"atol": 0}, "ok wrong wrong wrong wrong")]
    + [({"atol": atol}, "ok ok ok ok wrong") for atol in (1, 1 / 255)],
)
def test_a_normalized_image_may_round_its_ties_either_way_and_has_a_tolerance(tmp_path, tolerance, statuses):
    pixels = RNG.integers(0, 250, (8, 8, 4), np.uint8)
    source = """kernel void k(read_only image2d_t x, write_only image2d_t y) {
      const int2 at = (int2)(get_global_id(0), get_global_id(1));
      const float steps[] = {0, 0.55f * (at.x == 3), at.x == 3, 1, 2 * (at.x == 3)};
      write_imagef(y, at, read_imagef(x, at) + steps[OFF] / 255);
    }"""
    args = [Image(pixels, normalized=True), Out(Image(pixels, normalized=True))]
    call = {"space": {"OFF": range(5)}, "global_size": [8, 8], "sampler": "exhaustive", "dir": tmp_path}
    trials = tuner.tune_kernel(source, "k", args, expected=[pixels], **call, **tolerance).trials
    assert " ".join(trials.sort_values("OFF").status) == statuses


def test_an_entry_identifies_what_was_built(tune):
    builds = [{}, {"defines": {"A": 1}}, {"defines": {"A": 2}}, {"options": "-cl-mad-enable"}, {}]
    entries = [tune("y[i] = x[i];", X, X, space={"WRONG": [1]}, **each).table.entries[0] for each in builds]
    assert len({entry["source_hash"] for entry in entries}) == 1
    assert len({entry["build_hash"] for entry in entries}) == 4

"""Tuning over ranges of sizes, on a real device."""

import dataclasses
import json
import signal

import numpy as np
import pytest

import tuner
from tests.helpers import cli, exec_url, query, started, stored_so_far, table_path, wait_until
from tests.tuning.stored.test_stored_ranges import OPERATION
from tuner.api import load_campaign
from tuner.fleet.campaign_bundle import pack, unpack
from tuner.lookup import Table
from tuner.tuning.ranged import serving
from tuner.tuning.ranged.confirming import RangeConfirmation

# SLOW spends time without changing the result. WRONG is an expression that spoils it.
SOURCE = """kernel void scale(global float *y, global const float *x, int N) {
  int first = get_global_id(0) * RUN;
  volatile int idle = 0;
  if (first == 0) while (idle < (SLOW)) idle++;
  if (WRONG) return;
  for (int at = first; at < min(first + RUN, N); at++) y[at] = 2 * x[at];
}"""
X = np.random.default_rng(0).uniform(-1, 1, 4096).astype(np.float32)
GEMM = '[[problem]]\nop = "gemm"\nn = 8\nk = 8\n'


@pytest.fixture
def tune(tmp_path, intel):
    def call(whole=None, slow="0", wrong="0", **more):
        keywords = {
            "source": SOURCE,
            "entry": "scale",
            "args": [
                tuner.Out(shape=["N"], dtype="float32"),
                tuner.Derived(lambda config: X[: config["N"]], shape=["N"]),
                tuner.Scalar("N", np.int32),
            ],
            "expected": lambda config: [2 * X[: config["N"]]],
            "constants": {"N": whole or tuner.Range(1, 40)},
            "space": {"RUN": [1, 4]},
            "defines": {"SLOW": slow, "WRONG": wrong},
            "global_size": ["ceil_div(N, RUN)"],
            "device": str(intel),
            "dir": tmp_path,
        }
        return tuner.tune_kernel(**{**keywords, **more})

    return call


@pytest.fixture
def only_full(full):
    if not full:
        pytest.skip("it runs with --full")


def runs_by_size(result, sizes):
    """Return the RUN that a lookup gives at each size, or None."""
    table = result.table
    matches = [table.lookup("scale", N=size) for size in sizes]
    assert all(match.how == "range" for match in matches if match)
    return [match and match.config["RUN"] for match in matches]


def test_a_fast_config_that_drops_a_tail_serves_no_size(tune, tmp_path):
    # It is right at odd sizes, such as those that are searched at, and at multiples of its run.
    with pytest.warns(UserWarning, match="RUN=4 is wrong at N=6"):
        result = tune(slow="RUN == 1 ? 30000 : 0", wrong="RUN == 4 && N % 4 == 2 && first + RUN > N")
    assert runs_by_size(result, range(1, 41)) == [1] * 40
    assert (result.best.config, result.best.bounds) == ({"RUN": 1}, {"N": (1, 40)})

    (entry,) = result.table.entries
    assert {1, 40} <= {sizes["N"] for sizes in entry["pieces"][0]["checked"]}
    (failure,) = result.trials.query("status != 'ok'").itertuples()
    assert (failure.N, failure.RUN) == (6, 4)
    assert "N=6" in cli("retry", failure.id, "--dir", tmp_path, status=1).stdout


@pytest.mark.usefixtures("only_full")
def test_each_config_serves_where_it_is_faster_and_a_rerun_resumes(tune, tmp_path):
    options = {"whole": tuner.Range(1, 4096), "slow": "(N < 100) == (RUN == 4) ? 100000 : 0"}
    result = tune(**options)
    assert runs_by_size(result, [1, 30, 300, 4096]) == [1, 1, 4, 4]
    assert [piece.config for piece in result.pieces] == [{"RUN": 1}, {"RUN": 4}]
    assert result.best == result.pieces[-1]
    assert "2 configs" in repr(result)

    (entry,) = result.table.entries
    assert entry["loss_by_count"]["1"] > 1 > entry["loss_by_count"]["2"]
    for piece in entry["pieces"]:
        assert set(piece["bounds"]["N"]) <= {sizes["N"] for sizes in piece["checked"]}

    searches = "SELECT count(*) FROM trials WHERE phase = 'search'"
    before = query(tmp_path, searches)
    single = tune(**options, max_configs=1)
    assert len(single.pieces) == len(single.table.entries) == 1
    assert query(tmp_path, searches)[0][0] <= before[0][0] + 2


@pytest.mark.usefixtures("only_full")
@pytest.mark.parametrize(
    ("rule", "is_served"),
    [
        ("11 <= N <= 333", lambda size: 11 <= size <= 333),
        (lambda config: config["N"] >= 11 and config["N"] != 77, lambda size: size >= 11 and size != 77),
        ("N % (2 * RUN) == 0", lambda size: size % 2 == 0),
    ],
)
def test_sizes_that_the_rules_leave_without_a_config(tune, rule, is_served):
    with pytest.warns(UserWarning, match="no config serves"):
        result = tune(tuner.Range(1, 401), rules=[rule])
    assert "no config serves" in repr(result)
    sizes = range(1, 402)
    assert [run is not None for run in runs_by_size(result, sizes)] == list(map(is_served, sizes))


@pytest.mark.usefixtures("only_full")
@pytest.mark.parametrize("rule", ["N % RUN == 0", lambda config: config["N"] % config["RUN"] == 0])
def test_a_config_that_needs_round_sizes_serves_no_other(tune, rule):
    result = tune(tuner.Range(1, 400, seen=[64, 64, 30]), slow="RUN == 1 ? 30000 : 0", rules=[rule])
    runs = dict(zip(range(1, 401), runs_by_size(result, range(1, 401)), strict=True))
    assert all(run and size % run == 0 for size, run in runs.items())
    assert runs[64] == 4


@pytest.mark.usefixtures("only_full")
def test_a_range_whose_configs_all_drop_tails_has_no_entry(tune, tmp_path):
    options = {"space": {"RUN": [4]}, "wrong": "first + RUN > N"}
    with pytest.raises(tuner.NoWorkingConfig, match="RUN=4 at N="):
        tune(**options).best  # noqa: B018
    assert runs_by_size(tune(tuner.Range(1, 40, multiple_of=4), **options), [4, 40]) == [4, 4]


@pytest.mark.usefixtures("only_full", "oclgrind")
def test_a_config_with_a_race_serves_no_size(tune):
    racing = SOURCE.replace(
        "if (WRONG) return;", "local int last; if (RUN == 4) last = first; if (last == -7 && RUN == 4) return;"
    )
    with pytest.warns(UserWarning, match="serves none"):
        result = tune(source=racing, slow="RUN == 1 ? 30000 : 0", global_size=["round_up(N, 8)"], local_size=[8])
    assert set(runs_by_size(result, range(1, 41))) == {1}


@pytest.mark.usefixtures("only_full")
def test_three_ranges_of_a_users_operation(tmp_path, intel, agent):
    (tmp_path / "own.py").write_text("""
import dataclasses, numpy, tuner
SOURCE = "kernel void f(const global float *x, global float *y, int n) {"
SOURCE += " int i = get_global_id(0); if (i < n) y[i] = 3 * x[i]; }"
buffers = lambda p: [tuner.Buffer("x", "input", [p.a, p.b, p.c]), tuner.Buffer("y", "output", [p.a, p.b, p.c])]
def plan(p, config):
    n = p.a * p.b * p.c
    launch = tuner.Launch(SOURCE, "f", ["x", "y", numpy.int32(n)], [tuner.round_up(n, config["L"])], [config["L"]])
    return tuner.Plan(buffers(p), [launch])
TRIPLE = tuner.Operation(
    name="triple", fields=dataclasses.make_dataclass("Fields", [(name, int) for name in "abc"]), buffers=buffers,
    reference=lambda p, inputs: {"y": 3 * inputs["x"]},
    kernels=[tuner.Kernel(name="plain", space=lambda p: tuner.Space({"L": [1, 8]}, ["L <= A"], {"A": p.a}), plan=plan)])
""")
    campaign = 'kernels = ["own.py"]\n[[problem]]\nop = "triple"\nmax_configs = 2\n'
    campaign += "range.a = [1, 20]\nrange.b = [2, 3]\nrange.c = {low = 4, high = 16, multiple_of = 4}\n"
    (tmp_path / "c.toml").write_text(campaign)
    printed = cli("run", "c.toml", "--at", exec_url(agent), "--device", "pocl", cwd=tmp_path).stdout
    assert "triple a=1..20 b=2..3 c=4..16 by 4" in printed

    table = Table.load(table_path(tmp_path))
    for a in range(1, 21):
        for b, c in ((2, 4), (3, 8), (3, 16)):
            match = table.lookup("triple", a=a, b=b, c=c)
            assert match.how == "range"
            assert match.config["L"] <= a


@pytest.mark.usefixtures("only_full")
def test_a_built_in_range_is_interrupted_and_goes_on(tmp_path, intel):
    (tmp_path / "c.toml").write_text(f"{GEMM}range.m = [1, 40]\nmax_configs = 2\n")
    arguments = "c.toml", "--trials", "5", "--device", str(intel)
    with started(tmp_path, *arguments) as run:
        wait_until(lambda: len(stored_so_far(tmp_path)) >= 2)
        run.send_signal(signal.SIGINT)
        assert run.wait() == 130
    assert not list(tmp_path.glob("results/tables/*.json"))

    assert "expected loss" in cli("run", *arguments, cwd=tmp_path).stdout
    searches = query(tmp_path, "SELECT key, config FROM trials WHERE phase = 'search'")
    assert len(set(searches)) == len(searches)
    assert len({config for _, config in searches}) <= 5

    table = Table.load(table_path(tmp_path))
    assert len(table.entries) == 1
    assert len({json.dumps(table.lookup("gemm", m=m, n=8, k=8)[:2]) for m in range(1, 41)}) <= 2


@pytest.mark.usefixtures("only_full")
def test_a_range_gets_a_checked_entry_however_short_the_time(tune):
    with pytest.warns(UserWarning, match="time ran out"):
        result = tune(time="1ms")
    assert None not in runs_by_size(result, range(1, 41))


@pytest.mark.usefixtures("only_full")
@pytest.mark.filterwarnings("ignore:.*time ran out")
def test_a_confirmation_that_is_cut_short_has_both_ends_and_the_middle(tune, tmp_path, monkeypatch):
    monkeypatch.setattr(RangeConfirmation, "is_out_of_time", property(lambda self: len(self.times_ns) >= 3))
    (entry,) = tune(tuner.Range(1, 4096), max_configs=1).table.entries
    sizes = [timing["sizes"]["N"] for timing in entry["timings"]]
    assert {1, 61, 4093} <= set(sizes)
    assert len(sizes) <= 4


SUM = """kernel void sum(global float *total, global const float *x, int N) {
  float sum = 0;
  for (int at = 0; at < N; at++) sum += x[at];
  total[0] = sum + (N == 40 ? OFFSET : 0);
}"""


@pytest.mark.usefixtures("only_full")
def test_a_sum_that_cancels_at_one_size_bans_only_a_wrong_config(tmp_path, intel):
    x = X[:40].copy()
    x[-1] = -x[:-1].sum(dtype=np.float64)
    values = tuner.Derived(lambda config: x[: config["N"]], shape=["N"])

    with pytest.warns(UserWarning, match=r"1 config passed .*OFFSET=0.0002 is wrong at N=40"):
        result = tuner.tune_kernel(
            SUM.replace("  total[0]", "  for (volatile int idle = 0; idle < 30000 * !OFFSET;) idle++;\n  total[0]"),
            "sum",
            args=[tuner.Out(shape=[1], dtype="float32"), values, tuner.Scalar("N", np.int32)],
            expected=lambda config: [x[: config["N"]].sum(dtype=np.float64)],
            constants={"N": tuner.Range(1, 40)},
            space={"OFFSET": [0, 0.0002]},
            global_size=[1],
            device=str(intel),
            dir=tmp_path,
        )
    assert [(piece.bounds, piece.config) for piece in result.pieces] == [({"N": (1, 40)}, {"OFFSET": 0})]

    shown = cli("verify", table_path(tmp_path), "--device", str(intel), cwd=tmp_path).stdout
    assert " ok " in shown
    assert "run its script" not in shown


LONG = np.resize(X, 20_000)
OVER_LONG = {
    "whole": tuner.Range(1, len(LONG)),
    "args": [
        tuner.Out(shape=["N"], dtype="float32"),
        tuner.Derived(lambda config: LONG[: config["N"]], shape=["N"]),
        tuner.Scalar("N", np.int32),
    ],
    "expected": lambda config: [2 * LONG[: config["N"]]],
    "space": {"RUN": [4]},
}


@pytest.mark.usefixtures("only_full")
@pytest.mark.filterwarnings("ignore:.*no config serves")
@pytest.mark.parametrize(
    "changes",
    [
        {"rules": [lambda config: config["N"] < 100 or config["N"] != 17_778]},
        {"rules": [lambda config: config["N"] not in {17_778}]},
        {"rules": ["N != 17778", lambda config: config["RUN"] > 0]},
        {"global_size": lambda config: [0 if config["N"] == 17_778 else config["N"]]},
    ],
)
def test_no_function_lets_a_config_serve_a_size_that_was_not_sampled(tune, changes):
    sizes = range(1, len(LONG) + 1)
    runs = runs_by_size(tune(**OVER_LONG, **changes), sizes)
    assert [size for size, run in zip(sizes, runs, strict=True) if run is None] == [17_778]


@pytest.mark.usefixtures("only_full")
@pytest.mark.parametrize(
    "rule", [lambda config: int(config["N"]) > 0, lambda config: config["RUN"] == 1 or int(config["N"]) > 0]
)
def test_a_function_that_cannot_be_followed_or_tried_everywhere_is_refused(tune, monkeypatch, tmp_path, rule):
    monkeypatch.setattr(serving, "_MOST_CALL_SIZES", 10_000)
    with pytest.raises(tuner.InputError, match="a function of N decides where a config is legal"):
        tune(**OVER_LONG | {"space": {"RUN": [1, 4]}}, rules=[rule])
    assert not stored_so_far(tmp_path)


@pytest.mark.usefixtures("only_full")
def test_an_operations_rule_holds_at_a_size_that_was_not_sampled(tmp_path, intel):
    space = 'tuner.Space({"FAULT": [0]}, ["N != 17778"], {"N": p.n})'
    (tmp_path / "own.py").write_text(OPERATION.replace('tuner.Space({"FAULT": [0, 20]})', space))
    (tmp_path / "c.toml").write_text('kernels = ["own.py"]\n[[problem]]\nop = "twice"\nrange.n = [1, 20000]\n')
    cli("run", "c.toml", "--device", str(intel), cwd=tmp_path)

    table = Table.load(table_path(tmp_path))
    assert [n for n in range(1, 20_001) if table.lookup("twice", n=n) is None] == [17_778]


def test_a_range_travels_to_a_worker_whole(tmp_path, intel):
    listed = [{"op": "gemm", "m": tuner.Range(2, 64, 2, seen=[8]), "n": 8, "k": 8, "max_configs": 3}]
    campaign = load_campaign(listed, math="tf32")
    (problem,) = unpack(pack(campaign, intel), tmp_path).problems
    assert (problem.ranges, problem.max_configs) == ({"m": tuner.Range(2, 64, 2, seen=[8])}, 3)
    assert dataclasses.asdict(problem.at({"m": 6}).fields).items() >= {"m": 6, "math": "tf32"}.items()


def test_a_dry_run_lists_ranges(tmp_path):
    (tmp_path / "c.toml").write_text(GEMM.replace("n = 8", "sweep.n = [8, 16]") + "range.m = [1, 512]\n")
    printed = cli("run", "c.toml", "--dry-run", cwd=tmp_path).stdout
    assert "gemm m=1..512 n=8 k=8" in printed
    assert "gemm m=1..512 n=16 k=8" in printed


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("range.m = [9, 2]", "range.m: the range from 9 to 2 is reversed"),
        ("range.m = {low = 9, high = 15, multiple_of = 8}", "is empty"),
        ("range.m = [0, 4]", "0 is no size"),
        ("range.m = [1, 2, 3]", "give the two ends"),
        ("range.m = {low = 1, high = 9, seen = [10]}", "seen: 10 is outside the range 1..9"),
        ("range.mm = [1, 2]", "did you mean 'm'"),
        ("range.m = [1, 2]\nsweep.m = [1]", "also has a value or a sweep"),
        ("range.m = [1, 2]\nmax_configs = 0", "max_configs: 0 is out of range"),
        ("m = 4\nmax_configs = 2", "max_configs is for a problem with a range"),
        ("m = 4\nrange.bias = [1, 1]", "only a field that is one whole number"),
    ],
)
def test_a_campaigns_bad_range(tmp_path, lines, message):
    (tmp_path / "c.toml").write_text(GEMM + lines)
    with pytest.raises(tuner.InputError, match=message):
        load_campaign(tmp_path / "c.toml")


def test_a_range_that_is_too_large_is_refused_before_any_work(tmp_path, intel):
    problem = {"op": "gemm", "m": tuner.Range(1, 1 << 20), "n": 2000, "k": 2000}
    with pytest.raises(tuner.InputError, match=r"too large for the .*lower the end of its range"):
        tuner.tune([problem], dir=tmp_path, device=str(intel))
    assert not (tmp_path / "results" / "trials.db").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"constants": dict.fromkeys("NABC", tuner.Range(1, 4))}, "at most 3 may be"),
        ({"constants": {"N": tuner.Range(1, 1 << 44)}}, "too large for the device"),
        ({"constants": {"N": 8}, "max_configs": 2}, "max_configs is for a call with a range"),
        ({"constants": {}, "sizes": {"N": tuner.Range(1, 4)}}, "N is a range, and so cannot be a macro"),
        ({"slow": lambda config: config["N"]}, "N is a range, and so cannot be a macro"),
        ({"source": f"#if N > 4\n#endif\n{SOURCE}"}, "N is a range, and so cannot be a macro"),
        ({"source": SOURCE.replace("int N", "int n"), "space": {"RUN": [1]}}, "N is a range, and so cannot be a macro"),
        ({"space": {"RUN": tuner.Range(1, 4)}}, "RUN is a range of sizes, which belongs in constants="),
        ({"global_size": [tuner.Range(1, 4)]}, "a range is no argument and no size itself"),
        ({"args": [tuner.Out(shape=[tuner.Range(1, 4)], dtype="float32")]}, "a range is no argument"),
        ({"args": [tuner.Out(X), X, tuner.Range(1, 4)]}, "a range is no argument"),
        ({"expected": [2 * X[:40]]}, "an output's shape follows N, so give a function"),
        ({"rules": ["N > 40"]}, "no config is legal at any size"),
        ({"objective": "error"}, "for the least time alone"),
    ],
)
def test_a_calls_bad_range(tune, changes, message):
    with pytest.raises(tuner.InputError, match=message):
        tune(**changes)


def test_run_kernel_refuses_a_range():
    with pytest.raises(tuner.InputError, match="N is a range, which only tune_kernel takes"):
        tuner.run_kernel(SOURCE, "scale", args=[tuner.Out(X), X], constants={"N": tuner.Range(1, 4)}, global_size=[4])

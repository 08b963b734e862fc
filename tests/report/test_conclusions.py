"""Each sentence of conclusion, from made-up trials with a known answer."""

import pytest

from tuner.core import Candidate, Ceilings, Outcome, Trial
from tuner.report import bounds, conclusions, summary
from tuner.report.metrics import finalists_of, share_of
from tuner.report.search_state import search_state
from tuner.store.records import LaunchShape, Run, Tuning


def tuning_of(searched, confirmed=None, flops=0, nbytes=1, peak=None, **settings):
    """`searched` has (kernel, config, time). `confirmed` has (place in it, time, spread), with the winner first."""
    confirmed = confirmed or [(at := min(range(len(searched)), key=lambda i: searched[i][2]), searched[at][2], 0)]
    records = [("search", at, (time_ns,)) for at, (_, _, time_ns) in enumerate(searched)]
    records += [("confirm", at, (time_ns - spread, time_ns, time_ns + spread)) for at, time_ns, spread in confirmed]
    trials = [
        Trial(number, str(at), phase, Candidate(*searched[at][:2]), Outcome("ok", samples, 0.0))
        for number, (phase, at, samples) in enumerate(records)
    ]
    at, time_ns, spread = confirmed[0]
    times = {"median_ns": time_ns, "interval_ns": [time_ns - spread, time_ns + spread], "default_ns": None}
    entry = {"kernel": searched[at][0], "config": searched[at][1], "error": 0, **times}
    settings = {"trials": len(searched), **settings}
    run = Run("p", "n", "d", "warm", "c", "", settings, 0, [], "1", ceilings=Ceilings(1, 10, launch_ns=50))
    details = {"flops": flops, "bytes": nbytes, "origin": {"kind": "built-in"}, **({"peak": peak} if peak else {})}
    return Tuning(1, run, {"op": "conv2d"}, details, True, entry, trials, frozenset())


def timed(times):
    return [("k", {"A": at}, time_ns) for at, time_ns in enumerate(times)]


RIVALS = [("winograd", {"A": 1}, 1000), ("direct", {"A": 1}, 900), ("winograd", {"A": 2}, 1100)]
SHORT = "Its kernel or its short search bounds it, not the device: the search stopped unsettled at 1 config."
LOOKED = " direct looked faster in the search, whose times are rougher than the confirmation's."


@pytest.mark.parametrize(
    ("searched", "confirmed", "sentence"),
    [
        (
            RIVALS,
            [(0, 1000, 10), (1, 1500, 10)],
            f"winograd is 1.50× as fast as the next algorithm, direct: it does fewer multiplications.{LOOKED}",
        ),
        (
            RIVALS,
            [(0, 1000, 30), (1, 1040, 30)],
            f"winograd ties with direct: their confirmed intervals overlap.{LOOKED}",
        ),
        (
            RIVALS,
            [(1, 800, 0)],
            "direct is 1.25× as fast as the next algorithm, winograd, by that one's time in the search.",
        ),
        (
            timed([100, 101]),
            [(0, 100, 2), (1, 101, 2)],
            "The winner ties with 1 other finalist: their confirmed intervals overlap.",
        ),
        (timed([100, 120]), [(0, 100, 2), (1, 120, 2)], "The winner is 1.20× as fast as the next finalist."),
        (
            timed([100, 99]),
            [(0, 100, 0), (1, 99, 0)],
            "A previous winner keeps its place, since no finalist beat it in enough rounds.",
        ),
        (timed([100]), None, ""),
        (
            RIVALS,
            [(1, 1200, 0)],
            "winograd has a shorter time only from the search, where direct took 900 ns; the confirmation ran slower.",
        ),
    ],
    ids=range(8),
)
def test_why_it_won(searched, confirmed, sentence):
    assert conclusions.why_it_won(tuning_of(searched, confirmed)) == sentence


def test_the_winner_leads_the_algorithms_and_other_devices_winners_are_no_finalists():
    tuning = tuning_of(RIVALS, [(0, 1000, 30), (1, 1040, 30), (0, 990, 0), (2, 5, 0)])
    assert [(each.is_winner, each.ties) for each in finalists_of(tuning)] == [(True, False), (False, True)]
    assert [each.outcome.median_ns for each in conclusions.best_by_route(tuning).values()] == [1000, 1040]


@pytest.mark.parametrize(
    ("time_ns", "amounts", "start"),
    [
        (1000, {"nbytes": 800, "flops": 100}, "Memory bounds it: it reaches 80% of the copy rate."),
        (1000, {"nbytes": 100, "flops": 7000}, "Arithmetic bounds it: it reaches 70% of the rate of FMA."),
        (
            1000,
            {"flops": 60000, "peak": {"name": "units", "flops_per_ns": 100}},
            "Arithmetic bounds it: it reaches 60% of the rate of units.",
        ),
        (60, {"nbytes": 30}, "Launches bound it: 1 empty one would take 50"),
        (
            1000,
            {"nbytes": 100, "flops": 2000},
            f"{SHORT} At the ceilings, memory would take 10% of its time, arithmetic 20%, launching 5%.",
        ),
        (
            1000,
            {"nbytes": 100},
            f"{SHORT} At the ceilings, memory would take 10% of its time, launching 5%. It counts no FLOPs",
        ),
        (
            1000,
            {"nbytes": 300, "flops": 3000},
            "Several costs bound it together: one after another, they would take 65%",
        ),
        (
            1000,
            {"flops": 100, "trials": 9},
            "Its kernel's code bounds it: the search had nothing left to try after 1 config",
        ),
    ],
    ids=range(8),
)
def test_what_bounds_it(time_ns, amounts, start):
    assert bounds.what_bounds_it(tuning := tuning_of(timed([time_ns]), **amounts)).startswith(start)
    assert share_of(tuning).part < 1


@pytest.mark.parametrize(
    ("gemm_ns", "sentence"),
    [
        (700, "Its matrix products bound it: they take 70% of its stages' time."),
        (300, "Its transforms, which mostly move memory, bound it: they take 70% of its stages' time."),
    ],
)
def test_winograd_is_bound_by_its_longer_part_whatever_a_direct_convolutions_flops(gemm_ns, sentence):
    tuning = tuning_of(RIVALS[:1], flops=20000, nbytes=100)
    tuning.entry["stages_ns"] = {"input": 900 - gemm_ns, "gemm": gemm_ns, "output": 100}
    assert bounds.what_bounds_it(tuning) == sentence


@pytest.mark.parametrize(
    ("op", "origin", "kernel", "shown", "rate"),
    [
        ("conv2d", "built-in", "winograd", "winograd tile 4", "GFLOP/s"),
        ("qconv2d", "built-in", "direct", "direct", "GOP/s"),
        ("conv2d", "built-in", "of another release", "of another release", "GFLOP/s"),
        ("qconv2d", "file", "winograd", "winograd", "GFLOP/s"),
    ],
)
def test_a_built_in_operation_words_its_own_summary(op, origin, kernel, shown, rate):
    tuning = tuning_of([(kernel, {"TILE": 4}, 1000)], flops=2000)
    tuning.problem["op"] = op
    tuning.details.update(origin={"kind": origin}, label=op, nodes=[])
    cells = dict(zip(summary.HEADINGS, summary.summary_row(tuning), strict=True))
    assert (cells["kernel"], cells["rate"].split()[1]) == (shown, rate)


def test_too_few_work_groups_or_much_scratch_are_named_as_causes():
    tuning = tuning_of(timed([1000]), flops=100)
    tuning.run.facts["compute_units"] = 132

    def cause(global_size):
        return bounds.what_bounds_it(tuning, lambda ids: {ids[0]: [LaunchShape("", [global_size], [64])]})

    assert cause(512).startswith("Too little parallel work bounds it: it launches 8 work-groups on 132 compute units.")
    assert cause(64 * 132).startswith(SHORT)
    tuning.entry["scratch_bytes"] = 300
    assert cause(64 * 132).startswith(
        "Its scratch bounds it: writing and reading 300 B at the copy rate would take 60%"
    )


def test_good_values():
    def sentence(time_of, count=12):
        configs = [{"A": a, "B": b} for a in (1, 2, 4, 8) for b in (1, 2, 3)]
        return conclusions.good_values(tuning_of([("k", each, time_of(each)) for each in configs[:count]]))

    by_a = {1: 300, 2: 130, 4: 100, 8: 103}
    assert sentence(lambda c: by_a[c["A"]]) == "Choose A = 4 or 8 (other values tried lose 30% or more)."
    assert sentence(lambda c: 100 + c["B"]).startswith("No parameter matters: all 12")
    assert sentence(lambda c: by_a[c["A"]], 7).startswith("With 7 working configs of its algorithm, there are too few")


@pytest.mark.parametrize(
    ("times", "settings", "start"),
    [
        ([200] * 19 + [100], {}, "The search had not settled: trial 20 of 20 still gained"),
        ([200] * 4 + [101] + [150] * 14 + [100], {}, "The search had settled: its last 15 trials of 20"),
        ([200, 100, 150], {}, "With 3 trials, there are too few to tell"),
        ([200, 100, 150], {"trials": 50}, "The search ran out of configs"),
        ([200, 100, 150], {"trials": None, "time": 5}, "With 3 trials, there are too few to tell"),
    ],
    ids=range(5),
)
def test_whether_the_search_had_settled(times, settings, start):
    assert search_state(tuning_of(timed(times), **settings)).sentence.startswith(start)

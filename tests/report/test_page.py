"""What a reader sees of a model's report in a browser, from a store of made-up trials with known answers."""

import dataclasses
import re
import shlex
import time

import pytest

from tests.helpers import PAPER_GPU, cli
from tuner.core import Candidate, Ceilings, Launch, Outcome, Plan, Trial
from tuner.core.campaign import Campaign, Settings
from tuner.core.invocation import Argument, Invocation
from tuner.report import page
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.tables import write_table
from tuner.tuning.winners.entry import measured_part

PLAN = Plan([], [Launch("", "k", [], [4096], [64])])
# A byte takes 1 ns, a FLOP 0.1 ns, and a launch 10 ns.
CEILINGS = Ceilings(1, 10, 10)
PHONE_PX = 390
LONG = "conv2d 1×224×224×3→32 filter=3×3 stride=2 pad=1 bias residual relu float16 nchw"


class MadeUpRun:
    """A run of net.onnx at one input size, to which problems are added."""

    def __init__(self, store, size=8, device=PAPER_GPU, **invocation):
        time.sleep(0.002)  # Runs are ordered by their millisecond.
        self._store = store
        self._model = {"path": "net.onnx", "digest": "d", "shapes": {"x": [1, size]}, "options": {}}
        arguments = [Argument("", path="net.onnx"), Argument("--shape", f"x=1x{size}"), Argument("--trials", "2")]
        campaign = Campaign("net", [], Settings(trials=2), invocation=Invocation(arguments=arguments, **invocation))
        self._id = store.begin_run(campaign, device, CEILINGS)

    def add(self, label, nodes, time_ns, *, flops=1000, searched=None, winner=None, **details):
        """Store a problem whose default takes twice its winner's time. `searched` has configs with their times."""
        searched = searched or [({"A": 0}, 2 * time_ns), ({"A": 1}, time_ns)]
        winner = winner or searched[-1][0]
        problem = {"op": label}
        details = {"label": label, "flops": flops, "bytes": 100, "nodes": nodes, "check": "reference", **details}
        tuning_id = self._store.begin_tuning(self._id, problem, {**details, "model": self._model}, [])

        def record(phase, config, median_ns):
            trial = Trial(0, str(config), phase, Candidate("k", config), Outcome("ok", (median_ns,) * 3))
            return self._store.add_trial(tuning_id, trial, PLAN, None, []).outcome

        for config, median_ns in searched:
            record("search", config, median_ns)
        confirmed = record("confirm", winner, time_ns), record("confirm", searched[0][0], 2 * time_ns)
        measured = measured_part(*confirmed, PLAN, PAPER_GPU, "events")
        self._store.finish_tuning(tuning_id, {"problem": problem, "kernel": "k", "config": winner, **measured})


@pytest.fixture
def store(tmp_path):
    with Store(Folder(tmp_path).database, create=True) as opened:
        yield opened


@pytest.fixture
def report(store, tmp_path, show):
    def opened(width=1100, **options):
        page.write_report(store, Folder(tmp_path).report)
        return show(Folder(tmp_path).report, width, **options)

    return opened


def totals(tab):
    return [text for text in tab.locator(".lead").all_inner_texts() if "by default" in text]


def test_the_advice_has_the_winners_own_values_although_the_search_favoured_others(store, report):
    by_a = {1: 300, 2: 120, 4: 100, 8: 101, 16: 102, 32: 103, 64: 104}
    searched = [({"A": a, "B": b}, time_ns) for a, time_ns in by_a.items() for b in (1, 2)]
    MadeUpRun(store).add("p", ["n"], 100, searched=searched, winner={"A": 2, "B": 1})
    advice = "Choose A = 2 or 4 or 8 or 16 or 32 or 64 (other values tried lose 150% or more)."
    assert advice in report().inner_text("#problem-1")


def test_a_layers_twin_stays_in_the_total_after_a_run_with_only_that_layer(store, report):
    first = MadeUpRun(store)
    first.add("twins", ["a", "b"], 1000)
    first.add("single", ["c"], 500)
    before = totals(report())
    MadeUpRun(store).add("twins", ["a"], 1000)

    tab = report()
    assert totals(tab) == before
    assert before[0].startswith("net: 3 layers take 5.00 µs by default and 2.50 µs")
    assert "(2 layers)" in tab.inner_text("tr[data-label=twins]")


def test_each_input_size_has_a_total_which_counts_the_problems_that_they_share(store, report):
    for size in (8, 16):
        run = MadeUpRun(store, size)
        run.add(f"conv of {size}", ["conv"], 100 * size)
        run.add("head", ["head"], 200)

    tab = report()
    small, large = totals(tab)
    assert small.startswith("net x=1x8: 2 layers take 2.00 µs by default and 1.00 µs")
    assert large.startswith("net x=1x16: 2 layers take 3.60 µs by default and 1.80 µs")
    assert tab.locator(".ranking .total").all_inner_texts() == ["1.80 µs", "1.00 µs"]


def test_a_nodes_exact_name_leaves_its_row_which_shows_that_name(store, report):
    run = MadeUpRun(store)
    run.add("first", ["Conv.0", "Conv.1"], 1000)
    run.add("second", ["Conv.10", 'my "Conv.1" <b>\'s'], 1000)
    run.add("third", ["conv.1"], 1000)
    tab = report()

    def shown(typed):
        tab.fill("#filter", typed)
        return tab.locator(".numbered .nodes:visible").all_inner_texts()

    assert shown("Conv.1") == ["Conv.1 and 1 more"]
    assert shown('my "Conv.1" <b>\'s') == ['my "Conv.1" <b>\'s and 1 more']
    assert shown(" CONV.10 ") == ["Conv.10 and 1 more"]
    assert len(shown("onv.1")) == 3
    assert shown("") == ["Conv.0 and 1 more", "Conv.10 and 1 more", "conv.1"]


def centre(tab, selector):
    box = tab.locator(selector).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.figures
def test_each_dot_of_a_crowded_roofline_names_and_leads_to_its_own_problem(store, report):
    run = MadeUpRun(store)
    for number in range(1, 6):
        run.add(f"p{number}", [f"n{number}"], 1000, flops=1000 + 20 * number, searched=[({"A": 0}, 1000)])

    for width in (1100, PHONE_PX):
        tab = report(width)
        tab.locator(".roofline").scroll_into_view_if_needed()
        assert centre(tab, "#point-2")[0] - centre(tab, "#point-1")[0] < 12  # Their links overlap.
        for dot in [f"#{kind}-{number}" for kind in ("point", "default") for number in range(1, 6)]:
            tab.mouse.move(*centre(tab, dot))
            (name,) = tab.locator(".roofline span:visible").all_inner_texts()
            assert name.startswith(f"{dot[-1]}. p{dot[-1]}")
        tab.mouse.click(*centre(tab, "#point-2"))
        assert tab.inner_text(":target h3") == "2. p2"

    # The figure is drawn for a phone, and not shrunk to it. A first tap only names a dot.
    tab = report(PHONE_PX, has_touch=True)
    image = tab.locator(".roofline img:visible")
    assert image.evaluate("image => image.width / image.naturalWidth") > 0.9
    image.scroll_into_view_if_needed()
    tab.touchscreen.tap(*centre(tab, "#point-1"))
    assert tab.is_visible("#point-1 span") and not tab.locator(":target").count()
    tab.touchscreen.tap(*centre(tab, "#point-1"))
    assert tab.inner_text(":target h3") == "1. p1"


def test_a_slow_problem_is_given_a_reason_with_each_ceilings_part(store, report):
    run = MadeUpRun(store)
    run.add("settled", ["a"], 1000, searched=[({"A": a}, 1000 + a) for a in range(12)])
    run.add("barely searched", ["b"], 1000)
    tab = report()

    parts = "At the ceilings, memory would take 10% of its time, arithmetic 10%, launching 1%."
    assert (
        f"Its kernel's code bounds it: the search settled after 12 configs, far from every ceiling. {parts}"
        in tab.inner_text("#problem-1")
    )
    assert f"the search stopped unsettled at 2 configs. {parts}" in tab.inner_text("#problem-2")


def off_screen(tab):
    """Return the text of each cell, command and button that is not wholly within the screen's width."""
    tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    is_outside = "each => each.getBoundingClientRect().right > innerWidth || each.scrollWidth > each.clientWidth + 1"
    cells = tab.locator(":is(td, th, .command, button):visible")
    return cells.evaluate_all(f"all => all.filter({is_outside}).map(each => each.textContent)")


def test_on_a_phone_every_number_of_several_devices_is_in_view(store, report):
    for name in ("NVIDIA H100 80GB HBM3", "Intel(R) Xeon(R) Processor @ 2.60GHz"):
        run = MadeUpRun(store, device=dataclasses.replace(PAPER_GPU, name=name))
        run.add(LONG, ["/encoder/layer.11/attention/output/dense/MatMul_quantized_" * 2], 123456)

    tab = report(PHONE_PX)
    assert "2.00×" in tab.inner_text(".numbered") and tab.locator(".crossings tbody tr").count() == 2
    assert off_screen(tab) == []
    assert all("--device" in shlex.split(each) for each in tab.locator(".gains .command").all_inner_texts())


def test_on_a_phone_a_comparison_is_in_view_and_filters_by_node(tmp_path, show):
    for name, time_ns in (("old", 123456), ("new", 234567)):
        times = {"median_ns": time_ns, "interval_ns": [time_ns - 5, time_ns + 5], "kernel": "k", "config": {}}
        entries = [{"problem": {"op": f"{LONG} {node}"}, "nodes": [node], **times} for node in ("n1", "n10")]
        write_table(tmp_path / f"{name}.json", PAPER_GPU, entries)
    cli("compare", "old.json", "new.json", "--html", "changes.html", cwd=tmp_path, status=1)

    tab = show(tmp_path / "changes.html", PHONE_PX)
    assert off_screen(tab) == []
    tab.fill("#filter", "n1")
    assert tab.locator(".nodes:visible").all_inner_texts() == ["n1"]


def test_a_ceiling_that_an_unsettled_search_has_passed_is_no_reason_to_stop(store, report):
    run = MadeUpRun(store)
    run.add("barely searched", ["a"], 50)
    run.add("settled", ["b"], 50, searched=[({"A": a}, 50 + a) for a in range(12)])
    unsettled, settled = (" ".join(text.split()) for text in report().locator(".gains li").all_inner_texts())
    assert unsettled.startswith("gain not known barely searched Search longer") and "--only a" in unsettled
    assert settled.startswith("no gain settled Nothing: it is past its ceiling.")


@pytest.mark.parametrize(("kind", "is_offered"), [("gpu", True), ("cpu", False)])
def test_float16_tensors_are_not_offered_to_a_cpu(store, report, kind, is_offered):
    run = MadeUpRun(store, device=dataclasses.replace(PAPER_GPU, kind=kind))
    halves = {"options": {"dtype": "float16"}, "bytes": 1}
    run.add("bound by memory", ["a"], 2100, bytes=1_000_000, cheaper=[halves])
    assert ("Permit float16 tensors" in report().inner_text("body")) == is_offered


def test_what_is_left_is_ranked_by_the_time_that_the_whole_model_may_save(store, report):
    run = MadeUpRun(store, address_flag="--at")
    run.add("slowest alone", ["a"], 2100)
    run.add("three times", ["it's [b]", "c", "d"], 1100)
    units = {"options": {"math": "tf32"}, "bytes": 100, "peak": {"name": "tf32 units", "flops_per_ns": 40}}
    run.add("at its ceiling", ["e"], 2100, flops=20000, cheaper=[units])
    tab = report()

    items = [" ".join(text.split()) for text in tab.locator(".gains li").all_inner_texts()]
    assert items[0].startswith("at most 3.00 µs 40% of the total three times Search longer, to 50 trials.")
    assert "Its 3 layers take 3.30 µs, and the rate of FMA allows 300 ns." in items[0]
    assert items[1].startswith("at most 2.00 µs 27% of the total slowest alone")
    assert re.match("at most 1.50 µs .* Permit tf32 arithmetic.* 2.00 µs as it is, and 500 ns", items[2])
    assert items[3].startswith("no gain at its ceiling Nothing: it is at its ceiling.") and "tuner" not in items[3]
    assert "tf32 units 40.0 G/s" in tab.inner_text("body")

    commands = []
    for button in tab.locator(".gains button").all():
        button.click()
        commands.append(shlex.split(tab.evaluate("navigator.clipboard.readText()")))
    start = ["tuner", "run", "net.onnx", "--shape", "x=1x8"]
    end = ["--device", "GPU (Paper)", "--at", "${AT:?}"]
    assert commands[0] == [*start, "--only", "it's [[]b]", "--trials", "50", *end]
    assert commands[2] == [*start, "--trials", "2", "--math", "tf32", *end]

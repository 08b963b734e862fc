"""The report, from a store of made-up trials."""

import csv
import dataclasses
import io
import itertools
import json
import math
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import pytest

import tuner
from tests.helpers import PAPER_GPU, cli
from tuner.core.campaign import Campaign, Settings
from tuner.core.device import Ceilings
from tuner.core.kernel import Candidate
from tuner.core.trial import Outcome, Trial
from tuner.report import figures, page
from tuner.report.parameter_analysis import local_sizes
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.tables import write_table
from tuner.tuning.winners.entry import measured_part

pytestmark = pytest.mark.figures

NASTY = "=cmd|../../<script>alert(1)</script> $\\frac{$ \x01"
KERNEL, PARAMETER = "$x_$<b>", "$\\bad$"
CONFIGS = [{"A": a, PARAMETER: b, "X": x} for a, b, x in itertools.product((1, 2, 4), (0, 1), (8, 16))]


def plan_of(config):
    return tuner.Plan([], [tuner.Launch("", "k", [], [64, 64], [config["X"], 2])])


def add_problem(store, run_id, label, time_of, nodes=(), finish=True):
    details = {"label": label, "flops": 4000, "bytes": 100, "nodes": list(nodes), "check": "reference"}
    problem = {"op": "made-up", "label": label}
    tuning_id = store.begin_tuning(run_id, problem, details, [])

    def record(phase, config):
        time_ns, failure = time_of(config), Outcome("build_failed", evidence={"message": NASTY, "log": NASTY})
        outcome = Outcome("ok", (0.9 * time_ns, time_ns, 1.1 * time_ns)) if time_ns < math.inf else failure
        trial = Trial(0, str(config), phase, Candidate(KERNEL, config), outcome)
        return store.add_trial(tuning_id, trial, plan_of(config), None, []).outcome

    for config in CONFIGS if time_of else ():
        record("search", config)
    entry = None
    if time_of and time_of(best := min(CONFIGS, key=time_of)) < math.inf:
        measured = measured_part(
            record("confirm", best), record("confirm", CONFIGS[0]), plan_of(best), PAPER_GPU, "events"
        )
        entry = {"problem": problem, "kernel": KERNEL, "config": best, **measured}
    if finish:
        store.finish_tuning(tuning_id, entry)


def usual(config):
    return math.inf if config == CONFIGS[2] else 4000 / config["A"] * (1.25 if config["X"] == 8 else 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, campaign = Folder(tmp_path_factory.mktemp("report") / "project"), Campaign(NASTY, [], Settings(seed=7))
    with Store(folder.database, create=True) as store:
        run_id = store.begin_run(campaign, PAPER_GPU, Ceilings(1, 8))
        add_problem(store, run_id, NASTY, usual, nodes=[NASTY, "second"])
        add_problem(store, run_id, "quick", lambda config: 900, nodes=["third"])
        add_problem(store, run_id, "broken", lambda config: math.inf)
        add_problem(store, run_id, "just begun", None, finish=False)
        other = store.begin_run(campaign, dataclasses.replace(PAPER_GPU, name=NASTY))
        add_problem(store, other, NASTY, lambda config: 100 * config["A"] * (2 if config["X"] == 8 else 1))
        page.write_report(store, folder.report)
    return folder


def test_the_summary_has_the_answer(folder):
    summary = tuner.Report(folder.root).summary
    assert list(summary.state) == ["confirmed", "confirmed", "nothing works", "unfinished", "confirmed"]
    first = summary.loc[1]
    assert (first.median_ns, first.speed_up, first.share, first.ceiling, first.failures) == (1000, 5, 0.5, "FMA", 1)
    assert (first.speed_up_low, first.speed_up_high) == pytest.approx((4500 / 1100, 5500 / 900), rel=1e-3)
    assert (summary.loc[2].speed_up_low, summary.loc[2].speed_up_high) == (1, 1)
    assert math.isnan(summary.loc[5].share)


def test_what_matters_what_local_sizes_cost_and_what_a_winner_costs_elsewhere(folder):
    report = tuner.Report(folder.root)
    parts = report.importance(1)
    assert (list(parts.index), parts["A"] > 0.9, parts[PARAMETER] < 0.01) == (["A", "X", PARAMETER], True, True)
    with Store(folder.database) as store:
        assert local_sizes(store.tuning(1), store.launch_shapes) == ("", {(8, 2): 1250, (16, 2): 1000})
    assert list(report.portability.ratio) == [4, 4]
    assert len(report.trials) == 4 * len(CONFIGS)


def test_python_gets_the_same_figures(folder):
    report = tuner.Report(folder.root)
    drawn = report.figures(1)
    assert list(drawn) == ["convergence", "spread", "parameters", "local-sizes"]
    for figure in (*drawn.values(), *report.overviews().values()):
        figure.savefig(folder.root.parent / "figure.png")
    assert (len(report.overviews()), report.figures(3)) == (2, {})
    with pytest.raises(tuner.InputError, match="from 1 to 5"):
        report.figures(0)


def test_names_stay_text_in_the_files_beside_the_page(folder):
    reports = folder.report.parent
    assert {path.parent for path in folder.root.parent.rglob("*.svg")} == {reports / "figures"}
    labels = {text for path in reports.glob("figures/*.svg") for text in ElementTree.parse(path).getroot().itertext()}
    assert {KERNEL, PARAMETER} < labels
    for name in ("summary", "trials", "portability"):
        with (reports / f"{name}.csv").open(newline="", encoding="utf-8") as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert f"'{NASTY}" in cells
        assert not any(cell.startswith("=") for cell in cells)


def test_only_what_has_changed_is_drawn_again(tmp_path, monkeypatch):
    folder, drawn, draw = Folder(tmp_path), [], figures.problem_figures
    monkeypatch.setattr(figures, "problem_figures", lambda tuning, read: drawn.append(tuning.id) or draw(tuning, read))
    with Store(folder.database, create=True) as store:
        page.write_report(store, folder.report)
        assert "No trials are stored yet" in folder.report.read_text()
        run_id = store.begin_run(Campaign("c", [], Settings()), PAPER_GPU)
        for label in ("one", "two", "one"):
            add_problem(store, run_id, label, usual if len(drawn) < 2 else lambda config: 5)
            page.write_report(store, folder.report)
            (folder.report.parent / "figures" / "mine.svg").write_text("<svg/>")
    assert drawn == [1, 2, 3]
    kinds = [path.stem.split("--")[-1] for path in folder.report.parent.glob("figures/*.svg")]
    assert (kinds.count("convergence"), kinds.count("parameters"), kinds.count("mine")) == (2, 1, 1)


def test_on_a_phone_the_page_is_whole_and_sorts(folder, show):
    tab = show(folder.report)
    text = tab.inner_text("body")
    for words in (
        "Driver 1",
        "warm cache",
        "seed 7",
        "nothing works",
        "still running",
        "<script>alert(1)",
        "Choose A = 4",
    ):
        assert words in text
    assert "tuner retry 3" in tab.text_content("#problem-1")
    widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 10 and all(widths)
    boxes = [each.bounding_box() for each in tab.locator(".layers .tuned, .layers > span").all()]
    assert len(boxes) == 4 and all(box["width"] > 10 and box["x"] + box["width"] <= 380 for box in boxes)
    table, orders = tab.locator("table").first, []
    for heading in ("tuned", "tuned", "problem"):
        table.get_by_role("button", name=heading).click()
        orders.append("".join(table.locator("td:first-child").all_text_contents()))
    assert orders == ["2134", "1234", "1342"]


def test_the_filter_and_the_links_lead_to_problems(folder, show):
    tab = show(folder.report, 1100)
    assert tab.evaluate("[...document.links].every(link => document.querySelector(link.getAttribute('href')))")
    for typed, shown in (("THIRD", ["2"]), ("<script> second", ["1"]), ("broken", ["3"])):
        tab.fill("#filter", typed)
        assert tab.locator(".numbered td:first-child:visible").all_text_contents() == shown
        assert tab.locator("article:visible").count() == 1
    tab.locator(".layers").get_by_role("link", name="quick").click()
    assert (tab.inner_text(":target h3"), tab.input_value("#filter")) == ("2. quick", "")
    tab.locator("#problem-1").get_by_role("link", name="roofline").click()
    assert "<script>alert(1)" in tab.inner_text("#point-1 span")
    assert tab.is_visible("#point-1 span") and not tab.is_visible("#point-2 span")
    tab.press("#point-2", "Enter")
    assert tab.inner_text(":target h3") == "2. quick"


def test_a_config_is_copied_as_text(folder, show):
    tab, copied = show(folder.report), []
    for name in ("JSON", "-D options"):
        tab.locator("#problem-1").get_by_role("button", name=name).click()
        tab.wait_for_selector(f"#problem-1 .copied:has-text('{name}')")
        copied.append(tab.evaluate("navigator.clipboard.readText()"))
    assert json.loads(copied[0]) == {"A": 4, PARAMETER: 0, "X": 16}
    assert copied[1] == f"-DA=4 '-D{PARAMETER}=0' -DX=16"


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.full_only(scheme=["light"])
def test_the_page_and_its_figures_follow_the_theme(folder, show, scheme):
    tab = show(folder.report, 1100, color_scheme=scheme)
    for part in ("h1", ".figures img", ".roofline img"):
        pixels = matplotlib.image.imread(io.BytesIO(tab.locator(part).first.screenshot()))[..., :3]
        assert np.median(pixels) == pytest.approx(1 if scheme == "light" else 0.1, abs=0.01)
        assert np.ptp(pixels) > 0.7


def test_two_tables_are_drawn_with_their_ratios_and_intervals(tmp_path, show):
    for name, times in (("old", (100, 100, 100)), ("new", (200, 50))):
        problems = [{"op": label} for label in (NASTY, "quick", "gone")]
        entries = [
            {"problem": problem, "kernel": "k", "config": {}, "median_ns": ns, "interval_ns": [ns - 5, ns + 5]}
            for problem, ns in zip(problems, times, strict=False)
        ]
        write_table(tmp_path / f"{name}.json", PAPER_GPU, entries)
    cli("compare", "old.json", "new.json", "--html", "changes.html", cwd=tmp_path, status=1)
    tab = show(tmp_path / "changes.html", 900)
    assert tab.locator(".verdict").all_text_contents() == ["slower", "missing", "faster"]
    assert all(words in tab.inner_text("tbody") for words in ("2.00×", "1.86–2.16", "<script>alert(1)"))
    slower, band, faster = (
        tab.locator(each).first.bounding_box()["x"] for each in (".slower .dot", ".band", ".faster .dot")
    )
    assert faster < band < slower
    assert all(
        words in tab.inner_text("main, body")
        for words in ("195 ns to 205 ns", "only in the old table", "Undecided means", "not at hand")
    )
    assert ".html" in cli("compare", "old.json", "new.json", "-o", "old.json", cwd=tmp_path, status=2).stderr

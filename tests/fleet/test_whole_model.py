"""Tuning a model's steps, and publishing them only once the whole model is right."""

import json

import numpy as np
import onnx
import pytest

import tuner
from tests.helpers import PAPER_GPU, cli, exec_url, is_pocl, query, searched, table_path
from tests.onnx_helpers import model_of, node, values
from tuner.api import load_campaign
from tuner.core import Outcome
from tuner.fleet.scheduler import DeviceSlot, Scheduler, Task
from tuner.fleet.whole_model import WholeModelStage
from tuner.lookup import Table
from tuner.model import ModelOptions
from tuner.search.time_sharing import Prospect
from tuner.tuning.whole import verdict
from tuner.tuning.whole.bench import bench_model
from tuner.tuning.whole.timing import time_finalists

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(verdict, "ALLOWANCE_S", 0.01)


def save_model(folder, name="net", scale=1.0, rows=4):
    """Write two equal products with a Softmax between them. A large scale overflows float16 in the first."""
    nodes = [node("MatMul", "x a", "first"), node("Softmax", "first", "middle"), node("MatMul", "middle b", "y")]
    nodes[1].name = HOSTILE
    weights = {"a": scale * values(16, 16), "b": values(16, 16, seed=1)}
    onnx.save(model_of(nodes, {"x": (rows, 16)}, weights), folder / f"{name}.onnx")
    return folder / f"{name}.onnx"


def how_steps_resolve(path, folder, device, **options):
    model = tuner.Model(path, table=folder / "results" / "tables", device=str(device), **options)
    model.run(None, {"x": values(4, 16)})
    (plan,) = model._plans.values()
    return plan.resolutions


def test_the_campaign_is_the_models_steps(tmp_path):
    path = save_model(tmp_path, rows="rows")

    shown = cli("run", path, "--whole", "--dim", "rows=4", "--dry-run", "--json", cwd=tmp_path).stdout
    assert [each["nodes"] for each in json.loads(shown)["problems"]] == [["first", "y"], [HOSTILE]]

    for selection, nodes in (({"top": 1}, ("first", "y")), ({"only": "f*"}, ("first",))):
        (problem,) = load_campaign(path, (), ModelOptions(whole=True, shapes={"x": "4x16"}, **selection)).problems
        assert problem.nodes == nodes

    campaign = load_campaign(path, (), ModelOptions(whole=True, inputs={"x": values(4, 16)}), math="tf32")
    assert campaign.problems[0].fields.math == "tf32"
    assert campaign.model["options"] == {"math": "tf32"}
    assert campaign.model["shapes"] == {"x": [4, 16]}
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["net.onnx", "--layout", "nhwc"], "drop --layout"),
        (["net.onnx", "--cache", "cold"], "drop --cache"),
        (["net.onnx", "--objective", "error"], "--objective cannot"),
        (["net.onnx", "--scheduler", ""], "give --whole or --scheduler"),
        (["net.onnx", "--only", "nothing"], "matches no step"),
        (["demo"], "--whole is for an .onnx model"),
    ],
)
def test_contradictions_are_refused_before_any_work(tmp_path, words, message):
    save_model(tmp_path)
    assert message in cli("run", *words, "--whole", cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "results").exists()


def test_a_run_publishes_every_step_and_ends_with_the_latency(tmp_path, intel):
    path = save_model(tmp_path)
    shown = cli("run", path, "--whole", "--trials", 2, "--device", intel, cwd=tmp_path).stdout.splitlines()
    assert shown[-1].startswith("net takes") and " tuned (" in shown[-1]
    assert not any("not tuned yet" in line for line in shown)
    assert [each.how for each in how_steps_resolve(path, tmp_path, intel)] == ["exact"] * 3

    page = (tmp_path / "reports" / "index.html").read_text()
    assert page.index("ONNX Runtime, on the host") < page.index("gaps between launches") < page.index("<nav>")
    assert HOSTILE not in page and "&lt;img src=x" in page
    (stored,) = json.loads((tmp_path / "reports" / "latency.json").read_text())
    assert [step["name"] for step in stored["steps"]] == ["first", HOSTILE, "y"]

    before = searched(tmp_path)
    results = tuner.tune(path, whole=True, trials=2, device=str(intel), dir=tmp_path)
    assert searched(tmp_path) == before
    low, high = results[0].whole_model.tuned.interval_ns
    assert 0 < low <= results[0].whole_model.tuned.median_ns <= high
    assert results[0].table.node("first").config == results[0].best.config


def test_a_run_that_only_measured_defaults_says_so(tmp_path, intel):
    shown = cli("run", save_model(tmp_path), "--whole", "--trials", 1, "--device", intel, cwd=tmp_path).stdout
    assert "Searched 0 of 2 problems" in shown and "not tuned yet" in shown


def test_the_finalist_that_is_fastest_inside_the_model_wins(tmp_path, intel, monkeypatch):
    upsets = {}

    def with_the_last_fastest(*arguments):
        found = time_finalists(*arguments)
        for problem, outcomes in found.items():
            assert len(outcomes) > 1
            upsets[problem.nodes[0]] = last = list(outcomes)[-1]
            outcomes[last] = Outcome("ok", (1.0,) * len(outcomes[last].samples_ns))
        return found

    monkeypatch.setattr(verdict, "time_finalists", with_the_last_fastest)
    monkeypatch.setattr(verdict, "_CONTENDING", np.inf)
    monkeypatch.setattr("tuner.tuning.winners.confirmation._CONTENDING", np.inf)
    monkeypatch.setattr("tuner.tuning.winners.confirmation._SPARE_S", np.inf)
    path = save_model(tmp_path)
    (result,) = tuner.tune(path, whole=True, only="first", trials=2, device=str(intel), dir=tmp_path)

    assert result.whole_model.changed_winners == 1
    assert result.best.config == upsets["first"].config
    resolution = how_steps_resolve(path, tmp_path, intel)[0]
    assert (resolution.candidate, resolution.how) == (upsets["first"], "exact")


def test_winners_of_a_wrong_or_interrupted_model_reach_no_table(tmp_path, intel, monkeypatch):
    right = save_model(tmp_path)
    options = {"whole": True, "trials": 1, "device": str(intel), "dir": tmp_path}
    tuner.tune(right, **options)
    published = table_path(tmp_path).read_bytes()

    wrong = save_model(tmp_path, "wrong", scale=6e4)
    done = cli("run", wrong, "--whole", "--dtype", "float16", "--trials", 1, "--device", intel, cwd=tmp_path, status=1)
    assert "step first" in done.stderr.split("error:")[1]
    assert "takes" not in done.stdout
    assert "Its table was not published" in (tmp_path / "reports" / "index.html").read_text()
    with pytest.raises(tuner.WrongModel, match="step first"):
        tuner.tune(wrong, dtype="float16", **options)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(WholeModelStage, "conclude", interrupt)
        tuner.tune(right, dtype="float16", **options)
    assert table_path(tmp_path).read_bytes() == published

    # A missing table is remade from the store, by a merge and by a run.
    table_path(tmp_path).unlink()
    cli("merge", tmp_path, "--dir", tmp_path / "merged")
    tuner.tune(right, only="first", **options)
    for folder in (tmp_path, tmp_path / "merged"):
        problems = [entry["problem"] for entry in json.loads(table_path(folder).read_text())["entries"]]
        assert problems == [entry["problem"] for entry in json.loads(published)["entries"]]


@pytest.mark.full_only
def test_each_of_several_devices_checks_its_own_model(tmp_path, intel, pocl):
    results = tuner.tune(save_model(tmp_path), whole=True, top=1, trials=1, device=f"{intel},{pocl}", dir=tmp_path)
    assert {each.whole_model.device for each in results} == {str(intel), str(pocl)}
    assert all(each.whole_model.tuned and each.table.node("first") for each in results)


def test_a_device_that_is_lost_before_its_check_publishes_nothing(tmp_path, intel, pocl, monkeypatch, full):
    if not full:
        pytest.skip("this runs with --full")

    def lost_on_pocl(model, runner, *arguments, **options):
        if is_pocl(runner.device):
            raise tuner.DeviceError("unplugged")
        return bench_model(model, runner, *arguments, **options)

    monkeypatch.setattr(verdict, "bench_model", lost_on_pocl)
    flags = ["--whole", "--top", 1, "--trials", 1, "--device", f"{intel},{pocl}"]
    done = cli("run", save_model(tmp_path), *flags, cwd=tmp_path, status=3)
    assert f"the whole model was not checked on {pocl}" in done.stderr
    assert Table.load(table_path(tmp_path)).is_for(intel)


def test_a_board_checks_its_model(tmp_path, agent, pocl):
    (result,) = tuner.tune(save_model(tmp_path), whole=True, top=1, trials=1, at=exec_url(agent), dir=tmp_path)
    assert result.whole_model.tuned.median_ns > 0
    assert query(tmp_path, "SELECT count(*) FROM tunings WHERE finished IS NULL") == [(0,)]


def test_light_problems_get_no_search_and_no_time_for_figures():
    scheduler = Scheduler([1] * 102)
    slot = DeviceSlot.of(PAPER_GPU)
    scheduler.join(slot)
    scheduler.take_survey([Prospect(1e6), Prospect(1e6), *[Prospect(1.0)] * 100])

    assert scheduler.expected_searches(60) == 2
    assert [scheduler.is_negligible(Task(slot.device_type, index)) for index in (1, 2)] == [False, True]


def test_the_demo_network_needs_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TUNER_CACHE_DIR", str(tmp_path / "cache"))
    first, second = (load_campaign("demo-net", (), ModelOptions(whole=True)) for _ in range(2))
    assert first.model == second.model
    assert first.model["path"] == "demo-net"
    assert first.runnable.expected["y"].sum() == pytest.approx(1)

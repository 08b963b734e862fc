"""Reports and exports read only the trials that they need, a few at a time."""

import dataclasses
import json
import shutil

import pytest

from tests.helpers import PAPER_GPU, cli
from tests.report.test_report import CONFIGS, add_problem, plan_of, usual
from tuner.core import Candidate, Outcome, Trial
from tuner.core.campaign import Campaign, Settings
from tuner.formats.t4 import trials_t4
from tuner.report.page import write_report
from tuner.store import database
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.support.files import write_atomically
from tuner.support.spreadsheet import csv_bytes

CAMPAIGN = Campaign("c", [], Settings())
EACH_TUNING = len(CONFIGS) + 2  # Its winner and its default are confirmed too.


@pytest.fixture
def store(tmp_path):
    with Store(Folder(tmp_path).database, create=True) as store:
        run_id = store.begin_run(CAMPAIGN, PAPER_GPU)
        for label in ("one", "two", "three"):
            add_problem(store, run_id, label, usual, nodes=[label])
        yield store


@pytest.fixture
def read_ids(monkeypatch):
    """The id of each trial that is read."""
    ids = []
    parse = database._trial
    monkeypatch.setattr(database, "_trial", lambda row: ids.append(row["id"]) or parse(row))
    return ids


def add_trial(store, tuning_id):
    config = {"A": 8, "X": 8}
    trial = Trial(0, "late", "search", Candidate("k", config), Outcome("ok", (1.0,)))
    return store.add_trial(tuning_id, trial, plan_of(config), None, [])


def report_files(store, folder):
    write_report(store, folder / "index.html")
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_report_reads_only_the_problems_that_have_changed(store, tmp_path, read_ids):
    report_files(store, tmp_path / "reports")
    assert len(set(read_ids)) == 3 * EACH_TUNING

    read_ids.clear()
    add_problem(store, store.begin_run(CAMPAIGN, PAPER_GPU), "four", usual)
    assert b"four" in report_files(store, tmp_path / "reports")["index.html"]
    assert min(read_ids) > 3 * EACH_TUNING


def test_a_report_from_kept_parts_equals_a_fresh_one(store, tmp_path):
    other = store.begin_run(CAMPAIGN, dataclasses.replace(PAPER_GPU, name="other"))
    changes = [
        lambda: add_problem(store, other, "two", lambda config: 100 * config["A"]),
        lambda: add_problem(store, other, "two", lambda config: 100 * config["X"] / config["A"]),
        lambda: add_problem(store, 1, "one", usual, finish=False),
        lambda: add_trial(store, 6),
        lambda: store.finish_tuning(6, None),
        lambda: [path.write_text('{"outl') for path in tmp_path.glob("kept/.cache/*.json")],
    ]
    report_files(store, tmp_path / "kept")
    for change in changes:
        change()
        assert report_files(store, tmp_path / "kept") == report_files(store, tmp_path / "fresh")
        assert len(list(tmp_path.glob("kept/.cache/*"))) == len(list(tmp_path.glob("fresh/.cache/*")))
        shutil.rmtree(tmp_path / "fresh")


def test_listed_tunings_read_their_trials_late_and_as_they_were(store, read_ids):
    with Store(store.path) as other:
        first, *_ = other.latest_tunings()
        other.winning_tunings()
        other.recordings_in_use()
    assert (len(first.trials), read_ids) == (EACH_TUNING, [])

    add_trial(store, first.id)
    assert [trial.id for trial in first.trials] == list(range(1, EACH_TUNING + 1))


def test_a_run_can_write_during_an_export(store, read_ids, monkeypatch):
    monkeypatch.setattr(database, "_BATCH_TRIALS", 5)
    late = add_trial(store, 1)
    trials = store.all_trials()
    next(trials)
    assert len(read_ids) == 5

    with Store(store.path) as other:
        add_trial(other, 2)
    rest = [(tuning.id, trial.id) for tuning, trial in trials]
    assert [trial_id for _, trial_id in rest] == list(range(2, late.id + 1))
    assert rest[-1] == (1, late.id)


@pytest.mark.parametrize("count", [0, 3])
def test_a_t4_file_in_pieces_is_plain_indented_json(store, count):
    text = "".join(trials_t4(store.latest_tunings()[:count]))
    assert text == json.dumps(json.loads(text), indent=1) + "\n"
    assert len(json.loads(text)["results"]) == count * len(CONFIGS)


def test_a_late_accent_gives_a_csv_file_its_mark():
    plain = ["a,b\r\n" * 1000] * 300
    assert b"".join(csv_bytes(plain)) == "".join(plain).encode()
    assert b"".join(csv_bytes([*plain, "é"])) == "".join([*plain, "é"]).encode("utf-8-sig")


def test_an_export_that_fails_midway_leaves_the_old_file(store, tmp_path):
    write_atomically(tmp_path / "out" / "t4.json", "old")
    store._connection.execute("UPDATE trials SET config = '{' WHERE tuning_id = 3")
    done = cli("export", "t4", "-o", "out/t4.json", cwd=tmp_path, status=2)
    assert "damaged trial database" in done.stderr
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["old"]

"""The commands that read tables and the store, on a range that was really tuned."""

import csv
import json

import numpy as np
import optuna
import pytest

import tuner
from tests.helpers import cli, table_path
from tuner.lookup import Table
from tuner.store.database import Store
from tuner.store.folder import Folder

# RUN=4 drops its tail.
SOURCE = """kernel void scale(global float *y, global const float *x, int n) {
  const int first = get_global_id(0) * RUN;
  if (RUN == 4 && first + RUN > n) return;
  for (int i = first; i < min(n, first + RUN); i++) y[i] = 2 * x[i];
}"""
X = np.arange(1, 17, dtype=np.float32)
# A config is wrong at one size, which is its FAULT.
OPERATION = """
import dataclasses
import numpy as np
import tuner

@dataclasses.dataclass(frozen=True)
class Fields:
    n: int

SOURCE = "kernel void twice(global float *y, global const float *x, int n) { %s }"
BODY = "const int i = get_global_id(0); y[i] = (n == FAULT ? 3 : 2) * x[i];"

def buffers(p):
    return [tuner.Buffer("y", "output", (p.n,), "float32"), tuner.Buffer("x", "input", (p.n,), "float32")]

def plan(p, config):
    launch = tuner.Launch(SOURCE % BODY, "twice", ["y", "x", np.int32(p.n)], (p.n,), defines=config)
    return tuner.Plan(buffers(p), [launch])

OPERATION = tuner.Operation(
    name="twice",
    fields=Fields,
    buffers=buffers,
    reference=lambda p, inputs: {"y": 2 * inputs["x"]},
    kernels=[tuner.Kernel(name="twice", space=lambda p: tuner.Space({"FAULT": [0, 20]}), plan=plan)],
)
"""


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, request):
    """A call over N=1..16, whose rules leave 5 and 6 without a config."""
    if not request.config.option.full:
        pytest.skip("tuning a range takes several seconds, so it is left to --full")
    folder = tmp_path_factory.mktemp("range")
    x = tuner.Derived(lambda c: X[: c["N"]], shape=["N"])
    tuner.tune_kernel(
        SOURCE,
        "scale",
        args=[tuner.Out(shape=["N"], dtype="float32"), x, tuner.Scalar("N", np.int32)],
        expected=lambda c: [2 * X[: c["N"]]],
        constants={"N": tuner.Range(1, 16)},
        space={"RUN": [1, 4]},
        rules=["N < 5 or N > 6"],
        global_size=["ceil_div(N, RUN)"],
        dir=folder,
    )
    return folder


pytestmark = pytest.mark.filterwarnings("ignore:scale N=1..16")


def test_the_report_has_one_section_with_the_pieces_the_gap_and_the_failure(tuned):
    cli("report", cwd=tuned)
    page = (tuned / "reports" / "index.html").read_text()
    assert page.count("<article") == 1
    assert all(text in page for text in ("N=1..4", "N=7..16", "No config serves N=5..6", "RUN=4</code>, at N="))

    report = tuner.Report(tuned)
    assert np.isnan(report.summary.median_ns[1]) and len(json.loads(report.summary.config[1])) == 2
    assert {json.loads(sizes)["N"] for sizes in report.trials.sizes} >= {1, 4, 7, 16}
    assert report.figures(1).keys() >= {"time-by-size", "loss-by-size"}
    assert (report.overviews(), report.importance(1).empty) == ({}, True)


def test_exports_give_each_trial_its_own_size(tuned, tmp_path):
    rows = list(csv.DictReader(cli("export", "csv", cwd=tuned).stdout.splitlines()))
    assert {json.loads(row["problem"])["N"] for row in rows} >= {1, 4, 7, 16}
    assert {json.loads(row["range"])["N"]["high"] for row in rows} == {16}

    results = json.loads(cli("export", "t4", cwd=tuned).stdout)["results"]
    measured = [row for row in rows if row["phase"] != "check" or row["status"] != "ok"]
    sizes = {json.loads(row["problem"])["N"] for row in measured}
    assert {each["problem"]["N"] for each in results} <= sizes

    cli("export", "optuna", "-o", tmp_path / "studies.db", cwd=tuned)
    names = optuna.get_all_study_names(f"sqlite:///{tmp_path / 'studies.db'}")
    assert {name.split(":")[0] for name in names} == {f"scale N=1..16 at N={each['problem']['N']}" for each in results}


def test_a_merge_keeps_a_range_unless_its_config_has_failed(tuned, tmp_path):
    cli("merge", tuned, "--dir", tmp_path)
    assert table_path(tmp_path).read_text() == table_path(tuned).read_text()

    with Store(Folder(tuned).database) as store:
        (tuning,) = (each.loaded() for each in store.latest_tunings())
    faulty = {**tuning.entry["pieces"][0], "bounds": {"N": [16, 16]}, "config": {"RUN": 4}}
    assert tuning.has_failed({**tuning.entry, "pieces": [faulty]})


def test_verify_renews_a_calls_pieces_and_keeps_one_that_it_cannot_check(tuned, tmp_path):
    document = json.loads(table_path(tuned).read_text())
    first, second = document["entries"][0]["pieces"]
    first["median_ns"] = 10**12
    second["source_hash"] = "another"
    (tmp_path / "old.json").write_text(json.dumps(document))

    shown = cli("verify", tmp_path / "old.json", "-o", tmp_path / "new.json", cwd=tuned, status=2).stdout
    assert (shown.count(" ok "), shown.count(" unchecked ")) == (1, 1)
    renewed, kept = Table.load(tmp_path / "new.json").entries[0]["pieces"]
    assert renewed["median_ns"] < 10**12 and renewed["rules"] == first["rules"]
    assert kept == second


def test_verify_checks_the_ends_of_a_calls_pieces(tuned, tmp_path):
    shown = cli("verify", table_path(tuned), "-o", tmp_path / "new.json", cwd=tuned).stdout
    assert "run its script" not in shown
    for piece in Table.load(tmp_path / "new.json").entries[0]["pieces"]:
        assert set(piece["bounds"]["N"]) <= {sizes["N"] for sizes in piece["checked"]}


def test_verify_finds_a_fault_at_a_pieces_end_and_drops_all_pieces_of_that_config(tmp_path):
    def piece(low, high, fault):
        winner = {"kernel": "twice", "config": {"FAULT": fault}, "median_ns": 1}
        return {"bounds": {"n": [low, high]}, "sizes": {"n": low + 1}, **winner}

    problem = {"op": "twice", "n": {"low": 1, "high": 30, "multiple_of": 1}}
    entry = {"problem": problem, "defaults": {}, "pieces": [piece(1, 4, 20), piece(5, 9, 0), piece(10, 20, 20)]}
    (tmp_path / "old.json").write_text(
        json.dumps({"format": "tuner-table", "version": 3, "device": {}, "entries": [entry]})
    )
    (tmp_path / "twice.py").write_text(OPERATION)

    shown = cli("verify", "old.json", "-o", "new.json", "--kernels", "twice.py", cwd=tmp_path, status=1).stdout
    assert "at n=20" in shown and "its config fails for n=10..20" in shown
    table = Table.load(tmp_path / "new.json")
    assert [table.lookup("twice", n=n) is not None for n in (4, 5, 9, 10)] == [False, True, True, False]
    assert table.entries[0]["pieces"][0]["checked"] == [{"n": n} for n in (5, 6, 7, 9)]

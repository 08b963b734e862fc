"""What an earlier release stored opens whole. The fixtures are never edited; a new format version adds one."""

import csv
import shutil
import subprocess
import sys

import pytest

from tests.helpers import FIXTURES, cli, query, table_path
from tuner.api import load_campaign
from tuner.lookup import Table
from tuner.store.database import Store
from tuner.store.tables import standalone_entries, write_table


@pytest.fixture
def v1(tmp_path):
    return shutil.copytree(FIXTURES / "v1", tmp_path / "v1")


def test_version_1_campaign(v1):
    campaign = load_campaign(v1 / "campaign.toml")
    settings, (problem,) = campaign.settings, campaign.problems
    assert (settings.trials, settings.time, settings.timeout, settings.max_scratch) == (3, 600, 20, 1 << 20)
    assert (problem.fields.pad, problem.max_error) == ((0, 3, 0, 3), 5e-4)


def test_version_1_table(v1):
    table = Table.load(table_path(v1))
    assert table.lookup("scale", N=8).config == {"OFF": 0}
    assert (
        table.lookup("conv2d", height=6, width=6, channels=4, out_channels=4, filter="1x7", pad=(0, 3)).how == "exact"
    )


def test_version_1_database_and_arrays(v1):
    rows = list(csv.DictReader(cli("export", "csv", cwd=v1).stdout.splitlines()))
    searched = [row for row in rows if row["phase"] == "search"]
    assert [(row["kernel"], row["status"]) for row in searched] == [
        *((kernel, "ok") for kernel in ("direct", "winograd", "im2col", "scale")),
        ("scale", "wrong"),
    ]
    cli("report", cwd=v1)
    assert "scale N=8" in (v1 / "reports" / "index.html").read_text()
    assert "now      wrong" in cli("retry", searched[-1]["id"], "--device", "cpu", cwd=v1, status=1).stdout


def test_version_1_entries_lack_newer_parameters_and_still_run(v1):
    table = Table.load(table_path(v1))
    (entry,) = (entry for entry in table.entries if entry["problem"]["op"] == "conv2d")
    assert not any("SPLIT" in name for name in entry["config"])
    assert "illegal" not in cli("verify", table_path(v1), "--device", "cpu", cwd=v1).stdout
    assert "now      ok" in cli("retry", 1, "--device", "cpu", cwd=v1).stdout


def test_version_2(tmp_path):
    v2 = shutil.copytree(FIXTURES / "v2", tmp_path / "v2")
    campaign = load_campaign(v2 / "campaign.toml")
    assert (campaign.settings.patience, campaign.settings.max_prepared, len(campaign.problems)) == (5, 1 << 20, 2)
    table = Table.load(table_path(v2))
    assert table.exact("qgemm", m=2, n=4, k=16, dtype="uint8", activation="relu").entry["requires"] == ["avx2"]
    assert table.exact("gemm", m=2, n=4, k=16, math="tf32", residual=True).kernel == "blocked"
    assert table.lookup("twice", objective="size").entry["measurements"] == {"launches": 1, "size": 2}
    assert len(cli("export", "csv", cwd=v2).stdout.splitlines()) == 1 + 11
    assert '"launches"' in cli("export", "t4", cwd=v2).stdout
    assert "now      ok" in cli("retry", 9, "--device", "cpu", cwd=v2).stdout


def test_version_3(tmp_path):
    v3 = shutil.copytree(FIXTURES / "v3", tmp_path / "v3")
    assert [file.name for file in load_campaign(v3 / "campaign.toml").files] == ["notes.txt"]
    table = Table.load(table_path(v3))
    assert table.exact("gemm", m=2, n=4, k=16, dtype="fp32").kernel == "blocked"
    assert table.node("product", "net", (2, 8)).entry["fused"] == {"product": ["bent"]}
    assert [entry["arguments"] for entry in table.entries if "arguments" in entry] == ["float32[8], float32[8]"]
    assert (table.lookup("twice", N=16).how, table.lookup("twice", N=9)) == ("nearest", None)
    assert [table.lookup("gemm", m=m, n=32, k=32).how for m in (1, 7, 16)] == ["range"] * 3
    assert cli("verify", table_path(v3), "--device", "cpu", "--no-sanitize", cwd=v3).stdout.count(" ok ") == 4


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_a_table_stays_whole_when_it_is_written_in_the_newest_version(version, tmp_path):
    old = Table.load(table_path(FIXTURES / version))
    write_table(tmp_path / "new.json", old.device, standalone_entries(old))
    new = Table.load(tmp_path / "new.json")
    assert (new.device, new.entries) == (old.device, old.entries)
    for entry in filter(lambda entry: "pieces" not in entry, old.entries):
        fields, objective = dict(entry["problem"]), entry.get("objective")
        assert new.exact(fields.pop("op"), **fields, objective=objective).entry == entry


def version_and_trials(folder):
    columns = "id, tuning_id, created, key, phase, kernel, config, status, median_ns, error, samples_ns, evidence, plan"
    return query(folder, "PRAGMA user_version")[0][0], query(folder, f"SELECT {columns}, recording FROM trials")


def test_a_version_1_database_is_migrated_by_a_run_and_not_by_reading(v1):
    _, trials = version_and_trials(v1)
    cli("export", "csv", cwd=v1)
    assert version_and_trials(v1) == (1, trials)
    with Store(v1 / "results" / "trials.db", create=True) as store:
        assert len(list(store.all_trials())) == len(trials) > 5
    assert version_and_trials(v1) == (2, trials)


def test_a_migration_that_is_killed_half_way_leaves_version_1_whole(v1):
    before = version_and_trials(v1)
    script = """if True:
        import os, pathlib, sqlite3
        from tuner.store import connection
        connect = sqlite3.connect
        def watched(*given, **more):
            made = connect(*given, **more)
            made.execute("PRAGMA cache_size = 1")
            made.set_trace_callback(lambda text: text.startswith("PRAGMA user_version =") and os.kill(os.getpid(), 9))
            return made
        sqlite3.connect = watched
        connection.connect(pathlib.Path("results/trials.db"), create=True)
    """
    assert subprocess.run([sys.executable, "-c", script], cwd=v1).returncode == -9
    assert version_and_trials(v1) == before
    with Store(v1 / "results" / "trials.db", create=True):
        assert version_and_trials(v1) == (2, before[1])

"""What an earlier release stored opens whole. The fixtures are never edited; a new format version adds one."""

import csv
import shutil

import pytest

from tests.helpers import FIXTURES, cli, table_path
from tuner.api import load_campaign
from tuner.lookup import Table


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

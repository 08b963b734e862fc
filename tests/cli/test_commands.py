import codecs
import csv
import json
import os
import re
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

from tests.helpers import SMALL_CAMPAIGN, TUNER, cli, query, table_path

FIELDS = ("height=6", "width=10", "channels=24", "groups=2")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    (folder / "c.toml").write_text(SMALL_CAMPAIGN)
    return folder, cli("run", "c.toml", cwd=folder)


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy")


def test_run_prints_results_and_keeps_progress_apart(finished):
    folder, done = finished
    assert all(word in done.stdout for word in ("default", "tuned", "speed-up", "GB/s", "failures", "col2im 1×6×10×24"))
    assert re.search(
        r"\AThe run took [\d.]+ s: .* (?!0\.0)[\d.]+ building, [\d.]+ checking, .* the report\n", done.stdout
    )
    assert "[1/1] col2im" in done.stderr
    assert "[1/1]" not in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert "data:image/svg" in (folder / "reports" / "index.html").read_text()


def test_lookup(folder):
    table = table_path(folder)
    match = json.loads(cli("lookup", table, "col2im", *FIELDS, "dtype=FP32", "--json").stdout)
    assert (match["how"], match["config"]) == ("exact", json.loads(table.read_text())["entries"][0]["config"])
    assert "no entry" in cli("lookup", table, "col2im", *FIELDS, "dtype=uint8", status=1).stderr
    assert "name=value" in cli("lookup", table, "col2im", "height", status=2).stderr


def test_export_csv_has_a_row_for_each_trial(folder):
    cli("export", "csv", "-o", folder / "out" / "trials.csv", "--dir", folder)
    rows = list(csv.DictReader((folder / "out" / "trials.csv").read_text().splitlines()))
    stored = query(folder, "SELECT id, phase, status, median_ns FROM trials")
    assert [(int(row["id"]), row["phase"], row["status"], float(row["median_ns"])) for row in rows] == stored
    assert {"device", "op", "kernel", "config"} < rows[0].keys()
    assert "database itself" in cli("export", "csv", "-o", "results/trials.db", cwd=folder, status=2).stderr


def test_stored_text_stays_text_in_the_page_and_the_spreadsheet(folder):
    evidence = json.dumps({"message": "=cmd|<script>alert(1)</script>"})
    query(folder, f"UPDATE trials SET status = 'build_failed', evidence = '{evidence}' WHERE id = 2")
    shutil.rmtree(folder / "reports", ignore_errors=True)  # It keeps what it made of trials, which no command changes.
    assert "'=cmd" in cli("export", "csv", cwd=folder).stdout
    cli("report", cwd=folder)
    page = (folder / "reports" / "index.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page
    assert "tuner retry 2" in page


def test_retry(folder):
    shown = cli("retry", 2, "--dir", folder).stdout
    assert "now      ok" in shown
    assert "global size" in shown
    assert "no trial 999" in cli("retry", 999, "--dir", folder, status=2).stderr


def test_listings():
    devices = json.loads(cli("devices", "--json").stdout)
    assert devices[0]["index"] == 0
    assert devices[0]["name"] in cli("devices").stdout
    assert "conv_transpose2d" in cli("kernels").stdout
    assert "VEC_C: 1, 2, 4, 8, 16" in cli("kernels", "col2im").stdout
    assert json.loads(cli("kernels", "col2im", "--json").stdout)[0]["defaults"]["groups"] == 1
    assert "did you mean 'col2im'" in cli("kernels", "col2img", status=2).stderr


def test_a_dry_run_lists_spaces_and_leaves_nothing(tmp_path):
    assert "legal configs" in cli("run", "demo", "--dry-run", cwd=tmp_path).stdout
    assert not list(tmp_path.iterdir())


def test_an_ascii_terminal_gets_readable_text():
    shown = cli("run", "demo", "--dry-run", env={**os.environ, "PYTHONIOENCODING": "ascii"}).stdout
    assert "1x16x16x128->64" in shown


def test_with_no_device_the_message_says_what_to_install(tmp_path):
    # A stand-in for the cpu extra's record hides the embedded runtime.
    (tmp_path / "intel_opencl_rt-0.dist-info").mkdir()
    (tmp_path / "intel_opencl_rt-0.dist-info" / "METADATA").write_text("Name: intel-opencl-rt\nVersion: 0\n")
    hidden = {**os.environ, "OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": "", "PYTHONPATH": str(tmp_path)}
    for command in (["devices"], ["run", "demo"]):
        assert "To tune on the CPU, run: " in cli(*command, env=hidden, cwd=tmp_path, status=3).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--trials", 0], "trials: 0 is out of range"),
        (["--cache", "hot"], "cache: must be 'warm' or 'cold'"),
        (["--from", "c.toml"], "c.toml: damaged table"),
        (["--dir", "c.toml"], "cannot be written"),
    ],
)
def test_bad_flags(folder, flags, message):
    assert message in cli("run", "c.toml", *flags, cwd=folder, status=2).stderr


def test_a_buffer_too_large_for_the_device_is_refused(tmp_path, pocl):
    (tmp_path / "big.toml").write_text(SMALL_CAMPAIGN + "batch = 500_000\n")
    small = {**os.environ, "POCL_MEMORY_LIMIT": "1"}
    message = cli("run", "big.toml", "--device", "pocl", cwd=tmp_path, env=small, status=2).stderr
    assert all(
        part in message for part in ("big.toml: problem 1", "buffer columns", "too large for the device", "batch")
    )


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def mark_newer(path):
    connection = sqlite3.connect(path)
    connection.execute("PRAGMA user_version = 99")
    connection.close()


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        ("trials.db", truncate, "damaged trial database"),
        ("trials.db", lambda path: path.write_text("not a database" * 99), "damaged trial database"),
        ("trials.db", mark_newer, "upgrade opencl-tuner"),
        ("tables/*.json", truncate, "damaged table"),
        (
            "tables/*.json",
            lambda path: path.write_text(path.read_text().replace('"version": 3', '"version": 9')),
            "upgrade",
        ),
    ],
    ids=range(5),
)
def test_a_damaged_or_newer_file_is_named_and_left_alone(folder, name, harm, message):
    (path,) = (folder / "results").glob(name)
    harm(path)
    before = path.read_bytes()
    stderr = cli("run", "c.toml", cwd=folder, status=2).stderr
    assert path.name in stderr
    assert message in stderr
    assert path.read_bytes() == before


def test_an_export_never_overwrites_results(folder):
    table, copy = table_path(folder), shutil.copy(table_path(folder), folder / "shipped.json")
    before = table.read_bytes()
    for form, target in (("t4", table), ("csv", copy), ("optuna", table.with_name("new.json"))):
        assert "this is a table" in cli("export", form, "-o", target, cwd=folder, status=2).stderr
    assert "database itself" in cli("verify", table, "-o", "results/trials.db", cwd=folder, status=2).stderr
    assert table.read_bytes() == copy.read_bytes() == before


def test_a_full_disk_under_standard_output_is_one_line(folder):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*TUNER, "export", "csv"], cwd=folder, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "free some disk space" in done.stderr


def test_spreadsheets_read_our_symbols_and_run_no_text(folder):
    assert (folder / "reports" / "summary.csv").read_bytes().startswith(codecs.BOM_UTF8)
    evidence = json.dumps({"message": 'a;=1+1\t+2;"@3 ± 4'})
    query(folder, f"UPDATE trials SET status = 'wrong', evidence = '{evidence}' WHERE id = 2")
    cli("export", "csv", "-o", "trials.csv", cwd=folder)
    raw = (folder / "trials.csv").read_bytes()
    assert raw.startswith(codecs.BOM_UTF8)
    assert not [cell for cell in re.split("[;\t]", raw.decode()) if cell.lstrip('"')[:1] in "=+@"]

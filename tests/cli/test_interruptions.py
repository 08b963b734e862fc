"""Signals, rival runs and full disks lose nothing."""

import os
import resource
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.helpers import SMALL_CAMPAIGN, cli, query, searched, started, stored_so_far, table_path, wait_until
from tuner.lookup import Table


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "c.toml").write_text(SMALL_CAMPAIGN)
    return tmp_path


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_ctrl_c_and_sigkill_leave_no_worker_and_the_same_command_resumes(folder):
    for count, sent, status in ((2, signal.SIGINT, 130), (4, signal.SIGKILL, -9)):
        default_signals = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
        with started(folder, "c.toml", "--trials", 12, **default_signals) as run:
            wait_until(lambda count=count: len(stored_so_far(folder)) >= count)
            workers, before = psutil.Process(run.pid).children(recursive=True), searched(folder)
            run.send_signal(sent)
            assert run.wait(30) == status
            assert "Traceback" not in run.stderr.read()
        assert workers
        wait_until(lambda workers=workers: all(map(is_gone, workers)))
        assert searched(folder)[: len(before)] == before
    cli("report", cwd=folder)
    assert "still running, or was interrupted" in (folder / "reports" / "index.html").read_text()
    cli("run", "c.toml", "--trials", 12, cwd=folder)
    assert len(set(searched(folder))) == len(searched(folder)) == 12


def test_a_report_can_be_made_during_a_run(folder):
    with started(folder, "c.toml", "--trials", 1000) as run:
        wait_until(lambda: len(stored_so_far(folder)) >= 2)
        cli("report", cwd=folder)
        count = len(searched(folder))
        wait_until(lambda: len(searched(folder)) > count)
        assert run.poll() is None
    assert "still running" in (folder / "reports" / "index.html").read_text()


@pytest.mark.full_only
def test_a_driver_that_crashes_at_exit_changes_nothing(folder):
    hook = "import atexit, os, sys\natexit.register(lambda: 'pyopencl' in sys.modules and os.abort())\n"
    (folder / "sitecustomize.py").write_text(hook)
    crashing = {**os.environ, "PYTHONPATH": str(folder)}
    assert subprocess.run([sys.executable, "-c", "import pyopencl"], env=crashing).returncode == -signal.SIGABRT
    cli("run", "c.toml", cwd=folder, env=crashing)
    assert query(folder, "SELECT DISTINCT status FROM trials") == [("ok",)]


def test_two_runs_on_one_folder_take_turns_and_lose_nothing(folder):
    (folder / "d.toml").write_text(SMALL_CAMPAIGN + "sweep.batch = [1, 2]\n")
    (folder / "elsewhere").mkdir()
    apart = {**os.environ, "TMPDIR": str(folder / "elsewhere")}
    with started(folder, "c.toml") as first, started(folder, "d.toml", env=apart) as second:
        assert (first.wait(200), second.wait(200)) == (0, 0)
    assert len(Table.load(table_path(folder)).entries) == 2
    assert len(searched(folder)) == 6
    runs = query(folder, "SELECT run_id FROM trials JOIN tunings ON tunings.id = tuning_id ORDER BY trials.id")
    assert runs == sorted(runs)
    assert len(set(runs)) == 2


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    yield disk
    subprocess.run(["umount", disk], check=True)


def assert_refusal_keeps_everything(folder, results, fill):
    cli("run", "c.toml", "--dir", results, cwd=folder)
    table, trials = table_path(results).read_bytes(), searched(results)
    message = cli("run", "c.toml", "--trials", 40, "--dir", results, cwd=folder, status=2, **fill()).stderr
    assert "cannot be written" in message
    assert "Free some disk space" in message
    assert table_path(results).read_bytes() == table
    assert searched(results)[: len(trials)] == trials
    assert query(results, "PRAGMA integrity_check") == [("ok",)]


def test_a_full_disk_leaves_the_store_and_the_table_whole(folder, small_disk):
    def fill():
        (small_disk / "ballast").write_bytes(bytes(shutil.disk_usage(small_disk).free - 20_000))
        return {}

    assert_refusal_keeps_everything(folder, small_disk, fill)
    (small_disk / "ballast").unlink()
    cli("run", "c.toml", "--dir", small_disk, cwd=folder)


@pytest.mark.figures
def test_a_failed_write_leaves_the_old_file_and_no_draft(folder):
    cli("run", "c.toml", cwd=folder)

    def files():
        return {path: path.read_bytes() for path in (folder / "reports").rglob("*") if path.is_file()}

    before = files()
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))}
    assert "index.html: cannot be written" in cli("report", cwd=folder, status=2, **limited).stderr
    assert files() == before

"""Operations in the full form: from files and from installed packages."""

import json
import os
import re
import shutil

import pytest

import tuner
from tests.helpers import PYTHONPATH, ROOT, cli, query, searched, table_path
from tuner.lookup import Table

BLUR = {"op": "box_blur", "height": 20, "width": 33}


@pytest.fixture
def project(tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "two_stage", tmp_path / "project")
    text = (folder / "campaign.toml").read_text()
    (folder / "campaign.toml").write_text(text.replace("480", "20").replace("640", "33").replace("= 16", "= 6"))
    return folder


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_file_gets_sweeps_lookup_retry_and_verify_even_after_a_move(project, tmp_path):
    cli("run", project / "campaign.toml", "--dir", project)
    moved = project.rename(tmp_path / "moved")
    table = Table.load(table_path(moved))
    assert table.lookup("box_blur", height=20, width=33).entry["problem"]["radius"] == 2
    assert set(table.lookup("box_blur", height=20, width=33, radius=7).entry["stages_ns"]) == {"rows", "columns"}
    assert "now      ok" in cli("retry", 2, cwd=moved).stdout
    assert cli("verify", table_path(moved), cwd=tmp_path).stdout.count(" ok ") == 2

    alone = shutil.copy(table_path(moved), tmp_path / "alone.json")
    assert "give its file as --kernels" in cli("verify", alone, cwd=tmp_path, status=2).stdout
    cli("verify", alone, "--kernels", moved / "blur.py", cwd=tmp_path)


def test_stages_are_tuned_one_at_a_time_and_never_as_a_product(project):
    tuner.tune([BLUR], kernels=[project / "blur.py"], dir=project, trials=1000)
    configs = [json.loads(config) for config in searched(project)]
    assert len(configs) == 1 + 17 + 17
    for stage in ("rows.", "columns."):
        assert len({str([value for name, value in c.items() if name.startswith(stage)]) for c in configs}) == 18


def test_editing_the_reference_reuses_no_verdict(project):
    tuner.tune([BLUR], kernels=[project / "blur.py"], dir=project, trials=1)
    tuner.tune([BLUR], kernels=[project / "blur.py"], dir=project, trials=1)
    edit(project / "blur.py", '"nearest"', '"wrap"')
    edit(project / "campaign.toml", "[2, 7]", "[2]")
    shown = cli("run", "campaign.toml", "--trials", 1, cwd=project, status=1).stdout
    assert query(project, "SELECT status FROM trials WHERE phase = 'search'") == [("ok",), ("wrong",)]
    assert all(part in shown for part in ("no config works", "1 wrong", "tuner retry"))
    assert not Table.load(table_path(project)).entries


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Blur:", "class Blur", r"blur.py, line \d+: expected ':'"),
        ("import scipy.ndimage", "import scipy.nope", r"blur.py, line 7: ModuleNotFoundError"),
        ("BOX_BLUR = tuner", "tuner", "defines no tuner.Operation"),
        ("2 * p.radius + 1, mode", "2 * p.radios + 1, mode", r"blur.py, line \d+: AttributeError"),
        ('{"blurred": scipy', '{"blured": scipy', "unknown output 'blured'; did you mean 'blurred'"),
        ('["halfway", "blurred"]', '["halfway"]', "takes 2 arguments, and 1 was given"),
        ('tuner.Stage("rows"', 'tuner.Stage("row"', r"blur.py, line \d+: KeyError: 'rows.RUN'"),
    ],
    ids=range(7),
)
def test_a_mistake_in_the_file_is_named_without_a_traceback(project, old, new, message):
    edit(project / "blur.py", old, new)
    stderr = cli("run", "campaign.toml", cwd=project, status=2).stderr
    assert re.search(message, stderr), stderr


def test_an_installed_package_adds_operations_and_a_broken_one_only_warns(project):
    record = project / "blurs-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: blurs\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(
        "[opencl_tuner.operations]\nblur = blur:BOX_BLUR\nbroken = no_such_module\n"
    )
    edit(project / "campaign.toml", 'kernels = ["blur.py"]', "")
    installed = {"cwd": project, "env": {**os.environ, "PYTHONPATH": f"{project}{os.pathsep}{PYTHONPATH}"}}
    done = cli("kernels", "box_blur", **installed)
    assert "rows.RUN: 1, 4, 16" in done.stdout
    assert "warning: the operations of no_such_module could not be loaded" in done.stderr
    cli("run", "campaign.toml", "--trials", 1, **installed)

import subprocess
import sys

import pytest

from tests.support import ROOT, cli, query

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_scripts(tmp_path, script):
    done = subprocess.run(
        [sys.executable, "-W", "error::UserWarning", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert query(tmp_path, "SELECT DISTINCT status FROM trials") == [("ok",)]


@pytest.mark.parametrize("campaign", ["two_stage/campaign.toml", "t1/potential.json"])
def test_campaigns(tmp_path, campaign):
    cli("run", EXAMPLES / campaign, cwd=tmp_path)
    assert query(tmp_path, "SELECT DISTINCT status FROM trials") == [("ok",)]


def test_the_one_call_example_is_short():
    assert len((EXAMPLES / "stencil.py").read_text().splitlines()) <= 20

import runpy

import pytest

from tests.helpers import BUSY_MACHINE, ROOT, cli, in_this_process, query
from tuner.core.campaign import Settings

pytestmark = pytest.mark.unabridged

EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def few_trials(monkeypatch, full):
    """Only --full gives the examples their own budgets."""
    if not full:
        monkeypatch.setattr(Settings, "trial_limit", 2)


@pytest.mark.filterwarnings("error::UserWarning", f"ignore:{BUSY_MACHINE}")
@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
@pytest.mark.full_only(script=[EXAMPLES / "image_layers.py"])
def test_scripts(tmp_path, script):
    done = in_this_process(lambda: runpy.run_path(script, run_name="__main__"), [str(script)], tmp_path)
    assert done.returncode == 0, done.stderr
    assert query(tmp_path, "SELECT DISTINCT status FROM trials") == [("ok",)]


@pytest.mark.parametrize("campaign", ["two_stage/campaign.toml", "t1/potential.json"])
def test_campaigns(tmp_path, campaign):
    cli("run", EXAMPLES / campaign, cwd=tmp_path)
    assert query(tmp_path, "SELECT DISTINCT status FROM trials") == [("ok",)]


def test_the_one_call_example_is_short():
    assert len((EXAMPLES / "stencil.py").read_text().splitlines()) <= 20

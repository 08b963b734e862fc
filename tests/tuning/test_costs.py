"""What makes tuning cheap: few imports, kept facts, patience, and what a plan promises."""

import subprocess
import sys

import pytest

import tuner
from tests.helpers import COL2IM, PAPER_GPU
from tuner.core import Grid, Outcome
from tuner.core.occupancy import occupancy
from tuner.runtime.machine import measurement_cache as facts
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.search.study import Study


def test_one_config_needs_no_slow_library_and_still_gets_a_report(tmp_path):
    script = """
import sys, numpy as np, tuner
x = np.arange(64, dtype=np.float32)
source = "kernel void copy(global float *y, const global float *x) { y[get_global_id(0)] = x[get_global_id(0)]; }"
launch = {"space": {"WG": [8]}, "global_size": 64, "local_size": "WG"}
assert tuner.tune_kernel(source, "copy", [tuner.Out(x), x], expected=[x], **launch).best
print(sorted(sys.modules.keys() & {"pandas", "matplotlib", "scipy.linalg", "optuna"}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[]\n"
    assert "WG=8" in (tmp_path / "reports" / "index.html").read_text()


def test_a_fact_is_kept_by_device_and_driver_and_a_damaged_one_is_forgotten(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_CACHE_DIR", str(tmp_path))
    facts.keep(PAPER_GPU, "rate", 125)
    assert facts.recall(PAPER_GPU, "rate") == 125
    assert facts.recall(tuner.Device(**{**vars(PAPER_GPU), "driver": "2"}), "rate") is None
    (path,) = tmp_path.rglob("*.json")
    for damaged in (path.read_text().replace("125", "126"), "7", "{"):
        path.write_text(damaged)
        assert facts.recall(PAPER_GPU, "rate") is None
    monkeypatch.setenv("TUNER_CACHE_DIR", str(path))
    facts.keep(PAPER_GPU, "rate", 125)
    assert facts.recall(PAPER_GPU, "rate") is None


def test_patience_ends_a_search_that_gains_nothing(tmp_path, monkeypatch):
    times = iter([900, 500, 700, 499, 800])
    monkeypatch.setattr(Runner, "run", lambda *_: Outcome("ok", (next(times, 600),), 0.0))
    (result,) = tuner.tune([COL2IM], trials=12, patience=3, dir=tmp_path)
    assert len(result.trials) == 5


def test_a_clear_loser_is_timed_once_only_where_first_launches_are_known_to_be_true():
    assert not Sampling(best_ns=1000).needs_no_more(2000)
    assert not Sampling(best_ns=1000, first_excess_ns=300).needs_no_more(2000)
    assert Sampling(best_ns=1000, first_excess_ns=100).needs_no_more(2000)


def test_a_cold_search_starts_with_plans_that_fill_the_device():
    def promised(config):
        launch = tuner.Launch("", "k", [], [(1 << 16) // config["RUN"]], [config["WG"]])
        return occupancy(tuner.Plan([], [launch]), PAPER_GPU)

    assert promised({"WG": 128, "RUN": 1}) == 1
    assert promised({"WG": 1, "RUN": 1}) < 0.05 > promised({"WG": 4, "RUN": 4096})
    space = tuner.Space({"WG": [1, 2, 4, 8, 32, 128], "RUN": [1, 4, 64, 512]})
    led, blind = (
        sum(promised(Study(space, "gp", seed, occupancy=p).ask()) for seed in range(20)) for p in (promised, None)
    )
    assert led > 2 * blind


@pytest.mark.parametrize(("rule", "count"), [("A * B * C == 1024", 63), ("8 <= A + B + C < 10 and A != B", 42)])
def test_a_narrow_rule_over_a_billion_points_is_listed_whole(rule, count):
    space = tuner.Space({name: range(1, 1001) for name in "ABC"}, [rule])
    listing = Grid(space).listing
    assert (listing.complete, listing.count) == (True, count)
    assert all(Grid(space).is_legal(tuple(point)) for point in listing.points.tolist())

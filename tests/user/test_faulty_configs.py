"""One space that mixes good configs with every kind of fault."""

import json

import numpy as np
import pytest

import tuner
from tests.helpers import ROOT, cli, query, searched

FAULTS = ROOT / "tests" / "runtime" / "trials" / "faults.cl"
N = 1001
X = np.random.default_rng(0).uniform(-1, 1, N).astype(np.float32)


def tune(folder, faults, **options):
    return tuner.tune_kernel(
        FAULTS,
        "scale",
        args=[X, tuner.Out(X), tuner.Scratch(shape=[1], dtype=np.uint32)],
        expected=[2 * X + 1],
        space={"FAULT": faults, "GROUP": options.pop("groups", [64])},
        sizes={"N": N},
        global_size=["round_up(N, GROUP)"],
        local_size=["GROUP"],
        dir=folder,
        **{"timeout": 2, **options},
    )


def test_every_fault_gets_its_status_and_a_good_config_wins(tmp_path, quick_cpu, capfd):
    expected = {
        1: ("build_failed", "error"),
        2: ("wrong", f"args[1][{N - 7}] is"),
        3: ("wrong", "was the element written"),
        4: ("wrong", f"args[1][{N // 2}] is nan"),
        5: ("wrong", "args[1][11] is nan"),
        6: ("out_of_bounds", "before args[1]: index -1"),
        7: ("out_of_bounds", f"1 element written after args[1]: index {N}"),
        8: ("out_of_bounds", "23 elements written after args[1]"),
        9: ("wrong", "the input args[0] was changed: args[0][5] is 0.25"),
        10: ("crashed", "SIGSEGV"),
        11: ("timeout", "did not end within 2 s"),
        12: ("ok", ""),
        14: ("launch_failed", "local memory"),
    }
    # Each fault is followed by a good config; the kernel takes numbers from 100 up as no fault.
    order = [number for fault in [*expected, 13] for number in (fault, 100 + fault)]
    result = tune(tmp_path, order, device=str(quick_cpu), sampler="exhaustive")
    trials = result.trials.set_index("FAULT")
    assert list(trials.index) == order
    for fault, (status, evidence) in expected.items():
        assert (fault, trials.status[fault]) == (fault, status)
        assert evidence in trials.evidence[fault]
    assert set(trials.status[trials.index >= 100]) == {"ok"}
    assert result.best.config["FAULT"] == 12 or result.best.config["FAULT"] >= 100
    assert "noise" not in "".join(capfd.readouterr())


@pytest.mark.full_only(cpu_device=["pocl"])
def test_a_config_that_is_wrong_from_its_third_launch_never_wins(tmp_path, cpu_device):
    result = tune(tmp_path, [13, 0], device=str(cpu_device))
    assert result.best.config["FAULT"] == 0
    assert result.best.default_ns is None
    assert "right at first, but after more launches" in result.trials.evidence[0]


def test_when_everything_fails_the_causes_and_the_retry_command_are_given(tmp_path):
    result = tune(tmp_path, [1, 2, 3], sampler="exhaustive")
    for ask in (lambda: result.best, lambda: result.table):
        with pytest.raises(tuner.NoWorkingConfig, match=r"(?s)2 wrong, 1 build_failed.*FAULT=1.*error.*tuner retry 1"):
            ask()
    assert "does not compile" in cli("retry", 1, "--dir", tmp_path, status=1).stdout
    assert f"index: [{N - 7}]" in cli("retry", 2, "--dir", tmp_path, status=1).stdout


def test_only_a_longer_deadline_retries_a_timeout(tmp_path):
    for timeout, attempts in ((0.5, 1), (0.5, 1), (0.25, 1), (0.75, 2)):
        tune(tmp_path, [0, 11], timeout=timeout, device="cpu")
        assert len(query(tmp_path, "SELECT id FROM trials WHERE status = 'timeout'")) == attempts


@pytest.mark.parametrize("sampler", ["gp", "tpe", "random", "exhaustive"])
def test_six_legal_configs_under_a_budget_of_100_end_after_six(tmp_path, sampler):
    result = tune(tmp_path, [0], groups=range(1, 40), rules=["GROUP % 6 == 0"], trials=100, sampler=sampler)
    assert sorted(result.trials.GROUP) == [6, 12, 18, 24, 30, 36]
    assert len(searched(tmp_path)) == 6


def test_values_can_be_added_removed_and_reordered_before_a_resume(tmp_path):
    tune(tmp_path, [0], groups=[8, 16, 32])
    result = tune(tmp_path, [0], groups=[64, 32, 8])
    assert sorted(json.loads(config)["GROUP"] for config in searched(tmp_path)) == [8, 16, 32, 64]
    assert sorted(result.trials.GROUP) == [8, 32, 64]
    assert result.best.config["GROUP"] != 16

"""What an epilogue costs: each conv2d winner of a table, bare and fused, and the peer's separate launches.

    python -m benchmarks.kernels.epilogue results/reference/kernels/DEVICE.json

A cost is the fused layer's time over the bare one's, as the median of alternating rounds. A ratio is the peer's time
over ours, for bias + residual + silu.
"""

import argparse
import dataclasses
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import threadpoolctl

from benchmarks.kernels.__main__ import DATA_SEED, checked, entry_for, require_same_answer
from benchmarks.kernels.peers import peers_of
from benchmarks.kernels.suites import suite
from tuner.cli.output import show
from tuner.core.problem import BoundProblem, Problem
from tuner.lookup import Table
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.trials.runner import Runner
from tuner.store.tables import load_table
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.measuring.trial_data import TrialData
from tuner.tuning.preflight.device_choice import choose_devices, open_runner

FORMS: dict[str, dict[str, Any]] = {
    "bare": {},
    "relu": {"activation": "relu"},
    "silu": {"bias": True, "residual": True, "activation": "silu"},
}


def measure(problem: Problem, table: Table, runner: Runner, cache: str, rounds: int) -> dict[str, Any]:
    winner, evaluators = entry_for(table, BoundProblem(problem, runner.device), cache), {}
    for name, fields in FORMS.items():
        fused = dataclasses.replace(problem, fields=dataclasses.replace(problem.fields, **fields))
        bound = BoundProblem(fused, runner.device)
        evaluators[name] = Evaluator(bound.plan, data := TrialData(bound, runner), runner, cache)
    case = data.case(winner, DATA_SEED)
    peers = [each for each in peers_of(fused, case.inputs, runner.device, cache == "cold") if "TF32" not in each.name]
    for peer in peers:
        require_same_answer(peer, case.answer.references["y"].expected)
    times = []
    with threadpoolctl.threadpool_limits(1, "blas"):
        for _ in range(rounds):
            ours = {name: checked(evaluator, winner).median_ns for name, evaluator in evaluators.items()}
            times.append({**ours, "peer": min((peer.time_ns() for peer in peers), default=np.nan)})
    return {
        "problem": problem.label,
        **{f"{name} µs": statistics.median(each[name] for each in times) / 1e3 for name in times[0]},
        **{f"{name} cost": statistics.median(each[name] / each["bare"] for each in times) for name in ("relu", "silu")},
        "ratio": statistics.median(each["peer"] / each["silu"] for each in times),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--device")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    device, table = choose_devices(arguments.device)[0][0], load_table(arguments.table)
    campaign = suite("conv2d", device, None)
    with exclusive(device, None, print), open_runner(device, campaign.settings) as runner:
        rows = [measure(each, table, runner, campaign.settings.cache, arguments.rounds) for each in campaign.problems]
    frame = pd.DataFrame(rows).set_index("problem")
    frame.loc["geometric mean"] = np.exp(np.log(frame.filter(regex="(cost|ratio)$")).mean())
    show(f"{device}, driver {device.driver}\n{frame.to_string(float_format='{:.3f}'.format, na_rep='')}")


if __name__ == "__main__":
    main()

"""What it costs Winograd to keep NaN and infinity in their place: each float32 winner of a table, with and without.

    python -m benchmarks.kernels.non_finite results/reference/kernels/DEVICE.json

A cost is the time on finite data over that of the same plan without the test of each tile, as the median of
alternating rounds.
"""

import argparse
import dataclasses
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import threadpoolctl

from benchmarks.kernels.__main__ import checked
from tuner.cli.output import show
from tuner.core import Plan
from tuner.core.problem import BoundProblem, Problem
from tuner.kernels import built_in_operations
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.runner import Runner
from tuner.store.tables import load_table
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.measuring.trial_data import TrialData
from tuner.tuning.preflight.device_choice import choose_devices


def without_redoing(plan: Plan) -> Plan:
    """Return the plan with an output transform that neither tests its tiles nor has the means to redo them."""
    *others, output = plan.launches
    args = [name for name in output.args if name not in ("x", "w")]
    return Plan(
        plan.buffers, [*others, dataclasses.replace(output, args=args, defines={**output.defines, "REDOES": 0})]
    )


def measure(entry: dict[str, Any], runner: Runner, rounds: int) -> dict[str, Any]:
    problem = Problem.parse(built_in_operations()[entry["problem"]["op"]], entry["problem"])
    bound, cache = BoundProblem(problem, runner.device), entry.get("cache", "warm")
    winner, data = bound.candidate_of(entry["kernel"], entry["config"]), TrialData(bound, runner)
    evaluators = {
        "without": Evaluator(lambda candidate: without_redoing(bound.plan(candidate)), data, runner, cache),
        "with": Evaluator(bound.plan, data, runner, cache),
    }

    with threadpoolctl.threadpool_limits(1, "blas"):
        times = [{name: checked(each, winner).median_ns for name, each in evaluators.items()} for _ in range(rounds)]
    return {
        "problem": problem.label,
        **{f"{name} µs": statistics.median(each[name] for each in times) / 1e3 for name in evaluators},
        "cost": statistics.median(each["with"] / each["without"] for each in times),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--device")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    device, table = choose_devices(arguments.device)[0][0], load_table(arguments.table)
    entries = [each for each in table.entries if (each["kernel"], each["problem"]["dtype"]) == ("winograd", "float32")]

    with exclusive(device, None, print), Runner(device, Deadlines()) as runner:
        rows = [measure(entry, runner, arguments.rounds) for entry in entries]
    frame = pd.DataFrame(rows).set_index("problem")
    frame.loc["geometric mean"] = np.exp(np.log(frame[["cost"]]).mean())
    show(f"{device}, driver {device.driver}\n{frame.to_string(float_format='{:.3f}'.format, na_rep='')}")


if __name__ == "__main__":
    main()

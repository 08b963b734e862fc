"""Tune the benchmark problems, or load a table, and then time each winner and its peers alternately.

    python -m benchmarks.kernels --dir DIR

A ratio is the peer's time over ours. The share is that of the nearer ceiling, a copy's or the multiply-adds', by a
direct convolution's FLOPs, so Winograd can pass 100%.
"""

import argparse
import dataclasses
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import threadpoolctl

from benchmarks.kernels.peers import Peer, peers_of
from benchmarks.kernels.suites import SUITES, suite
from benchmarks.live import tune
from tuner.cli.output import show
from tuner.core.campaign import Campaign
from tuner.core.device import Device
from tuner.core.kernel import Candidate
from tuner.core.plan import PREPARE, Array
from tuner.core.problem import BoundProblem, Problem
from tuner.core.trial import Outcome
from tuner.kernels import built_in_operations
from tuner.lookup import Table
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.store.folder import Folder
from tuner.store.tables import load_table
from tuner.support.units import format_number
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.measuring.trial_data import TrialData
from tuner.tuning.preflight.device_choice import choose_devices, open_runner

ROUNDS = 7
DATA_SEED = 1 << 41
SAMPLING = Sampling(allowance_s=0.03, least=5)


def entry_for(table: Table, bound: BoundProblem, cache: str) -> Candidate:
    fields = bound.problem.as_dict()
    match = table.exact(fields.pop("op"), **fields, cache=cache)
    if match is None:
        raise SystemExit(f"the table has no {cache} entry for {bound.problem.label}")
    return bound.candidate_of(match.kernel, match.config)


def checked(evaluator: Evaluator, candidate: Candidate) -> Outcome:
    outcome = evaluator.measure(candidate, SAMPLING, DATA_SEED)
    if not outcome.ok:
        raise SystemExit(f"{candidate}: {outcome.evidence['message']}")
    return outcome


def require_same_answer(peer: Peer, expected: Array) -> None:
    expected = (expected if peer.expected is None else peer.expected).astype(np.float64)
    error = np.abs(peer.output - expected).max() / (
        np.sqrt(np.mean(np.square(expected))) if peer.expected is None else 100
    )
    if not error < (peer.max_error or (2e-3 if peer.is_float32 else 2e-2)):
        raise SystemExit(f"{peer.name} computed something else: its error is {error:.2g}")


def own_float16(problem: Problem, table: Table, runner: Runner, cache: str) -> Peer:
    """Return our float16 winner for an 8-bit layer's shape. Its trials check it."""
    shape = {name: value for name, value in problem.as_dict().items() if not name.endswith("dtype")}
    bound = BoundProblem(Problem.parse(built_in_operations()["conv2d"], shape | {"dtype": "float16"}), runner.device)
    evaluator, winner = Evaluator(bound.plan, TrialData(bound, runner), runner, cache), entry_for(table, bound, cache)
    return Peer("our float16", np.zeros(0), lambda: checked(evaluator, winner).median_ns)


def measure(problem: Problem, table: Table, runner: Runner, cache: str, halves: Table | None) -> dict[str, Any]:
    bound = BoundProblem(problem, runner.device)
    winner, default, data = entry_for(table, bound, cache), bound.default, TrialData(bound, runner)
    case, evaluator = data.case(winner, DATA_SEED), Evaluator(bound.plan, data, runner, cache)
    peers = list(peers_of(problem, case.inputs, runner.device, cache == "cold"))
    for peer in peers:
        require_same_answer(peer, next(iter(case.answer.references.values())).expected)
    if halves and problem.operation.name == "qconv2d":
        peers.insert(0, own_float16(problem, halves, runner, cache))
    ours, untuned, theirs, ceilings = [], [], [], []
    with threadpoolctl.threadpool_limits(1, "blas"):
        for number in range(ROUNDS):
            ours.append(checked(evaluator, winner))
            theirs.append([peer.time_ns() for peer in peers])
            untuned.append(checked(evaluator, default).median_ns)
            if number % 3 == 0:
                ceilings.append(runner.ceilings.measure())
    if None in ceilings:
        raise SystemExit("the device's ceilings could not be measured")
    time_ns = statistics.median(outcome.median_ns for outcome in ours)
    whole_ns = time_ns + statistics.median(outcome.stages_ns.get(PREPARE, 0) for outcome in ours)
    row = {
        "problem": problem.label,
        "winner": f"{winner.kernel} {winner.config.get('TILE', '')}".strip(),
        **{"µs": time_ns / 1e3, "with preparation µs": whole_ns / 1e3, "default µs": statistics.median(untuned) / 1e3},
    }
    fastest: dict[str, float] = {}
    for peer, times_ns in zip(peers, zip(*theirs, strict=True), strict=True):
        fastest[peer.name] = min(statistics.median(times_ns), fastest.get(peer.name, np.inf))
    for number, (name, peer_ns) in enumerate(fastest.items()):
        row |= {f"{name} µs": peer_ns / 1e3, f"{name} ratio": peer_ns / time_ns}
        if number == 0:
            row |= {"with preparation ratio": peer_ns / whole_ns, "default ratio": peer_ns / statistics.median(untuned)}
    return row | {
        "share": statistics.median(each.floor_ns(problem.flops, problem.bytes_moved) for each in ceilings) / time_ns,
        "copy GB/s": statistics.median(each.bytes_per_ns for each in ceilings),
        "FMA GFLOP/s": statistics.median(each.flops_per_ns for each in ceilings),
        "error": f"{max(outcome.error or 0 for outcome in ours):.1e}",
    }


def compare(campaign: Campaign, table: Table, device: Device, halves: Table | None = None) -> pd.DataFrame:
    with exclusive(device, None, print), open_runner(device, campaign.settings) as runner:
        rows = [measure(problem, table, runner, campaign.settings.cache, halves) for problem in campaign.problems]
    frame = pd.DataFrame(rows).set_index("problem")
    frame.loc["geometric mean"] = np.exp(np.log(frame.filter(regex="(ratio|share)$")).mean())
    return frame


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--suite", action="append", choices=SUITES, help="default: all")
    parser.add_argument("--dir", type=Path, default=Path(), help="where trials are stored, and reports/ is written")
    parser.add_argument("--table", type=Path, help="time this table's entries, and tune nothing")
    parser.add_argument("--float16", type=Path, help="time qconv2d against this table's float16 entries")
    parser.add_argument("--device")
    parser.add_argument("--trials", type=int)
    parser.add_argument("--row", type=int, action="append", help="only this problem of each suite, from 0")
    parser.add_argument("--dtype", help="run the suites in float16, int8 or uint8")
    parser.add_argument("--math", help="run the suites with split or tf32")
    arguments = parser.parse_args()
    fields = {name: value for name in ("dtype", "math") if (value := getattr(arguments, name))}
    device, folder = choose_devices(arguments.device)[0][0], Folder(arguments.dir)
    for name in arguments.suite or SUITES:
        campaign = suite(name, device, arguments.trials, **fields)
        if arguments.row:
            campaign = dataclasses.replace(campaign, problems=[campaign.problems[row] for row in arguments.row])
        if arguments.table is None:
            tune(campaign, arguments.device, arguments.dir)
        halves = arguments.float16 and load_table(arguments.float16)
        frame = compare(campaign, load_table(arguments.table or folder.table(device)), device, halves)
        folder.report.parent.mkdir(parents=True, exist_ok=True)
        title = "-".join([name, *fields.values()])
        frame.to_csv(folder.report.with_name(f"{title}--{folder.table(device).stem}.csv"), float_format="%.4g")
        show(f"{title} on {device}, driver {device.driver}, {campaign.settings.cache} cache")
        show(frame.to_string(float_format=format_number, na_rep="") + "\n")


if __name__ == "__main__":
    main()

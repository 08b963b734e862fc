"""What a range's few configs lose against tuning each size alone, and what tuning the range costs.

    python -m benchmarks.ranges reduction --dir /tmp/ranges    # a user's sum of 1 to 2**24 floats
    python -m benchmarks.ranges gemm --dir /tmp/ranges         # m from 1 to 4,096; --n and --k set the rest

The largest size and the range are each tuned from nothing, under the default budget, and the wall times compared. The
range is then scored at 20 log-uniform sizes at which it timed nothing. Each is tuned alone, as a fixed problem, in
one campaign, so that each search also learns from those before it. A score is that winner's time over the time of the
range's config, as the median over rounds side by side.

The winners of single sizes are kept in --dir for the next run. `--only-alone` tunes just those, and ends. The sizes are
the same in every run, and include a few spares, which stand in for any that the range happens to time.
"""

import argparse
import dataclasses
import functools
import math
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tuner
from tuner.cli.output import show, show_table
from tuner.core import Candidate, Device, describe_config, entry_key
from tuner.core.campaign import Campaign, Settings
from tuner.core.problem import BoundProblem, Problem
from tuner.core.ranged_problem import RangedProblem, parse_problem
from tuner.fleet.run import run_campaign
from tuner.kernels import built_in_operations
from tuner.report.range_summary import PIECE_HEADINGS, loss_note, piece_rows
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.search.ranges.sizes import probe_sizes, small_probe_sizes
from tuner.search.timing_rounds import run_rounds
from tuner.store.folder import Folder
from tuner.store.ranged_entries import piece_at, winner_of
from tuner.store.records import Tuning
from tuner.support.units import format_ns
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.measuring.trial_data import TrialData
from tuner.tuning.placement import Placement
from tuner.tuning.preflight.device_choice import choose_devices, open_runner
from tuner.tuning.progress import Progress
from tuner.tuning.recording.recorded_call import from_a_call
from tuner.tuning.winners.table_publisher import table_entries
from tuner.user.call import KernelCall
from tuner.user.ranged_call import ranged_or_plain_problem

# Each work-group adds its part of x to the total. A work-item's vectors are next to each other, or a group apart.
SUM = """
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#if VEC == 1
typedef float floats;
#define LOAD(at, x) (x)[at]
#else
typedef JOIN(float, VEC) floats;
#define LOAD JOIN(vload, VEC)
#endif

kernel void sum_parts(global float *parts, global const float *x, int n) {
  local float sums[WG];
  int own = get_local_id(0);
  int first = get_group_id(0) * WG * RUN + (STRIDED ? own : own * RUN);
  int step = STRIDED ? WG : 1;

  floats lanes = 0;
  for (int turn = 0, at = first; turn < RUN && at < n / VEC; turn++, at += step) lanes += LOAD(at, x);
  float sum = 0;
  for (int lane = 0; lane < VEC; lane++) sum += ((float *)&lanes)[lane];
  if (get_global_id(0) == 0)
    for (int at = n / VEC * VEC; at < n; at++) sum += x[at];

  sums[own] = sum;
  for (int apart = WG / 2; apart > 0; apart /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (own < apart) sums[own] += sums[own + apart];
  }
  if (own == 0) parts[get_group_id(0)] = sums[0];
}

kernel void sum_all(global float *total, global const float *parts, int count) {
  local float sums[WG];
  int own = get_local_id(0);
  float sum = 0;
  for (int at = own; at < count; at += WG) sum += parts[at];

  sums[own] = sum;
  for (int apart = WG / 2; apart > 0; apart /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (own < apart) sums[own] += sums[own + apart];
  }
  if (own == 0) total[0] = sums[0];
}
"""
_SUM_SPACE = {"WG": [1, 8, 32, 128, 256, 1024], "RUN": [1, 4, 16, 64, 256], "VEC": [1, 4, 16], "STRIDED": [0, 1]}
_GROUPS = "ceil_div(N, WG * RUN * VEC)"
_TURN = Sampling(allowance_s=0.01)
# For every so many sizes to score, one more is drawn as a spare.
_SIZES_PER_SPARE = 4


class Case(NamedTuple):
    """A problem in one field, whose `problem` is made from a size or a range."""

    name: str
    field: str
    whole: tuner.Range
    problem: Callable[[int | tuner.Range], Problem]


def reduction(high: int) -> Case:
    x = np.random.default_rng(0).uniform(0.5, 1.5, high).astype(np.float32)
    running_sums = np.cumsum(x, dtype=np.float64)

    def problem(size: int | tuner.Range) -> Problem:
        parts = tuner.Scratch(shape=[_GROUPS], dtype=np.float32)
        values = tuner.Derived(lambda config: x[: config["N"]], shape=["N"])
        total = tuner.Out(shape=[1], dtype=np.float32)
        call = KernelCall(
            source=SUM,
            name="sum",
            steps=[
                tuner.Step("sum_parts", [parts, values, tuner.Scalar("N", np.int32)], [f"{_GROUPS} * WG"], ["WG"]),
                tuner.Step("sum_all", [total, parts, tuner.Scalar(_GROUPS, np.int32)], ["WG"], ["WG"]),
            ],
            space=_SUM_SPACE,
            default={"WG": 128, "RUN": 16, "VEC": 4},
            constants={"N": size},
            expected=lambda config: [running_sums[config["N"] - 1]],
        )
        made = ranged_or_plain_problem(call)
        return dataclasses.replace(made, operation=from_a_call(made.operation, keep_data=False))

    return Case("reduction", "N", tuner.Range(1, high), problem)


def gemm(high: int, n: int, k: int, dtype: str) -> Case:
    def problem(size: int | tuner.Range) -> Problem:
        return parse_problem(built_in_operations()["gemm"], {"m": size, "n": n, "k": k, "dtype": dtype})

    return Case(f"gemm-{n}-{k}-{dtype}", "m", tuner.Range(1, high), problem)


def tune(problems: Sequence[Problem], device: Device, root: Path, settings: Settings) -> list[Tuning]:
    campaign = Campaign("ranges", problems, settings)
    tuned = run_campaign(campaign, Placement(str(device)), Folder(root), Progress(), writes_report=False)
    return [each.tuning for each in tuned]


def tune_afresh(problem: Problem, device: Device, settings: Settings) -> tuple[Tuning, float]:
    """Return a problem's tuning in an empty folder, and its wall time."""
    with tempfile.TemporaryDirectory() as root:
        began = time.monotonic()
        (tuning,) = tune([problem], device, Path(root), settings)
        return tuning, time.monotonic() - began


def show_costs(tuning: Tuning, wall_s: float) -> None:
    """Print where a tuning's wall time went."""
    for phase in ("search", "confirm", "check"):
        spent_s: Counter[str] = Counter()
        trials = [trial for trial in tuning.trials if trial.phase == phase]
        for trial in trials:
            spent_s.update(trial.outcome.spent_s)
        parts = ", ".join(f"{activity} {seconds:.1f} s" for activity, seconds in spent_s.most_common())
        show(f"  {phase}: {len(trials)} trials; {parts}")

    trials_s = sum(sum(trial.outcome.spent_s.values()) for trial in tuning.trials)
    show(f"  outside the trials: {wall_s - trials_s:.1f} s, to open the device, hash and store trials, and simulate")


def drawn_sizes(whole: tuner.Range, count: int) -> list[int]:
    """Return so many log-uniform sizes and then some spares, without those that a range is sure to time."""
    probes = {size for (size,) in (*probe_sizes([whole]), *small_probe_sizes([whole]))}
    wanted = min(count + math.ceil(count / _SIZES_PER_SPARE), whole.high - whole.low + 1 - len(probes))

    rng = np.random.default_rng(0)
    sizes: list[int] = []
    while len(sizes) < wanted:
        size = int(math.exp(rng.uniform(math.log(whole.low), math.log(whole.high + 1))))
        if size not in probes and size not in sizes:
            sizes.append(size)
    return sizes


def unseen_sizes(case: Case, tuning: Tuning, count: int) -> list[int]:
    """Return up to so many of the drawn sizes, at which the range timed nothing."""
    timed = {trial.sizes[case.field] for trial in tuning.trials if trial.phase != "check"}
    unseen = [size for size in drawn_sizes(case.whole, count) if size not in timed]
    if not unseen:
        raise SystemExit("the range has timed every size that was drawn; raise --high or --sizes")
    return sorted(unseen[:count])


def own_winners(problems: Sequence[Problem], device: Device, root: Path, trials: int | None) -> list[Candidate]:
    """Return each fixed problem's winner, after tuning those that the folder's table lacks."""

    def stored() -> dict[str, Candidate]:
        return {entry_key(entry).problem: winner_of(entry) for entry in table_entries(Folder(root).table(device))}

    keys = [entry_key({"problem": problem.as_dict()}).problem for problem in problems]
    if lacking := [problem for problem, key in zip(problems, keys, strict=True) if key not in stored()]:
        tune(lacking, device, root, Settings(trials=trials, sanitize=False))
    return [stored()[key] for key in keys]


def rounds_ns(
    runner: Runner, entrants: Sequence[tuple[Problem, Candidate]], allowance_s: float
) -> list[Sequence[float]]:
    """Return each config's time on its own problem in each of some shuffled rounds. Every turn is checked."""
    turns = []
    for problem, candidate in entrants:
        bound = BoundProblem(problem, runner.device)
        evaluator = Evaluator(bound.plan, TrialData(bound, runner), runner, "warm")
        turns.append(functools.partial(evaluator.measure, candidate, _TURN, 0))
        turns[-1]()  # It builds.

    outcomes = run_rounds(range(len(turns)), lambda place: turns[place](), allowance_s, 0)
    for outcome in outcomes.values():
        if not outcome.ok:
            raise SystemExit(f"{entrants[0][0].label}: {outcome.evidence['message']}")
    return [outcome.samples_ns for outcome in outcomes.values()]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=["reduction", "gemm"])
    parser.add_argument("--dir", type=Path, required=True)
    parser.add_argument("--device")
    parser.add_argument("--high", type=int, help="the range's end")
    parser.add_argument("--n", type=int, default=1024)
    parser.add_argument("--k", type=int, default=1024)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--sizes", type=int, default=20, help="how many unseen sizes to score")
    parser.add_argument("--alone-trials", type=int, help="configs for each size alone; the default is 50")
    parser.add_argument("--only-alone", action="store_true", help="only tune the single sizes into --dir")
    parser.add_argument("--seed", type=int, default=0, help="the search's seed")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    device = choose_devices(arguments.device)[0][0]
    if arguments.case == "reduction":
        case = reduction(arguments.high or 1 << 24)
    else:
        case = gemm(arguments.high or 4096, arguments.n, arguments.k, arguments.dtype)

    if arguments.only_alone:
        sizes = sorted(drawn_sizes(case.whole, arguments.sizes))
        own_winners(list(map(case.problem, sizes)), device, arguments.dir / case.name, arguments.alone_trials)
        show(f"{arguments.dir / case.name} has the winners of {case.field} = {', '.join(map(str, sizes))}")
        return

    # The largest size goes first, so that what is measured once of a device is not counted against the range alone.
    settings = Settings(seed=arguments.seed)
    largest, largest_s = tune_afresh(case.problem(case.whole.high), device, settings)
    ranged = case.problem(case.whole)
    assert isinstance(ranged, RangedProblem)
    tuning, range_s = tune_afresh(ranged, device, settings)
    if tuning.entry is None:
        raise SystemExit(f"{tuning.label}: nothing works")

    show(f"{tuning.label} on {device}")
    show_table(PIECE_HEADINGS, piece_rows(tuning.entry), right=(4, 5))
    show(loss_note(tuning.entry))
    show(
        f"The range took {range_s:.1f} s for {tuning.search_count} configs in {len(tuning.trials)} trials, and its "
        f"largest size {largest_s:.1f} s for {largest.search_count}: {range_s / largest_s:.1f} times as long"
    )

    show_costs(tuning, range_s)

    sizes = unseen_sizes(case, tuning, arguments.sizes)
    problems = list(map(case.problem, sizes))
    winners = own_winners(problems, device, arguments.dir / case.name, arguments.alone_trials)

    rows = []
    scores = []
    with exclusive(device, None, print), open_runner(device, Settings()) as runner:
        for size, problem, winner in zip(sizes, problems, winners, strict=True):
            piece = piece_at(tuning.entry, {case.field: size})
            assert piece
            entrants = [(problem, winner), (ranged.at({case.field: size}), winner_of(piece))]
            alone_ns, range_ns = rounds_ns(runner, entrants, 0.4 if device.kind == "gpu" else 1.5)
            # A slow spell of the machine hits both turns of a round.
            scores.append(statistics.median(alone / ranged for alone, ranged in zip(alone_ns, range_ns, strict=False)))
            times = [format_ns(statistics.median(each)) for each in (alone_ns, range_ns)]
            own = f"{winner.kernel} {describe_config(winner.config)}"
            rows.append((str(size), *times, f"{scores[-1]:.0%}", own))

    show_table((case.field, "alone", "range", "score", "its own winner"), rows, right=range(4))
    show(f"geometric mean {statistics.geometric_mean(scores):.1%}, least {min(scores):.1%}, of {len(scores)} sizes")


if __name__ == "__main__":
    main()

"""The last stage of tuning a whole model: settle its steps' finalists inside it, then check and time it."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from tuner.core import Candidate, Device, Entry
from tuner.lookup import is_range
from tuner.model.whole_campaign import WholeCampaign
from tuner.runtime.trials.runner import Runner
from tuner.search.timing_rounds import choose_winner
from tuner.store.model_runs import MedianTime, ModelRun, StepRecord
from tuner.tuning.whole.bench import bench_model
from tuner.tuning.whole.configured import ConfiguredModel
from tuner.tuning.whole.durations import LEAST_TIMING_S, StepTimes, estimate_durations
from tuner.tuning.whole.finalists import Finalists, ModelEntrants, ModelVerdict
from tuner.tuning.whole.result import Bench, Latency
from tuner.tuning.whole.timing import ALLOWANCE_S, time_finalists

# At most so many of a problem's finalists are timed inside the model. Alone, each took at most this multiple of the
# winner's time.
_CONTENDERS = 3
_CONTENDING = 1.5

# The finalists are left as they were alone, where settling them would overrun the budget by more than this.
_OVERRUN_S = 2.0

EntryOfFinalist = Callable[[int, Finalists, Candidate], Entry | None]
"""Makes the entry of a finalist of the problem at an index, or gives None where that may not win."""


def require_checkable(campaign: WholeCampaign, device: Device) -> None:
    """Raise InputError, before any tuning, where the device cannot hold the model or ONNX Runtime cannot run it."""
    ConfiguredModel.from_table(campaign.runnable, device, None)
    campaign.runnable.expected  # noqa: B018 - working it out is the test


def judge_model(
    campaign: WholeCampaign, runner: Runner, entrants: ModelEntrants, entry_of: EntryOfFinalist, deadline: float
) -> ModelVerdict:
    """Choose each problem's winner, and check and time the model under the table that those would leave."""
    started = time.monotonic()
    entries = {index: each.entry for index, each in enumerate(entrants.finalists) if each.entry}
    times = {index: StepTimes.of(entry) for index, entry in entries.items()}
    durations = estimate_durations(campaign, runner.device, times)
    last_start = deadline - durations.checking_s

    # Half of the time to spare goes to the rounds, since their programs must be built too.
    spare_s = max(0.0, last_start - started)
    is_affordable = durations.settling_s <= spare_s + _OVERRUN_S
    upsets = _upsets(campaign, runner, entrants, min(ALLOWANCE_S, spare_s / 2)) if is_affordable else {}

    changed = {}
    for index, winner in upsets.items():
        if entry := entry_of(index, entrants.finalists[index], winner):
            changed[index] = entry
    entries |= changed

    spare_s = last_start - time.monotonic()
    timing_s = min(ALLOWANCE_S, LEAST_TIMING_S + max(0.0, spare_s / 2))
    bench = bench_model(campaign.runnable, runner, entrants.table_with(list(entries.values())), allowance_s=timing_s)
    run = _record(campaign, runner.device, bench, len(changed), time.monotonic() - started)
    return ModelVerdict(run, entries)


def _upsets(
    campaign: WholeCampaign, runner: Runner, entrants: ModelEntrants, allowance_s: float
) -> dict[int, Candidate]:
    """Return the finalists that beat, inside the model, the config that won alone; by their problems' places."""
    contenders = {index: _contenders(each) for index, each in enumerate(entrants.finalists)}
    contested = {index: each for index, each in contenders.items() if len(each) > 1}
    if not contested:
        return {}

    table = entrants.table_with([each.entry for each in entrants.finalists if each.entry])
    by_problem = {campaign.problems[index]: each for index, each in contested.items()}
    outcomes = time_finalists(campaign.runnable, runner, table, by_problem, allowance_s)

    upsets = {}
    for index, (holder, *_) in contested.items():
        inside = outcomes[campaign.problems[index]]
        # Where the holder's run failed, the model's check finds out whose fault that is.
        if holder in inside and (winner := choose_winner(inside, [holder])) and winner != holder:
            upsets[index] = winner
    return upsets


def _contenders(finalists: Finalists) -> list[Candidate]:
    """Return the config that won alone, and then its nearest rivals."""
    if finalists.confirmed is None:
        return []
    winner, outcomes, _ = finalists.confirmed

    limit_ns = _CONTENDING * outcomes[winner].median_ns
    rivals = [each for each, outcome in outcomes.items() if outcome.ok and outcome.median_ns <= limit_ns]
    rivals.sort(key=lambda each: (each != winner, outcomes[each].median_ns))
    return rivals[:_CONTENDERS]


def _record(campaign: WholeCampaign, device: Device, bench: Bench, changed_winners: int, took_s: float) -> ModelRun:
    steps = []
    for each in bench.steps:
        problem = each.step.problem
        steps.append(
            StepRecord(each.step.name, problem.operation.name, problem.label, each.default_ns, each.tuned_ns or 0.0)
        )

    return ModelRun(
        name=campaign.name,
        model=_as_timed(campaign.model),
        device=f"{device.name} ({device.platform})",
        fault=bench.fault.message if bench.fault else "",
        error=None if bench.error == math.inf else bench.error,  # JSON has no infinity.
        default=_median(bench.default),
        tuned=_median(bench.tuned),
        onnxruntime=_median(bench.onnxruntime),
        launches=bench.launches,
        memory_bytes=bench.memory_bytes,
        steps=steps,
        gaps_ns=bench.gaps_ns,
        notes=list(bench.notes),
        changed_winners=changed_winners,
        took_s=took_s,
    )


def _median(latency: Latency | None) -> MedianTime | None:
    return MedianTime(latency.median_ns, list(latency.interval_ns)) if latency else None


def _as_timed(model: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a latency says of its model. One with a range of lengths is timed at the greatest."""
    shapes = {
        name: [size["high"] if is_range(size) else size for size in sizes] for name, sizes in model["shapes"].items()
    }
    return {part: value for part, value in model.items() if part not in ("layers", "whole")} | {"shapes": shapes}

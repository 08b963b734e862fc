"""What is left to gain in a model or a campaign, ranked, with the next step for each item.

    0            cheaper floor        floor                      time
    |------------------|----------------|--------------------------|
                        a cheaper        a longer search
                        precision

A floor is the least time that the device's measured ceilings allow, so a gain is a limit and no forecast.
"""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tuner.core.campaign import DEFAULT_TRIALS
from tuner.core.ranges import describe_sizes
from tuner.lookup import is_range
from tuner.report.bounds import Floors, Work, floors_of, largest_work, timed_work
from tuner.report.commands import ADDRESS_VARIABLES, Commands
from tuner.report.search_state import SearchState
from tuner.report.workloads import Workload
from tuner.store.model_runs import ModelRun
from tuner.store.records import Tuning
from tuner.support.plurals import counted
from tuner.support.units import format_ns

# A problem is at its ceiling where that allows this part of its time. The ceilings themselves move by about the rest.
_AT_CEILING = 0.9
# It is past its ceiling where that allows this multiple of its time.
_PAST_CEILING = 1.25
# A cheaper precision is offered where it lowers the floors by this part of the total.
_WORTH_A_PRECISION = 0.05
# A range has so many times a plain problem's trials by default.
_RANGE_TRIALS = 3


@dataclass(frozen=True, kw_only=True)
class Gain:
    """One item of a ranking.

    Attributes:
        subject: The problem's label, or which problems it is about.
        tuning_id: The problem's tuning, where it is about one.
        gain_ns: The most that its step could save of the workload's time. It is 0 where the step is nothing, and where
            no ceiling holds.
        evidence: The measurements that this follows from.
        step: What to do next.
        command: The command that does it, where one can be given.
        by_hand: Else, how to do it in words.
        is_long_shot: Whether the step is a search that had already settled.
        is_gain_known: Whether `gain_ns` may be shown. Without a count of FLOPs it takes arithmetic to be free, and so
            serves only to rank.
    """

    subject: str
    tuning_id: int | None = None
    gain_ns: float = 0.0
    evidence: str
    step: str
    command: str = ""
    by_hand: str = ""
    is_long_shot: bool = False
    is_gain_known: bool = True

    @property
    def has_step(self) -> bool:
        return bool(self.command or self.by_hand)


class Ranking(NamedTuple):
    """A workload's items, the greatest gain first. `together` searches several of them in one command."""

    workload: Workload
    total_ns: float
    items: list[Gain]
    together: Gain | None

    @property
    def address_variable(self) -> str:
        """The shell variable from which its commands read a machine's address, if they need one."""
        flags = {run.invocation.address_flag for run in self.workload.runs.values()}
        return " or ".join(variable for flag, variable in ADDRESS_VARIABLES.items() if flag in flags)


class _Cost(NamedTuple):
    """A problem's time in its workload, summed over the `layers` that have it. The rest is of one."""

    tuning: Tuning
    layers: int
    time_ns: float
    work: Work
    floors: Floors

    @property
    def floor_ns(self) -> float:
        return self.layers * self.floors.least_ns


def rankings_of(
    workloads: Sequence[Workload],
    model_runs: Sequence[ModelRun],
    state_of: Callable[[Tuning], SearchState],
    commands: Commands,
    wanted: Callable[[Workload], bool] = lambda workload: True,
) -> list[Ranking]:
    """Rank each of one device's workloads that was tuned for time, and has times and ceilings."""
    rankings = []
    for workload in filter(wanted, workloads):
        model_run = _model_run_of(workload, model_runs)
        costs = _costs(workload, model_run)
        if not costs or workload.widest_run.objectives[0].key:
            continue
        total_ns = model_run.tuned.median_ns if model_run and model_run.tuned else sum(cost.time_ns for cost in costs)

        states = [state_of(cost.tuning) for cost in costs]
        searches = [_search(cost, state, workload, commands) for cost, state in zip(costs, states, strict=True)]
        others = [
            *_precisions(costs, total_ns, workload, workloads, commands),
            *_untuned(workload, model_run, commands),
        ]
        items = sorted([*searches, *others], key=lambda item: (-item.gain_ns, not item.has_step))
        rankings.append(Ranking(workload, total_ns, items, _together(searches, states, workload, commands)))
    return rankings


def _model_run_of(workload: Workload, model_runs: Sequence[ModelRun]) -> ModelRun | None:
    """Return a whole model's latency. One with a range of lengths was timed at the greatest."""
    if not workload.is_whole_model:
        return None
    model = workload.model
    shapes = {
        name: [each["high"] if is_range(each) else each for each in sizes] for name, sizes in model["shapes"].items()
    }
    own = workload.widest_run.device, model["digest"], shapes, model["options"]
    for run in model_runs:
        if (run.device, run.model["digest"], run.model["shapes"], run.model["options"]) == own and not run.fault:
            return run
    return None


def _costs(workload: Workload, model_run: ModelRun | None) -> list[_Cost]:
    """Return each problem's cost, the greatest first. A whole model's step has its time inside the model."""
    inside_ns = {step.name: step.tuned_ns for step in model_run.steps} if model_run else {}
    costs = []
    for tuning in workload.members:
        nodes = tuning.details["nodes"]
        count = max(1, len(nodes))
        if time_ns := sum(inside_ns.get(node, 0) for node in nodes):
            work = largest_work(tuning)
        else:
            work, alone_ns = timed_work(tuning)
            time_ns = count * (alone_ns or 0)
        if time_ns and tuning.entry and (floors := floors_of(tuning, work)):
            costs.append(_Cost(tuning, count, time_ns, work, floors))
    return sorted(costs, key=lambda cost: -cost.time_ns)


def _search(cost: _Cost, state: SearchState, workload: Workload, commands: Commands) -> Gain:
    """Return a problem's item: a longer search, or nothing."""
    tuning = cost.tuning
    kind = "step" if workload.is_whole_model else "layer"
    takes = f"Its {counted(cost.layers, kind)} take" if cost.layers > 1 else "It takes"
    where = f" at {describe_sizes(cost.work.sizes)}" if tuning.is_ranged else ""
    allowed = f"{cost.floors.ceiling} allows {format_ns(cost.floor_ns)}"
    times = f"{takes} {format_ns(cost.time_ns)}{where}, and {allowed}."

    # A ceiling that a problem is well past does not bound it, and so says nothing of what is left.
    is_past = cost.floor_ns > _PAST_CEILING * cost.time_ns
    if is_past:
        times += " That ceiling does not hold here, as with warm caches or fewer FLOPs than are counted."
    elif cost.floor_ns >= _AT_CEILING * cost.time_ns:
        return Gain(subject=tuning.label, tuning_id=tuning.id, evidence=times, step="Nothing: it is at its ceiling")
    elif not tuning.details["flops"]:
        times += " It counts no FLOPs, so what its arithmetic allows is not known."

    evidence = f"{times} {state.sentence}".strip()
    if is_past and state.stage != "open":
        return Gain(
            subject=tuning.label, tuning_id=tuning.id, evidence=evidence, step="Nothing: it is past its ceiling"
        )
    if state.stage == "exhausted":
        step = "Nothing, without a wider space or another kernel"
        return Gain(subject=tuning.label, tuning_id=tuning.id, evidence=evidence, step=step)

    trials = _more_trials(state.trials, tuning.is_ranged)
    is_long_shot = state.stage == "settled"
    return Gain(
        subject=tuning.label,
        tuning_id=tuning.id,
        gain_ns=max(0.0, cost.time_ns - cost.floor_ns),
        evidence=evidence,
        step=f"Search longer, to {trials} trials{', though little is likely' if is_long_shot else ''}",
        command=commands.search_one(workload.runs[tuning.id], tuning, trials),
        by_hand=_by_hand("trials", trials),
        is_long_shot=is_long_shot,
        is_gain_known=bool(tuning.details["flops"]),
    )


def _more_trials(so_far: int, is_ranged: bool) -> int:
    """Return a limit of twice the trials so far, or the default limit where that is more."""
    return max(2 * so_far, DEFAULT_TRIALS * (_RANGE_TRIALS if is_ranged else 1))


def _by_hand(name: str, value: object) -> str:
    """Say how to change a setting of a run that has no command, as one from a notebook."""
    return f"Repeat the call with {name}={value!r}, or the command with --{name} {value}."


def _together(
    searches: Sequence[Gain], states: Sequence[SearchState], workload: Workload, commands: Commands
) -> Gain | None:
    """Return one step for all the problems that a longer search may speed up, where there are several."""
    useful = [(item, state) for item, state in zip(searches, states, strict=True) if item.gain_ns]
    run = workload.widest_run
    has_one_source = len({tuple(each.invocation.script) for each in workload.runs.values()}) == 1
    has_them_all = run.layers >= workload.node_count and (workload.model or not run.invocation.value_of("--only"))
    if len(useful) < 2 or not (has_one_source and has_them_all):
        return None

    usual = int(statistics.median(state.trials for _, state in useful))
    trials = _more_trials(usual, any(member.is_ranged for member in workload.members))
    command = commands.search_all(run, trials)
    below = [item for item, state in useful if state.trials < trials]
    return Gain(
        subject=counted(len(below), "problem"),
        gain_ns=sum(item.gain_ns for item in below),
        evidence="",
        step=f"Search every problem longer, to {trials} trials each",
        command=command,
        by_hand=_by_hand("trials", trials),
        is_long_shot=all(item.is_long_shot for item in below),
        is_gain_known=any(item.is_gain_known for item in below),
    )


def _precisions(
    costs: Sequence[_Cost], total_ns: float, workload: Workload, workloads: Sequence[Workload], commands: Commands
) -> list[Gain]:
    """Return an item for each cheaper precision that lowers the floors, and that has not been tuned already."""
    lowered: dict[str, list[tuple[float, float]]] = defaultdict(list)  # Each problem's floor, as it is and lowered.
    for cost in costs:
        for cheaper in cost.tuning.details.get("cheaper", ()):
            floors = floors_of(cost.tuning, cost.work, cheaper)
            assert floors
            now_ns = min(cost.time_ns, cost.floor_ns)
            if (then_ns := cost.layers * floors.least_ns) < now_ns:
                lowered[json.dumps(cheaper["options"])].append((now_ns, then_ns))

    items = []
    for text, pairs in lowered.items():
        options = json.loads(text)
        now_ns = sum(now_ns for now_ns, _ in pairs)
        then_ns = sum(then_ns for _, then_ns in pairs)
        if now_ns - then_ns < _WORTH_A_PRECISION * total_ns or _is_tuned(workload, options, workloads):
            continue
        if "dtype" in options and not workload.model:  # A campaign's problems name their own.
            continue
        if "dtype" in options and workload.widest_run.facts.get("kind") == "cpu":
            continue  # A CPU converts each half to a float, so fewer bytes save it no time.

        ((name, value),) = options.items()
        precision = f"{value} tensors" if name == "dtype" else f"{value} arithmetic"
        problems = counted(len(pairs), "problem")
        evidence = f"The ceilings allow {format_ns(now_ns)} as it is, and {format_ns(then_ns)} with {precision}."
        item = Gain(
            subject=f"The precision of {problems}",
            gain_ns=now_ns - then_ns,
            evidence=f"{evidence} The results would be less precise.",
            step=f"Permit {precision}",
            command=commands.with_precision(workload.widest_run, options),
            by_hand=_by_hand(name, value),
        )
        items.append(item)
    return items


def _is_tuned(workload: Workload, options: Mapping[str, str], workloads: Sequence[Workload]) -> bool:
    """Say whether the store has the same model or campaign under some other options."""

    def without_options(each: Workload) -> list[object]:
        return [each.widest_run.campaign, *(each.model.get(part) for part in ("digest", "shapes", "whole"))]

    alike = [other for other in workloads if without_options(other) == without_options(workload)]
    return any(options.items() <= other.options.items() for other in alike)


def _untuned(workload: Workload, model_run: ModelRun | None, commands: Commands) -> list[Gain]:
    """Return an item for the steps of a whole model that `--only` or `--top` has left out, if there are any."""
    run = workload.widest_run
    if model_run is None or not (run.invocation.value_of("--only") or run.invocation.value_of("--top")):
        return []
    if any(member.is_ranged for member in workload.members):  # Over a range, most steps cannot be tuned at all.
        return []
    tuned = {node for member in workload.members for node in member.details["nodes"]}
    steps = [step for step in model_run.steps if step.name not in tuned]
    if not steps:
        return []

    time_ns = sum(step.tuned_ns for step in steps)
    item = Gain(
        subject=f"{counted(len(steps), 'step')} outside the campaign",
        gain_ns=time_ns,
        evidence=f"That is {format_ns(time_ns)} of the model's time, for which no ceiling is known.",
        step="Tune the whole model",
        command=commands.without_selection(run),
    )
    return [item]

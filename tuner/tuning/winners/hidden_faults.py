"""Looking for the faults that a trial can pass by luck: races, and reads of memory that was never written.

These checks are too slow for every trial, so only a winner has them, and it must pass to be published. In order:

1. Run it with other values than poison in the memory that it should not read.
2. Simulate it under Oclgrind.
3. Where Oclgrind left something unexamined, run it several more times.
4. Where Oclgrind could not decide, run it with its work-items in reverse order.

Where the data were recorded from a program, `own_launch.py` first compares the winner with that program's launch on
other data. A fault that this launch shares is then noted, and is no failure.
"""

import dataclasses
import functools
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from tuner.checking.case import Case
from tuner.core import Arrays, Candidate, Outcome, Plan
from tuner.core.campaign import Sanitize
from tuner.core.plan import program_text
from tuner.runtime.machine.drivers import simulator_environment
from tuner.runtime.oclgrind.sanitizer import Sanitized, sanitize
from tuner.runtime.oclgrind.simulator import Tolerates
from tuner.runtime.protocol.fillers import FILLERS, Filler
from tuner.support.source import without_comments
from tuner.tuning.measuring.evaluator import CaseSource, Evaluator, on_data_set
from tuner.tuning.measuring.trial_data import SEARCH_DATA_SEED
from tuner.tuning.winners.own_launch import OwnLaunch
from tuner.tuning.winners.replay import Replay

# Oclgrind gets so long for a winner by default, and so long for each launch where it was asked for.
_BRIEF_SIMULATION_S = 2.0
_THOROUGH_SIMULATION_S = 60.0
# Where races were not all simulated, a winner is checked again up to so often, and for up to so long.
_REPEATS = 20
_REPEATS_S = 0.025

# Before a source, this numbers each work-group's work-items from the other end.
_REVERSAL = """
static size_t tuner_local_id(uint axis) { return get_local_size(axis) - 1 - get_local_id(axis); }
static size_t tuner_global_id(uint axis) { return get_global_id(axis) - get_local_id(axis) + tuner_local_id(axis); }
#define get_local_id tuner_local_id
#define get_global_id tuner_global_id
"""
# Code that has one of these may learn a work-item's true place in another way.
_KNOWS_ITS_PLACE = re.compile(r"sub_group|work_group_(scan|broadcast)|linear_id|\b_*asm|__builtin|shuffle_|#\s*include")


class Findings(NamedTuple):
    """A failure, or else the `notes` of a table's entry on what was checked and what was not."""

    failure: Outcome | None
    notes: dict[str, Any]


def find_hidden_faults(
    candidate: Candidate,
    evaluator: Evaluator,
    data_seed: int,
    setting: Sanitize,
    announce: Callable[[str], None] = lambda activity: None,
) -> Findings:
    """Put a config to the checks above, on each data set. `setting` is the user's `sanitize`.

    The contract test does as much for the built-in kernels, so they are simulated only where that is asked for.
    """
    own_config = evaluator.data.own_launch
    failure, first_notes = _examine(candidate, evaluator, data_seed, setting, own_config, announce)
    if failure or not evaluator.data_sets:
        return Findings(failure, first_notes)

    notes = {**first_notes, "data_sets": 1 + len(evaluator.data_sets)}
    for name, further in evaluator.data_sets.items():
        failure, further_notes = _examine(candidate, further, data_seed, setting, own_config, announce)
        if failure:
            return Findings(on_data_set(failure, name), {})
        for kind, text in further_notes.items():
            if kind != "sanitized" and text != first_notes.get(kind):
                notes[kind] = "; ".join(filter(None, [notes.get(kind), f"on {name}, {text}"]))
    return Findings(None, notes)


def _examine(
    candidate: Candidate,
    evaluator: Evaluator,
    data_seed: int,
    setting: Sanitize,
    own_config: Candidate | None,
    announce: Callable[[str], None],
) -> Findings:
    """Put a config to the checks on one data set. `own_config` is that of a recorded program's own launch."""
    plan = evaluator.plan(candidate)
    case = evaluator.data.case(candidate, data_seed)
    is_users = not evaluator.data.is_built_in
    if not (is_users or setting is True):
        return Findings(None, {})

    own = OwnLaunch(own_config, candidate, evaluator, data_seed) if own_config else None
    if own and (failure := own.compare_on_other_data()):
        return Findings(failure, {})

    for filler in FILLERS if is_users else ():
        examine = functools.partial(_with_filler, evaluator, filler)
        if (failure := examine(plan, case)) and not (own and own.shares(failure, examine)):
            return Findings(failure, {})

    announce("sanitizing")
    simulate = functools.partial(_simulate, evaluator, setting)
    simulated = own.sanitize(simulate) if own else simulate(candidate, None)
    if simulated.finding:
        return Findings(simulated.finding, {})
    if setting is True and not simulated.scope:
        message = f"sanitizing was asked for, and could not look for {simulated.unexamined}"
        return Findings(Outcome("launch_failed", evidence={"message": message, "unsimulated": True}), {})

    if is_users and setting:
        if simulated.unexamined and (failure := _repeatedly(evaluator, plan, case)):
            return Findings(failure, {})
        is_undecided = (simulated.has_doubts or not simulated.scope) and simulator_environment() is not None
        reverse = functools.partial(_in_reverse_order, evaluator)
        failure = reverse(plan, case) if is_undecided else None
        if failure and not (own and own.shares(failure, reverse, is_exact=False)):
            return Findings(failure, {})

    notes = {"sanitized": simulated.scope, "unexamined": simulated.unexamined, **(own.notes if own else {})}
    return Findings(None, {name: text for name, text in notes.items() if text})


def expected_simulation_s(data: CaseSource, setting: Sanitize) -> float:
    """Return the time that a search under a budget should leave for its winner's simulation."""
    is_wanted = setting is True or (setting and not data.is_built_in)
    return _BRIEF_SIMULATION_S * (1 + len(data.data_sets)) if is_wanted and simulator_environment() else 0.0


def _with_filler(evaluator: Evaluator, filler: Filler, plan: Plan, case: Case) -> Outcome | None:
    outcome = evaluator.closer_look.run(plan, case, filler=filler)
    if outcome.ok:
        return None
    where = f"with {filler} in its outputs, scratch, local memory and guard zones"
    return _explained(outcome, f"it reads memory that it has not written or was not given: {where}, ")


def _repeatedly(evaluator: Evaluator, plan: Plan, case: Case) -> Outcome | None:
    until = time.monotonic() + _REPEATS_S
    for _ in range(_REPEATS):
        if not (outcome := evaluator.closer_look.run(plan, case)).ok:
            return _explained(outcome, "right at first, but after more launches ")
        if time.monotonic() > until:
            break
    return None


def _in_reverse_order(evaluator: Evaluator, plan: Plan, case: Case) -> Outcome | None:
    """Show a race that passes because the device runs work-items in the order of their numbers, as a CPU does."""
    if any(_KNOWS_ITS_PLACE.search(without_comments(program_text(launch))) for launch in plan.launches):
        return None
    launches = [dataclasses.replace(launch, source=_REVERSAL + launch.source) for launch in plan.launches]
    outcome = evaluator.closer_look.run(dataclasses.replace(plan, launches=launches), case)
    cause = "it has a race, such as a missing barrier: with its work-items in reverse order, "
    return _explained(outcome, cause) if outcome.status == "wrong" else None


def _explained(failure: Outcome, cause: str) -> Outcome:
    """Mark a failure as found by these checks. One of values or bounds gets `cause` before its message."""
    message = failure.evidence["message"]
    if failure.status in ("wrong", "out_of_bounds"):
        message = cause + message
    return dataclasses.replace(failure, evidence={**failure.evidence, "message": message, "examined": True})


def _simulate(evaluator: Evaluator, setting: Sanitize, candidate: Candidate, tolerates: Tolerates | None) -> Sanitized:
    """Run a config under Oclgrind, on a smaller problem where its kernel offers one."""
    runner = evaluator.runner
    if runner.device.kind == "simulator" and (evaluator.data.is_built_in or simulator_environment() is None):
        return Sanitized(scope="all work-groups")
    if not setting or simulator_environment() is None:
        cause = "Oclgrind is not installed" if setting else "sanitizing is off"
        return Sanitized(unexamined=f"races and unset values, since {cause}")

    plan, inputs, is_small = evaluator.data.for_simulator(candidate)
    replay = Replay(runner, plan, inputs)
    if replay.failure:
        return Sanitized(_explained(replay.failure, "on its small problem, " if is_small else ""))

    def unset_matters(number: int, first: Arrays, second: Arrays) -> bool:
        answer = None if is_small else evaluator.data.case(candidate, SEARCH_DATA_SEED).answer
        return replay.difference_matters(number, first, second, answer)

    seconds = _THOROUGH_SIMULATION_S * len(replay.starts) if setting is True else _BRIEF_SIMULATION_S
    # A built-in kernel may fill the padding of its own scratch with anything.
    matters = None if evaluator.data.is_built_in else unset_matters
    result = sanitize(replay.starts, runner.device, seconds, matters, tolerates)
    if result.finding:
        return Sanitized(_explained(result.finding, ""))
    return result._replace(scope=f"a small problem, {result.scope}") if is_small and result.scope else result

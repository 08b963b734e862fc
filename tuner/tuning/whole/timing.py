"""Timing several configurations of one model side by side."""

import contextlib
import statistics
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tuner.checking.case import Case
from tuner.core import Candidate, Device, Outcome
from tuner.core.problem import Problem
from tuner.errors import InputError
from tuner.lookup import Table
from tuner.model.choosing import Choice
from tuner.resolving import Resolution
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.search.timing_rounds import ENOUGH_ROUNDS, LEAST_ROUNDS, run_rounds
from tuner.tuning.whole.configured import ConfiguredModel, first_run
from tuner.tuning.whole.output_check import ModelCheck

if TYPE_CHECKING:  # Every run imports this module, and only a model's has onnx.
    from tuner.model.runnable import RunnableModel

# How long the rounds may take in all. The least rounds are played whatever they take.
ALLOWANCE_S = 5.0
# A turn begins by binding every buffer, which is slow, so it takes several samples.
_TURN = Sampling(allowance_s=0.1, least=5, as_program=True)


class Timed(NamedTuple):
    """One configuration's rounds: all of them as one outcome, and each by itself. A stage is a step's place."""

    outcome: Outcome
    turns: Sequence[Outcome]


def least_rounds_of_latency(device: Device) -> int:
    """Return how many rounds a model's published latency needs.

    A discrete GPU waits for its host, whose cost for a launch is half as much again for spells of a turn or two. In
    three rounds, such spells can all fall on one side, and make equal configs look far apart.
    """
    return ENOUGH_ROUNDS if device.kind == "gpu" and not device.shares_host_memory else LEAST_ROUNDS


def time_side_by_side(
    entrants: Sequence[ConfiguredModel],
    check: ModelCheck,
    runner: Runner,
    allowance_s: float,
    least_rounds: int = LEAST_ROUNDS,
) -> dict[ConfiguredModel, Timed]:
    """Time configurations of one model in shuffled rounds. The outputs of every turn are checked."""
    runner.builders.prepare(*(entrant.plan for entrant in entrants), if_started=True)

    # With one object for the inputs, the weights go to the device only once.
    inputs = entrants[0].inputs
    cases = {entrant: Case(inputs, check.for_trials(entrant.linked)) for entrant in entrants}
    turns: dict[ConfiguredModel, list[Outcome]] = {entrant: [] for entrant in entrants}

    def take_turn(entrant: ConfiguredModel) -> Outcome:
        turns[entrant].append(runner.run(entrant.plan, cases[entrant], _TURN))
        return turns[entrant][-1]

    outcomes = run_rounds(entrants, take_turn, allowance_s, seed=0, least_rounds=least_rounds)
    return {entrant: Timed(outcomes[entrant], turns[entrant]) for entrant in entrants}


def time_finalists(
    model: "RunnableModel",
    runner: Runner,
    table: Table | None,
    finalists: Mapping[Problem, Sequence[Candidate]],
    allowance_s: float = ALLOWANCE_S,
) -> dict[Problem, dict[Candidate, Outcome]]:
    """Time a few candidates for some steps inside the model, where weights are cold and activations are warm.

    The k-th configuration of the model gives every problem its k-th finalist at once, and each step's time comes from
    its own launches. So four finalists for each of fifty problems take four configurations, timed side by side.

    Args:
        model: The model.
        runner: An open runner.
        table: The configs of the steps that have no finalists, or too few. Without it they run their defaults.
        finalists: Candidates that have passed their own trials. A problem stands for all steps with equal `fields`.
        allowance_s: How long the rounds may take. The first three are played whatever they take.

    Returns:
        For each problem, its finalists' outcomes, ready for `search.timing_rounds.choose_winner`. An outcome has one
        sample for each round, which is the mean over the problem's steps. Where a configuration fails or does not fit
        the device, nothing says whose fault that is, so all of its finalists are absent. A winner has so far only been
        checked through the model's outputs: run `bench_model` on the final table.
    """
    steps = model.steps.steps
    places = {
        problem: [place for place, step in enumerate(steps) if step.problem.fields == problem.fields]
        for problem in finalists
    }
    check = ModelCheck(model)
    base = first_run(model, runner, table).configured

    tried: dict[ConfiguredModel, dict[Problem, Candidate]] = {}
    for rank in range(max(map(len, finalists.values()), default=0)):
        chosen = {problem: each[rank] for problem, each in finalists.items() if rank < len(each) and places[problem]}
        choices = list(base.choices)
        for problem, candidate in chosen.items():
            plan = problem.kernels(runner.device)[candidate.kernel].plan(candidate.config)
            for place in places[problem]:
                choices[place] = Choice(Resolution(candidate, "exact"), plan)
        with contextlib.suppress(InputError):
            tried[ConfiguredModel(model, choices, runner.device)] = chosen

    found: dict[Problem, dict[Candidate, Outcome]] = {problem: {} for problem in finalists}
    timings = time_side_by_side(list(tried), check, runner, allowance_s) if tried else {}
    for entrant, timed in timings.items():
        if timed.outcome.ok:
            for problem, candidate in tried[entrant].items():
                found[problem][candidate] = _outcome_of_steps(timed.turns, places[problem])
    return found


def _outcome_of_steps(turns: Sequence[Outcome], places: Sequence[int]) -> Outcome:
    samples_ns = [statistics.fmean(turn.stages_ns[str(place)] for place in places) for turn in turns]
    return Outcome("ok", tuple(samples_ns))

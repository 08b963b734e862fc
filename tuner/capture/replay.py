"""Trying a captured call once, to learn whether it gives the program's outputs, and which of those are `Out`s."""

import dataclasses

import numpy as np

from tuner.capture.arguments import written_blocks
from tuner.capture.call import CapturedCall
from tuner.capture.memory import Block
from tuner.checking.expected import ExpectedOutputs
from tuner.core import Outcome
from tuner.core.problem import BoundProblem
from tuner.errors import InputError
from tuner.runtime.trials.runner import Runner
from tuner.tuning.preflight.source_mistakes import require_matching_arguments
from tuner.user.call_problem import problem_of_call

# Each is tried with a launch of its own.
_MOST_OUTS_TRIED = 8


def replayed(call: CapturedCall, runner: Runner) -> tuple[CapturedCall, str]:
    """Return a call with its Outs marked, and how its launch failed, if it did.

    An output is an Out where it comes out right from poison. That is the stronger check, since what the buffer held
    before may be the answer already, from an earlier launch.
    """
    outcome = _launch(call, runner, checks_arguments=True)
    if not outcome.ok:
        return call, str(outcome.evidence["message"])

    candidates = [block for block in written_blocks(call.blocks, call.parameters) if _may_be_poisoned(block, call)]
    for block in candidates[:_MOST_OUTS_TRIED]:
        with_out = dataclasses.replace(call, outs=[*call.outs, block])
        try:
            if _launch(with_out, runner).ok:
                call = with_out
        except InputError:  # The check has no use for this output without its initial values.
            continue
    return call, ""


def _may_be_poisoned(block: Block, call: CapturedCall) -> bool:
    """Say whether to try a block as an Out. Wide integers that changed may be indices or counters, and are spared."""
    described = call.parameters[block.users[0]].described
    if len(block.users) > 1 or described.is_const:
        return False

    dtype = block.before.dtype
    is_wide_integer = np.issubdtype(dtype, np.integer) and dtype.itemsize >= 4
    return described.access == "write_only" or not (is_wide_integer and block.has_changed)


def _launch(call: CapturedCall, runner: Runner, checks_arguments: bool = False) -> Outcome:
    problem = problem_of_call(call.as_launched())
    bound = BoundProblem(problem, runner.device)
    plan = bound.plan(bound.default)
    if checks_arguments:
        require_matching_arguments(bound, runner, failed=())
    return runner.run(plan, ExpectedOutputs(problem, 0).case(bound.default.config, plan), None)

"""Trying a captured call once, to learn whether it gives the program's outputs, and which of those are `Out`s."""

import dataclasses

import numpy as np

from tuner.capture.arguments import may_be_written, written_blocks
from tuner.capture.call import CapturedCall
from tuner.capture.memory import Block
from tuner.capture.pointer_uses import only_reads_elements
from tuner.checking.expected import ExpectedOutputs
from tuner.checking.varied_inputs import other_initial_values
from tuner.core import Outcome
from tuner.core.plan import has_padding_lane
from tuner.core.problem import BoundProblem
from tuner.errors import InputError
from tuner.runtime.trials.runner import Runner
from tuner.tuning.measuring.closer_look import run_for_outputs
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

    call = _with_rewritten_blocks(call, runner)
    candidates = [block for block in written_blocks(call.blocks, call.parameters) if _may_be_poisoned(block, call)]
    for block in candidates[:_MOST_OUTS_TRIED]:
        with_out = dataclasses.replace(call, outs=[*call.outs, block])
        try:
            if _launch(with_out, runner).ok:
                call = with_out
        except InputError:  # The check has no use for this output without its initial values.
            continue
    return call, ""


def _with_rewritten_blocks(call: CapturedCall, runner: Runner) -> CapturedCall:
    """Return a call in which the blocks that the launch writes without changing them are outputs too.

    As an input, such a block would pass a config that leaves out its writes.
    """
    written = written_blocks(call.blocks, call.parameters)
    in_doubt = [block for block in call.blocks if block not in written and _may_be_rewritten(block, call)]
    for block in in_doubt:
        rewritten = dataclasses.replace(block, is_rewritten=True)
        as_output = dataclasses.replace(call, blocks=[rewritten if each is block else each for each in call.blocks])
        if _changes_other_values(as_output, block, runner):
            call = as_output
    return call


def _may_be_rewritten(block: Block, call: CapturedCall) -> bool:
    """Say whether to try a block with other values. Indices that are plainly only read are spared: it could hang."""
    names = [call.parameters[user].described.name for user in block.users]
    is_spared = block.before.dtype.kind != "f" and all(only_reads_elements(call.text, name) for name in names)
    return may_be_written(block, call.parameters) and not is_spared


def _changes_other_values(call: CapturedCall, block: Block, runner: Runner) -> bool:
    """Say whether the launch changes an InOut that starts with other values than it had in the program."""
    problem = problem_of_call(call.as_launched())
    bound = BoundProblem(problem, runner.device)
    plan = bound.plan(bound.default)
    case = ExpectedOutputs(problem, 0).case(bound.default.config, plan)

    name = f"args[{block.users[0]}]"
    initial = other_initial_values(name, case, plan, np.random.default_rng(0))
    if initial is None:
        return False
    launched, outputs = run_for_outputs(runner, plan, {**case.inputs, name: initial})
    if not launched.ok:
        return False

    (buffer,) = (buffer for buffer in plan.buffers if buffer.name == name)
    if has_padding_lane(buffer):
        return outputs[name][..., :3].tobytes() != initial[..., :3].tobytes()
    return outputs[name].tobytes() != initial.tobytes()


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

"""Checking a whole model on a device, and timing its default configs against a table's.

bench_model
  first_run            builds the real plan, which reuses memory, and runs it once
  ModelCheck           holds its outputs to ONNX Runtime's
  check_steps          holds each step to its own reference, on the tensors that it really gets
  first_departure      where only the outputs are wrong, finds the step at which the tensors leave ONNX Runtime's
  time_side_by_side    default against tuned, in shuffled rounds
"""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from tuner.core import PREPARE, Outcome
from tuner.lookup import Table
from tuner.runtime.protocol.messages import GAPS
from tuner.runtime.trials.runner import Runner
from tuner.support.plurals import counted
from tuner.support.units import format_ns
from tuner.tuning.whole.configured import ConfiguredModel, FirstRun, first_run
from tuner.tuning.whole.departure import first_departure
from tuner.tuning.whole.output_check import ModelCheck, shortfall
from tuner.tuning.whole.result import Bench, Fault, Latency, StepTime
from tuner.tuning.whole.step_check import StepFindings, blame_overflow, check_steps, failure_message
from tuner.tuning.whole.timing import ALLOWANCE_S, Timed, least_rounds_of_latency, time_side_by_side

if TYPE_CHECKING:  # Every run imports this module, and only a model's has onnx.
    from tuner.model.runnable import RunnableModel

# ONNX Runtime is timed for this part of the allowance.
_ONNX_RUNTIME_SHARE = 0.2
# Past this limit, an element may be off by half of a typical one, and the user is told.
_WEAK_LIMIT = 0.5
# Where the medians of the steps and the gaps come to less than this part of the whole's, the user is told.
_LEAST_EXPLAINED = 0.8
# Two latencies that differ by more than this part are the host's doing, where the steps explain under a third of that.
_NOTABLE_CHANGE = 0.05


def bench_model(
    model: "RunnableModel",
    runner: Runner,
    table: Table | None = None,
    notify: Callable[[str], None] = lambda message: None,
    allowance_s: float = ALLOWANCE_S,
) -> Bench:
    """Check a model with a table's configs, and where it is right, time it beside the defaults and ONNX Runtime.

    Args:
        model: The model and its inputs.
        runner: An open runner, whose device the caller holds against other runs.
        table: The tuned configs. Without one, the defaults are checked and timed.
        notify: Is told as each part of the work begins.
        allowance_s: How long the timed rounds may take. The first few are played whatever they take.

    Returns:
        The findings. A wrong value, a crash and a hang are each a `fault` there, and are not raised.

    Raises:
        InputError: The device is too small for the model, or ONNX Runtime cannot run it.
        DeviceError: The device is lost.
    """
    check = ModelCheck(model)
    notify(f"building {counted(len(model.steps.steps), 'step')}")
    run = first_run(model, runner, table)

    notify("checking each step")
    findings = check_steps(model, run.configured.choices, runner)
    checked = Bench(
        launches=run.configured.launches,
        memory_bytes=run.configured.memory_bytes,
        outputs=check.errors(run.configured.linked, run.buffers) if run.outcome.ok else (),
        fault=_fault(model, runner, run, findings, check),
    )
    if checked.fault:
        return checked
    if findings.overflow:
        checked = _with_note(checked, f"{findings.overflow.message}; the outputs are right on these inputs")
    for output in checked.outputs:
        if (output.limit or 0) > _WEAK_LIMIT:
            weakness = f"on these inputs rounding alone moves {output.name} so far that its check says little"
            checked = _with_note(checked, f"{weakness}; give a real sample with --input")

    default: ConfiguredModel | None = run.configured
    if table is not None:
        notify("building the default configs")
        default_run = first_run(model, runner, None)
        default = default_run.configured
        if not default_run.outcome.ok or check.complaint(default.linked, default_run.buffers):
            fault = _fault(model, runner, default_run, check_steps(model, default.choices, runner), check)
            checked = _with_note(checked, f"with default configs, {fault and fault.message}")
            default = None

    notify("timing")
    tuned = None if table is None else run.configured
    entrants = [each for each in (tuned, default) if each]
    timings = time_side_by_side(entrants, check, runner, allowance_s, least_rounds_of_latency(runner.device))
    timed = _with_times(checked, model, default, tuned, timings)
    if timed.fault:
        return timed

    # The device is idle from here on, so neither disturbs the other.
    samples_ns = model.onnx_runtime.samples_ns(_ONNX_RUNTIME_SHARE * allowance_s)
    return dataclasses.replace(timed, onnxruntime=Latency(samples_ns))


def _fault(
    model: "RunnableModel", runner: Runner, run: FirstRun, findings: StepFindings, check: ModelCheck
) -> Fault | None:
    """Return the first step's fault, or else what is wrong with the whole."""
    if findings.fault:
        return findings.fault
    if not run.outcome.ok:
        return Fault(run.outcome.status, f"each step is right alone, but together: {failure_message(run.outcome)}")

    complaint = check.complaint(run.configured.linked, run.buffers)
    if complaint is None:
        return None
    if findings.overflow:
        return blame_overflow(findings.overflow, complaint)

    message = f"each step is right alone, but against ONNX Runtime {complaint}"
    departure = first_departure(model, run.configured.choices, runner)
    if departure is None:
        return Fault("wrong", message)
    place = f"The model first leaves ONNX Runtime at the step {departure.step.name}, where {shortfall(departure.error)}"
    return Fault("wrong", f"{message}. {place}", departure.step)


def _with_times(
    checked: Bench,
    model: "RunnableModel",
    default: ConfiguredModel | None,
    tuned: ConfiguredModel | None,
    timings: Mapping[ConfiguredModel, Timed],
) -> Bench:
    """Return a check's findings with the times, or with the fault that the timed runs showed."""
    judged = tuned or default
    assert judged
    outcome = timings[judged].outcome
    if not outcome.ok:
        return dataclasses.replace(checked, fault=Fault(outcome.status, _failed_later(outcome)))

    tuned_outcome = outcome if tuned else None
    default_outcome = timings[default].outcome if default else None
    if default_outcome and not default_outcome.ok:
        checked = _with_note(checked, f"with default configs, {_failed_later(default_outcome)}")
        default_outcome = None

    # The medians of the parts leave out whatever interrupts one step in one run, and another in the next.
    parts_ns = sum(time_ns for stage, time_ns in outcome.stages_ns.items() if stage != PREPARE)
    if parts_ns < _LEAST_EXPLAINED * outcome.median_ns:
        explained = f"the steps and gaps usually take only {parts_ns / outcome.median_ns:.0%} of a run"
        checked = _with_note(checked, f"{explained}, so the machine may be busy or hot")

    has_equal_launches = default and tuned and default.launches == tuned.launches
    if has_equal_launches and default_outcome and (note := note_of_gaps(default_outcome, outcome)):
        checked = _with_note(checked, note)

    launches = collections.Counter(launch.stage for launch in judged.plan.launches)
    steps = []
    for place, (step, choice) in enumerate(zip(model.steps.steps, judged.choices, strict=True)):
        stage = str(place)
        step_time = StepTime(
            step=step,
            candidate=choice.resolution.candidate,
            how=choice.resolution.how,
            launches=launches[stage],
            default_ns=default_outcome.stages_ns[stage] if default_outcome else None,
            tuned_ns=tuned_outcome.stages_ns[stage] if tuned_outcome else None,
            share=outcome.stages_ns[stage] / parts_ns,
        )
        steps.append(step_time)
    return dataclasses.replace(checked, default=_latency(default_outcome), tuned=_latency(tuned_outcome), steps=steps)


def note_of_gaps(default: Outcome, tuned: Outcome) -> str:
    """Say so where two runs of equally many launches differ in their gaps, and hardly in their steps."""
    default_ns, tuned_ns = (
        sum(time_ns for stage, time_ns in each.stages_ns.items() if stage not in (PREPARE, GAPS))
        for each in (default, tuned)
    )
    change_ns = abs(default.median_ns - tuned.median_ns)
    if change_ns <= _NOTABLE_CHANGE * default.median_ns or abs(default_ns - tuned_ns) >= change_ns / 3:
        return ""
    return (
        f"the steps take {format_ns(default_ns)} by default and {format_ns(tuned_ns)} tuned, so the latencies differ "
        "by the gaps between launches, which follow the host and not the configs"
    )


def _failed_later(outcome: Outcome) -> str:
    return f"the model was right at first, but failed while it was timed: {failure_message(outcome)}"


def _latency(outcome: Outcome | None) -> Latency | None:
    return Latency(outcome.samples_ns, outcome.stages_ns.get(GAPS)) if outcome else None


def _with_note(bench: Bench, note: str) -> Bench:
    return dataclasses.replace(bench, notes=[*bench.notes, note])

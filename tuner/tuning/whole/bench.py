"""Checking a whole model on a device, and timing its default configs against a table's.

bench_model
  first_run            builds the real plan, which reuses memory, and runs it once
  ModelCheck           holds its outputs to ONNX Runtime's
  check_steps          holds each step to its own reference, on the tensors that it really gets
  time_side_by_side    default against tuned, in shuffled rounds
"""

import collections
import dataclasses
from collections.abc import Callable

from tuner.core import PREPARE, Outcome
from tuner.lookup import Table
from tuner.model.runnable import RunnableModel
from tuner.runtime.trials.runner import Runner
from tuner.tuning.whole.configured import ConfiguredModel, FirstRun, first_run
from tuner.tuning.whole.output_check import ModelCheck
from tuner.tuning.whole.result import Bench, Fault, Latency, StepTime
from tuner.tuning.whole.step_check import StepFindings, blame_overflow, check_steps, failure_message
from tuner.tuning.whole.timing import ALLOWANCE_S, time_side_by_side

# ONNX Runtime is timed for this part of the allowance.
_ONNX_RUNTIME_SHARE = 0.2


def bench_model(
    model: RunnableModel,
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
        allowance_s: How long the timed rounds may take. The first three are played whatever they take.

    Returns:
        The findings. A wrong value, a crash and a hang are each a `fault` there, and are not raised.

    Raises:
        InputError: The device is too small for the model, or ONNX Runtime cannot run it.
        DeviceError: The device is lost.
    """
    check = ModelCheck(model)
    notify(f"building {len(model.steps.steps)} steps")
    run = first_run(model, runner, table)

    notify("checking each step")
    findings = check_steps(model, run.configured.choices, runner)
    checked = Bench(
        launches=run.configured.launches,
        memory_bytes=run.configured.memory_bytes,
        outputs=check.errors(run.configured.linked, run.buffers) if run.outcome.ok else (),
        fault=_fault(run, findings, check),
    )
    if checked.fault:
        return checked
    if findings.overflow:
        checked = _with_note(checked, f"{findings.overflow.message}; the outputs are right on these inputs")

    default: ConfiguredModel | None = run.configured
    if table is not None:
        notify("building the default configs")
        default_run = first_run(model, runner, None)
        default = default_run.configured
        if not default_run.outcome.ok or check.complaint(default.linked, default_run.buffers):
            fault = _fault(default_run, check_steps(model, default.choices, runner), check)
            checked = _with_note(checked, f"with default configs, {fault and fault.message}")
            default = None

    notify("timing")
    tuned = None if table is None else run.configured
    timed = _with_times(checked, model, default, tuned, check, runner, allowance_s)
    if timed.fault:
        return timed

    # The device is idle from here on, so neither disturbs the other.
    samples_ns = model.onnx_runtime.samples_ns(_ONNX_RUNTIME_SHARE * allowance_s)
    return dataclasses.replace(timed, onnxruntime=Latency(samples_ns))


def _fault(run: FirstRun, findings: StepFindings, check: ModelCheck) -> Fault | None:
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
    return Fault("wrong", f"each step is right alone, but against ONNX Runtime {complaint}")


def _with_times(
    checked: Bench,
    model: RunnableModel,
    default: ConfiguredModel | None,
    tuned: ConfiguredModel | None,
    check: ModelCheck,
    runner: Runner,
    allowance_s: float,
) -> Bench:
    entrants = [each for each in (tuned, default) if each]
    timings = time_side_by_side(entrants, check, runner, allowance_s)
    passed: dict[ConfiguredModel | None, Outcome] = {}
    for entrant, (outcome, _) in timings.items():
        if outcome.ok:
            passed[entrant] = outcome
            continue
        message = f"the model was right at first, but failed while it was timed: {failure_message(outcome)}"
        if entrant is entrants[0]:
            return dataclasses.replace(checked, fault=Fault(outcome.status, message))
        checked = _with_note(checked, f"with default configs, {message}")

    def step_ns(entrant: ConfiguredModel | None, place: int) -> float | None:
        return passed[entrant].stages_ns[str(place)] if entrant in passed else None

    shown = passed[entrants[0]]
    # Medians do not add up exactly, so the steps may come to a little more than the whole.
    whole_ns = max(shown.median_ns, _launches_ns(shown))
    stages = collections.Counter(launch.stage for launch in entrants[0].plan.launches)
    steps = [
        StepTime(
            step=step,
            candidate=choice.resolution.candidate,
            how=choice.resolution.how,
            launches=stages[str(place)],
            default_ns=step_ns(default, place),
            tuned_ns=step_ns(tuned, place),
            share=shown.stages_ns[str(place)] / whole_ns,
        )
        for place, (step, choice) in enumerate(zip(model.steps.steps, entrants[0].choices, strict=True))
    ]

    latencies = {entrant: _latency(outcome, runner) for entrant, outcome in passed.items()}
    return dataclasses.replace(checked, default=latencies.get(default), tuned=latencies.get(tuned), steps=steps)


def _latency(outcome: Outcome, runner: Runner) -> Latency:
    if runner.clock.timer == "host":  # That clock shares the whole out between the launches.
        return Latency(outcome.samples_ns)
    return Latency(outcome.samples_ns, gaps_ns=max(0.0, outcome.median_ns - _launches_ns(outcome)))


def _launches_ns(outcome: Outcome) -> float:
    return sum(time_ns for stage, time_ns in outcome.stages_ns.items() if stage != PREPARE)


def _with_note(bench: Bench, note: str) -> Bench:
    return dataclasses.replace(bench, notes=[*bench.notes, note])

"""Printing a whole model's check and times."""

import collections
from collections.abc import Sequence

from tuner.cli.output import show, show_table
from tuner.support.plurals import counted
from tuner.support.units import format_bytes, format_ns
from tuner.tuning.whole.output_check import LEAST_COSINE
from tuner.tuning.whole.result import Bench, OutputError, StepTime

_SHOWN_STEPS = 10
_NAME_CHARACTERS = 40


def show_bench(bench: Bench) -> None:
    """Print each output's error, the latencies, and the steps that take the most time."""
    show(f"{counted(bench.launches, 'launch', 'launches')}, {format_bytes(bench.memory_bytes)} of device memory")
    for output in bench.outputs:
        show(f"output {output.name}: {_verdict(output)}")
    if bench.steps:
        show()
        _show_latencies(bench)
        show()
        _show_steps(bench)


def _verdict(output: OutputError) -> str:
    verdict = "" if output.is_right else ": WRONG"
    if output.cosine is None:
        return f"error {output.error:.2g} (limit {output.limit:.2g}){verdict}"
    return f"error {output.error:.2g}, cosine {output.cosine:.4f} (at least {LEAST_COSINE}){verdict}"


def _show_latencies(bench: Bench) -> None:
    latencies = {"default": bench.default, "tuned": bench.tuned, "ONNX Runtime, host CPU": bench.onnxruntime}
    rows = []
    for name, latency in latencies.items():
        if latency:
            low, high = map(format_ns, latency.interval_ns)
            speed = f"{bench.default.median_ns / latency.median_ns:.2f}×" if bench.default else "-"
            rows.append((name, format_ns(latency.median_ns), f"{low} to {high}", format_ns(latency.gaps_ns), speed))
    show_table(("", "median", "interval", "gaps", "speed"), rows, right=(1, 3, 4))


def _show_steps(bench: Bench) -> None:
    costliest = sorted(bench.steps, key=lambda each: -each.share)
    shown, others = costliest[:_SHOWN_STEPS], costliest[_SHOWN_STEPS:]

    rows = [(_short(each.step.name), each.step.problem.operation.name, *_times([each], bench)) for each in shown]
    if others:
        rows.append((f"{len(others)} more (see --json)", "", *_times(others, bench)))
    headings = ("step", "op", "default", "tuned", "share") if bench.tuned else ("step", "op", "default", "share")
    show_table(headings, rows, right=(2, 3, 4))

    shares: dict[str, float] = collections.defaultdict(float)
    for each in bench.steps:
        shares[each.step.problem.operation.name] += each.share
    parts = [f"{name} {shares[name]:.0%}" for name in sorted(shares, key=lambda name: -shares[name])]
    if bench.gaps_ns is not None:
        parts.append(f"gaps between launches {max(0.0, 1 - sum(shares.values())):.0%}")
    show()
    show(", ".join(parts))

    if bench.tuned:
        sources = collections.Counter(each.how for each in bench.steps)
        tuned = sources["exact"] + sources["range"]
        show(f"configs: {tuned} tuned, {sources['borrowed']} borrowed, {sources['default']} default")


def _times(steps: Sequence[StepTime], bench: Bench) -> list[str]:
    """Return the cells of some steps together: their default time, any tuned one, and their share."""
    cells = [format_ns(sum(each.default_ns or 0 for each in steps) if bench.default else None)]
    if bench.tuned:
        cells.append(format_ns(sum(each.tuned_ns or 0 for each in steps)))
    return [*cells, f"{sum(each.share for each in steps):.1%}"]


def _short(name: str) -> str:
    """Cut a long name from the front, since exporters put a node's path there."""
    return name if len(name) <= _NAME_CHARACTERS else f"...{name[3 - _NAME_CHARACTERS :]}"

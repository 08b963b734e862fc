"""A whole model's latency and where it goes, in the words and rows that the terminal and the page share."""

from collections.abc import Sequence
from typing import NamedTuple

from tuner.store.model_runs import MedianTime, ModelRun, StepRecord
from tuner.support.plurals import counted
from tuner.support.units import format_ns

GAPS = "gaps between launches"


class TimeShare(NamedTuple):
    """The time of one step, of all the steps of a kind, or of the gaps. `part` is its share of a tuned run."""

    name: str
    detail: str
    default_ns: float | None
    tuned_ns: float
    part: float


def title(run: ModelRun) -> str:
    """Name a model with its input shapes and options, which tell its runs apart."""
    shapes = [f"{name}={'x'.join(map(str, sizes))}" for name, sizes in run.model["shapes"].items()]
    options = [f"--{name} {value}" for name, value in run.model["options"].items()]
    return " ".join([run.name, *shapes, *options])


def interval_text(latency: MedianTime) -> str:
    return " to ".join(map(format_ns, latency.interval_ns))


def speed_up_text(baseline: MedianTime, tuned: MedianTime) -> str:
    """Give a speed-up, with the widest interval that the two latencies' own intervals allow.

    Where that includes 1, say so: the medians of a busy machine can be far apart under equal configs.
    """
    least = baseline.interval_ns[0] / max(1, tuned.interval_ns[1])
    most = baseline.interval_ns[1] / max(1, tuned.interval_ns[0])
    doubt = ", so the difference may be noise" if least <= 1 <= most else ""
    return f"{baseline.median_ns / max(1, tuned.median_ns):.2f}×, between {least:.2f}× and {most:.2f}×{doubt}"


def latency_lines(run: ModelRun) -> list[str]:
    """Return a line for each latency that was measured, with the tuned one last."""
    lines = []
    sides = {"in ONNX Runtime, on this host's CPU": run.onnxruntime, "by default": run.default}
    for side, latency in sides.items():
        if latency:
            lines.append(f"{run.name} takes {format_ns(latency.median_ns)} {side} ({interval_text(latency)})")

    if run.tuned:
        gain = f": {speed_up_text(run.default, run.tuned)}" if run.default else ""
        lines.append(f"{run.name} takes {format_ns(run.tuned.median_ns)} tuned ({interval_text(run.tuned)}){gain}")
    return lines


def shares_by_step(run: ModelRun) -> list[TimeShare]:
    """Return each step's share, the greatest first."""
    shares = [_share(run, step.name, step.label, [step]) for step in run.steps]
    return sorted(shares, key=lambda share: -share.tuned_ns)


def shares_by_kind(run: ModelRun) -> list[TimeShare]:
    """Return the share of each operation and that of the gaps, the greatest first."""
    shares = []
    for kind, steps in run.steps_by_kind.items():
        shares.append(_share(run, kind, counted(len(steps), "step"), steps))
    if run.gaps_ns is not None:
        shares.append(TimeShare(GAPS, "", None, run.gaps_ns, run.gaps_ns / _total_ns(run)))
    return sorted(shares, key=lambda share: -share.tuned_ns)


def longest_ns(shares: Sequence[TimeShare]) -> float:
    """Return the time that the longest of some shares' bars stands for."""
    return max(1, *(max(share.tuned_ns, share.default_ns or 0) for share in shares))


def _share(run: ModelRun, name: str, detail: str, steps: Sequence[StepRecord]) -> TimeShare:
    tuned_ns = sum(step.tuned_ns for step in steps)
    default_ns = sum(step.default_ns or 0 for step in steps) or None
    return TimeShare(name, detail, default_ns, tuned_ns, tuned_ns / _total_ns(run))


def _total_ns(run: ModelRun) -> float:
    return max(1, sum(step.tuned_ns for step in run.steps) + (run.gaps_ns or 0))

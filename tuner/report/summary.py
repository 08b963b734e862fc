"""One problem's result in the words that the terminal and the page share."""

import shlex
from pathlib import Path

from tuner.space import describe_config
from tuner.store.records import Tuning
from tuner.units import format_ns, format_number

HEADINGS = ("problem", "default", "tuned", "speed-up", "rate", "trials", "failures")


def summary_row(tuning: Tuning) -> tuple[str, ...]:
    counts = str(len(tuning.verdicts)), tuning.failure_counts or "none"
    entry = tuning.entry
    if entry is None:
        return tuning.label, "-", "nothing works" if tuning.finished else "unfinished", "-", "-", *counts
    default_ns, median_ns = entry["default_ns"], entry["median_ns"]
    speed_up = f"{default_ns / median_ns:.2f}×" if default_ns else "-"
    default = format_ns(default_ns) if default_ns else "failed"
    return tuning.label, default, format_ns(median_ns), speed_up, _rate(tuning, median_ns), *counts


def weak_check_note(check: object) -> str:
    is_weak = check == "baseline"
    return "weaker check: outputs were compared with a baseline config's, not with a reference" if is_weak else ""


def explain_failure(tuning: Tuning, root: Path) -> str:
    """For a problem with no working config: the causes, the first evidence, and how to see it again."""
    lines = [f"{tuning.label}: no config works on {tuning.run.device}: {tuning.failure_counts}"]
    for first in tuning.failures[:1]:
        evidence = first.outcome.evidence
        lines.append(f"The first was {describe_config(first.candidate.config)}: {evidence['message']}")
        lines += [f"  {line}" for line in evidence.get("log", "").splitlines()[:20]]
        lines.append(f"To run it again: {retry_command(first.id, root)}")
    return "\n".join(lines)


def retry_command(trial_id: int, root: Path = Path()) -> str:
    return f"tuner retry {trial_id}" + ("" if root == Path() else f" --dir={shlex.quote(str(root))}")


def _rate(tuning: Tuning, median_ns: float) -> str:
    if flops := tuning.details["flops"]:
        return f"{format_number(flops / median_ns)} GFLOP/s"
    return f"{format_number(tuning.details['bytes'] / median_ns)} GB/s"

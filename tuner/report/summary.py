"""One problem's result in the words that the terminal and the page share."""

import shlex
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.core import describe_config
from tuner.core.objective import front
from tuner.core.ranges import describe_sizes
from tuner.report.built_ins import built_in_kernel, built_in_operation
from tuner.report.metrics import is_only_measured, own_trials
from tuner.report.model_speed_up import ModelSpeedUp, model_speed_up
from tuner.report.range_summary import count_of_configs, range_speed_up
from tuner.report.workloads import Workload
from tuner.store.ranged_entries import is_ranged
from tuner.store.records import Tuning
from tuner.support.plurals import counted
from tuner.support.units import format_bytes, format_ns, format_number

HEADINGS = ("problem", "kernel", "default", "tuned", "speed-up", "rate", "trials", "failures")
# In place of a tuned time, where a problem ran nothing but its default.
ONLY_MEASURED = "only measured"


def summary_row(tuning: Tuning) -> tuple[str, ...]:
    """Return a problem's cells under HEADINGS."""
    counts = str(tuning.search_count), tuning.failure_counts or "none"
    layers = len(tuning.details["nodes"])
    label = f"{tuning.label} ({layers} layers)" if layers > 1 else tuning.label

    entry = tuning.entry
    if entry is None:
        return label, "-", "-", "nothing works" if tuning.finished else "unfinished", "-", "-", *counts

    if is_ranged(entry):
        kernels = ", ".join(dict.fromkeys(piece["kernel"] for piece in entry["pieces"]))
        gain = range_speed_up(entry)
        return label, kernels, "-", count_of_configs(entry), f"{gain:.2f}×" if gain else "-", "-", *counts

    kernel = built_in_kernel(tuning, entry["kernel"])
    kernel_label = kernel.label(entry["config"]) if kernel and kernel.label else entry["kernel"]
    default_ns, median_ns = entry["default_ns"], entry["median_ns"]
    speed_up = f"{default_ns / median_ns:.2f}×" if default_ns else "-"
    default = format_ns(default_ns) if default_ns else "failed"
    if is_only_measured(tuning):
        return label, kernel_label, default, ONLY_MEASURED, "-", rate(tuning), *counts
    return label, kernel_label, default, format_ns(median_ns), speed_up, rate(tuning), *counts


def stages_note(entry: Mapping[str, Any]) -> str:
    """Return a pipeline's stages, its weight preparation and its scratch; empty for a plain kernel."""
    parts = [", ".join(f"{stage} {format_ns(time_ns)}" for stage, time_ns in entry.get("stages_ns", {}).items())]
    if entry["scratch_bytes"]:
        parts.append(f"{format_bytes(entry['scratch_bytes'])} of scratch")
    if "prepare_ns" in entry:
        size = f", as {format_bytes(entry['prepared_bytes'])}" if entry.get("prepared_bytes") else ""
        parts.append(f"weights prepared once in {format_ns(entry['prepare_ns'])}{size}")
    return "; ".join(filter(None, parts))


def examination_note(entry: Mapping[str, Any]) -> str:
    """Say what Oclgrind has simulated of a winner, what nothing has looked at, and what a recording leaves open."""
    parts = []
    if entry.get("weak_check"):
        parts.append(f"weak check: {entry['weak_check']}")
    if entry.get("program_faults"):
        parts.append(f"the program's own fault: {entry['program_faults']}")
    if entry.get("sanitized"):
        found = "nothing else" if entry.get("program_faults") else "nothing"
        parts.append(f"Oclgrind found {found} in {entry['sanitized']}")
    if entry.get("unexamined"):
        parts.append(f"not examined: {entry['unexamined']}")
    return "; ".join(parts)


def objective_note(tuning: Tuning) -> str:
    """Say what the winner was chosen for, where that is not the least time alone."""
    objectives = tuning.run.objectives
    first = objectives[0]
    entry = tuning.entry

    parts = []
    if first.key and entry:
        value = {"time": entry["median_ns"], "error": entry["error"], **entry.get("measurements", {})}.get(first.name)
        default = "" if entry.get("default_value") is None else f", against the default's {entry['default_value']:.4g}"
        parts.append(f"chosen for the {'most' if first.maximize else 'least'} {first.name}: {value or 0:.4g}{default}")
    if len(objectives) > 1:
        count = len(front([trial.outcome for trial in tuning.verdicts], objectives))
        parts.append(f"the front of {' and '.join(each.name for each in objectives)} has {counted(count, 'config')}")
    return "; ".join(parts)


def model_record(workload: Workload) -> dict[str, Any] | None:
    """Return the sums of a model's layers as values for JSON, or None where no layer has both times."""
    sums = model_speed_up(workload.members)
    if sums is None:
        return None
    run = workload.widest_run
    where = {"model": run.campaign, "shapes": workload.model.get("shapes", {}), "options": workload.options}
    where |= {"device": run.device, "cache": run.cache}
    main_gain = sums.main_gain._asdict() if sums.main_gain else None
    return {**where, "speed_up": sums.speed_up, **sums._asdict(), "main_gain": main_gain}


def _speed_up_lines(sums: ModelSpeedUp, total: int) -> list[str]:
    """Say what a model of `total` layers has gained, how sure that is, and which layers were only measured."""
    which = counted(total, "layer") if sums.layers == total else f"{sums.layers} of {total} layers"
    verb, their_winners = ("takes", "its winner") if sums.layers == 1 else ("take", "their winners")
    by_default = f"{which} {verb} {format_ns(sums.default_ns)} by default"
    if sums.only_measured == sums.layers:
        they_were = "It was" if sums.layers == 1 else "They were"
        return [f"{by_default}. {they_were} only measured, and none is tuned: give more time or trials"]

    speed_up = f"{sums.speed_up:.2f}×, {_between(sums.interval)}"
    lines = [f"{by_default} and {format_ns(sums.best_ns)} with {their_winners} ({speed_up})"]
    if sums.only_measured:
        tuned = sums.layers - sums.only_measured
        measured = counted(
            sums.only_measured, "was only measured, with its default", "were only measured, with their defaults"
        )
        lines.append(f"{counted(tuned, 'layer is', 'layers are')} tuned, and {measured}")
    if main := sums.main_gain:
        own = f", whose own speed-up is {_between(main.interval)}" if main.interval else ""
        lines.append(f"{main.part:.0%} of the gain is from {main.label}{own}")
    return lines


def _between(interval: tuple[float, float]) -> str:
    return f"between {interval[0]:.2f}× and {interval[1]:.2f}×"


def model_totals(workload: Workload) -> list[str]:
    """Return lines on a model: the summed time of its layers, default against tuned, and what was left out."""
    name = workload.title
    layers = workload.members
    coverage, left_out = _coverage(workload)
    lines = [f"{name}: {line}" for line in coverage]

    if sums := model_speed_up(layers):
        total = max(workload.widest_run.layers, workload.node_count)
        lines += [f"{name}: {line}" for line in _speed_up_lines(sums, total)]

    # An entry for each node, so that a problem counts as often as the model has it.
    by_node = [each.entry for each in layers for _ in each.details["nodes"] if each.entry]
    if gains := [gain for entry in filter(is_ranged, by_node) if (gain := range_speed_up(entry))]:
        mean = statistics.geometric_mean(gains)
        layers_gain = counted(len(gains), "ranged layer gains", "ranged layers gain")
        lines.append(f"{name}: {layers_gain} {mean:.2f}× over the defaults, as a geometric mean")

    entries = [entry for entry in by_node if not is_ranged(entry) and entry["default_ns"]]
    if prepared_bytes := sum(entry.get("prepared_bytes", 0) for entry in entries):
        prepared = format_bytes(prepared_bytes)
        scratch_bytes = max(entry["scratch_bytes"] for entry in entries)
        scratch = f", and a layer's scratch up to {format_bytes(scratch_bytes)}" if scratch_bytes else ""
        lines.append(f"{name}: its prepared weights take {prepared}{scratch}")

    return lines + [f"Left out of {name}: {note}" for note in left_out]


def _coverage(workload: Workload) -> tuple[Sequence[str], Sequence[str]]:
    """Return the lines on how much of a model is tuned, and those on what is not."""
    run = workload.widest_run
    if workload.node_count <= run.layers or not run.coverage:
        return run.coverage, run.left_out

    # Several runs have each chosen a part, so no one run's account of that choice holds.
    chosen = f"{workload.node_count} of its layers were chosen in several runs"
    return [chosen, *run.coverage[1:]], [note for note in run.left_out if "--only" not in note and "--top" not in note]


def time_spent(
    tunings: Sequence[Tuning], starting_s: float, tuning_s: float, report_s: float, *, whole_model_s: float = 0.0
) -> str:
    """Say where a run's time went. The times of devices that worked side by side are added up."""
    spent: defaultdict[str, float] = defaultdict(float)
    for tuning in tunings:
        for trial in own_trials(tuning):
            for activity, seconds in trial.outcome.spent_s.items():
                is_confirming = trial.phase != "search" and activity in ("checking", "timing")
                spent["confirming" if is_confirming else activity] += seconds
    trials_s = sum(spent.values())

    parts = {"starting": starting_s + spent["starting"], "choosing configs": spent["sampling"]}
    parts |= {activity: spent[activity] for activity in ("building", "checking", "timing", "confirming")}
    if spent["cooling"]:
        parts["waiting to cool"] = spent["cooling"]
    parts["on references"] = spent["references"]
    parts["on winners' last checks and the store"] = max(0, tuning_s - trials_s - whole_model_s)
    if whole_model_s:
        parts["on the whole model"] = whole_model_s
    parts["on the report"] = report_s

    listed = ", ".join(f"{seconds:.1f} {activity}" for activity, seconds in parts.items())
    together = ", summed over its devices" if trials_s > tuning_s else ""
    return f"The run took {starting_s + tuning_s + report_s:.1f} s: {listed}{together}"


def heat_note(tunings: Iterable[Tuning]) -> str:
    """Say between which temperatures these runs' own trials were timed, and how far their controls drifted."""
    return describe_heat([reading for tuning in tunings for reading in extreme_readings(tuning)])


def extreme_readings(tuning: Tuning) -> list[dict[str, float]]:
    """Return the least and the most temperature and drift among a tuning's own trials, as measurements."""
    readings = [trial.outcome.measurements for trial in own_trials(tuning)]
    extremes = []
    for name in ("temperature_c", "drift"):
        if values := [each[name] for each in readings if name in each]:
            extremes += [{name: min(values)}, {name: max(values)}]
    return extremes


def describe_heat(readings: Sequence[Mapping[str, float]]) -> str:
    """Put the range of some measurements' temperatures and drifts into words."""
    parts = []
    if heats := [each["temperature_c"] for each in readings if "temperature_c" in each]:
        parts.append(f"The temperature was {min(heats):.0f} to {max(heats):.0f} °C.")
    if drifts := [each["drift"] - 1 for each in readings if "drift" in each]:
        span = " to ".join(dict.fromkeys(f"{each:+z.0%}" for each in (min(drifts), max(drifts))))
        parts.append(f"The drift of a control config's time was {span}.")
    return " ".join(parts)


def timer_note(timer: str) -> str:
    """Return a clause that names a timer, or nothing for OpenCL's own events."""
    return {"host": ", timed by the host's clock", "scaled events": ", timed by scaled events"}.get(timer, "")


def weak_check_note(check: object) -> str:
    """Return a warning where outputs had no reference to be checked against, and else nothing."""
    is_weak = check == "baseline"
    return "weaker check: outputs were compared with a baseline config's, not with a reference" if is_weak else ""


def explain_failure(tuning: Tuning, root: Path) -> str:
    """Explain a problem with no working config: the causes, the first evidence, and how to see it again."""
    lines = [f"{tuning.label}: no config works on {tuning.run.device}: {tuning.failure_counts}"]
    if tuning.failures:
        first = tuning.failures[0]
        evidence = first.outcome.evidence
        where = f" at {describe_sizes(first.sizes)}" if first.sizes else ""
        lines.append(f"The first was {describe_config(first.candidate.config)}{where}: {evidence['message']}")
        lines += [f"  {line}" for line in evidence.get("log", "").splitlines()[:20]]
        lines.append(f"To run it again: {retry_command(first.id, root)}")
        if first.sizes and len(tuning.failures) < len(tuning.verdicts):
            lines.append("A config that fails at one size serves none; rule such sizes out, or give multiple_of")
    if any(trial.phase != "search" and "sanitizer" in trial.outcome.evidence for trial in tuning.failures):
        lines.append("If Oclgrind is mistaken, set its findings aside with sanitize=False or --no-sanitize")
    return "\n".join(lines)


def retry_command(trial_id: int, root: Path = Path()) -> str:
    """Return the command that runs a trial again, for results in the folder `root`."""
    return f"tuner retry {trial_id}" + ("" if root == Path() else f" --dir={shlex.quote(str(root))}")


def rate(tuning: Tuning) -> str:
    """Return the winner's rate of arithmetic; or of memory, where the problem counts no FLOPs."""
    assert tuning.entry
    median_ns = tuning.entry["median_ns"]
    if flops := tuning.details["flops"]:
        operation = built_in_operation(tuning)
        unit = "GOP/s" if operation and operation.counts_integers else "GFLOP/s"
        return f"{format_number(flops / median_ns)} {unit}"
    return f"{format_number(tuning.details['bytes'] / median_ns)} GB/s"

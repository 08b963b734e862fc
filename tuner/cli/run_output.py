"""What the run command prints: the problems of a dry run, and the results of a real one."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tuner.cli.output import show, show_json, show_table
from tuner.core.campaign import Campaign
from tuner.fleet.coordinator import Tuned
from tuner.model.whole_campaign import WholeCampaign
from tuner.report import latency, range_summary, summary
from tuner.report.metrics import is_only_measured
from tuner.store.folder import Folder
from tuner.store.model_runs import ModelRun
from tuner.store.ranged_entries import is_ranged
from tuner.store.records import Tuning
from tuner.support.units import format_bytes, format_ns

# The end of a whole model's run lists so many kinds of step.
_KINDS = 6


def show_problems(campaign: Campaign) -> None:
    rows = []
    for problem in campaign.problems:
        for kernel, (count, is_exact) in problem.space_sizes().items():
            configs = f"{count:,}" if is_exact else f"about {count:,}"
            rows.append((problem.label, kernel, configs, format_bytes(problem.bytes_moved)))
    show_table(("problem", "kernel", "legal configs", "data"), rows, right=(2, 3))

    for line in campaign.left_out:
        show(f"Left out: {line}")


def show_problems_as_json(campaign: Campaign) -> None:
    problems = [
        {"problem": problem.as_dict(every_field=True), "nodes": problem.nodes, "fused": problem.fused}
        for problem in campaign.problems
    ]
    left_out = [node._asdict() for node in (*campaign.omitted, *campaign.other_nodes)]
    show_json({"problems": problems, "left_out": left_out})


def show_results(campaign: Campaign, tuned: Sequence[Tuned], folder: Folder, marks: Mapping[str, float]) -> None:
    """Print each device's winners, and where the time went. `marks` has when each phase began, by `time.monotonic`.

    A whole model has too many winners to list, and its latency comes last.
    """
    model_runs = []
    for table, group in itertools.groupby(tuned, key=lambda each: each.table):
        results = list(group)
        tunings = [each.tuning for each in results]
        if not isinstance(campaign, WholeCampaign):
            _show_device(tunings, table, folder)
        elif (run := results[0].model_run) and not run.fault:
            _show_steps(tunings, run, table, folder)
            model_runs.append(run)
    show(f"report: {folder.report}")

    moments = [*marks.values(), time.monotonic()]
    phases_s = [later - earlier for earlier, later in itertools.pairwise(moments)]
    checking_s = sum(run.took_s for run in {each.table: each.model_run for each in tuned}.values() if run)
    show(summary.time_spent([each.tuning for each in tuned], *phases_s, whole_model_s=checking_s))

    for run in model_runs:
        show()
        show(f"On {run.device}, {latency.title(run)} agrees with ONNX Runtime.")
        show("\n".join(latency.latency_lines(run)))


def _show_steps(tunings: Sequence[Tuning], run: ModelRun, table: Path, folder: Folder) -> None:
    """Print how many of a whole model's problems were searched, and the kinds of step that take the most time."""
    searched = sum(not is_only_measured(tuning) for tuning in tunings)
    trials = sum(tuning.search_count for tuning in tunings)
    failures = sum(len(tuning.failures) for tuning in tunings)
    show(f"{run.device}{summary.timer_note(tunings[0].run.timer)}")
    show(
        f"{searched} of {len(tunings)} problem(s) were searched, and the rest only measured: {trials} trials, "
        f"{failures} failed. {run.changed_winners} winner(s) changed when timed inside the model."
    )
    for tuning in tunings:
        if tuning.entry is None:
            show(summary.explain_failure(tuning, folder.root))
    for note in run.notes:
        show(f"Note: {note}")

    rows = []
    for share in latency.shares_by_kind(run)[:_KINDS]:
        default = format_ns(share.default_ns) if share.default_ns else "-"
        rows.append((share.name, share.detail, default, format_ns(share.tuned_ns), f"{share.part:.0%}"))
    show()
    show_table(("most time", "", "default", "tuned", "share"), rows, right=range(1, 5))

    show()
    if heat := summary.heat_note(tunings):
        show(heat)
    show(f"table:  {table}")


def _show_device(tunings: Sequence[Tuning], table: Path, folder: Folder) -> None:
    run = tunings[0].run
    show(f"{run.device}, {run.cache} cache{summary.timer_note(run.timer)}")
    show_table(summary.HEADINGS, map(summary.summary_row, tunings), right=range(2, 7))

    for tuning in tunings:
        if tuning.entry and is_ranged(tuning.entry):
            show(f"\n{tuning.label}")
            show_table(range_summary.PIECE_HEADINGS, range_summary.piece_rows(tuning.entry), right=(4, 5))

    notes = [line for tuning in tunings for line in _notes(tuning, folder)]
    for paragraph in (notes, summary.model_totals(tunings)):
        if paragraph:
            show()
            show("\n".join(paragraph))

    show()
    if heat := summary.heat_note(tunings):
        show(heat)
    if table.exists():
        show(f"table:  {table}")


def _notes(tuning: Tuning, folder: Folder) -> Iterator[str]:
    entry = tuning.entry
    if entry is None:
        yield f"\n{summary.explain_failure(tuning, folder.root)}"

    notes = []
    if entry and is_ranged(entry):
        notes += [range_summary.loss_note(entry), range_summary.gaps_note(entry)]
        notes += dict.fromkeys(summary.examination_note(piece) for piece in entry["pieces"])
    elif entry:
        notes += [summary.objective_note(tuning), summary.stages_note(entry), summary.examination_note(entry)]
    else:
        notes.append(summary.objective_note(tuning))
    notes.append(summary.weak_check_note(tuning.details["check"]))

    for note in filter(None, notes):
        yield f"{tuning.label}: {note}"

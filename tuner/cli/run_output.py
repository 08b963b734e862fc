"""What the run command prints: the problems of a dry run, and the results of a real one."""

import itertools
import math
import time
from collections.abc import Mapping, Sequence

from tuner.api.requests import CampaignRequest
from tuner.cli.output import show, show_json, show_table
from tuner.cli.run_outlook import Outlook
from tuner.core.campaign import Campaign
from tuner.fleet.coordinator import Tuned
from tuner.model.whole_campaign import WholeCampaign
from tuner.report import latency, range_summary, summary
from tuner.report.metrics import is_only_measured
from tuner.report.range_findings import slowest_piece
from tuner.store.folder import Folder
from tuner.store.model_runs import ModelRun
from tuner.store.ranged_entries import is_ranged
from tuner.store.records import Tuning
from tuner.support.plurals import counted
from tuner.support.units import format_bytes, format_ns

# The end of a whole model's run lists so many kinds of step.
_KINDS = 6
# The end of any other run lists at most so many problems, and the pieces of at most so many ranges.
_MOST_ROWS = 12
_MOST_RANGES = 2
# A line on what a model leaves out is cut to so many characters.
_LEFT_OUT_WIDTH = 160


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


def show_results(
    campaign: Campaign, tuned: Sequence[Tuned], request: CampaignRequest, marks: Mapping[str, float]
) -> None:
    """Print where the time went, and then the result, where it is, and the next command.

    `marks` has when each phase began, by `time.monotonic`. What is left out here is in the report.
    A whole model's latency comes last.
    """
    folder = request.storage.folder
    outlook = Outlook(tuned, request)

    moments = [*marks.values(), time.monotonic()]
    phases_s = [later - earlier for earlier, later in itertools.pairwise(moments)]
    checking_s = sum(run.took_s for run in {each.table: each.model_run for each in tuned}.values() if run)
    show(summary.time_spent([each.tuning for each in tuned], *phases_s, whole_model_s=checking_s))

    tables = []
    model_runs = []
    for table, group in itertools.groupby(tuned, key=lambda each: each.table):
        results = list(group)
        tunings = [each.tuning for each in results]
        if not isinstance(campaign, WholeCampaign):
            _show_device(tunings, outlook.totals(tunings), folder)
        elif (run := results[0].model_run) and not run.fault:
            _show_steps(tunings, run, folder)
            model_runs.append(run)
        else:
            continue
        if table.exists():
            tables.append(table)

    show()
    for table in tables:
        show(f"table:  {table}")
    show(f"report: {folder.report}")
    if tables:
        show(outlook.next_step())

    for run in model_runs:
        show(f"\nOn {run.device}, {latency.title(run)} agrees with ONNX Runtime.")
        show("\n".join(latency.latency_lines(run)))


def _show_steps(tunings: Sequence[Tuning], run: ModelRun, folder: Folder) -> None:
    """Print how many of a whole model's problems were searched, and the kinds of step that take the most time."""
    searched = sum(not is_only_measured(tuning) for tuning in tunings)
    trials = sum(tuning.search_count for tuning in tunings)
    failures = sum(len(tuning.failures) for tuning in tunings)
    rest = ", and only measured the rest" if searched < len(tunings) else ""
    show(f"\n{run.device}{summary.timer_note(tunings[0].run.timer)}")
    show(
        f"Searched {searched} of {counted(len(tunings), 'problem')}{rest}: {counted(trials, 'trial')}, "
        f"{failures} failed. {counted(run.changed_winners, 'winner')} changed when timed inside the model."
    )
    if not searched:
        show("Note: these problems are not tuned yet. A larger --time or --trials goes on from their defaults.")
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

    if heat := summary.heat_note(tunings):
        show(f"\n{heat}")


def _show_device(tunings: Sequence[Tuning], totals: Sequence[str], folder: Folder) -> None:
    run = tunings[0].run
    show(f"\n{run.device}, {run.cache} cache{summary.timer_note(run.timer)}")
    listed = _listed(tunings)
    show_table(summary.HEADINGS, map(summary.summary_row, listed), right=range(2, 7))
    if others := [tuning for tuning in tunings if tuning.id not in {each.id for each in listed}]:
        failures = sum(len(tuning.failures) for tuning in others)
        failed = f", with {counted(failures, 'failed trial')}" if failures else ""
        show(f"The report also has {counted(len(others), 'quicker problem')}{failed}.")

    ranged = [tuning for tuning in tunings if is_ranged(tuning.entry)]
    for tuning in ranged if len(ranged) <= _MOST_RANGES else ():
        assert tuning.entry
        show(f"\n{tuning.label}")
        show_table(range_summary.PIECE_HEADINGS, range_summary.piece_rows(tuning.entry), right=(4, 5))
        if loss := range_summary.loss_note(tuning.entry):
            show(loss)

    failures_explained = [summary.explain_failure(tuning, folder.root) for tuning in tunings if tuning.entry is None]
    totals = [_cut(line) if line.startswith("Left out") else line for line in totals]
    for paragraph in (failures_explained, _notes(tunings), totals, [summary.heat_note(tunings)]):
        if any(paragraph):
            show()
            show("\n".join(paragraph))


def _listed(tunings: Sequence[Tuning]) -> list[Tuning]:
    """Return the problems that get a row, in their order: those without a winner, and the costliest."""

    def cost_ns(tuning: Tuning) -> float:
        if tuning.entry is None:
            return math.inf
        timed = slowest_piece(tuning.entry) if tuning.is_ranged else tuning.entry
        return float(max(1, len(tuning.details["nodes"])) * timed["median_ns"])

    costliest = {tuning.id for tuning in sorted(tunings, key=cost_ns, reverse=True)[:_MOST_ROWS]}
    return [tuning for tuning in tunings if tuning.id in costliest or tuning.entry is None]


def _notes(tunings: Sequence[Tuning]) -> list[str]:
    """Return what the user must know of the winners and their checks. A note that several share is given once."""
    labels_by_note: dict[str, list[str]] = {}
    for tuning in tunings:
        entry = tuning.entry
        if entry and is_ranged(entry):
            notes = [range_summary.gaps_note(entry), *map(summary.examination_note, entry["pieces"])]
        else:
            notes = [summary.objective_note(tuning), summary.examination_note(entry or {})]
        notes.append(summary.weak_check_note(tuning.details["check"]))

        for note in filter(None, dict.fromkeys(notes)):
            labels_by_note.setdefault(note, []).append(tuning.label)

    lines = []
    for note, (label, *others) in labels_by_note.items():
        more = f" and {counted(len(others), 'other problem')}" if others else ""
        lines.append(f"{label}{more}: {note}")
    return lines


def _cut(line: str) -> str:
    """Drop the middle of a long line, where it lists nodes. Its reason is at the end."""
    half = _LEFT_OUT_WIDTH // 2
    return line if len(line) <= _LEFT_OUT_WIDTH else f"{line[:half]} ... {line[-half:]}"

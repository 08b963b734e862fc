"""What the run command prints: the problems of a dry run, and the results of a real one."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tuner.cli.output import show, show_json, show_table
from tuner.core.campaign import Campaign
from tuner.fleet.coordinator import Tuned
from tuner.report import summary
from tuner.store.folder import Folder
from tuner.store.records import Tuning
from tuner.support.units import format_bytes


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


def show_results(tuned: Sequence[Tuned], folder: Folder, marks: Mapping[str, float]) -> None:
    """Print each device's winners, and where the time went. `marks` has when each phase began, by `time.monotonic`."""
    for table, group in itertools.groupby(tuned, key=lambda pair: pair.table):
        _show_device([pair.tuning for pair in group], table, folder)
    show(f"report: {folder.report}")

    moments = [*marks.values(), time.monotonic()]
    phases_s = [later - earlier for earlier, later in itertools.pairwise(moments)]
    show(summary.time_spent([pair.tuning for pair in tuned], *phases_s))


def _show_device(tunings: Sequence[Tuning], table: Path, folder: Folder) -> None:
    run = tunings[0].run
    show(f"{run.device}, {run.cache} cache{summary.timer_note(run.timer)}")
    show_table(summary.HEADINGS, map(summary.summary_row, tunings), right=range(2, 7))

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

    notes = [
        summary.objective_note(tuning),
        summary.stages_note(entry) if entry else None,
        summary.examination_note(entry or {}),
        summary.weak_check_note(tuning.details["check"]),
    ]
    for note in filter(None, notes):
        yield f"{tuning.label}: {note}"

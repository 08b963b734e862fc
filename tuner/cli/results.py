"""What run, retry and verify print."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence

from tuner.cli.output import say, show, show_json, show_table
from tuner.core import Device, Outcome, describe_config
from tuner.core.campaign import Campaign
from tuner.errors import DeviceError
from tuner.fleet.coordinator import Tuned
from tuner.report import summary
from tuner.runtime.agent.targets import Remote
from tuner.store.folder import Folder
from tuner.store.records import Tuning
from tuner.support.units import format_bytes, format_ns
from tuner.tuning.preflight.capacity import check_problems
from tuner.tuning.preflight.device_choice import choose_devices
from tuner.tuning.stored.retry import Retried
from tuner.tuning.stored.verify import Verified


def show_problems(campaign: Campaign, device: str | None, remote: Remote, check: bool, as_json: bool) -> None:
    try:
        for wanted, *_ in choose_devices(device, remote, say) if check else ():
            check_problems(campaign.problems, wanted, campaign.settings.memory)
    except DeviceError as error:
        if device is not None or remote.urls:
            raise
        say(f"note: sizes were not checked against a device, since {error}")
    if as_json:
        problems = [
            {"problem": each.as_dict(every_field=True), "nodes": each.nodes, "fused": each.fused}
            for each in campaign.problems
        ]
        left_out = [node._asdict() for node in (*campaign.omitted, *campaign.other_nodes)]
        show_json({"problems": problems, "left_out": left_out})
        return
    rows = [
        (problem.label, kernel, f"{'' if is_exact else 'about '}{count:,}", format_bytes(problem.bytes_moved))
        for problem in campaign.problems
        for kernel, (count, is_exact) in problem.space_sizes().items()
    ]
    show_table(("problem", "kernel", "legal configs", "data"), rows, right=(2, 3))
    for note in campaign.left_out:
        show(f"Left out: {note}")


def show_results(tuned: Sequence[Tuned], folder: Folder, marks: Mapping[str, float]) -> None:
    for table, group in itertools.groupby(tuned, key=lambda pair: pair.table):
        tunings = [pair.tuning for pair in group]
        show(f"{tunings[0].run.device}, {tunings[0].run.cache} cache{summary.timer_note(tunings[0].run.timer)}")
        show_table(summary.HEADINGS, map(summary.summary_row, tunings), right=range(2, 7))
        for lines in ([line for each in tunings for line in _notes(each, folder)], summary.model_totals(tunings)):
            if lines:
                show("\n".join(["", *lines]))
        lines = [summary.heat_note(tunings), f"table:  {table}" * table.exists()]
        show("\n".join(["", *filter(None, lines)]))
    show(f"report: {folder.report}")
    spans_s = (later - earlier for earlier, later in itertools.pairwise([*marks.values(), time.monotonic()]))
    show(summary.time_spent([pair.tuning for pair in tuned], *spans_s))


def _notes(tuning: Tuning, folder: Folder) -> Iterator[str]:
    entry = tuning.entry
    if entry is None:
        yield f"\n{summary.explain_failure(tuning, folder.root)}"
    notes = summary.objective_note(tuning), entry and summary.stages_note(entry), summary.examination_note(entry or {})
    for note in filter(None, [*notes, summary.weak_check_note(tuning.details["check"])]):
        yield f"{tuning.label}: {note}"


def show_retried(retried: Retried) -> None:
    candidate = retried.trial.candidate
    show(f"problem  {retried.tuning.label}\ndevice   {retried.device}")
    show(f"kernel   {candidate.kernel}\nconfig   {describe_config(candidate.config)}")
    for launch in retried.plan.launches:
        local_size = list(launch.local_size) if launch.local_size else "the driver's"
        show(f"launch   {launch.entry}, global size {list(launch.global_size)}, local size {local_size}")
        show(f"macros   {describe_config(launch.defines)} {' '.join(launch.options)}".rstrip())
    show(f"stored   {_in_brief(retried.trial.outcome)}\nnow      {_in_brief(retried.outcome)}")
    if not retried.is_compared:
        show("         its check is a function in a script, so only NaN, guards and inputs were looked at")
    if note := summary.weak_check_note(retried.tuning.details["check"]):
        show(f"         {note}")
    for name, value in retried.outcome.evidence.items():
        if name != "message" and value != "":
            show(f"\n{value}" if name == "log" else f"  {name}: {value}")


def show_verified(device: Device, results: Sequence[Verified]) -> None:
    show(f"{device}, driver {device.driver}")
    rows = [
        (
            *(result.label, result.status, format_ns(result.old["median_ns"])),
            format_ns(result.new["median_ns"] if result.new else None),
            "; ".join(filter(None, [result.detail, summary.weak_check_note(result.old.get("check"))])),
        )
        for result in results
    ]
    show_table(("problem", "status", "table", "now", "notes"), rows, right=(2, 3))


def _in_brief(outcome: Outcome) -> str:
    if outcome.ok:
        return f"ok, {format_ns(outcome.median_ns)} over {len(outcome.samples_ns)} samples, error {outcome.error:.2g}"
    return f"{outcome.status}: {outcome.evidence['message']}"

"""The report: one page that needs no other file, with its figures and data beside it."""

import dataclasses
import functools
import json
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tuner.report import summary
from tuner.report.commands import Commands
from tuner.report.figure_cache import FigureCache
from tuner.report.gains import rankings_of
from tuner.report.metrics import peaks_of
from tuner.report.overview_data import LAYOUTS, Numbered, layer_costs, roofline_of
from tuner.report.problem_parts import ProblemParts
from tuner.report.rendering import write_page
from tuner.report.rows import SUMMARY_COLUMNS, TRIAL_COLUMNS, portability_rows
from tuner.report.text_cache import TextCache, stamp_of
from tuner.report.workloads import Workload, with_all_nodes, workloads_of
from tuner.store.database import Store
from tuner.store.records import Tuning
from tuner.support.files import write_atomically
from tuner.support.spreadsheet import csv_bytes, csv_lines


def write_report(store: Store, path: Path) -> None:
    """Write the page to `path`, with the folder of figures and the CSV and JSON files beside it.

    The trials, the figures and the text of one problem are in memory at a time.
    """
    tunings = shown_tunings(store)
    figure_cache, text_cache = _caches_beside(path)
    parts = ProblemParts(tunings, text_cache, store.launch_shapes)

    sections = [
        _section(device, cache, numbered, parts, store, figure_cache, text_cache)
        for (device, cache), numbered in sections_of(tunings).items()
    ]
    crossings = sorted(parts.cross_device_times(), key=lambda each: (each.status == "not measured", each.target.id))
    model_runs = store.model_runs()
    commands = Commands(names_devices=len({tuning.run.device for tuning in tunings}) > 1)
    rankings = []
    for section in sections:
        rankings += rankings_of(section["workloads"], model_runs, parts.search_state, commands)
    rankings.sort(key=lambda ranking: max(run.started for run in ranking.workload.runs.values()), reverse=True)

    write_page(
        path,
        "page.html",
        model_runs=model_runs,
        rankings=rankings,
        sections=sections,
        cross_device_times=crossings,
        numbers=parts.numbers,
        parts=parts,
    )

    _write_csv_files(path.parent, parts)
    if models := [record for section in sections for record in section["model_records"]]:
        write_atomically(path.parent / "models.json", json.dumps(models, indent=2) + "\n", durable=False)
    if model_runs:
        records = [dataclasses.asdict(run) for run in model_runs]
        write_atomically(path.parent / "latency.json", json.dumps(records, indent=2) + "\n", durable=False)

    figure_cache.tidy()
    text_cache.tidy()


def draft_problem(store: Store, path: Path, tuning_id: int) -> None:
    """Put a tuning's figures, and every problem's text, where `write_report` will find them."""
    tunings = shown_tunings(store)
    figure_cache, text_cache = _caches_beside(path)
    parts = ProblemParts(tunings, text_cache, store.launch_shapes)
    for tuning in tunings:
        if tuning.id == tuning_id:
            _problem_images(parts, store, figure_cache, tuning)


def _caches_beside(path: Path) -> tuple[FigureCache, TextCache]:
    return FigureCache(path.parent / "figures"), TextCache(path.parent / ".cache")


def _problem_images(parts: ProblemParts, store: Store, figure_cache: FigureCache, tuning: Tuning) -> dict[str, str]:
    # matplotlib takes half a second to import, so that waits until there is something to draw.
    def draw() -> Any:
        from tuner.report.figures import problem_figures

        return problem_figures(tuning.loaded(), store.launch_shapes)

    if parts.outlines[parts.numbers[tuning.id]].configs < 2:
        return {}
    return figure_cache.images(tuning.label, [tuning.run.device, *tuning.key], [tuning], draw)


def _write_csv_files(folder: Path, parts: ProblemParts) -> None:
    def write(name: str, texts: Iterable[str]) -> None:
        write_atomically(folder / name, csv_bytes(texts), durable=False)

    def trial_lines() -> Iterator[str]:
        yield from csv_lines([TRIAL_COLUMNS])
        for number in parts.outlines:
            yield parts.texts(number).trial_lines

    summaries = [outline.summary.values() for outline in parts.outlines.values()]
    portability = portability_rows(parts.cross_device_times())
    write("summary.csv", csv_lines([SUMMARY_COLUMNS, *summaries]))
    write("trials.csv", trial_lines())
    write("portability.csv", csv_lines([portability.columns, *portability.rows]))


def shown_tunings(store: Store) -> list[Tuning]:
    """Return a store's problems as the report has them: each with all its nodes, and with a label of its own."""
    return _told_apart(with_all_nodes(store.latest_tunings()))


def _told_apart(tunings: Sequence[Tuning]) -> list[Tuning]:
    """Add the arguments' sizes to the labels of calls that differ in nothing else."""
    counts = Counter(key.question for key in {tuning.key for tuning in tunings})
    labelled = []
    for tuning in tunings:
        if counts[tuning.key.question] > 1 and tuning.key.arguments:
            label = f"{tuning.label} ({tuning.key.arguments})"
            tuning = dataclasses.replace(tuning, details={**tuning.details, "label": label})
        labelled.append(tuning)
    return labelled


def sections_of(tunings: Sequence[Tuning]) -> dict[tuple[str, str], list[tuple[int, Tuning]]]:
    """Group tunings by device and cache mode, each with its number."""
    sections: dict[tuple[str, str], list[tuple[int, Tuning]]] = {}
    for number, tuning in enumerate(tunings, 1):
        sections.setdefault((tuning.run.device, tuning.run.cache), []).append((number, tuning))
    return sections


def numbered_members(workload: Workload, numbered: Numbered) -> Numbered:
    """Return a workload's problems, each after its number."""
    numbers = {tuning.id: number for number, tuning in numbered}
    return [(numbers[member.id], member) for member in workload.members]


def _section(
    device: str,
    cache: str,
    numbered: Numbered,
    parts: ProblemParts,
    store: Store,
    figure_cache: FigureCache,
    text_cache: TextCache,
) -> dict[str, Any]:
    """Return what the templates show of one device and cache mode. A problem's figures wait for its card."""
    tunings = [tuning for _, tuning in numbered]

    def draw_roofline() -> Any:
        from tuner.report.overview_figures import roofline

        return {layout.name: roofline(numbered, layout) for layout in LAYOUTS}

    def stamp(model: Workload) -> list[str]:
        return [model.title, repr(model.widest_run), json.dumps(model.model), stamp_of(model.members)]

    def totals(model: Workload) -> Any:
        return text_cache.value(["model", stamp(model)], functools.partial(summary.model_totals, model))

    def record(model: Workload) -> Any:
        return text_cache.value(["model's sums", stamp(model)], functools.partial(summary.model_record, model))

    workloads = workloads_of(tunings)
    models = [workload for workload in workloads if workload.has_layers]
    roofline = roofline_of(numbered)
    roofline_images = {}
    if roofline:
        key = [device, cache, [number for number, _ in numbered]]
        roofline_images = figure_cache.images(device, key, tunings, draw_roofline)

    gains = [gain for number, _ in numbered if (gain := parts.outlines[number].summary["speed_up"])]
    readings = [reading for number, _ in numbered for reading in parts.outlines[number].readings]
    return {
        "device": device,
        "cache": cache,
        "runs": [tuning.run for tuning in tunings],
        "tunings": tunings,
        "gain": statistics.geometric_mean(gains) if gains else None,
        "heat": summary.describe_heat(readings),
        "problems": numbered,
        "figures": functools.partial(_problem_images, parts, store, figure_cache),
        "models": [(each.title, totals(each), layer_costs(numbered_members(each, numbered))) for each in models],
        "model_records": list(filter(None, map(record, models))),
        "workloads": workloads,
        "peaks": peaks_of(tunings),
        "only_measured": [number for number, _ in numbered if parts.outlines[number].summary["only_measured"]],
        "roofline": roofline,
        "roofline_images": roofline_images,
    }

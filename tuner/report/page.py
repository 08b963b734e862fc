"""The report: one page that needs no other file, with its figures and data beside it."""

import dataclasses
import functools
import json
import shlex
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from tuner.core import Config, Trial, describe_config
from tuner.core.plan import macro_text
from tuner.report import summary
from tuner.report.conclusions import conclusions
from tuner.report.figure_cache import FigureCache
from tuner.report.metrics import cross_device_times, finalists_of, share_of, speed_up_interval, winner_of
from tuner.report.overview_data import Numbered, layer_costs, roofline_of
from tuner.report.parameter_analysis import route_name
from tuner.report.rows import portability_rows, summary_rows, trial_rows
from tuner.store.database import Store
from tuner.store.records import Tuning
from tuner.support.files import write_atomically
from tuner.support.labels import entry_label
from tuner.support.spreadsheet import csv_bytes, csv_text
from tuner.support.units import format_bytes, format_ns, format_number

# How many failures the page shows of each status.
_MOST_EXAMPLES = 3


def write_report(store: Store, path: Path) -> None:
    """Write the page to `path`, with the folder of figures and the CSV files beside it."""
    tunings = _told_apart(store.latest_tunings())
    figure_cache = FigureCache(path.parent / "figures")

    sections = [_section(*key, numbered, store, figure_cache) for key, numbered in sections_of(tunings).items()]
    crossings = sorted(cross_device_times(tunings), key=lambda each: (each.status == "not measured", each.target.id))
    numbers = {tuning.id: number for number, tuning in enumerate(tunings, 1)}
    write_page(path, "page.html", sections=sections, cross_device_times=crossings, numbers=numbers)
    figure_cache.tidy()

    for name, rows_of in (("summary", summary_rows), ("trials", trial_rows), ("portability", portability_rows)):
        write_atomically(path.parent / f"{name}.csv", csv_bytes(csv_text(*rows_of(tunings))), durable=False)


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


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render one of templates/ into a file."""
    # A name can hold half of a surrogate pair, which no encoding can.
    write_atomically(path, _environment().get_template(template).render(**values).encode(errors="replace"))


def sections_of(tunings: Sequence[Tuning]) -> dict[tuple[str, str], list[tuple[int, Tuning]]]:
    """Group tunings by device and cache mode, each with its number."""
    sections: dict[tuple[str, str], list[tuple[int, Tuning]]] = {}
    for number, tuning in enumerate(tunings, 1):
        sections.setdefault((tuning.run.device, tuning.run.cache), []).append((number, tuning))
    return sections


def models_of(numbered: Numbered) -> dict[str, list[tuple[int, Tuning]]]:
    """Group the tunings that are layers by their model's name, without those that were replaced."""
    models: dict[str, list[tuple[int, Tuning]]] = {}
    for number, tuning in numbered:
        if tuning.details["nodes"]:
            models.setdefault(tuning.run.campaign, []).append((number, tuning))

    for name, layers in models.items():
        current = {each.id for each in summary.current_layers([tuning for _, tuning in layers])}
        models[name] = [(number, tuning) for number, tuning in layers if tuning.id in current]
    return models


def _section(device: str, cache: str, numbered: Numbered, store: Store, figure_cache: FigureCache) -> dict[str, Any]:
    """Return what the templates show of one device and cache mode, and draw its figures."""
    tunings = [tuning for _, tuning in numbered]

    # matplotlib takes half a second to import, so that waits until there is something to draw.
    def draw_roofline() -> Any:
        from tuner.report.overview_figures import roofline

        return {"roofline": roofline(numbered)}

    def draw_problem(tuning: Tuning) -> Any:
        from tuner.report.figures import problem_figures

        return problem_figures(tuning, store.launch_shapes)

    def figures(tuning: Tuning) -> dict[str, str]:
        if len(tuning.verdicts) < 2:
            return {}
        draw = functools.partial(draw_problem, tuning)
        return figure_cache.images(tuning.label, [device, *tuning.key], [tuning], draw)

    roofline = roofline_of(numbered)
    roofline_image = None
    if roofline:
        key = [device, cache, [number for number, _ in numbered]]
        roofline_image = figure_cache.images(device, key, tunings, draw_roofline)["roofline"]

    gains = [t.entry["default_ns"] / t.entry["median_ns"] for t in tunings if t.entry and t.entry["default_ns"]]
    return {
        "device": device,
        "cache": cache,
        "runs": [tuning.run for tuning in tunings],
        "tunings": tunings,
        "gain": statistics.geometric_mean(gains) if gains else None,
        "problems": [(number, tuning, figures(tuning)) for number, tuning in numbered],
        "models": [
            (summary.model_totals(each for _, each in layers), layer_costs(layers))
            for layers in models_of(numbered).values()
        ],
        "roofline": roofline,
        "roofline_image": roofline_image,
    }


def _define_options(config: Config) -> Mapping[str, str]:
    """Return a config as a compiler's options, quoted for a shell. Each stage of a pipeline has its own."""
    stages: dict[str, list[str]] = {}
    for full_name, value in config.items():
        stage, _, name = full_name.rpartition(".")
        stages.setdefault(stage, []).append(f"-D{name}={macro_text(value)}")

    is_pipeline = bool(stages.keys() - {""})
    shared = stages.pop("", []) if is_pipeline else []
    return {stage: shlex.join([*shared, *options]) for stage, options in stages.items()}


def _examples(trials: Sequence[Trial]) -> list[Trial]:
    """Return the first few trials whose messages differ."""
    firsts: dict[str, Trial] = {}
    for trial in trials:
        firsts.setdefault(trial.outcome.evidence.get("message", ""), trial)
    return list(firsts.values())[:_MOST_EXAMPLES]


@functools.cache
def _environment() -> jinja2.Environment:
    """Return the templates' environment, with the functions that they call as filters."""
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(
        bytes=format_bytes,
        conclusions=conclusions,
        config=describe_config,
        define_options=_define_options,
        entry_label=entry_label,
        examples=_examples,
        finalists=finalists_of,
        heat=summary.heat_note,
        json=json.dumps,
        number=format_number,
        objective=summary.objective_note,
        rate=summary.rate,
        retry=summary.retry_command,
        route=lambda tuning: route_name(winner) if (winner := winner_of(tuning)) else "",
        share=share_of,
        speed_up_interval=speed_up_interval,
        stages=summary.stages_note,
        time=format_ns,
        weak=summary.weak_check_note,
    )
    return environment

"""The report: one page that needs no other file, with its figures and data beside it."""

import functools
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from tuner.core import Trial, describe_config
from tuner.report.figure_cache import FigureCache
from tuner.report.figures import problem_figures
from tuner.report.frames import portability_frame, summary_frame, trials_frame
from tuner.report.metrics import cross_device_times, share_of, speed_up_interval, winner_of
from tuner.report.overviews import Numbered, costliest_layers, roofline
from tuner.report.parameter_analysis import route_name
from tuner.report.summary import current_layers, model_totals, rate, retry_command, stages_note, weak_check_note
from tuner.store.database import Store
from tuner.store.records import Tuning
from tuner.support.files import write_atomically
from tuner.support.spreadsheet import csv_bytes, csv_text
from tuner.support.units import format_ns, format_number

_EXAMPLES = 3


def write_report(store: Store, path: Path) -> None:
    tunings, figure_cache = store.latest_tunings(), FigureCache(path.parent / "figures")
    sections = [_section(*key, numbered, store, figure_cache) for key, numbered in sections_of(tunings).items()]
    crossings = sorted(cross_device_times(tunings), key=lambda each: (each.status == "not measured", each.target.id))
    numbers = {tuning.id: number for number, tuning in enumerate(tunings, 1)}
    page = _template().render(sections=sections, cross_device_times=crossings, numbers=numbers)
    # A name can hold half of a surrogate pair, which no encoding can.
    write_atomically(path, page.encode(errors="replace"))
    figure_cache.tidy()
    frames = summary_frame(tunings).reset_index(), trials_frame(tunings), portability_frame(tunings)
    for name, frame in zip(("summary", "trials", "portability"), frames, strict=True):
        text = csv_text(list(frame.columns), frame.astype(object).itertuples(index=False, name=None))
        write_atomically(path.parent / f"{name}.csv", csv_bytes(text), durable=False)


def sections_of(tunings: Sequence[Tuning]) -> dict[tuple[str, str], list[tuple[int, Tuning]]]:
    """Group tunings by device and cache mode, each with its number."""
    sections: dict[tuple[str, str], list[tuple[int, Tuning]]] = {}
    for number, tuning in enumerate(tunings, 1):
        sections.setdefault((tuning.run.device, tuning.run.cache), []).append((number, tuning))
    return sections


def models_of(numbered: Numbered) -> dict[str, list[tuple[int, Tuning]]]:
    models: dict[str, list[tuple[int, Tuning]]] = {}
    for number, tuning in numbered:
        if tuning.details["nodes"]:
            models.setdefault(tuning.run.campaign, []).append((number, tuning))
    kept = {each.id for layers in models.values() for each in current_layers([tuning for _, tuning in layers])}
    return {name: [pair for pair in layers if pair[1].id in kept] for name, layers in models.items()}


def _section(device: str, cache: str, numbered: Numbered, store: Store, figure_cache: FigureCache) -> dict[str, Any]:
    tunings = [tuning for _, tuning in numbered]

    def overview(title: str, name: str, draw: Any, own: Numbered) -> str | None:
        key = [device, cache, title, [number for number, _ in own]]
        return figure_cache.images(title, key, [each for _, each in own], lambda: {name: draw(own)}).get(name)

    def figures(tuning: Tuning) -> dict[str, str]:
        key = [device, cache, tuning.problem]
        return figure_cache.images(tuning.label, key, [tuning], lambda: problem_figures(tuning, store.launch_shapes))

    gains = [t.entry["default_ns"] / t.entry["median_ns"] for t in tunings if t.entry and t.entry["default_ns"]]
    return {
        **{"device": device, "cache": cache, "runs": [tuning.run for tuning in tunings], "tunings": tunings},
        "gain": statistics.geometric_mean(gains) if gains else None,
        "problems": [(number, tuning, figures(tuning)) for number, tuning in numbered],
        "models": [
            (model_totals(each for _, each in layers), overview(model, "layers", costliest_layers, layers))
            for model, layers in models_of(numbered).items()
        ],
        "roofline": overview(device, "roofline", roofline, numbered),
    }


def _examples(trials: Sequence[Trial]) -> list[Trial]:
    """Return the first few trials whose messages differ."""
    firsts: dict[str, Trial] = {}
    for trial in trials:
        firsts.setdefault(trial.outcome.evidence.get("message", ""), trial)
    return list(firsts.values())[:_EXAMPLES]


@functools.cache
def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(
        config=describe_config,
        examples=_examples,
        number=format_number,
        rate=rate,
        retry=retry_command,
        route=lambda tuning: route_name(winner) if (winner := winner_of(tuning)) else "",
        share=share_of,
        speed_up_interval=speed_up_interval,
        stages=stages_note,
        time=format_ns,
        weak=weak_check_note,
    )
    return environment.get_template("page.html")

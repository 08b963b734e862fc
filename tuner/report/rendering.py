"""Filling in the templates, and the functions that they call as filters."""

import functools
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from tuner.core import Config, Trial, describe_config
from tuner.core.plan import macro_text
from tuner.core.ranges import describe_sizes
from tuner.report import latency, range_findings, range_summary, summary
from tuner.report.metrics import finalists_of, share_of, winner_of
from tuner.report.parameter_analysis import route_name
from tuner.store.ranged_entries import describe_bounds
from tuner.support.files import write_atomically
from tuner.support.labels import entry_label
from tuner.support.plurals import counted
from tuner.support.units import format_bytes, format_ns, format_number, format_percent

# How many failures the page shows of each status.
_MOST_EXAMPLES = 3


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render one of templates/ into a file, a piece at a time."""
    pieces = _environment().get_template(template).generate(**values)
    # A name can hold half of a surrogate pair, which no encoding can.
    write_atomically(path, (piece.encode(errors="replace") for piece in pieces))


def render(template: str, **values: Any) -> str:
    """Return one of templates/ as HTML."""
    return _environment().get_template(template).render(**values)


def compile_templates() -> None:
    """Compile every template, which otherwise happens at its first use."""
    for name in _environment().list_templates(extensions=["html"]):
        _environment().get_template(name)


def _define_options(config: Config) -> Mapping[str, str]:
    """Return a config as a compiler's options, quoted for a shell. Each stage of a pipeline has its own."""
    stages: dict[str, list[str]] = {}
    for full_name, value in config.items():
        stage, _, name = full_name.rpartition(".")
        stages.setdefault(stage, []).append(f"-D{name}={macro_text(value)}")

    is_pipeline = bool(stages.keys() - {""})
    shared = stages.pop("", []) if is_pipeline else []
    return {stage: shlex.join([*shared, *options]) for stage, options in stages.items()}


def _node_names(nodes: Sequence[str], entry: Mapping[str, Any] | None) -> list[str]:
    """Return a problem's nodes, and then those that were fused into them."""
    fused = (entry or {}).get("fused", {})
    return [*nodes, *(name for names in fused.values() for name in names)]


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
        bounds=describe_bounds,
        bytes=format_bytes,
        counted=counted,
        config=describe_config,
        count_of_configs=range_summary.count_of_configs,
        define_options=_define_options,
        entry_label=entry_label,
        examination=summary.examination_note,
        examples=_examples,
        finalists=finalists_of,
        gaps=range_summary.gaps_note,
        interval=latency.interval_text,
        json=json.dumps,
        longest_ns=latency.longest_ns,
        model_title=latency.title,
        node_names=_node_names,
        number=format_number,
        objective=summary.objective_note,
        percent=format_percent,
        pieces_by_config=range_findings.pieces_by_config,
        rate=summary.rate,
        retry=summary.retry_command,
        route=lambda tuning: route_name(winner) if (winner := winner_of(tuning)) else "",
        share=share_of,
        shares_by_kind=latency.shares_by_kind,
        shares_by_step=latency.shares_by_step,
        sizes=describe_sizes,
        slowest_piece=range_findings.slowest_piece,
        speed_up=latency.speed_up_text,
        stages=summary.stages_note,
        time=format_ns,
        weak=summary.weak_check_note,
    )
    return environment

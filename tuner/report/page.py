"""The report: one page that needs no other file."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import jinja2

from tuner.files import write_atomically
from tuner.report.figures import convergence
from tuner.report.summary import HEADINGS, model_totals, retry_command, stages_note, summary_row, weak_check_note
from tuner.space import describe_config
from tuner.store.records import Tuning
from tuner.units import format_ns


def write_report(tunings: Sequence[Tuning], path: Path) -> None:
    sections: dict[tuple[str, str], list[tuple[int, Tuning]]] = {}
    for number, tuning in enumerate(tunings, 1):
        sections.setdefault((tuning.run.device, tuning.run.cache), []).append((number, tuning))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(
        row=summary_row,
        config=describe_config,
        time=format_ns,
        retry=retry_command,
        plot=_convergence_image,
        weak=weak_check_note,
        stages=stages_note,
        totals=model_totals,
    )
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    write_atomically(path, template.render(sections=sections, headings=HEADINGS))


def _convergence_image(tuning: Tuning) -> str:
    image = io.BytesIO()
    convergence(tuning).savefig(image, format="png", dpi=110, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"

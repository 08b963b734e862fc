"""A process that works on a run's report while that run goes on. `fleet/report_helpers.py` starts it.

It reads a task from each line of its standard input, and answers with a line once that is done. An error ends it.
"""

import sys
from pathlib import Path

from tuner.report.canvas import chart
from tuner.report.page import draft_problem, write_report
from tuner.report.rendering import compile_templates
from tuner.store.database import Store


def main(database: str, report: str) -> None:
    """Serve tasks until the input closes. Each is "page", or the id of a finished tuning."""
    import tuner.report.figures
    import tuner.report.overview_figures  # noqa: F401 - loaded while there is time

    compile_templates()
    figure, _ = chart("A first figure loads the fonts")
    figure._repr_svg_()

    for line in sys.stdin:
        with Store(Path(database), check=False) as store:
            if line.strip() == "page":
                write_report(store, Path(report))
            else:
                draft_problem(store, Path(report), int(line))
        print("done", flush=True)

"""A report's tables and figures, from Python."""

import operator
import os
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from tuner.errors import InputError
from tuner.report.figures import problem_figures
from tuner.report.frames import loans_frame, summary_frame, trials_frame
from tuner.report.landscape import importance
from tuner.report.overviews import costliest_layers, roofline
from tuner.report.page import models_of, sections_of
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.records import Tuning


class Report:
    """What the page shows, of the trials that `dir` holds now. A problem is named by its number in `summary`."""

    def __init__(self, dir: str | os.PathLike[str] = ".") -> None:
        self._database = Folder(Path(dir).absolute()).database
        with Store(self._database) as store:
            self._tunings = store.latest_tunings()

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each device, problem and cache mode: its winner, speed-up and share of the ceiling."""
        return summary_frame(self._tunings)

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each config of each of those."""
        return trials_frame(self._tunings)

    @property
    def portability(self) -> pd.DataFrame:
        """A row for each problem, device and other device: the time with the other's winner, over that with its own."""
        return loans_frame(self._tunings)

    def importance(self, number: int) -> "pd.Series[float]":
        """Each parameter's part of the variation in time, in the winner's algorithm."""
        return importance(self._tuning(number))

    def figures(self, number: int) -> dict[str, Figure]:
        """Those of convergence, spread, algorithms, parameters and local-sizes that there are enough trials for."""
        with Store(self._database) as store:
            return dict(problem_figures(self._tuning(number), store.launch_shapes))

    def overviews(self) -> dict[str, Figure]:
        """Each device's roofline and each model's costliest layers, by title."""
        figures = {}
        for (device, cache), numbered in sections_of(self._tunings).items():
            figures[f"roofline: {device}, {cache}"] = roofline(numbered)
            for model, layers in models_of(numbered).items():
                figures[f"{model}: {device}, {cache}"] = costliest_layers(layers)
        return {title: figure for title, figure in figures.items() if figure}

    def _tuning(self, number: int) -> Tuning:
        if not hasattr(number, "__index__") or not 1 <= operator.index(number) <= len(self._tunings):
            raise InputError(
                f"there is no problem {number!r}; give a number of the summary's index, from 1 to {len(self._tunings)}"
            )
        return self._tunings[number - 1]

"""A report's tables and figures, from Python."""

import operator
import os
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from tuner.errors import InputError
from tuner.report.conclusions import conclusions
from tuner.report.figures import problem_figures
from tuner.report.frames import portability_frame, summary_frame, trials_frame
from tuner.report.overviews import costliest_layers, roofline
from tuner.report.page import models_of, sections_of
from tuner.report.parameter_analysis import importance
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.records import Tuning


class Report:
    """A report has what the page shows, of the trials that `dir` holds now. A problem is named by its number in
    `summary`.
    """

    def __init__(self, dir: str | os.PathLike[str] = ".") -> None:
        self._database = Folder(Path(dir).absolute()).database
        with Store(self._database) as store:
            self._tunings = store.latest_tunings()

    @property
    def summary(self) -> pd.DataFrame:
        """Return a row for each device, problem and cache mode: its winner, speed-up and share of the ceiling."""
        return summary_frame(self._tunings)

    @property
    def trials(self) -> pd.DataFrame:
        """Return a row for each config of each problem in the summary."""
        return trials_frame(self._tunings)

    @property
    def portability(self) -> pd.DataFrame:
        """Return a row for each problem, device and other device: the time with the other's winner, over that with its
        own.
        """
        return portability_frame(self._tunings)

    def importance(self, number: int) -> "pd.Series[float]":
        """Return each parameter's part of the variation in time, in the winner's algorithm."""
        return pd.Series(importance(self._tuning(number)), dtype=float, name="importance")

    def conclusions(self, number: int) -> list[str]:
        """Return the sentences that the page has on a problem."""
        return conclusions(self._tuning(number))

    def figures(self, number: int) -> dict[str, Figure]:
        """Return the figures that there are enough trials for: convergence, spread, algorithms, parameters,
        local-sizes.
        """
        with Store(self._database) as store:
            return dict(problem_figures(self._tuning(number), store.launch_shapes))

    def overviews(self) -> dict[str, Figure]:
        """Return each device's roofline and each model's costliest layers, by title."""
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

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
from tuner.report.overview_figures import costliest_layers, roofline
from tuner.report.page import numbered_members, sections_of, shown_tunings
from tuner.report.parameter_analysis import importance
from tuner.report.workloads import workloads_of
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.records import Tuning


class Report:
    """The tables, sentences and figures of the report's page, as Python objects.

    It shows the trials that were stored when it was made, and needs no device. A problem is named by its number, which
    is the index of `summary` and starts at 1.

    Args:
        dir: The folder that holds `results/`, as given to `tune` or `tuner run`.

    Example:
        report = tuner.Report(".")
        print(report.summary[["problem", "kernel", "speed_up"]])
        report.figures(1)["convergence"].savefig("convergence.png")
    """

    def __init__(self, dir: str | os.PathLike[str] = ".") -> None:
        self._database = Folder(Path(dir).absolute()).database
        with Store(self._database) as store:
            self._tunings = [tuning.loaded() for tuning in shown_tunings(store)]

    @property
    def summary(self) -> pd.DataFrame:
        """A DataFrame with a row for each device, problem and cache mode, as in summary.csv.

        Its index is the problem's number. Among its columns are the winner's `kernel` and `config`, its `median_ns`
        with the interval from `low_ns` to `high_ns`, its `speed_up` over the default, and its `share` of the `ceiling`.
        A ranged problem has no times, and its `config` lists its pieces.

        Example:
            report.summary.sort_values("speed_up")
        """
        return summary_frame(self._tunings)

    @property
    def trials(self) -> pd.DataFrame:
        """A DataFrame with a row for each config of each problem, as in trials.csv.

        `number` is the problem's in `summary`, and `config` is JSON. `median_ns` is NaN unless `status` is "ok".
        A ranged problem has a row for each size that a config ran at, which `sizes` gives as JSON.

        Example:
            report.trials.query("number == 1 and status != 'ok'")
        """
        return trials_frame(self._tunings)

    @property
    def portability(self) -> pd.DataFrame:
        """A DataFrame of what each device loses by running another's winner, as in portability.csv.

        `ratio` is the time on `device` with the config that won on `winner_of`, over the time with its own winner.
        It is NaN where `status` is not "ok". With one device there are no rows.

        Example:
            report.portability.groupby(["device", "winner_of"])["ratio"].max()
        """
        return portability_frame(self._tunings)

    def importance(self, number: int) -> "pd.Series[float]":
        """Return each parameter's part of the variation in time, in the winner's algorithm.

        Args:
            number: The problem's number in `summary`.

        Returns:
            A Series by parameter name, the largest part first. It is empty for a range, and where too few configs
            worked.

        Raises:
            InputError: There is no such problem.

        Example:
            report.importance(1).head(3)
        """
        return pd.Series(importance(self._tuning(number)), dtype=float, name="importance")

    def conclusions(self, number: int) -> list[str]:
        """Return the page's sentences on a problem: why its winner won, what bounds it, and whether to search on.

        Args:
            number: The problem's number in `summary`.

        Returns:
            A list of sentences, which is empty where there is no winner.

        Raises:
            InputError: There is no such problem.

        Example:
            print(" ".join(report.conclusions(1)))
        """
        with Store(self._database, check=False) as store:
            return conclusions(self._tuning(number), store.launch_shapes)

    def figures(self, number: int) -> dict[str, Figure]:
        """Draw a problem's figures.

        Args:
            number: The problem's number in `summary`.

        Returns:
            Matplotlib figures by name: those of "objective", "convergence", "spread", "algorithms", "parameters" and
            "local-sizes" that there are enough trials for. A ranged problem has "time-by-size", "loss-by-size" and
            "loss-by-count", with "map" for two ranges and "map-1" and on for three. A notebook shows them as they are.

        Raises:
            InputError: There is no such problem.

        Example:
            report.figures(1)["convergence"].savefig("convergence.png", dpi=200)
        """
        with Store(self._database, check=False) as store:
            return dict(problem_figures(self._tuning(number), store.launch_shapes))

    def overviews(self) -> dict[str, Figure]:
        """Draw each device's roofline, and each model's costliest layers.

        Returns:
            Matplotlib figures by title, such as "roofline: DEVICE, warm" and "MODEL: DEVICE, warm".

        Example:
            for number, figure in enumerate(report.overviews().values()):
                figure.savefig(f"overview-{number}.png")
        """
        figures = {}
        for (device, cache), numbered in sections_of(self._tunings).items():
            figures[f"roofline: {device}, {cache}"] = roofline(numbered)
            for model in workloads_of(tuning for _, tuning in numbered):
                if model.has_layers:
                    figures[f"{model.title}: {device}, {cache}"] = costliest_layers(numbered_members(model, numbered))
        return {title: figure for title, figure in figures.items() if figure}

    def _tuning(self, number: int) -> Tuning:
        if not hasattr(number, "__index__") or not 1 <= operator.index(number) <= len(self._tunings):
            raise InputError(
                f"there is no problem {number!r}; give a number of the summary's index, from 1 to {len(self._tunings)}"
            )
        return self._tunings[number - 1]

"""Progress as Kernel Tuner prints it: a line for each config."""

from collections.abc import Mapping
from typing import Any

from tuner.compat.kernel_tuner.results import NS_PER_MS, ResultMaker
from tuner.tuning.progress import Progress


class Printer(Progress):
    """Progress on standard output. Configs that fail are shown only under `verbose`, and nothing under `quiet`."""

    def __init__(self, maker: ResultMaker, quiet: bool, verbose: bool) -> None:
        self._maker = maker
        self._quiet = quiet
        self._verbose = verbose

    def start(self, device: str) -> None:
        self._print(f"Using: {device}")

    def trial(self, row: Mapping[str, Any]) -> None:
        config = self._maker.config_of(row)
        if row["status"] == "ok":
            self._print(self._line({**row, **config, "time": row["median_ns"] / NS_PER_MS}))
        elif self._verbose:
            self._print(f"skipping {self._line(config)}: {row['status']}: {row['evidence']}")

    def conclude(self, best: Any) -> None:
        """Print the winner's result, or each one of a front."""
        if not best:
            self._print("no results to report")
            return
        self._print("best performing configuration:")
        for result in best if isinstance(best, list) else [best]:
            self._print(self._line(result))

    def _line(self, result: Mapping[str, Any]) -> str:
        names = dict.fromkeys([*self._maker.names, "time", *self._maker.metrics])
        return ", ".join(_assignment(name, result[name]) for name in names if name in result)

    def _print(self, line: str) -> None:
        if not self._quiet:
            print(line)


def _assignment(name: str, value: Any) -> str:
    text = f"{value:.3f}" if isinstance(value, float) else value
    unit = "ms" if name == "time" else ""
    return f"{name}={text}{unit}"

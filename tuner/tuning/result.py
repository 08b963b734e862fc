"""What tuning one problem gives a Python caller."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.errors import NoWorkingConfig
from tuner.lookup import Table
from tuner.report.range_summary import gaps_note
from tuner.report.summary import ONLY_MEASURED, examination_note, explain_failure, summary_row, weak_check_note
from tuner.store.folder import Folder
from tuner.store.model_runs import ModelRun
from tuner.store.ranged_entries import is_ranged
from tuner.store.records import Tuning
from tuner.store.tables import load_table
from tuner.support.plurals import counted

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class Winner:
    """A config whose time was confirmed side by side with its rivals. `Result.best` gives it.

    Attributes:
        kernel: The name of the winning kernel.
        config: Each parameter's value.
        median_ns: Its median time in the confirmation, in nanoseconds.
        interval_ns: The two ends of that median's 95% confidence interval.
        default_ns: The default config's time in the same rounds, or None where the default failed.
        error: How far its outputs were from the expected values.
        check: What its outputs were compared with: "reference", "function", or "baseline", which is the weaker one.
        measurements: The metrics and the observers' readings, by name.
        unexamined: The kinds of fault that Oclgrind did not look for in a kernel of your own, with the reason; or "".
        weak_check: Under `recorded=True`, the kinds of wrong kernel that the recorded data cannot show; or "".
        program_faults: Under `recorded=True`, the faults that it shares with the program's own launch; or "".
        bounds: In a range, the least and the greatest size of each ranged field that it serves; else nothing.
        sizes: In a range, the sizes within those at which it was timed.

    Example:
        best = result.best
        print(best.config, best.median_ns / 1e6, "ms")
    """

    kernel: str
    config: dict[str, Any]
    median_ns: int
    interval_ns: tuple[int, int]
    default_ns: int | None
    error: float
    check: str
    measurements: dict[str, float] = field(default_factory=dict)
    unexamined: str = ""
    weak_check: str = ""
    program_faults: str = ""
    bounds: dict[str, tuple[int, int]] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)


class Result:
    """What became of one problem on one device. `tuner.tune` and `tuner.tune_kernel` make it.

    Its `repr` is a summary of one line: the time, the speed-up, and the counts of trials and failures.

    Args:
        tuning: The problem's record in the store.
        folder: The folder that holds results/ and reports/.
        table_path: The file of the device's table.
        model_run: The check and the timing of the whole model that it is a step of, if any.

    Example:
        print(result.best.config, result.best.median_ns)
        result.trials.sort_values("median_ns").head()
        result.table.entries
    """

    def __init__(self, tuning: Tuning, folder: Folder, table_path: Path, model_run: ModelRun | None = None) -> None:
        self._model_run = model_run
        self._tuning = tuning
        self._folder = folder
        self._table_path = table_path.absolute()

    @property
    def problem(self) -> dict[str, Any]:
        """The problem: its operation's name under "op", and the value of each field."""
        return dict(self._tuning.problem)

    @property
    def device(self) -> str:
        """The device's model, with its platform in brackets."""
        return self._tuning.run.device

    @property
    def best(self) -> Winner:
        """The winner, with its config and its confirmed time. Of a range, it is that of the largest sizes.

        Raises:
            NoWorkingConfig: No config passed. The message gives the causes.
        """
        return self.pieces[-1]

    @property
    def pieces(self) -> list[Winner]:
        """The winner of each piece of a range, from the smallest sizes up. A problem of one size has one.

        Raises:
            NoWorkingConfig: No config passed. The message gives the causes.

        Example:
            for piece in result.pieces:
                print(piece.bounds, piece.config)
        """
        entry = self._tuning.entry
        if entry is None:
            raise NoWorkingConfig(explain_failure(self._tuning, self._folder.root))
        return [_winner_of({**entry, **piece}) for piece in entry.get("pieces", [entry])]

    @property
    def trials(self) -> "pd.DataFrame":
        """A pandas DataFrame with a row for each config that was measured, failures and resumed ones included.

        A row has the config's parameters, its status, median_ns, error, evidence, check, kernel and trial id, and its
        measurements. A range has a row for each size that a config ran at, with a column for each ranged field.

        Example:
            result.trials.query("status != 'ok'")[["status", "evidence"]]
        """
        from tuner.report.frames import configs_frame

        return configs_frame(self._tuning)

    @property
    def front(self) -> "pd.DataFrame":
        """The Pareto front: the rows of `trials` that no other beats in one objective without losing in another."""
        from tuner.report.frames import front_frame

        return front_frame(self._tuning)

    @property
    def table(self) -> Table:
        """The device's table, read from disk at each use. It also holds the winners of other problems.

        Raises:
            NoWorkingConfig: There is no table, since no config passed.
        """
        if not self._table_path.exists():
            self.best  # noqa: B018 - with no table nothing worked, and this says why
        return load_table(self._table_path).knowing(self._tuning.details.get("model"))

    @property
    def whole_model(self) -> ModelRun | None:
        """After `tune(..., whole=True)`, the whole model's latencies on this device, and its steps' times; else None.

        Example:
            run = result.whole_model
            print(run.default.median_ns, run.tuned.median_ns, run.tuned.interval_ns)
        """
        return self._model_run

    def __repr__(self) -> str:
        label, _, default, tuned, speed_up, _, trials, failures = summary_row(self._tuning)
        times = (
            [f"{label}: {default}", tuned] if tuned == ONLY_MEASURED else [f"{label}: {tuned}", f"speed-up {speed_up}"]
        )
        parts = [*times, counted(int(trials), "trial"), f"failures: {failures}"]

        notes = [weak_check_note(self._tuning.details["check"])]
        entry = self._tuning.entry
        if entry and is_ranged(entry):
            notes.append(gaps_note(entry))
        records = entry.get("pieces", [entry]) if entry else []
        doubtful = [record for record in records if record.keys() & {"unexamined", "weak_check", "program_faults"}]
        notes += dict.fromkeys(map(examination_note, doubtful))
        return f"<Result {', '.join(filter(None, [*parts, *notes]))}>"


def _winner_of(record: Mapping[str, Any]) -> Winner:
    return Winner(
        kernel=record["kernel"],
        config=dict(record["config"]),
        median_ns=record["median_ns"],
        interval_ns=tuple(record["interval_ns"]),
        default_ns=record["default_ns"],
        error=record["error"],
        check=record["check"],
        measurements=dict(record.get("measurements", {})),
        unexamined=record.get("unexamined", ""),
        weak_check=record.get("weak_check", ""),
        program_faults=record.get("program_faults", ""),
        bounds={name: (low, high) for name, (low, high) in record.get("bounds", {}).items()},
        sizes=dict(record.get("sizes", {})),
    )

"""Each problem's part of the report: all that needs its trials, which are read only where they have changed."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tuner.report.conclusions import conclusions
from tuner.report.metrics import CrossDeviceTime, cross_device_time, device_pairs
from tuner.report.parameter_analysis import LaunchReader
from tuner.report.rendering import render
from tuner.report.rows import summary_of, trial_rows_of
from tuner.report.search_state import SearchState, search_state
from tuner.report.summary import extreme_readings
from tuner.report.text_cache import TextCache, stamp_of
from tuner.store.records import Tuning
from tuner.support.spreadsheet import csv_lines


class Outline(NamedTuple):
    """What the overviews need from a problem's trials.

    Attributes:
        summary: Its row of summary.csv, by column.
        search: Its `SearchState`, as a list.
        configs: How many configs have a verdict.
        readings: The extremes of its temperature and drift.
        crossings: The status and the ratio of each other device's winner, by that tuning's id as text.
    """

    summary: dict[str, Any]
    search: Sequence[Any]
    configs: int
    readings: list[dict[str, float]]
    crossings: dict[str, tuple[str, float | None]]


class Texts(NamedTuple):
    """The bulk of a problem's part: the HTML above its figures and below them, and its lines of trials.csv."""

    findings: str
    failures: str
    trial_lines: str


class ProblemParts:
    """The parts of a report's problems, by their numbers. The `outlines` are in memory, and the texts on disk."""

    def __init__(self, tunings: Sequence[Tuning], cache: TextCache, read_launches: LaunchReader) -> None:
        self._read_launches = read_launches
        self._tunings = tunings
        self._cache = cache
        self.numbers = {tuning.id: number for number, tuning in enumerate(tunings, 1)}

        self._origins = defaultdict(list)
        for target, origin in device_pairs(tunings):
            self._origins[target.id].append(origin)

        # A part depends on the problem's other tunings too: on their winners, and on metrics that they work out anew.
        by_problem = defaultdict(list)
        for tuning in tunings:
            by_problem[tuning.key.problem].append(tuning)
        self._stamps = {problem: stamp_of(alike) for problem, alike in by_problem.items()}

        self.outlines = {number: Outline(*self._part(number)["outline"]) for number in self.numbers.values()}

    def texts(self, number: int) -> Texts:
        return Texts(*self._part(number)["texts"])

    def search_state(self, tuning: Tuning) -> SearchState:
        return SearchState(*self.outlines[self.numbers[tuning.id]].search)

    def cross_device_times(self) -> Iterator[CrossDeviceTime]:
        for target, origin in device_pairs(self._tunings):
            outline = self.outlines[self.numbers[target.id]]
            yield CrossDeviceTime(target, origin, *outline.crossings[str(origin.id)])

    def _part(self, number: int) -> Any:
        tuning = self._tunings[number - 1]
        key = [number, tuning.id, self._stamps[tuning.key.problem]]
        return self._cache.value(key, functools.partial(self._make_part, number))

    def _make_part(self, number: int) -> dict[str, Outline | Texts]:
        tuning = self._tunings[number - 1].loaded()
        times = [cross_device_time(tuning, origin) for origin in self._origins[tuning.id]]
        outline = Outline(
            summary=summary_of(number, tuning),
            search=search_state(tuning),
            configs=len(tuning.verdicts),
            readings=extreme_readings(tuning),
            crossings={str(each.origin.id): (each.status, each.ratio) for each in times},
        )
        texts = Texts(
            findings=render(
                "problem_findings.html", tuning=tuning, conclusions=conclusions(tuning, self._read_launches)
            ),
            failures=render("problem_failures.html", tuning=tuning),
            trial_lines="".join(csv_lines(trial_rows_of(number, tuning))),
        )
        return {"outline": outline, "texts": texts}

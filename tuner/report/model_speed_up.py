"""A model's speed-up: the summed time of its layers, by default and with their winners, and how sure that is."""

from collections.abc import Sequence
from typing import NamedTuple

from tuner.report.metrics import default_interval_ns, is_only_measured, speed_up_interval
from tuner.store.records import Tuning

# A problem is named where it makes more than this part of a model's gain.
_MOST_OF_THE_GAIN = 0.5


class MainGain(NamedTuple):
    """The problem that makes most of a model's gain: its `part` of that, and its own speed-up's interval."""

    label: str
    part: float
    interval: tuple[float, float] | None


class ModelSpeedUp(NamedTuple):
    """The sums over those of a model's layers that have both a default's time and a winner's.

    Attributes:
        layers: How many there are.
        only_measured: How many of them ran nothing but their default.
        default_ns: Their time by default.
        best_ns: Their time with their winners.
        interval: The least and the most speed-up that the problems' own intervals allow together.
        main_gain: The one problem among several that makes most of the gain, if there is one.
    """

    layers: int
    only_measured: int
    default_ns: int
    best_ns: int
    interval: tuple[float, float]
    main_gain: MainGain | None

    @property
    def speed_up(self) -> float:
        return self.default_ns / self.best_ns


class _Times(NamedTuple):
    """One problem's times, each multiplied by its count of layers. A pair is the ends of an interval."""

    tuning: Tuning
    layers: int
    default_ns: int
    best_ns: int
    default_ends_ns: tuple[float, float]
    best_ends_ns: tuple[float, float]


def model_speed_up(tunings: Sequence[Tuning]) -> ModelSpeedUp | None:
    """Return the sums over a model's problems, or None where none has both times."""
    problems = [_times(each) for each in tunings if each.single_entry and each.single_entry["default_ns"]]
    if not problems:
        return None

    least = sum(each.default_ends_ns[0] for each in problems) / sum(each.best_ends_ns[1] for each in problems)
    most = sum(each.default_ends_ns[1] for each in problems) / max(1, sum(each.best_ends_ns[0] for each in problems))
    return ModelSpeedUp(
        layers=sum(each.layers for each in problems),
        only_measured=sum(each.layers for each in problems if is_only_measured(each.tuning)),
        default_ns=sum(each.default_ns for each in problems),
        best_ns=sum(each.best_ns for each in problems),
        interval=(least, most),
        main_gain=_main_gain(problems),
    )


def _times(tuning: Tuning) -> _Times:
    assert tuning.entry
    count = len(tuning.details["nodes"])
    default_ns = count * tuning.entry["default_ns"]
    best_ns = count * tuning.entry["median_ns"]

    # Where the default won, the two times are one measurement, and its noise is no gain or loss.
    if speed_up_interval(tuning) == (1, 1):
        return _Times(tuning, count, default_ns, best_ns, (default_ns, default_ns), (best_ns, best_ns))

    default_low, default_high = default_interval_ns(tuning) or (tuning.entry["default_ns"], tuning.entry["default_ns"])
    best_low, best_high = tuning.entry["interval_ns"]
    default_ends_ns = (count * default_low, count * default_high)
    return _Times(tuning, count, default_ns, best_ns, default_ends_ns, (count * best_low, count * best_high))


def _main_gain(problems: Sequence[_Times]) -> MainGain | None:
    gains_ns = [max(0, each.default_ns - each.best_ns) for each in problems]
    greatest_ns = max(gains_ns)
    if len(problems) == 1 or greatest_ns <= _MOST_OF_THE_GAIN * sum(gains_ns):
        return None
    tuning = problems[gains_ns.index(greatest_ns)].tuning
    return MainGain(tuning.label, greatest_ns / sum(gains_ns), speed_up_interval(tuning))

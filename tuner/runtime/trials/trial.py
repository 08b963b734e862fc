"""What a trial is asked to do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tuner.checking.case import Case
from tuner.core import Plan
from tuner.runtime.protocol.fillers import Filler
from tuner.runtime.protocol.sampling import Sampling

Repeat = Callable[[float], tuple[int, float]]
"""A function that launches a config back to back for at least some seconds, and returns the count and the seconds."""
Observe = Callable[[Repeat], Mapping[str, float]]
"""A function that takes further measurements, such as energy, while it has a config repeated."""


@dataclass(frozen=True)
class TrialRequest:
    """The arguments of `Runner.run`. Without `takes_binaries`, the worker builds from source, and not the builders."""

    plan: Plan
    case: Case
    sampling: Sampling | None
    observe: Observe | None
    filler: Filler | None
    takes_binaries: bool = True

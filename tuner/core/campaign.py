"""A campaign: problems, and the settings under which they are tuned."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator

from tuner.core import Candidate, Config, Outcome
from tuner.core.fields import Size, validate
from tuner.core.invocation import Invocation
from tuner.core.objective import TIME, Objective, objectives_of
from tuner.core.plan import MemoryLimits
from tuner.core.problem import Problem
from tuner.lookup import spell_integer
from tuner.support.units import parse_bytes, parse_celsius, parse_seconds

DEFAULT_TRIALS = 50
# The deadline for one launch, in every interface.
DEFAULT_TIMEOUT_S = 30.0
_MAX_OBJECTIVES = 8

Sanitize = bool | Literal["auto"]
"""Whether winners go through Oclgrind. Under "auto" a user's does, briefly, where that is installed."""


def _parse_seed(value: Any) -> int:
    seed = spell_integer(value)
    if not 0 <= seed < 2**32:
        raise ValueError(f"{seed} is out of range; give a whole number from 0 to {2**32 - 1}")
    return seed


def _parse_sanitize(value: Any) -> Sanitize:
    word = str(value).strip().lower()
    if word == "auto":
        return "auto"
    if word not in ("true", "false", "1", "0"):
        raise ValueError(f'must be True, False or "auto", not {value!r:.60}')
    return word in ("true", "1")


# How a user's value is read before pydantic checks its type.
_AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_OneOrSeveral = BeforeValidator(lambda value: tuple(value) if isinstance(value, list | tuple) else (value,))
_Seconds = BeforeValidator(parse_seconds)
_Bytes = BeforeValidator(parse_bytes)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A campaign's budget and search. `tuner.tune` documents the fields that it offers as keywords.

    Durations are in seconds, memory is in bytes, and a temperature is in °C. `override` reads users' spellings.
    """

    # The budget: `trials` and `patience` are for each problem, and `time` is for all of them.
    trials: Size | None = None
    time: Annotated[float | None, _Seconds] = None
    patience: Size | None = None

    # The deadlines for one launch and for one build.
    timeout: Annotated[float, _Seconds] = DEFAULT_TIMEOUT_S
    build_timeout: Annotated[float, _Seconds] = 120.0

    # How configs are chosen, timed and examined.
    seed: Annotated[int, BeforeValidator(_parse_seed)] = 0
    sampler: Annotated[Literal["gp", "tpe", "random", "exhaustive"], _AnyCase] = "gp"
    cache: Annotated[Literal["warm", "cold"], _AnyCase] = "warm"
    sanitize: Annotated[Sanitize, BeforeValidator(_parse_sanitize)] = "auto"

    # Limits on the device.
    max_scratch: Annotated[int | None, _Bytes] = None
    max_prepared: Annotated[int | None, _Bytes] = None
    max_temperature: Annotated[float | None, BeforeValidator(parse_celsius)] = None

    # What is optimised, and the built-in observers by name.
    objective: Annotated[tuple[str, ...], _OneOrSeveral] = (TIME,)
    maximize: Annotated[tuple[bool, ...], _OneOrSeveral] = (False,)
    observers: Annotated[tuple[Annotated[Literal["energy"], _AnyCase], ...], _OneOrSeveral] = ()

    # A fixed count of samples for each trial of the search, as Kernel Tuner takes.
    iterations: Size | None = None

    def __post_init__(self) -> None:
        count = len(self.objective)
        if not 1 <= count <= _MAX_OBJECTIVES or len(set(self.objective)) != count:
            raise ValueError(f"objective: give from 1 to {_MAX_OBJECTIVES} different names")
        if len(self.maximize) not in (1, count):
            raise ValueError("maximize: give one truth value, or one for each objective")

    @property
    def objectives(self) -> list[Objective]:
        """Each objective with its direction. The first chooses the winner."""
        return objectives_of(vars(self))

    @property
    def memory(self) -> MemoryLimits:
        return MemoryLimits(self.max_scratch, self.max_prepared)

    @property
    def trial_limit(self) -> float:
        """The most trials for one problem. A time budget, or an exhaustive search, lifts the default limit."""
        if self.trials:
            return self.trials
        return math.inf if self.time or self.sampler == "exhaustive" else DEFAULT_TRIALS

    def override(self, **changes: Any) -> "Settings":
        """Return these settings with the changes that are not None. Raise InputError for one that cannot be used."""
        merged = [*vars(self).items(), *changes.items()]
        return validate(Settings, {name: value for name, value in merged if value is not None}, "setting")


class OmittedLayer(NamedTuple):
    """A node of a model that is not tuned."""

    node: str
    op_type: str
    reason: str


@dataclass(frozen=True)
class Campaign:
    """Problems to tune, and the settings to tune them under."""

    name: str
    problems: Sequence[Problem]
    settings: Settings

    # For a model: lines of text on what is not tuned, and on what the problems stand for.
    left_out: Sequence[str] = ()
    coverage: Sequence[str] = ()
    # For a model: the convolutions and products that are not tuned.
    omitted: Sequence[OmittedLayer] = ()

    # A Python caller's own metrics and observers.
    metrics: Mapping[str, Callable[[dict[str, Any]], Any]] = field(default_factory=dict)
    observers: Sequence[Any] = ()
    # Times from elsewhere, which the search may follow.
    guides: Sequence[Mapping[Candidate, Outcome]] = ()
    # Which configs may win, where there is no answer and a check only watches the outputs.
    eligible: Callable[[Config], bool] | None = None
    # Data for a fleet's workers, beside the sources of the user's operations.
    files: Sequence[Path] = ()

    # For a model: the nodes that are no convolutions or products.
    other_nodes: Sequence[OmittedLayer] = ()
    # For a model: the file that the nodes' names belong to, as a table's `models` have it.
    model: Mapping[str, Any] = field(default_factory=dict)
    # The problems that `top` or `only` passed over.
    unchosen: Sequence[Problem] = ()
    # How the user asked for it.
    invocation: Invocation = field(default_factory=Invocation)

"""What the store gives back."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tuner.core import Ceilings, Trial
from tuner.core.invocation import Invocation
from tuner.core.objective import Objective, objectives_of
from tuner.core.space import config_key
from tuner.core.trial import EntryKey, entry_key
from tuner.lookup import is_range
from tuner.store.ranged_entries import SILENT_FAULTS, is_within


@dataclass(frozen=True)
class Run:
    """One command on one device.

    Attributes:
        name: The device's model.
        layers: How many of a model's nodes its problems stand for, or 0 without a model.
        left_out: Lines on what of a model was not tuned.
        coverage: Lines on how much of a model was.
        facts: All that is known of the device.
        invocation: How the user asked for it.
    """

    platform: str
    name: str
    driver: str
    cache: str
    campaign: str
    started: str
    settings: Mapping[str, Any]
    layers: int
    left_out: Sequence[str]
    tuner_version: str
    libraries: str = ""
    ceilings: Ceilings | None = None
    timer: str = "events"
    coverage: Sequence[str] = ()
    facts: Mapping[str, Any] = field(default_factory=dict, repr=False)
    invocation: Invocation = field(default_factory=Invocation, repr=False)

    @property
    def objectives(self) -> list[Objective]:
        return objectives_of(self.settings)

    @property
    def device(self) -> str:
        return f"{self.name} ({self.platform})"


@dataclass(frozen=True)
class Search:
    """As much of a tuning as tells how near it is to another. Its trials are read only if it is chosen."""

    tuning_id: int
    problem: Mapping[str, Any]
    device: Mapping[str, Any]
    cache: str


class Use(NamedTuple):
    """A run that had a problem, with the model and the nodes that it stood for there, if any."""

    run: Run
    model: Mapping[str, Any]
    nodes: Sequence[str]


class LaunchShape(NamedTuple):
    """A launch's stage and sizes. Its work-group size is None where the driver chooses it."""

    stage: str
    global_size: Sequence[int]
    local_size: Sequence[int] | None


@dataclass(frozen=True)
class StageTime:
    """The time of one stage of a pipeline, which another problem with the same stage can use.

    Attributes:
        identity: A hash of the device and of the stage's launches under its default config.
        signature: The same hash under `config`.
        config: The stage's own parameters.
    """

    identity: str
    signature: str
    config: Mapping[str, Any]
    time_ns: float


class StoredTrials(Sequence[Trial]):
    """Trials that stay in the store. Each use but `len` reads them anew, so that they hold no memory."""

    def __init__(self, count: int, read: Callable[[], list[Trial]]) -> None:
        self._count = count
        self._read = read

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._read()[index]

    def __iter__(self) -> Iterator[Trial]:
        return iter(self._read())

    def __reversed__(self) -> Iterator[Trial]:
        return reversed(self._read())


@dataclass(frozen=True)
class Tuning:
    """One run's work on one problem.

    Attributes:
        details: The problem's label, flops, bytes and nodes, the kind of its check, and its operation's origin.
        entry: Its winner's table entry, or None where it has none.
        trials: The stored trials that still held when it began, and then its own. In a list of a store's tunings
            they are `StoredTrials`: work through such a list with one `loaded` tuning at a time.
        inherited: The ids of the trials that it began with.
        uses: Among a store's latest tunings, every run that has had its problem on its device, the oldest first.
    """

    id: int
    run: Run
    problem: Mapping[str, Any]
    details: Mapping[str, Any]
    finished: bool
    entry: Mapping[str, Any] | None
    trials: Sequence[Trial]
    inherited: frozenset[int]
    uses: Sequence[Use] = field(default=(), repr=False)

    def loaded(self) -> "Tuning":
        """Return a copy that has its trials in memory, for as long as the copy is kept."""
        return dataclasses.replace(self, trials=list(self.trials))

    def at(self, sizes: Mapping[str, int]) -> "Tuning":
        """Return a copy of a ranged problem's tuning with only its trials at some sizes. Any other stays whole."""
        return dataclasses.replace(self, trials=[trial for trial in self.trials if trial.sizes == sizes])

    @property
    def label(self) -> str:
        return str(self.details["label"])

    @property
    def plain_label(self) -> str:
        """Its problem's own label, without the objective or the arguments that tell tunings apart."""
        label = self.label.removesuffix(f" ({self.details.get('arguments', '')})")
        return label.removesuffix(f" ({self.run.objectives[0].key})")

    @property
    def ranges(self) -> dict[str, Any]:
        """Its problem's ranges, as a table has them, by their fields' names."""
        return {name: value for name, value in self.problem.items() if is_range(value)}

    @property
    def is_ranged(self) -> bool:
        """Whether its problem has a range, so that its trials are of many sizes and its entry has pieces."""
        return bool(self.ranges)

    @property
    def single_entry(self) -> Mapping[str, Any] | None:
        """Its entry, where that has one winner and one time, as a ranged problem's has not."""
        return None if self.is_ranged else self.entry

    @property
    def key(self) -> EntryKey:
        """The key of its entry, or of the one that it would have had."""
        asked = {"cache": self.run.cache, "objective": self.run.objectives[0].key}
        return entry_key({"problem": self.problem, **asked, "arguments": self.details.get("arguments", "")})

    @property
    def search_count(self) -> int:
        """How many configs the search has measured."""
        searched = (trial for trial in self.trials if trial.phase == "search")
        return len({trial.candidate if trial.sizes else trial.key for trial in searched})

    @functools.cached_property
    def verdicts(self) -> list[Trial]:
        """The deciding trial of each config, in the order they were met. A range has one for each size."""
        verdicts: dict[str, Trial] = {}
        for trial in self.trials:
            if trial.overrules(trial.key in verdicts):
                verdicts[trial.key] = trial
        return list(verdicts.values())

    @property
    def timed_verdicts(self) -> list[Trial]:
        """Its verdicts without a range's passed checks, whose one sample is no time to rank configs by."""
        return [trial for trial in self.verdicts if trial.phase != "check" or not trial.outcome.ok]

    @functools.cached_property
    def failures(self) -> list[Trial]:
        return [trial for trial in self.verdicts if not trial.outcome.ok]

    def has_failed(self, entry: Mapping[str, Any]) -> bool:
        """Say whether an entry's config is among the failures. It may name only some of the parameters.

        A ranged entry has failed where a piece has: within its bounds, or by wrong results at any size.
        """
        failures = [trial for trial in self.failures if "unsimulated" not in trial.outcome.evidence]
        for winner in entry.get("pieces", [entry]):
            own = config_key(winner["config"])
            for trial in failures:
                is_same = trial.candidate.kernel == winner["kernel"] and own <= config_key(trial.candidate.config)
                if is_same and (
                    trial.outcome.status in SILENT_FAULTS or is_within(winner.get("bounds", {}), trial.sizes)
                ):
                    return True
        return False

    @property
    def data_seed(self) -> int:
        """The seed of its confirmation's data: its id in the store that it was made in, before any merge."""
        return int(self.details.get("data_seed", self.id))

    @property
    def failure_counts(self) -> str:
        """Its failures in words, such as "3 wrong, 1 timeout"."""
        counts = Counter(trial.outcome.status for trial in self.failures)
        return ", ".join(f"{count} {status}" for status, count in counts.most_common())

"""What a caller asks for, as a few typed values. `tune` and `tuner run` build the same ones.

    Placement        where to run                     device, at, agent, scheduler, wait
    Storage          where results go                 dir, keep_data
    Callbacks        the caller's own code            metrics, observers, progress
    CampaignInput    what a campaign is read from     campaign, kernels, files, math
    ModelOptions     how a model is read              dims, shape, fuse, ...
    KernelCall       one kernel, with its data        source, args, space, expected, ...
    Settings         the budget and the search        trials, time, sampler, objective, ...

A keyword reaches the value that has a field of its name, and any other must be a setting. So a new option is a field
of one of these, and a keyword of the same name in each function or command that offers it.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.api.keywords import Keywords
from tuner.api.loading import CampaignSource, PathLike, load_campaign
from tuner.core import Tolerance
from tuner.core.campaign import Campaign, Settings
from tuner.formats.campaign_file import listed_files
from tuner.model import ModelOptions
from tuner.observers import Observer
from tuner.store.folder import Folder
from tuner.tuning.placement import Placement
from tuner.user.call import KernelCall

Metrics = Mapping[str, Callable[[dict[str, Any]], float]]
ProgressChoice = bool | Callable[[dict[str, Any]], object] | None


@dataclass(frozen=True)
class Storage:
    """Where results go, and whether a call's arrays are kept with them."""

    dir: PathLike = "."
    keep_data: bool = True

    @property
    def folder(self) -> Folder:
        return Folder(Path(self.dir))


@dataclass(frozen=True)
class Callbacks:
    """The caller's own functions and objects, which run in its process."""

    metrics: Metrics = field(default_factory=dict)
    observers: Observer | Sequence[Observer] = ()
    progress: ProgressChoice = None

    def added_to(self, campaign: Campaign) -> Campaign:
        """Return the campaign with these metrics and observers."""
        observers = list(self.observers) if isinstance(self.observers, list | tuple) else [self.observers]
        return dataclasses.replace(campaign, metrics=self.metrics, observers=observers)


@dataclass(frozen=True)
class CampaignInput:
    """What a campaign is read from."""

    campaign: CampaignSource
    kernels: Sequence[PathLike] = ()
    files: Sequence[PathLike] = ()
    math: str | None = None


@dataclass(frozen=True)
class CampaignRequest:
    """The arguments of `tune`, or the flags of `tuner run`.

    `overrides` has fields of `Settings`, which replace the campaign's own where they are not None.
    """

    input: CampaignInput
    model: ModelOptions
    placement: Placement
    storage: Storage
    callbacks: Callbacks
    overrides: Mapping[str, Any]

    @classmethod
    def from_keywords(cls, arguments: Mapping[str, Any]) -> "CampaignRequest":
        keywords = Keywords(arguments)
        keywords.rename(shape="shapes", input="inputs", output="outputs")
        return cls(
            input=keywords.take(CampaignInput),
            model=keywords.take(ModelOptions),
            placement=keywords.take(Placement),
            storage=keywords.take(Storage),
            callbacks=keywords.take(Callbacks),
            overrides=keywords.rest(),
        )

    def load_campaign(self) -> Campaign:
        """Read the campaign, and apply all that the request says of it."""
        given = self.input
        campaign = load_campaign(given.campaign, given.kernels, self.model, given.math, **self.overrides)
        files = [*campaign.files, *listed_files(given.files, Path())]
        return self.callbacks.added_to(dataclasses.replace(campaign, files=files))


@dataclass(frozen=True)
class KernelRequest:
    """The arguments of `tune_kernel` or `run_kernel`."""

    call: KernelCall
    placement: Placement
    storage: Storage
    callbacks: Callbacks
    settings: Settings

    @classmethod
    def from_keywords(cls, arguments: Mapping[str, Any]) -> "KernelRequest":
        keywords = Keywords(arguments)
        return cls(
            call=keywords.take(KernelCall, tolerance=keywords.take(Tolerance)),
            placement=keywords.take(Placement),
            storage=keywords.take(Storage),
            callbacks=keywords.take(Callbacks),
            settings=Settings().override(**keywords.rest()),
        )

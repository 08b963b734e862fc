"""Tuning from Python."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.campaign import Campaign, Settings
from tuner.formats.campaign_file import find_campaign, read_campaign, read_problems
from tuner.kernels import built_in_operations
from tuner.store.folder import Folder
from tuner.tuning.progress import Progress
from tuner.tuning.result import Result
from tuner.tuning.run import run_campaign

CampaignSource = str | os.PathLike[str] | Sequence[Mapping[str, Any]]


def tune(
    campaign: CampaignSource,
    *,
    device: str | int | None = None,
    dir: str | os.PathLike[str] = ".",
    trials: int | None = None,
    time: float | str | None = None,
    timeout: float | str | None = None,
    seed: int | None = None,
    sampler: str | None = None,
    cache: str | None = None,
) -> list[Result]:
    """Do what `tuner run` does, and give a result for each device and problem.

    `campaign` is a file, a bundled name, or a list of problems as dicts. The other arguments are the command's flags.
    """
    loaded = load_campaign(campaign, trials=trials, time=time, timeout=timeout, seed=seed, sampler=sampler, cache=cache)
    folder = Folder(Path(dir))
    return [Result(tuning, folder, table) for tuning, table in run_campaign(loaded, device, folder, Progress())]


def load_campaign(source: CampaignSource, **settings: Any) -> Campaign:
    """A campaign, with the settings that are not None laid over its own."""
    if isinstance(source, str | os.PathLike):
        campaign = read_campaign(find_campaign(os.fspath(source)), built_in_operations())
    else:
        listed = [source] if isinstance(source, Mapping) else source
        campaign = Campaign("python", read_problems(listed, built_in_operations(), "tuner.tune"), Settings())
    return dataclasses.replace(campaign, settings=campaign.settings.override(**settings))

"""Runs that only their Python script can repeat: naming that script, and the longer search that a report asks of it.

A report's command for such a run is `TUNER_TRIALS=100 TUNER_ONLY=LABEL python script.py`.
"""

import dataclasses
import os
import re
import sys
from pathlib import Path

from tuner.core.campaign import Campaign
from tuner.core.invocation import ONLY_VARIABLE, TRIALS_VARIABLE, Invocation
from tuner.errors import located
from tuner.support.labels import label_matches
from tuner.tuning.placement import Placement

# Results are shared, so a command line that may hold an address or a credential is not stored.
_PRIVATE = re.compile(r"://|exec:|@|token|secret|passw|credential|auth|api.?key", re.IGNORECASE)


def as_run_by_script(campaign: Campaign, placement: Placement, root: Path) -> Campaign:
    """Return a campaign with the script that is running, and with the trials that the environment gives it."""
    script = _script_words()
    is_elsewhere = bool(placement.remote.urls) or placement.scheduler is not None
    arguments = sys.argv[1:]
    if arguments and (is_elsewhere or any(map(_PRIVATE.search, arguments))):
        script = []

    invocation = Invocation()
    if script:
        invocation = Invocation(script=[*script, *arguments], script_folder=relative_path(Path(), root))
    return _with_asked_trials(dataclasses.replace(campaign, invocation=invocation))


def relative_path(path: str | os.PathLike[str], start: Path) -> str:
    """Name a file from a folder, so that the project can move and its results name no home folder."""
    return Path(os.path.relpath(Path(path).resolve(), start.resolve())).as_posix()


def _script_words() -> list[str]:
    """Return what names the user's script to `python`. A prompt has none, nor has a tool such as Jupyter or pytest."""
    main = sys.modules.get("__main__")
    path = Path(getattr(main, "__file__", None) or "")
    if path.suffix != ".py" or not path.is_file() or {"site-packages", "dist-packages"} & set(path.parts):
        return []
    if spec := getattr(main, "__spec__", None):
        return ["-m", spec.name.removesuffix(".__main__")]
    return [relative_path(path, Path())]


def _with_asked_trials(campaign: Campaign) -> Campaign:
    """Replace the budget by the environment's trials, unless those are for a problem that the campaign lacks."""
    trials = os.environ.get(TRIALS_VARIABLE)
    pattern = os.environ.get(ONLY_VARIABLE) or "*"
    if not trials or not any(label_matches(problem.label, pattern) for problem in campaign.problems):
        return campaign

    with located(TRIALS_VARIABLE):
        settings = dataclasses.replace(campaign.settings, time=None, patience=None).override(trials=trials)
    return dataclasses.replace(campaign, settings=settings)

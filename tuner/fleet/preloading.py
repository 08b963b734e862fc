"""Importing the slow libraries that a run will need, while it waits for its first worker."""

import contextlib
import importlib
import math
import threading

from tuner.core import origin_of
from tuner.core.campaign import Campaign

# A search of no more configs than this fits no model, and needs no builders.
_FEW_CONFIGS = 4


def is_tiny(campaign: Campaign) -> bool:
    """Say whether a campaign measures only a few configs in all."""
    problem = campaign.problems[0]
    if origin_of(problem.operation)["kind"] != "call":
        return campaign.settings.trial_limit * len(campaign.problems) <= _FEW_CONFIGS

    parameters = problem.operation.kernels[0].space(problem.fields).parameters
    return min(campaign.settings.trial_limit, math.prod(map(len, parameters.values()))) <= _FEW_CONFIGS


def preload(campaign: Campaign, writes_report: bool) -> threading.Thread:
    """Start the imports. The caller joins the thread before it times a CPU, and before it imports any of them."""
    names = _slow_modules(campaign, writes_report)

    def load() -> None:
        for name in names:
            with contextlib.suppress(Exception):  # It is raised where the module is needed.
                importlib.import_module(name)

    thread = threading.Thread(target=load)
    thread.start()
    return thread


def _slow_modules(campaign: Campaign, writes_report: bool) -> list[str]:
    if is_tiny(campaign):
        return ["tuner.report.page"] if writes_report else []

    names = ["tuner.search.optuna_adapter"]
    if campaign.settings.sampler == "gp":
        names += ["scipy.optimize", "scipy.special"]
    if writes_report:
        names += ["tuner.report.page", "tuner.report.figures", "matplotlib.backends.backend_svg"]
    return names

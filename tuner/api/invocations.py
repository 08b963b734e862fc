"""Noting in a campaign how it was asked for, so that its report can give the commands that go on from it."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tuner.api.requests import CampaignRequest
from tuner.core.campaign import Campaign
from tuner.core.invocation import Argument, Invocation
from tuner.core.ranges import Range
from tuner.fleet.script_runs import as_run_by_script, relative_path
from tuner.model import ModelOptions
from tuner.model.options import shape_parts


class _NoFlag(Exception):
    """A request that `tuner run` cannot make, such as one with a Python function or an array."""


def with_invocation(campaign: Campaign, request: CampaignRequest) -> Campaign:
    """Return a campaign with the `tuner run` command that repeats its request, or else with the calling script."""
    placement = request.placement
    root = request.storage.folder.root
    try:
        arguments = list(_arguments(request, root))
    except _NoFlag:
        return as_run_by_script(campaign, placement, root)

    address_flag = ""
    if placement.remote.urls:
        address_flag = "--at"
    elif placement.scheduler is not None:
        address_flag = "--scheduler"

    listed = () if campaign.model else [*campaign.problems, *campaign.unchosen]
    invocation = Invocation(
        arguments=arguments,
        chose_device=placement.device is not None,
        address_flag=address_flag,
        labels=[problem.label for problem in listed],
    )
    return dataclasses.replace(campaign, invocation=invocation)


def _arguments(request: CampaignRequest, root: Path) -> Iterator[Argument]:
    given = request.input
    if not isinstance(given.campaign, str | os.PathLike):
        raise _NoFlag
    if given.kernels or given.files or request.callbacks.metrics or request.callbacks.observers:
        raise _NoFlag

    if Path(given.campaign).is_file():
        yield Argument("", path=relative_path(given.campaign, root))
    else:
        yield Argument("", os.fspath(given.campaign))  # A bundled name.

    yield from _model_arguments(request.model, root)
    if given.math:
        yield Argument("--math", given.math)
    for name, value in request.overrides.items():
        yield from _setting_arguments(name, value)

    if request.placement.agent is not None:
        yield Argument("--agent", path=relative_path(request.placement.agent, root))
    if request.placement.wait is not None:
        yield Argument("--wait", str(request.placement.wait))


def _model_arguments(options: ModelOptions, root: Path) -> Iterator[Argument]:
    if options.whole:
        yield Argument("--whole")
    if options.fuse:
        yield Argument("--fuse")

    for name, size in options.dims.items():
        yield Argument("--dim", f"{name}={_size_text(size)}")
    for name, shape in options.shapes.items():
        yield Argument("--shape", f"{name}={'x'.join(map(_size_text, shape_parts(name, shape)))}")
    for name, sample in options.inputs.items():
        if not isinstance(sample, str | os.PathLike):
            raise _NoFlag
        yield Argument("--input", f"{name}=", relative_path(sample, root))

    for flag, value in (("--layout", options.layout), ("--dtype", options.dtype), ("--top", options.top)):
        if value is not None:
            yield Argument(flag, str(value))
    yield from (Argument("--output", name) for name in options.output_names)
    yield from (Argument("--only", pattern) for pattern in options.patterns)


def _size_text(size: Any) -> str:
    if not isinstance(size, Range):
        return str(size)
    if size.multiple_of != 1 or size.seen:
        raise _NoFlag
    return f"{size.low}..{size.high}"


def _setting_arguments(name: str, value: Any) -> Iterator[Argument]:
    if value is None:
        return
    if name == "maximize":
        raise _NoFlag

    if name == "sanitize":
        word = str(value).strip().lower()
        if word != "auto":
            yield Argument("--sanitize" if word in ("true", "1") else "--no-sanitize")
        return
    for each in value if isinstance(value, list | tuple) else [value]:
        yield Argument(f"--{name.replace('_', '-')}", str(each))

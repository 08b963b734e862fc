"""Reading a campaign from any of its sources: a TOML file, a model, a T1 file, a bundled name or a list of problems."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.core.campaign import Campaign, Settings
from tuner.core.fields import MATHS
from tuner.errors import InputError, unknown
from tuner.formats.campaign_file import find_campaign, read_campaign, read_problems
from tuner.kernels import built_in_operations
from tuner.kernels.common.arithmetic import Arithmetic, can_take, dtype_for, with_math
from tuner.lookup import spell_word
from tuner.model import ModelOptions, read_model, read_whole_model, require_onnx
from tuner.model.bundled import DEMO_NETWORK, find_model
from tuner.model.lengths import campaign_over_lengths, range_of_lengths
from tuner.model.whole_campaign import require_suitable
from tuner.support.labels import label_matches
from tuner.user.catalog import find_operations

PathLike = str | os.PathLike[str]
CampaignSource = PathLike | Sequence[Mapping[str, Any]]


def load_campaign(
    source: CampaignSource,
    kernels: Sequence[PathLike] = (),
    model: ModelOptions | None = None,
    math: str | None = None,
    **settings: Any,
) -> Campaign:
    """Return a campaign, with the settings that are not None laid over its own."""
    kernel_files = [Path(kernels)] if isinstance(kernels, str | os.PathLike) else list(map(Path, kernels))
    model = model or ModelOptions()
    if model.whole:
        require_suitable(Settings().override(**settings))

    campaign = _read(source, kernel_files, model, math)
    if math is not None and not model.whole:  # A whole model's steps are lowered with their math.
        campaign = _with_math(campaign, math)
    if model.patterns and not campaign.model:
        campaign = _with_only(campaign, model.patterns)
    if source == DEMO_NETWORK and campaign.model:  # Its file's place in the cache is nothing to a table.
        campaign = dataclasses.replace(campaign, model={**campaign.model, "path": DEMO_NETWORK})
    return dataclasses.replace(campaign, settings=campaign.settings.override(**settings))


def _read(source: CampaignSource, kernel_files: Sequence[Path], model: ModelOptions, math: str | None) -> Campaign:
    if model.outputs and not model.whole:
        raise InputError("--output names an output of a model that is tuned with --whole; give that too")
    if source == DEMO_NETWORK:
        require_onnx(source)
        source = find_model(Path(DEMO_NETWORK))
    path = find_campaign(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
    if path and path.suffix.lower() == ".onnx":
        return _read_onnx(path, model, math)
    if model.whole:
        raise InputError("--whole is for an .onnx model")
    if model != ModelOptions(only=model.only):
        raise InputError("--dim, --shape, --input, --fuse, --top, --layout and --dtype are for an .onnx model")

    if path is None:
        listed = [source] if isinstance(source, Mapping) else source
        return Campaign("python", read_problems(listed, find_operations(kernel_files), "tuner.tune"), Settings())
    if path.suffix.lower() == ".json":
        from tuner.formats.t1 import read_t1  # Its schema is slow to load.

        return read_t1(path)
    return read_campaign(path, kernel_files)


def _read_onnx(path: Path, model: ModelOptions, math: str | None) -> Campaign:
    def read(options: ModelOptions) -> Campaign:
        return read_whole_model(path, options, math) if options.whole else read_model(path, options)

    lengths = range_of_lengths(model)
    return campaign_over_lengths(read, model, lengths) if lengths else read(model)


def _with_only(campaign: Campaign, patterns: Sequence[str]) -> Campaign:
    """Keep the problems whose labels match one of the patterns."""
    labels = [problem.label for problem in campaign.problems]
    chosen: set[str] = set()
    for pattern in patterns:
        found = {label for label in labels if label_matches(label, pattern)}
        if not found:
            raise InputError(f"--only {pattern!r} matches no problem; they have labels like {labels[0]!r}")
        chosen |= found

    problems = [problem for problem in campaign.problems if problem.label in chosen]
    unchosen = [problem for problem in campaign.problems if problem.label not in chosen]
    return dataclasses.replace(campaign, problems=problems, unchosen=unchosen)


def _with_math(campaign: Campaign, math: str) -> Campaign:
    """Give the math to each layer of its dtype that does not name its own."""
    word = spell_word(math)
    if word not in MATHS:
        raise InputError(f"--math: {unknown('math', math, MATHS)}")

    if not any(can_take(problem, word) for problem in campaign.problems):
        names = [name for name, each in built_in_operations().items() if issubclass(each.fields, Arithmetic)]
        raise InputError(f"--math {word} is for {', '.join(names)} in {dtype_for(word)}, and the campaign has none")

    model = campaign.model
    if model and word != "float32":
        model = {**model, "options": {**model["options"], "math": word}}
    problems = [with_math(problem, word) for problem in campaign.problems]
    unchosen = [with_math(problem, word) for problem in campaign.unchosen]
    return dataclasses.replace(campaign, problems=problems, unchosen=unchosen, model=model)

"""The campaign of a model that is to run whole: a problem for each of its distinct steps."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.core.campaign import Campaign, OmittedLayer, Settings
from tuner.core.fields import MATHS, read_size
from tuner.core.problem import Problem
from tuner.errors import InputError
from tuner.formats.campaign_file import MAX_PROBLEMS
from tuner.lookup import file_digest, spell_word
from tuner.model.options import ModelOptions
from tuner.model.steps import Step
from tuner.support.plurals import counted

if TYPE_CHECKING:  # It needs the onnx extra, which other campaigns do not.
    from tuner.model.runnable import RunnableModel

# A note names at most this many steps that are left out.
_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class WholeCampaign(Campaign):
    """A campaign whose winners are published only once `runnable`, the whole model, is right with them."""

    runnable: "RunnableModel"


def campaign_of_steps(path: Path, runnable: "RunnableModel", options: ModelOptions, math: str | None) -> WholeCampaign:
    """Merge a model's equal steps into problems, and keep those that --only and --top ask for."""
    steps = runnable.steps.steps
    if not steps:
        raise InputError("it has no step to tune, since its outputs are empty")

    matching_names = options.matching([step.name for step in steps], "step")
    matching = _merged([step for step in steps if step.name in matching_names], path)
    top = len(matching) if options.top is None else read_size("--top", options.top)
    costliest = sorted(matching, key=lambda problem: -problem.cost)[:top]
    problems = [problem for problem in matching if problem in costliest]
    if len(problems) > MAX_PROBLEMS:
        raise InputError(f"it has {len(problems):,} distinct steps, past the limit of {MAX_PROBLEMS:,}; give --top")

    chosen_names = {name for problem in problems for name in problem.nodes}
    others = [step for step in steps if step.name not in chosen_names]
    omitted = []
    for step in others:
        is_light = step.name in matching_names
        reason = f"it is not among the {top} costliest (--top)" if is_light else "it does not match --only"
        omitted.append(OmittedLayer(step.name, step.problem.operation.name, reason))

    chosen = f"{len(chosen_names)} of its {counted(len(steps), 'step')} {'is' if len(chosen_names) == 1 else 'are'}"
    return WholeCampaign(
        path.stem,
        problems,
        Settings(),
        left_out=left_out_notes(omitted),
        coverage=[f"{chosen} in the campaign, as {counted(len(problems), 'problem')}"],
        omitted=omitted,
        model=_identity(path, runnable, options, math),
        unchosen=_merged(others, path),
        runnable=runnable,
    )


def require_suitable(settings: Settings) -> None:
    """Raise InputError for a setting whose entries `tuner.Model` would pass over."""
    if settings.objectives[0].key:
        raise InputError("--whole tunes for the model's latency, so --objective cannot choose its winners")
    if settings.cache == "cold":
        raise InputError(
            "--whole settles its winners inside the model, with the caches as they are there; drop --cache"
        )


def _merged(steps: Sequence[Step], path: Path) -> list[Problem]:
    """Return a problem for each distinct step, with the names of the steps that it stands for."""
    groups: dict[str, list[Step]] = {}
    for step in steps:
        groups.setdefault(json.dumps(step.problem.as_dict()), []).append(step)

    return [
        dataclasses.replace(
            equal[0].problem,
            where=f"{path}: step {equal[0].name}",
            nodes=tuple(step.name for step in equal),
            fused={step.name: list(step.fused) for step in equal if step.fused},
        )
        for equal in groups.values()
    ]


def _identity(path: Path, runnable: "RunnableModel", options: ModelOptions, math: str | None) -> Mapping[str, Any]:
    """Return what the steps' names belong to, as a table's `models` have it."""
    given = {"dtype": options.dtype}
    if math and spell_word(math) != MATHS[0]:
        given["math"] = math
    words = {name: spell_word(value) for name, value in given.items() if value}
    if len(runnable.steps.outputs) < len({each.name for each in runnable.file.outputs}):
        words["output"] = ",".join(options.output_names)
    return {
        "path": str(path.absolute()),
        "digest": file_digest(path),
        "shapes": {name: list(port.shape) for name, port in runnable.steps.inputs.items()},
        "options": words,
        "layers": [step.name for step in runnable.steps.steps],
        "whole": True,
    }


def left_out_notes(omitted: Sequence[OmittedLayer]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for step in omitted:
        by_reason.setdefault(step.reason, []).append(step.node)

    notes = []
    for reason, names in by_reason.items():
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        notes.append(f"{', '.join(names[:_NAMED])}{more}: {reason}")
    return notes

"""Tuning a model's products over a range of lengths, as `--shape ids=1x1..512` asks.

The model is read at a few lengths of the range, which show how each node's problem follows the length:

    it stays the same        it is tuned as it is
    only a product's m       it is tuned over the range that m then has
    anything else changes    it is left out, with the reason
"""

import dataclasses
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tuner.core.campaign import Campaign, OmittedLayer
from tuner.core.fields import read_size
from tuner.core.problem import Problem
from tuner.core.ranged_problem import RangedProblem
from tuner.core.ranges import Range
from tuner.errors import InputError, located
from tuner.kernels.common.dynamic_m import DynamicM, as_one_matrix
from tuner.model.options import ModelOptions, shape_parts
from tuner.model.whole_campaign import left_out_notes
from tuner.support.plurals import counted

_ENDS = re.compile(r"\s*(\d+)\s*\.\.\s*(\d+)\s*")
# These operations take their sizes as arguments, so an untuned length costs them no build.
SIZED_BY_ARGUMENTS = ("attention", "elementwise", "gather", "normalize", "reduce")


class _CannotFollow(Exception):
    """The reason why a node has no one problem for all lengths."""


def range_of_lengths(options: ModelOptions) -> Range | None:
    """Return the range among the sizes of --shape and --dim, if there is one. Several sizes may have that range."""
    found: dict[Range, str] = {}
    for flag, size in _sizes(options):
        with located(flag):
            if lengths := _as_range(size):
                found.setdefault(lengths, flag)

    if len(found) > 1:
        (one, first), (other, second), *_ = found.items()
        raise InputError(f"{first} has the range {one}, and {second} has {other}; a model can follow only one length")
    if found and options.inputs:
        raise InputError("a sample has one length, so --input cannot go with a range; drop one of them")
    return next(iter(found), None)


def campaign_over_lengths(read: Callable[[ModelOptions], Campaign], options: ModelOptions, lengths: Range) -> Campaign:
    """Return a model's campaign for all lengths. `read` gives that of one length."""
    top = None if options.top is None else read_size("--top", options.top)
    campaigns = {}
    for length in _probed_lengths(lengths):
        try:
            campaigns[length] = read(dataclasses.replace(_at_length(options, length), top=None))
        except InputError as error:
            raise InputError(f"at the length {length}: {error}") from None
    longest = campaigns[lengths.high]
    by_node = {length: _problems_by_node(campaign) for length, campaign in campaigns.items()}

    groups: dict[str, list[Problem]] = {}
    omitted = []
    for node, problem in by_node[lengths.high].items():
        try:
            followed = _followed({length: problems.get(node) for length, problems in by_node.items()}, lengths)
        except _CannotFollow as reason:
            omitted.append(OmittedLayer(node, problem.operation.name, str(reason)))
        else:
            groups.setdefault(json.dumps(followed.as_dict()), []).append(dataclasses.replace(followed, nodes=(node,)))

    problems = list(map(_merged, groups.values()))
    is_chosen = bool(problems and options.patterns)  # --only may name a node that is the same at every length.
    if not is_chosen and not any(isinstance(problem, RangedProblem) for problem in problems):
        lack = f"it has no product whose rows follow the lengths {lengths}, so give one length at a time"
        raise InputError("\n  ".join([lack, *left_out_notes(omitted)]))

    for problem in sorted(problems, key=lambda problem: -problem.cost)[top or len(problems) :]:
        problems.remove(problem)
        too_light = f"it is not among the {top} costliest (--top)"
        omitted += [OmittedLayer(node, problem.operation.name, too_light) for node in problem.nodes]

    ranged_nodes = sum(len(problem.nodes) for problem in problems if isinstance(problem, RangedProblem))
    following = counted(ranged_nodes, "of its products follows", "of its products follow")
    summary = f"{following} the lengths {lengths}, in {counted(len(problems), 'problem')} in all"
    return dataclasses.replace(
        longest,
        problems=problems,
        model={**longest.model, "shapes": _ranged_shapes(campaigns, lengths)},
        coverage=[summary, *longest.coverage[1:]],
        left_out=[*left_out_notes(omitted), *longest.left_out],
        omitted=[*longest.omitted, *omitted],
        unchosen=(),
    )


def _ranged_shapes(campaigns: Mapping[int, Campaign], lengths: Range) -> dict[str, list[Any]]:
    """Return the inputs' shapes as a table has them, with the range for each size that is the length."""
    shortest = campaigns[min(campaigns)].model["shapes"]
    return {
        name: [size if size == other else lengths.as_dict() for size, other in zip(sizes, shortest[name], strict=True)]
        for name, sizes in campaigns[lengths.high].model["shapes"].items()
    }


def _sizes(options: ModelOptions) -> Iterator[tuple[str, Any]]:
    """Yield each size that the options give, with its flag."""
    for name, shape in options.shapes.items():
        for size in shape_parts(name, shape):
            yield f"--shape {name}", size
    for name, size in options.dims.items():
        yield f"--dim {name}", size


def _as_range(size: Any) -> Range | None:
    if isinstance(size, str) and ".." in size:
        if not (ends := _ENDS.fullmatch(size)):
            raise InputError(f"cannot read {size!r}; give both ends of a range, as in 1..512")
        return Range(int(ends[1]), int(ends[2]))
    return size if isinstance(size, Range) else None


def _at_length(options: ModelOptions, length: int) -> ModelOptions:
    def fixed(size: Any) -> Any:
        return length if _as_range(size) else size

    shapes = {name: list(map(fixed, shape_parts(name, shape))) for name, shape in options.shapes.items()}
    return dataclasses.replace(options, shapes=shapes, dims={name: fixed(size) for name, size in options.dims.items()})


def _probed_lengths(lengths: Range) -> list[int]:
    """Return the lengths at which to read the model, from the greatest down.

    The two greatest are neighbours, which shows any padding. An axis of one element may be lowered in another way.
    """
    sizes = range(lengths.low, lengths.high + 1, lengths.multiple_of)
    if sizes[0] == 1 and len(sizes) > 2:
        sizes = sizes[1:]
    return sorted({sizes[0], *sizes[-2:]}, reverse=True)


def _problems_by_node(campaign: Campaign) -> dict[str, Problem]:
    return {node: as_one_matrix(problem) for problem in campaign.problems for node in problem.nodes}


def _followed(by_length: Mapping[int, Problem | None], lengths: Range) -> Problem:
    """Return one node's problem for all lengths, from those that it has at some. Raises _CannotFollow."""
    longest = by_length[lengths.high]
    assert longest
    problems = {length: each for length, each in by_length.items() if each and each.operation is longest.operation}
    if len(problems) < len(by_length):
        raise _CannotFollow("it takes another form at other lengths, so tune it at one length at a time")

    values = [problem.as_dict(every_field=True) for problem in problems.values()]
    changing = [name for name in values[0] if any(each[name] != values[0][name] for each in values)]
    if not changing:
        return longest
    if changing == ["m"] and isinstance(longest.fields, DynamicM):
        rows = {length: problem.fields.m for length, problem in problems.items()}
        return RangedProblem.over(longest, {"m": _range_of_rows(rows, lengths)})

    if longest.operation.name in SIZED_BY_ARGUMENTS:
        raise _CannotFollow("it is no product, and runs at any length with its default or a borrowed config")
    raise _CannotFollow(
        f"the length changes its {' and '.join(changing)}, and only a product's rows can be a range; "
        "it is built for each length, so tune it at those that matter, with a fixed --shape"
    )


def _range_of_rows(rows: Mapping[int, int], lengths: Range) -> Range:
    """Return the range of a product's m, from its `rows` at some lengths. Raises _CannotFollow."""
    shortest, most_rows = min(rows), rows[lengths.high]
    if most_rows < max(rows.values()):
        raise _CannotFollow("its rows do not grow with the length, so tune it at one length at a time")

    # Most products have m = factor × length + offset.
    factor = (most_rows - rows[shortest]) // (lengths.high - shortest)
    offset = most_rows - factor * lengths.high
    if any(m != factor * length + offset for length, m in rows.items()):
        return Range(rows[shortest] if shortest == lengths.low else 1, most_rows)

    step = factor * lengths.multiple_of
    seen = [m for length in lengths.seen if (m := factor * length + offset) > 0]
    return Range(max(1, factor * lengths.low + offset), most_rows, step if offset % step == 0 else 1, seen)


def _merged(equal: list[Problem]) -> Problem:
    """Return one problem that stands for the nodes of some equal ones."""
    nodes = tuple(node for problem in equal for node in problem.nodes)
    fused = {node: each.fused[node] for each in equal for node in each.nodes if node in each.fused}
    return dataclasses.replace(equal[0], nodes=nodes, fused=fused)

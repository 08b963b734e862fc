"""Finding the legal points of a space. A point holds, for each parameter, the index of its value."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tuner.errors import InputError

Point = tuple[int, ...]
PointArray = NDArray[np.int32]

# (rows held, evaluations of one rule). The later efforts are for spaces that the first nearly lists, or where it
# finds next to nothing.
_EFFORTS = ((300_000, 50_000), (1_000_000, 150_000), (1_000_000, 1_000_000))
# A vast space gets a quick look first, which is all that it needs where its legal points could never be listed.
_VAST, _QUICK_EFFORT = 10**8, (300_000, 20_000)
_ENOUGH = 100
# A rule that is applied to whole arrays may see this many times the rows that are held, a slice at a time.
_SCREENED = 32
MAX_SECONDS = 30.0


@dataclass(frozen=True)
class Constraint:
    """This is a rule on the parameters at `axes`. `holds` takes the value indices of just those.

    `screen` takes many rows of indices, and the axes that are filled in. With all of its own, it says which rows hold,
    or gives None where it cannot. With only some, it says which could.
    """

    label: str
    axes: tuple[int, ...]
    holds: Callable[[Point], bool]
    screen: Callable[[PointArray, Set[int]], NDArray[np.bool_] | None] = lambda rows, placed: None


@dataclass(frozen=True)
class Listing:
    """A listing has all legal points where `complete`, and else a random part of them, with `count` an estimate."""

    points: PointArray
    complete: bool
    count: int
    emptied_by: str | None = None


def list_points(
    sizes: Sequence[int], constraints: Sequence[Constraint], seed: int = 0, among: PointArray | None = None
) -> Listing:
    """`among` has all the points that other rules leave, in order."""
    deadline = time.monotonic() + MAX_SECONDS
    timed = [dataclasses.replace(rule, holds=functools.partial(_in_time, rule, deadline)) for rule in constraints]
    listing = None
    for max_rows, max_evaluations in (_QUICK_EFFORT, *_EFFORTS) if math.prod(sizes) >= _VAST else _EFFORTS:
        try:
            listing = _grow(sizes, timed, np.random.default_rng(seed), max_rows, max_evaluations, among)
        except TimeoutError as error:
            if listing is None or not len(listing.points):
                raise InputError(f"the rules take over {MAX_SECONDS:g} s to apply; simplify the rule {error}") from None
            break
        if (max_rows, max_evaluations) == _QUICK_EFFORT:
            is_nearly_whole = listing.count <= _EFFORTS[-1][0]
        else:
            is_nearly_whole = max_evaluations == _EFFORTS[0][1] and listing.count <= 3 * len(listing.points)
        if listing.complete or (len(listing.points) >= _ENOUGH and not is_nearly_whole):
            break
    assert listing is not None
    return listing


def _in_time(rule: Constraint, deadline: float, indices: Point) -> bool:
    if time.monotonic() > deadline:
        raise TimeoutError(rule.label)
    return rule.holds(indices)


def _grow(
    sizes: Sequence[int],
    constraints: Sequence[Constraint],
    rng: np.random.Generator,
    max_rows: int,
    max_evaluations: int,
    among: PointArray | None,
) -> Listing:
    """Adds one parameter at a time and applies each rule as soon as it can, thinning rows that grow too many."""
    rows = np.zeros((1, len(sizes)), np.int32) if among is None else among
    thinning = 1.0
    placed = set(range(len(sizes) * (among is not None)))
    waiting = list(constraints)
    while waiting or len(placed) < len(sizes):
        rule = min(waiting, key=lambda rule: math.prod(sizes[a] for a in set(rule.axes) - placed), default=None)
        for axis in sorted(set(rule.axes if rule else range(len(sizes))) - placed):
            placed.add(axis)
            total = len(rows) * sizes[axis]
            if rule and max_rows < total <= _SCREENED * max_rows:
                screened = _screened(rows, axis, sizes[axis], rule, placed, max_rows)
                if screened is not None:
                    rows = screened
                    continue
            picks = np.arange(total) if total <= max_rows else rng.choice(total, max_rows, replace=False)
            thinning *= total / max(1, len(picks))
            rows = _extended(rows, axis, sizes[axis], picks)
        if rule is None:
            break
        waiting.remove(rule)
        if len(rows) and (holding := rule.screen(rows, placed)) is not None:
            rows = rows.compress(holding, axis=0)
        elif len(rows):
            first, group = _group(rows, rule.axes, sizes)
            judged = np.arange(len(first))
            if len(first) > max_evaluations:
                judged = rng.choice(len(first), max_evaluations, replace=False)
                thinning *= len(first) / max_evaluations
            passed = np.zeros(len(first), bool)
            passed[judged] = [rule.holds(tuple(row)) for row in rows[first[judged]][:, list(rule.axes)].tolist()]
            rows = rows[passed[group]]
        if not len(rows):
            return Listing(rows, thinning == 1, 0, rule.label)
    if thinning == 1 and len(sizes) and among is None:
        rows = rows[np.lexsort(rows.T[::-1])]
    return Listing(rows, thinning == 1, round(len(rows) * thinning))


def _extended(rows: PointArray, axis: int, size: int, picks: NDArray[np.intp]) -> PointArray:
    rows = rows.take(picks // size, axis=0)
    rows[:, axis] = picks % size
    return rows


def _screened(
    rows: PointArray, axis: int, size: int, rule: Constraint, placed: Set[int], max_rows: int
) -> PointArray | None:
    """Return every row with every value on an axis that the rule leaves, or None where those are too many."""
    kept, total = list[PointArray](), len(rows) * size
    for start in range(0, total, max_rows):
        some = _extended(rows, axis, size, np.arange(start, min(total, start + max_rows)))
        if (holding := rule.screen(some, placed)) is None:
            return None
        kept.append(some[holding])
        if sum(map(len, kept)) > max_rows:
            return None
    return np.concatenate(kept)


def _group(rows: PointArray, axes: Sequence[int], sizes: Sequence[int]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Group the rows that agree on `axes`, and return the first row of each group and each row's group."""
    codes = np.zeros(len(rows), np.int64)
    for axis in axes:
        if codes.max() >= 1 << 40:
            codes = np.unique(codes, return_inverse=True)[1].astype(np.int64)
        codes = codes * sizes[axis] + rows[:, axis]
    _, first, group = np.unique(codes, return_index=True, return_inverse=True)
    return first, group

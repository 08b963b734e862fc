"""Finding the legal points of a space. A point holds, for each parameter, the index of its value."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.errors import InputError

Point = tuple[int, ...]
PointArray = NDArray[np.int32]


class _Effort(NamedTuple):
    """How much work one attempt at a listing may do: the rows that it holds, and its evaluations of any one rule."""

    max_rows: int
    max_evaluations: int


_USUAL_EFFORT = _Effort(300_000, 50_000)
# The greater efforts are for spaces that the usual one nearly lists, or where it finds next to nothing.
_EFFORTS = (_USUAL_EFFORT, _Effort(1_000_000, 150_000), _Effort(1_000_000, 1_000_000))
# A space of this many points gets a quick look first, which is all that it needs where it could never be listed.
_VAST = 10**8
_QUICK_EFFORT = _Effort(300_000, 20_000)
# A random part of the legal points must have this many for the search to do without a greater effort.
_ENOUGH = 100
# A rule that is applied to whole arrays may see this many times the rows that are held, a slice at a time.
_SCREENED = 32
MAX_SECONDS = 30.0


@dataclass(frozen=True)
class Constraint:
    """A rule on the parameters at `axes`. `holds` takes the value indices of just those.

    `screen` takes many rows of indices, and the axes that are filled in. With all of its own, it says which rows hold,
    or gives None where it cannot. With only some, it says which could.
    """

    label: str
    axes: tuple[int, ...]
    holds: Callable[[Point], bool]
    screen: Callable[[PointArray, Set[int]], NDArray[np.bool_] | None] = lambda rows, placed: None


@dataclass(frozen=True)
class Listing:
    """A space's legal points: all of them where `complete`, and else a random part, with `count` an estimate.

    Where there are none, `emptied_by` is the label of the rule that removed the last.
    """

    points: PointArray
    complete: bool
    count: int
    emptied_by: str | None = None


def list_points(
    sizes: Sequence[int], constraints: Sequence[Constraint], seed: int = 0, among: PointArray | None = None
) -> Listing:
    """List the points that meet all constraints, with ever more effort until the listing is whole or good enough.

    `sizes` counts each parameter's values. `among` has all the points that other rules leave, in order.
    """
    deadline = time.monotonic() + MAX_SECONDS
    timed = [dataclasses.replace(rule, holds=functools.partial(_in_time, rule, deadline)) for rule in constraints]

    listing = None
    for effort in (_QUICK_EFFORT, *_EFFORTS) if math.prod(sizes) >= _VAST else _EFFORTS:
        try:
            listing = _Growth(sizes, effort, np.random.default_rng(seed), among).apply(timed)
        except TimeoutError as error:
            if listing is None or not len(listing.points):
                raise InputError(f"the rules take over {MAX_SECONDS:g} s to apply; simplify the rule {error}") from None
            break
        if listing.complete or (len(listing.points) >= _ENOUGH and not _could_be_completed(listing, effort)):
            break
    assert listing is not None
    return listing


def _could_be_completed(listing: Listing, effort: _Effort) -> bool:
    """Say whether a greater effort is likely to list all the points."""
    if effort == _QUICK_EFFORT:
        return listing.count <= _EFFORTS[-1].max_rows
    return effort == _USUAL_EFFORT and listing.count <= 3 * len(listing.points)


def _in_time(rule: Constraint, deadline: float, indices: Point) -> bool:
    if time.monotonic() > deadline:
        raise TimeoutError(rule.label)
    return rule.holds(indices)


class _Growth:
    """One attempt at a listing. It adds a parameter at a time, and applies each rule as soon as it can.

    A row is a point whose `placed` axes have values. Where the rows grow too many, a random part of them is kept, and
    each then stands for `thinning` rows.
    """

    def __init__(
        self, sizes: Sequence[int], effort: _Effort, rng: np.random.Generator, among: PointArray | None
    ) -> None:
        self._sizes = sizes
        self._effort = effort
        self._rng = rng
        self._is_in_order = among is not None
        self._rows = np.zeros((1, len(sizes)), np.int32) if among is None else among
        self._placed = set() if among is None else set(range(len(sizes)))
        self._thinning = 1.0

    def apply(self, constraints: Sequence[Constraint]) -> Listing:
        waiting = list(constraints)
        while waiting:
            rule = min(waiting, key=self._growth_for)
            waiting.remove(rule)
            self._place(rule.axes, rule)
            if len(self._rows):
                self._rows = self._rows.compress(self._holding(rule), axis=0)
            if not len(self._rows):
                return Listing(self._rows, self._thinning == 1, 0, rule.label)
        self._place(range(len(self._sizes)), None)

        rows, is_complete = self._rows, self._thinning == 1
        if is_complete and self._sizes and not self._is_in_order:
            rows = rows[np.lexsort(rows.T[::-1])]
        return Listing(rows, is_complete, round(len(rows) * self._thinning))

    def _growth_for(self, rule: Constraint) -> int:
        """Return the factor by which the rows must grow before a rule can be applied."""
        return math.prod(self._sizes[axis] for axis in set(rule.axes) - self._placed)

    def _place(self, axes: Iterable[int], rule: Constraint | None) -> None:
        """Give the rows every value of some more axes. The `rule` that needs those may keep their number down."""
        max_rows = self._effort.max_rows
        for axis in sorted(set(axes) - self._placed):
            self._placed.add(axis)
            size = self._sizes[axis]
            total = len(self._rows) * size
            if rule and max_rows < total <= _SCREENED * max_rows:
                screened = _screened(self._rows, axis, size, rule, self._placed, max_rows)
                if screened is not None:
                    self._rows = screened
                    continue
            picks = np.arange(total) if total <= max_rows else self._rng.choice(total, max_rows, replace=False)
            self._thinning *= total / max(1, len(picks))
            self._rows = _extended(self._rows, axis, size, picks)

    def _holding(self, rule: Constraint) -> NDArray[np.bool_]:
        """Say which rows meet a rule: all at once where it can, and else once for each combination of its values."""
        if (holding := rule.screen(self._rows, self._placed)) is not None:
            return holding

        first, group = _group(self._rows, rule.axes, self._sizes)
        judged = np.arange(len(first))
        if len(first) > self._effort.max_evaluations:
            judged = self._rng.choice(len(first), self._effort.max_evaluations, replace=False)
            self._thinning *= len(first) / len(judged)

        passed = np.zeros(len(first), bool)
        passed[judged] = [rule.holds(tuple(row)) for row in self._rows[first[judged]][:, list(rule.axes)].tolist()]
        return passed[group]


def _extended(rows: PointArray, axis: int, size: int, picks: NDArray[np.intp]) -> PointArray:
    """Return some of the pairs of a row and a value on an axis. Pick i has row i // size and value i % size."""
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

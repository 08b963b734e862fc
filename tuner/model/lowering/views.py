"""Strided views of flat tensors. Pure arithmetic."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuner.model.steps import Tensor

Shape = tuple[int, ...]
Order = Sequence[int]
"""A tensor's axes as they lie in memory, the outermost first. An nchw shape in nhwc memory has (0, 2, 3, 1)."""
Window = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class View:
    """An array whose element i is `tensor[offset + sum(i * strides)]`.

    With a `window`, which has a start and a stop for each axis, only the elements inside that exist.
    """

    tensor: Tensor
    shape: Shape
    strides: Shape
    offset: int = 0
    window: Window | None = None

    @classmethod
    def dense(cls, tensor: Tensor, shape: Sequence[int], order: Order | None = None) -> "View":
        """Return a whole tensor whose axes lie in an order, which is row-major by default."""
        return cls(tensor, tuple(shape), _dense_strides(tuple(shape), None if order is None else tuple(order)))

    @property
    def bounds(self) -> Window:
        """The window, which is the whole shape where there is none."""
        return self.window or tuple((0, size) for size in self.shape)

    @property
    def distinct_elements(self) -> int:
        """How many of the tensor's elements it shows."""
        return math.prod(stop - start for (start, stop), step in zip(self.bounds, self.strides, strict=True) if step)

    def is_dense(self, order: Order) -> bool:
        """Say whether the tensor starts with exactly this view's elements, with their axes in an order."""
        wanted = _dense_strides(self.shape, tuple(order))
        has_strides = all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, wanted, strict=True))
        return has_strides and not self.offset and not self.window

    def shows_same(self, other: "View") -> bool:
        """Say whether two views have the same elements, whatever the strides of their axes of one element."""
        if dataclasses.replace(other, strides=self.strides) != self:
            return False
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, other.strides, strict=True))

    def varies_along(self, axis: int) -> bool:
        size = self.shape[axis]
        return size > 1 and (self.strides[axis] != 0 or self.bounds[axis] != (0, size))

    def first_along(self, axis: int) -> "View":
        """Return the view without an axis along which it does not vary."""
        return self.permuted([each for each in range(len(self.shape)) if each != axis])

    def without_repeats(self) -> "View":
        """Return a constant's view with no stride on the axes along which its values are all the same."""
        values = self.tensor.values
        if values is None or self.window:
            return self

        steps = [step * values.itemsize for step in self.strides]
        sizes = [size if step else 1 for size, step in zip(self.shape, steps, strict=True)]
        array = np.lib.stride_tricks.as_strided(values[self.offset :], sizes, steps, writeable=False)
        repeats = [(array == array.take([0], axis)).all() for axis in range(array.ndim)]
        strides = tuple(0 if is_repeated else step for is_repeated, step in zip(repeats, self.strides, strict=True))
        return dataclasses.replace(self, strides=strides)

    def through(self, copied: "View") -> "View | None":
        """Return the same elements in another view's tensor, given that this one's tensor is a dense copy of that view.

        Return None where no strides give that, because an axis runs on from one of the copied axes into the next.
        """
        if self.window or copied.window or min(self.strides, default=0) < 0:
            return None
        merged = copied.reshaped(merged_shape([copied]))
        assert merged is not None

        # The offset and each stride are places in the copy, which have an index on each of the copied axes.
        steps = [step if size > 1 else 0 for size, step in zip(self.shape, self.strides, strict=True)]
        places = np.array(np.unravel_index([self.offset, *steps], merged.shape))
        last = places @ [1, *(size - 1 for size in self.shape)]
        if any(last >= merged.shape):
            return None
        offset, *strides = (merged.strides @ places).tolist()
        return View(copied.tensor, self.shape, tuple(strides), copied.offset + offset)

    def permuted(self, order: Order) -> "View":
        return dataclasses.replace(
            self,
            shape=tuple(self.shape[axis] for axis in order),
            strides=tuple(self.strides[axis] for axis in order),
            window=self.window and tuple(self.window[axis] for axis in order),
        )

    def broadcast(self, shape: Shape) -> "View":
        added = len(shape) - len(self.shape)
        strides = [0] * added
        window = [(0, size) for size in shape[:added]]
        for size, own_size, step, bounds in zip(shape[added:], self.shape, self.strides, self.bounds, strict=True):
            strides.append(step if size == own_size else 0)
            window.append(bounds if size == own_size else (0, size))
        return View(self.tensor, shape, tuple(strides), self.offset, self.window and tuple(window))

    def sliced(self, ranges: Sequence[range]) -> "View":
        """Return the elements at a range of each axis. The view may have no window."""
        pairs = list(zip(ranges, self.strides, strict=True))
        offset = self.offset + sum(each.start * step for each, step in pairs)
        strides = tuple(step * each.step if len(each) > 1 else step for each, step in pairs)
        return View(self.tensor, tuple(map(len, ranges)), strides, offset)

    def placed(self, shape: Shape, starts: Sequence[int]) -> "View":
        """Return the view as a window of a larger shape. It may have no window yet."""
        offset = self.offset - sum(start * step for start, step in zip(starts, self.strides, strict=True))
        window = tuple((start, start + size) for start, size in zip(starts, self.shape, strict=True))
        return View(self.tensor, shape, self.strides, offset, window)

    def cropped(self) -> "View":
        """Return the elements inside the window, as a view that has none."""
        return dataclasses.replace(self, window=None).sliced([range(*ends) for ends in self.bounds])

    def in_wider_rows(self, length: int, wide: Tensor, pitch: int, offset: int) -> "View | None":
        """Return the same elements once the tensor's rows of `length` lie in `wide`, `pitch` apart from `offset` on.

        Return None where no strides give that, because an axis runs on from one row into the next.
        """
        inside = self.cropped()
        row, column = divmod(inside.offset, length)

        # An axis either steps over whole rows, or must stay within one.
        spans = [(size - 1) * step for size, step in zip(inside.shape, self.strides, strict=True) if step % length]
        leftmost = column + sum(span for span in spans if span < 0)
        rightmost = column + sum(span for span in spans if span > 0)
        if leftmost < 0 or rightmost >= length:
            return None

        strides = tuple(step if step % length else step // length * pitch for step in self.strides)
        before_window = sum(start * step for (start, _), step in zip(self.bounds, strides, strict=True))
        return View(wide, self.shape, strides, row * pitch + offset + column - before_window, self.window)

    def reshaped(self, shape: Shape) -> "View | None":
        """Return the same elements in row-major order under another shape, or None where no strides give that."""
        layout = _reshaped_layout(self.shape, self.strides, self.window, shape)
        if layout is None:
            return None
        strides, window = layout
        return View(self.tensor, shape, strides, self.offset, window)


@functools.lru_cache(maxsize=256)
def _dense_strides(shape: Shape, order: tuple[int, ...] | None) -> Shape:
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


@functools.lru_cache(maxsize=256)
def _reshaped_layout(
    old: Shape, old_strides: Shape, old_window: Window | None, shape: Shape
) -> tuple[Shape, Window | None] | None:
    """Return a view's strides and window under another shape, if it has any. A model's layers repeat these."""
    bounds = old_window or tuple((0, size) for size in old)
    strides: dict[int, int] = {}
    window = [(0, size) for size in shape]
    for old_axes, new_axes in reshape_groups(old, shape):
        if any(old_strides[a] != old_strides[b] * old[b] for a, b in itertools.pairwise(old_axes)):
            return None
        if len(old_axes) == len(new_axes) == 1:
            window[new_axes[0]] = bounds[old_axes[0]]
        elif any(bounds[axis] != (0, old[axis]) for axis in old_axes):
            return None

        step = old_strides[old_axes[-1]]
        for axis in reversed(new_axes):
            strides[axis] = step
            step *= shape[axis]

    # An axis of one element gets the stride that puts it just outside the next.
    for axis in reversed(range(len(shape))):
        strides.setdefault(axis, strides[axis + 1] * shape[axis + 1] if axis + 1 < len(shape) else 1)
    return tuple(strides[axis] for axis in range(len(shape))), old_window and tuple(window)


@functools.lru_cache(maxsize=256)
def reshape_groups(old: Shape, new: Shape) -> Sequence[tuple[Sequence[int], Sequence[int]]]:
    """Pair the shortest runs of two shapes' axes that hold the same elements. Axes of one element are left out.

    (2, 3, 4, 5) and (6, 2, 2, 5) give ([0, 1], [0]), ([2], [1, 2]) and ([3], [3]).
    """
    old_axes = [axis for axis, size in enumerate(old) if size != 1]
    new_axes = [axis for axis, size in enumerate(new) if size != 1]
    groups = []
    while old_axes:
        old_run, new_run = [old_axes.pop(0)], [new_axes.pop(0)]
        while difference := math.prod(old[axis] for axis in old_run) - math.prod(new[axis] for axis in new_run):
            if difference < 0:
                old_run.append(old_axes.pop(0))
            else:
                new_run.append(new_axes.pop(0))
        groups.append((old_run, new_run))
    return groups


def merged_shape(views: Sequence[View]) -> Shape:
    """Return the shape with the fewest axes, and at least one, to which views of one shape can all be reshaped."""
    shape = views[0].shape
    sizes: list[int] = []
    previous = None
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if previous is not None and all(_can_merge(view, previous, axis) for view in views):
            sizes[-1] *= size
        else:
            sizes.append(size)
        previous = axis
    return tuple(sizes) or (1,)


def _can_merge(view: View, outer: int, inner: int) -> bool:
    is_whole = all(view.bounds[axis] == (0, view.shape[axis]) for axis in (outer, inner))
    return is_whole and view.strides[outer] == view.strides[inner] * view.shape[inner]

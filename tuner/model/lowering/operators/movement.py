"""Operators that move data. All but a Gather only change views, and so are folded into whatever reads their result."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tuner.model.layers.nodes import LeftOut
from tuner.model.lowering.builder import StepBuilder, around, view_of
from tuner.model.lowering.node import Node, Operator, integers, known
from tuner.model.lowering.values import Value, number, where
from tuner.model.steps import Guard

# One launch joins values with up to this many views and this many parts in all.
_MOST_VIEWS = 12
_MOST_PARTS = 100


def reshape(
    node: Node, x: Value, shape: Value | None = None, *, allowzero: int = 0, axis: int = 1, axes: Sequence[int] = ()
) -> Value:
    """Lower a Reshape, Flatten, Squeeze or Unsqueeze. Shape inference has read their arguments."""
    return node.builder.reshape(x, node.shape)


def dropout(
    node: Node, x: Value, rate: Value | None = None, training: Value | None = None, *, ratio: float = 0, seed: int = 0
) -> list[Value]:
    if training and known(training, "training_mode") and (rate is None or known(rate, "ratio")):
        raise LeftOut("it is in training mode; export the model for inference")
    return [x, number(1, "bool" if node.opset >= 10 else x.dtype).broadcast(x.shape)]


def transpose(node: Node, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return x.permuted(range(x.rank)[::-1] if perm is None else perm)


def expand(node: Node, x: Value, shape: Value) -> Value:
    return (node.builder.settle(x) if x.shape != node.shape else x).broadcast(node.shape)


def tile(node: Node, x: Value, repeats: Value) -> Value:
    counts = integers(repeats, "repeats")
    spaced = node.builder.reshape(node.builder.settle(x), [each for size in x.shape for each in (1, size)])
    repeated = spaced.broadcast([each for pair in zip(counts, x.shape, strict=True) for each in pair])
    return node.builder.reshape(repeated, node.shape)


def depth_to_space(node: Node, x: Value, *, blocksize: int, mode: bytes = b"DCR") -> Value:
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    if _is_block_major(mode):
        blocks = node.builder.reshape(x, (batch, blocksize, blocksize, depth, height, width)).permuted(
            (0, 3, 4, 1, 5, 2)
        )
    else:
        blocks = node.builder.reshape(x, (batch, depth, blocksize, blocksize, height, width)).permuted(
            (0, 1, 4, 2, 5, 3)
        )
    return node.builder.reshape(blocks, node.shape)


def space_to_depth(node: Node, x: Value, *, blocksize: int, mode: bytes = b"DCR") -> Value:
    batch, channels, height, width = x.shape
    blocks = node.builder.reshape(x, (batch, channels, height // blocksize, blocksize, width // blocksize, blocksize))
    order = (0, 3, 5, 1, 2, 4) if _is_block_major(mode) else (0, 1, 3, 5, 2, 4)
    return node.builder.reshape(blocks.permuted(order), node.shape)


def _is_block_major(mode: bytes) -> bool:
    if mode not in (b"DCR", b"CRD"):
        raise LeftOut("the value of its attribute mode is not understood")
    return mode == b"DCR"


def slice_of(
    node: Node,
    x: Value,
    first: Value | None = None,
    last: Value | None = None,
    along: Value | None = None,
    steps: Value | None = None,
    *,
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    axes: Sequence[int] = (),
) -> Value:
    """Lower a Slice, whose arguments are attributes up to opset 9. The output's shape stands for its ends."""
    starts = integers(first or starts, "starts")
    axes = integers(along or axes, "axes") or range(len(starts))
    ranges = list(map(range, x.shape))
    for axis, start, step in zip(axes, starts, integers(steps, "steps") or [1] * len(starts), strict=True):
        start = min(max(start + x.shape[axis] if start < 0 else start, 0), x.shape[axis] - 1)
        ranges[axis] = range(start, start + step * node.shape[axis], step)
    return _sliced(node.builder, x, ranges)


def split_up(
    node: Node, x: Value, sizes: Value | None = None, *, axis: int, split: Sequence[int] = (), num_outputs: int = 0
) -> list[Value]:
    """Lower a Split. The outputs' shapes stand for its sizes."""
    ends = itertools.accumulate((shape[axis] for shape in node.shapes), initial=0)
    return [_part(node.builder, x, axis, range(start, stop)) for start, stop in itertools.pairwise(ends)]


def _part(builder: StepBuilder, x: Value, axis: int, places: range) -> Value:
    ranges = list(map(range, x.shape))
    ranges[axis] = places
    return _sliced(builder, x, ranges)


def _sliced(builder: StepBuilder, x: Value, ranges: Sequence[range]) -> Value:
    if not all(ranges):
        return Value.constant(np.empty([len(each) for each in ranges], x.dtype))
    if any(not (0 <= each[0] < size and 0 <= each[-1] < size) for each, size in zip(ranges, x.shape, strict=True)):
        raise LeftOut("it reaches outside its input")
    return builder.without_windows(x).with_views([len(each) for each in ranges], lambda view: view.sliced(ranges))


def concat(node: Node, *inputs: Value, axis: int) -> Value:
    joined: list[Value] = []
    for x in (each for each in inputs if each.size):
        views = sum(len(each.views) or 1 for each in (*joined, x))
        if views > _MOST_VIEWS or sum(len(each.parts) + 3 for each in (*joined, x)) > _MOST_PARTS:
            joined = [node.builder.settle(_joined(node.builder, joined, axis))]
        joined.append(x)
    return _joined(node.builder, joined, axis)


def _joined(builder: StepBuilder, values: Sequence[Value], axis: int) -> Value:
    if len(values) == 1:
        return values[0]
    shape = list(values[0].shape)
    shape[axis] = sum(each.shape[axis] for each in values)

    result = None
    starts = [0] * len(shape)
    for x in values:
        placed, is_inside = builder.placed(x, shape, starts)
        result = placed if result is None else where(is_inside, placed, result)
        starts[axis] += x.shape[axis]
    assert result is not None
    return result


def pad(
    node: Node,
    x: Value,
    amounts: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: bytes,
    pads: Sequence[int] = (),
    value: float = 0,
) -> Value:
    """Lower a Pad, whose arguments are attributes up to opset 10."""
    pads = integers(amounts or pads, "pads")
    before, after = [0] * x.rank, [0] * x.rank
    for place, axis in enumerate(integers(axes, "axes") if axes else range(x.rank)):
        before[axis], after[axis] = pads[place], pads[place + len(pads) // 2]

    # A negative amount crops.
    if any(each < 0 for each in pads):
        kept = [range(max(0, -a), size - max(0, -b)) for a, b, size in zip(before, after, x.shape, strict=True)]
        x = _sliced(node.builder, x, kept)
        before, after = [max(0, each) for each in before], [max(0, each) for each in after]
    if x.shape == node.shape:
        return x

    if mode == b"constant":
        outside = node.builder.reshape(fill, ()) if fill and fill.size else number(value, x.dtype)
        if x.size == 0:
            return outside.broadcast(node.shape)
        placed, is_inside = node.builder.placed(x, node.shape, before)
        return where(is_inside, placed, outside)

    if mode not in (b"reflect", b"edge", b"wrap"):
        raise LeftOut("the value of its attribute mode is not understood")
    for axis, widths in enumerate(zip(before, after, strict=True)):
        if any(widths):
            places = np.pad(np.arange(x.shape[axis], dtype=np.int32), widths, mode.decode())  # type: ignore[call-overload]
            x = _gathered(node.builder, x, Value.constant(places), axis)
    return x


def gather(node: Node, x: Value, indices: Value, *, axis: int) -> Value:
    axis %= x.rank
    length = x.shape[axis]
    if (places := indices.array) is not None:
        if (strays := places[(places < -length) | (places >= length)]).size:
            raise LeftOut(f"its index {strays[0]} is out of range for an axis of {length}")
        if places.size == 1:
            place = places.item() % length
            return node.builder.reshape(_part(node.builder, x, axis, range(place, place + 1)), node.shape)
    return node.builder.reshape(_gathered(node.builder, x, indices, axis), node.shape)


def gather_at_places(node: Node, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    """Lower a GatherND, as a Gather from the axes that its indices span, which are merged into one."""
    builder = node.builder
    spanned = x.shape[: batch_dims + indices.shape[-1]]
    rest = x.shape[len(spanned) :]
    outer = indices.shape[:-1]

    # Each leading axis has its own place as its index.
    own_places = np.indices(outer, sparse=True)[:batch_dims]
    if (given := indices.array) is not None:
        coordinates = np.broadcast_arrays(*own_places, *np.moveaxis(given, -1, 0))
        if any(((each < -size) | (each >= size)).any() for each, size in zip(coordinates, spanned, strict=True)):
            raise LeftOut(f"one of its indices is out of range for axes of {list(spanned)}")
        flat = np.asarray(np.ravel_multi_index(coordinates, spanned, mode="wrap"), np.int64)
        if np.array_equal(flat.reshape(-1), np.arange(math.prod(spanned))):
            return builder.reshape(x, node.shape)  # It takes everything in order, as transformers takes a padding mask.
        places = Value.constant(flat)
    else:
        columns = [_part(builder, indices, -1, range(axis, axis + 1)) for axis in range(indices.shape[-1])]
        parts = [*map(Value.constant, own_places), *(builder.reshape(each, outer) for each in columns)]
        places = _merged_index(builder, parts, spanned)

    merged = builder.reshape(x, (math.prod(spanned), *rest))
    return builder.reshape(_gathered(builder, merged, places, 0), node.shape)


def _merged_index(builder: StepBuilder, indices: Sequence[Value], sizes: Sequence[int]) -> Value:
    """Return the index that several have once their axes are merged. It is out of range where any of them is."""
    merged = number(0, "int64")
    count = 1
    for index, size in zip(indices, sizes, strict=True):
        count *= size
        inside = merged * size + where(index < 0, index + size, index)
        merged = builder.settle(where(index < -size, count, where(index < size, inside, number(count, "int64"))))
    return merged


def _gathered(builder: StepBuilder, x: Value, indices: Value, axis: int) -> Value:
    """Return the slices of an axis at some indices, which count as one axis."""
    order = x.order
    outer, length, inner = around(x, order, order.index(axis))
    reads = {"x": builder.store(x, order), "indices": builder.store(indices)}
    fields = {"outer": outer, "length": length, "count": indices.size, "inner": inner}
    written = builder.run("gather", fields | {"dtype": reads["x"].dtype, "index_dtype": indices.dtype}, reads)

    if indices.array is None:
        message = f"an index of the Gather {builder.node} is outside the range from {-length} to {length - 1}"
        builder.guards.append(Guard(written["strays"], message))
    return view_of(written["y"], (*x.shape[:axis], indices.size, *x.shape[axis + 1 :]), x.dtype, order)


OPERATORS: dict[str, Operator] = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), reshape),
    "Identity": lambda node, x: x,
    "Dropout": dropout,
    "Transpose": transpose,
    "Expand": expand,
    "Tile": tile,
    "DepthToSpace": depth_to_space,
    "SpaceToDepth": space_to_depth,
    "Slice": slice_of,
    "Split": split_up,
    "Concat": concat,
    "Pad": pad,
    "Gather": gather,
    "GatherND": gather_at_places,
}

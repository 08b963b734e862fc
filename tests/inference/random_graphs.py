"""Seeded random graphs of every operator that a model may have, each with what ONNX Runtime computes for it.

ONNX Runtime runs each node as it is added, so a *move* sees the real shapes and values, and a move that it refuses is
taken back. A tensor is *exact* where every engine gives it the same bits. Only those are rounded or compared.
"""

import numpy as np
import onnx
from onnx import helper

from tests import onnx_graphs
from tests.onnx_graphs import RUNTIME, RandomModel
from tuner.model.reading.graph import session

# Floats stay below this, so that one tolerance suits all of a graph.
_LARGEST = 40
_MOST_ELEMENTS = 3000
_INTEGERS = (np.int8, np.uint8, np.int32, np.int64)
_KEEP_BITS = {
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Transpose", "Slice", "Split", "Concat"),
    *(
        "Pad",
        "Expand",
        "Tile",
        "DepthToSpace",
        "SpaceToDepth",
        "Gather",
        "GatherND",
        "Where",
        "Abs",
        "Neg",
        "Relu",
        "Min",
        "Max",
    ),
    *("Floor", "Ceil", "Round", "ReduceMax", "ReduceMin", "MaxPool", "GlobalMaxPool"),
}


class Unfit(Exception):
    """A move does not suit the tensors that there are."""


class RandomGraph(RandomModel):
    """A model whose `values` are known while it grows. `pool` has the tensors that the next move may read."""

    def __init__(self, seed, is_narrowed=False):
        super().__init__(seed, has_halves=not is_narrowed)
        self.has_halves = is_narrowed or self.dtype == np.float16
        self.values, self.exact, self.pool = {}, set(), []

    def tensor(self, draw, kind=None):
        values = np.asarray(draw())
        name = super().tensor(lambda: values, kind)
        self.values[name] = values
        with np.errstate(over="ignore"):
            if values.dtype.kind != "f" or np.array_equal(values, values.astype(np.float16)):
                self.exact.add(name)
        return name

    def fresh(self, shape, dtype=None, kind=None):
        """Add a tensor of small numbers that float16 holds exactly."""
        dtype = np.dtype(dtype or self.dtype)
        whole = self.rng.integers(0 if dtype.kind in "ub" else -24, 2 if dtype.kind == "b" else 25, shape)
        return self.tensor(lambda: np.asarray(whole / 8 if dtype.kind == "f" else whole, dtype), kind)

    def longs(self, values):
        """Add sizes or axes. Now and then they are an input, whose values then decide shapes."""
        return self.tensor(lambda: np.asarray(values, np.int64), self.pick(*["constant"] * 8, "input", "both"))

    def node(self, op_type, *inputs, **attributes):
        return self.node_with(1, op_type, *inputs, **attributes)[0]

    def node_with(self, count, op_type, *inputs, captured=(), **attributes):
        """Add a node with `count` outputs, and run it. Its subgraphs read the `captured` tensors."""
        name = f"{op_type}{len(self.nodes)}"
        outputs = [f"{name}_{place}" for place in range(count)]
        node = helper.make_node(op_type, inputs, outputs, name, **attributes)
        reads = {each: self.values[each] for each in (*inputs, *captured) if each}

        for output, values in zip(outputs, self._run(node, reads), strict=True):
            is_float = values.dtype.kind == "f"
            if values.size > _MOST_ELEMENTS or values.ndim > 6:
                raise Unfit
            if is_float and op_type != "Cast" and not np.all(np.abs(values) <= _LARGEST):
                raise Unfit
            self.values[output] = values
            self.exact.discard(output)
            if not is_float or (op_type in _KEEP_BITS and self.exact.issuperset(reads)):
                self.exact.add(output)
        self.nodes.append(node)
        return outputs

    def node_by_opset(self, since, op_type, x, count=1, **arguments):
        """Add a node whose lists are attributes before an opset, and inputs from then on."""
        lists = {name: each for name, each in arguments.items() if isinstance(each, list)}
        if self.opset < since:
            return self.node_with(count, op_type, x, **{k: v for k, v in arguments.items() if v != []})
        others = {name: each for name, each in arguments.items() if name not in lists}
        return self.node_with(count, op_type, x, *map(self.longs, lists.values()), **others)

    def _run(self, node, reads):
        inputs = [
            helper.make_tensor_value_info(name, element_of(each.dtype), each.shape) for name, each in reads.items()
        ]
        graph = helper.make_graph([node], "one", inputs, [onnx.ValueInfoProto(name=name) for name in node.output])
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid(RUNTIME, 1)]
        try:
            return session(helper.make_model(graph, ir_version=10, opset_imports=imports)).run(None, reads)
        except Exception as error:  # ONNX Runtime's errors have no other common class.
            raise Unfit from error

    def choose(self, kinds="fiub", ranks=range(7), is_exact=False, may_be_empty=False):
        """Return a tensor of the pool, most often the latest that suits."""
        suited = [
            name
            for name in self.pool
            if self.values[name].dtype.kind in kinds
            and self.values[name].ndim in ranks
            and (name in self.exact or not is_exact)
            and (self.values[name].size or may_be_empty)
        ]
        if not suited:
            raise Unfit
        return suited[-1] if self.chance(0.65) else self.pick(*suited)

    def partner(self, x, dtype=None, is_exact=False):
        """Return a tensor that broadcasts against another: one of the pool, or a new one."""
        shape, dtype = self.shape(x), dtype or self.values[x].dtype
        suited = [
            name
            for name in self.pool
            if self.values[name].dtype == dtype
            and (name in self.exact or not is_exact)
            and all(a == b or 1 in (a, b) for a, b in zip(shape[::-1], self.shape(name)[::-1], strict=False))
        ]
        if suited and self.chance(0.6):
            return self.pick(*suited)
        sizes = [self.pick(size, size, 1) if size != 1 else self.pick(1, 1, 2) for size in shape]
        return self.fresh(sizes[self.pick(0, 0, self.rng.integers(len(shape) + 1)) :], dtype)

    def shape(self, name):
        return self.values[name].shape

    def axes(self, x, count=None):
        """Return distinct axes of a tensor in any order, some counted from the end."""
        if not (rank := len(self.shape(x))):
            raise Unfit
        chosen = self.rng.permutation(rank)[: count or self.rng.integers(1, rank + 1)].tolist()
        return [axis - rank if self.chance(0.3) else axis for axis in chosen]

    def attempt(self, move):
        """Make a move, or take it back."""
        before = len(self.nodes), len(self.outputs), dict(self.stored), dict(self.draws), self.opset
        try:
            made = move(self)
            if self.opset != before[-1]:
                raise Unfit
        except Unfit:
            del self.nodes[before[0] :], self.outputs[before[1] :]
            self.stored, self.draws, self.opset = before[2:]
        else:
            self.pool += [made] if isinstance(made, str) else made


def element_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def new_input(g):
    shape = [g.pick(1, 1, 2, 2, 3, 4, 4, 5, 6) for _ in range(g.pick(0, 1, 2, 3, 3, 4, 4, 4, 5))]
    if shape and g.chance(0.04):
        shape[g.rng.integers(len(shape))] = 0
    return g.fresh(shape, g.pick(*[g.dtype] * 12, *_INTEGERS, bool), "input")


def transpose(g):
    x = g.choose(ranks=range(1, 7), may_be_empty=True)
    return g.node("Transpose", x, **({"perm": g.rng.permutation(len(g.shape(x))).tolist()} if g.chance(0.9) else {}))


def reshape(g):
    x = g.choose()
    rest, shape = g.values[x].size, []
    for _ in range(g.pick(0, 1, 2, 3, 4)):
        shape.append(g.pick(*(size for size in range(1, 13) if rest % size == 0)))
        rest //= shape[-1]
    shape = g.rng.permutation([*shape, g.pick(rest, -1)]).tolist()
    if g.chance(0.3):
        shape = g.pick([0, -1], [0, 0, -1], [-1, *g.shape(x)[-1:]], [], list(g.shape(x)[::-1]))
    return g.node("Reshape", x, g.longs(shape))


def rename_axes(g):
    x = g.choose(may_be_empty=True)
    rank = len(g.shape(x))
    op_type = g.pick("Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")
    if op_type == "Flatten":
        return g.node(op_type, x, axis=int(g.rng.integers(-rank, rank + 1)))
    if op_type == "Squeeze" and g.chance(0.7):
        return g.node_by_opset(13, op_type, x, axes=[g.shape(x).index(1) if 1 in g.shape(x) else 0])
    if op_type == "Unsqueeze":
        return g.node_by_opset(13, op_type, x, axes=[int(g.rng.integers(-rank - 1, rank + 1))])
    return g.node(op_type, x)


def slice_of(g):
    x = g.choose(ranks=range(1, 7), may_be_empty=True)
    axes = g.axes(x)
    steps = [g.pick(1, 1, 1, 2, 3, -1, -1, -2) if g.opset >= 10 else 1 for _ in axes]
    starts = [g.pick(0, 0, 1, -2, -9) if step > 0 else g.pick(-1, -1, 2, 9) for step in steps]
    ends = [g.pick(2**63 - 1, 99, 3, -1) if step > 0 else g.pick(-(2**63), -99, 0, 2**63 - 1) for step in steps]
    return g.node_by_opset(
        10, "Slice", x, starts=starts, ends=ends, axes=axes, **({"steps": steps} if g.opset >= 10 else {})
    )


def split(g):
    x = g.choose(ranks=range(1, 7))
    (axis,), count = g.axes(x, 1), g.pick(1, 2, 2, 3)
    if g.chance(0.4):
        return g.node_with(count, "Split", x, axis=axis, **({"num_outputs": count} if g.opset >= 18 else {}))
    sizes = g.rng.multinomial(g.shape(x)[axis], [1 / count] * count).tolist()
    return g.node_by_opset(13, "Split", x, count, split=sizes, axis=axis)


def concat(g):
    x = g.choose(ranks=range(1, 7), may_be_empty=True)
    (axis,) = g.axes(x, 1)

    def other_sizes(name):
        return g.values[name].dtype, len(g.shape(name)), np.delete(g.shape(name), axis).tolist()

    suited = [name for name in g.pool if len(g.shape(name)) == len(g.shape(x)) and other_sizes(name) == other_sizes(x)]
    parts = [x]
    for _ in range(g.pick(0, 1, 1, 1, 2, 3, 30)):
        shape = list(g.shape(x))
        shape[axis] = g.pick(0, 1, 1, 2, 3)
        parts.append(g.pick(*suited) if g.chance(0.6) else g.fresh(shape, g.values[x].dtype))
    return g.node("Concat", *g.rng.permutation(parts).tolist(), axis=axis)


def pad(g):
    x = g.choose(ranks=range(1 if g.opset < 11 else 0, 6), may_be_empty=True)
    mode = g.pick("constant", "constant", "reflect", "edge", "wrap" if g.opset >= 19 else "edge")
    axes = g.axes(x) if g.opset >= 18 and g.chance(0.5) else None
    sizes = [g.shape(x)[axis] for axis in axes] if axes else g.shape(x)
    # Engines differ where a pad is longer than what it copies, or where it crops all of an axis.
    pads = [g.pick(0, 0, 0, 1, 2, -1 if mode == "constant" and size > 2 else 0) for size in (*sizes, *sizes)]
    pads = (
        pads
        if mode == "constant"
        else [min(each, max(size - 1, 0)) for each, size in zip(pads, (*sizes, *sizes), strict=True)]
    )
    if g.opset < 11:
        return g.node("Pad", x, mode=mode, pads=pads, value=g.pick(0.0, 1.5))
    fill = g.fresh((), g.values[x].dtype) if g.chance(0.6) else ""
    return g.node("Pad", x, g.longs(pads), fill, *([g.longs(axes)] if axes else []), mode=mode)


def repeat(g):
    x = g.choose(may_be_empty=True)
    if g.chance(0.5):
        return g.node("Tile", x, g.longs([g.pick(1, 1, 2, 2, 3) for _ in g.shape(x)]))
    sizes = [g.pick(1, 2, 3) if size == 1 else g.pick(1, size) for size in g.shape(x)]
    return g.node("Expand", x, g.longs(g.pick([], [], [2]) + sizes))


def move_blocks(g):
    x = g.choose(ranks=[4])
    if g.chance(0.5):
        return g.node("SpaceToDepth", x, blocksize=g.pick(1, 2, 2, 3))
    x = g.node("Concat", x, g.node("Neg", x), x, g.node("Abs", x), axis=1)
    return g.node("DepthToSpace", x, blocksize=2, **({"mode": g.pick("DCR", "CRD")} if g.opset >= 11 else {}))


def gather(g):
    x = g.choose(ranks=range(1, 6))
    (axis,) = g.axes(x, 1)
    size = g.shape(x)[axis]
    places = g.rng.integers(-size, size, g.pick((), (1,), (3,), (2, 2), (1, 1), (0,)))
    indices = g.tensor(lambda: np.asarray(places, g.pick(np.int32, np.int64)), g.pick("constant", "input"))
    return g.node("Gather", x, g.node("Transpose", indices) if g.chance(0.2) else indices, axis=axis)


def arithmetic(g):
    x = g.choose("fiu", may_be_empty=True)
    op_type = g.pick("Add", "Add", "Sub", "Mul", "Div", "Min", "Max", "Sum", "Pow")
    dtype = g.values[x].dtype
    if dtype.kind != "f" and np.abs(g.values[x]).max(initial=0) > 1000:
        raise Unfit
    if op_type == "Pow":
        return g.node(op_type, x, g.constant(g.pick(1, 2, 3), g.pick(dtype, np.int64)))
    if op_type == "Div":
        divisor = g.node("Max", g.partner(x), g.constant(1, dtype))
        return g.node(op_type, x, divisor)
    count = g.pick(0, 1, 1, 2, 20) if op_type in ("Min", "Max", "Sum") else 1
    return g.node(op_type, *g.rng.permutation([x, *(g.partner(x) for _ in range(count))]).tolist())


def smooth_chain(g):
    earlier = [g.choose("f", may_be_empty=True)]
    for _ in range(g.pick(1, 1, 1, 2, 4, 25)):
        earlier.append(onnx_graphs.smooth_step(g, earlier[-1], earlier))
    return [g.pick(*earlier), earlier[-1]]


def function(g):
    x = g.choose("f")
    op_type = g.pick("Sqrt", "Log", "Reciprocal", "Pow", "Exp", "Sin", "Cos")
    if op_type not in ("Exp", "Sin", "Cos"):
        x = g.node("Add", g.node("Abs", x), g.constant(1))
    return g.node(op_type, x, *([g.constant(g.pick(0.5, -1, 1.5))] if op_type == "Pow" else []))


def discrete(g):
    x = g.choose(is_exact=True, may_be_empty=True)
    if g.chance(0.4):
        to = g.pick(g.dtype, g.dtype, np.float32, np.int32, np.int64, np.int8, bool)
        if np.abs(g.values[x].astype(float)).max(initial=0) > _LARGEST:
            raise Unfit
        return g.node("CastLike", x, g.fresh((2,), to)) if g.chance(0.2) else g.node("Cast", x, to=element_of(to))
    if g.values[x].dtype == bool:
        return g.node("Not", x) if g.chance(0.3) else g.node(g.pick("And", "Or", "Xor", "Equal"), x, g.partner(x))
    if g.chance(0.4):
        return g.node(g.pick("Floor", "Ceil", "Round", "IsNaN", "Abs", "Neg", "Relu"), x)
    op_type = g.pick("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
    return g.node(op_type, x, g.partner(x, is_exact=True))


def where(g):
    x = g.choose(may_be_empty=True)
    return g.node("Where", g.partner(x, bool), *g.rng.permutation([x, g.partner(x)]).tolist())


def reduce(g):
    op_type = g.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ArgMax", "Global")
    x = g.choose("f" if op_type in ("ReduceMean", "ReduceL2") else "fiub", is_exact=op_type == "ArgMax")
    if op_type == "Global":
        return g.node(g.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    if op_type != "ArgMax" and (not g.shape(x) or g.chance(0.15)):
        return g.node(op_type, x, keepdims=g.pick(0, 1))
    if op_type == "ArgMax":
        last = {"select_last_index": g.pick(0, 1)} if g.opset >= 12 else {}
        return g.node(op_type, x, axis=g.axes(x, 1)[0], keepdims=g.pick(0, 1), **last)
    if g.opset >= 18 and g.chance(0.15):
        return g.node(op_type, x, g.longs([]), noop_with_empty_axes=g.pick(0, 1))
    return g.node_by_opset(13 if op_type == "ReduceSum" else 18, op_type, x, axes=g.axes(x), keepdims=g.pick(0, 1))


def normalize(g):
    x = g.choose("f", range(1, 6))
    shape, (axis,) = g.shape(x), g.axes(x, 1)
    op_type = g.pick("Softmax", "LogSoftmax", "Layer", "RMS", "Instance", "Group", "Linear")
    if op_type.endswith("Softmax"):
        return g.node(op_type, x, **({"axis": axis} if g.chance(0.8) else {}))
    if op_type == "Linear":
        return onnx_graphs.linear_step(g, x, shape)

    # A large epsilon keeps a flat row from magnifying rounding.
    if op_type in ("Layer", "RMS"):
        weights = [g.floats(shape[axis:]) for _ in range(g.pick(1, 2) if op_type == "Layer" else 1)]
        count = g.pick(1, 1, 3) if op_type == "Layer" else 1
        return g.node_with(count, f"{op_type}Normalization", x, *weights, axis=axis, epsilon=0.25)
    if not (channels := shape[1:2]):
        raise Unfit
    groups = {"num_groups": g.pick(1, 2, *channels)} if op_type == "Group" else {}
    return g.node(f"{op_type}Normalization", x, g.floats(channels), g.floats(channels), epsilon=0.25, **groups)


def spelt_out(g):
    """Spell out a norm or a softmax, or something that only looks like one."""
    x = g.choose("f", range(1, 5))
    shape = g.shape(x)
    usual_axes = list(range(len(shape)))[-g.pick(1, 1, 2) :]

    def usually(usual, *others):
        return usual if g.chance(0.92) else g.pick(*others)

    def reduced(op_type, name):
        since = 13 if op_type == "ReduceSum" else 18
        (result,) = g.node_by_opset(since, op_type, name, axes=usually(usual_axes, g.axes(x)), keepdims=usually(1, 0))
        return g.share(result)

    def quotient(a, b):
        if g.chance(0.5):
            return g.node("Div", a, b)
        inverse = g.node("Reciprocal", b) if g.chance(0.5) else g.node("Div", g.constant(usually(1, 2)), b)
        return g.node("Mul", *g.pick((a, inverse), (inverse, a)))

    if g.chance(0.3):
        powers = g.share(g.node("Exp", g.node("Sub", x, reduced("ReduceMax", x))))
        total = reduced("ReduceSum", powers)
        if g.values[total].min() < 0.5:
            raise Unfit
        return quotient(usually(powers, x), total)

    centred = g.share(g.node(usually("Sub", "Add"), x, reduced("ReduceMean", x))) if g.chance(0.7) else x
    base = usually(centred, x)
    squares = g.node("Mul", base, base) if g.chance(0.5) else g.node("Pow", base, g.constant(usually(2, 4)))
    epsilon = g.constant(np.full(usually((), (1,) * 5, shape[-1:]), 0.25))
    y = quotient(usually(centred, x), g.node("Sqrt", g.node("Add", reduced("ReduceMean", squares), epsilon)))
    for op_type in g.pick((), ("Mul",), ("Add",), ("Mul", "Add"), ("Mul", "Add"), ("Add", "Mul")):
        y = g.node(op_type, g.share(y), g.floats(shape[-1:]) if g.chance(0.7) else g.partner(y))
    return y


def pool(g):
    x = g.choose("fiu", (3, 4, 5))
    sides = g.shape(x)[2:]
    taps = [g.pick(1, min(2, side), min(3, side)) for side in sides]
    attributes = {"kernel_shape": taps, "strides": [g.pick(1, min(2, each)) for each in taps]}
    if g.chance(0.3):
        attributes["auto_pad"] = g.pick("VALID", "SAME_UPPER", "SAME_LOWER")
    else:
        attributes["pads"] = [g.pick(0, each // 2) for each in taps * 2]
        attributes |= {"ceil_mode": g.pick(0, 1)} if g.opset >= 10 else {}
        if g.opset >= 19 and min(sides) > 4 and g.chance(0.5):
            attributes["dilations"] = g.sizes(len(sides), 1, 2)
    if g.chance(0.5):
        return g.node("MaxPool", x, **attributes)
    return g.node("AveragePool", x, count_include_pad=g.pick(0, 1), **attributes)


def resize(g):
    x = g.choose("f", [4])
    mode = g.pick("nearest", "linear")
    scales = [
        1.0,
        1.0,
        *(
            g.pick(1.0, 2.0, 1.5, 3.0, 1.4, 5 / 3, g.pick(0.5, 0.6, 2 / 3) if g.opset >= 10 and side > 1 else 1.0)
            for side in g.shape(x)[2:]
        ),
    ]
    # ONNX Runtime may copy an axis whose size stays, whatever its scale is.
    scales = [1.0 if int(size * scale) == size else scale for size, scale in zip(g.shape(x), scales, strict=True)]
    if g.opset < 9:
        return g.node("Upsample", x, mode=mode, scales=scales)
    if g.opset < 11:
        return g.node("Upsample" if g.opset < 10 else "Resize", x, g.constant(scales, np.float32), mode=mode)

    sizes = [int(np.float32(size) * np.float32(scale)) for size, scale in zip(g.shape(x), scales, strict=True)]
    nothing = g.constant([], np.float32) if g.opset < 13 else ""
    by_scales = g.chance(0.5)
    arguments = [g.constant(scales, np.float32)] if by_scales else [nothing, g.longs(sizes)]
    coordinates = g.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    rounding = g.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    return g.node(
        "Resize", x, nothing, *arguments, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode=rounding
    )


def convolve(g):
    x = g.choose("f", (3, 4))
    _, channels, *sides = g.shape(x)
    groups, taps, depth = g.pick(1, 1, channels), g.pick(1, 3), g.pick(1, 2, 4)
    if g.chance(0.2):
        w = g.floats((channels, depth, *[2] * len(sides)), None, -0.5, 0.5)
        return g.node("ConvTranspose", x, w, group=groups, strides=[2] * len(sides))
    count = g.pick(channels, groups * depth)
    w = g.floats((count, channels // groups, *[taps] * len(sides)), None, -0.4, 0.4)
    bias = [g.floats((count,))] if g.chance(0.5) else []
    return g.node("Conv", x, w, *bias, group=groups, pads=[taps // 2] * 2 * len(sides))


def branches(g):
    """Join branches along their channels, as Inception does, or as DenseNet does where one is itself a join."""
    x = g.choose("f", [4])

    def convolved(name, taps):
        w = g.floats((g.pick(1, 2, 4, 4, 8, 8), g.shape(name)[1], taps, taps), None, -0.3, 0.3)
        return g.node("Conv", name, w, pads=[taps // 2] * 4)

    def branch(earlier):
        made = convolved(g.pick(x, x, x, *(g.node("Tanh", each) for each in earlier[-1:])), g.pick(1, 3))
        ending = g.pick("", "", "Relu", "Cos", "MaxPool", "Concat")
        if ending == "MaxPool":
            return g.node(ending, made, kernel_shape=[3, 3], pads=[1] * 4)
        if ending == "Concat":
            return g.node(ending, made, convolved(x, 1), axis=1)
        return g.node(ending, made) if ending else made

    parts = []
    for _ in range(g.pick(2, 2, 3)):
        parts.append(branch(parts))
    joined = g.node("Concat", *g.rng.permutation(parts).tolist(), axis=g.pick(1, 1, -3))

    # Later moves may read a part, in whatever way they do.
    return [convolved(joined, 1), *g.pick([], [joined], [g.pick(*parts)], [g.pick(*parts)])]


def gather_at_places(g):
    x = g.choose(ranks=range(1, 6))
    shape = g.shape(x)
    batch_dims = g.pick(0, 0, 1) if len(shape) > 1 and g.opset >= 12 else 0
    sizes = shape[batch_dims : g.rng.integers(batch_dims, len(shape)) + 1]
    outer = (*shape[:batch_dims], *g.sizes(g.pick(0, 1, 2), 1, 3))
    places = np.stack([g.rng.integers(-size, size, outer) for size in sizes], axis=-1)
    if not batch_dims and g.chance(0.2):
        places = np.moveaxis(np.indices(sizes), 0, -1)
    return g.node("GatherND", x, g.tensor(lambda: places), **({"batch_dims": 1} if batch_dims else {}))


def multiply(g):
    a = g.choose("f", range(1, 6))
    *batch, k = g.shape(a)
    if len(batch) == 1 and g.chance(0.4):
        b = g.pick(a, g.floats((3, k)))
        return g.node("Gemm", a, b, g.floats(g.shape(b)[:1]), transB=1, alpha=g.pick(1.0, 0.5))
    if batch and g.chance(0.3):
        swapped = g.node("Transpose", a, perm=[*range(len(batch) - 1), len(batch), len(batch) - 1])
        return g.node("MatMul", *g.pick((a, swapped), (swapped, a)))
    own_batch = [g.pick(size, 1) for size in batch[:-1]]
    return g.node("MatMul", a, g.floats(g.pick((k,), (k, 3), (k, k), (*own_batch, k, 2), (2, 1, k, 2))))


def attention(g):
    """Spell out an attention of a projection's result, or something that only looks like one."""
    batch, kv_heads, group, size = g.pick(1, 2, 3), g.pick(1, 2), g.pick(1, 1, 2), g.pick(8, 8, 5)
    heads, queries = kv_heads * group, g.pick(1, 4, 5)
    keys = g.pick(queries, queries, 6)
    is_merged = g.chance(0.3)
    x = g.fresh((batch, queries, 3), kind="input")
    memory = x if keys == queries else g.fresh((batch, keys, 3), kind="input")

    def reshaped(name, *shape):
        return g.node("Reshape", name, g.constant(shape, np.int64))

    def projected(source, count, repeats=1):
        tokens = g.shape(source)[1]
        y = g.node("MatMul", source, g.floats((3, count * size), low=-0.3, high=0.3))
        y = g.share(g.node("Add", y, g.floats((count * size,))) if g.chance(0.7) else y)
        y = g.node("Transpose", reshaped(y, batch, tokens, count, size), perm=[0, 2, 1, 3])
        if repeats > 1:
            spaced = reshaped(y, *g.pick((batch, count, 1), (batch, count, 1), (batch, 1, count)), tokens, size)
            wide = [repeats if g.shape(spaced)[1:3] != (count, 1) else count]
            y = g.node("Expand", spaced, g.constant([batch, *wide, heads // wide[0], tokens, size], np.int64))
        return reshaped(y, *((batch * heads,) if is_merged else (batch, heads)), tokens, size)

    def scaled(name):
        return g.node(g.pick("Mul", "Div"), name, g.constant(g.pick(0.5, 0.75, 2, -1))) if g.chance(0.4) else name

    def masked(name):
        shape = [g.pick(batch, 1), g.pick(1, 1, 1, heads), g.pick(queries, 1), g.pick(keys, keys, keys, 1)]
        is_seen = g.fresh(shape[g.pick(0, 0, 2) :], bool)
        if g.chance(0.3):
            is_seen = g.constant(np.tri(queries, keys, g.pick(0, keys - queries)), bool)
        if g.chance(0.4):
            return g.node("Where", is_seen, name, g.constant(-30))
        return g.node("Add", *g.rng.permutation([name, g.node("Where", is_seen, g.constant(0), g.constant(-12))]))

    q, k, v = projected(x, heads), projected(memory, kv_heads, group), projected(memory, kv_heads, group)
    k_transposed = g.node("Transpose", k, perm=[0, 2, 1] if is_merged else [0, 1, 3, 2])
    scores = g.share(scaled(g.node("MatMul", scaled(q), scaled(k_transposed))))
    for _ in range(g.pick(0, 1, 1, 2)):
        scores = reshaped(masked(reshaped(scores, batch, heads, queries, keys)), *g.shape(scores))
    weights = g.share(g.node("Softmax", scores, axis=g.pick(*[len(g.shape(scores)) - 1] * 7, 1)))
    y = reshaped(g.node("MatMul", weights, v), batch, heads, queries, size)
    return reshaped(g.node("Transpose", y, perm=[0, 2, 1, 3]), batch, queries, heads * size)


def layer(g):
    """Add one of the layers of `onnx_graphs`. In float16, too many values of a QDQ one lie on a tie."""
    kinds = [onnx_graphs.float_layer]
    if g.dtype == np.float32:
        kinds.append(onnx_graphs.quantized_operator)
    if not g.has_halves:
        kinds.append(onnx_graphs.qdq_layer)
    result = g.pick(*kinds)(g)
    if any(g.values[name].dtype == np.int16 for name in (*g.stored, *g.draws)):
        raise Unfit
    return result


def quantize(g):
    x = g.choose("f", is_exact=True, may_be_empty=True)
    if g.chance(0.5) and g.values[x].size and g.dtype == np.float32:
        codes, scale, zero = g.node_with(3, "DynamicQuantizeLinear", x)
        if not g.shape(x) or g.chance(0.3):
            return [codes, zero, g.node("DequantizeLinear", codes, scale, zero)]
        sums = g.node("MatMulInteger", codes, g.integers((g.shape(x)[-1], 3), np.int8), zero, g.constant(0, np.int8))
        scales = g.node("Mul", scale, g.floats(g.pick((), (3,)), None, 0.005, 0.01))
        return g.node("Mul", g.node("Cast", sums, to=onnx.TensorProto.FLOAT), scales)

    along = {"axis": g.axes(x, 1)[0]} if g.shape(x) and g.opset >= 13 and g.chance(0.5) else {}
    shape = [g.shape(x)[axis] for axis in along.values()]
    scale = g.tensor(lambda: np.asarray(2.0 ** g.rng.integers(-6, 0, shape), g.dtype))
    zero = g.fresh(shape, g.pick(np.int8, np.uint8))
    codes = g.node("QuantizeLinear", x, scale, zero, **along)
    return [codes, g.node("DequantizeLinear", codes, scale, zero, **along)]


def shape_arithmetic(g):
    x = g.choose(ranks=range(1, 6))
    shape = g.node("Shape", x)
    last = g.node("Gather", shape, g.longs(-1))
    kind = g.pick("Reshape", "ConstantOfShape", "Range", "Size", "If")
    if kind == "Reshape":
        (kept,) = g.node_by_opset(13, "Unsqueeze", last, axes=[0])
        return g.node(kind, x, g.node("Concat", g.longs([-1]), kept, axis=0))
    if kind == "ConstantOfShape":
        value = onnx.numpy_helper.from_array(np.ones(1, g.values[x].dtype))
        return [shape, g.node("Concat", x, g.node(kind, shape, value=value), axis=0)]
    if kind == "Range":
        return g.node("Gather", x, g.node(kind, g.node("Sub", last, g.longs(1)), g.longs(-1), g.longs(-1)), axis=-1)
    if kind == "Size":
        return g.node("Div", x, g.node("Cast", g.node(kind, x), to=element_of(g.values[x].dtype)))

    def branch(op_type):
        inner = helper.make_node(op_type, [x], ["inner"])
        return helper.make_graph([inner], op_type, [], [onnx.ValueInfoProto(name="inner")])

    is_long = g.node("Greater", last, g.longs(2))
    return g.node(kind, is_long, captured=[x], then_branch=branch("Neg"), else_branch=branch("Transpose"))


VIEWS = (transpose, reshape, rename_axes, slice_of, split, concat, pad, repeat, move_blocks, gather, gather_at_places)
POINTWISE = (arithmetic, arithmetic, smooth_chain, function, discrete, where, quantize)
LAUNCHES = (reduce, normalize, spelt_out, pool, resize, convolve, convolve, branches, multiply, layer)
_THEMES = (
    (*VIEWS, arithmetic),
    (*VIEWS, *POINTWISE, *LAUNCHES, shape_arithmetic, new_input),
    (*VIEWS, *POINTWISE, *LAUNCHES, shape_arithmetic, new_input),
    (*POINTWISE, concat, pad, transpose, shape_arithmetic, reduce),
    (*LAUNCHES, arithmetic, arithmetic, smooth_chain, concat, reshape),
    (branches, branches, *VIEWS, arithmetic),
    (attention, attention, multiply, arithmetic, normalize, transpose, reshape),
)


def random_graph(seed, is_narrowed=False):
    """Return a model, its inputs, and its outputs in order. `is_narrowed` makes a float32 file that suits float16."""
    g = RandomGraph(seed, is_narrowed)
    g.pool.append(new_input(g))
    moves, wanted_count = g.pick(*_THEMES), g.pick(2, 4, 8, 16)
    while not g.nodes:
        for _ in range(wanted_count):
            g.attempt(g.pick(*moves))
        g.attempt(new_input)

    # Every result that nothing reads is an output, and now and then any other tensor is too.
    read = {name for node in g.nodes for name in node.input}
    others = [*g.pool, *g.stored]
    g.outputs += [name for name in g.pool if name not in read] + [g.pick(*others) for _ in range(g.pick(0, 0, 1, 3))]
    model = g.build(g.nodes[-1].output[0])
    if g.chance(0.1):
        model.graph.output.append(model.graph.output[0])

    # An overridable weight is given in some runs, and left to its stored values in others.
    feed = {name: g.values[name] for name in g.draws if name not in g.stored or g.chance(0.5)}
    return model, feed, [g.values[each.name] for each in model.graph.output]


def assert_close(got, wanted, has_halves, label=""):
    """Hold whole numbers to equality, and floats to their rounding at the size of the largest."""
    for place, (ours, theirs) in enumerate(zip(got, wanted, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"{label}, output {place}"
        if theirs.dtype.kind == "f":
            size = max(1.0, float(np.abs(theirs).max(initial=0)))
            limit = size * (3e-2 if has_halves else 1e-4)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=limit, err_msg=f"{label}, output {place}")
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=f"{label}, output {place}")


def damage(model, seed):
    """Change one thing about one node, so that the model is most likely invalid."""
    rng = np.random.default_rng(seed)
    node = model.graph.node[rng.integers(len(model.graph.node))]
    place = rng.integers(len(node.input))
    constants = [each for each in model.graph.initializer if each.name in node.input]

    match rng.integers(8):
        case 0:
            node.input[place] = ""
        case 1:
            del node.input[place]
        case 2:
            names = [each.name for each in (*model.graph.input, *model.graph.initializer)]
            node.input[place] = rng.choice([*names, "missing", node.output[0]])
        case 3 | 4 if node.attribute:
            attribute = node.attribute[rng.integers(len(node.attribute))]
            values = (0, -7, 9, 0.5, "other", [0], [9, -9], [0, 0], [0, 0, 0, 0], [1, 1, 1])
            attribute.CopyFrom(helper.make_attribute(attribute.name, values[rng.integers(len(values))]))
        case 5 if node.attribute:
            del node.attribute[rng.integers(len(node.attribute))]
        case 6 | 7 if constants:
            constant = constants[rng.integers(len(constants))]
            values = onnx.numpy_helper.to_array(constant)
            changes = (
                values.reshape(-1)[:-1],
                values[None],
                values * 0,
                values.astype(np.float64),
                np.full_like(values, 9),
            )
            constant.CopyFrom(
                onnx.numpy_helper.from_array(np.asarray(changes[rng.integers(len(changes))]), constant.name)
            )
        case _:
            node.op_type = rng.choice(
                ["Add", "Concat", "Softmax", "Gather", "Reshape", "Pad", "MaxPool", "Not", "Gemm"]
            )

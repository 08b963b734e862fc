"""ONNX nodes as problems' fields, from their inputs' shapes and their attributes."""

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner.core import ceil_div
from tuner.model.reading.attributes import attributes_of

Shapes = Sequence[Sequence[int]]
Attributes = Mapping[str, Any]


class LeftOut(Exception):
    """A node has no problem. The text says why."""


@dataclass
class Layer:
    """A convolution or product, with what is fused into it.

    `output` is the tensor that it ends in, and `bias` and `residual` are tensors that it adds. `fused` has every node
    that it stands for beside its own. `folded` has those that its weights and bias take in, each with the tensor that
    comes into it. An 8-bit layer has its `tensors` by role instead. A 4-bit layer has its weights' scales and zero
    points in `block_constants`, by the names of their buffers.
    """

    node: Any
    fields: dict[str, Any]
    output: str
    bias: str | None = None
    residual: str | None = None
    folded: list[tuple[Any, str]] = field(default_factory=list)
    fused: list[Any] = field(default_factory=list)
    tensors: dict[str, str] = field(default_factory=dict)
    block_constants: dict[str, str] = field(default_factory=dict)

    @property
    def scalable(self) -> str:
        """The tensor that takes in a factor for each channel: a float layer's weights, or a 4-bit layer's scales."""
        return str(self.block_constants.get("scales") or self.node.input[1])

    @property
    def channels(self) -> int:
        return int(self.fields["n"] if "n" in self.fields else self.fields["out_channels"])

    def copy(self) -> "Layer":
        parts = {name: copy.copy(getattr(self, name)) for name in ("fields", "folded", "fused", "tensors")}
        return dataclasses.replace(self, **parts)


def name_of(node: Any) -> str:
    return str(node.name or next(iter(node.output), node.op_type))


def read_fields(node: Any, shapes: Shapes, like: str | None = None) -> dict[str, Any]:
    """Return the fields of a node, or of the operator that it is `like`, from its input, weights and any addend."""
    try:
        return READERS[like or node.op_type](shapes, attributes_of(node))
    except (ValueError, IndexError, TypeError, AttributeError, ZeroDivisionError):
        raise LeftOut("its shapes and attributes do not fit together") from None


def transposed_output(node: Any, shapes: Shapes) -> list[int]:
    values = read_fields(node, shapes)
    axes = zip((values["height"], values["width"]), values["stride"], values["filter"], values["dilation"], strict=True)
    sides = [
        (size - 1) * stride + (taps - 1) * step + 1 + values["output_pad"][i] - sum(values["pad"][i::2])
        for i, (size, stride, taps, step) in enumerate(axes)
    ]
    return [values["batch"], values["out_channels"], *sides[4 - len(shapes[0]) :]]


def _conv(shapes: Shapes, attributes: Attributes) -> dict[str, Any]:
    values, reach = _window(shapes, attributes)
    if shapes[1][1] * values["groups"] != values["channels"]:
        raise LeftOut("its weights do not have its input's channels")
    _require_bias(shapes, shapes[1][0])

    if _auto_pad(attributes).startswith("SAME"):
        axes = zip((values["height"], values["width"]), values["stride"], reach, strict=True)
        totals = [(ceil_div(size, stride) - 1) * stride + span - size for size, stride, span in axes]
        if min(totals) < -2:
            # ONNX Runtime then starts the windows inside the input, where other engines start them at its edge.
            raise LeftOut("engines disagree on its auto_pad, since its stride is far past its filter; give it pads")
        values["pad"] = _split([max(0, total) for total in totals], attributes)
    return {"op": "conv2d", **values, "out_channels": shapes[1][0]}


def _conv_transpose(shapes: Shapes, attributes: Attributes) -> dict[str, Any]:
    values, reach = _window(shapes, attributes)
    if shapes[1][0] != values["channels"]:
        raise LeftOut("its weights do not have its input's channels")
    _require_bias(shapes, shapes[1][1] * values["groups"])

    sides, strides = (values["height"], values["width"]), values["stride"]
    extra = _pair(attributes.get("output_padding"), 0)
    wanted = None
    if attributes.get("output_shape"):
        wanted = _pair(attributes["output_shape"][2 - len(shapes[0]) :], 1)
    elif _auto_pad(attributes).startswith("SAME"):
        wanted = [size * stride for size, stride in zip(sides, strides, strict=True)]
    if wanted:
        totals = [(sides[i] - 1) * strides[i] + extra[i] + reach[i] - wanted[i] for i in (0, 1)]
        if attributes.get("output_shape"):
            # An output larger than the taps reach grows at its end. Under SAME, ONNX Runtime leaves it short.
            extra = [more + max(0, -total) for more, total in zip(extra, totals, strict=True)]
        values["pad"] = _split([max(0, total) for total in totals], attributes)
    return {"op": "conv_transpose2d", **values, "out_channels": shapes[1][1] * values["groups"], "output_pad": extra}


def _window(shapes: Shapes, attributes: Attributes) -> tuple[dict[str, Any], list[int]]:
    """Return both convolutions' fields, and the dilated filter's size. A 1-D one is an image of one row."""
    x, w = shapes[:2]
    if len(x) not in (3, 4):
        raise LeftOut(f"it is a {len(x) - 2}-D convolution, for which there is no operation")
    _require_every_axis(shapes, attributes)

    (height, width), taps, dilation = _pair(x[2:], 1), _pair(w[2:], 1), _pair(attributes.get("dilations"), 1)
    pads = list(attributes.get("pads", []))
    values = {
        **{"batch": x[0], "channels": x[1], "height": height, "width": width, "filter": taps, "dilation": dilation},
        **{
            "stride": _pair(attributes.get("strides"), 1),
            "groups": attributes.get("group", 1),
            "bias": len(shapes) > 2,
        },
        "pad": [*_pair(pads[: len(pads) // 2], 0), *_pair(pads[len(pads) // 2 :], 0)],
    }
    return values, [(count - 1) * step + 1 for count, step in zip(taps, dilation, strict=True)]


def _require_every_axis(shapes: Shapes, attributes: Attributes) -> None:
    """Raise LeftOut unless the weights and each attribute have the input's spatial axes, and agree."""
    axes = len(shapes[0]) - 2
    lengths = {"pads": [2 * axes], "output_shape": [axes, axes + 2]}
    for name in ("dilations", "strides", "output_padding", "pads", "output_shape"):
        if attributes.get(name) and len(attributes[name]) not in lengths.get(name, [axes]):
            raise LeftOut(f"its attribute {name} does not fit an input with {axes} spatial axes")

    taps = list(shapes[1][2:])
    if len(taps) != axes or (attributes.get("kernel_shape") or taps) != taps:
        raise LeftOut("its weights do not fit its input's axes and its attribute kernel_shape")
    if any(attributes.get("pads", ())) and _auto_pad(attributes) != "NOTSET":
        raise LeftOut("it has both of the attributes pads and auto_pad")


def _require_bias(shapes: Shapes, channels: int) -> None:
    if len(shapes) > 2 and math.prod(shapes[2]) != channels:
        raise LeftOut("its bias is not one value for each output channel")


def _pair(values: Sequence[int] | None, neutral: int) -> list[int]:
    return [neutral, neutral, *(values or [])][-2:]


def _auto_pad(attributes: Attributes) -> str:
    return str(attributes.get("auto_pad", b"").decode() or "NOTSET")


def _split(totals: Sequence[int], attributes: Attributes) -> list[int]:
    """Split each axis's padding in two. The odd pixel goes to the end under SAME_UPPER, and else to the start."""
    starts = [total // 2 if _auto_pad(attributes) == "SAME_UPPER" else total - total // 2 for total in totals]
    return [*starts, *(total - start for total, start in zip(totals, starts, strict=True))]


def _gemm(shapes: Shapes, attributes: Attributes) -> dict[str, Any]:
    """Read a Gemm without its alpha and beta. What it adds is a bias where it is one value or one row."""
    transpose_b = bool(attributes.get("transB"))
    *rows, k = shapes[0]
    if attributes.get("transA") and rows:
        if 1 not in (rows[-1], k):
            raise LeftOut("its first matrix is transposed; export it with a Transpose before it")
        rows[-1], k = k, rows[-1]
    depth, n = shapes[1][::-1] if transpose_b else shapes[1]
    _require_depth(k, depth)

    values = {"op": "gemm", "m": math.prod(rows), "n": n, "k": k, "transpose_b": transpose_b}
    if len(shapes) == 2:
        return values
    if math.prod(shapes[2]) == (shapes[2] or [1])[-1] in (1, n):
        return {**values, "bias": True}
    if list(shapes[2]) == [*rows, n]:
        return {**values, "residual": True}
    raise LeftOut("what it adds is not one value for each column, nor a whole matrix")


def _require_depth(a_depth: int, b_depth: int) -> None:
    if a_depth != b_depth:
        raise LeftOut(f"its first matrix has {a_depth} columns, and its second has {b_depth} rows")


def _fused_matmul(shapes: Shapes, attributes: Attributes) -> dict[str, Any]:
    if attributes.get("alpha", 1) != 1 or any(map(attributes.get, ("transA", "transBatchA", "transBatchB"))):
        raise LeftOut("it scales, or transposes its first matrix; tune the model as it was before it was optimised")
    if not attributes.get("transB") or len(shapes[1]) < 2:
        return _matmul(shapes, attributes)
    return {**_matmul([shapes[0], [*shapes[1][:-2], *shapes[1][:-3:-1]]], attributes), "transpose_b": True}


def _matmul(shapes: Shapes, attributes: Attributes) -> dict[str, Any]:
    *a_batch, m, k = shapes[0] if len(shapes[0]) > 1 else (1, *shapes[0])
    *b_batch, depth, n = shapes[1] if len(shapes[1]) > 1 else (*shapes[1], 1)
    _require_depth(k, depth)

    batch, shared_b = math.prod(a_batch), math.prod(b_batch) == 1
    rank = max(len(a_batch), len(b_batch))
    if not shared_b and [*[1] * rank, *a_batch][-rank:] != [*[1] * rank, *b_batch][-rank:]:
        raise LeftOut("it broadcasts over a part of its batch; expand that operand in the model")
    return {"op": "gemm", "batch": batch, "m": m, "n": n, "k": k, "shared_b": shared_b}


READERS = {
    **{"Conv": _conv, "ConvTranspose": _conv_transpose, "Gemm": _gemm, "MatMul": _matmul},
    **{"FusedConv": _conv, "FusedGemm": _gemm, "FusedMatMul": _fused_matmul, "TransposeMatMul": _fused_matmul},
}
_OPTIMISED = (
    *("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "NhwcConv", "NhwcFusedConv"),
    *("FusedMatMulActivation", "GemmFastGelu"),
)
_WITHOUT_OPERATION = (
    *("Einsum", "DeformConv", "LSTM", "GRU", "RNN", "DynamicQuantizeLSTM", "GroupedMatMul"),
    *("ConvTransposeWithDynamicPads", "QLinearConvTranspose", "MatMulInteger16", "GemmFloat8"),
)
_IN_BLOCKS = ("MatMulBnb4", "MatMulFpQ4")
_ATTENTION = ("Attention", "QAttention", "MultiHeadAttention", "GroupQueryAttention")
UNREAD = {
    **dict.fromkeys(_OPTIMISED, "tune the model as it was before it was optimised"),
    **dict.fromkeys(_WITHOUT_OPERATION, "there is no operation for it"),
    **dict.fromkeys(_IN_BLOCKS, "there is no operation for its form of 4-bit weights; quantize it as MatMulNBits"),
    **dict.fromkeys(_ATTENTION, "export its products as MatMul nodes"),
}

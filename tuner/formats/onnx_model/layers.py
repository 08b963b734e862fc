"""ONNX nodes as problems' fields, from their inputs' shapes and their attributes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from tuner.core import ceil_div

Shapes = Sequence[Sequence[int]]
Attributes = Mapping[str, Any]


class LeftOut(Exception):
    """Says why a node has no problem."""


def attributes_of(node: Any) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def read_fields(node: Any, shapes: Shapes, can_fold: bool = False) -> dict[str, Any]:
    """Return a node's fields. With `can_fold`, factors can go into its weights, and a matrix can be its residual."""
    try:
        return READERS[node.op_type](shapes, {**attributes_of(node), "can_fold": can_fold})
    except (ValueError, IndexError, TypeError, ZeroDivisionError):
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
    if _auto_pad(attributes).startswith("SAME"):
        axes = zip((values["height"], values["width"]), values["stride"], reach, strict=True)
        totals = [max(0, (ceil_div(size, stride) - 1) * stride + span - size) for size, stride, span in axes]
        values["pad"] = _split(totals, attributes)
    return {"op": "conv2d", **values, "out_channels": shapes[1][0]}


def _conv_transpose(shapes: Shapes, attributes: Attributes) -> dict[str, Any]:
    values, reach = _window(shapes, attributes)
    sides, strides = (values["height"], values["width"]), values["stride"]
    extra = _pair(attributes.get("output_padding"), 0)
    wanted = None
    if attributes.get("output_shape"):
        wanted = _pair(attributes["output_shape"][2 - len(shapes[0]) :], 1)
    elif _auto_pad(attributes).startswith("SAME"):
        wanted = [size * stride for size, stride in zip(sides, strides, strict=True)]
    if wanted:
        totals = [(sides[i] - 1) * strides[i] + extra[i] + reach[i] - wanted[i] for i in (0, 1)]
        # An output larger than the taps reach grows at its end.
        extra = [more + max(0, -total) for more, total in zip(extra, totals, strict=True)]
        values["pad"] = _split([max(0, total) for total in totals], attributes)
    return {"op": "conv_transpose2d", **values, "out_channels": shapes[1][1] * values["groups"], "output_pad": extra}


def _window(shapes: Shapes, attributes: Attributes) -> tuple[dict[str, Any], list[int]]:
    """Return both convolutions' fields, and the dilated filter's size. A 1-D one is an image of one row."""
    x, w = shapes[:2]
    if len(x) not in (3, 4):
        raise LeftOut(f"it is a {len(x) - 2}-D convolution, for which there is no operation")
    (height, width), taps, dilation = _pair(x[2:], 1), _pair(w[2:], 1), _pair(attributes.get("dilations"), 1)
    pads = [] if _auto_pad(attributes) == "VALID" else list(attributes.get("pads", []))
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


def _pair(values: Sequence[int] | None, neutral: int) -> list[int]:
    return [neutral, neutral, *(values or [])][-2:]


def _auto_pad(attributes: Attributes) -> str:
    return str(attributes.get("auto_pad", b"NOTSET").decode())


def _split(totals: Sequence[int], attributes: Attributes) -> list[int]:
    """The odd pixel goes to the end under SAME_UPPER, and otherwise to the start."""
    starts = [total // 2 if _auto_pad(attributes) == "SAME_UPPER" else total - total // 2 for total in totals]
    return [*starts, *(total - start for total, start in zip(totals, starts, strict=True))]


def _gemm(shapes: Shapes, attributes: Attributes) -> dict[str, Any]:
    transpose_b = bool(attributes.get("transB"))
    *rows, k = shapes[0]
    if attributes.get("transA") and rows:
        if 1 not in (rows[-1], k):
            raise LeftOut("its first matrix is transposed; export it with a Transpose before it")
        rows[-1], k = k, rows[-1]
    n, is_added = shapes[1][0 if transpose_b else 1], len(shapes) > 2 and attributes.get("beta", 1) != 0
    values = {"op": "gemm", "m": math.prod(rows), "n": n, "k": k, "transpose_b": transpose_b, "bias": is_added}
    is_scaled, can_fold = is_added and attributes.get("beta", 1) != 1, attributes["can_fold"]
    if (attributes.get("alpha", 1) != 1 or is_scaled) and not can_fold:
        raise LeftOut("it scales by alpha or beta; --fuse folds those into constant weights")
    if not is_added or math.prod(shapes[2]) == (shapes[2] or [1])[-1] in (n, *[1] * can_fold):
        return values
    if can_fold and not is_scaled and list(shapes[2]) == [*rows, n]:
        return {**values, "bias": False, "residual": True}
    raise LeftOut("what it adds is not one value for each column; --fuse takes one value, or a whole matrix")


def _fused_matmul(shapes: Shapes, attributes: Attributes) -> dict[str, Any]:
    if attributes.get("alpha", 1) != 1 or any(map(attributes.get, ("transA", "transBatchA", "transBatchB"))):
        raise LeftOut("it scales, or transposes its first matrix; tune the model as it was before it was optimised")
    if not attributes.get("transB") or len(shapes[1]) < 2:
        return _matmul(shapes, attributes)
    return {**_matmul([shapes[0], [*shapes[1][:-2], *shapes[1][:-3:-1]]], attributes), "transpose_b": True}


def _matmul(shapes: Shapes, attributes: Attributes) -> dict[str, Any]:
    *a_batch, m, k = shapes[0] if len(shapes[0]) > 1 else (1, *shapes[0])
    *b_batch, _, n = shapes[1] if len(shapes[1]) > 1 else (*shapes[1], 1)
    batch, shared_b = math.prod(a_batch), math.prod(b_batch) == 1
    rank = max(len(a_batch), len(b_batch))
    if not shared_b and [*[1] * rank, *a_batch][-rank:] != [*[1] * rank, *b_batch][-rank:]:
        raise LeftOut("it broadcasts over a part of its batch; expand that operand in the model")
    return {"op": "gemm", "batch": batch, "m": m, "n": n, "k": k, "shared_b": shared_b}


READERS = {
    **{"Conv": _conv, "ConvTranspose": _conv_transpose, "Gemm": _gemm, "MatMul": _matmul},
    **{"FusedConv": _conv, "FusedGemm": _gemm, "FusedMatMul": _fused_matmul},
}
UNREAD = {
    **dict.fromkeys(
        ("DynamicQuantizeMatMul", "MatMulIntegerToFloat"), "tune the model as it was before it was optimised"
    ),
    "MatMulNBits": "there is no operation for weights that are quantized in blocks",
    **dict.fromkeys(("Einsum", "DeformConv", "LSTM", "GRU", "RNN"), "there is no operation for it"),
    **dict.fromkeys(("Attention", "MultiHeadAttention", "GroupQueryAttention"), "export its products as MatMul nodes"),
    **dict.fromkeys(("NhwcConv", "NhwcFusedConv"), "tune the model as it was before it was optimised"),
}

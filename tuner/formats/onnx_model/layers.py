"""ONNX nodes as problems, from their inputs' shapes and their attributes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.core import ceil_div

Shapes = Sequence[Sequence[int]]
Attributes = Mapping[str, Any]


class LeftOut(Exception):
    """Says why a node has no problem."""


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
        raise LeftOut(f"it is a {len(x) - 2}-D convolution")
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
    m, k = reversed(shapes[0]) if attributes.get("transA") else shapes[0]
    n, bias = shapes[1][0 if transpose_b else 1], len(shapes) > 2 and attributes.get("beta", 1) != 0
    if attributes.get("transA") and 1 not in (m, k):
        raise LeftOut("its first matrix is transposed")
    if attributes.get("alpha", 1) != 1 or (bias and attributes.get("beta", 1) != 1):
        raise LeftOut("it scales by alpha or beta")
    if bias and not (math.prod(shapes[2]) == n == (shapes[2] or [1])[-1]):
        raise LeftOut("what it adds is not one value for each column")
    return {"op": "gemm", "m": m, "n": n, "k": k, "transpose_b": transpose_b, "bias": bias}


def _matmul(shapes: Shapes, attributes: Attributes) -> dict[str, Any]:
    *a_batch, m, k = shapes[0] if len(shapes[0]) > 1 else (1, *shapes[0])
    *b_batch, _, n = shapes[1] if len(shapes[1]) > 1 else (*shapes[1], 1)
    batch, shared_b = math.prod(a_batch), math.prod(b_batch) == 1
    rank = max(len(a_batch), len(b_batch))
    if not shared_b and [*[1] * rank, *a_batch][-rank:] != [*[1] * rank, *b_batch][-rank:]:
        raise LeftOut("it broadcasts over a part of its batch")
    return {"op": "gemm", "batch": batch, "m": m, "n": n, "k": k, "shared_b": shared_b}


READERS = {"Conv": _conv, "ConvTranspose": _conv_transpose, "Gemm": _gemm, "MatMul": _matmul}

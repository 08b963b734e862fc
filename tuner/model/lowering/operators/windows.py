"""Pooling and resizing, as the operations `pool2d` and `resize`. More than two axes are taken one at a time."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tuner.core import ceil_div
from tuner.errors import InputError
from tuner.model.layers.nodes import LeftOut
from tuner.model.lowering.builder import StepBuilder, around, view_of
from tuner.model.lowering.node import Node, Operator, integers, known, require_floats
from tuner.model.lowering.resize_tables import AxisTable, ResizeMode, axis_table
from tuner.model.lowering.values import Value, apply, where
from tuner.model.steps import Tensor


class _AxisWindow(NamedTuple):
    """How a pool slides along one axis."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0


def _pool(function: str) -> Operator:
    def lower(
        node: Node,
        x: Value,
        *,
        kernel_shape: Sequence[int],
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        auto_pad: bytes = b"NOTSET",
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        storage_order: int = 0,
    ) -> Value:
        if any(node.is_wanted[1:]):
            raise LeftOut("there is no kernel for its output Indices")
        count = x.rank - 2
        pads = pads if pads and auto_pad in (b"", b"NOTSET") else [0] * 2 * count
        windows = list(
            map(_AxisWindow, kernel_shape, strides or [1] * count, dilations or [1] * count, pads, pads[count:])
        )
        if auto_pad.startswith(b"SAME"):
            windows = [_same(each, size, auto_pad) for each, size in zip(windows, x.shape[2:], strict=True)]

        if count_include_pad and ceil_mode and any(map(_is_dilated_past_the_end, windows, x.shape[2:])):
            raise LeftOut("ONNX and ONNX Runtime disagree on whether a dilated window counts its taps past the padding")

        fields = {"function": function, "ceil_mode": bool(ceil_mode), "count_pad": bool(count_include_pad)}
        if count == 2:
            return _pooled_image(node.builder, x, windows, fields)
        for axis, window in enumerate(windows, 2):
            x = _pooled_axis(node.builder, x, axis, window, fields)
        return x

    return lower


def _is_dilated_past_the_end(window: _AxisWindow, size: int) -> bool:
    room = window.before + size + window.after - ((window.taps - 1) * window.dilation + 1)
    return window.dilation > 1 and room % window.stride > 0


def _same(window: _AxisWindow, size: int, auto_pad: bytes) -> _AxisWindow:
    """Pad a window so that it gives one output for each stride."""
    total = (ceil_div(size, window.stride) - 1) * window.stride + (window.taps - 1) * window.dilation + 1 - size
    if total < -1:
        raise LeftOut("engines disagree on its auto_pad, since its stride is past its window; give it pads")
    total = max(0, total)
    before = total // 2 if auto_pad == b"SAME_UPPER" else total - total // 2
    return window._replace(before=before, after=total - before)


def _pooled_image(builder: StepBuilder, x: Value, windows: Sequence[_AxisWindow], fields: Mapping[str, Any]) -> Value:
    batch, channels, height, width = x.shape
    is_nhwc = x.order[-1] == 1
    order = (0, 2, 3, 1) if is_nhwc else (0, 1, 2, 3)
    sizes = {"batch": batch, "height": height, "width": width, "channels": channels}
    tensor, sides = _run_pool(builder, x, order, windows, {**fields, **sizes, "layout": "nhwc" if is_nhwc else "nchw"})
    return view_of(tensor, (batch, channels, *sides), x.dtype, order)


def _pooled_axis(builder: StepBuilder, x: Value, axis: int, window: _AxisWindow, fields: Mapping[str, Any]) -> Value:
    order = x.order
    outer, length, inner = around(x, order, order.index(axis))
    sizes = {"batch": outer, "height": length, "width": 1, "channels": inner}
    tensor, sides = _run_pool(builder, x, order, [window, _AxisWindow()], {**fields, **sizes, "layout": "nhwc"})
    return view_of(tensor, (*x.shape[:axis], sides[0], *x.shape[axis + 1 :]), x.dtype, order)


def _run_pool(
    builder: StepBuilder, x: Value, order: Sequence[int], windows: Sequence[_AxisWindow], fields: Mapping[str, Any]
) -> tuple[Tensor, tuple[int, int]]:
    """Add the step, and return what it writes, with its height and width."""
    taps, stride, dilation, before, after = zip(*windows, strict=True)
    stored = builder.store(x, order)
    geometry = {"filter": taps, "stride": stride, "dilation": dilation, "pad": before + after, "dtype": stored.dtype}
    written = builder.run("pool2d", {**fields, **geometry}, {"x": stored})
    return written["y"], builder.steps[-1].problem.fields.output


def resize(
    node: Node,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: bytes,
    coordinate_transformation_mode: bytes = b"asymmetric",
    nearest_mode: bytes = b"simple",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
    extrapolation_value: float = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: bytes = b"stretch",
) -> Value:
    """Lower a Resize. The defaults here are those of opset 10, which has no `roi`."""
    if node.opset <= 10:
        roi, scales = None, roi
    how = ResizeMode(
        mode=mode.decode(),
        coordinates=coordinate_transformation_mode.decode(),
        nearest=nearest_mode.decode(),
        cubic_a=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        antialias=bool(antialias),
    )
    axes = [axis % x.rank for axis in axes] or range(x.rank)
    factors = _factors([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    ends = [0.0] * len(axes) + [1.0] * len(axes)
    if roi and roi.size and how.coordinates == "tf_crop_and_resize":
        ends = known(roi, "roi").tolist()

    tables = {}
    for axis, factor, start, stop in zip(axes, factors, ends[: len(axes)], ends[len(axes) :], strict=True):
        if (x.shape[axis], factor, start, stop) != (node.shape[axis], 1, 0, 1):
            try:
                tables[axis] = axis_table(x.shape[axis], node.shape[axis], factor, how, (start, stop))
            except InputError as error:
                raise LeftOut(str(error)) from None

    y = _resized(node.builder, x, tables)
    for axis, table in tables.items():
        if not table.is_inside.all():
            is_outside = apply("logical_not", Value.constant(table.is_inside.reshape(-1, *[1] * (x.rank - axis - 1))))
            y = where(is_outside, extrapolation_value, y)
    return y


def upsample(node: Node, x: Value, factors: Value | None = None, *, mode: bytes, scales: Sequence[float] = ()) -> Value:
    """Lower an Upsample, whose scales are an attribute up to opset 8."""
    return resize(node, x, factors or Value.constant(np.array(scales, np.float32)), mode=mode)


def _factors(given: Sequence[int], scales: Value | None, sizes: Value | None, policy: bytes) -> list[float]:
    """Return the scale of each axis that is resized."""
    if not sizes or not sizes.size:
        if scales is None:
            raise LeftOut("it has neither scales nor sizes")
        return list(known(scales, "scales").tolist())
    factors = [wanted / size for wanted, size in zip(integers(sizes, "sizes"), given, strict=True)]
    if policy == b"stretch":
        return factors
    return [min(factors) if policy == b"not_larger" else max(factors)] * len(factors)


def _resized(builder: StepBuilder, x: Value, tables: Mapping[int, AxisTable]) -> Value:
    """Resize some axes. Two that are neighbours in memory take one step."""
    order = x.order
    waiting = [axis for axis in order if axis in tables]
    while waiting:
        first = order.index(waiting[0])
        axes = waiting[:2] if waiting[:2] == order[first : first + 2] else waiting[:1]
        waiting = waiting[len(axes) :]

        outer, _, inner = around(x, order, first, len(axes))
        unchanged = AxisTable(np.zeros((1, 1), np.int32), np.ones((1, 1), np.float32), np.ones(1, bool))
        rows, columns = [*(tables[axis] for axis in axes), unchanged][:2]
        taps = rows.indices.shape[1], columns.indices.shape[1]

        reads = {"x": builder.store(x, order)}
        arrays = {"rows": rows.indices, "columns": columns.indices}
        if taps != (1, 1):
            require_floats(x)
            arrays |= {"row_weights": rows.weights, "column_weights": columns.weights}
        reads |= {name: builder.store(Value.constant(each), dtype=each.dtype.name) for name, each in arrays.items()}

        sizes = {"batch": outer, "height": x.shape[axes[0]], "width": math.prod(x.shape[axis] for axis in axes[1:])}
        sizes |= {"channels": inner, "out_height": len(rows.indices), "out_width": len(columns.indices)}
        written = builder.run("resize", {**sizes, "taps": taps, "dtype": reads["x"].dtype}, reads)
        shape = [len(tables[axis].indices) if axis in axes else size for axis, size in enumerate(x.shape)]
        x = view_of(written["y"], shape, x.dtype, order)
    return x


OPERATORS: dict[str, Operator] = {
    "MaxPool": _pool("max"),
    "AveragePool": _pool("average"),
    "Resize": resize,
    "Upsample": upsample,
}

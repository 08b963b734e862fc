"""Run an operation: numpy in, numpy out; or pyopencl.array in, pyopencl.array out, with no host copy.

Every function takes `device=` (as `--device`) or `queue=`, and `table=` (a Table, its path, or a folder of them) or
`kernel=` with an optional `config=`. A table without the problem lends a similar one's config, made legal here.
Otherwise the default config runs, with one warning for each problem.

`conv2d`, `conv_transpose2d` and `gemm` give activation(sum + bias + residual), in the same launches. `activation` is a
name such as "relu", or an expression in x. `qconv2d` and `qgemm` are their 8-bit forms.
"""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from tuner.errors import InputError
from tuner.lookup import spell_word
from tuner.ops.dispatch import Choice, Example, as_array, run
from tuner.ops.prepared import Prepared
from tuner.ops.quantization import quantization_of, require_room_for_bias
from tuner.runtime.in_process.queues import shared_queue

__all__ = [
    "col2im",
    "conv2d",
    "conv_transpose2d",
    "gemm",
    "get_queue",
    "im2col",
    "prepare",
    "qconv2d",
    "qgemm",
    "winograd_filter",
    "winograd_input",
    "winograd_output",
]

Sizes = int | str | Sequence[int]


def get_queue(device: str | int | None = None) -> Any:
    """Return the pyopencl queue that these functions use for a device, on which to make device arrays."""
    return shared_queue(device)


def prepare(operation: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Prepared:
    """`prepare(conv2d, x, w, pad=1)` gives a function of x alone, which keeps its weights and scratch on the device.

    `x` is an example of the input, and is not read. Where there are weights to give the dtype, or in 8 bits a numpy
    zero point, its shape is enough. So is a `residual`, which each call then gives anew: `layer(x, residual=skip)`.
    """
    if isinstance(x, tuple):
        zeros = (*args[1:2], kwargs.get("x_zero"), kwargs.get("a_zero"))
        given = zeros if operation in (qconv2d, qgemm) else (*args, *kwargs.values())
        weights = next((each for each in given if hasattr(each, "dtype")), None)
        if weights is None:
            raise InputError("prepare: no weights or zero point give the dtype, so give an example array, not a shape")
        example = Example(x, weights.dtype, None)
    else:
        example = Example(x.shape, x.dtype, getattr(x, "queue", None))
    if (residual := kwargs.get("residual")) is not None:
        is_shape = isinstance(residual, tuple)
        kwargs["residual"] = Example(residual, example.dtype, None) if is_shape else residual
    prepared: Prepared = operation(example, *args, **kwargs)
    return prepared


def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    layout: str = "nhwc",
    *,
    activation: str | None = "none",
    residual: Any = None,
    math: str = "float32",
    **choice: Unpack[Choice],
) -> Any:
    """Convolve an image. The weights are w[O, fh, fw, C / groups] in nhwc, and w[O, C / groups, fh, fw] in nchw."""
    geometry = {"stride": stride, "pad": pad, "dilation": dilation, "groups": groups}
    return _convolve(
        "conv2d", x, w, _added(bias, residual, 4), layout, {**geometry, "activation": activation, "math": math}, choice
    )


def conv_transpose2d(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    output_pad: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    layout: str = "nhwc",
    *,
    activation: str | None = "none",
    residual: Any = None,
    math: str = "float32",
    **choice: Unpack[Choice],
) -> Any:
    """Run a transposed convolution, with w[O, fh, fw, C / groups] in nhwc and w[C, O / groups, fh, fw] in nchw."""
    geometry = {"stride": stride, "pad": pad, "output_pad": output_pad, "dilation": dilation, "groups": groups}
    return _convolve(
        "conv_transpose2d",
        x,
        w,
        _added(bias, residual, 4),
        layout,
        {**geometry, "activation": activation, "math": math},
        choice,
    )


def gemm(
    a: Any,
    b: Any,
    bias: Any = None,
    transpose_b: bool = False,
    *,
    activation: str | None = "none",
    residual: Any = None,
    math: str = "float32",
    **choice: Unpack[Choice],
) -> Any:
    """Multiply a[batch, m, k] by b[batch, k, n]. A b with no batch axis is shared. The result's axes follow a's."""
    a, b = as_array("a", a, 2, 3), as_array("b", b, 2, 3)
    fields, unbatched = _matrices(a, b, transpose_b)
    fields |= {"bias": bias is not None, "residual": residual is not None, "activation": activation, "math": math}
    return run("gemm", fields, {"a": a, "b": b, **_added(bias, residual, 2, 3)}, choice, unbatched)


def qconv2d(
    x: Any,
    x_scale: Any,
    x_zero: Any,
    w: Any,
    w_scale: Any,
    w_zero: Any,
    y_scale: Any,
    y_zero: Any,
    bias: Any = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    layout: str = "nhwc",
    *,
    activation: str | None = "none",
    **choice: Unpack[Choice],
) -> Any:
    """Convolve in 8 bits, as ONNX's QLinearConv. The output has x's dtype, or is float32 where `y_scale` is None.

    `w_scale` and `w_zero` are one number, or one for each output channel. `bias` is in the sums' own integers. One
    beyond ±2**30 is refused where it can take a sum past int32.
    """
    x, w = as_array("x", x, 4), as_array("w", w, 4)
    pairs = {"x": (x_scale, x_zero), "w": (w_scale, w_zero), "y": (y_scale, y_zero)}
    fields, arrays = quantization_of({"x": x, "w": w}, w.shape[0], pairs, bias)
    require_room_for_bias(arrays, "x", "w", summed_axes=(1, 2, 3))
    fields |= {"stride": stride, "pad": pad, "dilation": dilation, "groups": groups, "activation": activation}
    return run("qconv2d", {**_image(x, layout), **_filters(w, layout), **fields}, arrays, choice)


def qgemm(
    a: Any,
    a_scale: Any,
    a_zero: Any,
    b: Any,
    b_scale: Any,
    b_zero: Any,
    y_scale: Any,
    y_zero: Any,
    bias: Any = None,
    transpose_b: bool = False,
    *,
    activation: str | None = "none",
    **choice: Unpack[Choice],
) -> Any:
    """Multiply in 8 bits, as ONNX's QLinearMatMul. The shapes are `gemm`'s, and the rest is as in `qconv2d`."""
    a, b = as_array("a", a, 2, 3), as_array("b", b, 2, 3)
    sizes, unbatched = _matrices(a, b, transpose_b)
    pairs = {"a": (a_scale, a_zero), "b": (b_scale, b_zero), "y": (y_scale, y_zero)}
    fields, arrays = quantization_of({"a": a, "b": b}, sizes["n"], pairs, bias)
    require_room_for_bias(arrays, "a", "b", summed_axes=(-1 if transpose_b else -2,))
    return run("qgemm", {**sizes, **fields, "activation": activation}, arrays, choice, unbatched)


def winograd_input(
    x: Any,
    filter: Sizes = (3, 3),
    tile: Sizes = (4, 4),
    pad: Sizes = 0,
    layout: str = "nhwc",
    **choice: Unpack[Choice],
) -> Any:
    """Return Winograd's input transform, V[N, points, tiles, C]."""
    x = as_array("x", x, 4)
    return run("winograd_input", {**_image(x, layout), "filter": filter, "tile": tile, "pad": pad}, {"x": x}, choice)


def winograd_filter(w: Any, tile: Sizes = (4, 4), layout: str = "nhwc", **choice: Unpack[Choice]) -> Any:
    """Return Winograd's filter transform of conv2d's weights, U[points, C, O]."""
    w = as_array("w", w, 4)
    fields = {**_filters(w, layout), "channels": _image(w, layout)["channels"], "tile": tile}
    return run("winograd_filter", {**fields, "layout": layout, "dtype": w.dtype.name}, {"w": w}, choice)


def winograd_output(
    m: Any,
    bias: Any = None,
    *,
    height: int,
    width: int,
    filter: Sizes = (3, 3),
    tile: Sizes = (4, 4),
    pad: Sizes = 0,
    layout: str = "nhwc",
    **choice: Unpack[Choice],
) -> Any:
    """Return Winograd's output transform of m[N, points, tiles, O]. `height` and `width` are those of the input."""
    m = as_array("m", m, 4)
    sizes = {"batch": m.shape[0], "height": height, "width": width, "out_channels": m.shape[3]}
    fields = {"filter": filter, "tile": tile, "pad": pad, "layout": layout, "dtype": m.dtype.name}
    return run("winograd_output", {**sizes, **fields, "bias": bias is not None}, {"m": m, **_added(bias, None)}, choice)


def im2col(
    x: Any,
    filter: Sizes = (3, 3),
    stride: Sizes = 1,
    pad: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    layout: str = "nhwc",
    **choice: Unpack[Choice],
) -> Any:
    """Return each output pixel's window as a row: [N, groups, pixels, window], ordered like the layout's weights."""
    x = as_array("x", x, 4)
    window = {"filter": filter, "stride": stride, "pad": pad, "dilation": dilation, "groups": groups}
    return run("im2col", {**_image(x, layout), **window}, {"x": x}, choice)


def col2im(columns: Any, height: int, width: int, **choice: Unpack[Choice]) -> Any:
    """Return columns[N, G, height * width, C / G] as y[N, C, height, width]."""
    columns = as_array("columns", columns, 4)
    batch, groups, pixels, channels = columns.shape
    if pixels != height * width:
        raise InputError(f"col2im: columns has {pixels} pixels on axis 2, but height × width is {height} × {width}")
    fields = {"batch": batch, "height": height, "width": width, "channels": groups * channels, "groups": groups}
    return run("col2im", {**fields, "dtype": columns.dtype.name}, {"columns": columns}, choice)


def _convolve(
    op: str, x: Any, w: Any, added: dict[str, Any], layout: str, geometry: dict[str, Any], choice: Choice
) -> Any:
    arrays = {"x": as_array("x", x, 4), "w": as_array("w", w, 4), **added}
    fields = {**_image(arrays["x"], layout), **_filters(arrays["w"], layout), **dict.fromkeys(added, True), **geometry}
    if op == "conv_transpose2d" and _is_nchw(layout):
        fields["out_channels"] = arrays["w"].shape[1] * geometry["groups"]
    return run(op, fields, arrays, choice)


def _matrices(a: Any, b: Any, transpose_b: bool) -> tuple[dict[str, Any], list[str]]:
    """Return a product's fields, and the buffers whose arrays have no batch axis."""
    *batch, m, k = a.shape
    fields = {"batch": batch[0] if batch else 1, "m": m, "n": b.shape[-2 if transpose_b else -1], "k": k}
    flags = {"transpose_b": transpose_b, "shared_b": len(b.shape) == 2 or b.shape[0] == 1, "dtype": a.dtype.name}
    return fields | flags, [*["a", "residual", "c"] * (not batch), *["b"] * (len(b.shape) == 2)]


def _is_nchw(layout: str) -> bool:
    return spell_word(layout) == "nchw"


def _image(x: Any, layout: str) -> dict[str, Any]:
    names = ("channels", "height", "width") if _is_nchw(layout) else ("height", "width", "channels")
    return {**dict(zip(("batch", *names), x.shape, strict=True)), "layout": layout, "dtype": x.dtype.name}


def _filters(w: Any, layout: str) -> dict[str, Any]:
    return {"out_channels": w.shape[0], "filter": w.shape[2:] if _is_nchw(layout) else w.shape[1:3]}


def _added(bias: Any, residual: Any, *dimensions: int) -> dict[str, Any]:
    arrays = {} if bias is None else {"bias": as_array("bias", bias, 1)}
    return arrays if residual is None else {**arrays, "residual": as_array("residual", residual, *dimensions)}

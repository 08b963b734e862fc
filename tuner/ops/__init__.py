"""Run an operation: numpy in, numpy out; or pyopencl.array in, pyopencl.array out, with no host copy.

Every operation takes these keywords:

    device=      where to run, as `--device`; by default, where the device arrays are, or else on the best device
    queue=       a pyopencl queue, in place of `device`
    table=       a Table, its path, or a folder of tables, which gives the tuned config
    objective=   which of a table's winners to take, where it has some for other objectives than time
    kernel=      the kernel to run, in place of `table`
    config=      its config, which the default fills in

A table without the problem lends a similar one's config, made legal here. Otherwise the default config runs, with one
warning for each problem.

`conv2d`, `conv_transpose2d` and `gemm` give activation(sum + bias + residual), in the same launches. `activation` is a
name such as "relu", or an expression in x. `qconv2d` and `qgemm` are their 8-bit forms, and `int4_gemm` is `gemm`
with 4-bit weights.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from tuner.errors import InputError
from tuner.kernels.int4_gemm.definition import BLOCK_SIZES
from tuner.lookup import spell_word
from tuner.ops.dispatch import Choice, Example, as_array, run
from tuner.ops.prepared import Prepared
from tuner.ops.quantization import quantization_of, require_room_for_bias
from tuner.runtime.in_process.queues import shared_queue

__all__ = [
    "attention",
    "col2im",
    "conv2d",
    "conv_transpose2d",
    "gemm",
    "get_queue",
    "im2col",
    "int4_gemm",
    "prepare",
    "qconv2d",
    "qgemm",
    "winograd_filter",
    "winograd_input",
    "winograd_output",
]

Sizes = int | str | Sequence[int]


def get_queue(device: str | int | None = None) -> Any:
    """Return the pyopencl queue that these functions use for a device, on which to make device arrays.

    Args:
        device: As `--device`: "gpu", "cpu", a number or part of a name. None is the default device.

    Returns:
        A `pyopencl.CommandQueue`, which is the same for every caller.

    Example:
        >>> x = pyopencl.array.to_device(ops.get_queue("gpu"), values)
    """
    return shared_queue(device)


def prepare(operation: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Prepared:
    """Make an operation ready for repeated calls, with its weights and scratch kept on the device.

    Args:
        operation: One of this module's functions, such as `conv2d`.
        x: An example of the input, which is not read. Where there are weights to give the dtype, or in 8 bits a numpy
            zero point, its shape is enough.
        args: The operation's other arguments.
        kwargs: Its keywords. A `residual` is an example too, or a shape, and each call then gives one anew.

    Returns:
        A function of the input: `layer(x)`, or `layer(x, residual=skip, out=y)`.

    Example:
        >>> layer = ops.prepare(ops.conv2d, x.shape, w, pad=1)
        >>> y = layer(x)
    """
    if isinstance(x, tuple):
        example = Example(x, _input_dtype(operation, args, kwargs), None)
    else:
        example = Example(x.shape, x.dtype, getattr(x, "queue", None))
    if (residual := kwargs.get("residual")) is not None:
        is_shape = isinstance(residual, tuple)
        kwargs["residual"] = Example(residual, example.dtype, None) if is_shape else residual

    # Given an Example for its input, an operation returns its `Prepared` instead of a result. See `dispatch.run`.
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
    """Convolve an image, as ONNX's Conv.

    Args:
        x: The input, [N, H, W, C] in nhwc or [N, C, H, W] in nchw.
        w: The weights, [O, fh, fw, C / groups] in nhwc or [O, C / groups, fh, fw] in nchw.
        bias: One value for each output channel, or None.
        stride: One number, or one for the height and one for the width.
        pad: One number, (height, width), or (top, left, bottom, right).
        dilation: The step between a filter's taps, given like `stride`.
        groups: The number of groups that the channels are divided into.
        layout: "nhwc" or "nchw", for the input, the weights and the output.
        activation: A name such as "relu", or an expression in x.
        residual: An array like the output, which is added before the activation.
        math: The arithmetic that is permitted: "float32", "split", "tf32" or "float16".
        choice: Where and how to run: `device=` or `queue=`, and `table=` or `kernel=`. See `help(tuner.ops)`.

    Returns:
        activation(sums + bias + residual), in x's layout and dtype.

    Example:
        >>> y = ops.conv2d(x, w, bias, pad=1, activation="relu")
    """
    geometry = {"stride": stride, "pad": pad, "dilation": dilation, "groups": groups}
    fields = {**geometry, "activation": activation, "math": math}
    return _convolve("conv2d", x, w, _added(bias, residual, 4), layout, fields, choice)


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
    """Run a transposed convolution, as ONNX's ConvTranspose.

    Args:
        x: The input, [N, H, W, C] in nhwc or [N, C, H, W] in nchw.
        w: The weights, [O, fh, fw, C / groups] in nhwc or [C, O / groups, fh, fw] in nchw.
        bias: One value for each output channel, or None.
        stride: One number, or one for the height and one for the width.
        pad: What is cropped from the output: one number, (height, width), or (top, left, bottom, right).
        output_pad: The rows and columns that are added at the output's bottom and right.
        dilation: The step between a filter's taps, given like `stride`.
        groups: The number of groups that the channels are divided into.
        layout: "nhwc" or "nchw", for the input, the weights and the output.
        activation: A name such as "relu", or an expression in x.
        residual: An array like the output, which is added before the activation.
        math: The arithmetic that is permitted: "float32", "split", "tf32" or "float16".
        choice: Where and how to run: `device=` or `queue=`, and `table=` or `kernel=`. See `help(tuner.ops)`.

    Returns:
        activation(sums + bias + residual), in x's layout and dtype.

    Example:
        >>> y = ops.conv_transpose2d(x, w, stride=2, pad=1)
    """
    geometry = {"stride": stride, "pad": pad, "output_pad": output_pad, "dilation": dilation, "groups": groups}
    fields = {**geometry, "activation": activation, "math": math}
    return _convolve("conv_transpose2d", x, w, _added(bias, residual, 4), layout, fields, choice)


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
    """Multiply two matrices, or two batches of them.

    Args:
        a: [m, k] or [batch, m, k].
        b: [k, n] or [batch, k, n]. One with no batch axis is shared by the whole batch.
        bias: One value for each of the n columns, or None.
        transpose_b: Whether b's last two axes are [n, k].
        activation: A name such as "relu", or an expression in x.
        residual: An array like the output, which is added before the activation.
        math: The arithmetic that is permitted: "float32", "split", "tf32" or "float16".
        choice: Where and how to run: `device=` or `queue=`, and `table=` or `kernel=`. See `help(tuner.ops)`.

    Returns:
        activation(a @ b + bias + residual), with a's axes and dtype.

    Example:
        >>> c = ops.gemm(a, weights, bias, transpose_b=True)
    """
    a, b = as_array("a", a, 2, 3), as_array("b", b, 2, 3)
    fields, unbatched = _matrices(a, b, transpose_b)
    fields |= {"bias": bias is not None, "residual": residual is not None, "activation": activation, "math": math}
    return run("gemm", fields, {"a": a, "b": b, **_added(bias, residual, 2, 3)}, choice, unbatched)


def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    causal: bool = False,
    scale: float | None = None,
    *,
    math: str = "float32",
    **choice: Unpack[Choice],
) -> Any:
    """Compute softmax(scale · q·kᵀ + mask) · v for each head, without storing the scores.

    The lengths are arguments of the kernels, so a new one needs no build. `prepare` keeps k, v and the mask on the
    device, as a decoder's attention to its encoder wants.

    Args:
        q: [batch, queries, heads, head_size], in float32 or float16. head_size is a multiple of 8 up to 256.
        k: [batch, keys, kv_heads, head_size]. Head h reads the key head h // (heads / kv_heads).
        v: An array like k.
        mask: [batch, keys] or [batch, queries, keys] in q's dtype or in float32, which is added to the scores.
            -inf hides a key.
        causal: Whether query i sees only the keys up to i + keys - queries.
        scale: A factor above 0. None is 1 / sqrt(head_size).
        math: The arithmetic that is permitted, as in `gemm`.
        choice: Where and how to run: `device=` or `queue=`, and `table=` or `kernel=`. See `help(tuner.ops)`.

    Returns:
        An array like q. A query with no key left gives zeros.

    Example:
        >>> y = ops.attention(q, k, v, causal=True)
    """
    if scale is not None and np.ndim(scale):
        raise InputError("attention: scale: give one number; for a scale for each head, multiply q by it")
    if scale == 0:  # The problem's field would take it for the default.
        raise InputError("attention: scale: cannot use 0; give a float32 above 0, or leave it out")

    arrays = {name: as_array(name, value, 4) for name, value in (("q", q), ("k", k), ("v", v))}
    batch, queries, heads, head_size = arrays["q"].shape
    _, keys, kv_heads, _ = arrays["k"].shape
    fields = {"batch": batch, "queries": queries, "keys": keys, "heads": heads, "kv_heads": kv_heads}
    fields |= {"head_size": head_size, "causal": causal, "dtype": str(arrays["q"].dtype), "math": math}

    if scale is not None:
        fields["scale"] = scale
    if mask is not None:
        arrays["mask"] = as_array("mask", mask, 2, 3)
        fields["mask"] = "keys" if len(arrays["mask"].shape) == 2 else "full"
        fields["float_mask"] = (fields["dtype"], str(arrays["mask"].dtype)) == ("float16", "float32")
    return run("attention", fields, arrays, choice)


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
    """Convolve in 8 bits, as ONNX's QLinearConv.

    Args:
        x: The input, int8 or uint8, shaped as for `conv2d`.
        x_scale: The input's scale.
        x_zero: The input's zero point.
        w: The weights, int8 or uint8, shaped as for `conv2d`.
        w_scale: One scale, or one for each output channel.
        w_zero: One zero point, or one for each output channel.
        y_scale: The output's scale, or None for a float32 output.
        y_zero: The output's zero point.
        bias: int32, in the sums' own units. One beyond ±2**30 is refused where it can take a sum past int32.
        stride: One number, or one for the height and one for the width.
        pad: One number, (height, width), or (top, left, bottom, right).
        dilation: The step between a filter's taps, given like `stride`.
        groups: The number of groups that the channels are divided into.
        layout: "nhwc" or "nchw", for the input, the weights and the output.
        activation: A name such as "relu", or an expression in x.
        choice: Where and how to run: `device=` or `queue=`, and `table=` or `kernel=`. See `help(tuner.ops)`.

    Returns:
        The output, in x's layout, with x's dtype or float32.

    Example:
        >>> y = ops.qconv2d(x, 0.02, 128, w, 0.01, 0, 0.1, 128, pad=1)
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
    float_bias: Any = None,
    activation: str | None = "none",
    **choice: Unpack[Choice],
) -> Any:
    """Multiply in 8 bits, as ONNX's QLinearMatMul.

    Args:
        a: int8 or uint8, shaped as for `gemm`.
        a_scale: The scale of a.
        a_zero: The zero point of a.
        b: int8 or uint8, shaped as for `gemm`.
        b_scale: One scale, or one for each of the n columns.
        b_zero: One zero point, or one for each of the n columns.
        y_scale: The output's scale, or None for a float32 output.
        y_zero: The output's zero point.
        bias: As for `qconv2d`.
        transpose_b: Whether b's last two axes are [n, k].
        float_bias: For a float32 output, n float32 values that are added after the scaling.
        activation: A name such as "relu", or an expression in x.
        choice: Where and how to run: `device=` or `queue=`, and `table=` or `kernel=`. See `help(tuner.ops)`.

    Returns:
        The product, with a's axes, and a's dtype or float32.

    Example:
        >>> c = ops.qgemm(a, 0.02, 128, b, 0.01, 0, None, None)
    """
    a, b = as_array("a", a, 2, 3), as_array("b", b, 2, 3)
    sizes, unbatched = _matrices(a, b, transpose_b)
    pairs = {"a": (a_scale, a_zero), "b": (b_scale, b_zero), "y": (y_scale, y_zero)}
    fields, arrays = quantization_of({"a": a, "b": b}, sizes["n"], pairs, bias)
    if float_bias is not None:
        fields = {**fields, "float_bias": True}
        arrays = {**arrays, "float_bias": as_array("float_bias", float_bias, 1)}
    require_room_for_bias(arrays, "a", "b", summed_axes=(-1 if transpose_b else -2,))
    return run("qgemm", {**sizes, **fields, "activation": activation}, arrays, choice, unbatched)


def int4_gemm(
    a: Any,
    b: Any,
    scales: Any,
    zero_points: Any = None,
    bias: Any = None,
    activation: str | None = "none",
    residual: Any = None,
    *,
    math: str = "float32",
    **choice: Unpack[Choice],
) -> Any:
    """Multiply by 4-bit weights, as ONNX Runtime's MatMulNBits. A weight is (code - zero point) * scale.

    Args:
        a: [m, k], in float32 or float16.
        b: The codes, as uint8 [n, blocks, block / 2], with the first of each two in a byte's low half. A block has 32,
            64 or 128 codes, and there are ceil(k / block) of them.
        scales: [n, blocks], in a's dtype.
        zero_points: uint8 [n, ceil(blocks / 2)], packed like the codes. With None, each is 8.
        bias: One value for each of the n columns, or None.
        activation: A name such as "relu", or an expression in x.
        residual: An array like the output, which is added before the activation.
        math: The arithmetic that is permitted: "float32", "split", "tf32" or "float16".
        choice: Where and how to run: `device=` or `queue=`, and `table=` or `kernel=`. See `help(tuner.ops)`.

    Returns:
        activation(a @ weights.T + bias + residual), as [m, n] in a's dtype.

    Example:
        >>> layer = ops.prepare(ops.int4_gemm, (1, 4096), codes, scales)
        >>> c = layer(a)
    """
    arrays = {"a": as_array("a", a, 2), "b": as_array("b", b, 3), "scales": as_array("scales", scales, 2)}
    if zero_points is not None:
        arrays["zero_points"] = as_array("zero_points", zero_points, 2)
    added = _added(bias, residual, 2)

    m, k = arrays["a"].shape
    n, _, block_bytes = arrays["b"].shape
    if 2 * block_bytes not in BLOCK_SIZES:
        raise InputError(
            f"int4_gemm: b's last axis has {block_bytes} bytes; give 16, 32 or 64, for a block of 32, 64 or 128 codes"
        )
    sizes = {"m": m, "n": n, "k": k, "block": 2 * block_bytes, "zero_points": zero_points is not None}
    fields = {**dict.fromkeys(added, True), "activation": activation, "dtype": arrays["a"].dtype.name, "math": math}
    return run("int4_gemm", sizes | fields, arrays | added, choice)


def winograd_input(
    x: Any,
    filter: Sizes = (3, 3),
    tile: Sizes = (4, 4),
    pad: Sizes = 0,
    layout: str = "nhwc",
    **choice: Unpack[Choice],
) -> Any:
    """Apply Winograd's input transform to an image.

    Args:
        x: The input, [N, H, W, C] in nhwc or [N, C, H, W] in nchw.
        filter: The filter's height and width.
        tile: The height and width of the outputs that one tile gives.
        pad: One number, (height, width), or (top, left, bottom, right).
        layout: "nhwc" or "nchw", for the input.
        choice: Where and how to run: `device=` or `queue=`, and `table=` or `kernel=`. See `help(tuner.ops)`.

    Returns:
        V[N, points, tiles, C].

    Example:
        >>> v = ops.winograd_input(x, filter=3, tile=4, pad=1)
    """
    x = as_array("x", x, 4)
    return run("winograd_input", {**_image(x, layout), "filter": filter, "tile": tile, "pad": pad}, {"x": x}, choice)


def winograd_filter(w: Any, tile: Sizes = (4, 4), layout: str = "nhwc", **choice: Unpack[Choice]) -> Any:
    """Apply Winograd's filter transform to a convolution's weights.

    Args:
        w: The weights, shaped as for `conv2d`.
        tile: The height and width of the outputs that one tile gives.
        layout: "nhwc" or "nchw", for the weights.
        choice: Where and how to run: `device=` or `queue=`, and `table=` or `kernel=`. See `help(tuner.ops)`.

    Returns:
        U[points, C, O].

    Example:
        >>> u = ops.winograd_filter(w, tile=4)
    """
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
    """Apply Winograd's output transform to the products of transformed tiles and filters.

    Args:
        m: The products, [N, points, tiles, O].
        bias: One value for each output channel, or None.
        height: The height of the convolution's input.
        width: The width of the convolution's input.
        filter: The filter's height and width.
        tile: The height and width of the outputs that one tile gives.
        pad: One number, (height, width), or (top, left, bottom, right).
        layout: "nhwc" or "nchw", for the output.
        choice: Where and how to run: `device=` or `queue=`, and `table=` or `kernel=`. See `help(tuner.ops)`.

    Returns:
        The convolution's output.

    Example:
        >>> y = ops.winograd_output(m, height=56, width=56, pad=1)
    """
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
    """Write each output pixel's window as a row.

    Args:
        x: The input, [N, H, W, C] in nhwc or [N, C, H, W] in nchw.
        filter: The filter's height and width.
        stride: One number, or one for the height and one for the width.
        pad: One number, (height, width), or (top, left, bottom, right).
        dilation: The step between a filter's taps, given like `stride`.
        groups: The number of groups that the channels are divided into.
        layout: "nhwc" or "nchw". A row is ordered like the weights of that layout.
        choice: Where and how to run: `device=` or `queue=`, and `table=` or `kernel=`. See `help(tuner.ops)`.

    Returns:
        [N, groups, pixels, window].

    Example:
        >>> rows = ops.im2col(x, filter=3, pad=1)
    """
    x = as_array("x", x, 4)
    window = {"filter": filter, "stride": stride, "pad": pad, "dilation": dilation, "groups": groups}
    return run("im2col", {**_image(x, layout), **window}, {"x": x}, choice)


def col2im(columns: Any, height: int, width: int, **choice: Unpack[Choice]) -> Any:
    """Turn a grouped product's columns into an nchw image.

    Args:
        columns: [N, groups, height * width, C / groups].
        height: The image's height.
        width: The image's width.
        choice: Where and how to run: `device=` or `queue=`, and `table=` or `kernel=`. See `help(tuner.ops)`.

    Returns:
        [N, C, height, width].

    Example:
        >>> y = ops.col2im(columns, height=56, width=56)
    """
    columns = as_array("columns", columns, 4)
    batch, groups, pixels, channels = columns.shape
    if pixels != height * width:
        raise InputError(f"col2im: columns has {pixels} pixels on axis 2, but height × width is {height} × {width}")
    fields = {"batch": batch, "height": height, "width": width, "channels": groups * channels, "groups": groups}
    return run("col2im", {**fields, "dtype": columns.dtype.name}, {"columns": columns}, choice)


def _input_dtype(operation: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return the dtype of an input that is given as a shape: its zero point's, its scales' or else its weights'."""
    if operation in (qconv2d, qgemm):
        telling: list[Any] = [*args[1:2], kwargs.get("x_zero"), kwargs.get("a_zero")]
    elif operation is int4_gemm:
        telling = [*args[1:2], kwargs.get("scales")]
    else:
        telling = [*args, *kwargs.values()]
    for argument in telling:
        if hasattr(argument, "dtype"):
            return argument.dtype
    raise InputError("prepare: no weights or zero point give the dtype, so give an example array, not a shape")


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
    unbatched = [] if batch else ["a", "residual", "c"]
    if len(b.shape) == 2:
        unbatched.append("b")
    return fields | flags, unbatched


def _is_nchw(layout: str) -> bool:
    return spell_word(layout) == "nchw"


def _image(x: Any, layout: str) -> dict[str, Any]:
    names = ("channels", "height", "width") if _is_nchw(layout) else ("height", "width", "channels")
    return {**dict(zip(("batch", *names), x.shape, strict=True)), "layout": layout, "dtype": x.dtype.name}


def _filters(w: Any, layout: str) -> dict[str, Any]:
    return {"out_channels": w.shape[0], "filter": w.shape[2:] if _is_nchw(layout) else w.shape[1:3]}


def _added(bias: Any, residual: Any, *dimensions: int) -> dict[str, Any]:
    """Return those of a layer's bias and residual that are given."""
    arrays = {} if bias is None else {"bias": as_array("bias", bias, 1)}
    return arrays if residual is None else {**arrays, "residual": as_array("residual", residual, *dimensions)}

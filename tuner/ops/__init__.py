"""Run an operation: numpy in, numpy out; or pyopencl.array in, pyopencl.array out, with no host copy.

Every function takes `device=` (as `--device`) or `queue=`, and `table=` (a Table or its path) or `kernel=` with an
optional `config=`. With neither, or where the table has no entry that fits, the default config runs.
"""

from collections.abc import Sequence
from typing import Any, Unpack

from tuner.errors import InputError
from tuner.lookup import spell_word
from tuner.ops.dispatch import Choice, as_array, run
from tuner.runtime.executor import shared_queue

__all__ = ["col2im", "conv_transpose2d", "get_queue", "winograd_input"]

Sizes = int | str | Sequence[int]


def get_queue(device: str | int | None = None) -> Any:
    """The pyopencl queue that these functions use for a device, on which to make device arrays."""
    return shared_queue(device)


def winograd_input(
    x: Any,
    filter: Sizes = (3, 3),
    tile: Sizes = (4, 4),
    pad: Sizes = 0,
    layout: str = "nhwc",
    **choice: Unpack[Choice],
) -> Any:
    """Winograd's input transform: V[N, points, tiles, C]."""
    x = as_array("x", x, 4)
    return run("winograd_input", {**_image(x, layout), "filter": filter, "tile": tile, "pad": pad}, {"x": x}, choice)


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
    **choice: Unpack[Choice],
) -> Any:
    """Transposed convolution of x[N, H, W, C] with w[O, fh, fw, C]."""
    arrays = {"x": as_array("x", x, 4), "w": as_array("w", w, 4)}
    if bias is not None:
        arrays["bias"] = as_array("bias", bias, 1)
    fields = {**_image(arrays["x"], layout), "out_channels": arrays["w"].shape[0], "filter": arrays["w"].shape[1:3]}
    geometry = {"stride": stride, "pad": pad, "output_pad": output_pad, "dilation": dilation, "groups": groups}
    return run("conv_transpose2d", {**fields, **geometry, "bias": bias is not None}, arrays, choice)


def col2im(columns: Any, height: int, width: int, **choice: Unpack[Choice]) -> Any:
    """columns[N, G, height * width, C / G] as y[N, C, height, width]."""
    columns = as_array("columns", columns, 4)
    batch, groups, pixels, channels = columns.shape
    if pixels != height * width:
        raise InputError(f"col2im: columns has {pixels} pixels on axis 2, but height × width is {height} × {width}")
    fields = {"batch": batch, "height": height, "width": width, "channels": groups * channels, "groups": groups}
    return run("col2im", {**fields, "dtype": columns.dtype.name}, {"columns": columns}, choice)


def _image(x: Any, layout: str) -> dict[str, Any]:
    names = (
        ("channels", "height", "width") if spell_word("layout", layout) == "nchw" else ("height", "width", "channels")
    )
    return {**dict(zip(("batch", *names), x.shape, strict=True)), "layout": layout, "dtype": x.dtype.name}

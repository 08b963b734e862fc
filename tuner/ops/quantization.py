"""An 8-bit layer's scales, zero points and bias, from the forms in which callers have them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuner.errors import InputError
from tuner.kernels.common.quantization import SAFE_BIAS, needs_wide_sums
from tuner.runtime.in_process.arrays import is_device_array, on_host


def quantization_of(
    operands: Mapping[str, Any], channels: int, pairs: Mapping[str, tuple[Any, Any]], bias: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a layer's fields and arrays. `pairs` has the scale and zero point of both `operands`, and of y."""
    (x_name, x), (w_name, w) = operands.items()
    for name, array in operands.items():
        if array.dtype.name not in ("int8", "uint8"):
            raise InputError(f"{name} must be int8 or uint8, not {array.dtype}")
    is_real = pairs["y"][0] is None
    if is_real and pairs["y"][1] is not None and np.any(pairs["y"][1]):
        raise InputError("y_zero needs a y_scale; without one the output is float32, and has no zero point")

    # Each tensor has this many scales and zero points, and the zero points have this dtype.
    forms = {x_name: (1, x.dtype), w_name: (channels, w.dtype)}
    if not is_real:
        forms["y"] = 1, x.dtype
    arrays = dict(operands)
    if bias is not None:
        arrays["bias"] = _spread("bias", bias, channels, np.dtype("int32"))
    for owner, (count, dtype) in forms.items():
        scale, zero = pairs[owner]
        if getattr(zero, "dtype", dtype).name in {"int8", "uint8"} - {dtype.name}:
            raise InputError(
                f"{owner}_zero is {zero.dtype}, and must be {dtype}, like {x_name if owner == 'y' else owner}"
            )
        arrays[f"{owner}_scale"] = _spread(f"{owner}_scale", scale, count, np.dtype("float32"))
        arrays[f"{owner}_zero"] = _spread(f"{owner}_zero", 0 if zero is None else zero, count, dtype)
    if not is_real and not is_device_array(arrays["y_scale"]) and arrays["y_scale"][0] <= 0:
        raise InputError("y_scale must be above 0")

    dtypes = {"dtype": x.dtype.name, "weight_dtype": w.dtype.name, "out_dtype": "float32" if is_real else x.dtype.name}
    return {**dtypes, "bias": bias is not None}, arrays


def require_room_for_bias(arrays: Mapping[str, Any], x_name: str, w_name: str, summed_axes: Sequence[int]) -> None:
    """Refuse a bias that can take a sum out of int32, in a layer whose kernels have nothing wider.

    The weights' axes that remain after `summed_axes` must end with the output channels.
    """
    x, w = arrays[x_name], arrays[w_name]
    if "bias" not in arrays or needs_wide_sums(math.prod(w.shape[axis] for axis in summed_axes), has_bias=True):
        return
    # Device arrays of the wrong form, here and below, are refused later, each with its own message.
    if any(is_device_array(each) and not each.flags.c_contiguous for each in arrays.values()):
        return
    bias = on_host(arrays["bias"]).astype(np.int64)
    if np.abs(bias).max(initial=0) <= SAFE_BIAS:
        return

    # Each channel's positive weights and its negative ones are summed apart.
    weights = np.moveaxis(on_host(w), summed_axes, range(len(summed_axes)))
    x_zero, w_zero = (on_host(arrays[f"{name}_zero"]).astype(np.int16) for name in (x_name, w_name))
    if not (x_zero.shape == (1,) and bias.shape == w_zero.shape == weights.shape[-1:]):
        return
    centred, axes = weights - w_zero, tuple(range(len(summed_axes)))
    positive, negative = (part(centred, 0).sum(axes, np.int64) for part in (np.maximum, np.minimum))

    # A prepared layer may be given any input, and padding is the zero point.
    values = x if isinstance(x, np.ndarray) else np.array([np.iinfo(x.dtype).min, np.iinfo(x.dtype).max])
    zero = int(x_zero[0])
    least, most = int(values.min(initial=zero)) - zero, int(values.max(initial=zero)) - zero
    lowest = bias + least * positive + most * negative
    highest = bias + most * positive + least * negative

    if (overflows := (lowest < -(2**31)) | (highest >= 2**31)).any():
        channel = np.nonzero(overflows)[-1][0]
        raise InputError(
            f"bias: {bias[channel]:,} can take the sum of output channel {channel} past int32; "
            f"quantize that channel with a larger {w_name}_scale, which makes its bias smaller"
        )


def _spread(name: str, value: Any, count: int, dtype: np.dtype[Any]) -> Any:
    """Return one number, or one for each channel, as `count` values. A device array must be that already."""
    if is_device_array(value):
        return value
    given = np.asarray(value).reshape(-1)
    if given.dtype.kind not in "iuf" or given.size not in (1, count):
        wanted = "one number" + f", or one for each of the {count} output channels" * (count > 1)
        raise InputError(f"{name}: give {wanted}, not {value!r:.60}")
    with np.errstate(all="ignore"):
        values = given.astype(dtype)
    if not (np.isfinite(values).all() if dtype.kind == "f" else np.array_equal(values, given)):
        raise InputError(f"{name}: give {'finite' if dtype.kind == 'f' else 'whole'} numbers that fit {dtype}")
    return np.broadcast_to(values, count)

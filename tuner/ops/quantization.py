"""An 8-bit layer's scales, zero points and bias, from the forms in which callers have them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tuner.errors import InputError
from tuner.runtime.in_process import is_device_array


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
    forms = {x_name: (1, x.dtype), w_name: (channels, w.dtype), **({} if is_real else {"y": (1, x.dtype)})}
    arrays = dict(operands) | ({} if bias is None else {"bias": _spread("bias", bias, channels, np.dtype("int32"))})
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

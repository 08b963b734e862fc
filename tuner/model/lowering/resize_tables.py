"""The tables by which the `resize` operation computes each mode of ONNX's Resize, one axis at a time.

Coordinates are worked out in float32, in the order of ONNX Runtime's own operations, so that a coordinate which lies
on a tie between two pixels rounds the same way.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tuner.core import Array
from tuner.errors import unknown

MODES = ("nearest", "linear", "cubic")
COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple")

# How far each filter reaches to either side, in input pixels, before antialiasing widens it.
_RADIUS = {"linear": 1, "cubic": 2}
# ONNX Runtime takes a coordinate that is this near to a tie, in pixels, for one (observed in its version 1.32).
_TIE_MARGIN = 1e-6
_HALF = np.float32(0.5)


@dataclass(frozen=True, kw_only=True)
class ResizeMode:
    """The attributes of a Resize node.

    Attributes:
        mode: One of MODES.
        coordinates: The coordinate_transformation_mode, one of COORDINATES.
        nearest: The nearest_mode, one of ROUNDINGS. "simple" is opset 10's rule: up when shrinking, and otherwise down.
        cubic_a: The cubic_coeff_a.
        exclude_outside: Whether taps outside the input get no weight, instead of reading its edge.
        antialias: Whether a linear or cubic filter widens as the axis shrinks.
    """

    mode: str = "nearest"
    coordinates: str = "half_pixel"
    nearest: str = "round_prefer_floor"
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False


class AxisTable(NamedTuple):
    """What each output position along an axis reads.

    Attributes:
        indices: The input positions, as int32 [out, taps]. All are in range.
        weights: Their weights, as float32 [out, taps]. Where there is one tap, its weight is 1.
        is_inside: As bool [out], False where tf_crop_and_resize gives the extrapolation value instead.
    """

    indices: Array
    weights: Array
    is_inside: Array


def axis_table(
    size: int, out_size: int, scale: float, mode: ResizeMode, roi: tuple[float, float] = (0.0, 1.0)
) -> AxisTable:
    """Return the table of one axis.

    Args:
        size: The input's length.
        out_size: The output's length.
        scale: The node's scale; or, where it gives sizes, out_size / size or what keep_aspect_ratio_policy makes it.
        mode: The node's attributes.
        roi: The start and the end of the part that tf_crop_and_resize takes, from 0 to 1.

    Raises:
        InputError: If a mode is unknown.
    """
    _check_names(mode)
    places = _input_coordinates(size, out_size, np.float32(scale), mode.coordinates, roi)

    is_inside = np.full(out_size, True)
    if mode.coordinates == "tf_crop_and_resize":
        is_inside = (places >= 0) & (places <= size - 1)
        places = np.where(is_inside, places, 0)

    if mode.mode == "nearest":
        indices = _nearest(places.astype(np.float64), scale, mode.nearest)[:, None]
        weights = np.ones((out_size, 1))
    else:
        indices, weights = _without_idle_taps(*_filter_taps(places.astype(np.float64), size, scale, mode))
    return AxisTable(indices.clip(0, size - 1).astype(np.int32), weights.astype(np.float32), is_inside)


def _check_names(mode: ResizeMode) -> None:
    if mode.mode not in MODES:
        raise unknown("Resize mode", mode.mode, MODES)
    if mode.coordinates not in COORDINATES:
        raise unknown("coordinate_transformation_mode", mode.coordinates, COORDINATES)
    if mode.nearest not in ROUNDINGS:
        raise unknown("nearest_mode", mode.nearest, ROUNDINGS)


def _input_coordinates(
    size: int, out_size: int, scale: np.float32, coordinates: str, roi: tuple[float, float]
) -> Array:
    """Return where each output position lies in the input, in float32."""
    outputs = np.arange(out_size, dtype=np.float32)
    last = np.float32(size - 1)
    out_last = np.float32(out_size - 1)

    places: Array
    match coordinates:
        case "asymmetric":
            places = outputs / scale
        case "tf_half_pixel_for_nn":
            places = (outputs + _HALF) / scale
        case "align_corners" | "pytorch_half_pixel" if out_size == 1:
            places = outputs
        case "align_corners":
            places = outputs * last / out_last
        case "half_pixel" | "pytorch_half_pixel":
            places = (outputs + _HALF) / scale - _HALF
        case "half_pixel_symmetric":
            adjustment = np.float32(out_size) / (scale * np.float32(size))
            offset = np.float32(size / 2) * (np.float32(1) - adjustment)
            places = float(offset) + (outputs.astype(np.float64) + 0.5) / float(scale) - 0.5
        case _:
            start, end = map(np.float32, roi)
            if out_size == 1:
                places = outputs + _HALF * (start + end) * last
            else:
                places = start * last + outputs * (end - start) * last / out_last
    return places.astype(np.float32)


def _nearest(places: Array, scale: float, rounding: str) -> Array:
    if rounding == "simple":
        rounding = "ceil" if scale < 1 else "floor"

    rounded: Array
    match rounding:
        case "round_prefer_floor":
            rounded = np.ceil(places - 0.5 - _TIE_MARGIN)
        case "round_prefer_ceil":
            rounded = np.floor(places + 0.5 + _TIE_MARGIN)
        case "floor":
            rounded = np.floor(places)
        case _:
            rounded = np.ceil(places)
    return rounded


def _filter_taps(places: Array, size: int, scale: float, mode: ResizeMode) -> tuple[Array, Array]:
    """Return the positions under a linear or cubic filter, which may be outside the input, and their weights."""
    narrowing = min(scale, 1.0) if mode.antialias else 1.0
    radius = math.ceil(_RADIUS[mode.mode] / narrowing)
    if mode.mode == "linear" and not mode.antialias:
        places = places.clip(0, size - 1)  # Beyond the edge there is then one tap, instead of two on the same pixel.

    indices = np.floor(places)[:, None] + np.arange(1 - radius, radius + 1)
    distances = np.abs(indices - places[:, None]) * narrowing
    weights = np.maximum(1 - distances, 0) if mode.mode == "linear" else _cubic(distances, mode.cubic_a)

    if mode.exclude_outside:
        weights[(indices < 0) | (indices >= size)] = 0
    totals = weights.sum(axis=1, keepdims=True)
    return indices, weights / np.where(totals == 0, 1, totals)


def _cubic(distances: Array, a: float) -> Array:
    """Return Keys' cubic convolution filter, factored so that it is exactly 0 at distances 1 and 2."""
    near = (distances - 1) * ((a + 2) * distances**2 - distances - 1)
    far = a * (distances - 1) * (distances - 2) ** 2
    return np.asarray(np.select([distances <= 1, distances < 2], [near, far]))


def _without_idle_taps(indices: Array, weights: Array) -> tuple[Array, Array]:
    """Drop the taps that no output uses. An axis that keeps its size is left with one."""
    is_used = weights.any(axis=0)
    return indices[:, is_used], weights[:, is_used]

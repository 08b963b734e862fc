"""The mathematics of resize: each output pixel is a weighted sum of the input pixels that two tables name."""

import math
from dataclasses import dataclass

import numpy as np

from tuner.core import Array, Arrays, Buffer, Tolerance
from tuner.core.fields import Pair, Size, TensorType, stored_dtype
from tuner.kernels.common.launches import check_indexable
from tuner.kernels.common.output_slice import OutputSlice


@dataclass(frozen=True, kw_only=True)
class Resize(OutputSlice):
    """The fields of a resize problem, in nhwc. `taps` are the input positions that an output reads, (down, across)."""

    batch: Size = 1
    height: Size
    width: Size
    channels: Size
    out_height: Size
    out_width: Size
    taps: Pair = (1, 1)
    dtype: TensorType = "float32"

    def __post_init__(self) -> None:
        if self.is_weighted and self.dtype not in ("float32", "float16"):
            raise ValueError(f"dtype: {self.dtype} cannot be interpolated; use float32 or float16, or taps = 1")
        self.check_slice()
        check_indexable(buffers(self))

    @property
    def out_length(self) -> int:
        return self.channels

    @property
    def is_weighted(self) -> bool:
        """Whether it interpolates. Otherwise it copies pixels, and has no weights."""
        return self.taps != (1, 1)


def buffers(p: Resize) -> list[Buffer]:
    row_table = p.out_height, p.taps[0]
    column_table = p.out_width, p.taps[1]
    tables = [Buffer("rows", "input", row_table, "int32"), Buffer("columns", "input", column_table, "int32")]
    if p.is_weighted:
        tables += [Buffer("row_weights", "input", row_table), Buffer("column_weights", "input", column_table)]

    return [
        Buffer("x", "input", (p.batch, p.height, p.width, p.channels), stored_dtype(p.dtype)),
        *tables,
        p.widened(Buffer("y", "output", (p.batch, p.out_height, p.out_width, p.channels), stored_dtype(p.dtype))),
    ]


def flops(p: Resize) -> int:
    return 2 * math.prod(p.taps) * buffers(p)[-1].size if p.is_weighted else 0


def tolerance(p: Resize) -> Tolerance:
    if not p.is_weighted:
        return Tolerance(max_error=0)
    return Tolerance(floor=0.1 / math.sqrt(math.prod(p.taps)))  # A few sums may all be near 0 by chance.


def inputs(p: Resize, rng: np.random.Generator) -> Arrays:
    tables = {
        "rows": _trial_positions(p.height, p.out_height, p.taps[0], rng),
        "columns": _trial_positions(p.width, p.out_width, p.taps[1], rng),
    }
    if p.is_weighted:
        tables["row_weights"] = rng.uniform(0.5, 1.5, tables["rows"].shape) / p.taps[0]
        tables["column_weights"] = rng.uniform(0.5, 1.5, tables["columns"].shape) / p.taps[1]
    return tables


def _trial_positions(size: int, out_size: int, taps: int, rng: np.random.Generator) -> Array:
    """Return a table that reads memory as a real resize does, but for one output, which reads anywhere."""
    centres = (np.arange(out_size) + 0.5) * size / out_size
    firsts = np.floor(centres - (taps - 1) / 2).astype(np.int64)
    positions = np.add.outer(firsts, np.arange(taps)).clip(0, size - 1)
    positions[rng.integers(out_size)] = rng.integers(size, size=taps)
    return np.asarray(positions)


def reference(p: Resize, inputs: Arrays) -> Arrays:
    rows = inputs["rows"].clip(0, p.height - 1)
    columns = inputs["columns"].clip(0, p.width - 1)
    if not p.is_weighted:
        return {"y": inputs["x"].take(rows[:, 0], axis=1).take(columns[:, 0], axis=2)}

    across = _interpolate(inputs["x"], columns, inputs["column_weights"], axis=2)
    return {"y": _interpolate(across, rows, inputs["row_weights"], axis=1)}


def _interpolate(image: Array, positions: Array, weights: Array, axis: int) -> Array:
    """Return the weighted sums along one axis, in float64. A tap of weight 0 is left out, whatever it would read."""
    lines = np.moveaxis(image, axis, 0)
    sums = np.zeros((len(positions), *lines.shape[1:]))
    for tap_positions, tap_weights in zip(positions.T, weights.T.astype(np.float64), strict=True):
        is_used = tap_weights != 0
        with np.errstate(invalid="ignore"):  # Infinities of both signs may meet.
            sums[is_used] += tap_weights[is_used, None, None, None] * lines[tap_positions[is_used]]
    return np.ascontiguousarray(np.moveaxis(sums, 0, axis))

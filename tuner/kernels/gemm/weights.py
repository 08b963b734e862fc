"""A product's weights, and the launches that pack and sum them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tuner.core import ELEMENT_TYPES, PREPARE, Buffer, Launch, ceil_div
from tuner.kernels.common.launches import cover, source

PANEL = 16
Write = tuple[Buffer, Launch]


@dataclass(frozen=True, kw_only=True)
class Weights:
    """These are `sets` of n × taps × depth values in a tensor. `macros` place them, as weights.cl says.

    `zero_step` is the step in 8-bit weights' zero points from one set to the next.
    """

    tensor: str
    dtype: str
    sets: int
    n: int
    taps: int
    depth: int
    macros: Mapping[str, Any]
    zero_step: int = 0
    stage: str = PREPARE

    @property
    def is_integer(self) -> bool:
        return self.dtype.endswith("int8")


def pack(weights: Weights, dtype: str, is_image: bool = False, parts: int = 1, shift: int | None = None) -> Write:
    """Return the weights as a packed B. 8-bit ones gain `shift`, or without one they lose their zero point."""
    steps = weights.taps * (ceil_div(weights.depth, 4) if dtype == "uint32" else weights.depth) * parts
    panels = ceil_div(weights.n, PANEL)
    shape = (weights.sets * panels * PANEL // 4, steps, 4) if is_image else (weights.sets, panels, steps, PANEL)
    packed = Buffer("packed", "scratch", shape, dtype, image=is_image)
    macros = {"B_TYPE": ELEMENT_TYPES[dtype], "IMAGE": is_image, "PARTS": parts}
    return packed, _launch(weights, "pack_weights", packed, packed.size // 4, macros, shift)


def sum_weights(weights: Weights, shift: int | None = None) -> Write:
    """Return the sum of each output channel's 8-bit weights, as `pack` changes them."""
    sums = Buffer("weight_sums", "scratch", (weights.sets, weights.n), "int32")
    return sums, _launch(weights, "sum_weights", sums, sums.size, {"B_TYPE": "uint", "PARTS": 1}, shift)


def _launch(weights: Weights, entry: str, to: Buffer, count: int, macros: dict[str, Any], shift: int | None) -> Launch:
    macros |= {**weights.macros, "SETS": weights.sets, "N": weights.n, "DEPTH": weights.depth}
    macros["HALF"] = "float16" in (weights.dtype, to.dtype)
    if weights.is_integer:
        macros |= {"BYTES": ELEMENT_TYPES[weights.dtype], "ZERO_STEP": weights.zero_step}
        macros |= {"CENTRED": shift is None, "W_SHIFT": shift or 0}
    args = [weights.tensor, *[f"{weights.tensor}_zero"] * weights.is_integer, to.name]
    return Launch(source("gemm/pack.cl"), entry, args, cover([count], [256])[0], defines=macros, stage=weights.stage)

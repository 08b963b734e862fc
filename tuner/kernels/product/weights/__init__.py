"""A product's weights, and the launches that pack and sum them."""

from dataclasses import dataclass, field

from tuner.core import ELEMENT_TYPES, PREPARE, Buffer, Launch, ceil_div, round_up
from tuner.kernels.common.geometry import Macros, Taps, WeightSteps
from tuner.kernels.common.launches import source
from tuner.kernels.product.writes import Write

# A packed B is stored in panels of this many columns, which is the widest vector.
PANEL = 16
# The driver chooses the work-groups, and a multiple of this many work-items lets it choose large ones.
_WORK_ITEMS = 256


@dataclass(frozen=True, kw_only=True)
class Weights:
    """The values of B in the tensor that holds them: `sets` of n × taps × depth. A matrix is a filter of one tap.

    Attributes:
        tensor: The buffer's name. 8-bit weights have their zero points in "<tensor>_zero".
        sets: One for each group and phase, or for each matrix of a batch.
        n: One set's output channels, which are B's columns.
        depth: One set's input channels.
        zero_step: The step in the zero points from one set to the next.
        stage: PREPARE for constants, and "" for a B that must be packed in every run.
    """

    tensor: str
    dtype: str
    sets: int
    n: int
    depth: int
    steps: WeightSteps
    taps: Taps = field(default_factory=Taps)
    zero_step: int = 0
    stage: str = PREPARE

    @property
    def is_integer(self) -> bool:
        return self.dtype.endswith("int8")

    @property
    def macros(self) -> Macros:
        """The macros of weights.cl."""
        return {**self.taps.macros, **self.steps.macros, "SETS": self.sets, "N": self.n, "DEPTH": self.depth}


def pack(weights: Weights, dtype: str, is_image: bool = False, parts: int = 1, shift: int | None = None) -> Write:
    """Return the write of the weights as a packed B, in the buffer "packed".

    Args:
        weights: What is packed.
        dtype: The packed type. With uint32, each word holds 8-bit weights of several input channels.
        is_image: Whether B is an image, with a row of pixels for every four columns.
        parts: The words for each step of K: 1 for four bytes, or 2 for two pairs of shorts.
        shift: What is added to 8-bit weights. Without it, their zero point is taken away.
    """
    steps_per_tap = ceil_div(weights.depth, 4) if dtype == "uint32" else weights.depth
    steps = weights.taps.per_phase * steps_per_tap * parts
    panels = ceil_div(weights.n, PANEL)
    shape = (weights.sets * panels * PANEL // 4, steps, 4) if is_image else (weights.sets, panels, steps, PANEL)
    packed = Buffer("packed", "scratch", shape, dtype, image=is_image)

    macros: Macros = {"B_TYPE": ELEMENT_TYPES[dtype], "IMAGE": is_image, "PARTS": parts}
    return _write(weights, "pack_weights", packed, packed.size // 4, macros, shift)


def sum_weights(weights: Weights, shift: int | None = None) -> Write:
    """Return the write of each output channel's sum of 8-bit weights, as `pack` changes them, in "weight_sums"."""
    sums = Buffer("weight_sums", "scratch", (weights.sets, weights.n), "int32")
    return _write(weights, "sum_weights", sums, sums.size, {"B_TYPE": "uint", "PARTS": 1}, shift)


def _write(weights: Weights, entry: str, written: Buffer, work_items: int, own: Macros, shift: int | None) -> Write:
    defines = {**own, **weights.macros, "HALF": "float16" in (weights.dtype, written.dtype)}
    inputs = [weights.tensor]
    if weights.is_integer:
        inputs.append(f"{weights.tensor}_zero")
        defines |= {
            "BYTES": ELEMENT_TYPES[weights.dtype],
            "ZERO_STEP": weights.zero_step,
            "CENTRED": shift is None,
            "W_SHIFT": shift or 0,
        }

    launch = Launch(
        source("product/weights/pack.cl"),
        entry,
        [*inputs, written.name],
        [round_up(work_items, _WORK_ITEMS)],
        defines=defines,
        stage=weights.stage,
    )
    return Write(written, launch)

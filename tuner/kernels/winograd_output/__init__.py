"""Winograd's output transform: Y = Aᵀ m A for each tile m, cropped, plus the bias."""

import math

from tuner.accuracy import Tolerance
from tuner.kernels.winograd_output import definition, tuning
from tuner.operation import Operation

OPERATION = Operation(
    name="winograd_output",
    fields=definition.WinogradOutput,
    buffers=definition.buffers,
    reference=definition.reference,
    # An output is at least as large as one input, uniform in [-1, 1), is expected to be.
    tolerance=lambda p: Tolerance(floor=math.sqrt(1 / 3)),
    kernels=[tuning.TRANSFORM],
    examples=[{"height": 56, "width": 56, "out_channels": 256, "filter": 3, "tile": 4, "pad": 1}],
)

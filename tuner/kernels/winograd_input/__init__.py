"""Winograd's input transform: V = Bᵀ d B for each tile d."""

import math

from tuner.accuracy import Tolerance
from tuner.kernels.winograd_input import definition, tuning
from tuner.operation import Operation

OPERATION = Operation(
    name="winograd_input",
    fields=definition.WinogradInput,
    buffers=definition.buffers,
    reference=definition.reference,
    # An output is at least as large as one input, uniform in [-1, 1), is expected to be.
    tolerance=lambda p: Tolerance(floor=math.sqrt(1 / 3)),
    kernels=[tuning.NHWC, tuning.NCHW],
    examples=[
        {"height": 56, "width": 56, "channels": 256, "filter": 3, "tile": 4, "pad": 1, "layout": layout}
        for layout in ("nhwc", "nchw")
    ],
)

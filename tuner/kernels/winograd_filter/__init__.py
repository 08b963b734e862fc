"""Winograd's filter transform: U = G g Gᵀ for each filter g."""

from tuner.kernels.winograd_filter import definition, tuning
from tuner.operation import Operation

OPERATION = Operation(
    name="winograd_filter",
    fields=definition.WinogradFilter,
    buffers=definition.buffers,
    reference=definition.reference,
    tolerance=definition.tolerance,
    kernels=[tuning.TRANSFORM],
    examples=[{"channels": 256, "out_channels": 256, "filter": 3, "tile": 4}],
)

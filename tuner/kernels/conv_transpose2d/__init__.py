"""Transposed convolution."""

from tuner.kernels.conv_transpose2d import definition, gather
from tuner.operation import Operation

OPERATION = Operation(
    name="conv_transpose2d",
    fields=definition.ConvTranspose2d,
    buffers=definition.buffers,
    reference=definition.reference,
    tolerance=definition.tolerance,
    flops=definition.flops,
    kernels=[gather.GATHER],
    examples=[{"height": 32, "width": 32, "channels": 128, "out_channels": 64, "filter": 4, "stride": 2, "pad": 1}],
)

"""Transposed convolution."""

from tuner.core import Operation
from tuner.kernels.common import convolution
from tuner.kernels.common.lending import layer_lending
from tuner.kernels.common.output_slice import with_output_slices
from tuner.kernels.conv_transpose2d import definition, gather
from tuner.kernels.convolutions import implicit_gemm, on_matrix_units, planar, winograd

_EXAMPLE = {"height": 32, "width": 32, "channels": 128, "out_channels": 64, "filter": 4, "stride": 2, "pad": 1}
_DENSE = Operation(
    name="conv_transpose2d",
    fields=definition.ConvTranspose2d,
    buffers=convolution.buffers,
    layouts=convolution.layouts,
    reference=definition.reference,
    inputs=convolution.inputs,
    tolerance=convolution.tolerance,
    flops=convolution.flops,
    kernels=[
        gather.GATHER,
        implicit_gemm.DIRECT,
        winograd.WINOGRAD,
        planar.PLANAR,
        implicit_gemm.HALF,
        *on_matrix_units.KERNELS,
    ],
    field_order=(
        *("batch", "height", "width", "channels", "out_channels"),
        *("filter", "stride", "pad", "output_pad", "dilation", "groups"),
        *("bias", "residual", "activation", "layout", "dtype", "math"),
    ),
    lending=layer_lending(convolution.flops, lambda p: p.out_channels),
    examples=[_EXAMPLE, {**_EXAMPLE, "filter": 2, "pad": 0, "dtype": "float16", "math": "float16", "layout": "nchw"}],
)
OPERATION = with_output_slices(_DENSE)

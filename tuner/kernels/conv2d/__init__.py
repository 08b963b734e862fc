"""Convolution, as ONNX's Conv."""

import dataclasses

from tuner.core import Operation
from tuner.kernels.common import convolution
from tuner.kernels.common.lending import layer_lending
from tuner.kernels.common.output_slice import with_output_slices
from tuner.kernels.conv2d import im2col
from tuner.kernels.conv2d.definition import reference
from tuner.kernels.convolutions import depthwise, image_tiles, implicit_gemm, on_matrix_units, planar, winograd

_DIRECT = depthwise.with_depthwise(implicit_gemm.DIRECT)
_HALF = dataclasses.replace(
    implicit_gemm.HALF, supports=lambda p: implicit_gemm.HALF.supports(p) and not depthwise.is_depthwise(p)
)

_EXAMPLE = {"height": 56, "width": 56, "channels": 64, "out_channels": 64, "filter": 3, "pad": 1}
_DENSE = Operation(
    name="conv2d",
    fields=convolution.Convolution,
    buffers=convolution.buffers,
    layouts=convolution.layouts,
    reference=reference,
    inputs=convolution.inputs,
    tolerance=convolution.tolerance,
    flops=convolution.flops,
    kernels=[
        _DIRECT,
        winograd.WINOGRAD,
        im2col.IM2COL,
        planar.PLANAR,
        _HALF,
        *on_matrix_units.KERNELS,
        *image_tiles.KERNELS,
    ],
    field_order=(
        *("batch", "height", "width", "channels", "out_channels", "filter", "stride", "pad", "dilation", "groups"),
        *("bias", "residual", "activation", "layout", "dtype", "math"),
    ),
    lending=layer_lending(convolution.flops, lambda p: p.out_channels),
    examples=[_EXAMPLE, {**_EXAMPLE, "dtype": "float16", "math": "float16", "layout": "nchw"}],
)
OPERATION = with_output_slices(_DENSE)

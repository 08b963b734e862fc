"""Convolution in 8 bits, as ONNX's QLinearConv."""

from tuner.core import Arrays, Operation
from tuner.kernels.common import convolution
from tuner.kernels.common.convolution import QConvolution
from tuner.kernels.common.lending import layer_lending
from tuner.kernels.common.output_slice import with_output_slices
from tuner.kernels.conv2d.definition import convolve
from tuner.kernels.convolutions import depthwise, implicit_gemm, on_matrix_units
from tuner.kernels.product import integer
from tuner.kernels.product.wide_sums import with_wide_sums


def reference(p: QConvolution, inputs: Arrays) -> Arrays:
    x, w = p.centred(inputs, weight_axis=0)
    return {"y": convolve(p, x, w, lambda sums, _: p.finish(sums, inputs))}


_PORTABLE, *_DOT_PRODUCTS = integer.kernels(
    "direct", implicit_gemm.in_words, lambda p: not depthwise.is_depthwise(p), convolution.small
)
_KERNELS = [depthwise.with_depthwise(_PORTABLE), *_DOT_PRODUCTS, *on_matrix_units.KERNELS]

_DENSE = Operation(
    name="qconv2d",
    fields=QConvolution,
    buffers=convolution.buffers,
    layouts=convolution.layouts,
    reference=reference,
    inputs=lambda p, rng: p.drawn_inputs(p.out_channels, convolution.terms(p), rng),
    tolerance=QConvolution.output_tolerance,
    input_bounds=QConvolution.input_bounds,
    flops=convolution.flops,
    counts_integers=True,
    kernels=with_wide_sums(_KERNELS, lambda p: (implicit_gemm.weights_of(p), convolution.images_of(p))),
    field_order=(
        *("batch", "height", "width", "channels", "out_channels", "filter", "stride", "pad", "dilation", "groups"),
        *("bias", "activation", "layout", "dtype", "weight_dtype", "out_dtype"),
    ),
    lending=layer_lending(convolution.flops, lambda p: p.out_channels),
    examples=[{"height": 56, "width": 56, "channels": 64, "out_channels": 64, "filter": 3, "pad": 1}],
)
OPERATION = with_output_slices(_DENSE)

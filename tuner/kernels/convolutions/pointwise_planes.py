"""A 1 × 1 convolution in nchw on matrix units, as the product of its weights by each image.

    y[image][out_channels, pixels] = w[out_channels, channels] × x[image][channels, pixels]

The instructions can transpose halves as they read them, so no tensor is rewritten, and y is stored along its pixels.
"""

from tuner.kernels.common.convolution import Convolution, Layer
from tuner.kernels.product.definition import Matrix, Product
from tuner.kernels.product.matrix_units.definition import LoweredToUnits
from tuner.kernels.product.operands import Operand
from tuner.kernels.product.rows import DenseRows

# The engine reads a B along its columns in squares of at least this side.
_LEAST_PIXELS = 32


def applies(p: Layer, operand: Operand) -> bool:
    pixels = p.height * p.width
    is_pointwise = p.filter == p.stride == (1, 1) and not any(p.pad) and p.groups == 1 and not p.is_transposed
    has_whole_chunks = operand.depth(p.channels) == p.channels and operand.depth(pixels) == pixels
    return (
        p.layout == "nchw" and operand.name == "f16" and is_pointwise and has_whole_chunks and pixels >= _LEAST_PIXELS
    )


def lower(p: Convolution, operand: Operand) -> LoweredToUnits:
    pixels = p.height * p.width
    product = Product(
        count=p.batch,
        m=p.out_channels,
        n=pixels,
        k=p.channels,
        a=Matrix("w", "half"),
        b=Matrix("x", "half"),
        c=Matrix("y", "half"),
        rows=DenseRows(groups=1, image_step=p.out_channels * pixels, group_step=0, row_step=pixels, shares_a=True),
        is_half=True,
        b_sets=p.batch,
        b_layout="rows",
        epilogue=p,
        has_row_bias=p.bias,
        arithmetic="matrix",
    )
    return LoweredToUnits(product, p.buffers, operand=operand)

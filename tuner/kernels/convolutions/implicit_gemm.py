"""A convolution as an implicit GEMM: a product for each group and phase, which reads its A straight from the images."""

import dataclasses
import math

from tuner.core import ELEMENT_TYPES, Device, ceil_div
from tuner.kernels.common import convolution
from tuner.kernels.common.convolution import Convolution, Layer
from tuner.kernels.product import blocked
from tuner.kernels.product.definition import Lowered, Matrix, Product
from tuner.kernels.product.operands import WORDS, Operand, RowStarts, TensorRows, write_operand
from tuner.kernels.product.rows import ImplicitRows
from tuner.kernels.product.weights import Weights


def weights_of(p: Layer) -> Weights:
    return Weights(
        tensor="w",
        dtype=p.buffers[1].dtype,
        sets=p.groups * math.prod(convolution.phases(p)),
        n=p.out_depth,
        depth=p.depth,
        steps=convolution.weight_steps_of(p),
        taps=convolution.taps_of(p),
        zero_step=p.out_depth,
    )


def product_of(p: Layer) -> Product:
    """Return the product of the problem's own input by its packed weights."""
    weights = weights_of(p)
    images = convolution.images_of(p)
    pixels_per_phase = math.prod(map(ceil_div, p.output, convolution.phases(p)))
    return Product(
        count=weights.sets,
        m=p.batch * pixels_per_phase,
        n=p.out_depth,
        k=weights.taps.per_phase * p.depth,
        a=Matrix("x", ELEMENT_TYPES[p.dtype]),
        b=Matrix("packed", "float"),
        c=Matrix("y", ELEMENT_TYPES[p.buffers[-1].dtype]),
        rows=ImplicitRows(taps=weights.taps, images=images, is_a_planar=images.is_nchw),
        is_half=p.dtype == "float16",
        b_sets=weights.sets,
        weights=weights,
        epilogue=p,
        c_slice=p,
    )


def on_operand(p: Layer, operand: Operand) -> Lowered:
    """Return the product on an input whose channels come last and fill whole chunks. Any other input is rewritten."""
    depth = operand.depth(p.depth)
    is_ready = p.layout == "nhwc" and depth == p.depth
    writes = [] if is_ready else [write_operand(operand, _input_rows(p), is_b=False)]
    a = Matrix("x" if is_ready else writes[0].buffer.name, ELEMENT_TYPES[operand.dtype])
    return Lowered(_with_input(p, a, depth), p.buffers, writes)


def in_words(p: Layer) -> Lowered:
    """Return an 8-bit layer's product on an input whose elements are words of four channels."""
    in_bytes = on_operand(p, WORDS)
    a = Matrix(in_bytes.product.a.buffer, "uint")
    return dataclasses.replace(in_bytes, product=_with_input(p, a, WORDS.depth(p.depth) // 4))


def _with_input(p: Layer, a: Matrix, depth: int) -> Product:
    """Return the product on an input with its channels last, which has `depth` elements for each pixel and group."""
    taps = convolution.taps_of(p)
    images = dataclasses.replace(convolution.images_of(p), channels=p.groups * depth)
    rows = ImplicitRows(taps=taps, images=images, is_a_planar=False)
    return dataclasses.replace(product_of(p), a=a, k=taps.per_phase * depth, rows=rows)


def _input_rows(p: Layer) -> TensorRows:
    """Return the input as a row of channels for each (image, pixel, group)."""
    pixels = p.height * p.width
    count = p.batch * pixels * p.groups
    if p.layout == "nhwc":
        return TensorRows(tensor="x", count=count, depth=p.depth, starts=RowStarts(outer_step=p.depth))

    starts = RowStarts(
        inner_count=p.groups,
        inner_step=p.depth * pixels,
        middle_count=pixels,
        middle_step=1,
        outer_step=p.channels * pixels,
    )
    return TensorRows(tensor="x", count=count, depth=p.depth, depth_step=pixels, starts=starts)


def _cost(p: Convolution, device: Device) -> float:
    return convolution.flops(p) * blocked.idleness(p.out_depth, device)


DIRECT = blocked.kernel("direct", lambda p: Lowered(product_of(p), p.buffers), small=convolution.small, cost=_cost)
HALF = blocked.kernel(
    "half",
    lambda p: Lowered(dataclasses.replace(product_of(p), arithmetic="half"), p.buffers),
    requires=("half",),
    advantage="it multiplies in half precision",
    supports=lambda p: p.math == "float16",
    small=convolution.small,
    cost=lambda p, device: _cost(p, device) * blocked.half_cost(device),
)

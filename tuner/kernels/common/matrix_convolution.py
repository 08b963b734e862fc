"""Convolution and transposed convolution as an implicit GEMM on matrix units."""

import dataclasses
import math

from tuner.core import PREPARE, ceil_div
from tuner.kernels.common import convolution
from tuner.kernels.common.convolution import Layer
from tuner.kernels.common.launches import MAX_ELEMENTS
from tuner.kernels.gemm import matrix
from tuner.kernels.gemm.matrix_tiling import MatrixProduct, Patch
from tuner.kernels.gemm.operand import Operand, operand_of, row_macros, write_operand
from tuner.kernels.gemm.product import Product
from tuner.kernels.gemm.weights import Write, sum_weights


def on_operand(p: Layer, operand: Operand) -> tuple[Product, list[Write]]:
    """Return the implicit GEMM on an input whose channels come last and fill whole chunks, and any write of that."""
    product, depth, pixels, writes = convolution.implicit_product(p), operand.depth(p.depth), p.height * p.width, []
    if p.layout == "nchw" or depth != p.depth:
        planes = row_macros((p.groups, p.depth * pixels), (pixels, 1), p.channels * pixels)
        step, rows = (pixels, planes) if p.layout == "nchw" else (1, row_macros((1, 0), outer_step=p.depth))
        writes.append(write_operand(operand, "x", p.batch * pixels * p.groups, p.depth, step, {**rows, "IS_B": False}))
    macros = {**product.macros, "CHANNELS": p.groups * depth, "NCHW_INPUT": False}
    args = ["x_operand" if writes else "x", *product.args[1:]]
    return dataclasses.replace(product, k=convolution.phase_taps(p) * depth, args=args, macros=macros), writes


def _describe(p: Layer) -> MatrixProduct:
    operand, weights, taps = operand_of(p), convolution.weights_of(p), convolution.phase_taps(p)
    assert operand
    (product, writes), macros = on_operand(p, operand), {**weights.macros, "N": p.out_depth, "IS_B": True}
    rows = weights.sets * weights.n * taps
    writes.insert(0, write_operand(operand, "w", rows, p.depth, macros["W_DEPTH"], macros, PREPARE))
    writes = [sum_weights(weights, shift=0), *writes] if weights.is_integer else writes
    args = [product.args[0], "w_operand", "y"]
    product = dataclasses.replace(product, args=args, b_layout="TRANSPOSE_B", arithmetic="matrix")
    phases = math.prod(convolution.phases(p))
    return MatrixProduct(product, operand, convolution.buffers(p), writes, taps, phases, _patch(p))


def _patch(p: Layer) -> Patch | None:
    """Return the padded grid, where every output has several taps and the next output's are one pixel further."""
    has_all_taps = p.dilation == (1, 1) and not any(taps % each for taps, each in zip(p.filter, p.stride, strict=True))
    if convolution.phase_taps(p) == 1 or not (has_all_taps if p.is_transposed else p.stride == (1, 1)):
        return None
    pitches, spans = [], []
    for axis, phases in enumerate(convolution.phases(p)):
        span, pad, outputs = (p.reach[axis] - 1) // phases, p.pad[axis], ceil_div(p.output[axis], phases)
        # These are the first output's least and greatest input coordinates, over its taps and the phases.
        least, most = (pad // phases - span, ceil_div(pad, phases)) if p.is_transposed else (-pad, span - pad)
        # One gap serves as the padding after one row and before the next.
        pitches.append(max(p.sides[axis] + max(0, -least), outputs + max(0, most)))
        spans.append(span)
    patch = Patch(p.batch, (pitches[0], pitches[1]), spans[0] * pitches[1] + spans[1])
    return patch if patch.rows + patch.halo < MAX_ELEMENTS else None


def _supports(p: Layer) -> bool:
    operand = operand_of(p)
    if operand is None or p.depth == 1:
        return False
    # The kernel works out the offsets of padded pixels too, and the weights have a copy for each phase.
    weights = p.out_depth * convolution.phase_taps(p) * math.prod(convolution.phases(p))
    return max(p.batch * math.prod(p.addressed_sides), weights) * p.groups * operand.depth(p.depth) <= MAX_ELEMENTS


KERNELS = matrix.kernels(_describe, _supports, convolution.small)

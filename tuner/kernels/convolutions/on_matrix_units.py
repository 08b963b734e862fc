"""Convolution and transposed convolution as an implicit GEMM on matrix units."""

import dataclasses
import math

from tuner.core import ELEMENT_TYPES, PREPARE, ceil_div
from tuner.kernels.common import convolution
from tuner.kernels.common.convolution import Convolution, Layer
from tuner.kernels.common.launches import MAX_ELEMENTS
from tuner.kernels.convolutions import implicit_gemm, pointwise_planes
from tuner.kernels.product import matrix_units
from tuner.kernels.product.definition import Matrix
from tuner.kernels.product.matrix_units.definition import LoweredToUnits, Patch
from tuner.kernels.product.operands import Operand, TensorRows, operand_of, write_operand
from tuner.kernels.product.weights import sum_weights


def _lower(layer: Layer) -> LoweredToUnits:
    operand = operand_of(layer)
    assert operand
    if isinstance(layer, Convolution) and pointwise_planes.applies(layer, operand):
        return pointwise_planes.lower(layer, operand)

    p = _with_joined_pixels(layer, operand)
    lowered = implicit_gemm.on_operand(p, operand)

    # B is always prepared, with a row of channels for each (set, output channel, tap).
    weights = implicit_gemm.weights_of(p)
    taps = weights.taps.per_phase
    count = weights.sets * weights.n * taps
    rows = TensorRows(tensor="w", count=count, depth=p.depth, depth_step=weights.steps.in_channel, starts=weights)
    write_b = write_operand(operand, rows, is_b=True, stage=PREPARE)
    summing = [sum_weights(weights, shift=0)] if weights.is_integer else []

    b = Matrix(write_b.buffer.name, ELEMENT_TYPES[operand.dtype])
    return LoweredToUnits(
        dataclasses.replace(lowered.product, b=b, b_layout="transposed", arithmetic="matrix"),
        layer.buffers,
        [*summing, write_b, *lowered.writes],
        operand=operand,
        taps=taps,
        phases=math.prod(convolution.phases(p)),
        patch=_patch(p) if _can_share_rows(p) else None,
    )


def _with_joined_pixels(p: Layer, operand: Operand) -> Layer:
    """Return the same layer with neighbouring pixels as one, where a pixel's channels do not fill whole chunks.

    No tensor changes. A vision transformer's 16 × 16 patches of 3 channels become 16 × 1 patches of 48.
    """
    has_whole_chunks = p.depth * operand.nbytes % operand.chunk_bytes == 0
    if has_whole_chunks or p.is_transposed or p.layout != "nhwc" or p.groups > 1 or p.dilation[1] > 1:
        return p

    top, left, bottom, right = p.pad
    joined = math.gcd(p.width, p.filter[1], p.stride[1], left, right)
    return dataclasses.replace(
        p,
        width=p.width // joined,
        channels=p.channels * joined,
        filter=(p.filter[0], p.filter[1] // joined),
        stride=(p.stride[0], p.stride[1] // joined),
        pad=(top, left // joined, bottom, right // joined),
    )


def _can_share_rows(p: Layer) -> bool:
    """Say whether every output has several taps, and those of the next output are one pixel further."""
    if convolution.taps_of(p).per_phase == 1:
        return False
    if not p.is_transposed:
        return p.stride == (1, 1)
    return p.dilation == (1, 1) and p.filter[0] % p.stride[0] == 0 and p.filter[1] % p.stride[1] == 0


def _patch(p: Layer) -> Patch | None:
    """Return the padded grid, unless it is too large to index."""
    pitch_h, span_h = _pitch_and_span(p, axis=0)
    pitch_w, span_w = _pitch_and_span(p, axis=1)
    patch = Patch(p.batch, (pitch_h, pitch_w), halo=span_h * pitch_w + span_w)
    return patch if patch.rows + patch.halo < MAX_ELEMENTS else None


def _pitch_and_span(p: Layer, axis: int) -> tuple[int, int]:
    """Return the grid's size on an axis, and the distance from an output's first input to its last."""
    phases = convolution.phases(p)[axis]
    span = (p.reach[axis] - 1) // phases
    pad = p.pad[axis]
    outputs = ceil_div(p.output[axis], phases)

    # The first output's least and greatest input coordinates, over its taps and the phases.
    least, most = (pad // phases - span, ceil_div(pad, phases)) if p.is_transposed else (-pad, span - pad)
    # One gap serves as the padding after one row and before the next.
    return max(p.sides[axis] + max(0, -least), outputs + max(0, most)), span


def _supports(p: Layer) -> bool:
    operand = operand_of(p)
    if operand is None or p.depth == 1:
        return False

    # The kernel works out the offsets of padded pixels too, and the weights have a copy for each phase.
    a_rows = p.batch * math.prod(p.addressed_sides)
    b_rows = p.out_depth * convolution.taps_of(p).per_phase * math.prod(convolution.phases(p))
    return max(a_rows, b_rows) * p.groups * operand.depth(p.depth) <= MAX_ELEMENTS


KERNELS = matrix_units.kernels(_lower, _supports, convolution.small)

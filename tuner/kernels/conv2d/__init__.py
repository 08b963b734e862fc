"""Convolution, as ONNX's Conv."""

import dataclasses
import itertools

import numpy as np

from tuner.core import Array, Arrays, Operation
from tuner.kernels.common import convolution, matrix_convolution
from tuner.kernels.common.launches import in_layout
from tuner.kernels.conv2d import direct, im2col, planar, winograd
from tuner.kernels.im2col.definition import windows


def sums(p: convolution.Filters, inputs: Arrays) -> Array:
    """Convolve directly, one tap at a time. The result has its channels last."""
    under, w = windows(p, inputs["x"].astype(np.float64)), convolution.weights_by_tap(p, inputs["w"])
    y = np.zeros((p.batch, *p.output, p.out_channels))
    for a, b in itertools.product(*map(range, p.filter)):
        y += convolution.mix_channels(under[..., a, b], w[a, b])
    return y


def reference(p: convolution.Convolution, inputs: Arrays) -> Arrays:
    y = sums(p, inputs)
    return {"y": p.finish(in_layout(y + inputs["bias"] if p.bias else y, p.layout), inputs)}


_EXAMPLE = {"height": 56, "width": 56, "channels": 64, "out_channels": 64, "filter": 3, "pad": 1}
OPERATION = Operation(
    name="conv2d",
    fields=convolution.Convolution,
    buffers=convolution.buffers,
    reference=reference,
    inputs=convolution.inputs,
    tolerance=convolution.tolerance,
    flops=convolution.flops,
    kernels=[
        *(direct.with_depthwise(convolution.IMPLICIT_GEMM), winograd.WINOGRAD, im2col.IM2COL, planar.PLANAR),
        dataclasses.replace(
            convolution.HALF_GEMM, supports=lambda p: p.math == "float16" and not direct.is_depthwise(p)
        ),
        *matrix_convolution.KERNELS,
    ],
    examples=[_EXAMPLE, {**_EXAMPLE, "dtype": "float16", "math": "float16", "layout": "nchw"}],
)

"""The mathematics of convolution. Its fields are in `common/convolution.py`."""

import numpy as np

from tuner.core import Array, Arrays
from tuner.kernels.common.convolution import Convolution, Filters, mix_channels, weights_by_tap
from tuner.kernels.common.launches import in_layout
from tuner.kernels.im2col.definition import windows


def convolve(p: Filters, inputs: Arrays) -> Array:
    """Convolve x with w in float64, one tap at a time. The result has its channels last."""
    under_taps = windows(p, inputs["x"].astype(np.float64))
    weights = weights_by_tap(p, inputs["w"])

    sums = np.zeros((p.batch, *p.output, p.out_channels))
    for down, across in np.ndindex(*p.filter):
        sums += mix_channels(under_taps[..., down, across], weights[down, across])
    return sums


def reference(p: Convolution, inputs: Arrays) -> Arrays:
    sums = convolve(p, inputs)
    biased = sums + inputs["bias"] if p.bias else sums
    return {"y": p.finish(in_layout(biased, p.layout), inputs)}

"""Which tuned convolution or product lends its config to one that a table lacks."""

import math
from collections.abc import Callable
from typing import Any

from tuner.core.fields import MATHS
from tuner.core.lending import Lending
from tuner.kernels.common.output_slice import dense_twin

# What suits a layer follows the size of its output, which decides how well the device is filled. A doubling of the
# terms in each sum, or of the output's channels, counts this much beside a doubling of that.
_TERMS_WEIGHT = 0.3
_CHANNELS_WEIGHT = 0.3
# A lender must agree with its borrower in these fields, as far as the operation has them.
_MUST_AGREE = ("dtype", "weight_dtype", "layout", "transpose_b")
# Winograd's accuracy follows from its tile and the filter, so its lenders must agree in these too.
_MUST_AGREE_FOR_WINOGRAD = ("filter", "stride")
# Each of these fields that differs ranks a lender as this many doublings further away.
_SHOULD_AGREE = ("filter", "stride", "dilation", "pad", "groups", "activation", "residual", "bias", "math", "out_pitch")
_PENALTY = 0.05


def layer_lending(flops: Callable[[Any], int], channels: Callable[[Any], int]) -> Lending:
    """Return the lending of an operation that sums products, from its FLOPs and its output's channels."""

    def place(layer: Any) -> list[float]:
        outputs = dense_twin(layer).buffers[-1].size
        return [
            math.log2(outputs),
            _TERMS_WEIGHT * math.log2(flops(layer) / outputs),
            _CHANNELS_WEIGHT * math.log2(channels(layer)),
        ]

    return Lending(place=place, may_lend=_may_lend, penalty=_penalty)


def _may_lend(lender: Any, kernel: str, borrower: Any) -> bool:
    names = (*_MUST_AGREE, *_MUST_AGREE_FOR_WINOGRAD) if kernel == "winograd" else _MUST_AGREE
    return _differences(lender, borrower, names) == 0 and _math_rank(lender) <= _math_rank(borrower)


def _penalty(lender: Any, borrower: Any) -> float:
    return _PENALTY * _differences(lender, borrower, _SHOULD_AGREE)


def _differences(lender: Any, borrower: Any, names: tuple[str, ...]) -> int:
    return sum(getattr(lender, name, None) != getattr(borrower, name, None) for name in names)


def _math_rank(layer: Any) -> int:
    """Return how much inexact arithmetic a layer permits. An 8-bit layer has no `math`, and permits none."""
    return MATHS.index(getattr(layer, "math", MATHS[0]))

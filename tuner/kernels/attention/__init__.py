"""Fused attention, which never stores its scores whole.

Each design's `cost` is in the FLOPs of `tiled`, whose own is `flops(p)`.
"""

import math

from tuner.core import Operation
from tuner.core.fields import MATHS
from tuner.core.lending import Lending
from tuner.kernels.attention import lanes, matrix_units, split, tiled
from tuner.kernels.attention.definition import Attention, flops, reference, tolerance
from tuner.kernels.attention.trials import trial_inputs

# Each of these fields that differs ranks a lender as this many doublings further away.
_SHOULD_AGREE = ("group", "causal", "mask", "packed", "math")
_PENALTY = 0.1


def _place(p: Attention) -> list[float]:
    """Return a problem's coordinates. What suits it follows its rows more than its keys and its number of heads."""
    return [math.log2(p.rows), math.log2(p.keys) / 2, math.log2(p.batch * p.kv_heads) / 2]


def _may_lend(lender: Attention, kernel: str, borrower: Attention) -> bool:
    is_alike = (lender.dtype, lender.head_size) == (borrower.dtype, borrower.head_size)
    return is_alike and MATHS.index(lender.math) <= MATHS.index(borrower.math)


def _penalty(lender: Attention, borrower: Attention) -> float:
    return _PENALTY * sum(getattr(lender, name) != getattr(borrower, name) for name in _SHOULD_AGREE)


OPERATION = Operation(
    name="attention",
    fields=Attention,
    buffers=lambda p: p.buffers,
    reference=reference,
    inputs=trial_inputs,
    tolerance=tolerance,
    flops=flops,
    kernels=[tiled.KERNEL, lanes.KERNEL, split.KERNEL, *matrix_units.KERNELS],
    field_order=("batch", "queries", "keys", "heads", "kv_heads", "head_size", "causal", "mask", "scale", "packed"),
    lending=Lending(place=_place, may_lend=_may_lend, penalty=_penalty),
    examples=[
        {"queries": 128, "keys": 128, "heads": 12, "head_size": 32, "mask": "keys", "packed": True},
        {"queries": 1, "keys": 1024, "heads": 9, "kv_heads": 3, "head_size": 64, "dtype": "float16"},
        {"queries": 512, "keys": 512, "heads": 12, "head_size": 64, "causal": True, "dtype": "float16"},
    ],
)

"""One expression of several inputs, each read through strides: a model's chains of arithmetic, and its copies.

expression.py   text -> typed nodes           reference.py   the nodes in numpy
definition.py   the fields and buffers        trials.py      inputs and a tolerance for any expression
axes.py         columns, rows and planes      precision.py   the bits and the rounding that each node needs
macros.py       nodes and axes -> macros      strided.py     the kernel's space, defaults and launch
shrinking.py    a small problem for Oclgrind
"""

import math

from tuner.core import Operation
from tuner.core.lending import Lending
from tuner.kernels.common.output_slice import with_output_slices
from tuner.kernels.elementwise.axes import axes_of
from tuner.kernels.elementwise.definition import Elementwise, buffers
from tuner.kernels.elementwise.reference import reference
from tuner.kernels.elementwise.strided import STRIDED
from tuner.kernels.elementwise.trials import tolerance, trial_inputs

# Rows longer than this many elements all suit the same configs.
_LONG_ROW = 4096
# A lender with another expression ranks as this many doublings further away.
_OTHER_EXPRESSION = 0.5


def _place(p: Elementwise) -> list[float]:
    return [math.log2(p.size) / 2, math.log2(min(axes_of(p).columns.size, _LONG_ROW))]


def _may_lend(lender: Elementwise, kernel: str, borrower: Elementwise) -> bool:
    def traits(p: Elementwise) -> tuple[object, ...]:
        return p.dtype, set(p.dtypes), bool(axes_of(p).transposed), math.gcd(axes_of(p).columns.size, 4)

    return traits(lender) == traits(borrower)


def _penalty(lender: Elementwise, borrower: Elementwise) -> float:
    return 0.0 if lender.expression == borrower.expression else _OTHER_EXPRESSION


_DENSE = Operation(
    name="elementwise",
    fields=Elementwise,
    buffers=buffers,
    reference=reference,
    inputs=trial_inputs,
    tolerance=tolerance,
    flops=lambda p: p.size * sum(bool(node.operands) for node in p.nodes),
    kernels=[STRIDED],
    lending=Lending(place=_place, may_lend=_may_lend, penalty=_penalty),
    examples=[
        {"expression": "x0", "shape": [3136, 64], "dtypes": ["float32"], "strides": [[1, 3136]]},
        {"expression": "t0 = add(x0, x1); mul(t0, sigmoid(t0))", "shape": [802816], "dtypes": ["float32"] * 2},
    ],
)
OPERATION = with_output_slices(_DENSE)

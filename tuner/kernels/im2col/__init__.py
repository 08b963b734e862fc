"""Each output pixel's window as a row of a matrix."""

from tuner.accuracy import Tolerance
from tuner.kernels.im2col import definition, tuning
from tuner.operation import Operation

OPERATION = Operation(
    name="im2col",
    fields=definition.Im2col,
    buffers=definition.buffers,
    reference=definition.reference,
    tolerance=lambda p: Tolerance(max_error=0),
    kernels=[tuning.GATHER],
    examples=[{"height": 56, "width": 56, "channels": 64, "filter": 3, "pad": 1}],
)

"""The reshape that follows a grouped GEMM: a permutation, with no overlap-add."""

from tuner.accuracy import Tolerance
from tuner.kernels.col2im import definition, tuning
from tuner.operation import Operation

OPERATION = Operation(
    name="col2im",
    fields=definition.Col2im,
    buffers=definition.buffers,
    reference=definition.reference,
    tolerance=lambda p: Tolerance(max_error=0),
    kernels=[tuning.TRANSPOSE],
    examples=[{"height": 56, "width": 56, "channels": 256, "groups": 4}],
)

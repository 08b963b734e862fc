"""The arithmetic that a layer's user permits."""

import dataclasses
from dataclasses import dataclass

from tuner.core import Tolerance
from tuner.core.fields import MATH_MAX_ERROR, FloatType, Math


@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    """The precision fields of conv2d, conv_transpose2d and gemm. `math` permits, and never demands."""

    dtype: FloatType = "float32"
    math: Math = "float32"

    def check_math(self) -> None:
        """Raise ValueError where `math` does not apply to the dtype."""
        if self.math == "float16" and self.dtype != "float16":
            raise ValueError(f"math: float16 is for the dtype float16, and this is {self.dtype}; give that too")
        if self.math in ("split", "tf32") and self.dtype != "float32":
            raise ValueError(f"math: {self.math} is for float32; leave it out, since {self.dtype} can use matrix units")

    def under_math(self, tolerance: Tolerance) -> Tolerance:
        """Return a tolerance with the error that `math` permits."""
        return dataclasses.replace(tolerance, max_error=MATH_MAX_ERROR.get(self.math))

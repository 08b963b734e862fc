"""The arithmetic that a layer's user permits."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from tuner.core import Tolerance
from tuner.core.fields import MATH_MAX_ERROR, FloatType, Math
from tuner.core.problem import Problem


@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    """The precision fields of the operations that multiply matrices. `math` permits, and never demands."""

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


def dtype_for(math: str) -> str:
    """Return the dtype of the layers that a math is given to."""
    return "float16" if math == "float16" else "float32"


def can_take(problem: Problem, math: str) -> bool:
    """Say whether a problem is a layer of the math's dtype."""
    return isinstance(problem.fields, Arithmetic) and problem.fields.dtype == dtype_for(math)


def with_math(problem: Problem, math: Any) -> Problem:
    """Give a math to a layer of its dtype that names none of its own. Return any other problem as it is."""
    if math == "float32" or not can_take(problem, math) or problem.fields.math != "float32":
        return problem
    return dataclasses.replace(problem, fields=dataclasses.replace(problem.fields, math=math))

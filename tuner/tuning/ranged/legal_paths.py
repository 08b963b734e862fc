"""Turning rules that a table cannot hold, such as functions, into conditions that it can.

The rules run on traced sizes, which note each comparison. Wherever those comparisons come out the same, the rules take
the same *path*, and so give the same verdict. A lookup serves only sizes on a path that was seen to be legal.
"""

from collections.abc import Callable, Sequence

from tuner.core.ranges import Sizes
from tuner.core.traced import Trace
from tuner.errors import InputError
from tuner.lookup import TableError, evaluate

_MOST_PATHS = 64


def legal_paths(is_legal: Callable[[Sizes, Trace], bool], legal_sizes: Sequence[Sizes]) -> list[list[str]] | None:
    """Return the conditions of each path that some legal sizes take, or None where the rules cannot be followed.

    Args:
        is_legal: Judges a config on traced sizes.
        legal_sizes: Sizes at which that config is known to be legal.
    """
    paths: list[list[str]] = []
    left = legal_sizes
    while left and len(paths) < _MOST_PATHS:
        trace = Trace()
        try:
            has_passed = is_legal(left[0], trace)
        except Exception:  # A user's code can fail in any way on what is no plain number.
            return None
        if not has_passed or trace.conversions or trace.has_leaked:
            return None

        paths.append(list(trace.conditions))
        try:
            left = [sizes for sizes in left if not all(evaluate(condition, sizes) for condition in paths[-1])]
        except (TableError, InputError):
            return None
    return None if left else paths

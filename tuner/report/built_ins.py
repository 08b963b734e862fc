"""The built-in operation and kernels behind a stored tuning, which say how the report words their results.

A report runs no user's code, so for a user's own operation these give None, and the general wording is used.
"""

from tuner.core import Kernel, Operation
from tuner.kernels import built_in_operations
from tuner.store.records import Tuning


def built_in_operation(tuning: Tuning) -> Operation | None:
    if tuning.details.get("origin", {}).get("kind") != "built-in":
        return None
    return built_in_operations().get(tuning.problem["op"])


def built_in_kernel(tuning: Tuning, name: str) -> Kernel | None:
    """Return a kernel of a tuning's operation. A store may also name one that this release does not have."""
    operation = built_in_operation(tuning)
    if operation is None:
        return None
    return next((kernel for kernel in operation.kernels if kernel.name == name), None)

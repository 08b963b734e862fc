"""Values for the inputs of a model that have no sample."""

import numpy as np

from tuner.core import Array
from tuner.model.steps import ModelSteps, Tensor

_SEED = 0
_INDEX_TYPES = ("int32", "int64")


def seeded_inputs(model: ModelSteps) -> dict[str, Array]:
    """Return valid indices, masks of ones, and other values that are uniform: floats in [-1, 1), and any bytes."""
    rng = np.random.default_rng(_SEED)
    index_limits = _index_limits(model)

    inputs = {}
    for name, port in model.inputs.items():
        values: Array
        if "mask" in name.lower():
            values = np.ones(port.shape)
        elif port.tensor in index_limits:
            values = rng.integers(0, index_limits[port.tensor], port.shape)
        elif port.dtype.startswith("float"):
            values = rng.uniform(-1, 1, port.shape)
        elif port.dtype.endswith("int8"):
            limits = np.iinfo(port.dtype)
            values = rng.integers(limits.min, limits.max, port.shape, endpoint=True)
        else:  # Ones are safe as a mask of any name, as a length and as a divisor.
            values = np.ones(port.shape)
        inputs[name] = np.asarray(values, port.dtype)
    return inputs


def _index_limits(model: ModelSteps) -> dict[Tensor | None, int]:
    """Return, for each tensor that leads to a gather's indices, the number that its values must stay under."""
    limits: dict[Tensor | None, int] = {}
    for step in reversed(model.steps):
        if step.problem.operation.name == "gather":
            found = {step.reads["indices"]: step.problem.fields.length}
        elif later := [limits[tensor] for tensor in step.writes.values() if tensor in limits]:
            # The step may add an offset, so its inputs stay in the lower half.
            sources = [tensor for tensor in step.reads.values() if tensor.dtype in _INDEX_TYPES]
            found = dict.fromkeys(sources, max(1, min(later) // 2))
        else:
            continue

        for tensor, limit in found.items():
            limits[tensor] = min(limit, limits.get(tensor, limit))
    return limits

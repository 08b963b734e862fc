"""One operation with its weights on the device, as a function of its input."""

import dataclasses
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from tuner.core import Buffer, Plan
from tuner.errors import InputError
from tuner.runtime.in_process.arrays import (
    as_device_error,
    empty_on_device,
    is_device_array,
    on_device,
    overlap,
    require_like,
)
from tuner.runtime.in_process.executable import Executable


class Prepared:
    """An operation that is ready for repeated calls, as `ops.prepare` gives it.

    Its programs are built, and its transformed weights and its scratch stay on the device. Calls share that scratch,
    so make one for each thread. A product whose table has a range of m takes an input with any rows within that.
    """

    def __init__(self, queue: Any, plan: Plan, arrays: Mapping[str, Any], keeps_copies: bool = True) -> None:
        """Prepare a layer's plan, whose first buffer is its input. `arrays` has the other inputs, by name.

        With `keeps_copies`, weights that are device arrays already are copied, so the caller may change its own.
        """
        self._queue = queue
        self._take_buffers(plan)
        with as_device_error(queue, self._kernel_name):
            self._executable = Executable(queue, plan, weights_on_device(queue, plan, arrays, keeps_copies))

    def __call__(self, x: Any, out: Any = None, *, residual: Any = None) -> Any:
        """Run the operation.

        Args:
            x: The input, with the shape and dtype that were prepared.
            out: A device array to write the result into. It may share no memory with `x` or `residual`.
            residual: The array to add before the activation, for a layer that was prepared with one.

        Returns:
            A numpy array where all the arrays are numpy's. Otherwise a device array, which may still be being computed.
        """
        inputs = self._checked_inputs(x, residual)
        device_inputs = list(filter(is_device_array, inputs.values()))
        if out is not None:
            if not is_device_array(out) or out.offset or any(overlap(out, each) for each in device_inputs):
                raise InputError("out must be a whole device array that shares no memory with the input or a residual")
            require_like(self._output, out)

        queue = self._queue
        with as_device_error(queue, self._kernel_name):
            arrays = {buffer.name: on_device(queue, buffer, array) for buffer, array in inputs.items()}
            y = empty_on_device(queue, self._output) if out is None else on_device(queue, self._output, out)
            self._executable.run({**arrays, self._output.name: y})
            return y if device_inputs or out is not None else y.get()

    def _take_buffers(self, plan: Plan) -> None:
        """Note what a call of a plan takes and gives."""
        self._kernel_name = plan.launches[-1].entry
        self._input = plan.buffers[0]
        self._output = next(buffer for buffer in plan.buffers if buffer.role == "output")
        self._residual = next((buffer for buffer in plan.buffers if buffer.name == "residual"), None)

    def _checked_inputs(self, x: Any, residual: Any) -> dict[Buffer, Any]:
        if (residual is None) != (self._residual is None):
            raise InputError(f"the layer was prepared {'with' if self._residual else 'without'} a residual; call it so")
        inputs = {self._input: x}
        if self._residual:
            inputs[self._residual] = residual
        for buffer, array in inputs.items():
            require_like(buffer, array if is_device_array(array) else np.asarray(array))
        return inputs


def weights_on_device(queue: Any, plan: Plan, arrays: Mapping[str, Any], keeps_copies: bool) -> dict[str, Any]:
    """Return a layer's inputs on the device, but for those that each call gives anew."""
    weights = [buffer for buffer in plan.buffers[1:] if buffer.role == "input" and buffer.name != "residual"]
    return {each.name: on_device(queue, each, arrays[each.name], keeps_copies) for each in weights}


def as_given(plan: Plan, unbatched: Container[str]) -> Plan:
    return Plan(buffers_as_given(plan.buffers, unbatched), plan.launches)


def buffers_as_given(buffers: Iterable[Buffer], unbatched: Container[str]) -> list[Buffer]:
    """Return buffers with the shapes that the caller's arrays have. Those in `unbatched` lack their first axis."""
    return [dataclasses.replace(each, shape=each.shape[1:]) if each.name in unbatched else each for each in buffers]

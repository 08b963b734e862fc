"""Running a model's steps by their operations' references, which tests the lowering with no build."""

import numpy as np

from tuner.core.fields import stored_dtype
from tuner.errors import InputError
from tuner.model import ModelOptions
from tuner.model.whole import ModelFile


def steps_of(path, feed, **options):
    file = ModelFile(path)
    values = {name: feed[name] for name in file.deciding_inputs & feed.keys()}
    return file.steps(ModelOptions(shapes={name: each.shape for name, each in feed.items()}, inputs=values, **options))


def run_by_references(model, feed):
    arrays = {port.tensor: feed[name].reshape(-1) for name, port in model.inputs.items()}
    for step in model.steps:
        buffers = {buffer.name: buffer for buffer in step.problem.buffers}
        inputs = {}
        for name, tensor in step.reads.items():
            values = arrays[tensor] if tensor.values is None else tensor.values
            assert stored_dtype(tensor.dtype) == buffers[name].dtype, (step.name, name)
            inputs[name] = values[: buffers[name].size].view(buffers[name].dtype).reshape(buffers[name].shape)
        for name, tensor in step.writes.items():
            if buffers[name].role == "inout":  # The step writes a slice. Where no step does, 77 is left.
                inputs[name] = arrays.get(tensor, np.full(tensor.size, 77, buffers[name].dtype)).reshape(
                    buffers[name].shape
                )
        with np.errstate(all="ignore"):
            for name, values in step.problem.operation.reference(step.problem.fields, inputs).items():
                arrays[step.writes[name]] = np.asarray(values).astype(buffers[name].dtype).reshape(-1)

    for guard in model.guards:
        if arrays[guard.tensor][0]:
            raise InputError(guard.message)
    return [
        arrays[port.tensor].view(port.dtype).reshape(port.shape) if port.tensor else np.empty(port.shape, port.dtype)
        for port in model.outputs.values()
    ]

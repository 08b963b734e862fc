"""How much of real models is read, whether each shape is ONNX Runtime's, and whether each fused layer gives its values.

    python -m benchmarks.models MODEL.onnx --shape x=1x3x256x256 [--photograph] [--table TABLE]

The model runs on random inputs, or on a photograph. Each fused layer then runs through `tuner.ops`, on ONNX Runtime's
own inputs to it, and is compared with ONNX Runtime's value after the fused nodes. Attentions are counted, and not run.
"""

import argparse
import time
from pathlib import Path

import matplotlib.cbook
import matplotlib.image
import numpy as np
import onnx

from tuner import ops
from tuner.cli.options import assignments
from tuner.core import Array, Arrays
from tuner.core.problem import Problem
from tuner.model import ModelOptions
from tuner.model.layers.campaign import SampledModel
from tuner.model.reading.samples import layer_inputs, needed_tensors


def sample(shape: tuple[int, ...], element: int, is_photograph: bool) -> Array:
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element))
    if not is_photograph:
        return np.random.default_rng(0).uniform(1, 2, shape).astype(dtype)
    with matplotlib.cbook.get_sample_data("grace_hopper.jpg") as file:
        image = matplotlib.image.imread(file)
    rows, columns = (np.arange(size) * whole // size for size, whole in zip(shape[2:], image.shape, strict=False))
    return np.broadcast_to(image[rows][:, columns].transpose(2, 0, 1) / 127.5 - 1, shape).astype(dtype)


def run_layer(problem: Problem, inputs: Arrays, table: Path | None) -> Array:
    values = problem.as_dict(every_field=True)
    names = ("stride", "pad", "output_pad", "dilation", "groups", "layout", "transpose_b", "activation")
    inputs = {"y_scale": None, "y_zero": None, **inputs} if "out_dtype" in values else inputs
    return getattr(ops, values["op"])(**inputs, **{name: values[name] for name in names if name in values}, table=table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--shape", action="append", default=[])
    parser.add_argument("--photograph", action="store_true")
    parser.add_argument("--table", type=Path)
    arguments = parser.parse_args()
    shapes, start = assignments(arguments.shape, "--shape x=1x3x48x192"), time.perf_counter()
    static = SampledModel(arguments.model, ModelOptions(shapes=shapes, fuse=True))
    seconds, graph = time.perf_counter() - start, static.graph
    inputs = {name: sample(graph.shape(name), graph.element(name), arguments.photograph) for name in shapes}
    model = SampledModel(arguments.model, ModelOptions(inputs=inputs, fuse=True))
    runnable = [(layer, problem) for layer, problem in model.layers if problem.operation.name != "attention"]
    names = {name for layer, _ in runnable for name in (*needed_tensors(layer), layer.output)}
    values = model.run.values(names, model.graph)  # It leaves out any whose shape is not the one that was inferred.
    errors = []
    for layer, problem in runnable:
        want = values[layer.output].astype(np.float64)
        got = run_layer(problem, layer_inputs(layer, problem, values), arguments.table).reshape(want.shape)
        errors.append(
            np.abs(got - want).max() / np.sqrt(np.mean(want[want != 0] ** 2)) if want.any() else abs(got).max()
        )
    total, fused = len(static.layers) + len(static.omitted), sum(len(layer.fused) for layer, _ in model.layers)
    print(f"{arguments.model.name}: {len(static.layers)} of {total} layers read in {seconds:.1f} s from shapes alone,")
    print(
        f"{len(model.layers)} with the sample; {len(names & values.keys())} of {len(names)} shapes are ONNX Runtime's;"
    )
    print(f"{fused} nodes fused; the worst error is {max(errors):.1e}")


if __name__ == "__main__":
    main()

"""Running a sample through a model, for the shapes that depend on data and for each layer's real inputs."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from tuner.core import Array, Arrays
from tuner.core.problem import Problem
from tuner.errors import InputError
from tuner.model.layers.folding import scale_and_bias
from tuner.model.layers.nodes import Layer
from tuner.model.layers.quantized import quantized_inputs
from tuner.model.reading.attributes import attributes_of
from tuner.model.reading.graph import Graph, Shape, session
from tuner.support.host import available_host_bytes
from tuner.support.units import format_bytes


class SampleRun:
    """A model's run on one sample through ONNX Runtime, with inner tensors as further outputs."""

    def __init__(self, model: Any, folder: Path, samples: Arrays, graph: Graph) -> None:
        self._model = model
        self._samples = samples
        self._names = {name for node in model.graph.node for name in node.output} | samples.keys()
        self._names |= {tensor.name for tensor in model.graph.initializer}

        sizes = {name: 4 * size for name in graph.types if (size := graph.size(name)) < np.inf}
        largest = max(sizes, key=sizes.__getitem__)
        _require_memory(3 * sizes[largest], f"its tensor {largest}")
        try:
            onnx.load_external_data_for_model(model, str(folder))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise InputError(f"--input needs the weights: {error}. Put them beside it, or give --shape") from None

    def shapes(self, graph: Graph) -> dict[str, Shape]:
        """Return the shapes of the tensors that the graph could not infer."""
        kinds = {name: graph.types.get(name, onnx.TypeProto()).WhichOneof("value") for name in sorted(self._names)}
        names = [
            name for name, kind in kinds.items() if name and graph.shape(name) is None and kind in (None, "tensor_type")
        ]
        nodes = [onnx.helper.make_node("Shape", [name], [f"{name}:shape"]) for name in names]
        found = self._run([node.output[0] for node in nodes], nodes) if nodes else []
        return {name: tuple(shape.tolist()) for name, shape in zip(names, found, strict=True)}

    def values(self, names: Iterable[str], graph: Graph) -> dict[str, Array]:
        """Return those of the tensors that are outside subgraphs, and have the shape that the graph says."""
        wanted = sorted(self._names.intersection(filter(None, names)) - self._samples.keys())
        _require_memory(12 * sum(graph.size(name) for name in wanted if graph.shape(name)), "its layers' inputs")
        found = {**self._samples, **dict(zip(wanted, self._run(wanted, []), strict=True))}
        return {name: values for name, values in found.items() if values.shape == graph.shape(name)}

    def _run(self, outputs: list[str], nodes: list[Any]) -> list[Array]:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        model.graph.node.extend(nodes)
        model.graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in set(outputs) - {v.name for v in model.graph.output}
        )
        onnxruntime.set_seed(0)  # Random operators can decide shapes, which both runs must agree on.
        try:
            return list(session(model).run(outputs, dict(self._samples))) if outputs else []
        except Exception as error:  # ONNX Runtime's errors have no other common class.
            raise InputError(f"ONNX Runtime cannot run it on the --input: {error}") from None


def _require_memory(nbytes: float, what: str) -> None:
    if nbytes > available_host_bytes() / 2:
        raise InputError(f"running the --input takes about {format_bytes(nbytes)} for {what}; give --shape instead")


def needed_tensors(layer: Layer) -> set[str]:
    """Return the tensors from which `layer_inputs` makes a layer's buffers."""
    if layer.tensors:
        return set(layer.tensors.values())
    folded = (name for node, passing in layer.folded for name in node.input if name != passing)
    operands = (*layer.node.input[:2], *layer.block_constants.values())
    return set(filter(None, [*operands, layer.bias, layer.residual, *folded]))


def overflows_float16(layer: Layer, values: Mapping[str, Array]) -> bool:
    """Say whether float16 cannot hold a layer's operands or its output. What a mask makes infinite does not count."""
    limit = float(np.finfo(np.float16).max)
    operands = [values[name] for name in (layer.node.input[0], layer.scalable, layer.bias) if name]
    if any(np.abs(each[np.isfinite(each)]).max(initial=0) > limit for each in operands):
        return True
    if layer.output not in values or not all(np.isfinite(each).all() for each in operands):
        return False  # The infinities came from an earlier node.

    is_past = np.abs(values[layer.output]).reshape(-1) > limit
    if layer.residual:
        is_past &= values[layer.residual].reshape(-1) >= -limit
    return bool(is_past.any())


def layer_inputs(layer: Layer, problem: Problem, values: Mapping[str, Array]) -> Arrays:
    """Return a layer's real inputs as its problem's buffers, with what is folded into its weights and bias."""
    if layer.tensors:
        return quantized_inputs(layer, problem, values)
    node, p, attributes = layer.node, problem.fields, attributes_of(layer.node)
    x, w = (values[name].astype(np.float64) for name in (node.input[0], layer.scalable))
    scale, bias = scale_and_bias(layer, values.__getitem__)

    arrays = {"bias": bias, "residual": values.get(layer.residual or "", bias)}
    if problem.operation.name == "gemm":
        a = x.swapaxes(-1, -2) if attributes.get("transA") and x.ndim > 1 else x
        arrays |= {"a": a, "b": w * (scale[:, None] if p.transpose_b else scale)}
    elif layer.block_constants:
        arrays |= {role: values[name] for role, name in layer.block_constants.items()}
        arrays |= {"a": x, "b": values[node.input[1]], "scales": w.reshape(p.n, -1) * scale[:, None]}
    else:
        arrays |= _convolution_inputs(p, x, w, scale, arrays["residual"])
    with np.errstate(over="ignore"):  # A mask becomes infinite in float16, and `overflows_float16` finds the rest.
        return {b.name: np.ascontiguousarray(arrays[b.name], b.dtype).reshape(b.shape) for b in problem.buffers[:-1]}


def _convolution_inputs(p: Any, x: Array, w: Array, scale: Array, residual: Array) -> dict[str, Array]:
    # The weights become [group, output channel, input channel, row, column].
    order = (0, 2, 1, 3, 4) if p.is_transposed else (0, 1, 2, 3, 4)
    grouped = w.reshape(p.groups, -1, w.shape[1], *p.filter).transpose(order) * scale.reshape(p.groups, -1, 1, 1, 1)
    if p.layout == "nchw":
        return {"x": x, "w": grouped.transpose(order)}
    images = {"x": x, **({"residual": residual.reshape(p.batch, p.out_channels, -1)} if p.residual else {})}
    return {"w": np.moveaxis(grouped, 2, -1), **{name: np.moveaxis(each, 1, -1) for name, each in images.items()}}

"""Loading a model, with its local functions inlined and with no stored shape but those of its inputs."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import google.protobuf.message
import onnx
import onnx.inliner

from tuner.errors import InputError

_MAX_MODEL_BYTES = 2 << 30  # protobuf's own limit
MAX_NODES = 200_000


def load_model(path: Path) -> Any:
    return normalized(parse_model(path))


def parse_model(path: Path) -> Any:
    """Return a file's ModelProto, without the weights that are in other files."""
    try:
        if path.stat().st_size > _MAX_MODEL_BYTES:
            raise InputError("it is past ONNX's limit of 2 GiB; save it with external data")
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}); check the path") from None
    except google.protobuf.message.DecodeError:
        model = onnx.ModelProto()

    if model.opset_import and model.graph.output and not model.graph.node:
        raise InputError("it has no nodes, so there is nothing to run or tune")

    # A file that is cut between two fields still parses, and its opsets come last.
    if not model.graph.node or not model.opset_import:
        raise InputError("not an ONNX model, or a truncated or damaged one; a Git LFS pointer needs `git lfs pull`")
    return model


def normalized(model: Any) -> Any:
    """Return a model with its functions inlined, a name for each tensor, and no stored shapes. It may change it."""
    for entry in model.opset_import:
        entry.domain = domain_of(entry)
    if _node_count(model) > MAX_NODES:
        raise InputError(f"with its functions inlined it is past the limit of {MAX_NODES:,} nodes")
    model = _inlined(model) if model.functions else model
    _separate_scopes(model.graph, set(_defined_in(model.graph)))

    # Stored shapes go stale, as where an input was made dynamic after the export.
    for graph in (model.graph, *(each for node in all_nodes(model.graph) for each in subgraphs(node))):
        graph.ClearField("value_info")
        for value in graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    return model


def overridable_weights(model: Any) -> set[str]:
    """Return the weights that a caller may replace. Before IR version 4, every weight had to be an input too."""
    inputs = {value.name for value in model.graph.input} if model.ir_version >= 4 else set()
    return inputs & {tensor.name for tensor in model.graph.initializer}


def domain_of(node: Any) -> str:
    return "" if node.domain == "ai.onnx" else str(node.domain)


def subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for inner in subgraphs(node):
            yield from all_nodes(inner)


def _defined_in(graph: Any) -> list[str]:
    declared = [each.name for each in (*graph.input, *graph.initializer)]
    return list(dict.fromkeys([*declared, *(name for node in graph.node for name in node.output if name)]))


def _separate_scopes(graph: Any, used: set[str]) -> None:
    """Rename the tensors of subgraphs whose names are `used` elsewhere, so that a name stands for one tensor."""
    for inner in (each for node in graph.node for each in subgraphs(node)):
        own = _defined_in(inner)
        shared = [name for name in own if name in used]
        used.update(own)
        renamed = {}
        for name in shared:
            renamed[name] = next(new for n in itertools.count(len(used)) if (new := f"{name}~{n}") not in used)
            used.add(renamed[name])
        _rename(inner, renamed)
        _separate_scopes(inner, used)


def _rename(graph: Any, renamed: Mapping[str, str]) -> None:
    if not renamed:
        return
    for value in (*graph.input, *graph.initializer, *graph.output):
        value.name = renamed.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            _rename(inner, renamed)


def _functions(model: Any) -> dict[tuple[str, ...], Any]:
    return {(function.domain, function.name, function.overload): function for function in model.functions}


def _called(node: Any) -> tuple[str, ...]:
    return node.domain, node.op_type, node.overload


def _node_count(model: Any) -> int:
    """Count the nodes that a model would have with its functions inlined, without inlining them."""
    functions = _functions(model)

    @functools.cache
    def size(key: tuple[str, ...]) -> int:
        return sum(size(_called(node)) for node in all_nodes(functions[key])) if key in functions else 1

    try:
        return sum(size(_called(node)) for node in all_nodes(model.graph))
    except RecursionError:
        raise InputError("its local functions call themselves") from None


def _inlined(model: Any) -> Any:
    """Return a model with its local functions inlined."""
    versions = {entry.domain: entry.version for entry in model.opset_import}
    functions = _functions(model)

    # The inliner passes over functions of other opsets, so they are given the model's.
    for entry in (entry for function in model.functions for entry in function.opset_import):
        if entry.domain not in versions:
            versions[entry.domain] = entry.version
            model.opset_import.append(entry)
        entry.version = versions[entry.domain]

    # It drops the defaults of attributes too, so each call spells those out.
    for node in (node for holder in (model.graph, *model.functions) for node in all_nodes(holder)):
        if function := functions.get(_called(node)):
            given = {attribute.name for attribute in node.attribute}
            node.attribute.extend(each for each in function.attribute_proto if each.name not in given)

    try:
        return onnx.inliner.inline_local_functions(model)
    except (onnx.checker.ValidationError, RuntimeError) as error:
        raise InputError(f"its local functions cannot be inlined: {error}") from None

"""From a model's layers to problems, with an account of what they cover."""

import dataclasses
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tuner.core import Arrays
from tuner.core.campaign import Campaign, OmittedLayer, Settings
from tuner.core.fields import read_size
from tuner.core.problem import Problem
from tuner.errors import InputError, unknown
from tuner.formats.campaign_file import MAX_PROBLEMS
from tuner.lookup import file_digest, spell_word
from tuner.model.layers.finding import ModelLayers, is_layer
from tuner.model.layers.float_layers import FLOAT_TYPES
from tuner.model.layers.nodes import Layer, name_of
from tuner.model.layers.qdq import reads_dequantized
from tuner.model.lowering.attention.layers import attention_layers
from tuner.model.options import ModelOptions
from tuner.model.reading.graph import Graph
from tuner.model.reading.inputs import fix_inputs
from tuner.model.reading.loading import load_model
from tuner.model.reading.samples import SampleRun, layer_inputs, needed_tensors, overflows_float16
from tuner.support.plurals import counted

# A winner is checked on the real values of up to this many of the nodes that it stands for.
_SAMPLES = 4


class SampledModel(ModelLayers):
    """The layers of a model's file, with its run on the sample, where there is one."""

    def __init__(self, path: Path, options: ModelOptions) -> None:
        for name, value, allowed in (
            ("layout", options.layout, ("nchw", "nhwc")),
            ("dtype", options.dtype, FLOAT_TYPES.values()),
        ):
            if value is not None and spell_word(value) not in allowed:
                raise InputError(f"--{name}: {unknown(name, value, allowed)}")

        model = load_model(path)
        samples = fix_inputs(model, options)
        graph = Graph(model, path.parent, {})
        self.run = SampleRun(model, path.parent, samples, graph) if samples else None
        if self.run and (measured := self.run.shapes(graph)):
            graph = Graph(model, path.parent, measured)

        attentions = attention_layers(graph, options.dtype and spell_word(options.dtype))
        inside = {node.output[0] for layer, _ in attentions for node in (layer.node, *layer.fused)}
        super().__init__(graph, options, inside)

        places = {id(node): place for place, node in enumerate(graph.nodes)}
        found = sorted([*self.layers, *attentions], key=lambda pair: places[id(pair[0].node)])
        self.layers = [
            (layer, dataclasses.replace(problem, where=f"{path}: node {name_of(layer.node)}"))
            for layer, problem in found
        ]


def campaign_of_model(path: Path, options: ModelOptions) -> Campaign:
    model = SampledModel(path, options)
    omitted = list(model.omitted)
    groups = _chosen(model, options, omitted)
    others = _other_nodes(model)
    notes = _left_out_notes(omitted, others)
    if not groups:
        raise InputError("\n  ".join(["it has no Conv, ConvTranspose, Gemm or MatMul that can be tuned", *notes]))
    if len(groups) > MAX_PROBLEMS:
        raise InputError(f"it has {len(groups):,} distinct layers, past the limit of {MAX_PROBLEMS:,}; give --top")

    sampled = [layer for _, layers in groups for layer in _sampled(layers)]
    values = _sample_values(model, sampled)
    problems = [_with_samples(problem, _sampled(layers), values) for problem, layers in groups]

    coverage = _coverage_notes(model, options, groups)
    coverage += _sample_notes(sampled, values) if model.run else []
    coverage += _quantization_notes(model, [layer for _, layers in groups for layer in layers])
    campaign = Campaign(path.stem, problems, Settings(), notes, coverage, omitted, other_nodes=others)
    return dataclasses.replace(campaign, model=_identity(path, model, options), unchosen=_unchosen(model, problems))


def _sampled(layers: Sequence[Layer]) -> list[Layer]:
    """Return those of some equal layers whose real inputs check their winner. An attention has only drawn ones."""
    return [layer for layer in layers[:_SAMPLES] if layer.fields["op"] != "attention"]


def _sample_values(model: SampledModel, layers: Sequence[Layer]) -> Arrays:
    """Return the layers' real inputs, and the outputs of those in float16, which may overflow."""
    if model.run is None:
        return {}
    wanted = {name for layer in layers for name in needed_tensors(layer)}
    wanted |= {layer.output for layer in layers if layer.fields["dtype"] == "float16"}
    return model.run.values(wanted, model.graph)


def _with_samples(problem: Problem, layers: Sequence[Layer], values: Arrays) -> Problem:
    reached = [layer for layer in layers if needed_tensors(layer) <= values.keys()]
    return dataclasses.replace(problem, samples=[layer_inputs(layer, problem, values) for layer in reached])


def _coverage_notes(
    model: SampledModel, options: ModelOptions, groups: Sequence[tuple[Problem, list[Layer]]]
) -> list[str]:
    chosen = sum(len(layers) for _, layers in groups)
    total = len(model.layers) + len(model.omitted)
    has_attention = any(problem.operation.name == "attention" for _, problem in model.layers)
    kinds = "convolutions, products and attentions" if has_attention else "convolutions and products"
    verb = "is" if chosen == 1 else "are"
    notes = [f"{chosen} of its {total} {kinds} {verb} in the campaign, as {counted(len(groups), 'problem')}"]
    if model.fusable and not options.fuse:
        notes.append(f"they are taken bare, and an engine would fuse other nodes into {model.fusable}; give --fuse")
    if model.graph.overridable and options.fuse:
        count = len(model.graph.overridable)
        notes.append(f"{count} of its weights are inputs too, so they are not folded; export them as constants")
    return notes


def _identity(path: Path, model: SampledModel, options: ModelOptions) -> dict[str, Any]:
    """Return what the nodes' names belong to, as a table's `models` have it."""
    given = {"layout": options.layout, "dtype": options.dtype}
    return {
        "path": str(path.absolute()),
        "digest": file_digest(path),
        "shapes": {name: list(model.graph.shape(name) or ()) for name in model.graph.inputs},
        "options": {name: spell_word(value) for name, value in given.items() if value},
        "layers": [name_of(layer.node) for layer, _ in model.layers],
    }


def _unchosen(model: SampledModel, chosen: Sequence[Problem]) -> list[Problem]:
    """Return a problem for each layer that --only or --top leaves out."""
    names = {node for problem in chosen for node in problem.nodes}
    return [_with_nodes(problem, [layer]) for layer, problem in model.layers if name_of(layer.node) not in names]


def _sample_notes(layers: Sequence[Layer], values: Arrays) -> list[str]:
    """Say where the sample overflows, and which layers it gives no values to."""
    overflowing, unreached = [], []
    for layer in layers:
        if not needed_tensors(layer) <= values.keys():
            unreached.append(name_of(layer.node))
        elif layer.fields["dtype"] == "float16" and overflows_float16(layer, values):
            overflowing.append(name_of(layer.node))

    notes = []
    if overflowing:
        notes.append(f"the sample overflows float16 at {', '.join(overflowing)}; run those layers in float32")
    if unreached:
        notes.append(f"the sample's values cannot be read at {', '.join(unreached)}, so only drawn ones check those")
    return notes


def _quantization_notes(model: SampledModel, layers: Sequence[Layer]) -> list[str]:
    """Say which QDQ layers are taken as floats, and whether --fuse would change that."""
    floats = [layer.node for layer in layers if not layer.tensors and reads_dequantized(layer.node, model.graph)]
    counts = Counter(model.kept_float.get(node.output[0], "with --fuse they are taken in 8 bits") for node in floats)
    taken = {why: counted(count, "such layer is", "such layers are") for why, count in counts.items()}
    return [f"it is quantized (QDQ), and {layers} taken as floats; {why}" for why, layers in taken.items()]


def _chosen(
    model: SampledModel, options: ModelOptions, omitted: list[OmittedLayer]
) -> list[tuple[Problem, list[Layer]]]:
    """Merge equal layers, and keep those that --only and --top ask for. The others are added to `omitted`."""
    names = [name_of(layer.node) for layer, _ in model.layers]
    matching = options.matching(names, "layer")

    merged: dict[str, tuple[Problem, list[Layer]]] = {}
    for (layer, problem), name in zip(model.layers, names, strict=True):
        if name not in matching:
            omitted.append(OmittedLayer(name, layer.node.op_type, "it does not match --only"))
        else:
            merged.setdefault(json.dumps(problem.as_dict()), (problem, []))[1].append(layer)
    groups = [(_with_nodes(problem, layers), layers) for problem, layers in merged.values()]

    top = len(groups) if options.top is None else read_size("--top", options.top)
    cheapest = sorted(groups, key=lambda group: -group[0].cost)[top:]
    reason = f"it is not among the {top} costliest (--top)"
    omitted += [OmittedLayer(name_of(e.node), e.node.op_type, reason) for _, layers in cheapest for e in layers]
    return [group for group in groups if not any(group is other for other in cheapest)]


def _with_nodes(problem: Problem, layers: Sequence[Layer]) -> Problem:
    fused = {name_of(layer.node): list(map(name_of, layer.fused)) for layer in layers if layer.fused}
    return dataclasses.replace(problem, nodes=tuple(name_of(layer.node) for layer in layers), fused=fused)


def _other_nodes(model: SampledModel) -> list[OmittedLayer]:
    """Return the nodes that run, and are neither layers nor fused into one."""
    covered = {node.output[0] for layer, _ in model.layers for node in (layer.node, *layer.fused)}
    covered |= model.graph.constants
    others = [node for node in model.graph.nodes if not is_layer(node) and covered.isdisjoint(node.output)]
    return [OmittedLayer(name_of(node), node.op_type, "there is no operation for it") for node in others]


def _left_out_notes(omitted: Sequence[OmittedLayer], others: Sequence[OmittedLayer]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for layer in omitted:
        by_reason.setdefault(layer.reason, []).append(layer.node)
    notes = [f"{', '.join(names)}: {reason}" for reason, names in by_reason.items()]

    counts = ", ".join(f"{count} {op_type}" for op_type, count in Counter(n.op_type for n in others).most_common())
    return [*notes, f"{counts}: there is no operation for these"] if others else notes

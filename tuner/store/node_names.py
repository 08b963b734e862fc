"""Which table entry a model's node belongs to.

An entry's `names` has one *use* for each model that it was tuned for:

    model   the model's path, digest and shapes; empty for nodes that came without a model
    nodes   the nodes that the entry stands for
    fused   for a node, the nodes that were fused into it
    tuned   the time of day
"""

import datetime
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tuner.core import Entry, entry_key
from tuner.core.problem import Problem
from tuner.lookup import MODEL_IDENTITY, description_of

Use = Mapping[str, Any]


def use_of(problem: Problem, model: Mapping[str, Any]) -> Use:
    """Return the use that a problem's entry gets where it is tuned now."""
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
    return {"model": model, "nodes": list(problem.nodes), "fused": dict(problem.fused), "tuned": now}


def uses_of(entry: Entry) -> list[Use]:
    """Return an entry's uses. Nodes that came without a model have an empty one."""
    if "names" in entry:
        return list(entry["names"])
    if not entry.get("nodes"):
        return []
    return [{"model": {}, "nodes": entry["nodes"], "fused": entry.get("fused", {})}]


def with_uses(entry: Entry, uses: Iterable[Use]) -> Entry:
    """Return an entry that has these uses alone. Its `nodes` and `fused` are those of all of them."""
    joined = _one_for_each_model(uses)
    parts = {
        "nodes": list(dict.fromkeys(node for use in joined for node in use["nodes"])),
        "fused": {node: names for use in joined for node, names in use["fused"].items()},
        "names": joined,
    }

    result = {**entry, **parts}
    for name, value in parts.items():
        if not value:
            del result[name]
    return result


def _one_for_each_model(uses: Iterable[Use]) -> list[Use]:
    """Join the uses of each model, and put the latest last. A node's fused nodes are those of its latest use."""
    with_nodes = [use for use in uses if use["nodes"]]
    by_model: dict[str, Use] = {}
    for use in sorted(with_nodes, key=lambda use: (_tuned(use), _model_key(use))):
        before = by_model.pop(_model_key(use), {"nodes": [], "fused": {}})
        nodes = list(dict.fromkeys([*before["nodes"], *use["nodes"]]))
        fused = {node: names for node, names in before["fused"].items() if node not in use["nodes"]}
        fused |= {node: names for node, names in use.get("fused", {}).items() if node in use["nodes"]}
        by_model[_model_key(use)] = {**use, "nodes": nodes, "fused": fused}
    return list(by_model.values())


def without_changed_files(entries: Sequence[Entry], newest: Iterable[Use]) -> list[Entry]:
    """Forget the names that a file had before its content changed. The last of `newest` gives a path's digest."""
    digests = {use["model"]["path"]: use["model"]["digest"] for use in sorted(newest, key=_tuned) if use["model"]}

    def is_current(use: Use) -> bool:
        model = use["model"]
        return not model or model["path"] not in digests or digests[model["path"]] == model["digest"]

    return [with_uses(entry, filter(is_current, uses_of(entry))) for entry in entries]


def with_one_entry_for_each_node(entries: Sequence[Entry]) -> list[Entry]:
    """Leave each node with the entry that was tuned for it last, as where a run with --fuse follows one without."""
    pairs = [(entry, use) for entry in entries for use in uses_of(entry)]
    pairs.sort(key=lambda pair: _tuned(pair[1]))

    owners: dict[tuple[str, ...], Entry] = {}
    named_by_a_model = set()
    for entry, use in pairs:
        for node in use["nodes"]:
            owners[_claim(entry, use, node)] = entry
            owners[_claim(entry, {"model": {}}, node)] = entry
            if use["model"]:
                named_by_a_model.add((id(entry), node))

    def with_own_nodes(entry: Entry, use: Use) -> Use:
        nodes = [node for node in use["nodes"] if owners[_claim(entry, use, node)]["problem"] == entry["problem"]]
        if not use["model"]:
            nodes = [node for node in nodes if (id(entry), node) not in named_by_a_model]
        return {**use, "nodes": nodes}

    return [with_uses(entry, [with_own_nodes(entry, use) for use in uses_of(entry)]) for entry in entries]


def with_offered_names(entries: Sequence[Entry], offer: Sequence[tuple[Mapping[str, Any], Use]]) -> list[Entry]:
    """Give each offered use to the entries of its problem, unless its model's nodes have entries already."""
    taken = set()
    for entry in entries:
        for use in uses_of(entry):
            taken |= {(_model_key(use), node) for node in use["nodes"]}

    free = defaultdict(list)
    for problem, use in offer:
        if taken.isdisjoint((_model_key(use), node) for node in use["nodes"]):
            free[entry_key({"problem": problem}).problem].append(use)
    return [with_uses(entry, [*uses_of(entry), *free[entry_key(entry).problem]]) for entry in entries]


def _claim(entry: Entry, use: Use, node: str) -> tuple[str, ...]:
    """Return what two uses must share to compete for a node.

    A name without a model is taken for the same layer's, with or without an epilogue.
    """
    objective = entry.get("objective", "")
    if use["model"]:
        return _model_key(use), node, objective
    fields = description_of(entry)["fields"]
    bare = {name: value for name, value in entry["problem"].items() if "dispensable" not in fields.get(name, {})}
    return json.dumps(bare, sort_keys=True), node, objective


def _model_key(use: Use) -> str:
    return json.dumps([use["model"].get(part) for part in MODEL_IDENTITY], sort_keys=True)


def _tuned(use: Use) -> str:
    return str(use.get("tuned", ""))

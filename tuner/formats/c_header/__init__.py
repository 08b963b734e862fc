"""Winners as one C header, with all that a program needs to run them.

This module turns entries and their plans into plain values, and the templates beside it write those as C:

    header.h.jinja   PREFIX_tables.h: the types and the data
        range_types.h.jinja   the types of entries over ranges of sizes
        entries.h.jinja   the data; plans.py, ranges.py and models.py have the Python side
        devices.h.jinja   telling devices apart; devices.py has the Python side
        arithmetic.h.jinja   evaluating expressions; terms.py has the Python side
        sizing.h.jinja   making a range's entry for given sizes
        finding.h.jinja   finding an entry; questions.py has the Python side
    runner.h.jinja   PREFIX_runner.h: building and running an entry with OpenCL
        binding.h.jinja   the checks of the memory that a program binds
        resizing.h.jinja   giving a layer other sizes
        weights.h.jinja   reading a weights file, which formats/weights_file.py writes
        loading.h.jinja   loading a whole model

So that they read as C, the templates are written with the default prefix: `tuned_` and `TUNED_` stand for the user's.
"""

import dataclasses
import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import jinja2

from tuner.core import Entry, Plan, describe_config, entry_key
from tuner.errors import InputError, located
from tuner.formats import weights_file
from tuner.formats.c_header.devices import DeviceKey, device_key, device_values, full_driver, reported_driver
from tuner.formats.c_header.literals import c_string
from tuner.formats.c_header.models import ExportedModel, model_values
from tuner.formats.c_header.plans import Texts, format_needed, plan_values
from tuner.formats.c_header.questions import fields_of, fullest_spelling, required_bits, words_of
from tuner.formats.c_header.ranges import ExportedPiece, Pieces, range_values
from tuner.lookup import MODEL_IDENTITY, Index, description_of, ranges_of, shape_text, sizes_in
from tuner.support.labels import entry_label
from tuner.version import __version__

# Each field has a bit in an unsigned long long.
MAX_FIELDS = 64
# Raise it whenever a struct or a function that the runner uses changes. New fields go at a struct's end.
STRUCT_VERSION = 6


@dataclass(frozen=True)
class Exported:
    """An entry for the header, with its table's device and the plan that its config gives.

    `zeroed` names the in-out buffers that started as zeros when it was tuned. An entry that is not measured has a
    borrowed config, which was neither checked nor timed with this plan. `layouts` and `bounds` are the operation's,
    by buffer. A ranged entry has `pieces`, and its `plan` is the first one's.
    """

    device: Mapping[str, Any]
    entry: Entry
    plan: Plan
    zeroed: Container[str] = ()
    is_measured: bool = True
    layouts: Mapping[str, str] = field(default_factory=dict)
    bounds: Mapping[str, int] = field(default_factory=dict)
    pieces: Sequence[ExportedPiece] = ()


class Gap(NamedTuple):
    """The layers of a model, at some input shapes, that have no entry for a device."""

    device: Mapping[str, Any]
    file: str
    shapes: str
    nodes: list[str]
    layer_count: int


class _TunedModel(NamedTuple):
    device: Mapping[str, Any]
    model: Mapping[str, Any]
    tuned_nodes: set[str]


def gaps_of(exported: Sequence[Exported]) -> list[Gap]:
    """Return what the entries lack of their models, as after a run with --top or --only."""
    models: dict[tuple[DeviceKey, str], _TunedModel] = {}
    for each in exported:
        for use in each.entry.get("names", []):
            model = use["model"]
            if isinstance(model.get("layers"), list):
                key = device_key(each.device), json.dumps([model[part] for part in MODEL_IDENTITY], sort_keys=True)
                tuned = models.setdefault(key, _TunedModel(each.device, model, set()))
                tuned.tuned_nodes.update(map(str, use["nodes"]))

    gaps = []
    for device, model, tuned_nodes in models.values():
        shapes = " ".join(f"{name}={shape_text(sizes)}" for name, sizes in model["shapes"].items())
        if nodes := [node for node in map(str, model["layers"]) if node not in tuned_nodes]:
            gaps.append(Gap(device, PurePath(model["path"]).name, shapes, nodes, len(model["layers"])))
    return gaps


def require_prefix(prefix: str) -> str:
    """Return a prefix for C names, without its trailing underscores. Raises InputError where it can be none."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,31}", prefix):
        raise InputError(
            f"--prefix: cannot use {prefix!r}; give a letter, then up to 31 letters, digits or underscores"
        )
    return prefix.rstrip("_")


def c_header(exported: Sequence[Exported], prefix: str, model: ExportedModel | None = None) -> str:
    """Return the header's text. Users' text goes only into string literals, never into a comment or a name."""
    texts = Texts()
    rivals = defaultdict(list)
    for each in exported:
        rivals[device_key(each.device), each.entry["problem"]["op"]].append(each.entry)

    entries, ranges = [], []
    pieces = Pieces()
    for each in _in_order_of_preference(exported):
        own_rivals = rivals[device_key(each.device), each.entry["problem"]["op"]]
        if each.pieces:
            ranges.append(_range(each, texts, pieces, own_rivals))
        else:
            entries.append(_entry(each, texts, own_rivals))

    missing = [
        {**device_values(gap.device), "file": gap.file, "shapes": gap.shapes, "node": node}
        for gap in gaps_of(exported)
        for node in gap.nodes
    ]

    models = model_values(model, texts) if model else []
    plans = [*entries, *models, *(piece for each in ranges for piece in each["pieces"])]
    return _render(
        "header.h.jinja",
        prefix,
        texts=texts.pieces,
        models=models,
        weights=model and model.weights,
        entries=entries,
        ranges=ranges,
        terms=pieces.terms,
        missing=missing,
        format=max(map(format_needed, plans), default=1),
    )


def runner_header(prefix: str) -> str:
    """Return the text of the second header, which builds and runs the first one's entries."""
    return _render("runner.h.jinja", prefix, weights_file=weights_file)


def _render(template: str, prefix: str, **values: Any) -> str:
    def read_with_prefix(name: str) -> str:
        """Put the prefix in before rendering, so that a kernel's source or a node's name is never touched."""
        text = Path(__file__).with_name(name).read_text(encoding="utf-8")
        prefixes = {"tuned": prefix, "TUNED": prefix.upper()}
        return re.sub(r"\b(tuned|TUNED)(?=_)", lambda found: prefixes[found[0]], text)

    loader = jinja2.FunctionLoader(read_with_prefix)
    environment = jinja2.Environment(loader=loader, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters["text"] = c_string
    versions = {"version": __version__, "struct_version": STRUCT_VERSION}
    return environment.get_template(template).render(prefix=prefix, **versions, **values)


def _in_order_of_preference(exported: Sequence[Exported]) -> list[Exported]:
    """Order the entries so that the header, which takes the first match, chooses as `Table.lookup` does."""
    # Of a device's entries for one question, the later one answers.
    alike: dict[object, list[Exported]] = defaultdict(list)
    for each in exported:
        alike[device_key(each.device), entry_key(each.entry).question].insert(0, each)

    def rank(each: Exported) -> tuple[bool, bool, int, float]:
        """Put time before other objectives, warm before cold, narrow ranges first, and a loose limit before a tight."""
        size_count = math.prod(len(sizes_in(described)) for described in ranges_of(each.entry).values())
        limit = _limits(each.pieces[0].entry if each.pieces else each.entry).tuned_under
        return "objective" in each.entry, each.entry.get("cache") == "cold", size_count, -limit

    return sorted((each for group in alike.values() for each in group), key=rank)


def _range(exported: Exported, texts: Texts, pieces: Pieces, rivals: Sequence[Entry]) -> dict[str, Any]:
    """Return the values that entries.h.jinja writes into a tuned_range and its pieces."""
    ranged = ranges_of(exported.entry)
    values = []
    for piece in exported.pieces:
        own = dataclasses.replace(
            exported, entry=piece.entry, plan=piece.plan, zeroed=piece.zeroed, is_measured=piece.is_measured
        )
        with located(entry_label(exported.entry)):
            values.append(_entry(own, texts, rivals, ranged) | pieces.values(piece, list(ranged)))
    return {**range_values(exported.entry, exported.pieces), "pieces": values}


def _entry(exported: Exported, texts: Texts, rivals: Sequence[Entry], ranged: Collection[str] = ()) -> dict[str, Any]:
    """Return the values that entries.h.jinja writes into a tuned_entry. A piece's has `ranged` fields."""
    entry, plan = exported.entry, exported.plan
    problem = entry["problem"]
    if len(fields_of(entry)) > MAX_FIELDS:
        raise InputError(f"{entry_label(entry)}: the header takes problems of up to {MAX_FIELDS - 1} fields")

    field_names = ["op", *(name for name in problem if name != "op")]
    return {
        **device_values(exported.device),
        "driver": reported_driver(exported.device, entry),
        "full_driver": full_driver(exported.device, entry),
        "is_measured": int(exported.is_measured),
        **{name: str(entry.get(name, "")) for name in ("cache", "kernel", "source_hash", "objective")},
        "problem": " ".join(fullest_spelling(name, problem[name]) for name in field_names),
        "config": describe_config(entry["config"]),
        "median_ns": repr(float(entry["median_ns"])),
        "nodes": list(map(str, entry.get("nodes", []))),
        "words": [*words_of(entry, ranged), (f"cache={entry.get('cache', 'warm')}", 0)],
        "required": required_bits(entry, rivals, ranged),
        "limits": list(map(repr, _limits(entry))),
        **plan_values(plan, texts, exported.zeroed, exported.layouts, exported.bounds),
    }


class _Limits(NamedTuple):
    """The accuracy limit that an entry was tuned under, and that of a question which gives none."""

    tuned_under: float
    usual: float


def _limits(entry: Entry) -> _Limits:
    index = Index(description_of(entry), entry)
    return _Limits(float(index.limit_of(entry)), index.usual_limit(index.completed(entry)))

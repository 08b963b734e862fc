"""Read a table of tuned configs. This file needs only Python's standard library, and may be copied alone.

    match = Table.load("gpu.json").lookup("saxpy", N=4096)
    if match:
        print(match.kernel, match.config, match.how)

A *table* is a JSON file with one device's winners. Each *entry* holds a *problem* (an operation's name and its
fields) and the kernel and config that won it. A *question* is the problem that a caller asks for. A table describes
its own operations by their fields' *traits*, so this file knows no operation. A *ranged* entry has a range in place of
some sizes, and a config for each *piece* of that. docs/formats.md has the format.

The sections, in order:

    1. The table       Table, Match and find_table: all that a program needs
    2. The index       one operation's entries, and how the exact, the ranged or the nearest one is found
    3. Models          which ONNX file, at which shapes, a node's name belongs to
    4. Devices         what tells one device, and one driver, from another
    5. Spellings       "fp32" as float32, and "3x3" as (3, 3)
    6. Activations     one spelling for all the ways to write an activation function
    7. Expressions     the interpreter of the rules and traits that a table holds
    8. Migration       descriptions for the entries that have none, as in versions 1 and 2
    9. Validation      refusing a damaged table with a clear message
"""

from __future__ import annotations

import ast
import difflib
import functools
import hashlib
import itertools
import json
import math
import numbers
import operator
import os
import re
import struct
import warnings
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

__all__ = ["Match", "Table", "TableError", "TableWarning", "find_table"]

FORMAT = "tuner-table"
VERSION = 3
MAX_TABLE_BYTES = 256 << 20
# The accuracy limit of a problem that gives no max_error: the worst error, over the reference's root mean square.
DEFAULT_MAX_ERROR = {"float16": 2e-2, "float32": 1e-3, "float64": 1e-9}


# ---- 1. The table ----


class TableError(ValueError):
    """A table that cannot be read, or a question that it cannot be asked.

    The message names the file or the field at fault, and says what to give instead.
    """


class TableWarning(UserWarning):
    """A doubt about an answer, which does not stop a program.

    The table was measured on another driver, device or source; a file was passed over; or a name stands for several
    problems or devices. To make these errors, call `warnings.simplefilter("error", TableWarning)`.
    """


class Match(NamedTuple):
    """A table's answer to a question.

    Attributes:
        kernel: The winning kernel's name.
        config: Its parameters' values, as a copy that may be changed.
        entry: The table's whole record, with "problem" and "median_ns" among its keys. That of a ranged entry has the
            keys of the piece that answers too: its "bounds", and the "sizes" at which it took "median_ns".
        how: "exact" where the problem itself was tuned, "range" where a range of sizes that holds it was, and
            "nearest" where a similar problem was.

    Example:
        options = [f"-D{name}={value}" for name, value in match.config.items()]
    """

    kernel: str
    config: dict[str, Any]
    entry: dict[str, Any]
    how: str

    def __repr__(self) -> str:
        """Leave out the entry, which may fill a screen."""
        return f"Match(kernel={self.kernel!r}, config={self.config!r}, entry={{...}}, how={self.how!r})"


class Table:
    """One device's confirmed winners. Read one with `Table.load` or `find_table`.

    Args:
        document: A table file's parsed JSON, of any version up to `VERSION`.

    Attributes:
        device: What the table says of its device, such as "name", "platform" and "driver".
        entries: A record for each problem that was tuned.

    Raises:
        TableError: The document is no table, is damaged, or is of a newer version.

    Example:
        table = Table.load("results/tables/gpu.json")
        match = table.lookup("saxpy", N=4096)
    """

    def __init__(self, document: Mapping[str, Any]) -> None:
        _check_document(document)
        self.device: dict[str, Any] = document["device"]
        self.entries: list[dict[str, Any]] = document["entries"]
        self._operations: dict[str, Any] = document.get("operations", {})
        self._models: list[dict[str, Any]] = document.get("models", [])
        self._own_model: Mapping[str, Any] | None = None
        self._objectives = {entry["objective"] for entry in self.entries if "objective" in entry}

        # By operation, and then by description: entries of one name may have been tuned with different fields.
        self._indexes: dict[str, dict[Any, Index]] = {}
        try:
            for entry in self.entries:
                self._add_to_index(entry)
        except (KeyError, TypeError, AttributeError) as error:
            raise _damaged(f"an entry does not fit its operation's description: {error!r}") from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Table:
        """Read a table file.

        Args:
            path: A JSON file from `results/tables`.

        Returns:
            The table.

        Raises:
            TableError: The file is missing, damaged or of a newer version.

        Example:
            table = Table.load("results/tables/gpu.json")
        """
        try:
            if Path(path).stat().st_size > MAX_TABLE_BYTES:
                raise TableError(f"larger than the limit of {MAX_TABLE_BYTES >> 20} MiB for a table")
            return cls(json.loads(Path(path).read_bytes()))
        except OSError as error:
            raise TableError(f"{path}: cannot be read ({error.strerror}); give a file from results/tables") from None
        except TableError as error:
            raise TableError(f"{path}: {error}") from None
        except (ValueError, RecursionError) as error:
            raise TableError(f"{path}: {_damaged(f'not valid JSON: {error}')}") from None

    def lookup(self, op: str, /, **fields: Any) -> Match | None:
        """Return a problem's own entry, or else that of a range which holds it, or else the one nearest in size.

        Of several ranges, the narrowest answers. A size for which a range found no config has no nearest entry either.

        A nearest config was never checked on this problem. For your own kernel it is given only where the entry's rules
        and launch sizes hold. For a built-in operation it may be illegal, and `tuner.ops` adapts it.

        Args:
            op: The operation's name, or that of your own kernel.
            **fields: The problem's fields. They are spelled as in a campaign, and have the same defaults.
                Three further keywords narrow the choice:

                cache       "warm" or "cold". Without it, a warm entry is preferred.
                max_error   The error that you accept. An entry answers if it was tuned under no looser a limit.
                objective   What the winner was chosen for, such as "energy_j". Without it, that is time.

        Returns:
            A `Match`, or None where no entry can answer.

        Raises:
            TableError: A field is unknown, missing or unreadable.

        Example:
            match = table.lookup("saxpy", N=4096, cache="cold")
            config = match.config if match else MY_DEFAULTS
        """
        return self._match(op, fields, ("exact", "range", "nearest"))

    def exact(self, op: str, /, **fields: Any) -> Match | None:
        """Return the entry of this very problem, and never that of a range or of a similar problem.

        Args:
            op: The operation's name, or that of your own kernel.
            **fields: The problem's fields, and `cache`, `max_error` and `objective`, as for `lookup`.

        Returns:
            A `Match` whose `how` is "exact", or None.

        Raises:
            TableError: A field is unknown, missing or unreadable.

        Example:
            is_tuned = table.exact("saxpy", N=4096) is not None
        """
        return self._match(op, fields, ("exact",))

    def node(
        self,
        name: str,
        model: str | os.PathLike[str] | None = None,
        shape: Any = None,
        *,
        objective: str | None = None,
    ) -> Match | None:
        """Return the entry of a model's node, preferring a warm one.

        Args:
            name: The node's name in its ONNX file.
            model: The model's path, or its stem, such as "resnet50". The table of a run's result knows its own.
            shape: The model's input shape, such as (1, 3, 224, 224), or a dict of shapes by the inputs' names.
                Where the model was tuned over a range of lengths, it is a shape of any one of them.
            objective: What the winner was chosen for, as for `lookup`.

        Returns:
            A `Match`, or None where no entry has the name. Where the name stands for several problems even with
            `model` and `shape`, it is None too, and a `TableWarning` lists them. The same goes for a ranged entry
            without the `shape` that chooses its piece.

        Raises:
            TableError: `shape` is unreadable.

        Example:
            match = table.node("conv1", model="resnet50", shape=(1, 3, 224, 224))
        """
        objective_key = self.objective_key(objective)
        uses: list[_NodeUse] = []
        for entry in self.entries:
            if name in entry.get("nodes", ()) and entry.get("objective", "") == objective_key:
                named = [each for each in self.names_of(entry) if name in each["nodes"]]
                uses += [_NodeUse(entry, each["model"], each.get("fused", {})) for each in named]

        if model is not None:
            models = _models_called(model, [use.model for use in uses])
            uses = [use for use in uses if use.model in models]
        elif self._own_model:
            # A shape that is given takes the place of the run's own.
            parts = [part for part in MODEL_IDENTITY if shape is None or part != "shapes"]
            uses = [use for use in uses if all(use.model.get(part) == self._own_model[part] for part in parts)]
        if shape is not None:
            uses = [use for use in uses if _lengths_at(use.model, shape) is not None]
            uses = [use for use in uses if not _length_range(use.model)] or uses  # An exact shape goes first.

        if not uses:
            return None
        if any(use.entry["problem"] != uses[0].entry["problem"] for use in uses):
            listed = "; ".join(dict.fromkeys(_model_in_words(use.model) for use in uses))
            message = f"the node {name!r} stands for several problems, in: {listed}. Give model= and shape="
            warnings.warn(message, TableWarning, stacklevel=2)
            return None

        chosen = min(uses, key=lambda use: use.entry.get("cache") == "cold")
        entry = chosen.entry
        if "fused" in entry:
            # Other models may have fused other nodes into a node of this name.
            entry = {**entry, "fused": chosen.fused}
        if "pieces" not in entry:
            return Match(entry["kernel"], dict(entry["config"]), entry, "exact")

        sizes = _sizes_of_node(entry, chosen.model, shape)
        if sizes is None:
            advice = f"Give shape= with one length, or {' and '.join(ranges_of(entry))} to `lookup`"
            message = f"the node {name!r} has a range of sizes, in: {_model_in_words(chosen.model)}. {advice}"
            warnings.warn(message, TableWarning, stacklevel=2)
            return None
        piece = RangedEntry(entry, {}).serving({**entry["problem"], **sizes})
        return Match(piece["kernel"], dict(piece["config"]), piece, "range") if piece else None

    def outdated(self, *, driver: str | None = None, source_hashes: Container[str] | None = None) -> list[str]:
        """Say how many entries were tuned on another driver, or with another source, than those in use.

        Args:
            driver: The device's driver version. Without it, drivers are not compared.
            source_hashes: The "source_hash" values that are current. Without them, sources are not compared.

        Returns:
            A line for each kind of difference, and so an empty list where there is none.

        Example:
            for line in table.outdated(driver=device.driver_version):
                print("warning:", line)
        """
        lines = []
        total = len(self.entries)

        if driver is not None:
            driver = driver.strip()
            timed_on = [str(entry.get("driver", self.device.get("driver"))) for entry in self.entries]
            others = [each for each in timed_on if not is_same_driver(each, driver)]
            if others:
                named = ", ".join(sorted(set(others)))
                lines.append(f"{len(others)} of {total} entries were timed on driver {named}, and this is {driver}")

        if source_hashes is not None:
            stale_count = sum(entry.get("source_hash") not in source_hashes for entry in self.entries)
            if stale_count:
                lines.append(f"{stale_count} of {total} entries were tuned with another source")
        return lines

    def other_device(self, device: Any) -> list[str]:
        """Say how a device differs from the one that this table was tuned on.

        Args:
            device: A pyopencl device, a `tuner.Device` or a name.

        Returns:
            A phrase for each difference, whose subject is the table; an empty list where there is none.

        Example:
            for phrase in table.other_device(device):
                print("the table", phrase)
        """
        about = self.device
        lines = []
        if not self.is_for(device):
            lines.append(f"is for {about.get('model', about.get('name'))} ({about.get('platform')})")

        units = identify(device).compute_units
        if units and about.get("compute_units") not in (None, units):
            lines.append(f"was tuned on {about['compute_units']} compute units, and this device has {units}")
        return lines

    def is_for(self, device: Any) -> bool:
        """Say whether a device is of this table's platform and model.

        Args:
            device: A pyopencl device, a `tuner.Device` or a name.

        Example:
            assert table.is_for(queue.device)
        """
        about = self.device
        identity = identify(device)
        if identity.platform and about.get("platform", identity.platform) != identity.platform:
            return False
        return any(ours == theirs for ours, theirs in _names_to_compare(about, identity))

    # The methods below serve the tuner itself. A program that reads a table needs none of them.

    def knowing(self, model: Mapping[str, Any] | None) -> Table:
        """Make `node` look among one model's names where it is given none, and return the table."""
        self._own_model = model
        return self

    def indexes(self, op: str) -> list[Index]:
        """Return an index for each description that the entries of `op` have; none for an unknown operation."""
        return list(self._indexes.get(op, {}).values())

    def index_of(self, entry: Mapping[str, Any]) -> Index:
        """Return the index that holds `entry`, which is one of this table's."""
        return self._indexes[entry["problem"]["op"]][self._description_key(entry)]

    def names_of(self, entry: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return a dict of `model`, `nodes` and `fused` for each model that uses an entry.

        Nodes whose model the table does not name come last, under an empty `model`.
        """
        uses = [{**use, "model": self._models[use["model"]]} for use in entry.get("names", [])]

        claimed = {node for use in uses for node in use["nodes"]}
        unclaimed = [node for node in entry.get("nodes", []) if node not in claimed]
        if unclaimed:
            fused = {node: names for node, names in entry.get("fused", {}).items() if node in unclaimed}
            uses.append({"model": {}, "nodes": unclaimed, "fused": fused})
        return uses

    def standalone(self, entry: Mapping[str, Any]) -> dict[str, Any]:
        """Return an entry with its operation's description and its models inside, so that it can leave this table."""
        whole = {**entry, "operation": self.index_of(entry).description}
        if names := self.names_of(entry):
            whole["names"] = names
        return whole

    def objective_key(self, asked: Any) -> str:
        """Return the objective `asked` as entries spell it: "min" or "max" and then its name, or "" for time."""
        if asked in (None, "time", "min time", "median_ns"):
            return ""
        found = sorted(each for each in self._objectives if asked in (each, objective_name(each)))
        if len(found) > 1:
            raise TableError(f"objective: the table has {found[0]!r} and {found[1]!r}; give one of those")
        return found[0] if found else f"min {asked}"

    def _add_to_index(self, entry: dict[str, Any]) -> None:
        indexes = self._indexes.setdefault(entry["problem"]["op"], {})
        key = self._description_key(entry)
        if key not in indexes:
            description = self._operations[key] if isinstance(key, str) else infer_description(entry)
            indexes[key] = Index(description, entry)
        indexes[key].add(entry)

    def _description_key(self, entry: Mapping[str, Any]) -> str | tuple[Any, ...]:
        """Return the name of an entry's description; or where it has none, all that the inferred one depends on."""
        name: str = entry.get("operation", entry["problem"]["op"])
        if name in self._operations:
            return name
        always_stored = entry["problem"].keys() - _fields_omitted_at_default(entry) - {"max_error"}
        return "defaults" in entry, *sorted(always_stored)

    def _match(self, op: str, fields: dict[str, Any], ways: tuple[str, ...]) -> Match | None:
        """Answer a question in the first of the `ways`, "exact", "range" and "nearest", that finds an entry."""
        indexes = self.indexes(op)

        # Take out the keywords that are no fields. A user's own operation may have a field named objective.
        cache = fields.pop("cache", None)
        max_error = fields.pop("max_error", None)
        objective = ""
        if "objective" in fields and not any("objective" in index.fields for index in indexes):
            objective = self.objective_key(fields.pop("objective"))

        fitting = [index for index in indexes if index.required <= fields.keys() <= index.fields.keys()]
        if indexes and not fitting:
            raise TableError(f"{op}: {indexes[0].complaint(fields)}")

        spelled = [(index, index.values(fields)) for index in fitting]
        is_in_a_gap = False
        for how, (index, values) in itertools.product(ways, spelled):
            if how == "nearest" and is_in_a_gap:
                break
            allowed_error = index.usual_limit(values) if max_error is None else _read_limit(max_error)
            for group in index.groups(how, values):
                entry = index.choose(group, cache, allowed_error, objective)
                if entry and "config" in entry:
                    return Match(entry["kernel"], dict(entry["config"]), entry, how)
                is_in_a_gap = is_in_a_gap or entry is not None
        return None


def find_table(
    folder: str | os.PathLike[str], device: Any, *, source_hashes: Container[str] | None = None
) -> Table | None:
    """Return the table in a folder that was tuned on a device.

    A change of driver, platform, compute units, source or the name's spelling is a `TableWarning`, and the table is
    still returned. A file that is no table is passed over with a warning too.

    Args:
        folder: A folder of table files, such as "results/tables".
        device: A pyopencl device, a `tuner.Device`, or a name.
        source_hashes: The "source_hash" values that are current. Without them, sources are not compared.

    Returns:
        The table, or None where there is none. A name that several models share, as all Adrenos do, gives None
        where the folder has more than one of them.

    Raises:
        TableError: There is no such folder.

    Example:
        table = find_table("results/tables", queue.device)
        match = table.lookup("saxpy", N=4096) if table else None
    """
    identity = identify(device)
    if not Path(folder).is_dir():
        raise TableError(f"{folder}: there is no such folder; give one like results/tables")

    # Gather the tables whose device has this name, however it is punctuated.
    found = []
    for path in sorted(Path(folder).glob("*.json")):
        try:
            table = Table.load(path)
        except TableError as error:
            warnings.warn(f"passed over {error}", TableWarning, stacklevel=2)
            continue
        if any(_bare_name(ours) == _bare_name(theirs) for ours, theirs in _names_to_compare(table.device, identity)):
            is_other_platform = bool(identity.platform) and table.device.get("platform") != identity.platform
            is_other_model = table.device.get("model") != identity.model
            found.append(_FoundTable((is_other_platform, not table.is_for(device), is_other_model), str(path), table))
    if not found:
        return None

    best = min(found, key=lambda each: (each.mismatches, each.file))
    models = {each.table.device.get("model", "") for each in found if each.mismatches == best.mismatches} - {""}
    if len(models) > 1:
        message = f"{identity.model} may be {' or '.join(sorted(models))}; give one of those"
        warnings.warn(message, TableWarning, stacklevel=2)
        return None

    doubts = [f"it {phrase}" for phrase in best.table.other_device(device)]
    doubts += best.table.outdated(driver=identity.driver or None, source_hashes=source_hashes)
    for doubt in doubts:
        warnings.warn(f"{best.file}: {doubt}; `tuner verify` checks and times it again", TableWarning, stacklevel=2)
    return best.table


class _FoundTable(NamedTuple):
    mismatches: tuple[bool, ...]  # The gravest is first, so that the best table has the least tuple.
    file: str
    table: Table


def objective_name(key: str) -> str:
    """Return "energy_j" for "min energy_j" or "max energy_j"."""
    return key[len("min ") :]


# ---- 2. The index ----

Near = tuple[float, dict[str, Any]]
"""A pair of a distance from a question, in doublings of its sizes, and the entry that lies at it."""

_SCALAR_TYPES = frozenset((int, float, str, bool))


class Index:
    """The entries that share an operation's description, by their fields' values.

    A description gives each field its traits, which docs/formats.md lists. A question passes through these steps:

        fields --values--> as entries spell them --groups--> groups of entries --choose--> one entry

    `example` is any one of the entries. Its values show each field's type and, for a list, its length.
    """

    def __init__(self, description: Mapping[str, Any], example: Mapping[str, Any]) -> None:
        self.description = description
        self.is_built_in = bool(description.get("built_in"))
        self.fields: Mapping[str, Mapping[str, Any]] = description["fields"]

        self._described_defaults = self._having("default")
        self._leaders = self._having("default_from")
        self._canonical = self._having("canonical")
        self._limits = self._having("limits")
        self._families = self._having("family")
        self._sizes = list(self._having("size"))
        self._set_by_ranges = self._having("set_by_range")

        self._example = self.completed(example) | {name: each["high"] for name, each in ranges_of(example).items()}
        self._hashable_example = {name: _hashable(value) for name, value in self._example.items()}

        # The entries of a user's kernel carry their own defaults.
        defaults = {**self._described_defaults, **example.get("defaults", {})}
        self.defaults = {name: self.spell(name, defaults[name]) for name in self.fields if name in defaults}
        self.required = self.fields.keys() - self.defaults.keys() - self._leaders.keys()

        self._by_values: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
        # By the names of the fields that must be equal, and then by their values.
        self._ranged: dict[tuple[str, ...], dict[tuple[Any, ...], list[RangedEntry]]] = {}

    def add(self, entry: dict[str, Any]) -> None:
        for name, value in entry.get("defaults", {}).items():
            # Where entries disagree on a default, any choice would be a guess.
            if name in self.defaults and self.spell(name, value) != self.defaults[name]:
                del self.defaults[name]
                self.required.add(name)

        if "pieces" in entry:
            self._add_ranged(entry)
            return

        # Sparing scalars the call makes a large table load faster.
        values = self.completed(entry).values()
        key = tuple([value if type(value) in _SCALAR_TYPES else _hashable(value) for value in values])
        self._by_values.setdefault(key, []).insert(0, entry)  # Of two that are alike, the later one answers.

    def completed(self, entry: Mapping[str, Any]) -> dict[str, Any]:
        """Return an entry's fields, with those that it leaves at their defaults."""
        given = {**self._described_defaults, **entry["problem"]}
        return {name: given[name] for name in self.fields}

    def values(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Return a question's fields as an entry would have them."""
        values = dict(self.defaults)
        for name, value in fields.items():
            is_spelled = type(value) is int and type(self._example[name]) is int
            values[name] = value if is_spelled else self.spell(name, value)

        for name, leader in self._leaders.items():
            values.setdefault(name, values[leader])
        for name, expression in self._canonical.items():
            values[name] = _hashable(evaluate(expression, values))
        return values

    def usual_limit(self, values: Mapping[str, Any]) -> float:
        """Return the accuracy limit of a problem that has no max_error."""
        named = [limits.get(str(values.get(name))) for name, limits in self._limits.items()]
        return float(max(filter(None, named), default=DEFAULT_MAX_ERROR["float32"]))

    def limit_of(self, entry: Mapping[str, Any]) -> float:
        """Return the accuracy limit that an entry was tuned under."""
        problem = entry["problem"]
        return problem["max_error"] if "max_error" in problem else self.usual_limit(problem)

    def groups(self, how: str, values: dict[str, Any]) -> Iterable[list[Near]]:
        """Return the groups of entries that can answer in one way, the best first.

        The second group of "range" has the ranged entries that hold the problem, and yet have no config for it.
        """
        if how == "exact":
            return [self.exact(values)]
        if how == "nearest":
            return self.stand_ins(values)

        holding = self.ranges_holding(values)
        served: list[Near] = [(ranged.width, piece) for ranged in holding if (piece := ranged.serving(values))]
        return [served, [(ranged.width, ranged.entry) for ranged in holding]]

    def exact(self, values: Mapping[str, Any]) -> list[Near]:
        """Return the entries of this very problem. They differ in cache mode, accuracy limit or objective."""
        key = tuple(map(values.__getitem__, self.fields))
        return [(0.0, entry) for entry in self._by_values.get(key, ())]

    def ranges_holding(self, values: Mapping[str, Any]) -> list[RangedEntry]:
        """Return the ranged entries that a problem is one of the sizes of."""
        holding = []
        for names, by_values in self._ranged.items():
            for ranged in by_values.get(tuple(map(values.__getitem__, names)), ()):
                if ranged.holds(values):
                    own = self._values_at(ranged, {name: values[name] for name in ranged.ranges})
                    if all(own[name] == values[name] for name in self._canonical):
                        holding.append(ranged)
        return holding

    def stand_ins(self, values: dict[str, Any]) -> Iterator[list[Near]]:
        """Yield the groups of entries that can stand in for a problem, the best first.

        The problem's own words come before those that they permit. Under each, entries of the same sizes that lack
        some dispensable fields come before entries of other sizes.
        """
        for permitted in self._permitted_forms(values):
            forms = self._plainer_forms(permitted)

            # The fields of the first step change the best config less than a size does. Where giving them up
            # changes nothing, a near entry that keeps the later steps' fields is the better one.
            after_first_step = forms[1] if len(forms) > 1 else forms[0]
            if after_first_step != values:
                yield from map(self.exact, forms)

            for place, form in enumerate(forms):
                if form not in forms[:place]:
                    yield self._nearest(form)

    def choose(self, entries: list[Near], cache: str | None, max_error: float, objective: str) -> dict[str, Any] | None:
        """Choose among the entries that meet a question's conditions: a warm one, the nearest, the loosest limit."""
        best = None
        best_rank = None
        for distance, entry in entries:
            limit = self.limit_of(entry)
            if limit <= max_error and cache in (None, entry.get("cache")) and entry.get("objective", "") == objective:
                rank = entry.get("cache") == "cold", distance, -limit
                if best_rank is None or rank < best_rank:
                    best, best_rank = entry, rank
        return best

    def complaint(self, fields: Mapping[str, Any]) -> str:
        """Say why a question does not fit: it has an unknown field, or lacks a required one."""
        for name in fields:
            if name not in self.fields:
                return f"unknown field {name!r}; {did_you_mean(name, self.fields)}"
        return f"give {', '.join(sorted(self.required - fields.keys()))} too"

    def spell(self, name: str, value: Any) -> Any:
        """Return a value in the form that the entries have it."""
        like = self._example[name]
        if type(value) is type(like) and value == like:
            return self._hashable_example[name]

        spelling = self.fields[name].get("spelling")
        if spelling == "activation":
            return spell_activation(value)
        try:
            if isinstance(like, str):
                return spell_word(value) if spelling == "word" and like == spell_word(like) else str(value)
            if spelling == "sizes" and isinstance(like, list) and all(type(size) is int for size in like):
                return spell_sizes(value, len(like))
            if isinstance(value, str):  # A command line gives numbers and truth values as text.
                return _hashable(json.loads(value.lower()))
            return _hashable(value)
        except ValueError:
            raise TableError(f"{name}: cannot read {value!r}; give a value such as {json.dumps(like)}") from None

    def _having(self, trait: str) -> dict[str, Any]:
        """Return a trait's value for each field that has it."""
        return {name: traits[trait] for name, traits in self.fields.items() if trait in traits}

    def _add_ranged(self, entry: dict[str, Any]) -> None:
        ranged = RangedEntry(entry, {name: _hashable(value) for name, value in self.completed(entry).items()})

        # A canonical value may depend on the sizes, so it is compared only once those are known.
        may_differ = {*ranged.ranges, *self._canonical, *self._set_by_ranges}
        names = tuple(name for name in self.fields if name not in may_differ)
        key = tuple(ranged.values[name] for name in names)
        self._ranged.setdefault(names, {}).setdefault(key, []).insert(0, ranged)

    def _values_at(self, ranged: RangedEntry, sizes: Mapping[str, int]) -> dict[str, Any]:
        """Return the fields of a ranged entry's problem at some of its sizes."""
        values = {**ranged.values, **sizes}
        for name, expression in self._canonical.items():
            values[name] = _hashable(evaluate(expression, values))
        return values

    def _permitted_forms(self, values: dict[str, Any]) -> list[dict[str, Any]]:
        """Return a problem, and then its forms with the earlier words of each field that has an `order`."""
        forms = [values]
        for name, order in self._having("order").items():
            if values[name] in order:
                permitted = order[: order.index(values[name]) + 1]
                forms = [{**form, name: word} for form in forms for word in reversed(permitted)]
        return forms

    def _plainer_forms(self, values: dict[str, Any]) -> list[dict[str, Any]]:
        """Return a problem, and then what is left of it after each step of `dispensable` fields is given up."""
        steps = self._having("dispensable")
        forms = [values]
        for step in sorted(set(steps.values())):
            given_up = {name: self.defaults[name] for name in steps if steps[name] == step}
            forms.append(forms[-1] | given_up)
        return forms

    def _nearest(self, values: dict[str, Any]) -> list[Near]:
        """Return the nearest entry that may answer, for each cache mode, accuracy limit and objective."""
        place = self._place(values)
        if not place:
            return []

        found = []
        for entries, places in self._by_family.get(self._family(values), {}).values():
            distances = list(map(math.dist, places, itertools.repeat(place)))
            if self.is_built_in:  # The resolver makes any of its configs legal.
                least = min(distances)
                found.append((least, entries[distances.index(least)]))
                continue

            for distance, entry in sorted(zip(distances, entries, strict=True), key=operator.itemgetter(0)):
                if _obeys_its_rules(entry, values):
                    found.append((distance, entry))
                    break
        return found + self._nearest_pieces(values, place)

    def _nearest_pieces(self, values: dict[str, Any], place: tuple[float, ...]) -> list[Near]:
        """Return what each ranged entry offers a problem outside it: the piece of its nearest size."""
        found = []
        for by_values in self._ranged.values():
            for ranged in itertools.chain.from_iterable(by_values.values()):
                sizes = ranged.nearest_sizes(values)
                piece = ranged.piece_at(sizes) if sizes else None
                if not piece:
                    continue

                own = self._values_at(ranged, sizes) | {name: values[name] for name in self._set_by_ranges}
                is_legal = self.is_built_in or (ranged.are_multiples(values) and _obeys_its_rules(piece, values))
                if is_legal and self._family(own) == self._family(values) and (own_place := self._place(own)):
                    found.append((math.dist(own_place, place), piece))
        return found

    @functools.cached_property
    def _by_family(self) -> dict[Any, dict[Any, tuple[list[dict[str, Any]], list[tuple[float, ...]]]]]:
        """The entries and their places: by family, and then by cache mode, accuracy limit and objective."""
        families: dict[Any, Any] = {}
        for key, entries in self._by_values.items():
            values = dict(zip(self.fields, key, strict=True))
            if place := self._place(values):
                family = families.setdefault(self._family(values), {})
                for entry in entries:
                    conditions = str(entry.get("cache")), entry["problem"].get("max_error"), entry.get("objective")
                    listed, places = family.setdefault(conditions, ([], []))
                    listed.append(entry)
                    places.append(place)
        return families

    def _place(self, values: Mapping[str, Any]) -> tuple[float, ...]:
        """Return a problem's sizes in doublings, or nothing where one of them cannot be a size.

        A user's constant may be 0 or negative. Zero lies one doubling below 1, and the scale goes on from there.
        """
        sizes = [values[name] for name in self._sizes]
        if not all(type(size) in (int, float) and (size > 0 or not self.is_built_in) for size in sizes):
            return ()
        return tuple(math.log2(size) if size > 0 else -1 - math.log2(1 - size) for size in sizes)

    def _family(self, values: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return what a nearest entry must share with a problem: each field that is no size, or that field's family."""
        grouped = {name: evaluate(expression, values) for name, expression in self._families.items()}
        return tuple(grouped.get(name, values[name]) for name in self.fields if name not in self._sizes)


class RangedEntry:
    """An entry that has a range in place of some sizes, made ready for questions. `values` are its fields."""

    def __init__(self, entry: dict[str, Any], values: dict[str, Any]) -> None:
        self.entry = entry
        self.values = values
        self.ranges = {name: sizes_in(each) for name, each in ranges_of(entry).items()}
        # How many sizes it has. Of two that hold a problem, the narrower was measured nearer to it.
        self.width = math.prod(map(len, self.ranges.values()))
        self._pieces = [{**entry, **piece} for piece in entry["pieces"]]

    def holds(self, values: Mapping[str, Any]) -> bool:
        return all(_is_whole(values[name]) and int(values[name]) in sizes for name, sizes in self.ranges.items())

    def are_multiples(self, values: Mapping[str, Any]) -> bool:
        return all(values[name] % sizes.step == 0 for name, sizes in self.ranges.items())

    def piece_at(self, values: Mapping[str, Any]) -> dict[str, Any] | None:
        """Return the piece whose bounds hold a problem, with the entry's keys beside its own."""
        for piece in self._pieces:
            if all(low <= values[name] <= high for name, (low, high) in piece["bounds"].items()):
                return piece
        return None

    def serving(self, values: Mapping[str, Any]) -> dict[str, Any] | None:
        """Return the piece of one of its own sizes, unless that piece's rules rule the size out."""
        piece = self.piece_at(values)
        if piece is None or ("rules" in piece and not _obeys_its_rules(piece, values)):
            return None
        alternatives = piece.get("legal_where", [[]])
        return piece if any(_obeys_its_rules({"config": {}, "rules": each}, values) for each in alternatives) else None

    def nearest_sizes(self, values: Mapping[str, Any]) -> dict[str, int]:
        """Return its sizes that are nearest to a problem's, or nothing where those are no whole numbers."""
        if not all(_is_whole(values[name]) for name in self.ranges):
            return {}
        return {name: nearest_size(sizes, int(values[name])) for name, sizes in self.ranges.items()}


def is_range(value: Any) -> bool:
    """Say whether a field's value, as a table has it, is a range of sizes."""
    return isinstance(value, dict) and "low" in value and "high" in value


def ranges_of(entry: Mapping[str, Any]) -> dict[str, dict[str, int]]:
    """Return an entry's ranges by their fields' names. An entry for one size has none."""
    if "pieces" not in entry:
        return {}
    return {name: value for name, value in entry["problem"].items() if is_range(value)}


def sizes_in(described: Mapping[str, int]) -> range:
    """Return the sizes of a table's range: the multiples of its `multiple_of` from `low` to `high`."""
    step = described.get("multiple_of", 1)
    first = -(-described["low"] // step) * step
    return range(first, described["high"] + 1, step)


def nearest_size(sizes: range, size: int) -> int:
    """Return the first of `sizes` that is no less than `size`, or else the last."""
    rounded_up = -(-size // sizes.step) * sizes.step
    return min(max(rounded_up, sizes[0]), sizes[-1])


def _is_whole(value: Any) -> bool:
    """Say whether a value is a whole number, of Python's or numpy's, as 32 and 32.0 are and True is not."""
    return type(value) is int or (isinstance(value, numbers.Real) and not isinstance(value, bool) and value % 1 == 0)


def _obeys_its_rules(entry: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    """Say whether a user's config is legal for a problem. Without stored rules, nobody can tell."""
    names = {**entry.get("rule_values", {}), **values, **entry["config"]}
    try:
        return "rules" in entry and all(evaluate(rule, names) for rule in entry["rules"])
    except TableError:
        return False


def _read_limit(max_error: Any) -> float:
    try:
        return float(max_error)
    except (TypeError, ValueError):
        raise TableError(f"max_error: cannot read {max_error!r}; give a number such as 1e-4") from None


def _hashable(value: Any) -> Any:
    """Return a JSON value in a form that can be a dict's key."""
    if isinstance(value, (list, tuple)):
        is_flat = _SCALAR_TYPES.issuperset(map(type, value))
        return tuple(value) if is_flat else tuple(map(_hashable, value))
    return json.dumps(value, sort_keys=True) if isinstance(value, dict) else value


# ---- 3. Models ----

# A node's name belongs to a file with this content, at these input shapes, tuned with these options.
MODEL_IDENTITY = ("path", "digest", "shapes", "options")


class _NodeUse(NamedTuple):
    """One model's use of an entry, with the nodes that were fused into each of its own there."""

    entry: dict[str, Any]
    model: dict[str, Any]
    fused: dict[str, list[str]]


def file_digest(path: str | os.PathLike[str]) -> str:
    """Return the hash of a model's file, as a table holds it."""
    status = Path(path).stat()
    return _file_digest(Path(path).absolute(), status.st_mtime_ns, status.st_ctime_ns, status.st_size)


@functools.lru_cache(maxsize=16)
def _file_digest(path: Path, *version: int) -> str:
    """Hash a file. `version` is only part of the cache's key, so that a changed file is read again."""
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        for piece in iter(lambda: file.read(1 << 20), b""):
            hashed.update(piece)
    return hashed.hexdigest()[:32]


def _models_called(given: str | os.PathLike[str], models: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the models that a path or a stem stands for. A file that is there must have the content that was tuned."""
    path = Path(given)
    known = [model for model in models if model]
    at_path = [model for model in known if _ends_alike(PurePath(model["path"]), path)]

    if not path.is_file():
        exact = [model for model in at_path if PurePath(model["path"]) == path]
        by_stem = [model for model in known if PurePath(model["path"]).stem == str(given)]
        return exact or at_path or by_stem

    same_content = [model for model in known if model["digest"] == file_digest(path)]
    if at_path and not same_content:
        warnings.warn(f"{given} has changed since it was tuned; tune it again", TableWarning, stacklevel=3)
    return [model for model in same_content if model in at_path] or same_content


def _ends_alike(one: PurePath, other: PurePath) -> bool:
    """Say whether the shorter of two paths, without any "..", is the end of the longer."""
    count = min(len([part for part in path.parts if part != ".."]) for path in (one, other))
    return count > 0 and one.parts[-count:] == other.parts[-count:]


def _lengths_at(model: Mapping[str, Any], shape: Any) -> set[int] | None:
    """Return the length, if any, that a shape gives a model's range; or None, where no input can have that shape.

    A shape is sizes, "name=1x3x8x8", or a dict of sizes by name.
    """
    shapes = model.get("shapes", {})
    if isinstance(shape, str) and "=" in shape:
        shape = dict([shape.rsplit("=", 1)])
    if isinstance(shape, Mapping):
        by_input = [_lengths_of_input(shapes.get(name), _read_shape(sizes)) for name, sizes in shape.items()]
        lengths = {length for found in by_input for length in found or ()}
        return lengths if None not in by_input and len(lengths) <= 1 else None

    sizes = _read_shape(shape)
    fitting = [found for tuned in shapes.values() if (found := _lengths_of_input(tuned, sizes)) is not None]
    return max(fitting, key=len, default=None)


def _lengths_of_input(tuned: Any, sizes: list[int]) -> set[int] | None:
    """Return the one size that stands for the ranges in an input's shape, if it has any; None where they differ."""
    if not isinstance(tuned, list) or len(tuned) != len(sizes):
        return None
    pairs = list(zip(tuned, sizes, strict=True))
    if not all(size in sizes_in(own) if is_range(own) else size == own for own, size in pairs):
        return None
    lengths = {size for own, size in pairs if is_range(own)}
    return lengths if len(lengths) <= 1 else None


def _length_range(model: Mapping[str, Any]) -> range | None:
    """Return the lengths that a model was tuned over. All ranges in its shapes are this one."""
    sizes = itertools.chain.from_iterable(model.get("shapes", {}).values())
    return next((sizes_in(size) for size in sizes if is_range(size)), None)


def _sizes_of_node(entry: Mapping[str, Any], model: Mapping[str, Any], shape: Any) -> dict[str, int] | None:
    """Return a ranged node's sizes at a shape, where each grows by a whole number with each step of the length."""
    lengths = _length_range(model)
    given = None if shape is None else _lengths_at(model, shape)
    if not lengths or not given:
        return None

    steps = lengths.index(min(given))
    sizes = {}
    for name, described in ranges_of(entry).items():
        own = sizes_in(described)
        growth, rest = divmod(own[-1] - own[0], max(1, len(lengths) - 1))
        if rest:
            return None
        sizes[name] = own[0] + steps * growth
    return sizes


def _read_shape(shape: Any) -> list[int]:
    try:
        return list(map(spell_integer, _split_sizes(shape) if isinstance(shape, str) else shape))
    except (TypeError, ValueError):
        raise TableError(f'shape: cannot read {shape!r}; give (1, 3, 224, 224), or {{"x": "1x3x224x224"}}') from None


def shape_text(sizes: Iterable[Any]) -> str:
    """Write the shape of a model's input as `--shape` takes it, such as 1x1..512."""
    return "x".join(f"{size['low']}..{size['high']}" if is_range(size) else str(size) for size in sizes)


def _model_in_words(model: Mapping[str, Any]) -> str:
    shapes = [f"{name}={shape_text(sizes)}" for name, sizes in model.get("shapes", {}).items()]
    options = [f"--{name} {value}" for name, value in model.get("options", {}).items()]
    return " ".join([model.get("path", "a model that the table does not name"), *shapes, *options])


# ---- 4. Devices ----
#
# The C header repeats this section's logic, in tuner/formats/c_header/devices.h.jinja. Change both together.

# Mesa puts its versions into a device's name, as in "AMD Radeon RX 6800 (navi21, LLVM 15.0.6, DRM 3.49, 6.1.0)".
_MESA_VERSIONS = re.compile(r"\b(?:LLVM|DRM|ACO)\b[^,()]*(?:, (?:LLVM |DRM |\d+\.\d)[^,()]*)*")
# Names that each stand for several GPUs, which differ in their compute units.
_FAMILY_NAME = re.compile(r"gfx\w+(:\S+)?|Mali-[\w-]+( r\d+p\d+)?|Apple M\d+( \w+)?")


class Identity(NamedTuple):
    """What tells a device from others. `name` is the driver's, and `model` is ours. Unknown parts are empty."""

    platform: str
    name: str
    model: str
    driver: str = ""
    compute_units: int = 0


def identify(device: Any) -> Identity:
    """Return the identity of a pyopencl device, a `tuner.Device` or a name."""
    platform = getattr(device, "platform", "")
    name = str(getattr(device, "name", device)).strip()

    # Only pyopencl's has this attribute. The name of a `tuner.Device` is its model already.
    if not hasattr(device, "driver_version"):
        return Identity(
            platform=str(platform),
            name=getattr(device, "reported_name", "") or name,
            model=name,
            driver=getattr(device, "driver", ""),
            compute_units=getattr(device, "compute_units", 0),
        )

    try:
        board = (device.board_name_amd or "") if "cl_amd_device_attribute_query" in device.extensions else ""
    except Exception:  # A driver may list the extension and refuse the query, with an error of pyopencl's.
        board = ""
    versions = getattr(platform, "version", ""), getattr(device, "version", "")
    units = getattr(device, "max_compute_units", 0)
    return identity_of(str(getattr(platform, "name", platform)), name, device.driver_version, units, versions, board)


def identity_of(platform: str, name: str, driver: str, units: int, versions: Iterable[str], board: str) -> Identity:
    """Work out an identity from what a driver reports. `versions` are the platform's and then the device's."""
    platform = platform.strip()
    platform_version, device_version = [*versions, "", ""][:2]
    model = _model_of(name, device_version, units, board.strip())

    driver = driver.strip()
    if release := _driver_release(platform, platform_version, name, device_version):
        driver = f"{driver} ({release})"
    return Identity(platform, name, model, driver, units)


def _model_of(name: str, device_version: str, units: int, board: str) -> str:
    """Return a device's name, with what tells it from the other GPUs that report the same one."""
    if "Adreno" in name and not re.search(r"\d", name):
        return f"{name} {adreno_model(device_version)}".strip()
    if board:
        return f"{name} ({board}, {units} units)"
    if _FAMILY_NAME.fullmatch(name):
        return f"{name} ({units} units)"
    return without_versions(name)


def _driver_release(platform: str, platform_version: str, name: str, device_version: str) -> str:
    """Return the release of a Mesa, Mali or Apple driver, whose own version can stay the same over an update."""
    found = _MESA_VERSIONS.search(name)
    if not found and "Mali" in name:
        found = re.search(r"[rg]\d+p\d+\S*", device_version)  # Such as "r38p1".
    if not found and platform == "Apple":
        found = re.search(r"(?<=\()[^()]+(?=\))", platform_version)  # The date in its brackets.
    return found[0] if found else ""


def adreno_model(version: str) -> str:
    """Return "740" for a device version such as "OpenCL 3.0 Adreno(TM) 740", or else ""."""
    found = re.search(r"Adreno(?: ?\(TM\))? (\S+)", version)
    return found[1] if found else ""


def is_same_driver(one: str, other: str) -> bool:
    """Say whether two drivers are the same, as far as the shorter one, which may lack its release, can tell."""
    return one == other or one.startswith(f"{other} (") or other.startswith(f"{one} (")


def without_versions(name: str) -> str:
    """Return a name without Mesa's versions, and without the commas and brackets that they leave behind."""
    if not _MESA_VERSIONS.search(name):
        return name
    return re.sub(r"(?<=\(), |, (?=[,)])| \(\)", "", _MESA_VERSIONS.sub("", name))


def _names_to_compare(about: Mapping[str, Any], identity: Identity) -> list[tuple[str, str]]:
    """Return the pairs of a table's name and a device's, one of which must match. Known models decide."""
    models = str(about.get("model")), identity.model
    names = without_versions(str(about.get("name", identity.name))), without_versions(identity.name)
    if "model" in about:
        return [models] if identity.platform else [models, names]

    # The table has a name but no model. Where GPUs share that name, other compute units mean another model.
    is_shared = identity.model != without_versions(identity.name)
    if is_shared and about.get("compute_units") not in (None, identity.compute_units):
        return []
    return [names]


def _bare_name(name: str) -> str:
    """Return a name's letters and digits in lower case, without "(R)" and "(TM)"."""
    return "".join(filter(str.isalnum, re.sub(r"\((r|tm)\)", "", name.lower())))


# ---- 5. Spellings ----

DTYPE_SPELLINGS = {
    **dict.fromkeys(("fp32", "f32", "float", "single"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    **dict.fromkeys(("u8", "uchar"), "uint8"),
    **dict.fromkeys(("i8", "s8", "char"), "int8"),
}


def spell_word(value: object) -> str:
    """Return the standard spelling of a word: `NHWC` is nhwc, and `fp32` or numpy's type is float32."""
    word = str(getattr(value, "__name__", value)).strip().lower()
    return DTYPE_SPELLINGS.get(word, word)


def _split_sizes(text: str) -> list[str]:
    return re.split(r"\s*[x×,]\s*|\s+", text.lower().strip("[]() "))


def spell_sizes(value: Any, length: int) -> tuple[int, ...]:
    """Read `length` whole numbers from one number, a list, or text such as "3x3". A pair of pads stands for four."""
    if type(value) is int:
        return (value,) * length
    if isinstance(value, str):
        value = _split_sizes(value)
    parts = [spell_integer(part) for part in value] if hasattr(value, "__len__") else [spell_integer(value)]

    is_pair_of_pads = len(parts) == 2 and length == 4
    if len(parts) not in (1, length) and not is_pair_of_pads:
        raise ValueError(f"{len(parts)} numbers where {length} are needed")
    return tuple(parts * (length // len(parts)))


def spell_integer(value: Any) -> int:
    """Read a whole number from 32, 32.0 or "32". Raises ValueError for anything else, true and false included."""
    if type(value) is int:
        return value
    try:
        if not isinstance(value, bool) and (isinstance(value, str) or int(value) == value):
            return int(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{value!r} is not a whole number")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Suggest the nearest valid name, or list all of them where none is near."""
    by_lower = {choice.lower(): choice for choice in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if near:
        return f"did you mean {by_lower[near[0]]!r}?"
    return f"choose from {', '.join(by_lower.values())}" if by_lower else "there are none here"


# ---- 6. Activations ----
#
# Equal functions must give equal problems, so an activation is parsed into a tree, put in one order, and written again:
#
#     "max(0, x)"    ->  ("max", "x", 0.0)  ->  ("relu", "x")  ->  "relu"
#     "x * (1 + 1)"  ->  ("*", 2.0, "x")                       ->  "2 * x"
#
# A tree is "x", a float, or a tuple of an operator's or a function's name and its operands' trees.

ACTIVATIONS = {
    "relu": "max(x, 0)",
    "relu6": "clip(x, 0, 6)",
    "sigmoid": "1 / (1 + exp(-x))",
    "silu": "x * sigmoid(x)",
    "hard_swish": "x * clip(x / 6 + 0.5, 0, 1)",
    "gelu": "0.5 * x * (1 + erf(x * 0.70710678))",
    "gelu_tanh": "0.5 * x * (1 + tanh(0.79788456 * (x + 0.044715 * x * x * x)))",
}
MAX_ACTIVATION_CHARACTERS = 400

# The functions that an activation may call, and how many arguments each takes.
_ARITIES = {**dict.fromkeys((*ACTIVATIONS, "none", "abs", "exp", "erf", "tanh"), 1), "max": 2, "min": 2, "clip": 3}
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "negation": 3, "**": 4}
# How many levels down a tree the argument of a named activation is sought.
_ARGUMENT_DEPTH = 4
# A decimal of this size or more rounds to float32's infinity.
_FLOAT32_OVERFLOW = 3.40282356e38


def spell_activation(value: Any) -> str:
    """Return the one spelling of an activation: its name, where it has one. Raises TableError."""
    tree = parse_activation("none" if value is None else value)
    if tree == "x":
        return "none"

    is_call_of_x = isinstance(tree, tuple) and tree[1:] == ("x",)
    if is_call_of_x and tree[0] in (*ACTIVATIONS, "tanh"):
        return str(tree[0])

    text = _tree_text(tree)
    if len(text) > MAX_ACTIVATION_CHARACTERS:
        raise TableError(f"activation: written out, it is past the limit of {MAX_ACTIVATION_CHARACTERS} characters")
    return text


def parse_activation(text: Any, finds_names: bool = True) -> Any:
    """Return an activation's tree. With `finds_names`, a part that spells out a named one becomes a call of it."""
    if not isinstance(text, str) or len(text) > MAX_ACTIVATION_CHARACTERS:
        raise TableError(
            f"activation: give a name or an expression in x of up to {MAX_ACTIVATION_CHARACTERS} characters"
        )
    plain = text.lower().replace("−", "-").replace("×", "*").replace("·", "*")
    return _parse_activation(" ".join(plain.split()), finds_names)


@functools.lru_cache(maxsize=1024)
def _parse_activation(text: str, finds_names: bool) -> Any:
    try:
        if "#" in text:
            raise ValueError("it cannot have a comment")
        expression = f"{text}(x)" if _ARITIES.get(text) == 1 else text
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python's parser warns of some text that is refused here anyway.
            tree = _read_tree(ast.parse(expression, mode="eval").body, finds_names)
        if isinstance(tree, float):
            raise ValueError("it does not use x")
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError) as error:
        cause = error.args[0] if type(error) is ValueError else "it is no expression, or a number in it is out of range"
        raise TableError(f"activation: cannot use {text!r}: {cause}") from None
    return tree


def _read_tree(node: ast.expr, finds_names: bool) -> Any:
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        return _float32(node.value)
    if isinstance(node, ast.Name) and node.id == "x":
        return "x"

    name, operands = _operator_and_operands(node)
    tree = _normalized(name, [_read_tree(operand, finds_names) for operand in operands])
    return _as_named_activation(tree) if finds_names else tree


def _operator_and_operands(node: ast.expr) -> tuple[str, list[ast.expr]]:
    """Take a node of Python's syntax apart. Raises ValueError for what an activation may not have."""
    match node:
        case ast.UnaryOp(op=ast.USub()):
            return "-", [node.operand]
        case ast.UnaryOp(op=ast.UAdd()):
            return "none", [node.operand]
        case ast.BinOp() if type(node.op) in _OPERATORS:
            return _OPERATORS[type(node.op)], [node.left, node.right]
        case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=2 | 3 | 4)):
            return "**", [node.left, node.right]
        case ast.Call(func=ast.Name(id=name)) if name in _ARITIES:
            if len(node.args) != _ARITIES[name] or node.keywords:
                raise ValueError(f"{name} takes {_ARITIES[name]} {'value' if _ARITIES[name] == 1 else 'values'}")
            return name, node.args
        case ast.Call(func=ast.Name(id=name)) | ast.Name(id=name):
            raise ValueError(f"unknown name {name!r}; {did_you_mean(name, ['x', *_ARITIES])}")
    raise ValueError("it may have numbers, x, + - * /, ** 2 to 4, and functions such as max and exp")


def _normalized(name: str, operands: list[Any]) -> Any:
    """Make a tree, with constant arithmetic done, and with operands in one order where their order is free."""
    if name == "none":
        return operands[0]
    if name == "/" and operands[1] == 0:
        raise ValueError("it divides by zero")

    if name in _OPERATORS.values() and all(isinstance(each, float) for each in operands):
        left, right = operands if len(operands) == 2 else (0.0, operands[0])  # A negation is 0 - right.
        calculate = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}[name]
        return _float32(calculate(left, right))

    # A number leads a product and follows elsewhere: 2 * x, but x + 1 and max(x, 0).
    if name == "*":
        operands.sort(key=lambda each: (not isinstance(each, float), each != "x", repr(each)))
    elif name in ("+", "max", "min"):
        operands.sort(key=lambda each: (isinstance(each, float), each != "x", repr(each)))
    return name, *operands


def _as_named_activation(tree: Any) -> Any:
    """Return a tree as a call of a named activation, where it is that one's definition."""
    for argument in _subtrees(tree, _ARGUMENT_DEPTH):
        for name, text in ACTIVATIONS.items():
            definition = _parse_activation(text, False)
            if definition[0] == tree[0] and _substitute(definition, argument) == tree:
                return name, argument
    return tree


def _subtrees(tree: Any, depth: int) -> Iterator[Any]:
    """Yield the operands that are no numbers, and theirs, down to a depth."""
    if not isinstance(tree, tuple) or depth == 0:
        return
    for operand in tree[1:]:
        if not isinstance(operand, float):
            yield operand
            yield from _subtrees(operand, depth - 1)


def _substitute(tree: Any, argument: Any) -> Any:
    """Return a tree with `argument` in place of each x."""
    if isinstance(tree, tuple):
        return _normalized(tree[0], [_substitute(each, argument) for each in tree[1:]])
    return argument if tree == "x" else tree


def _float32(number: Any) -> float:
    """Return the shortest decimal that is the same float32."""
    bits = struct.pack("f", number + 0.0)  # Adding zero makes 0.0 of -0.0.
    (rounded,) = struct.unpack("f", bits)
    if not math.isfinite(rounded):
        raise OverflowError

    # Nine digits tell all float32 values apart.
    decimals = (float(f"{rounded:.{digits}g}") for digits in range(1, 10))
    return next(each for each in decimals if abs(each) < _FLOAT32_OVERFLOW and struct.pack("f", each) == bits)


def _tree_text(tree: Any, least_precedence: int = 0) -> str:
    """Write a tree out, in brackets where its operator binds less tightly than `least_precedence`."""
    if not isinstance(tree, tuple):
        text = str(tree).removesuffix(".0")
        is_base_of_power = least_precedence > _PRECEDENCE["**"]
        return f"({text})" if is_base_of_power and text[0] == "-" else text

    name, *operands = tree
    if name in _ARITIES:
        return f"{name}({', '.join(map(_tree_text, operands))})"

    if len(operands) == 1:
        precedence = _PRECEDENCE["negation"]
        text = name + _tree_text(operands[0], precedence + 1)
    else:
        precedence = _PRECEDENCE[name]
        left = _tree_text(operands[0], precedence + 1 if name == "**" else precedence)
        right = _tree_text(operands[1], precedence + 1)
        text = f"{left} {name} {right}"
    return f"({text})" if precedence < least_precedence else text


# ---- 7. Expressions ----
#
# Tables are passed around, so their rules and traits are interpreted, and never run as code.

# Bounds on an operand and on an expression, so that no table can make a lookup hang or run out of memory.
_MOST_BITS = 256
_MOST_CHARACTERS = 10_000

_ARITHMETIC: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_UNARY: dict[type, Any] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Invert: operator.inv,
}
_COMPARISONS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
_FUNCTIONS: dict[str, Any] = {
    "ceil_div": lambda a, b: -_calculate(ast.FloorDiv, -a, b),
    "round_up": lambda a, b: -_calculate(ast.FloorDiv, -a, b) * b,
    "pow": lambda a, b: _calculate(ast.Pow, a, b),
    "round": lambda value: round(value),
    **{function.__name__: function for function in (min, max, abs, len, int, float)},
    **{name: getattr(math, name) for name in ("ceil", "floor", "log2", "sqrt", "gcd")},
}


def evaluate(expression: str, names: Mapping[str, Any]) -> Any:
    """Return an expression's value. Raises TableError where it has none, or has more than arithmetic and logic."""
    try:
        return _value(_parsed(expression), names)
    except (SyntaxError, ArithmeticError, LookupError, TypeError, ValueError, RecursionError, MemoryError) as error:
        raise TableError(f"{expression!r:.200} cannot be evaluated for these fields: {error!r}") from None


@functools.lru_cache(maxsize=4096)
def _parsed(expression: str) -> ast.expr:
    if len(expression) > _MOST_CHARACTERS:
        raise ValueError("it is too long")
    return ast.parse(expression, mode="eval").body


def _value(node: ast.expr, names: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return names[node.id]
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.BinOp):
        return _calculate(type(node.op), _value(node.left, names), _value(node.right, names))
    if isinstance(node, ast.UnaryOp):
        return _UNARY[type(node.op)](_value(node.operand, names))
    if isinstance(node, ast.Compare):
        values = [_value(each, names) for each in (node.left, *node.comparators)]
        return all(_COMPARISONS[type(op)](*values[place : place + 2]) for place, op in enumerate(node.ops))
    if isinstance(node, ast.BoolOp):
        stops_at = isinstance(node.op, ast.Or)  # `or` stops at a true operand, and `and` at a false one.
        for operand in node.values:
            value = _value(operand, names)
            if bool(value) == stops_at:
                break
        return value
    if isinstance(node, ast.IfExp):
        return _value(node.body if _value(node.test, names) else node.orelse, names)
    if isinstance(node, (ast.List, ast.Tuple)):
        return tuple(_value(item, names) for item in node.elts)
    if isinstance(node, ast.Subscript):
        return _value(node.value, names)[_value(node.slice, names)]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and not node.keywords:
        return _FUNCTIONS[node.func.id](*(_value(argument, names) for argument in node.args))
    raise ValueError(f"{type(node).__name__} is not supported")


def _calculate(kind: type, left: Any, right: Any) -> Any:
    if not all(isinstance(each, (int, float)) and abs(each) < 2**_MOST_BITS for each in (left, right)):
        raise TypeError("arithmetic needs numbers of a bounded size")
    if kind in (ast.Pow, ast.LShift) and right > _MOST_BITS:
        raise OverflowError("the exponent is too large")
    return _ARITHMETIC[kind](left, right)


# ---- 8. Migration ----
#
# A table of version 1 or 2 has no "operations", and in every version the entry of a user's kernel has "defaults" in
# place of a description. Their traits follow from their fields' names, which only this section knows. It states facts
# about those formats, so a new operation needs no change here.

# The defaults of the built-in operations' fields, in versions 1 and 2.
_VERSION_2_DEFAULTS = {
    **dict.fromkeys(("batch", "stride", "dilation", "groups"), 1),
    **dict.fromkeys(("pad", "output_pad", "out_pitch", "out_offset"), 0),
    **dict.fromkeys(("bias", "transpose_b", "shared_b", "residual", "dynamic_m", "float_bias"), False),
    **{"layout": "nhwc", "dtype": "float32", "weight_dtype": "int8", "activation": "none", "math": "float32"},
}


def _traits_by_name(values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the traits that follow from the names and values of a problem's fields."""
    fields: dict[str, dict[str, Any]] = {name: {} for name in values if name not in ("op", "max_error")}
    for name, traits in fields.items():
        if name in ("filter", "tile", "stride", "pad", "dilation", "output_pad"):
            traits["spelling"] = "sizes"
        elif name in ("dtype", "weight_dtype", "out_dtype", "layout", "math"):
            traits["spelling"] = "word"
        elif (type(values[name]) is int or is_range(values[name])) and name != "groups":
            traits["size"] = True
    if "dtype" in fields:
        fields["dtype"]["limits"] = DEFAULT_MAX_ERROR
    return fields


def description_of(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the description of an entry that stands alone, as one from a store or from `Table.standalone` does."""
    own = entry.get("operation")
    return own if isinstance(own, Mapping) else infer_description(entry)


def infer_description(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return the description of an entry that has none. It is a built-in operation's unless it has `defaults`."""
    if "defaults" in entry:
        return {"fields": _traits_by_name(entry["problem"])}

    omitted = _fields_omitted_at_default(entry)
    values = {**entry["problem"], **{name: _VERSION_2_DEFAULTS[name] for name in omitted}}
    fields = _traits_by_name(values)

    for name in fields.keys() & _VERSION_2_DEFAULTS.keys():
        default = _VERSION_2_DEFAULTS[name]
        fields[name]["default"] = [default] * len(values[name]) if isinstance(values[name], list) else default
    if "weight_dtype" in fields:  # An 8-bit layer, whose dtype brings no accuracy limit.
        fields["dtype"] = {"spelling": "word", "default": "int8"}
    for name in fields.keys() & {"out_pitch", "out_offset"}:  # Whole numbers, and yet no sizes.
        fields[name] = {"default": 0, "dispensable": 1}

    further_traits: dict[str, dict[str, Any]] = {
        "tile": {"canonical": "[1 if filter[0] == 1 else tile[0], 1 if filter[1] == 1 else tile[1]]"},
        "shared_b": {"canonical": "shared_b and batch > 1"},
        "math": {"order": ["float32", "split", "tf32", "float16"], "limits": {"tf32": 1e-2}},
        "activation": {"spelling": "activation", "dispensable": 1},
        "residual": {"dispensable": 1},
        "dynamic_m": {"set_by_range": "m"},
        "out_dtype": {"default_from": "dtype"},
    }
    if omitted:  # A whole layer, and not one of Winograd's transforms.
        further_traits["bias"] = {"dispensable": 2}
    if "stride" in fields:  # Depthwise layers are near each other, whatever their number of groups.
        multiplies = "out_channels != groups" if "out_channels" in fields else "False"
        family = f"['depthwise', {multiplies}] if groups > 1 and groups == channels else groups"
        further_traits["groups"] = {"family": family}

    described = {name: traits | further_traits.get(name, {}) for name, traits in fields.items()}
    return {"built_in": True, "fields": described}


def _fields_omitted_at_default(entry: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the fields that an entry of a built-in layer leaves out where they are at their defaults."""
    problem = entry["problem"]
    if "defaults" in entry or "bias" not in problem or "tile" in problem:
        return ()
    epilogue = ("activation",) if "weight_dtype" in problem else ("residual", "activation", "math")
    omitted = *epilogue, "out_pitch", "out_offset"
    if "m" not in problem:
        return omitted
    return (*omitted, "dynamic_m", "float_bias") if "weight_dtype" in problem else (*omitted, "dynamic_m")


# ---- 9. Validation ----

_WINNER_TYPES: dict[str, Any] = {"kernel": str, "config": dict, "median_ns": (int, float)}
_ENTRY_TYPES = {"problem": dict, **_WINNER_TYPES}
_RANGED_ENTRY_TYPES = {"problem": dict, "pieces": list}
_PIECE_TYPES = {"bounds": dict, "sizes": dict, **_WINNER_TYPES}
# The largest size of a range. Their count must fit a signed 64-bit integer.
_MOST_SIZE = 2**62
_OPTIONAL_ENTRY_TYPES = {
    **dict.fromkeys(("cache", "objective", "operation", "arguments"), str),
    **dict.fromkeys(("defaults", "fused", "rule_values", "loss_by_count"), dict),
    **dict.fromkeys(("rules", "names", "nodes", "timings", "checked", "partly_served", "legal_where"), list),
}
_TRAIT_TYPES = {
    **dict.fromkeys(("default_from", "spelling", "canonical", "family", "set_by_range"), str),
    "order": list,
    "dispensable": int,
    "limits": dict,
}


def _damaged(cause: str) -> TableError:
    return TableError(f"damaged table ({cause}); restore it, or move it away and `tuner run` remakes it")


def _check_document(document: Any) -> None:
    if not isinstance(document, Mapping) or document.get("format") != FORMAT:
        raise TableError(f'not a table ("format" is not "{FORMAT}"); give a file from results/tables')

    version = document.get("version")
    if type(version) is not int or version < 1:
        raise _damaged(f'"version" is {version!r}')
    if version > VERSION:
        raise TableError(f'"version" is {version}, and this release reads up to {VERSION}; upgrade opencl-tuner')

    for key, kind in (("device", dict), ("entries", list)):
        if not isinstance(document.get(key), kind):
            raise _damaged(f'"{key}" is missing or of the wrong type')
    models = document.get("models", [])
    operations = document.get("operations", {})
    if not isinstance(operations, dict) or not isinstance(models, list):
        raise _damaged('"operations" or "models" is of the wrong type')

    for name, description in operations.items():
        fields = description.get("fields") if isinstance(description, dict) else None
        if not isinstance(fields, dict) or not all(map(_are_traits, fields.values())):
            raise _damaged(f"the description of {name!r} has no fields, or a trait of the wrong type")
    for model in models:
        if not isinstance(model, dict) or [type(model.get(key)) for key in MODEL_IDENTITY] != [str, str, dict, dict]:
            raise _damaged(f"a model lacks one of {', '.join(MODEL_IDENTITY)}")
        for name, sizes in model["shapes"].items():
            if not isinstance(sizes, list):
                raise _damaged(f"the shape of the input {name!r} is no list")
            for described in filter(is_range, sizes):
                _check_range(described, f"the input {name!r}")
    for number, entry in enumerate(document["entries"], 1):
        _check_entry(entry, number, len(models))


def _are_traits(traits: Any) -> bool:
    return (
        isinstance(traits, dict)
        and all(isinstance(traits[name], kind) for name, kind in _TRAIT_TYPES.items() if name in traits)
        and all(isinstance(limit, int | float) for limit in traits.get("limits", {}).values())
        and ("dispensable" not in traits or "default" in traits)
    )


def _check_entry(entry: Any, number: int, model_count: int) -> None:
    is_ranged = isinstance(entry, dict) and "pieces" in entry
    _check_keys(entry, _RANGED_ENTRY_TYPES if is_ranged else _ENTRY_TYPES, f"entry {number}")

    problem = entry["problem"]
    if not isinstance(problem.get("op"), str) or not isinstance(problem.get("max_error", 0), int | float):
        raise _damaged(f'"problem" of entry {number} has no "op", or a bad "max_error"')
    if is_ranged:
        _check_ranged_entry(entry, f"entry {number}")

    for use in entry.get("names", []):
        kinds = [type(use.get(key)) for key in ("model", "nodes", "fused")] if isinstance(use, dict) else []
        if kinds != [int, list, dict] or not 0 <= use["model"] < model_count:
            raise _damaged(f'"names" of entry {number} lacks its "model", "nodes" or "fused"')

    for use in (entry, *entry.get("names", [])):
        if not all(isinstance(node, str) for node in use.get("nodes", [])):
            raise _damaged(f"a node's name in entry {number} is no text")


def _check_keys(record: Any, required: Mapping[str, Any], where: str) -> None:
    """Check that an entry or a piece has the required keys, and that those and its optional ones have their types."""
    for key, kind in required.items():
        if not isinstance(record, dict) or not isinstance(record.get(key), kind):
            raise _damaged(f'"{key}" of {where} is missing or of the wrong type')
    for key in record.keys() & _OPTIONAL_ENTRY_TYPES.keys():
        if not isinstance(record[key], _OPTIONAL_ENTRY_TYPES[key]):
            raise _damaged(f'"{key}" of {where} is of the wrong type')


def _check_ranged_entry(entry: dict[str, Any], where: str) -> None:
    ranges = ranges_of(entry)
    if not ranges or not entry["pieces"] or "config" in entry:
        raise _damaged(f'{where} has "pieces", so it needs a range, at least one piece, and no "config" of its own')
    for name, described in ranges.items():
        _check_range(described, f"{name} in {where}")

    for number, piece in enumerate(entry["pieces"], 1):
        _check_piece(piece, ranges, f"piece {number} of {where}")
    for (first, one), (second, other) in itertools.combinations(enumerate(entry["pieces"], 1), 2):
        pairs = [(one["bounds"][name], other["bounds"][name]) for name in ranges]
        if all(ours[0] <= theirs[1] and theirs[0] <= ours[1] for ours, theirs in pairs):
            raise _damaged(f"pieces {first} and {second} of {where} overlap")

    for bounds in entry.get("partly_served", []):
        _check_bounds(bounds, ranges, f'"partly_served" of {where}')

    config_count = len({(piece["kernel"], _hashable(piece["config"])) for piece in entry["pieces"]})
    if not all(_is_timing(timing, ranges, config_count) for timing in entry.get("timings", [])):
        raise _damaged(f'one of the "timings" of {where} lacks its "sizes", its "best_ns" or a time for each config')
    losses = entry.get("loss_by_count", {})
    if not all(str(count).isdecimal() and isinstance(loss, int | float) for count, loss in losses.items()):
        raise _damaged(f'"loss_by_count" of {where} needs a number for each count of configs')


def _check_range(described: Mapping[str, Any], what: str) -> None:
    parts = described["low"], described["high"], described.get("multiple_of", 1)
    if not all(type(part) is int and 1 <= part <= _MOST_SIZE for part in parts):
        raise _damaged(f'the range of {what} needs whole numbers from 1 as "low", "high" and "multiple_of"')
    if not sizes_in(described):
        raise _damaged(f"the range of {what} has no sizes")


def _check_piece(piece: Any, ranges: Mapping[str, Mapping[str, int]], where: str) -> None:
    _check_keys(piece, _PIECE_TYPES, where)
    _check_bounds(piece["bounds"], ranges, f'"bounds" of {where}')
    for sizes in (piece["sizes"], *piece.get("checked", [])):
        if not _are_sizes(sizes, ranges):
            raise _damaged(f'"sizes" or "checked" of {where} needs a whole number for {" and ".join(ranges)}')


def _check_bounds(bounds: Any, ranges: Mapping[str, Mapping[str, int]], what: str) -> None:
    if not isinstance(bounds, dict) or bounds.keys() != ranges.keys():
        raise _damaged(f"{what} must name {' and '.join(ranges)}")
    for name, ends in bounds.items():
        is_pair = isinstance(ends, list) and [type(each) for each in ends] == [int, int]
        is_part = is_pair and ranges[name]["low"] <= ends[0] and ends[1] <= ranges[name]["high"]
        if not is_part or not sizes_in({**ranges[name], "low": ends[0], "high": ends[1]}):
            raise _damaged(f"{what} has {ends!r:.60} for {name}, which is no part of its range")


def _are_sizes(sizes: Any, ranges: Mapping[str, Any]) -> bool:
    is_complete = isinstance(sizes, dict) and sizes.keys() == ranges.keys()
    return is_complete and all(type(size) is int for size in sizes.values())


def _is_timing(timing: Any, ranges: Mapping[str, Any], config_count: int) -> bool:
    if not isinstance(timing, dict) or not _are_sizes(timing.get("sizes"), ranges):
        return False
    times = timing.get("times_ns")
    if not isinstance(times, list) or len(times) != config_count:
        return False
    return all(isinstance(each, int | float | None) for each in [timing.get("best_ns", "missing"), *times])

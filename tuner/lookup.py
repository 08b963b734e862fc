"""Read a table of tuned configs. This file needs only Python's standard library, and may be copied alone.

match = Table.load("gpu.json").lookup("col2im", height=56, width=56, channels=256, groups=4)
if match:
    print(match.kernel, match.config, match.how)
"""

from __future__ import annotations

import difflib
import functools
import itertools
import json
import math
import os
import re
import warnings
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

__all__ = ["Match", "Table", "TableError", "TableWarning", "find_table"]

FORMAT = "tuner-table"
VERSION = 1
MAX_TABLE_BYTES = 256 << 20
DEFAULT_MAX_ERROR = {"float16": 2e-2, "float32": 1e-3, "float64": 1e-9}

# The built-in operations' defaults. An entry of any other operation carries its own.
BUILT_IN_DEFAULTS = {
    **dict.fromkeys(("batch", "stride", "dilation", "groups"), 1),
    **dict.fromkeys(("pad", "output_pad"), 0),
    **dict.fromkeys(("bias", "transpose_b", "shared_b"), False),
    "layout": "nhwc",
    "dtype": "float32",
}
DTYPE_SPELLINGS = {
    **dict.fromkeys(("fp32", "f32", "float", "single"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    **dict.fromkeys(("u8", "uchar"), "uint8"),
}
_SIZE_FIELDS = ("filter", "tile", "stride", "pad", "dilation", "output_pad")
_PLAIN = frozenset((int, float, str, bool))
_CONVOLUTIONS = ("conv2d", "conv_transpose2d", "im2col")
_ENTRY_TYPES: dict[str, Any] = {"problem": dict, "kernel": str, "config": dict, "median_ns": (int, float)}


class TableError(ValueError):
    """This is a table that cannot be read, or a question that it cannot be asked."""


class TableWarning(UserWarning):
    """This is a table that can be used, but was not measured under today's conditions."""


class Match(NamedTuple):
    """This is a table's answer. `entry` is the whole record, and `how` is "exact" or "nearest"."""

    kernel: str
    config: dict[str, Any]
    entry: dict[str, Any]
    how: str


class Table:
    """This is one device's confirmed winners."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        _check_document(document)
        self.device: dict[str, Any] = document["device"]
        self.entries: list[dict[str, Any]] = document["entries"]
        self._forms: dict[str, dict[tuple[str, ...], _Form]] = {}
        for entry in self.entries:
            problem = entry["problem"]
            names = tuple(sorted(problem.keys() - {"op", "max_error"}))
            forms = self._forms.setdefault(problem["op"], {})
            if names not in forms:
                forms[names] = _Form(names, entry)
            forms[names].add(entry)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Table:
        """Read a table file. Raises TableError where it is missing, damaged or of a newer version."""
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
        """Return the entry for a problem; or else the one nearest in size whose other fields are the same; or else
        None.

        Fields are spelled as in a campaign, and have the same defaults. `cache="warm"` or `"cold"` insists on a cache
        mode; otherwise a warm entry is preferred. An entry tuned under a `max_error` answers every question whose own
        limit is no tighter. A nearest entry's config was never checked on this problem, and may be illegal for it.
        """
        return self._match(op, fields, ("exact", "nearest"))

    def exact(self, op: str, /, **fields: Any) -> Match | None:
        """Do as `lookup` does, but never return another problem's entry."""
        return self._match(op, fields, ("exact",))

    def outdated(self, *, driver: str | None = None, source_hashes: Container[str] | None = None) -> list[str]:
        """Return a line for each way in which entries differ from the driver, and from the sources, that are in use."""
        lines, total = [], len(self.entries)
        drivers = [str(entry.get("driver", self.device.get("driver"))) for entry in self.entries]
        if driver is not None and (others := [each for each in drivers if each != driver.strip()]):
            named = ", ".join(sorted(set(others)))
            lines.append(f"{len(others)} of {total} entries were timed on driver {named}, and this is {driver.strip()}")
        if source_hashes is not None and (
            stale := sum(entry.get("source_hash") not in source_hashes for entry in self.entries)
        ):
            lines.append(f"{stale} of {total} entries were tuned with another source")
        return lines

    def other_device(self, device: Any) -> list[str]:
        """Return a line for each way in which a pyopencl device, a `tuner.Device` or a name is not this table's."""
        about, (name, platform) = self.device, _names(device)
        units = getattr(device, "max_compute_units", getattr(device, "compute_units", None))
        lines = []
        if about.get("name", name) != name or (platform and about.get("platform", platform) != platform):
            lines.append(f"is for {about.get('name')} ({about.get('platform')})")
        if units and about.get("compute_units") not in (None, units):
            lines.append(f"was tuned on {about['compute_units']} compute units, and this device has {units}")
        return lines

    def _match(self, op: str, fields: dict[str, Any], ways: tuple[str, ...]) -> Match | None:
        cache, max_error = fields.pop("cache", None), fields.pop("max_error", None)
        forms = self._forms.get(op, {}).values()
        fitting = [form for form in forms if form.required <= fields.keys() <= form.example.keys()]
        if forms and not fitting:
            raise TableError(f"{op}: {next(iter(forms)).complaint(fields)}")
        for how in ways:
            for form in fitting:
                values = form.values(fields)
                near = [(0.0, entry) for entry in form.exact(values)] if how == "exact" else form.nearest(values)
                entry = _choose(near, cache, max_error)
                if entry is not None:
                    return Match(entry["kernel"], dict(entry["config"]), entry, how)
        return None


def find_table(
    folder: str | os.PathLike[str], device: Any, *, source_hashes: Container[str] | None = None
) -> Table | None:
    """Return the table in a folder for a device, or None. `device` is a pyopencl device, a `tuner.Device`, or a name.

    A change of driver, platform, compute units, source or the name's spelling is a TableWarning.
    """
    name, platform = _names(device)
    if not Path(folder).is_dir():
        raise TableError(f"{folder}: there is no such folder; give one like results/tables")
    found = []
    for path in sorted(Path(folder).glob("*.json")):
        try:
            table = Table.load(path)
        except TableError as error:
            warnings.warn(f"passed over {error}", TableWarning, stacklevel=2)
            continue
        about = table.device
        if _bare_name(str(about.get("name"))) == _bare_name(name):
            changed = bool(platform) and about.get("platform") != platform, about.get("name") != name
            found.append((changed, str(path), table))
    if not found:
        return None
    _, file, table = min(found, key=lambda each: each[:2])
    driver = getattr(device, "driver_version", getattr(device, "driver", None))
    lines = [f"it {line}" for line in table.other_device(device)]
    for line in [*lines, *table.outdated(driver=driver, source_hashes=source_hashes)]:
        warnings.warn(f"{file}: {line}; `tuner verify` checks and times it again", TableWarning, stacklevel=2)
    return table


class _Form:
    """It holds the entries of one operation that have the same field names, indexed by their values."""

    def __init__(self, names: tuple[str, ...], entry: dict[str, Any]) -> None:
        self.example = {name: entry["problem"][name] for name in names}
        self._hashable_example = {name: _hashable(value) for name, value in self.example.items()}
        defaults = entry.get("defaults", BUILT_IN_DEFAULTS)
        self.defaults = {name: self._spell(name, defaults[name]) for name in names if name in defaults}
        self.required = self.example.keys() - self.defaults.keys()
        self._op: str = entry["problem"]["op"]
        self._sizes = [n for n in names if type(self.example[n]) is int and n not in (*_SIZE_FIELDS, "groups")]
        self._others = [name for name in names if name not in self._sizes]
        self._index: dict[tuple[Any, ...], list[dict[str, Any]]] = {}

    def add(self, entry: dict[str, Any]) -> None:
        for name, value in entry.get("defaults", {}).items():
            # Where entries disagree on a default, any choice would be a guess.
            if name in self.defaults and self._spell(name, value) != self.defaults[name]:
                del self.defaults[name]
                self.required.add(name)
        values = map(entry["problem"].__getitem__, self.example)
        self._index.setdefault(tuple([v if type(v) in _PLAIN else _hashable(v) for v in values]), []).append(entry)

    @functools.cached_property
    def _families(self) -> dict[Any, dict[Any, tuple[list[dict[str, Any]], list[tuple[float, ...]]]]]:
        """Group entries and their log sizes by the fields that are no sizes, then by cache mode and limit."""
        families: dict[Any, Any] = {}
        for key, entries in self._index.items():
            values = dict(zip(self.example, key, strict=True))
            if place := self._place(values):
                family = families.setdefault(self._family(values), {})
                for entry in entries:
                    conditions = str(entry.get("cache")), entry["problem"].get("max_error")
                    listed, places = family.setdefault(conditions, ([], []))
                    listed.append(entry)
                    places.append(place)
        return families

    def values(self, fields: dict[str, Any]) -> dict[str, Any]:
        values, example = dict(self.defaults), self.example
        for name, value in fields.items():
            values[name] = value if type(value) is int is type(example[name]) else self._spell(name, value)
        if self._op.startswith("winograd_") and all(isinstance(values.get(n), tuple) for n in ("filter", "tile")):
            values["tile"] = winograd_tile(values["filter"], values["tile"])
        if self._op == "gemm" and values.get("batch") == 1:
            values["shared_b"] = False
        return values

    def exact(self, values: dict[str, Any]) -> list[dict[str, Any]]:
        return self._index.get(tuple(map(values.__getitem__, self.example)), [])

    def nearest(self, values: dict[str, Any]) -> list[tuple[float, dict[str, Any]]]:
        """Return the nearest entry of each cache mode and accuracy limit, with its distance."""
        place, found = self._place(values), []
        for entries, places in self._families.get(self._family(values), {}).values() if place else ():
            distances = list(map(math.dist, places, itertools.repeat(place)))
            least = min(distances)
            found.append((least, entries[distances.index(least)]))
        return found

    def _place(self, values: dict[str, Any]) -> tuple[float, ...]:
        """Return a problem's log sizes, or nothing where a size is no positive number."""
        sizes = [values[name] for name in self._sizes]
        return tuple(map(math.log2, sizes)) if all(type(size) in (int, float) and size > 0 for size in sizes) else ()

    def _family(self, values: dict[str, Any]) -> tuple[Any, ...]:
        groups = values.get("groups")
        if self._op in _CONVOLUTIONS and groups != 1 and groups == values.get("channels"):
            # A depthwise layer's groups are a size.
            values = {**values, "groups": ("depthwise", values.get("out_channels", groups) == groups)}
        return tuple(values[name] for name in self._others)

    def complaint(self, fields: dict[str, Any]) -> str:
        for name in fields:
            if name not in self.example:
                return f"unknown field {name!r}; {did_you_mean(name, self.example)}"
        return f"give {', '.join(sorted(self.required - fields.keys()))} too"

    def _spell(self, name: str, value: Any) -> Any:
        """Return a value in the form that the entries have it."""
        like = self.example[name]
        if type(value) is type(like) and value == like:
            return self._hashable_example[name]
        try:
            if isinstance(like, str):
                return spell_word(name, value) if like == spell_word(name, like) else str(value)
            if isinstance(like, list) and name in _SIZE_FIELDS and all(type(size) is int for size in like):
                return spell_sizes(value, len(like))
            if isinstance(value, str):
                return _hashable(json.loads(value.lower()))
            return _hashable(value)
        except ValueError:
            raise TableError(f"{name}: cannot read {value!r}; give a value such as {json.dumps(like)}") from None


def spell_word(name: str, value: object) -> str:
    """Return the standard spelling of a text field: `NHWC` is nhwc, and `fp32` or numpy's type is float32."""
    if name not in ("dtype", "layout"):
        return str(value)
    word = str(getattr(value, "__name__", value)).strip().lower()
    return DTYPE_SPELLINGS.get(word, word)


def spell_sizes(value: Any, length: int) -> tuple[int, ...]:
    """Read `length` whole numbers from one number, a list, or text such as "3x3". A pair of pads stands for four."""
    if type(value) is int:
        return (value,) * length
    if isinstance(value, str):
        value = re.split(r"\s*[x×,]\s*|\s+", value.lower().strip("[]() "))
    parts = [spell_integer(part) for part in value] if hasattr(value, "__len__") else [spell_integer(value)]
    if len(parts) not in (1, length) and (len(parts), length) != (2, 4):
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


def winograd_tile(filter: tuple[int, ...], tile: tuple[int, ...]) -> tuple[int, ...]:
    """An axis with one tap is not transformed, so its tile is 1 whatever was asked."""
    return tuple(1 if taps == 1 else size for taps, size in zip(filter, tile, strict=True))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return the nearest valid name, or all of them where none is near."""
    by_lower = {choice.lower(): choice for choice in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if near:
        return f"did you mean {by_lower[near[0]]!r}?"
    return f"choose from {', '.join(by_lower.values())}" if by_lower else "there are none here"


def _names(device: Any) -> tuple[str, str]:
    platform = getattr(device, "platform", None)
    return str(getattr(device, "name", device)).strip(), str(getattr(platform, "name", platform) or "").strip()


def _choose(entries: list[tuple[float, dict[str, Any]]], cache: str | None, max_error: Any) -> dict[str, Any] | None:
    """Choose among the entries whose limit meets the question's: a warm one, the nearest, then the loosest limit."""
    if not entries:
        return None
    usual = DEFAULT_MAX_ERROR.get(str(entries[0][1]["problem"].get("dtype")), DEFAULT_MAX_ERROR["float32"])
    try:
        allowed = usual if max_error is None else float(max_error)
    except (TypeError, ValueError):
        raise TableError(f"max_error: cannot read {max_error!r}; give a number such as 1e-4") from None
    best = None
    for distance, entry in entries:
        limit = entry["problem"].get("max_error", usual)
        if limit <= allowed and cache in (None, entry.get("cache")):
            rank = entry.get("cache") == "cold", distance, -limit
            if best is None or rank < best[0]:
                best = rank, entry
    return best and best[1]


def _bare_name(name: str) -> str:
    return "".join(filter(str.isalnum, re.sub(r"\((r|tm)\)", "", name.lower())))


def _hashable(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple(value) if _PLAIN.issuperset(map(type, value)) else tuple(map(_hashable, value))
    return json.dumps(value, sort_keys=True) if isinstance(value, dict) else value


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
    for number, entry in enumerate(document["entries"], 1):
        for key, kind in _ENTRY_TYPES.items():
            if not isinstance(entry, dict) or not isinstance(entry.get(key), kind):
                raise _damaged(f'"{key}" of entry {number} is missing or of the wrong type')
        problem = entry["problem"]
        if not isinstance(problem.get("op"), str) or not isinstance(problem.get("max_error", 0), int | float):
            raise _damaged(f'"problem" of entry {number} has no "op", or a bad "max_error"')
        if not isinstance(entry.get("defaults", {}), dict):
            raise _damaged(f'"defaults" of entry {number} is of the wrong type')

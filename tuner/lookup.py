"""Read a table of tuned configs. This file needs only Python's standard library, and may be copied alone.

match = Table.load("gpu.json").lookup("col2im", height=56, width=56, channels=256, groups=4)
if match:
    print(match.kernel, match.config)
"""

from __future__ import annotations

import difflib
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

__all__ = ["Match", "Table", "TableError"]

FORMAT = "tuner-table"
VERSION = 1
MAX_TABLE_BYTES = 256 << 20
DEFAULT_MAX_ERROR = {"float16": 2e-2, "float32": 1e-3, "float64": 1e-9}

# The built-in operations' defaults. An entry of any other operation carries its own.
_DEFAULTS = {
    **dict.fromkeys(("batch", "stride", "dilation", "groups"), 1),
    **dict.fromkeys(("pad", "output_pad"), 0),
    **dict.fromkeys(("bias", "transpose_b", "shared_b"), False),
    "layout": "nhwc",
    "dtype": "float32",
}
_DTYPE_SPELLINGS = {
    **dict.fromkeys(("fp32", "f32", "float", "single"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    **dict.fromkeys(("u8", "uchar"), "uint8"),
}
_SIZE_FIELDS = ("filter", "tile", "stride", "pad", "dilation", "output_pad")
_ENTRY_TYPES: dict[str, Any] = {"problem": dict, "kernel": str, "config": dict, "median_ns": (int, float)}


class TableError(ValueError):
    """A table that cannot be read, or a question that it cannot be asked."""


class Match(NamedTuple):
    """A table's answer. `entry` is the whole record, and `how` says how it matched."""

    kernel: str
    config: dict[str, Any]
    entry: dict[str, Any]
    how: str


class Table:
    """One device's confirmed winners."""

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
        """The entry for a problem, or None. Fields are spelled as in a campaign, and have the same defaults.

        `cache="warm"` or `"cold"` insists on a cache mode; otherwise a warm entry is preferred. An entry tuned
        under a `max_error` answers every question whose own limit is no tighter.
        """
        cache, max_error = fields.pop("cache", None), fields.pop("max_error", None)
        forms = self._forms.get(op, {}).values()
        fitting = [form for form in forms if form.required <= fields.keys() <= form.example.keys()]
        if forms and not fitting:
            raise TableError(f"{op}: {next(iter(forms)).complaint(fields)}")
        for form in fitting:
            entry = _choose(form.find(op, fields), cache, max_error)
            if entry is not None:
                return Match(entry["kernel"], dict(entry["config"]), entry, "exact")
        return None


class _Form:
    """The entries of one operation that have the same field names, indexed by their values."""

    def __init__(self, names: tuple[str, ...], entry: dict[str, Any]) -> None:
        self.example = {name: entry["problem"][name] for name in names}
        defaults = entry.get("defaults", _DEFAULTS)
        self.defaults = {name: self._spell(name, defaults[name]) for name in names if name in defaults}
        self.required = self.example.keys() - self.defaults.keys()
        self._index: dict[tuple[Any, ...], list[dict[str, Any]]] = {}

    def add(self, entry: dict[str, Any]) -> None:
        for name, value in entry.get("defaults", {}).items():
            # Where entries disagree on a default, any choice would be a guess.
            if name in self.defaults and self._spell(name, value) != self.defaults[name]:
                del self.defaults[name]
                self.required.add(name)
        self._index.setdefault(tuple(_hashable(entry["problem"][name]) for name in self.example), []).append(entry)

    def find(self, op: str, fields: dict[str, Any]) -> list[dict[str, Any]]:
        values = self.defaults | {name: self._spell(name, value) for name, value in fields.items()}
        if op.startswith("winograd_") and all(isinstance(values.get(name), tuple) for name in ("filter", "tile")):
            values["tile"] = winograd_tile(values["filter"], values["tile"])
        if op == "gemm" and values.get("batch") == 1:
            values["shared_b"] = False
        return self._index.get(tuple(values[name] for name in self.example), [])

    def complaint(self, fields: dict[str, Any]) -> str:
        for name in fields:
            if name not in self.example:
                return f"unknown field {name!r}; {did_you_mean(name, self.example)}"
        return f"give {', '.join(sorted(self.required - fields.keys()))} too"

    def _spell(self, name: str, value: Any) -> Any:
        """A value in the form that the entries have it."""
        like = self.example[name]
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
    """The standard spelling of a text field: `NHWC` is nhwc, and `fp32` or numpy's type is float32."""
    if name not in ("dtype", "layout"):
        return str(value)
    word = str(getattr(value, "__name__", value)).strip().lower()
    return _DTYPE_SPELLINGS.get(word, word)


def spell_sizes(value: Any, length: int) -> tuple[int, ...]:
    """`length` whole numbers from one number, a list, or text such as "3x3". A pair of pads stands for four."""
    if isinstance(value, str):
        value = re.split(r"\s*[x×,]\s*|\s+", value.lower().strip("[]() "))
    parts = [spell_integer(part) for part in value] if hasattr(value, "__len__") else [spell_integer(value)]
    if len(parts) not in (1, length) and (len(parts), length) != (2, 4):
        raise ValueError(f"{len(parts)} numbers where {length} are needed")
    return tuple(parts * (length // len(parts)))


def spell_integer(value: Any) -> int:
    """A whole number from 32, 32.0 or "32". Raises ValueError for anything else, true and false included."""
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
    """The nearest valid name, or all of them where none is near."""
    by_lower = {choice.lower(): choice for choice in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if near:
        return f"did you mean {by_lower[near[0]]!r}?"
    return f"choose from {', '.join(by_lower.values())}" if by_lower else "there are none here"


def _choose(entries: list[dict[str, Any]], cache: str | None, max_error: Any) -> dict[str, Any] | None:
    """Among one problem's entries, the one with the loosest accuracy limit that still meets the question's."""
    if not entries:
        return None
    usual = DEFAULT_MAX_ERROR.get(str(entries[0]["problem"].get("dtype")), DEFAULT_MAX_ERROR["float32"])
    try:
        allowed = usual if max_error is None else float(max_error)
    except (TypeError, ValueError):
        raise TableError(f"max_error: cannot read {max_error!r}; give a number such as 1e-4") from None
    ranked = [
        ((entry.get("cache") == "cold", -limit), entry)
        for entry in entries
        if (limit := entry["problem"].get("max_error", usual)) <= allowed and cache in (None, entry.get("cache"))
    ]
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _hashable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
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

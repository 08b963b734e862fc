"""Read a table of tuned configs. This file needs only Python's standard library, and may be copied alone.

match = Table.load("gpu.json").lookup("col2im", height=56, width=56, channels=256, groups=4)
if match:
    print(match.kernel, match.config, match.how)
"""

from __future__ import annotations

import ast
import difflib
import functools
import itertools
import json
import math
import os
import re
import struct
import warnings
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

__all__ = ["Match", "Table", "TableError", "TableWarning", "find_table"]

FORMAT = "tuner-table"
VERSION = 2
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
# These operations gained these fields after the first release. An entry leaves out those that are at their defaults.
FUSING_OPS = ("conv2d", "conv_transpose2d", "gemm")
NO_EPILOGUE = {"residual": False, "activation": "none"}
ADDED_DEFAULTS = {**NO_EPILOGUE, "math": "float32"}
# Each math permits all that those before it do. One of them has an accuracy limit of its own.
MATHS, MATH_MAX_ERROR = ("float32", "split", "tf32", "float16"), {"tf32": 1e-2}
QUANTIZED_OPS = ("qconv2d", "qgemm")
BUILT_IN_DEFAULTS |= ADDED_DEFAULTS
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
_ARITIES = {**dict.fromkeys((*ACTIVATIONS, "none", "abs", "exp", "erf", "tanh"), 1), "max": 2, "min": 2, "clip": 3}
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
DTYPE_SPELLINGS = {
    **dict.fromkeys(("fp32", "f32", "float", "single"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    **dict.fromkeys(("u8", "uchar"), "uint8"),
    **dict.fromkeys(("i8", "s8", "char"), "int8"),
}
WORD_FIELDS = ("dtype", "weight_dtype", "out_dtype", "layout", "math")
_SIZE_FIELDS = ("filter", "tile", "stride", "pad", "dilation", "output_pad")
_PLAIN = frozenset((int, float, str, bool))
_CONVOLUTIONS = ("conv2d", "conv_transpose2d", "im2col", "qconv2d")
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
        self._objectives = {entry["objective"] for entry in self.entries if "objective" in entry}
        self._forms: dict[str, dict[tuple[str, ...], _Form]] = {}
        for entry in self.entries:
            problem, added = entry["problem"], unstored_defaults(entry)
            names = tuple(sorted(problem.keys() - {"op", "max_error"} | set(added)))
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
        For a layer with a bias, a residual or an activation, the bare layer's entry counts as a nearest one.
        The winners of another objective than time answer only where `objective` names it, as "energy_j" does.
        """
        return self._match(op, fields, ("exact", "nearest"))

    def exact(self, op: str, /, **fields: Any) -> Match | None:
        """Do as `lookup` does, but never return another problem's entry."""
        return self._match(op, fields, ("exact",))

    def node(self, name: str, objective: str | None = None) -> Match | None:
        """Return the entry of a model's node, preferring a warm one. It is None where no entry has the name, and where
        the name stands for several problems, as at two batch sizes.
        """
        aim = self._objective(objective)
        found = [e for e in self.entries if name in e.get("nodes", ()) and e.get("objective", "") == aim]
        if not found or any(entry["problem"] != found[0]["problem"] for entry in found):
            return None
        entry = min(found, key=lambda entry: entry.get("cache") == "cold")
        return Match(entry["kernel"], dict(entry["config"]), entry, "exact")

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

    def _objective(self, asked: Any) -> str:
        """Return an objective as entries spell it, which is "min" or "max" and its name, or nothing for time."""
        if asked in (None, "time", "min time", "median_ns"):
            return ""
        found = sorted(each for each in self._objectives if asked in (each, each[4:]))
        if len(found) > 1:
            raise TableError(f"objective: the table has {found[0]!r} and {found[1]!r}; give one of those")
        return found[0] if found else f"min {asked}"

    def _match(self, op: str, fields: dict[str, Any], ways: tuple[str, ...]) -> Match | None:
        cache, max_error = fields.pop("cache", None), fields.pop("max_error", None)
        forms = self._forms.get(op, {}).values()
        # An operation of the user's own may have a field of that name.
        is_asked = "objective" in fields and not any("objective" in form.example for form in forms)
        objective = self._objective(fields.pop("objective")) if is_asked else ""
        fitting = [form for form in forms if form.required <= fields.keys() <= form.example.keys()]
        if forms and not fitting:
            raise TableError(f"{op}: {next(iter(forms)).complaint(fields)}")
        for how in ways:
            for form in fitting:
                values = form.values(fields)
                found = [[(0.0, entry) for entry in form.exact(values)]] if how == "exact" else form.others(values)
                allowed = usual_limit({"op": op, **values}) if max_error is None else max_error
                for near in found:
                    if entry := _choose(near, cache, allowed, objective):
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
        self.example = {name: {**ADDED_DEFAULTS, **entry["problem"]}[name] for name in names}
        self._unstored = unstored_defaults(entry)
        self._hashable_example = {name: _hashable(value) for name, value in self.example.items()}
        defaults = entry["defaults"] if "defaults" in entry else built_in_defaults(entry["problem"])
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
        values = map({**ADDED_DEFAULTS, **entry["problem"]}.__getitem__, self.example)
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
                    conditions = str(entry.get("cache")), entry["problem"].get("max_error"), entry.get("objective")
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
        if self._unstored and "out_dtype" in values and "out_dtype" not in fields:
            values["out_dtype"] = values["dtype"]
        if self._op in ("gemm", "qgemm") and values.get("batch") == 1:
            values["shared_b"] = False
        return values

    def exact(self, values: dict[str, Any]) -> list[dict[str, Any]]:
        return self._index.get(tuple(map(values.__getitem__, self.example)), [])

    def others(self, values: dict[str, Any]) -> Iterator[list[tuple[float, dict[str, Any]]]]:
        """Yield the groups of entries that can stand in for a problem, the best first."""
        if not self._unstored or (asked := values.get("math", MATHS[0])) not in MATHS:
            yield self.nearest(values)
            return
        for permitted in MATHS[MATHS.index(asked) :: -1]:
            fused = {**values, "math": permitted} if "math" in values else values
            plain = {**fused, **{name: value for name, value in NO_EPILOGUE.items() if name in values}}
            forms = [fused, plain, {**plain, "bias": False}]
            if plain != values:  # An epilogue or a math changes the best config less than a size does.
                yield from ([(0.0, entry) for entry in self.exact(each)] for each in forms)
            yield from (self.nearest(each) for i, each in enumerate(forms) if each not in forms[:i])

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
        if name == "activation" and self._unstored:
            return spell_activation(value)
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


def built_in_defaults(problem: Mapping[str, Any]) -> Mapping[str, Any]:
    if problem["op"] not in QUANTIZED_OPS:
        return BUILT_IN_DEFAULTS
    return {**BUILT_IN_DEFAULTS, "dtype": "int8", "weight_dtype": "int8", "out_dtype": problem.get("dtype")}


def unstored_defaults(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the fields that a built-in operation's entry leaves out where they have these values."""
    op = None if "defaults" in entry else entry["problem"]["op"]
    return ADDED_DEFAULTS if op in FUSING_OPS else {"activation": "none"} if op in QUANTIZED_OPS else {}


def spell_word(name: str, value: object) -> str:
    """Return the standard spelling of a text field: `NHWC` is nhwc, and `fp32` or numpy's type is float32."""
    if name not in WORD_FIELDS:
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


def spell_activation(value: Any) -> str:
    """Return the one spelling of an activation's tree: its name, where it has one. Raises TableError."""
    tree = parse_activation("none" if value is None else value)
    is_named = isinstance(tree, tuple) and tree[1:] == ("x",) and tree[0] in (*ACTIVATIONS, "tanh")
    text = "none" if tree == "x" else tree[0] if is_named else _write(tree)
    if len(text) > MAX_ACTIVATION_CHARACTERS:
        raise TableError(f"activation: written out, it is past the limit of {MAX_ACTIVATION_CHARACTERS} characters")
    return text


def parse_activation(text: Any, finds_names: bool = True) -> Any:
    """Return an activation as a tree of "x", float32 numbers, and tuples of an operator and its operands."""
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
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = _read(ast.parse(f"{text}(x)" if _ARITIES.get(text) == 1 else text, mode="eval").body, finds_names)
        if isinstance(tree, float):
            raise ValueError("it does not use x")
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError) as error:
        cause = error.args[0] if type(error) is ValueError else "it is no expression, or a number in it is out of range"
        raise TableError(f"activation: cannot use {text!r}: {cause}") from None
    return tree


def _read(node: ast.expr, finds_names: bool) -> Any:
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        return _float32(node.value)
    if isinstance(node, ast.Name) and node.id == "x":
        return "x"
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, (ast.USub, ast.UAdd)):
        name, given = "-" if isinstance(node.op, ast.USub) else "none", [node.operand]
    elif isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        name, given = _OPERATORS[type(node.op)], [node.left, node.right]
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow) and getattr(node.right, "value", 0) in (2, 3, 4):
        name, given = "**", [node.left, node.right]
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _ARITIES:
        name, given = node.func.id, node.args
        if len(given) != _ARITIES[name] or node.keywords:
            raise ValueError(f"{name} takes {_ARITIES[name]} value(s)")
    elif isinstance(unknown := getattr(node, "func", node), ast.Name):
        raise ValueError(f"unknown name {unknown.id!r}; {did_you_mean(unknown.id, ['x', *_ARITIES])}")
    else:
        raise ValueError("it may have numbers, x, + - * /, ** 2 to 4, and functions such as max and exp")
    tree = _node(name, [_read(each, finds_names) for each in given])
    return _named(tree) if finds_names else tree


def _node(name: str, operands: list[Any]) -> Any:
    """Make a node, with constant arithmetic done, and with operands in one order where their order is free."""
    if name == "none":
        return operands[0]
    if name == "/" and operands[1] == 0:
        raise ValueError("it divides by zero")
    if name in _OPERATORS.values() and all(isinstance(each, float) for each in operands):
        left, right = [0.0, *operands][-2:]
        return _float32({"+": left + right, "-": left - right, "*": left * right, "/": left / (right or 1)}[name])
    if name in ("+", "*", "max", "min"):
        operands.sort(key=lambda each: (isinstance(each, float) != (name == "*"), each != "x", repr(each)))
    return name, *operands


def _named(tree: Any) -> Any:
    """Return a tree as a call of a named activation, where it is that one's definition."""
    for argument in _parts(tree, 4):
        for name, text in ACTIVATIONS.items():
            definition = _parse_activation(text, False)
            if definition[0] == tree[0] and _substitute(definition, argument) == tree:
                return name, argument
    return tree


def _parts(tree: Any, depth: int) -> Iterator[Any]:
    for operand in tree[1:] if isinstance(tree, tuple) and depth else ():
        if not isinstance(operand, float):
            yield operand
            yield from _parts(operand, depth - 1)


def _substitute(tree: Any, argument: Any) -> Any:
    if isinstance(tree, tuple):
        return _node(tree[0], [_substitute(each, argument) for each in tree[1:]])
    return argument if tree == "x" else tree


def _float32(number: Any) -> float:
    """Return the shortest decimal that is the same float32."""
    if not math.isfinite(struct.unpack("f", bits := struct.pack("f", number + 0.0))[0]):
        raise OverflowError
    texts = (f"{struct.unpack('f', bits)[0]:.{digits}g}" for digits in range(1, 10))
    return next(each for each in map(float, texts) if abs(each) < 3.40282356e38 and struct.pack("f", each) == bits)


def _write(tree: Any, tightness: int = 0) -> str:
    if not isinstance(tree, tuple):
        text = str(tree).removesuffix(".0")
        return f"({text})" if tightness > 4 and text[0] == "-" else text
    name, *operands = tree
    if name in _ARITIES:
        return f"{name}({', '.join(map(_write, operands))})"
    own = 3 if len(operands) == 1 else {"+": 1, "-": 1, "*": 2, "/": 2, "**": 4}[name]
    left = f"{_write(operands[0], own + (name == '**'))} {name} " if len(operands) > 1 else name
    text = left + _write(operands[-1], own + 1)
    return f"({text})" if own < tightness else text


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


def usual_limit(problem: dict[str, Any]) -> float:
    """Return the accuracy limit of a problem that has no max_error."""
    by_dtype = DEFAULT_MAX_ERROR.get(str(problem.get("dtype")), DEFAULT_MAX_ERROR["float32"])
    return MATH_MAX_ERROR.get(str(problem.get("math")), by_dtype) if problem["op"] in FUSING_OPS else by_dtype


def _choose(
    entries: list[tuple[float, dict[str, Any]]], cache: str | None, max_error: Any, objective: str
) -> dict[str, Any] | None:
    """Choose among the entries whose limit meets the question's: a warm one, the nearest, then the loosest limit."""
    try:
        allowed = float(max_error)
    except (TypeError, ValueError):
        raise TableError(f"max_error: cannot read {max_error!r}; give a number such as 1e-4") from None
    best = None
    for distance, entry in entries:
        limit = entry["problem"].get("max_error", usual_limit(entry["problem"]))
        if limit <= allowed and cache in (None, entry.get("cache")) and entry.get("objective", "") == objective:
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
        if not isinstance(entry.get("defaults", {}), dict) or not isinstance(entry.get("objective", ""), str):
            raise _damaged(f'"defaults" or "objective" of entry {number} is of the wrong type')

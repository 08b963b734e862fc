"""What the code that a plan compiles, and its arguments, show of the rounding that a right result can have."""

import functools
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tuner.checking.compiled_code import Tokens, closing, compiled_tokens, split, value_of
from tuner.core import Launch, Plan
from tuner.core.plan import BufferView, macro_text
from tuner.core.views import all_seen_in

# These give as few as 11 correct bits.
APPROXIMATE_FUNCTION = re.compile(
    r"\b(?:(?:native|half)_(cos|divide|exp|exp2|exp10|log|log2|log10|powr|recip|rsqrt|sin|sqrt|tan)"
    r"|fast_(length|distance|normalize))\b"
)
APPROXIMATE_OPTION = re.compile(r"-cl-(fast-relaxed-math|unsafe-math-optimizations)")
# What follows a function's name. A macro that only the compiler can decide on has left all its meanings.
_CALL = re.compile(r"( \w+)* \(")
_ANGLES = re.compile(r"\b(native_|half_)?(sin|cos|tan|sincos)(pi)?" + _CALL.pattern)
_REAL_NUMBER = re.compile(r"(?<![\w.])(\d+\.\d*(?:[eE][+-]?\d+)?|\d+[eE][+-]?\d+)")
# The type of a variable, an array or a cast, and not of a pointer.
_HALF_VALUE = re.compile(r"\bhalf\d* (?!(const |volatile )*\*)|\bconvert_half")
_DEFINE_OPTION = re.compile(r"(?<!\S)-D\s*(\w+)(=\S*)?")
# A larger whole number is a seed or a mask, and no loop's length. A larger real one marks "none".
_LARGEST_COUNT = 1 << 26
_LARGEST_CONSTANT = 1e9
# Counts under this change a limit little. Leaving them out lets configs that differ in their tiles share one.
_LEAST_COUNT = 1024


class CodeTraits(NamedTuple):
    """The features of a kernel's code that bear on its rounding. The defaults are those of the plainest code.

    `arithmetic` is the narrowest float type that it may keep a sum in, and `storage` the narrowest that it stores. None
    stands for the output's own type. Code that `has_half_terms` rounds to halves before it stores its results.

    `largest_count` is the longest that a loop may be by the sizes of the buffers, and `longest_loop` by the numbers
    that loops are told. `largest_constant` is the largest real number, which a value may cancel against.
    """

    arithmetic: str | None = None
    storage: str | None = None
    is_approximate: bool = False
    has_angles: bool = False
    largest_count: int = _LEAST_COUNT
    largest_constant: float = 1.0
    longest_loop: int = _LEAST_COUNT
    has_half_terms: bool = False

    def without_excuses(self) -> "CodeTraits":
        """Leave out what may cause a larger error, but need not."""
        return self._replace(is_approximate=False, has_angles=False, longest_loop=_LEAST_COUNT)


class _Code(NamedTuple):
    """What one launch's code shows. Its kernel's parameters are given by their places."""

    is_approximate: bool
    has_angles: bool
    largest_constant: float
    longest_loop: int
    loop_parameters: frozenset[int]
    has_atomics: bool
    has_half_values: bool
    has_own_half_stores: bool
    # The pointers that are indexed directly, and not through vload_half or vstore_half; and those that may be read.
    indexed: frozenset[int]
    read: frozenset[int]


def traits_of(plan: Plan) -> CodeTraits:
    """Read the code that each of a plan's launches runs, and sum up what it shows."""
    codes = [(launch, _read(definitions_of(launch), launch.source, launch.entry)) for launch in plan.launches]
    buffers = all_seen_in(plan)
    floats = {buffer.dtype for buffer in buffers if buffer.dtype.startswith("float")}
    written = {buffer.dtype for buffer in buffers if buffer.role != "input"}

    # A sum may be kept in halves where the code has half values, or indexes halves that it also writes.
    halves = {buffer.name: buffer for buffer in buffers if buffer.dtype == "float16"}
    indexed = {name for launch, code in codes for name in _buffers_at(launch, code.indexed) if name in halves}
    read = {name for launch, code in codes for name in _buffers_at(launch, code.read) if name in halves}
    read_back = {name for name in read if halves[name].role != "input"}
    keeps_halves = "float16" in written and any(code.has_own_half_stores for _, code in codes)
    sums_halves = any(code.has_half_values for _, code in codes) or bool(read_back & indexed)
    computed = {"float32" if dtype == "float16" and not sums_halves else dtype for dtype in floats}

    # In a scan, or a sum over all pairs, a loop is as long as both the input and the output.
    longest_input = max((b.size for b in buffers if b.role in ("input", "inout")), default=0)
    longest_output = max((b.size for b in buffers if b.role in ("output", "inout")), default=0)
    reals = [abs(n) for launch in plan.launches for n in _scalars(launch.args) if isinstance(n, float)]
    options = " ".join(option for launch in plan.launches for option in launch.options)
    return CodeTraits(
        arithmetic=_narrowest(computed),
        storage=_narrowest(floats & written),
        is_approximate=any(code.is_approximate for _, code in codes) or bool(APPROXIMATE_OPTION.search(options)),
        has_angles=any(code.has_angles for _, code in codes),
        largest_count=max(_LEAST_COUNT, min(longest_input, longest_output)),
        largest_constant=max(_largest_constant(reals), *(code.largest_constant for _, code in codes)),
        longest_loop=max(_longest_loop(launch, code) for launch, code in codes),
        has_half_terms=bool(indexed or read_back or keeps_halves),
    )


def _narrowest(dtypes: Iterable[str]) -> str | None:
    return min(dtypes, key=lambda dtype: np.dtype(dtype).itemsize, default=None)


def definitions_of(launch: Launch) -> str:
    """Return a #define line for each of a launch's macros, with those that its -D options give."""
    options = _DEFINE_OPTION.findall(" ".join(launch.options))
    macros = {**{name: value[1:] if value else "1" for name, value in options}, **launch.defines}
    return "".join(f"#define {name} {macro_text(value)}\n" for name, value in macros.items())


def _buffers_at(launch: Launch, places: frozenset[int]) -> list[str]:
    memory = [each for place, each in enumerate(launch.args) if isinstance(each, str | BufferView) and place in places]
    return [each if isinstance(each, str) else each.seen.name for each in memory]


def _scalars(arguments: Iterable[object]) -> Iterator[object]:
    """Yield the numbers among arguments, with the members of vectors and structs."""
    for each in arguments:
        if isinstance(each, np.generic | np.ndarray):
            yield from _scalars(np.ravel(each).tolist())
        elif isinstance(each, tuple | list):
            yield from _scalars(each)
        else:
            yield each


def _longest_loop(launch: Launch, code: _Code) -> int:
    """Return the most terms that a sum may have. Atomics can add one for each work-item."""
    told = _scalars(each for place, each in enumerate(launch.args) if place in code.loop_parameters)
    counts = [code.longest_loop, *(count for count in told if isinstance(count, int))]
    if code.has_atomics:
        counts.append(math.prod(launch.global_size))
    return _largest_count(counts)


def _largest_count(counts: Iterable[int]) -> int:
    return max([_LEAST_COUNT, *(count for count in counts if count <= _LARGEST_COUNT)])


def _largest_constant(constants: Iterable[float]) -> float:
    return max([1.0, *(constant for constant in constants if constant <= _LARGEST_CONSTANT)])


@functools.lru_cache(4096)
def _read(definitions: str, source: str, entry: str) -> _Code:
    tokens = compiled_tokens(definitions, source, entry)
    text = " ".join(token for token in tokens if token[0] != '"')
    bounds = _loop_bounds(tokens)
    bound_names = {token for bound in bounds for token in bound}

    # Where the parameters cannot be found, any argument may be used in any way.
    parameters = [_name_of(each) for each in next(_bracketed_after(tokens, entry), [])]
    places = range(len(parameters) or 256)
    uses = [list(_uses(tokens, name)) for name in parameters] if "half" in text else [[]] * len(parameters)
    stores = sum(each.count("vstore") for each in uses)

    # Code that moves its halves with vload_half and vstore_half, and does not enable half arithmetic, has none.
    only_moves_halves = bool(re.search(r"\bv(load|store)a?_half", text)) and "cl_khr_fp16" not in source
    return _Code(
        is_approximate=any(_CALL.match(text, match.end()) for match in APPROXIMATE_FUNCTION.finditer(text)),
        has_angles=bool(_ANGLES.search(text)),
        largest_constant=_largest_constant(map(float, _REAL_NUMBER.findall(text))),
        longest_loop=_largest_count(count for bound in bounds for count in _whole_numbers(bound)),
        loop_parameters=frozenset(p for p in places if not parameters or parameters[p] in bound_names),
        has_atomics=bool(re.search(r"\batom(ic)?_\w+ \(", text)),
        has_half_values=bool(_HALF_VALUE.search(text)) and not only_moves_halves,
        has_own_half_stores=len(re.findall(r"\bvstorea?_half", text)) > stores,
        indexed=frozenset(
            p for p in places if not only_moves_halves and (not uses or {"assigned", "other"} & {*uses[p]})
        ),
        read=frozenset(p for p in places if not uses or {"vload", "other"} & {*uses[p]}),
    )


def _bracketed_after(tokens: Tokens, name: str) -> Iterator[list[Tokens]]:
    """Yield the parameters or arguments of each definition or call of a function."""
    for place in range(len(tokens) - 1):
        if tokens[place] == name and tokens[place + 1] == "(":
            yield split(tokens[place + 2 : closing(tokens, place + 1)], ",")


def _name_of(parameter: Tokens) -> str:
    return next((token for token in reversed(parameter) if token.isidentifier()), "")


def _loop_bounds(tokens: Tokens) -> list[Tokens]:
    """Return the loops' heads, and the expressions that are assigned or passed to the names in them."""
    bounds: list[Tokens] = []
    given: dict[str, list[Tokens]] = {}
    for place in range(1, len(tokens) - 1):
        name, token = tokens[place - 1], tokens[place]
        if token == "=":
            given.setdefault(name, []).append(_expression_at(tokens, place + 1))
        elif token == "(" and name in ("for", "while"):
            bounds.append(tokens[place + 1 : closing(tokens, place)])
        elif token == "(" and name not in ("if", "switch") and "{" in tokens[(end := closing(tokens, place)) : end + 2]:
            parameters = split(tokens[place + 1 : end], ",")
            for arguments in _bracketed_after(tokens, name):
                for parameter, argument in zip(parameters, arguments, strict=False):
                    given.setdefault(_name_of(parameter), []).append(argument)

    for bound in bounds:  # The list grows as names are followed.
        bounds += [expression for token in bound for expression in given.pop(token, ())]
    return bounds


def _expression_at(tokens: Tokens, start: int) -> Tokens:
    end = start
    while end < len(tokens) and tokens[end] not in ",;)]}":
        end = closing(tokens, end) + 1
    return tokens[start:end]


def _whole_numbers(tokens: Tokens) -> Iterator[int]:
    """Yield each whole number, where a product or a shift of several counts as one."""
    for match in re.finditer(r"(?<!\S)\d\w*( (<<|\*) \d\w*)*(?!\S)", " ".join(tokens)):
        yield value_of(match[0].split()) or 0


def _uses(tokens: Tokens, pointer: str) -> Iterator[str]:
    """Yield "vload", "vstore", "assigned" or "other" for each use of a kernel's pointer. `+=` on it is no use."""
    for place in [place for place in range(len(tokens) - 2) if tokens[place] == pointer][1:]:
        after = closing(tokens, place + 1) + 1 if tokens[place + 1] == "[" else place + 1
        is_element = after > place + 1 or tokens[place - 1] == "*"
        call = _enclosing_call(tokens, place)
        if call.startswith(("vload", "vstore")) and "_half" in call and (not is_element or tokens[place - 1] == "&"):
            yield "vload" if call.startswith("vload") else "vstore"
        elif is_element and "=" in tokens[after : after + 1]:
            yield "assigned"
        elif is_element or tokens[after] != "+=":
            yield "other"


def _enclosing_call(tokens: Tokens, place: int) -> str:
    """Return the name of the function among whose arguments a place is, or nothing."""
    depth = 0
    for before in range(place - 1, 0, -1):
        depth += (tokens[before] == ")") - (tokens[before] == "(")
        if depth < 0 or tokens[before] == ";":
            return tokens[before - 1] if depth < 0 else ""
    return ""

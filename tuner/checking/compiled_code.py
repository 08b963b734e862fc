"""The part of a source that one launch runs: its active #if branches, with macros expanded, that its entry can reach.

Only the compiler knows its own macros, such as `cl_khr_fp64`. Where a branch depends on one, both sides are kept.

    text --_lines--> lines of tokens --_Preprocessor--> active, expanded tokens --_reached--> those of the entry
"""

import functools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from tuner.support.source import without_comments

Tokens = Sequence[str]

_TOKEN = re.compile(
    r"""
    "(?:\\.|[^"\\])*"               # a string
    | '(?:\\\w+|\\.|[^'\\])'          # a character
    | \.?\d(?:[eEpP][+-]|[\w.])*    # a number
    | \w+                           # a name
    | \#\# | && | \|\| | <<=? | >>=? | [-+*/<>=!]=
    | \S
    """,
    re.VERBOSE,
)
_DIRECTIVE = re.compile(r"\s*#\s*(\w*)(.*)")
_DEFINITION = re.compile(r"\s*(\w+)(?:\(([^)]*)\))?(.*)")
# How the names of the macros that a compiler defines begin.
_COMPILERS_OWN = re.compile(r"_|cl(es)?_|CLK?_|FP_|(FLT|DBL|HALF|U?INT|U?LONG|CHAR)_")
_DEPTH_CHANGE = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
# C's binary operators, from the one that binds least.
_OPERATORS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << min(b, 64), ">>": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": lambda a, b: int(Fraction(a, b)), "%": lambda a, b: a - b * int(Fraction(a, b))},
]
_INTEGER = re.compile(r"(?:(?P<hex>0[xX][\da-fA-F]{1,16})|(?P<octal>0[0-7]{0,22})|(?P<decimal>\d{1,20}))[uUlL]*")
_BASES = {"hex": 16, "octal": 8, "decimal": 10}
# Macros that double at each level could fill the memory. Past this many expansions, they stay as they are.
_MOST_EXPANSIONS = 200_000


class _Line(NamedTuple):
    """A line's directive, which is empty for code, with the text and the tokens that follow it."""

    directive: str
    text: str
    tokens: Tokens


class _Macro(NamedTuple):
    """A macro's definition. Its `parameters` are None where it takes no brackets."""

    parameters: Tokens | None
    body: Tokens


class _Argument(NamedTuple):
    """A macro's argument. Beside a ## it stands as it was written, and elsewhere with its own macros expanded."""

    written: Tokens
    expanded: Tokens


def compiled_tokens(definitions: str, source: str, entry: str) -> list[str]:
    """Return the tokens that `entry` runs, where `definitions` has the #define lines that come before the source."""
    lines = [*_lines(definitions), *_lines(source)]
    try:
        return _reached(_Preprocessor().run(lines), entry)
    except RecursionError:
        return [token for line in lines for token in line.tokens]


def closing(tokens: Tokens, start: int) -> int:
    """Return the place of the bracket that closes the one at `start`, or the last place if none does."""
    depth = 0
    for place in range(start, len(tokens)):
        depth += _DEPTH_CHANGE.get(tokens[place], 0)
        if depth <= 0:
            return place
    return len(tokens) - 1


def split(tokens: Tokens, separator: str) -> list[Tokens]:
    """Split at the separators that are outside all brackets."""
    cuts = [-1, *(place for place in _outer_places(tokens) if tokens[place] == separator), len(tokens)]
    return [tokens[cuts[index] + 1 : cuts[index + 1]] for index in range(len(cuts) - 1)]


def _outer_places(tokens: Tokens) -> Iterator[int]:
    """Yield the places outside all brackets, and those of the outermost opening brackets."""
    place = 0
    while place < len(tokens):
        yield place
        place = (closing(tokens, place) if tokens[place] in _DEPTH_CHANGE else place) + 1


@functools.lru_cache(64)
def _lines(text: str) -> list[_Line]:
    lines = []
    for line in without_comments(text.replace("\\\n", "")).split("\n"):
        match = _DIRECTIVE.match(line)
        directive, rest = match.groups() if match else ("", line)
        tokens = tuple(_TOKEN.findall(rest))
        if directive or tokens:
            lines.append(_Line(directive, rest, tokens))
    return lines


@functools.lru_cache(4096)
def _tokens_of(text: str) -> Tokens:
    return tuple(_TOKEN.findall(text))


class _Preprocessor:
    """The state of one source's directives. A condition is True, False, or None where only the compiler knows."""

    def __init__(self) -> None:
        # A macro that branches of unknown conditions define may have any of their definitions.
        self._macros: dict[str, list[_Macro]] = {}
        self._uncertain: set[str] = set()
        # Each open #if has the conditions of its branches so far.
        self._open: list[list[bool | None]] = []
        self._expansions = 0

    def run(self, lines: Sequence[_Line]) -> list[str]:
        """Return the tokens of the lines that may be active, with their macros expanded."""
        code: list[str] = []
        # Lines wait until the macros change, since a macro's arguments may span several.
        pending: list[str] = []
        is_active: bool | None = True
        for directive, text, tokens in lines:
            if directive in ("if", "ifdef", "ifndef", "elif", "else", "endif"):
                self._branch(directive, tokens)
                is_active = self._is_active()
            elif is_active is False:
                continue
            elif directive in ("define", "undef") and tokens:
                code += self._expand(pending)
                pending = []
                self._define(directive, text, is_certain=bool(is_active))
            elif not directive:
                pending += tokens
        return code + self._expand(pending)

    def _branch(self, directive: str, tokens: Tokens) -> None:
        if directive.startswith("if"):
            self._open.append([])
        if not self._open:
            return
        if directive == "endif":
            self._open.pop()
            return

        spelled = {"ifdef": ["defined", *tokens], "ifndef": ["!", "defined", *tokens], "else": ["1"]}
        is_in_dead_branch = any(conditions[-1] is False for conditions in self._open[:-1])
        is_moot = is_in_dead_branch or True in self._open[-1]
        self._open[-1].append(False if is_moot else self._condition(spelled.get(directive, tokens)))

    def _is_active(self) -> bool | None:
        if any(conditions[-1] is False for conditions in self._open):
            return False
        return None if any(None in conditions for conditions in self._open) else True

    def _condition(self, tokens: Tokens) -> bool | None:
        def is_defined(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            return "_unknown" if self._is_unknown(name) else str(int(name in self._macros))

        words = re.sub(r"\bdefined (?:\( (\w+) \)|(\w+))", is_defined, " ".join(tokens)).split()
        expanded = self._expand(words, frozenset(self._uncertain))
        # A name that nothing defines counts as 0.
        undefined = {word for word in expanded if word.isidentifier() and not self._is_unknown(word)}
        value = value_of([str(int(word == "true")) if word in undefined else word for word in expanded])
        return None if value is None else bool(value)

    def _is_unknown(self, name: str) -> bool:
        is_header_guard = name.endswith(("_H", "_H_", "_H__"))
        is_compilers = name not in self._macros and bool(_COMPILERS_OWN.match(name)) and not is_header_guard
        return is_compilers or name in self._uncertain

    def _define(self, directive: str, text: str, is_certain: bool) -> None:
        if not (match := _DEFINITION.match(text)):
            return
        name, parameters, body = match.groups()
        if is_certain:
            self._macros.pop(name, None)
            self._uncertain.discard(name)
        else:
            self._uncertain.add(name)

        if directive == "define":
            names = None if parameters is None else re.findall(r"\w+", parameters.replace("...", " __VA_ARGS__"))
            self._macros.setdefault(name, []).append(_Macro(names, _tokens_of(body)))

    def _expand(self, tokens: Tokens, hidden: frozenset[str] = frozenset()) -> list[str]:
        """Replace macros, but for the `hidden` ones, whose bodies these tokens come from."""
        expanded: list[str] = []
        place = 0
        while place < len(tokens):
            name = tokens[place]
            place += 1
            if name not in self._macros or name in hidden or self._expansions > _MOST_EXPANSIONS:
                expanded.append(name)
                continue

            macros = self._macros[name]
            arguments: list[_Argument] = []
            if all(macro.parameters is not None for macro in macros):
                if "(" not in tokens[place : place + 1]:
                    expanded.append(name)
                    continue
                end = closing(tokens, place)
                written = split(tokens[place + 1 : end], ",")
                arguments = [_Argument(each, self._expand(each, hidden)) for each in written]
                place = end + 1

            self._expansions += 1
            for macro in macros:
                expanded += self._expand(_substituted(macro, arguments), hidden | {name})

            # The body may end in the name of a macro whose arguments follow it here.
            last = expanded[-1] if expanded and "(" in tokens[place : place + 1] else name
            if last != name and last in self._macros and last not in hidden:
                end = closing(tokens, place)
                expanded[-1:] = self._expand([last, *tokens[place : end + 1]], hidden)
                place = end + 1
        return expanded


def _substituted(macro: _Macro, arguments: Sequence[_Argument]) -> Tokens:
    """Return a macro's body with its arguments in place, and the tokens around each ## joined."""
    values = dict(zip(macro.parameters or (), arguments, strict=False))
    if "__VA_ARGS__" in values:
        rest = arguments[len(values) - 1 :]
        written, expanded = zip(*rest, strict=True)
        values["__VA_ARGS__"] = _Argument(_with_commas(written), _with_commas(expanded))

    if "##" not in macro.body:
        return [token for word in macro.body for token in (values[word].expanded if word in values else [word])]

    # Each word becomes text, which an empty argument leaves empty, so that ## joins only its own two sides.
    text = ""
    padded = ["", *macro.body, ""]
    for before, word, after in zip(padded, padded[1:], padded[2:], strict=False):
        if word == "##":
            continue
        if word in values:
            word = " ".join(values[word].written if "##" in (before, after) else values[word].expanded)
        text += word if before == "##" else f" {word}"
    return _TOKEN.findall(text)


def _with_commas(parts: Sequence[Tokens]) -> Tokens:
    return [token for part in parts for token in (",", *part)][1:]


def value_of(tokens: Tokens) -> int | None:
    """Return the value of an expression of whole numbers, or None where it depends on anything else."""
    outer = list(_outer_places(tokens))
    if not outer or any(tokens[place] in ("?", ",") for place in outer):
        return None

    # An operator that follows an operand is binary. The last of those that bind least is applied last.
    binary = [place for place in outer[1:] if tokens[place - 1] == ")" or tokens[place - 1][-1].isalnum()]
    for level in _OPERATORS:
        for place in reversed(binary):
            if (symbol := tokens[place]) in level:
                left, right = value_of(tokens[:place]), value_of(tokens[place + 1 :])
                return _applied(symbol, level[symbol], left, right)

    if tokens[0] in ("!", "-", "+", "~"):
        value = value_of(tokens[1:])
        return None if value is None else {"!": int(not value), "-": -value, "+": value, "~": ~value}[tokens[0]]
    if len(outer) > 1:
        return None
    if tokens[0] == "(":
        return value_of(tokens[1:-1])

    number = _INTEGER.fullmatch(tokens[0])
    if number is None or number.lastgroup is None:
        return None
    return int(number[number.lastgroup], _BASES[number.lastgroup])


def _applied(symbol: str, function: Callable[[int, int], int], left: int | None, right: int | None) -> int | None:
    """Apply a binary operator. One known side can decide `&&` and `||`."""
    if symbol == "&&" and 0 in (left, right):
        return 0
    if symbol == "||" and (left or right):
        return 1
    try:
        return None if left is None or right is None else int(function(left, right))
    except (ArithmeticError, ValueError):
        return None


def _reached(tokens: list[str], entry: str) -> list[str]:
    """Return the entry, and each function, constant and type that it names, directly or through the others."""
    if sum(tokens.count(bracket) * change for bracket, change in _DEPTH_CHANGE.items()):
        return tokens  # Two sides of an unknown condition each open a bracket.

    unreached = [(_declared_names(each), each) for each in _declarations(tokens)]
    reached: list[str] = []
    wanted = {entry}
    while found := [each for names, each in unreached if names & wanted]:
        unreached = [(names, each) for names, each in unreached if not names & wanted]
        reached += (token for each in found for token in each)
        wanted = {token for each in found for token in each}
    return reached or tokens


def _declarations(tokens: Tokens) -> Iterator[Tokens]:
    """Yield what stands at the top level. Each part ends in a semicolon, or in a function's body."""
    start = 0
    for place in _outer_places(tokens):
        if tokens[place] == ";" or (tokens[place] == "{" and tokens[place - 1] == ")"):
            end = closing(tokens, place) + 1
            yield tokens[start:end]
            start = end


def _declared_names(declaration: Tokens) -> set[str]:
    outer = list(_outer_places(declaration))
    ends = [place for place in outer if place and declaration[place] in ("(", "[", "{", "=", ",", ";")]
    names = {declaration[place - 1] for place in ends}

    if "enum" in declaration[:2] and declaration[-1] == ";" and "{" in declaration:
        start = declaration.index("{")
        members = split(declaration[start + 1 : closing(declaration, start)], ",")
        names |= {member[0] for member in members if member}
    return {name for name in names if name.isidentifier()} - {"__attribute__"}

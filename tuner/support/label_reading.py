"""Reading a question for a table: `name=value` words, a problem's label as commands print it, or a mix of both."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tuner.errors import InputError
from tuner.lookup import ACTIVATIONS, DTYPE_SPELLINGS, Table, spell_word
from tuner.support.labels import IMAGE_FIELDS, label_phrases

_ASSIGNMENT = re.compile(r"[^\s=]+=")
_IMAGE = re.compile(r"(\d+)[×x](\d+)[×x](\d+)[×x](\d+)(?:(?:→|->)(\d+))?")
_OBJECTIVE = re.compile(r"\(((?:min|max) .+)\)")
_LAYER_COUNT = re.compile(r"\(\d+ layers\)")


def read_question(table: Table, arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Return the operation and the fields that a command's arguments ask for.

    ["gemm m=8 n=8 k=8 bias relu (2 layers)", "cache=cold"] gives "gemm", and six keywords for `Table.lookup`.
    """
    words = arguments[0].split(" ")
    for argument in arguments[1:]:
        words += [argument] if _ASSIGNMENT.match(argument) else argument.split(" ")

    length = _longest(words, {entry["problem"]["op"]: None for entry in table.entries})
    op = " ".join(words[:length])
    if not table.indexes(op):
        return op, {}

    reader = _Reader(table, op)
    fields: dict[str, Any] = {}
    for phrase in reader.phrases(words[length:]):
        for name, value in reader.fields_of(phrase).items():
            if name in fields:
                raise InputError(f"{name} is given twice, as {fields[name]} and as {value}; give it once")
            fields[name] = value
    return op, fields


class _Reader:
    """A reader of the phrases of one operation's labels. Those of the table's own entries need no guessing."""

    def __init__(self, table: Table, op: str) -> None:
        # A value of each field, which shows its type.
        self._examples: dict[str, Any] = {}
        # The fields that each phrase of the entries' labels stands for.
        self._known: dict[str, dict[str, Any]] = {}

        for entry in table.entries:
            if entry["problem"]["op"] != op:
                continue
            index = table.index_of(entry)
            values = index.completed(entry)
            self._examples |= values
            _, *phrases = label_phrases({"op": op, **values}, {}, index.is_built_in)
            self._known |= {phrase: {name: values[name] for name in names} for phrase, names in phrases}
            if "objective" in entry:
                self._known[f"({entry['objective']})"] = {"objective": entry["objective"]}

    def phrases(self, words: list[str]) -> Iterator[str]:
        """Join the words that belong together, as those of `activation=x * x` do."""
        while words:
            length = _longest(words, self._known)
            if words[0] in ("(min", "(max") or _LAYER_COUNT.fullmatch(" ".join(words[:2])):
                length = max(length, 2)
            elif self._may_have_spaces(words[0]):
                while length < len(words) and not self._starts_phrase(words[length:]):
                    length += 1
            if phrase := " ".join(words[:length]):
                yield phrase
            words = words[length:]

    def fields_of(self, phrase: str) -> dict[str, Any]:
        if phrase in self._known:
            return self._known[phrase]
        if _ASSIGNMENT.match(phrase):
            name, _, text = phrase.partition("=")
            return {name: _numbers(text) if isinstance(self._examples.get(name), list) else text}
        if (fields := self._unnamed(phrase)) is None:
            raise InputError(f"{phrase!r}: write it as name=value with no spaces, such as filter=3x3")
        return fields

    def _unnamed(self, phrase: str) -> dict[str, Any] | None:
        """Return the fields of a phrase that has no `name=`, or None where no label has such a phrase."""
        if _LAYER_COUNT.fullmatch(phrase):
            return {}
        if objective := _OBJECTIVE.fullmatch(phrase):
            return {"objective": objective[1]}
        if image := _IMAGE.fullmatch(phrase):
            sizes = zip((*IMAGE_FIELDS, "out_channels"), image.groups(), strict=True)
            return {name: size for name, size in sizes if size}
        if isinstance(self._examples.get(phrase), bool):
            return {phrase: True}
        for name, values in (
            ("activation", (*ACTIVATIONS, "tanh")),
            ("layout", ("nchw", "nhwc")),
            ("dtype", (*DTYPE_SPELLINGS.values(), "float64")),
        ):
            if name in self._examples and spell_word(phrase) in values:
                return {name: phrase}
        return None

    def _may_have_spaces(self, word: str) -> bool:
        name, equals, _ = word.partition("=")
        return bool(equals) and name not in ("layout", "dtype") and isinstance(self._examples.get(name), str)

    def _starts_phrase(self, words: list[str]) -> bool:
        return bool(
            _ASSIGNMENT.match(words[0])
            or " ".join(words[: _longest(words, self._known)]) in self._known
            or any(self._unnamed(" ".join(words[:length])) is not None for length in (1, 2))
        )


def _longest(words: Sequence[str], known: Mapping[str, Any]) -> int:
    """Return how many of the first words make the longest known phrase, or 1 where none do."""
    return next((length for length in range(len(words), 1, -1) if " ".join(words[:length]) in known), 1)


def _numbers(text: str) -> Any:
    """Return "2×3" as a list. Other text stays as it is, for the table to read or refuse."""
    parts = re.split("[×x]", text)
    try:
        return [json.loads(part) for part in parts] if len(parts) > 1 else text
    except ValueError:
        return text

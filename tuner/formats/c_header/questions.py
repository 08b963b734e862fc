"""The words that ask for an entry in C, and the fields that a question may not leave out.

The header parses no values but a range's sizes. Each entry lists every *word* that is true of it, such as "pad=1" and
"pad=1x1", with the bit of the field that the word gives. A question matches where all its words are listed and their
bits cover the entry's `required`. finding.h.jinja does that.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from tuner.core import Entry
from tuner.lookup import ACTIVATIONS, DTYPE_SPELLINGS, Index, description_of, objective_name
from tuner.support.labels import entry_defaults, label_phrases


def fields_of(entry: Entry) -> dict[str, Any]:
    """Return all that a question can say of an entry. A field's place is its bit in the header."""
    problem = {name: value for name, value in entry["problem"].items() if name != "max_error"}
    fields = {"op": problem["op"], **problem, **Index(description_of(entry), entry).completed(entry)}
    if "objective" in entry:
        fields["objective"] = objective_name(entry["objective"])
    return fields


def words_of(entry: Entry, ranged: Collection[str] = ()) -> list[tuple[str, int]]:
    """Return each way to write a field, with the field's bit. A word for several fields comes once for each.

    The `ranged` fields have no words, since the header reads their numbers.
    """
    fields = fields_of(entry)
    index = Index(description_of(entry), entry)
    words = [(word, name) for name in fields for word in _words(name, fields, index)]

    # The label that `tuner run` printed is a question too.
    for phrase, names in label_phrases(fields, {}, index.is_built_in):
        in_ascii = phrase.replace("×", "x").replace("→", "->") if len(names) > 1 else phrase
        words += [(word, name) for word in (phrase, in_ascii) for name in names if word]
    if "objective" in entry:
        words += [(f"({entry['objective']})", "objective"), (f"objective={entry['objective']}", "objective")]

    for name, traits in index.fields.items():
        if traits.get("set_by_range") in ranged:
            words += [(word, name) for word in (name, *spellings(name, True))]
    of_sizes = {word for word, name in words if name in ranged}

    bits = {name: bit for bit, name in enumerate(fields)}
    return [(word, bits[name]) for word, name in dict.fromkeys(words) if word not in of_sizes]


def required_bits(entry: Entry, rivals: Sequence[Entry], ranged: Collection[str] = ()) -> int:
    """Return the bits of the fields that a question must give. `rivals` are the device's entries of the operation."""
    fields = fields_of(entry)
    defaults = entry_defaults(entry)
    required = {name for name in fields if name not in defaults or defaults[name] != fields[name]}
    required.update(ranged)

    # The constants of a user's call are their own defaults. Leaving one out must not choose between entries.
    if "defaults" in entry:
        for rival in rivals:
            required |= {
                name for name, value in rival.get("defaults", {}).items() if defaults.get(name, value) != value
            }
            ours, theirs = entry["problem"], rival["problem"]
            if all(theirs.get(name, value) == value for name, value in ours.items()):
                required |= ours.keys() - theirs.keys()
    return sum(1 << bit for bit, name in enumerate(fields) if name in required)


def _words(name: str, problem: Mapping[str, Any], index: Index) -> Iterator[str]:
    """Yield the ways to ask for a field's value, with the other values that mean the same problem."""
    value = problem[name]
    traits = index.fields.get(name, {})

    values = [value]
    if traits.get("spelling") == "word" and isinstance(value, str):
        values += [other for other, meant in DTYPE_SPELLINGS.items() if meant == value]
        values += [each.upper() for each in values]
    elif traits.get("spelling") == "activation":
        expression = ACTIVATIONS.get(value, "x" if value == "none" else value)
        values += [expression, expression.replace(" ", "")]
    elif "canonical" in traits:
        # Try the likeliest other value: the same size on every axis, or the opposite truth value.
        other = [max(value)] * len(value) if isinstance(value, list) else not value
        given = {each: problem[each] for each in index.fields}
        if index.values({**given, name: other}) == index.values(given):
            values.append(other)

    yield from dict.fromkeys(word for each in values for word in spellings(name, each))


def spellings(name: str, value: Any) -> Iterator[str]:
    """Yield the spellings of a field that `tuner lookup` takes, the fullest first."""
    if name == "op":
        yield str(value)
    elif isinstance(value, list):
        # A list that repeats may be cut short: [1, 2, 1, 2] is also 1x2.
        for length in dict.fromkeys([len(value), 2, 1]):
            if length and value[:length] * (len(value) // length) == value:
                yield from dict.fromkeys(f"{name}={mark.join(map(str, value[:length]))}" for mark in "x,×")
    elif isinstance(value, bool):
        yield from (f"{name}={str(value).lower()}", f"{name}={value}", f"{name}={int(value)}")
    else:
        yield f"{name}={value}"


def fullest_spelling(name: str, value: Any) -> str:
    """Return the first of a field's spellings. An empty list has none, and is written as "name="."""
    return next(spellings(name, value), f"{name}=")

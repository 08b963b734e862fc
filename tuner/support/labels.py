"""A problem in one line, without the fields that are at their defaults."""

import fnmatch
from collections.abc import Iterator, Mapping
from typing import Any

from tuner.lookup import ACTIVATIONS, description_of, evaluate, is_range

IMAGE_FIELDS = ("batch", "height", "width", "channels")


def problem_label(values: Mapping[str, Any], defaults: Mapping[str, Any], is_built_in: bool) -> str:
    return " ".join(phrase for phrase, _ in label_phrases(values, defaults, is_built_in))


def label_phrases(
    values: Mapping[str, Any], defaults: Mapping[str, Any], is_built_in: bool
) -> Iterator[tuple[str, list[str]]]:
    """Yield the parts of a label, each with the names of the fields that it stands for."""
    shown = {name: value for name, value in values.items() if defaults.get(name, ...) != value}
    yield shown.pop("op"), ["op"]

    if is_built_in and values.keys() >= set(IMAGE_FIELDS):
        image = _short([shown.pop(name, defaults.get(name)) for name in IMAGE_FIELDS])
        if "out_channels" in shown:
            yield f"{image}→{shown.pop('out_channels')}", [*IMAGE_FIELDS, "out_channels"]
        else:
            yield image, list(IMAGE_FIELDS)

    for name, value in shown.items():
        yield _phrase(name, value), [name]


def entry_label(entry: Mapping[str, Any]) -> str:
    label = problem_label(entry["problem"], entry_defaults(entry), "defaults" not in entry)
    return with_objective(label, entry.get("objective", ""))


def with_objective(label: str, objective: str) -> str:
    return f"{label} ({objective})" if objective else label


def typed_label(label: str) -> str:
    """Return a label as a keyboard has it."""
    return label.replace("×", "x").replace("→", "->")


def label_matches(label: str, pattern: str) -> bool:
    """Say whether a pattern is a label, or a glob that matches it. Either may be typed with x and ->."""
    label, pattern = typed_label(label), typed_label(pattern)
    return label == pattern or fnmatch.fnmatchcase(label, pattern)


def entry_defaults(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return an entry's defaults, in the form that its problem has its fields."""
    if "defaults" in entry:
        return dict(entry["defaults"])

    largest = {name: value["high"] if is_range(value) else value for name, value in entry["problem"].items()}
    defaults = {}
    for name, traits in description_of(entry)["fields"].items():
        if "default_from" in traits:
            defaults[name] = entry["problem"][traits["default_from"]]
        elif "default" in traits and "canonical" in traits:
            defaults[name] = evaluate(traits["canonical"], {**largest, name: traits["default"]})
        elif "default" in traits:
            defaults[name] = traits["default"]
    return defaults


def _short(value: Any) -> str:
    if isinstance(value, Mapping) and value.keys() == {"low", "high", "multiple_of"}:
        return f"{value['low']}..{value['high']}" + (f" by {value['multiple_of']}" if value["multiple_of"] > 1 else "")
    return "×".join(map(str, value)) if isinstance(value, list) else str(value)


def _phrase(name: str, value: Any) -> str:
    """Return a field as a label has it: its value or its name alone where that is clear, or else `name=value`."""
    if name in ("layout", "dtype"):
        return str(value)
    if value is True:
        return name
    if name == "activation" and value in (*ACTIVATIONS, "tanh"):
        return str(value)
    if name in ("pad", "stride", "dilation") and isinstance(value, list):
        sides = [str(each) for each in value]
        return f"{name}={sides[0] if len(set(sides)) == 1 else ','.join(sides)}"
    return f"{name}={_short(value)}"

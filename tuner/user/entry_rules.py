"""What a table must know of a call: the rules under which its config serves other sizes, and its arguments' sizes."""

import ast
import keyword
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tuner.core import Config, Device, Space, parse
from tuner.errors import InputError
from tuner.user.amounts import as_amounts
from tuner.user.arguments import Derived, Image, Local, Out, Scalar, Scratch, Step, View
from tuner.user.elements import Element
from tuner.user.slots import ArraySlot, ViewSlot


def entry_rules(
    space: Space, steps: Sequence[Step], fields: Mapping[str, Any], config: Config, device: Device
) -> dict[str, Any]:
    """Return an entry's `rules`, and as `rule_values` the names in them that are no fields.

    Return nothing where a rule or a launch size is a function, which no table can hold.
    """
    if _has_functions(space, steps):
        return {}

    try:
        rules = _rules(space, steps, fields, {**fields, **space.sizes, **config}, device)
    except InputError:  # A rule that is put together from several sizes is past the limits of an expression.
        return {}
    return _with_values(rules, space, fields)


def size_rules(space: Space, steps: Sequence[Step], fields: Mapping[str, Any], device: Device) -> dict[str, Any]:
    """Return the same for a piece of a range, whose expressions name its sizes, and so are taken as they are written.

    No division is held to be exact, since a piece's config is checked at sizes that leave remainders.
    """
    extents = [extent for shape, _ in declared_shapes(steps) for extent in shape]
    if _has_functions(space, steps) or any(map(callable, extents)):
        return {}

    rules = [*map(str, space.rules), *step_rules(steps, device)]
    try:
        rules = [parse(rule).text for rule in dict.fromkeys(rules) if parse(rule).names & fields.keys()]
    except InputError:
        return {}
    return _with_values(rules, space, fields)


def step_rules(steps: Sequence[Step], device: Device) -> list[str]:
    """Return what makes the shapes and the launches of some steps legal. None of their amounts may be a function."""
    rules = [f"{_operand(extent)} >= 1" for shape, _ in declared_shapes(steps) for extent in shape]
    for step in steps:
        rules += _launch_rules(step, {}, device)
        rules += _offset_rules(step)
    return rules


def declared_shapes(steps: Sequence[Step]) -> Iterator[tuple[list[Any], int]]:
    """Yield the shape, as amounts, and the bytes of an element, of each argument that declares its shape."""
    for step in steps:
        for arg in map(unwrapped, step.args):
            if (shape := getattr(arg, "shape", None)) is not None and isinstance(arg, Out | Scratch | Derived):
                dtype = getattr(arg, "dtype", None)
                yield as_amounts(shape), 1 if dtype is None else Element.of(dtype, "args").dtype.itemsize


def unwrapped(arg: Any) -> Any:
    """Return what an Image or a View is made of, and any other argument as it is."""
    if isinstance(arg, Image):
        return unwrapped(arg.array)
    return arg.buffer if isinstance(arg, View) else arg


def views_of(step: Step) -> list[View]:
    """Return the Views among a step's arguments, with those under its images."""
    bare = [arg.array if isinstance(arg, Image) else arg for arg in step.args]
    return [arg for arg in bare if isinstance(arg, View)]


def _has_functions(space: Space, steps: Sequence[Step]) -> bool:
    launch_amounts = [amount for step in steps for amount in _launch_amounts(step)]
    return any(map(callable, [*space.rules, *launch_amounts]))


def _with_values(rules: list[str], space: Space, fields: Mapping[str, Any]) -> dict[str, Any]:
    used = {name for rule in rules for name in parse(rule).names} - fields.keys()
    values = {name: np.asarray(value).tolist() for name, value in space.sizes.items() if name in used}
    return {"rules": rules, "rule_values": values} if values else {"rules": rules}


def _rules(space: Space, steps: Sequence[Step], fields: Config, names: Config, device: Device) -> list[str]:
    rules = [text for rule in space.rules for text in _interpretations(str(rule), fields)]
    for step in steps:
        rules += _launch_rules(step, fields, device)
        rules += _alignment_rules(step, device)
        rules += _offset_rules(step)
        for amount in (*_launch_amounts(step), *_argument_amounts(step)):
            if isinstance(amount, str):
                for text in _interpretations(amount, fields):
                    rules += _exact_divisions(text, names)

    # A rule that names no field holds for every problem, since it held for this one.
    return [rule for rule in dict.fromkeys(rules) if parse(rule).names & fields.keys()]


def _interpretations(expression: str, fields: Mapping[str, Any]) -> list[str]:
    """Return an expression; and where it names no field, also with a field in place of each number that equals one.

    That number was most likely pasted in, as by f"{n} // VEC".
    """
    parsed = parse(expression)
    if parsed.names & fields.keys():
        return [parsed.text]

    whole_number = r"(?<![\w.]){}(?![\w.])"
    named = (re.sub(whole_number.format(value), name, parsed.text) for name, value in _size_fields(fields).items())
    return list(dict.fromkeys([parsed.text, *named]))


def _size_fields(fields: Mapping[str, Any]) -> dict[str, int]:
    """Return the fields that are integers above 1, and that an expression can name."""
    usable = (name for name in fields if name.isidentifier() and not keyword.iskeyword(name))
    return {name: fields[name] for name in usable if type(fields[name]) is int and fields[name] > 1}


def _launch_amounts(step: Step) -> list[Any]:
    sizes = [*as_amounts(step.global_size), *as_amounts(step.local_size)]
    return [*sizes, *as_amounts(step.global_offset), *_local_bytes(step)]


def _offset_rules(step: Step) -> list[str]:
    return [f"{_operand(offset)} >= 0" for offset in as_amounts(step.global_offset) if isinstance(offset, str)]


def _alignment_rules(step: Step, device: Device) -> list[str]:
    offsets = [view.offset_bytes for view in views_of(step) if isinstance(view.offset_bytes, str)]
    return [f"{_operand(offset)} % {device.sub_buffer_alignment_bytes} == 0" for offset in offsets]


def _local_bytes(step: Step) -> list[Any]:
    return [arg.bytes_expr for arg in step.args if isinstance(arg, Local)]


def _argument_amounts(step: Step) -> Iterator[Any]:
    for view in views_of(step):
        yield from (view.offset_bytes, *as_amounts(view.shape))
    for arg in map(unwrapped, step.args):
        if isinstance(arg, Scalar):
            yield arg.expr
        elif isinstance(arg, Out | Scratch) and arg.shape is not None:
            yield from as_amounts(arg.shape)


def _launch_rules(step: Step, fields: Mapping[str, Any], device: Device) -> Iterator[str]:
    """Yield what makes a launch legal: whole work-groups, within the device's limits."""
    groups = [] if step.local_size is None else list(map(_operand, as_amounts(step.local_size)))
    sizes = as_amounts(step.global_size)
    are_numbers = not any(isinstance(size, str) for size in sizes)

    for size, group in zip(sizes, groups or ["1"] * len(sizes), strict=True):
        totals = _interpretations(_operand(size), fields)
        if are_numbers and len(totals) == 1 and size > 1:  # It may have been worked out from a field, as n // 4 is.
            totals += [f"{name} / {value // size}" for name, value in _size_fields(fields).items() if value % size == 0]
        yield from (f"{total} >= 1 and {total} % {group} == 0" for total in totals)

    for group, most in zip(groups, device.max_work_item_sizes, strict=False):
        yield f"1 <= {group} <= {most} and {group} % 1 == 0"
    if groups:
        yield f"{' * '.join(groups)} <= {device.max_work_group_size}"
    if local_bytes := _local_bytes(step):
        yield f"{' + '.join(map(_operand, local_bytes))} <= {device.local_memory_bytes}"


def _exact_divisions(expression: str, names: Mapping[str, Any]) -> Iterator[str]:
    """Keep a `//` exact that was so when tuned, as in "N // VEC": nobody has checked the kernel with a remainder."""
    for node in ast.walk(parse(expression).tree):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
            rule = f"{ast.unparse(ast.BinOp(node.left, ast.Mod(), node.right))} == 0"
            try:
                if parse(rule).names <= names.keys() and parse(rule)(names):
                    yield rule
            except ZeroDivisionError:  # It is in a branch that was not taken.
                continue


def _operand(amount: Any) -> str:
    """Return an amount as text that can stand beside any operator."""
    if not isinstance(amount, str):
        return str(int(amount))
    text = parse(amount).text
    return text if text.isidentifier() else f"({text})"


def _amounts_text(amounts: Sequence[Any]) -> str:
    return "x".join("?" if callable(amount) else str(amount) for amount in amounts)


def argument_sizes(slots: Sequence[Any]) -> str:
    """Return the arrays' types and shapes and the integers' values, which tell calls with the same fields apart."""
    words = []
    for slot in slots:
        if isinstance(slot, ArraySlot) and slot.role != "scratch":
            words.append(f"{slot.element.base}[{_amounts_text(slot.shape)}]")
        elif isinstance(slot, ViewSlot) and slot.whole.role != "scratch":
            shape = _amounts_text(slot.whole.shape if slot.shape is None else slot.shape)
            words.append(f"{slot.element.base}[{shape}]@{_amounts_text([slot.offset_bytes])}")
        elif isinstance(slot, np.generic | np.ndarray) and slot.dtype.kind in "iu" and slot.size == 1:
            words.append(str(slot.item()))
    return ", ".join(words)

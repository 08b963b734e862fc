"""Other data in the shapes of a recording's, on which a winner can be compared with the program's own launch."""

from collections.abc import Iterator

import numpy as np

from tuner.checking.case import Case
from tuner.checking.viewed_parts import parts_of
from tuner.core import Array, Arrays, Buffer, Plan
from tuner.core.views import regions_by_buffer


def varied_inputs(case: Case, plan: Plan, is_weak: bool) -> Iterator[tuple[str, Arrays]]:
    """Yield the inputs that show what a recording hides, each with the words for them.

    An element that ends as it began may be written or not, as where a program has run its kernel before. Another
    initial value tells which. Where the check `is_weak`, the inputs themselves are replaced too. Each change comes by
    itself, since the program's own launch may not bear another.
    """
    rng = np.random.default_rng(0)
    for name in case.answer.references:
        if name in case.inputs and (initial := other_initial_values(name, case, plan, rng)) is not None:
            yield f"other initial values of {name}", {**case.inputs, name: initial}
    if not is_weak:
        return

    # A struct's bytes may be anything, such as a length. Wide integers are likely to be indices and counts.
    plain = [buffer for buffer in plan.buffers if buffer.name in case.inputs and not buffer._struct_bytes]
    others = dict(case.inputs)
    for words, takes_data in (("other inputs", True), ("other integers", False)):
        copies = {buffer.name: others[buffer.name].copy() for buffer in plain}
        parts = [part for buffer in plain for part in _typed_parts(copies[buffer.name], buffer, plan)]
        chosen = [part for part in parts if (part.dtype.kind == "f" or part.itemsize == 1) == takes_data]
        for part in chosen:
            part[...] = _random_like(part, rng)
        if chosen:
            others = {**others, **copies}
            yield words, others


def other_initial_values(name: str, case: Case, plan: Plan, rng: np.random.Generator) -> Array | None:
    """Return an InOut's initial values, with others for those that end as they began; or None where none does."""
    initial = case.inputs[name].copy()
    answer = case.answer.references[name].expected
    if answer.dtype.names:
        pairs = [(initial.view(answer.dtype)[..., 0], answer)]
    else:
        (buffer,) = (buffer for buffer in plan.buffers if buffer.name == name)
        pairs = list(zip(_typed_parts(initial, buffer, plan), _typed_parts(answer, buffer, plan), strict=True))

    changed = [_change_kept(elements, expected, rng) for elements, expected in pairs]
    return initial if any(changed) else None


def _typed_parts(values: Array, buffer: Buffer, plan: Plan) -> list[Array]:
    """Return a buffer's values in the types of its views. The parts share the memory of `values`."""
    regions = regions_by_buffer(plan).get(buffer.name)
    if not regions:
        return [values]
    return [part.of(values, buffer) for part in parts_of(buffer, regions, has_tolerance=True)]


def _change_kept(initial: Array, expected: Array, rng: np.random.Generator) -> bool:
    """Change, in place, each initial value that is also the expected one. Say whether there was any."""
    if expected.dtype.names:
        changed = [_change_kept(initial[member], expected[member], rng) for member in expected.dtype.names]
        return any(changed)

    if initial.dtype.kind == "f":
        with np.errstate(invalid="ignore", over="ignore"):
            is_kept = (initial == expected.astype(initial.dtype)) | (np.isnan(initial) & np.isnan(expected))
        initial[is_kept] = _random_like(initial[is_kept], rng)
    elif initial.dtype.kind in "iu":
        is_kept = initial == expected
        initial[is_kept] ^= 1
    else:
        return False
    return bool(is_kept.any())


def _random_like(values: Array, rng: np.random.Generator) -> Array:
    """Return random values. Wide integers stay in their range, or next to it, since a kernel may index by them."""
    if values.dtype.kind == "f":
        return rng.uniform(0.25, 1, values.shape).astype(values.dtype)
    if values.itemsize == 1:
        return rng.integers(1, 128, values.shape, values.dtype)
    if values.min() < values.max():
        return rng.permutation(values.reshape(-1)).reshape(values.shape)
    return values ^ rng.integers(0, 2, values.shape, values.dtype)

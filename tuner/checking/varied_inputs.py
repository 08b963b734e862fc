"""Other data in the shapes of a recording's, on which a winner can be compared with the program's own launch."""

from collections.abc import Iterator, Sequence

import numpy as np

from tuner.checking.case import Case
from tuner.core import Array, Arrays, Buffer


def varied_inputs(case: Case, buffers: Sequence[Buffer], is_weak: bool) -> Iterator[tuple[str, Arrays]]:
    """Yield the inputs that show what a recording hides, each with the words for them.

    An element that ends as it began may be written or not, as where a program has run its kernel before. Another
    initial value tells which. Where the check `is_weak`, the inputs themselves are replaced too. Each change comes by
    itself, since the program's own launch may not bear another.
    """
    rng = np.random.default_rng(0)
    for name, reference in case.answer.references.items():
        if name in case.inputs:
            initial = case.inputs[name].copy()
            is_struct = bool(reference.expected.dtype.names)
            elements = initial.view(reference.expected.dtype)[..., 0] if is_struct else initial
            if _change_kept(elements, reference.expected, rng):
                yield f"other initial values of {name}", {**case.inputs, name: initial}
    if not is_weak:
        return

    # A struct's bytes may be anything, such as a length. Wide integers are likely to be indices and counts.
    plain = [buffer.name for buffer in buffers if buffer.name in case.inputs and not buffer._struct_bytes]
    others = {name: _random_like(case.inputs[name], rng) for name in plain}
    data = {name: values for name, values in others.items() if values.dtype.kind == "f" or values.itemsize == 1}
    if data:
        yield "other inputs", {**case.inputs, **data}
    if len(others) > len(data):
        yield "other integers", {**case.inputs, **others}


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

"""Kernel Tuner's `verify`, and what stands in for a check where a script has none."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tuner.checking.accuracy import Reference
from tuner.core import Array, Tolerance
from tuner.core.space import config_key


def verifying(verify: Any, answer: Any, atol: float, written: Sequence[int], count: int) -> Callable[..., bool]:
    """Return a check that calls `verify(answer, arguments)`, with None for an argument that has no answer."""
    keywords = {"atol": atol} if "atol" in inspect.signature(verify).parameters else {}

    def check(outputs: Sequence[Array], config: object) -> bool:
        found = {p: each for p, each in zip(written, outputs, strict=True) if answer is None or answer[p] is not None}
        return bool(np.all(verify(answer, [found.get(place) for place in range(count)], **keywords)))

    return check


class Agreement:
    """It passes every config, and remembers which gave the outputs of the first."""

    def __init__(self, names: Sequence[str], atol: float) -> None:
        self._names, self._atol = names, atol
        self._first: list[Array] = []
        self._agrees: dict[object, bool] = {}

    def __call__(self, outputs: list[Array], config: Mapping[str, Any]) -> bool:
        self._first = self._first or outputs
        self._agrees[self._key(config)] = self.of(config) and all(map(self._is_alike, self._first, outputs))
        return True

    def of(self, config: Mapping[str, Any]) -> bool:
        return self._agrees.get(self._key(config), True)

    def _key(self, config: Mapping[str, Any]) -> object:
        return config_key({name: config[name] for name in self._names})

    def _is_alike(self, first: Array, other: Array) -> bool:
        if first.tobytes() == other.tobytes():
            return True
        if first.dtype.kind != "f":
            return first.dtype.kind == "c" and bool(np.allclose(first, other, 1e-3, self._atol))
        return Reference("", first, Tolerance()).judge(other).complaint is None

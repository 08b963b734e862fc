"""Kernel Tuner's launch geometry, in which a *block* is a work-group, and the *grid* counts work-groups."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.compat.kernel_tuner.expressions import evaluate
from tuner.core import Config
from tuner.errors import InputError

GRID_SIZE_NAMES = ("grid_size_x", "grid_size_y", "grid_size_z")
# Kernel Tuner's defaults.
_USUAL_BLOCK_NAMES = ("block_size_x", "block_size_y", "block_size_z")
_USUAL_BLOCK = (256, 1, 1)
_AXES = 3


@dataclass(frozen=True)
class LaunchGrid:
    """A script's `problem_size`, `grid_div_x/y/z` and `block_size_names`.

    On each axis there are ceil(size / divisor) work-groups. The divisor defaults to the block size's parameter.
    """

    problem_size: Any
    divisors: Sequence[Any]
    given_block_names: Sequence[str] | None

    def __post_init__(self) -> None:
        names = () if self.given_block_names is None else self.given_block_names
        if isinstance(names, str) or len(names) > _AXES:
            raise InputError("block_size_names: give a list of up to three names")

    @property
    def block_names(self) -> list[str]:
        given = list(self.given_block_names or ())
        return [*given, *_USUAL_BLOCK_NAMES[len(given) :]]

    def local_size(self, config: Config) -> list[int]:
        return [int(config.get(name, usual)) for name, usual in zip(self.block_names, _USUAL_BLOCK, strict=True)]

    def group_counts(self, config: Config) -> list[int]:
        counts = []
        for size, divisor, block_name in zip(self._sizes(config), self.divisors, self.block_names, strict=True):
            total = int(evaluate(size, config))
            per_group = config.get(block_name, 1) if divisor is None else _product(divisor, config)
            counts.append(math.ceil(total / float(per_group)))
        return counts

    def global_size(self, config: Config) -> list[int]:
        return [count * size for count, size in zip(self.group_counts(config), self.local_size(config), strict=True)]

    def macros(self, config: Config) -> dict[str, Any]:
        """Return the macros that Kernel Tuner defines where a script gives no `defines`."""
        grid = dict(zip(GRID_SIZE_NAMES, self.group_counts(config), strict=True))
        block = dict(zip(self.block_names, self.local_size(config), strict=True))
        return {**grid, **block, **config, "kernel_tuner": 1}

    def _sizes(self, config: Config) -> list[Any]:
        given = self.problem_size(dict(config)) if callable(self.problem_size) else self.problem_size
        sizes = list(given) if _is_list(given) else [given]
        if len(sizes) > _AXES:
            raise InputError(f"problem_size: give up to three sizes, not {len(sizes)}")
        return sizes + [1] * (_AXES - len(sizes))


def block_size_names_in(parameters: Iterable[str]) -> list[str]:
    """Return the usual names that are spelled in another case, as BLOCK_SIZE_X, which `tune_kernel` also takes."""
    names = [name for name in parameters if name.lower() in _USUAL_BLOCK_NAMES and not name.islower()]
    return sorted(names, key=str.lower)


def _is_list(given: Any) -> bool:
    return np.iterable(given) and not isinstance(given, str)


def _product(divisor: Any, config: Config) -> Any:
    """Return the value of a divisor, which may be a list of factors."""
    if _is_list(divisor):
        return math.prod(_product(factor, config) for factor in divisor if factor is not None)
    value = evaluate(divisor, config)
    return int(value) if isinstance(divisor, str) else value

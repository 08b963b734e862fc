"""Products whose number of rows is a kernel's argument, so that one program serves many sizes.

With `dynamic_m`, a kernel's space, its programs and its prepared weights are the same at every m. Only its default, and
the configs that the sampler prefers, follow m. dynamic_m.cl is the kernels' side.
"""

import dataclasses
import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from tuner.core import Config, Device, Kernel, Space
from tuner.core.description import OmittedAtDefault, Traits
from tuner.core.plan import Argument
from tuner.core.problem import Problem
from tuner.core.space import Grid
from tuner.kernels.common.geometry import Macros

# A space that must serve any m is that of so many rows, which no tile covers.
ANY_ROWS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class DynamicM:
    """The field that makes a product's m an argument of its kernels."""

    dynamic_m: Annotated[bool, OmittedAtDefault, Traits(set_by_range="m")] = False


def under_range(p: DynamicM, ranged_fields: Collection[str]) -> DynamicM:
    """Return a product's fields at one size of a ranged problem."""
    return dataclasses.replace(p, dynamic_m=True) if "m" in ranged_fields else p


def with_dynamic_m(problem: Problem) -> Problem:
    """Return a product with m as an argument, and any other problem as it is."""
    if not isinstance(problem.fields, DynamicM):
        return problem
    return dataclasses.replace(problem, fields=dataclasses.replace(problem.fields, dynamic_m=True))


def as_one_matrix(problem: Problem) -> Problem:
    """Return a batch of products that share their B as one product of all their rows, and any other as it is.

    The two have the same memory and the same programs, so one range of m serves every batch.
    """
    p = problem.fields
    if not (problem.is_built_in and getattr(p, "shared_b", False)):
        return problem
    return dataclasses.replace(problem, fields=dataclasses.replace(p, batch=1, m=p.batch * p.m))


def m_macros(m: int, is_dynamic: bool) -> Macros:
    """Return the macros of dynamic_m.cl."""
    return {"DYNAMIC_M": 1} if is_dynamic else {"M": m}


def m_args(m: int, is_dynamic: bool) -> list[Argument]:
    """Return the arguments for dynamic_m.cl's M_PARAMETER."""
    return [np.int32(m)] if is_dynamic else []


def guided_by_size(kernel: Kernel) -> Kernel:
    """Return a kernel that, with `dynamic_m`, starts from and prefers the configs that it has for that one m.

    Its space under `dynamic_m` must hold its space at every fixed m.
    """

    @functools.lru_cache(maxsize=16)
    def at_own_size(p: DynamicM) -> tuple[DynamicM, Space]:
        fixed = dataclasses.replace(p, dynamic_m=False)
        return fixed, kernel.space(fixed)

    def default(p: Any, device: Device) -> Config:
        if not p.dynamic_m:
            return kernel.default(p, device)
        fixed, space = at_own_size(p)
        return next(Grid(space).nearest(kernel.default(fixed, device)))

    def suits(p: Any, config: Config, device: Device) -> bool:
        if not p.dynamic_m:
            return kernel.suits(p, config, device)
        fixed, space = at_own_size(p)
        return space.objection(config) is None and kernel.suits(fixed, config, device)

    return dataclasses.replace(kernel, default=default, suits=suits)

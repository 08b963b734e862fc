"""A whole space as numpy arrays that broadcast against each other, for a formula that rates every config at once."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuner.core.expression import parse
from tuner.core.plan import Array
from tuner.core.space import Config, Grid, Space
from tuner.core.vectorized import evaluate_all

# Some parameters' values in many configs.
Columns = dict[str, Array]


class CrossedSpace:
    """A space of numbers with written rules, as an array with one axis for each group of its parameters.

    An axis has only those combinations of its group's values that the rules within the group allow. So where related
    parameters are grouped, the array is little larger than the legal configs, and is made without listing those. A part
    of a formula that reads few groups stays small too.

    Attributes:
        values: Each parameter's values, along its group's axis. A formula takes this in place of one config.
    """

    def __init__(self, space: Space, groups: Sequence[Sequence[str]]) -> None:
        self._space = space
        self._groups = groups
        self.values = _along_axes(space, groups)

    def least(self, costs: Array) -> tuple[float, dict[str, Any]]:
        """Return the least cost of a legal config, and the first such config; or infinity and an empty one."""
        costs = np.where(_are_legal(self._space, self.values), costs, np.inf)
        least = float(costs.min(initial=np.inf))
        if least == np.inf:
            return least, {}

        tied = {
            name: np.broadcast_to(self.values[name], costs.shape)[costs == least] for name in self._space.parameters
        }
        configs = [
            dict(zip(tied, row, strict=True)) for row in zip(*(each.tolist() for each in tied.values()), strict=True)
        ]
        return least, min(configs, key=Grid(self._space).point)

    def index(self, config: Config) -> tuple[int, ...]:
        """Return a legal config's place in the array."""
        groups = zip(self._groups, self._places, strict=True)
        return tuple([places[tuple([config[name] for name in names])] for names, places in groups])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values[names[0]].size for names in self._groups)

    @functools.cached_property
    def _places(self) -> list[dict[tuple[Any, ...], int]]:
        """For each group, the place of each of its combinations along its axis."""
        places = []
        for names in self._groups:
            columns = [self.values[name].reshape(-1).tolist() for name in names]
            places.append({combination: place for place, combination in enumerate(zip(*columns, strict=True))})
        return places


def legal_columns(space: Space, groups: Sequence[Sequence[str]]) -> Columns:
    """Return a column for each parameter of the `groups`, with the combinations that the rules among them allow.

    Each group's own rules are applied before it is crossed with the others. So where related parameters are grouped,
    little more than the legal combinations is ever made.
    """
    return keep_legal(space, _along_axes(space, groups))


def keep_legal(space: Space, values: Mapping[str, Array]) -> Columns:
    """Broadcast some parameters' values against each other, and return the combinations that their rules allow."""
    is_legal = _are_legal(space, values)
    return {name: np.broadcast_to(each, is_legal.shape)[is_legal] for name, each in values.items()}


def _along_axes(space: Space, groups: Sequence[Sequence[str]]) -> Columns:
    """Return the combinations that each group's own rules allow, along an axis for each group."""
    crossed: Columns = {}
    for axis, names in enumerate(groups):
        grids = np.meshgrid(*(space.parameters[name] for name in names), indexing="ij", sparse=True)
        own = keep_legal(space, dict(zip(names, grids, strict=True)))
        shape = [-1 if each == axis else 1 for each in range(len(groups))]
        crossed |= {name: column.reshape(shape) for name, column in own.items()}
    return crossed


def _are_legal(space: Space, values: Mapping[str, Array]) -> Array:
    """Apply the rules that read only these parameters."""
    is_legal = np.ones(np.broadcast_shapes(*(each.shape for each in values.values())), bool)
    known = {**space.sizes, **values}
    for rule in map(str, space.rules):
        if parse(rule).names <= known.keys():
            found = evaluate_all(rule, known)
            if found is None:
                raise ValueError(f"the rule {rule!r} cannot be applied to arrays")
            is_legal &= (found != 0) & ~np.isnan(found)
    return is_legal

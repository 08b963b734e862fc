"""A whole space as numpy arrays that broadcast against each other, for a formula that rates every config at once."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuner.core.expression import parse
from tuner.core.plan import Array
from tuner.core.space import Config, Grid, Space
from tuner.core.vectorized import evaluate_all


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
        self._rules = list(map(str, space.rules))
        self.values: dict[str, Array] = {}
        for axis, names in enumerate(groups):
            shape = [-1 if each == axis else 1 for each in range(len(groups))]
            self.values |= {name: column.reshape(shape) for name, column in self._combinations(names).items()}

    def least(self, costs: Array) -> tuple[float, dict[str, Any]]:
        """Return the least cost of a legal config, and the first such config; or infinity and an empty one."""
        for rule in self._rules:
            costs = np.where(self._holds(rule, self.values), costs, np.inf)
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

    def _combinations(self, names: Sequence[str]) -> dict[str, Array]:
        """Return a group's combinations of values, as columns. The rules that read only this group are used up."""
        grids = np.meshgrid(*(self._space.parameters[name] for name in names), indexing="ij")
        columns = {name: grid.reshape(-1) for name, grid in zip(names, grids, strict=True)}

        is_legal = np.ones(grids[0].size, bool)
        for rule in [rule for rule in self._rules if parse(rule).names <= {*names, *self._space.sizes}]:
            is_legal &= self._holds(rule, columns)
            self._rules.remove(rule)
        return {name: column[is_legal] for name, column in columns.items()}

    def _holds(self, rule: str, values: Mapping[str, Array]) -> Array:
        found = evaluate_all(rule, {**self._space.sizes, **values})
        if found is None:
            raise ValueError(f"the rule {rule!r} cannot be applied to arrays")
        return np.asarray((found != 0) & ~np.isnan(found))

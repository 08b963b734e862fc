"""Choosing the few configs whose mean loss over a range is least, and the cells that each of them serves."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tuner.search.ranges.cells import Cells
from tuner.search.samplers.surrogate import Floats

# A size without a config counts as this loss, so that no speed is bought with a gap.
_UNSERVED_LOSS = 1e6
# A further config must lower the mean loss by this much, and a further threshold by the second. Less is noise.
_LEAST_CONFIG_GAIN = 0.005
_LEAST_THRESHOLD_GAIN = 0.001
# What a size loses beyond this part counts so many times more, so that no stretch of sizes is left far behind. That
# decides only between subsets whose mean losses are within the third of each other.
_BEARABLE_LOSS = 0.15
_EXCESS_WEIGHT = 3.0
_MEAN_LOSS_SLACK = 0.01
# Up to so many subsets are all tried. Beyond that, one is grown and then improved by swaps.
_MOST_SUBSETS = 5000
# Each chosen config has so many runners-up.
_SWAPS = 3


class Choice(NamedTuple):
    """The configs that serve a range, as rows of the losses.

    Attributes:
        servers: For each cell, the row that serves it, or None.
        loss_by_count: The mean loss of the sizes that are served, with at most so many configs.
        runners_up: The other rows that would serve with another count, or come nearest to replacing one that serves.
        counted: The rows that serve with any of those counts.
        cost: What the choice minimises: the cautious mean loss, in which large losses and gaps count more.
    """

    servers: list[int | None]
    loss_by_count: dict[int, float]
    runners_up: list[int]
    counted: set[int]
    cost: float


def choose_configs(
    cells: Cells, losses: Floats, legal_shares: Floats, max_configs: int, expected: Floats | None = None
) -> Choice:
    """Choose at most so many configs, which serve all the sizes that they can, with the least mean loss.

    Args:
        cells: The range.
        losses: A row for each config, with its loss in each cell.
        legal_shares: In the same shape, the part of a cell's sizes that a config may serve.
        max_configs: The most configs to keep.
        expected: The losses to report, where those to choose by err on the slow side.
    """
    plain_costs = _costs(cells, losses, legal_shares)
    costs = _costs(cells, losses + _EXCESS_WEIGHT * np.maximum(0, losses - _BEARABLE_LOSS), legal_shares)

    def best_subset(count: int, smaller: Sequence[int]) -> Sequence[int]:
        least_mean = _best_subset(plain_costs, count, smaller)
        most_even = _best_subset(costs, count, smaller)
        is_as_good = _total(plain_costs, most_even) <= _total(plain_costs, least_mean) + _MEAN_LOSS_SLACK
        return most_even if is_as_good else least_mean

    subsets = {1: best_subset(1, ())}
    count = 1
    while True:
        subsets[count + 1] = best_subset(count + 1, subsets[count])
        gain = max(_total(each, subsets[count]) - _total(each, subsets[count + 1]) for each in (plain_costs, costs))
        if count == max_configs or gain < _LEAST_CONFIG_GAIN:
            break
        count += 1

    servers = _servers(cells, costs, legal_shares, subsets[count])
    others = [row for subset in subsets.values() for row in subset if row not in servers]
    reported = losses if expected is None else expected
    others = [*reversed(others), *_best_swaps(_costs(cells, reported, legal_shares), subsets[count])]
    loss_by_count = {each: _mean_loss(cells, reported, legal_shares, costs, rows) for each, rows in subsets.items()}
    counted = {row for subset in subsets.values() for row in subset}
    return Choice(servers, loss_by_count, list(dict.fromkeys(others)), counted, _total(costs, subsets[count]))


def _costs(cells: Cells, losses: Floats, legal_shares: Floats) -> Floats:
    return np.asarray(cells.weights * (legal_shares * losses + (1 - legal_shares) * _UNSERVED_LOSS))


def _best_swaps(costs: Floats, subset: Sequence[int]) -> list[int]:
    """Return, for each row of a subset, the few others that would do best in its place."""
    others = [row for row in range(len(costs)) if row not in subset]
    swaps = []
    for replaced in subset:
        rest = [row for row in subset if row != replaced]
        totals = {row: _total(costs, [*rest, row]) for row in others}
        swaps += sorted(totals, key=totals.__getitem__)[:_SWAPS]
    return swaps


def _total(costs: Floats, rows: Sequence[int]) -> float:
    return float(costs[list(rows)].min(axis=0).sum())


def _cheapest(costs: Floats, subsets: Sequence[Sequence[int]]) -> Sequence[int]:
    """Return the one of some subsets, all of one length, whose least costs sum to the least."""
    totals = costs[np.array(subsets)].min(axis=1).sum(axis=1)
    return subsets[int(totals.argmin())]


def _best_subset(costs: Floats, count: int, smaller: Sequence[int]) -> Sequence[int]:
    """Return so many rows whose least costs sum to the least. `smaller` is the best subset of one row fewer."""
    rows = range(len(costs))
    if count >= len(rows):
        return rows
    if math.comb(len(rows), count) <= _MOST_SUBSETS:
        return _cheapest(costs, list(itertools.combinations(rows, count)))

    best = _cheapest(costs, [[*smaller, row] for row in rows if row not in smaller])
    while True:
        swaps = ([*best[:place], row, *best[place + 1 :]] for place in range(count) for row in rows if row not in best)
        swapped = _cheapest(costs, list(swaps))
        if _total(costs, swapped) >= _total(costs, best):
            return best
        best = swapped


def _mean_loss(cells: Cells, losses: Floats, legal_shares: Floats, costs: Floats, rows: Sequence[int]) -> float:
    chosen = np.array(rows)[costs[list(rows)].argmin(axis=0)]
    columns = np.arange(len(chosen))
    weights = cells.weights * legal_shares[chosen, columns]
    return float(weights @ losses[chosen, columns] / weights.sum()) if weights.any() else math.inf


def _servers(cells: Cells, costs: Floats, legal_shares: Floats, rows: Sequence[int]) -> list[int | None]:
    """Give each cell one of the rows, a line of the last axis at a time."""
    length = len(cells.axes[-1])
    own_costs = costs[list(rows)]

    servers: list[int | None] = []
    for start in range(0, len(cells.boxes), length):
        line = slice(start, start + length)
        # The line's share of the weight scales what a threshold must gain in it.
        path = _cheapest_path(own_costs[:, line], _LEAST_THRESHOLD_GAIN * cells.weights[line].sum())
        for cell, place in enumerate(path, start):
            servers.append(rows[place] if legal_shares[rows[place], cell] else None)
    return servers


def _cheapest_path(costs: Floats, switch_cost: float) -> list[int]:
    """Return a row for each column, so that their costs and those of the switches sum to the least (Viterbi)."""
    rows = np.arange(len(costs))
    totals = costs[:, 0]
    origins = []
    for column in costs.T[1:]:
        stays = totals <= totals.min() + switch_cost
        origins.append(np.where(stays, rows, totals.argmin()))
        totals = np.where(stays, totals, totals.min() + switch_cost) + column

    path = [int(totals.argmin())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return path[::-1]

"""Finding out in a few builds whether a build error is the source's own, whatever the config."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tuner.core import Config, Grid, Outcome, Route
from tuner.core.space import config_key

_SUSPECTED_AT, _MOST_PROBES, _DRAWN = 3, 24, 500


class RepeatedError:
    """It watches one route's outcomes. While all are the same build error, it proposes configs that differ most:
    the two corners of the space, and then those with the most values that were not yet tried.
    """

    def __init__(self, route: Route, fits: Callable[[Config], bool]) -> None:
        self._route, self._fits = route, fits
        self._messages: set[str | None] = set()
        self._tried: list[frozenset[tuple[str, Any]]] = []
        self._is_covered = False

    @property
    def message(self) -> str:
        return "".join(filter(None, self._messages))

    @property
    def is_suspected(self) -> bool:
        return len(self._tried) >= _SUSPECTED_AT and len(self._messages) == 1 and None not in self._messages

    @property
    def is_settled(self) -> bool:
        return self.is_suspected and self._is_covered

    def record(self, config: Config, outcome: Outcome) -> None:
        log = outcome.evidence.get("log", "")
        # An #error or an assertion is how a source refuses some configs, unless it is ours for a missing include.
        is_refusal = ("#error" in log and "cannot find the include" not in log) or "assert" in log.lower()
        self._messages.add(outcome.evidence["message"] if outcome.status == "build_failed" and not is_refusal else None)
        self._tried.append(config_key(config))

    def next_probe(self) -> dict[str, Any] | None:
        config = next(self._probes, None)
        self._is_covered = config is None
        return config

    @functools.cached_property
    def _probes(self) -> Iterator[dict[str, Any]]:
        grids, rng = {name: Grid(stage.space) for name, stage in self._route.stages.items()}, np.random.default_rng(0)
        parts = {}
        for name, grid in grids.items():
            points = grid.listing.points
            rows = [points.sum(axis=1).argmin(), points.sum(axis=1).argmax(), *rng.integers(len(points), size=_DRAWN)]
            parts[name] = [grid.config(points[row].tolist()) for row in rows]
        drawn = [self._route.join(dict(zip(parts, each, strict=True))) for each in zip(*parts.values(), strict=True)]
        configs = list(filter(self._fits, drawn))
        yield from configs[:2]
        covered = set().union(*map(config_key, configs[:2]))
        for _ in range(_MOST_PROBES if configs else 0):
            covered = covered.union(*self._tried)
            best = max(configs, key=lambda config: len(config_key(config) - covered))
            if config_key(best) <= covered:
                return
            covered |= config_key(best)
            yield best

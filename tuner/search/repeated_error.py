"""Finding out in a few builds whether a build error is the source's own, whatever the config."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tuner.core import Config, Grid, Outcome, Route
from tuner.core.space import config_key

# After this many trials that all fail with one build error, the source is suspected.
_SUSPECTED_AT = 3
# At most this many probes follow the two corners. They are chosen from this many random configs.
_MOST_PROBES = 24
_DRAWN = 500


class RepeatedError:
    """A watch on one route's outcomes, for a build error that every config has.

    While all are the same build error, it proposes *probes*, the configs that differ most: the two corners of the
    space, and then those with the most values that were not yet tried.
    """

    def __init__(self, route: Route, fits: Callable[[Config], bool]) -> None:
        self._route = route
        self._fits = fits
        self._messages: set[str | None] = set()  # None stands for any outcome that does not blame the source.
        self._tried: list[frozenset[tuple[str, Any]]] = []
        self._has_run_out_of_probes = False

    @property
    def message(self) -> str:
        """The one build error, where `is_suspected` holds."""
        return "".join(filter(None, self._messages))

    @property
    def is_suspected(self) -> bool:
        """Whether enough trials have run, and all have failed with the same build error."""
        return len(self._tried) >= _SUSPECTED_AT and len(self._messages) == 1 and None not in self._messages

    @property
    def is_settled(self) -> bool:
        """Whether every probe has been proposed, and the suspicion stands."""
        return self.is_suspected and self._has_run_out_of_probes

    def record(self, config: Config, outcome: Outcome) -> None:
        log = outcome.evidence.get("log", "")
        # An #error or an assertion is how a source refuses some configs, unless it is ours for a missing include.
        is_refusal = ("#error" in log and "cannot find the include" not in log) or "assert" in log.lower()
        blames_source = outcome.status == "build_failed" and not is_refusal

        self._messages.add(outcome.evidence["message"] if blames_source else None)
        self._tried.append(config_key(config))

    def next_probe(self) -> dict[str, Any] | None:
        config = next(self._probes, None)
        self._has_run_out_of_probes = config is None
        return config

    @functools.cached_property
    def _probes(self) -> Iterator[dict[str, Any]]:
        configs = self._corners_then_random()
        if not configs:
            return
        corners = configs[:2]
        yield from corners

        # Greedily cover the pairs of a parameter and a value that no trial or probe has had.
        covered = set().union(*map(config_key, corners))
        for _ in range(_MOST_PROBES):
            covered = covered.union(*self._tried)
            newest = max(configs, key=lambda config: len(config_key(config) - covered))
            if config_key(newest) <= covered:
                return
            covered |= config_key(newest)
            yield newest

    def _corners_then_random(self) -> list[dict[str, Any]]:
        """Return the config with the earliest values, that with the latest, and random ones, as far as they fit."""
        rng = np.random.default_rng(0)
        by_stage = {}
        for name, stage in self._route.stages.items():
            grid = Grid(stage.space)
            points = grid.listing.points
            index_sums = points.sum(axis=1)
            rows = [index_sums.argmin(), index_sums.argmax(), *rng.integers(len(points), size=_DRAWN)]
            by_stage[name] = [grid.config(points[row].tolist()) for row in rows]

        configs = []
        for parts in zip(*by_stage.values(), strict=True):
            configs.append(self._route.join(dict(zip(by_stage, parts, strict=True))))
        return list(filter(self._fits, configs))

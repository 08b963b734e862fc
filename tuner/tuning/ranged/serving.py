"""Which configs may serve which sizes, by the rules and by their failures, and the best choice among them."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from tuner.core import BoundKernel, Candidate, Misfit, Outcome
from tuner.search.ranges.cells import Cells
from tuner.search.ranges.choice import choose_configs
from tuner.search.ranges.losses import LossModel
from tuner.search.ranges.sizes import (
    Box,
    Size,
    ends_of,
    is_at_most,
    is_inside,
    rounder_sizes,
    sample_sizes,
    scattered_sizes,
)
from tuner.tuning.ranged.trials import RangeTrials, SizedProblem

# These failures may come of a size's demands alone, and never pass for a result.
_LOUD_FAILURES = ("timeout", "launch_failed")
# Where a table cannot hold a user's rules, they are tried at so many sizes of each piece: for a call, whose test is
# quick, and for an operation, which makes a plan each time.
_CALL_RULE_TESTS = 4096
_OPERATION_RULE_TESTS = 256
# Up to so many sizes that were ruled out get cells of their own, so that their neighbours are still served.
_MOST_SINGLED_OUT = 16


class Service(NamedTuple):
    """A choice of configs for a range.

    Attributes:
        pieces: The config of each box of sizes.
        gaps: The boxes with sizes that have no config, each with whether some of its sizes do have one.
        loss_by_count: The expected mean loss with so many configs.
        runners_up: The configs that would serve with one config more or fewer, or that come nearest to replacing one.
    """

    pieces: dict[Box, Candidate]
    gaps: dict[Box, bool]
    loss_by_count: dict[int, float]
    runners_up: list[Candidate]

    @property
    def configs(self) -> list[Candidate]:
        return list(dict.fromkeys(self.pieces.values()))


class Serving:
    """The judge of where a config may serve.

    Nearly all sizes that it serves are never run. A config that was wrong at one size may be so at any of those, so it
    serves none. One that only timed out, or did not launch, beyond all sizes at which it passed, serves up to those.
    """

    def __init__(self, trials: RangeTrials) -> None:
        self._trials = trials
        self._problem = trials.problem
        self._device = trials.runner.device
        self._coarse_cells = Cells(trials.ranges)
        self._legal: dict[Candidate, dict[Size, bool]] = {}
        self._misfits: dict[Candidate, set[Size]] = {}

        self._kernel_at = functools.cache(self._bind_kernel)
        self._breaks_of = functools.cache(self._find_breaks)
        self._samples_of: Callable[[Box], list[Size]] = functools.cache(lambda box: sample_sizes(box, trials.steps))

    def is_legal(self, candidate: Candidate, size: Size) -> bool:
        """Say whether a config obeys the rules, and fits the device, at a size."""
        known = self._legal.setdefault(candidate, {})
        if size not in known:
            if self._problem.is_legal:
                known[size] = self._problem.is_legal(candidate.config, self._trials.named(size), self._device)
            else:
                kernel = self._kernel_at(candidate.kernel, size)
                known[size] = kernel is not None and kernel.fits(candidate.config)
        return known[size]

    def holds_throughout(self, candidate: Candidate, box: Box) -> bool:
        """Try a config's rules at many sizes of its piece, unless a lookup will. Rule out those that break them."""
        if self._has_rules or self._problem.is_built_in:  # The resolver makes a built-in config legal.
            return True
        count = _CALL_RULE_TESTS if self._problem.is_legal else _OPERATION_RULE_TESTS
        illegal = [
            size for size in scattered_sizes(box, self._trials.steps, count) if not self.is_legal(candidate, size)
        ]
        for size in illegal:
            self.rule_out(candidate, size)
        return not illegal

    def known_legal_sizes(self, candidate: Candidate, box: Box) -> list[Size]:
        return [size for size, is_legal in self._legal[candidate].items() if is_legal and is_inside(size, box)]

    def rule_out(self, candidate: Candidate, size: Size) -> None:
        """Keep a config from the cell of a size that it does not fit, which that cell's samples did not show."""
        self._legal[candidate][size] = False
        self._misfits.setdefault(candidate, set()).add(size)

    def open_for(self, candidate: Candidate, size: Size) -> SizedProblem | None:
        """Open a size at which a config is thought legal. Where it is not, rule that out and return None."""
        sized = self._trials.open(size)
        if sized and sized.bound.fits(candidate):
            return sized
        self.rule_out(candidate, size)
        return None

    def legal_near(self, candidate: Candidate, sizes: Iterable[Size], box: Box) -> list[Size]:
        """Return each size, or the least round one beside it in a box at which a config is legal."""
        found = []
        for size in sizes:
            rounder = rounder_sizes(size, box, self._trials.steps)
            if legal := next((each for each in rounder if self.is_legal(candidate, each)), None):
                found.append(legal)
        return list(dict.fromkeys(found))

    def may_run(self, candidate: Candidate, size: Size) -> bool:
        """Say whether a config is legal at a size, and has failed neither there nor at a smaller one."""
        is_too_large = any(is_at_most(failed, size) for failed in self._trials.failed_at(candidate))
        return not is_too_large and self.is_legal(candidate, size)

    def distrusted(self) -> dict[Candidate, Outcome]:
        """Return the configs that may serve no size, each with the failure that shows it."""
        found = {}
        for candidate, failures in self._trials.failures().items():
            passes = self._trials.passed_at(candidate)
            for size, outcome in failures.items():
                is_loud = outcome.status in _LOUD_FAILURES and "unsimulated" not in outcome.evidence
                if not is_loud or any(is_at_most(size, passed) for passed in passes):
                    found[candidate] = outcome
        return found

    def model_of(self, times_ns: Mapping[Size, Mapping[Candidate, float]]) -> LossModel[Candidate]:
        """Return the model of the trusted configs' times. The speed of a wrong one is no loss to the others."""
        distrusted = self.distrusted()
        return LossModel(
            {size: {each: own[each] for each in own if each not in distrusted} for size, own in times_ns.items()}
        )

    def choose(self, model: LossModel[Candidate], candidates: Collection[Candidate]) -> Service | None:
        """Return the best choice among some configs of a model, or None where they serve no size."""
        rows = list(candidates)
        if not rows:
            return None
        breaks = [set().union(*each) for each in zip(*map(self._breaks_of, rows), strict=True)]
        misfits = set().union(*self._misfits.values())
        if len(breaks) == 1 and len(misfits) <= _MOST_SINGLED_OUT:
            breaks[0] |= {size + step for (size,) in misfits for step in (0, *self._trials.steps)}
        cells = Cells(self._trials.ranges, breaks)

        failures = self._trials.failures()
        losses = np.array([model.losses(candidate, cells.centres) for candidate in rows])
        shares = np.array([self._legal_shares(candidate, cells, candidate in failures) for candidate in rows])
        if not shares.any():
            return None
        expected = np.array([model.losses(candidate, cells.centres, is_cautious=False) for candidate in rows])
        choice = choose_configs(cells, losses, shares, self._problem.max_configs, expected)

        pieces = cells.joined([None if row is None else rows[row] for row in choice.servers])
        served = [0.0 if row is None else shares[row, cell] for cell, row in enumerate(choice.servers)]
        gaps = cells.joined([None if share == 1 else bool(share) for share in served])
        return Service(pieces, gaps, choice.loss_by_count, [rows[row] for row in choice.runners_up])

    def unserved_sizes(self, candidates: Collection[Candidate]) -> list[Size]:
        """Return samples of the sizes at which none of some configs is legal."""
        samples = (size for box in self._coarse_cells.boxes for size in self._samples_of(box))
        return [size for size in samples if not any(self.is_legal(candidate, size) for candidate in candidates)]

    def _legal_shares(self, candidate: Candidate, cells: Cells, has_failed: bool) -> list[float]:
        """Return the part of each cell that a config may serve. A fraction needs rules that a lookup can apply."""
        passes = self._trials.passed_at(candidate)
        misfits = self._misfits.get(candidate, ())

        shares = []
        for box in cells.boxes:
            _, highest = ends_of(box)
            is_beyond = has_failed and not any(is_at_most(highest, passed) for passed in passes)
            if is_beyond or any(is_inside(size, box) for size in misfits):
                shares.append(0.0)
            elif self._has_rules:
                shares.append(float(np.mean([self.is_legal(candidate, size) for size in self._samples_of(box)])))
            else:
                shares.append(float(all(self.is_legal(candidate, size) for size in self._samples_of(box))))
        return shares

    @functools.cached_property
    def _has_rules(self) -> bool:
        return bool(self._problem.size_rules and self._problem.size_rules(self._device))

    def _find_breaks(self, candidate: Candidate) -> list[set[int]]:
        return self._coarse_cells.breaks_of(functools.partial(self.is_legal, candidate))

    def _bind_kernel(self, name: str, size: Size) -> BoundKernel | None:
        try:
            problem = self._problem.at(self._trials.named(size))
        except Misfit:
            return None
        kernel = next((each for each in problem.supported_kernels() if each.name == name), None)
        return BoundKernel(kernel, problem.fields, self._device, self._trials.settings.memory) if kernel else None

"""Which configs may serve which sizes, by the rules and by their failures, and the best choice among them."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tuner.core import BoundKernel, Candidate, Misfit, Outcome, traced_rules
from tuner.core.ranges import Sizes
from tuner.core.traced import Trace, Traced
from tuner.errors import InputError
from tuner.search.ranges.cells import Cells
from tuner.search.ranges.choice import Choice, choose_configs
from tuner.search.ranges.losses import LossModel
from tuner.search.ranges.sizes import (
    Box,
    Size,
    box_of,
    ends_of,
    is_at_most,
    is_inside,
    rounder_sizes,
    sample_sizes,
    scattered_sizes,
    size_count,
)
from tuner.search.samplers.surrogate import Floats
from tuner.tuning.ranged.legal_paths import legal_paths
from tuner.tuning.ranged.trials import RangeTrials, SizedProblem

# These failures may come of a size's demands alone, and never pass for a result.
_LOUD_FAILURES = ("timeout", "launch_failed")
# Where a table cannot hold a user's rules, they are tried at so many sizes of each piece: for a call, whose test is
# quick, and for an operation, which makes a plan each time.
_CALL_RULE_TESTS = 4096
_OPERATION_RULE_TESTS = 256
# Rules that cannot be followed are tried at every size, up to so many. That takes about a minute.
_MOST_CALL_SIZES = 1 << 20
_MOST_OPERATION_SIZES = 1 << 16
# Before the search, each config's rules are followed at so many sizes.
_EARLY_RULE_TESTS = 128
_KEPT_KERNELS = 4096
# Up to so many sizes that were ruled out get cells of their own, so that their neighbours are still served.
_MOST_SINGLED_OUT = 16


class Service(NamedTuple):
    """A choice of configs for a range.

    Attributes:
        pieces: The config of each box of sizes.
        gaps: The boxes with sizes that have no config, each with whether some of its sizes do have one.
        loss_by_count: The expected mean loss with so many configs.
        runners_up: The configs that would serve with one config more or fewer, or that come nearest to replacing one.
        cost: What the choice minimises, which is about its mean loss.
    """

    pieces: dict[Box, Candidate]
    gaps: dict[Box, bool]
    loss_by_count: dict[int, float]
    runners_up: list[Candidate]
    cost: float

    @property
    def configs(self) -> list[Candidate]:
        return list(dict.fromkeys(self.pieces.values()))

    def config_at(self, size: Size) -> Candidate | None:
        return next((candidate for box, candidate in self.pieces.items() if is_inside(size, box)), None)


class Serving:
    """The judge of where a config may serve.

    Nearly all sizes that it serves are never run. A config that was wrong at one size may be so at any of those, so it
    serves none. One that only timed out, or did not launch, beyond all sizes at which it passed, serves up to those.

    Attributes:
        paths: For a piece whose rules a table cannot hold, the conditions that stand in for them, if it needs any.
    """

    def __init__(self, trials: RangeTrials) -> None:
        self._trials = trials
        self._problem = trials.problem
        self._device = trials.runner.device
        self._coarse_cells = Cells(trials.ranges)
        self._legal: dict[Candidate, dict[Size, bool]] = {}
        self._misfits: dict[Candidate, set[Size]] = {}
        self._examined: set[Candidate] = set()  # The configs whose rules were tried all over the range.
        self.paths: dict[tuple[Candidate, Box], list[list[str]]] = {}

        self._kernel_at = functools.lru_cache(_KEPT_KERNELS)(self._bind_kernel)
        self._is_legal_everywhere = functools.cache(self._fits_all_rows)
        self._breaks_of = functools.cache(self._find_breaks)
        self._samples_of: Callable[[Box], list[Size]] = functools.cache(lambda box: sample_sizes(box, trials.steps))

    def is_legal(self, candidate: Candidate, size: Size) -> bool:
        """Say whether a config obeys the rules, and fits the device, at a size."""
        known = self._legal.setdefault(candidate, {})
        if size not in known:
            known[size] = self._is_legal_everywhere(candidate) or self._fits(candidate, size)
        return known[size]

    def holds_throughout(self, candidate: Candidate, box: Box) -> bool:
        """Make sure that a lookup gives a piece's config only where it is legal. Rule out the sizes where it is not.

        Where the table cannot hold the rules, a small piece is tried at every size. A large one is tried at many, and
        gets the `paths` of those. Where its rules cannot be followed, that too is tried at every size.
        """
        if self._has_rules or self._problem.is_built_in:  # The resolver makes a built-in config legal.
            return True
        if (candidate, box) in self.paths:
            return True

        steps = self._trials.steps
        sample_count = _CALL_RULE_TESTS if self._problem.is_legal else _OPERATION_RULE_TESTS
        sample = scattered_sizes(box, steps, sample_count)
        if not self._is_legal_at_all(candidate, sample):
            return False

        paths: list[list[str]] | None = []
        if size_count(box, steps) > sample_count:
            named = [self._trials.named(size) for size in (*sample, *self.legal_near(candidate, ends_of(box), box))]
            paths = legal_paths(functools.partial(self._trace_rules, candidate), named)
        if paths is None and not self._is_legal_at_all(candidate, self._every_size(box)):
            return False
        self.paths[candidate, box] = paths or []
        return True

    def require_followable_rules(self, candidates: Iterable[Candidate]) -> None:
        """Raise InputError where `holds_throughout` would do so for one of some configs, over all its legal sizes."""
        whole, steps = box_of(self._trials.ranges), self._trials.steps
        if self._has_rules or self._problem.is_built_in or size_count(whole, steps) <= self._most_sizes_tried:
            return

        sample = [*scattered_sizes(whole, steps, _EARLY_RULE_TESTS), *ends_of(whole)]
        for candidate in candidates:
            legal = [size for size in sample if self.is_legal(candidate, size)]
            named = list(map(self._trials.named, legal))
            if legal_paths(functools.partial(self._trace_rules, candidate), named) is None:
                self._require_few_sizes(tuple((min(axis), max(axis)) for axis in zip(*legal, strict=True)))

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

    def model_of(
        self, times_ns: Mapping[Size, Mapping[Candidate, float]], noise: Mapping[Size, float] | None = None
    ) -> LossModel[Candidate]:
        """Return the model of the trusted configs' times. The speed of a wrong one is no loss to the others."""
        distrusted = self.distrusted()
        trusted = {size: {each: own[each] for each in own if each not in distrusted} for size, own in times_ns.items()}
        return LossModel(trusted, noise)

    def choose(self, model: LossModel[Candidate], candidates: Collection[Candidate]) -> Service | None:
        """Return the best choice among some configs of a model, or None where they serve no size.

        Trying a config's rules all over the range is slow. So each is taken to be legal everywhere until that would
        have it chosen, and the choice is then made again with its real sizes.
        """
        rows = list(candidates)
        with self._trials.runner.stopwatch.spending("sampling"):
            while rows:
                cells = self._cells_for([each for each in rows if each in self._examined])
                failures = self._trials.failures()
                shares = np.array([self._legal_shares(candidate, cells, candidate in failures) for candidate in rows])
                if not shares.any():
                    break

                losses = np.array([model.losses(candidate, cells.centres) for candidate in rows])
                expected = np.array([model.losses(candidate, cells.centres, is_cautious=False) for candidate in rows])
                choice = choose_configs(cells, losses, shares, self._problem.max_configs, expected)

                counted = {rows[row] for row in choice.counted}
                if counted <= self._examined:
                    return _service_of(choice, rows, cells, shares)
                self._examined |= counted
        return None

    def unserved_sizes(self, candidates: Collection[Candidate]) -> list[Size]:
        """Return samples of the sizes at which none of some configs is legal."""
        samples = (size for box in self._coarse_cells.boxes for size in self._samples_of(box))
        return [size for size in samples if not any(self.is_legal(candidate, size) for candidate in candidates)]

    def _cells_for(self, candidates: Sequence[Candidate]) -> Cells:
        """Return cells that begin wherever the rules change their verdict on one of some configs."""
        breaks: list[set[int]] = [set() for _ in self._trials.ranges]
        for candidate in candidates:
            for axis, own in zip(breaks, self._breaks_of(candidate), strict=True):
                axis |= own

        misfits = set().union(*self._misfits.values())
        if len(breaks) == 1 and len(misfits) <= _MOST_SINGLED_OUT:
            breaks[0] |= {size + step for (size,) in misfits for step in (0, *self._trials.steps)}
        return Cells(self._trials.ranges, breaks)

    def _legal_shares(self, candidate: Candidate, cells: Cells, has_failed: bool) -> list[float]:
        """Return the part of each cell that a config may serve. A fraction needs rules that a lookup can apply."""
        if candidate not in self._examined:
            return [1.0] * len(cells.boxes)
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

    def _fits(self, candidate: Candidate, size: Size) -> bool:
        if self._problem.is_legal:
            return self._problem.is_legal(candidate.config, self._trials.named(size), self._device)
        kernel = self._kernel_at(candidate.kernel, size)
        return kernel is not None and kernel.fits(candidate.config)

    def _fits_all_rows(self, candidate: Candidate) -> bool:
        """Say whether a config of a product that takes its rows as an argument fits at both ends, and so between."""
        problem = self._problem
        if not problem.is_built_in or len(problem.ranges) > 1:
            return False
        is_argument = problem.operation.under_range(problem.fields, problem.ranges.keys()) != problem.fields
        return is_argument and all(self._fits(candidate, end) for end in ends_of(box_of(self._trials.ranges)))

    def _is_legal_at_all(self, candidate: Candidate, sizes: Iterable[Size]) -> bool:
        illegal = [size for size in sizes if not self._fits(candidate, size)]
        for size in illegal:
            self.rule_out(candidate, size)
        return not illegal

    @property
    def _most_sizes_tried(self) -> int:
        return _MOST_CALL_SIZES if self._problem.is_legal else _MOST_OPERATION_SIZES

    def _every_size(self, box: Box) -> list[Size]:
        self._require_few_sizes(box)
        return scattered_sizes(box, self._trials.steps, self._most_sizes_tried)

    def _require_few_sizes(self, box: Box) -> None:
        if size_count(box, self._trials.steps) > self._most_sizes_tried:
            names = " and ".join(self._problem.ranges)
            raise InputError(
                f"a function of {names} decides where a config is legal, and a table cannot follow it. It can be tried "
                f"at up to {self._most_sizes_tried:,} sizes, and the range has more. Write it as an expression, or "
                "with only Python's operators, min, max, ceil_div and round_up"
            )

    def _trace_rules(self, candidate: Candidate, sizes: Sizes, trace: Trace) -> bool:
        if self._problem.trace_rules:
            return self._problem.trace_rules(candidate.config, self._device, sizes, trace)
        kernel = next(each for each in self._problem.operation.kernels if each.name == candidate.kernel)
        traced = {name: Traced(size, name, trace) for name, size in sizes.items()}
        fields = dataclasses.replace(self._problem.at(sizes).fields, **traced)
        return traced_rules.is_legal(kernel, fields, candidate.config, sizes, trace)

    def _find_breaks(self, candidate: Candidate) -> list[set[int]]:
        return self._coarse_cells.breaks_of(functools.partial(self.is_legal, candidate))

    def _bind_kernel(self, name: str, size: Size) -> BoundKernel | None:
        try:
            problem = self._problem.at(self._trials.named(size))
        except Misfit:
            return None
        kernel = next((each for each in problem.supported_kernels() if each.name == name), None)
        return BoundKernel(kernel, problem.fields, self._device, self._trials.settings.memory) if kernel else None


def _service_of(choice: Choice, rows: Sequence[Candidate], cells: Cells, legal_shares: Floats) -> Service:
    pieces = cells.joined([None if row is None else rows[row] for row in choice.servers])
    served = [0.0 if row is None else legal_shares[row, cell] for cell, row in enumerate(choice.servers)]
    gaps = cells.joined([None if share == 1 else bool(share) for share in served])
    return Service(pieces, gaps, choice.loss_by_count, [rows[row] for row in choice.runners_up], choice.cost)

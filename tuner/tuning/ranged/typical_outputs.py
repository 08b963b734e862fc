"""How large a range's outputs typically are near a size, for a check of one that is small by chance.

A sum of signed values passes through zero as the size grows. No error may exceed a part of the output's root mean
square, so at such a size the rounding of a right kernel would be too much. In an array of sums, the other elements
give the scale. For a few sums, the sizes nearby do.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping

from tuner.checking.fitted_limit import root_mean_square
from tuner.core import Misfit
from tuner.core.problem import BoundProblem, Problem
from tuner.core.ranged_problem import RangedProblem
from tuner.core.ranges import Sizes
from tuner.core.space import EmptySpace
from tuner.runtime.trials.runner import Runner
from tuner.search.ranges.sizes import Size, box_of, is_at_most, octaves_between, probe_sizes, rounder_sizes
from tuner.tuning.measuring.trial_data import SEARCH_DATA_SEED, TrialData

# So many probes give the scale. They are smaller sizes, whose sums are no larger, or else so few doublings larger.
_NEIGHBOURS = 3
_LARGER_OCTAVES = 2


class TypicalOutputs:
    """The source of a range's ordinary problems, which know how large their outputs are at the sizes nearby."""

    def __init__(self, problem: RangedProblem, runner: Runner) -> None:
        self._problem = problem
        self._runner = runner
        self._ranges = list(problem.ranges.values())
        self._probes = set(probe_sizes(self._ranges))
        self._scales_near = functools.cache(self._find_scales_near)

    def problem_at(self, sizes: Sizes) -> Problem:
        """Return the problem at some sizes, as `RangedProblem.at` does."""
        size = tuple(sizes[name] for name in self._problem.ranges)
        return dataclasses.replace(self._problem.at(sizes), typical_output=functools.partial(self._typical, size))

    def _typical(self, size: Size, output: str) -> float:
        probes = sorted(self._probes - {size}, key=lambda each: (octaves_between(size, each), each))
        smaller = [each for each in probes if is_at_most(each, size)]
        larger = [each for each in probes if each not in smaller and octaves_between(size, each) <= _LARGER_OCTAVES]

        scales = [self._scales_near(each).get(output, 0.0) for each in [*smaller, *larger][:_NEIGHBOURS]]
        return math.hypot(*scales) / math.sqrt(len(scales) or 1)

    def _find_scales_near(self, probe: Size) -> Mapping[str, float]:
        """Return each float output's root mean square at a probe, or at the least round size that has a config."""
        steps = [each.multiple_of for each in self._ranges]
        for size in rounder_sizes(probe, box_of(self._ranges), steps):
            try:
                problem = self._problem.at(dict(zip(self._problem.ranges, size, strict=True)))
                if not problem.supported_kernels():
                    continue
                bound = BoundProblem(problem, self._runner.device)
                default = bound.default
            except (Misfit, EmptySpace):
                continue

            references = TrialData(bound, self._runner).case(default, SEARCH_DATA_SEED).answer.references
            outputs = {name: each.expected.reshape(-1) for name, each in references.items()}
            return {name: root_mean_square([each]) for name, each in outputs.items() if each.dtype.kind == "f"}
        return {}

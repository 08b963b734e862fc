"""Choosing a direct config, an indirect config, and the size at which to switch. Pure logic.

CLBlast runs its direct kernel where m * n * k is under the cube of the *switch*, and else its indirect one.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tuner.core import Config
from tuner.core.gemm_call import Size
from tuner.user.clblast.program import DIRECT, INDIRECT, MIN_INDIRECT_SIZE, SWITCH, Parameters

# Times within this ratio of each other count as equal.
TIE = 1.02


@dataclass(frozen=True, eq=False)
class Timed:
    """One kernel's config, with the routine's time at each size at which it is known to serve."""

    config: Config
    times_ns: dict[Size, float]


class Choice(NamedTuple):
    """All that is overridden."""

    direct: Timed
    indirect: Timed
    switch: int

    @property
    def parameters(self) -> Parameters:
        return {INDIRECT: self.indirect.config, DIRECT: self.direct.config, SWITCH: {MIN_INDIRECT_SIZE: self.switch}}

    def serving(self, size: Size) -> Timed:
        return self.direct if is_direct(size, self.switch) else self.indirect

    def time_ns(self, size: Size) -> float:
        return self.serving(size).times_ns.get(size, math.inf)


def is_direct(size: Size, switch: int) -> bool:
    return size.volume < switch**3


def as_shipped(parameters: Parameters, times_ns: Mapping[Size, float]) -> Choice:
    """Return the library's own choice. Each of its kernels is known only at the sizes that it serves."""
    switch = parameters[SWITCH][MIN_INDIRECT_SIZE]
    choice = Choice(Timed(parameters[DIRECT], {}), Timed(parameters[INDIRECT], {}), switch)
    for size, time_ns in times_ns.items():
        choice.serving(size).times_ns[size] = time_ns
    return choice


def switches_between(sizes: Iterable[Size]) -> list[int]:
    """Return a switch for each way to divide some sizes between the kernels, halfway between two neighbours."""
    volumes = sorted({size.volume for size in sizes})
    switches = [_cube_root(volumes[0])]
    for below, above in itertools.pairwise(volumes):
        least = _cube_root(below) + 1
        if least**3 <= above:
            switches.append(max(least, _cube_root(math.isqrt(below * above))))
    return [*switches, _cube_root(volumes[-1]) + 1]


def ranked_choices(
    pairs: Iterable[tuple[Timed, Timed]], shipped: Choice, sizes: Sequence[Size], others: Sequence[Size]
) -> list[Choice]:
    """Return the choices that are slower than `shipped` at none of the user's `sizes`, the best first.

    The best has the least total time at those sizes. Among equals, it loses least at the `others`, each of which
    counts alike. `pairs` are a direct config and an indirect one.
    """
    switches = dict.fromkeys([shipped.switch, *switches_between([*sizes, *others])])
    choices = [Choice(direct, indirect, switch) for direct, indirect in pairs for switch in switches]

    def is_no_slower(choice: Choice) -> bool:
        return all(math.inf > choice.time_ns(size) <= TIE * shipped.time_ns(size) for size in sizes)

    def cost(choice: Choice) -> tuple[float, float]:
        return sum(map(choice.time_ns, sizes)), sum(math.log(choice.time_ns(size)) for size in others)

    return sorted(filter(is_no_slower, choices), key=cost)


def _cube_root(volume: int) -> int:
    """Return the greatest whole number whose cube is not above a volume."""
    nearest = round(math.cbrt(volume))
    return nearest if nearest**3 <= volume else nearest - 1

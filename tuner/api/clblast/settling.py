"""From the search's best configs to one set of parameters that has passed through the library's own routine.

A config can be right as a kernel and fail in the routine, and the routine's time includes the library's own work,
such as making buffers. So:

1. Each finalist is checked in a routine that is forced to use it at every size. One that fails gives way to the next.
2. Those routines and the shipped one are timed at the user's sizes, and on a ladder of cubes.
3. `choice.py` picks two configs and a switch from those times.
4. That choice is checked as a whole, and timed against the shipped routine. If it fails or is slower, back to 3.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tuner.api.clblast.choice import TIE, Choice, Timed, as_shipped, ranked_choices
from tuner.api.clblast.request import Request
from tuner.api.clblast.routines import ORIENTATIONS, Routine, Routines, awkward_calls, time_side_by_side
from tuner.core import Config, describe_config
from tuner.core.gemm_call import GemmCall, Size
from tuner.errors import NoWorkingConfig
from tuner.user.clblast.program import DIRECT, INDIRECT, MIN_INDIRECT_SIZE, PARAMETERS, SWITCH, Parameters

# The switches that leave every size to one kernel. The library cubes a switch in 64 bits.
_FORCING_SWITCH = {INDIRECT: 0, DIRECT: 1 << 20}
# The library builds four direct kernels even where none will run. With one element for each work-item, that is quick.
_UNUSED_DIRECT = {name: 8 if "DIM" in name or name == "WGD" else 1 for name in PARAMETERS[DIRECT]}
# After so many failures of one kernel's configs, or of whole choices, the shipped parameters stay.
_MOST_FAILURES = 5

# The time for the rounds at one of the user's sizes, in steps 2 and 4. The ladder gets only the least rounds.
_CHOOSING_S = 0.3
_CONFIRMING_S = 0.7
# A direct kernel that takes this long, and this multiple of the best time, is not timed at larger sizes.
_COSTLY_NS = 20e6
_OUTCLASSED = 2
# Sizes around the switch are checked where the host's reference is quick: up to this switch.
_LARGEST_CHECKED_SWITCH = 1024


class Settled(NamedTuple):
    """The parameters to use, and what was measured on the way.

    Attributes:
        shipped_ns: The shipped routine's time at each of the user's sizes, or infinity where it fails.
        tuned_ns: The choice's times, from the same rounds.
        changed: The user's sizes at which the choice runs another kernel or config than the shipped one.
        rejected: The configs that failed in the routine.
    """

    choice: Choice
    shipped_ns: Mapping[Size, float]
    tuned_ns: Mapping[Size, float]
    changed: Sequence[Size]
    rejected: Sequence[Config]


class Settling:
    """The steps above, for one precision.

    Args:
        shipped: The library's own parameters.
        ladder: The sizes, beside the user's, by which the switch is chosen.
        notify: Takes a line on each config that gives way.
    """

    def __init__(
        self,
        request: Request,
        routines: Routines,
        shipped: Parameters,
        ladder: Sequence[Size],
        notify: Callable[[str], None],
    ) -> None:
        self._request = request
        self._routines = routines
        self._shipped = shipped
        self._ladder = [size for size in ladder if size not in request.sizes]
        self._notify = notify
        self._rejected: list[Config] = []

    def run(self, rankings: Mapping[str, Sequence[Config]], finalists: int) -> Settled:
        """Settle on the first few `finalists` that pass, of each kernel's configs. Those are ranked, the best first."""
        shipped_routine, forced = self._start_finalists(rankings, finalists)
        times_ns = self._time_at_all_sizes(shipped_routine, forced)
        shipped = as_shipped(self._shipped, times_ns[shipped_routine])

        timed = {INDIRECT: [shipped.indirect], DIRECT: [shipped.direct]}
        for routine, kernel in forced.items():
            routine.worker.close()
            if not self._gives_way(routine, kernel):
                timed[kernel].append(Timed(routine.parameters[kernel], times_ns[routine]))

        pairs = list(itertools.product(timed[DIRECT], timed[INDIRECT]))
        for _ in range(_MOST_FAILURES):
            ranked = ranked_choices(pairs, shipped, self._request.sizes, self._ladder)
            if not ranked or ranked[0].parameters == self._shipped:
                break
            if settled := self._confirm(ranked[0], shipped, shipped_routine, pairs):
                return settled
        return self._keep(shipped, shipped_routine)

    def _start_finalists(
        self, rankings: Mapping[str, Sequence[Config]], count: int
    ) -> tuple[Routine, dict[Routine, str]]:
        """Return the shipped routine, and the finalists' routines that have passed, each with its kernel's name."""
        waiting: dict[str, Iterator[Config]] = {}
        for kernel, configs in rankings.items():
            waiting[kernel] = iter(configs[: count + _MOST_FAILURES])
        entering = [(kernel, config) for kernel in waiting for config in itertools.islice(waiting[kernel], count)]

        shipped, *routines = self._routines.start([({}, []), *itertools.starmap(self._forcing, entering)])
        passed: dict[Routine, str] = {}
        while routines:
            for (kernel, _), routine in zip(entering, routines, strict=True):
                if not self._gives_way(routine, kernel):
                    passed[routine] = kernel

            lacking = [kernel for kernel in waiting if kernel not in passed.values()]
            entering = [(kernel, config) for kernel in lacking for config in itertools.islice(waiting[kernel], 1)]
            routines = self._routines.start(list(itertools.starmap(self._forcing, entering)))
        return shipped, passed

    def _forcing(self, kernel: str, config: Config) -> tuple[Parameters, list[GemmCall]]:
        switch = {MIN_INDIRECT_SIZE: _FORCING_SWITCH[kernel]}
        return {DIRECT: _UNUSED_DIRECT, kernel: config, SWITCH: switch}, awkward_calls()

    def _gives_way(self, routine: Routine, kernel: str) -> bool:
        """Say whether a finalist's routine has failed, and tell the user if so."""
        if routine.failure:
            config = routine.parameters[kernel]
            self._rejected.append(config)
            self._notify(f"{kernel} {describe_config(config)} fails in the routine, and gives way: {routine.failure}")
        return bool(routine.failure)

    def _time_at_all_sizes(self, shipped: Routine, forced: Mapping[Routine, str]) -> dict[Routine, dict[Size, float]]:
        playing = [shipped, *forced]
        times_ns: dict[Routine, dict[Size, float]] = {routine: {} for routine in playing}
        for size in sorted([*self._request.sizes, *self._ladder], key=lambda size: size.volume):
            allowance_s = 0.0 if size in self._ladder else _CHOOSING_S
            outcomes = time_side_by_side(playing, self._request.call(size), allowance_s)

            best_ns = min((outcome.median_ns for outcome in outcomes.values()), default=0)
            for routine, outcome in outcomes.items():
                times_ns[routine][size] = outcome.median_ns
                if forced.get(routine) == DIRECT and outcome.median_ns > max(_COSTLY_NS, _OUTCLASSED * best_ns):
                    playing.remove(routine)
        return times_ns

    def _confirm(
        self, choice: Choice, shipped: Choice, shipped_routine: Routine, pairs: list[tuple[Timed, Timed]]
    ) -> Settled | None:
        """Check and time a choice as a whole. Where it does not stand, take what is at fault out of the running."""
        (routine,) = self._routines.start([(choice.parameters, self._final_calls(choice.switch))])
        shipped_ns = {}
        tuned_ns = {}
        for size in self._request.sizes:
            outcomes = time_side_by_side([shipped_routine, routine], self._request.call(size), _CONFIRMING_S)
            medians_ns = {each: outcome.median_ns for each, outcome in outcomes.items()}
            shipped_ns[size] = medians_ns.get(shipped_routine, math.inf)
            tuned_ns[size] = medians_ns.get(routine, math.inf)
        routine.worker.close()

        if routine.failure:
            self._notify(f"the best parameters fail together in the routine, and give way: {routine.failure}")
            pairs.remove((choice.direct, choice.indirect))
            return None

        # Where both run the same kernel, a difference is noise.
        changed = [size for size in self._request.sizes if choice.serving(size).config != shipped.serving(size).config]
        gains_in_all = sum(tuned_ns[size] for size in changed) < sum(shipped_ns[size] for size in changed)
        most_ratio = TIE if gains_in_all else 1
        slower = [size for size in changed if tuned_ns[size] > most_ratio * shipped_ns[size]]
        for size in slower:
            del choice.serving(size).times_ns[size]
        return None if slower else Settled(choice, shipped_ns, tuned_ns, changed, self._rejected)

    def _final_calls(self, switch: int) -> list[GemmCall]:
        """Return the awkward calls, the user's own, and awkward ones on both sides of the switch."""
        calls = [*awkward_calls(), *map(self._request.call, self._request.sizes)]
        if 1 < switch <= _LARGEST_CHECKED_SWITCH:
            sides = Size(switch, switch - 1, switch), Size(switch + 3, switch, switch + 1)
            for size, orientation in zip(itertools.cycle(sides), ORIENTATIONS[::3] + ORIENTATIONS[-1:]):
                calls.append(GemmCall(size, *orientation, alpha=-0.5, beta=2, offset=3, gap=5))
        return calls

    def _keep(self, shipped: Choice, routine: Routine) -> Settled:
        """Return the shipped parameters, which must pass the same check."""
        routine.check(self._final_calls(shipped.switch))
        if routine.failure:
            raise NoWorkingConfig(f"no tuned parameters passed, and CLBlast fails as it is shipped: {routine.failure}")
        times_ns = {size: shipped.time_ns(size) for size in self._request.sizes}
        return Settled(shipped, times_ns, times_ns, [], self._rejected)

"""One ranged problem's tuning on one device: resume, search, settle."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tuner.core import Candidate, Entry, describe_config
from tuner.core.ranges import describe_sizes
from tuner.errors import InputError
from tuner.report.range_summary import gaps_note
from tuner.search.objectives import ObjectiveAllocator
from tuner.search.route_search import RelatedSearch
from tuner.store.ranged_entries import is_ranged, kept_configs
from tuner.support.plurals import counted
from tuner.tuning.ranged.entry import entry_of_range
from tuner.tuning.ranged.searching import RangeSearch, Report
from tuner.tuning.ranged.serving import Serving
from tuner.tuning.ranged.settling import Settling
from tuner.tuning.ranged.trials import RangeTrials, SizedProblem
from tuner.tuning.winners.hidden_faults import expected_simulation_s

# Under a time budget, up to this part is set aside for the simulations.
_MOST_SIMULATION_PART = 0.15
# The search and the confirmations end at these parts of the rest. The checks that follow are never cut short.
_SEARCH_PART = 0.6
_CONFIRMATION_PART = 0.82
# Before the search, the rules are followed for so many configs beside the default.
_SAMPLE_CONFIGS = 8


class RangeTuning:
    """The order of the work on a range. Making it takes the stored trials, and chooses the sizes.

    Args:
        trials: The problem on its device.
        stored_guides: Gives the stored searches of other problems that are like a size's.
        report: Takes its progress.
        warn: Takes what the user should know.

    Attributes:
        first: The size that is searched at first, on which a user's mistakes can be shown.
    """

    def __init__(
        self,
        trials: RangeTrials,
        stored_guides: Callable[[SizedProblem], Sequence[RelatedSearch]],
        report: Report,
        warn: Callable[[str], None],
    ) -> None:
        self._trials = trials
        self._report = report
        self._warn = warn

        trials.inherit()
        self._serving = Serving(trials)
        self.search = RangeSearch(trials, self._serving, stored_guides, report)
        if not self.search.anchors:
            raise InputError("no config is legal at the sizes that were tried; relax the rules, or give multiple_of")
        self.first = trials.probes[self.search.anchors[0]]
        self._serving.require_followable_rules(self._sample_configs())

    def run(
        self, started: float, allowance_s: float, previous: Sequence[Entry], model: Mapping[str, Any]
    ) -> Entry | None:
        """Search, settle, and return the entry, if any. Its time counts from `started`, by `time.monotonic`."""
        trials = self._trials
        simulation_s = trials.problem.max_configs * expected_simulation_s(self.first.data, trials.settings.sanitize)
        timing_s = allowance_s - min(simulation_s, _MOST_SIMULATION_PART * allowance_s)
        earlier = [candidate for entry in previous if is_ranged(entry) for candidate in kept_configs(entry)]
        self.search.run(earlier, started + _SEARCH_PART * timing_s)
        for message in dict.fromkeys(self.search.repeated_errors):
            self._warn(f"the search stopped early, since every config fails alike: {message}")

        settling = Settling(trials, self._serving, self._report, started + _CONFIRMATION_PART * timing_s)
        service = settling.run()
        entry = service and entry_of_range(service, settling, trials, model, self.first.data.check_kind)

        if message := self._unreliable_configs():
            self._warn(message)
        if entry and (message := gaps_note(entry)):
            self._warn(message)
        return entry

    def _sample_configs(self) -> Iterator[Candidate]:
        """Yield the default and a few random configs of the first size, none of which has to have run."""
        bound = self.first.bound
        allocator = ObjectiveAllocator(bound.kernels.values(), self._trials.settings.objectives, "random", 0, [])
        yield bound.default
        yield from filter(None, (allocator.propose() for _ in range(_SAMPLE_CONFIGS)))

    def _unreliable_configs(self) -> str:
        """Tell of the configs that were right at only some sizes, which points to a fault in the kernel."""
        distrusted = self._serving.distrusted()
        unreliable = [candidate for candidate in distrusted if self._trials.passed_at(candidate)]
        if not unreliable:
            return ""
        first = unreliable[0]
        failure = distrusted[first]
        size = next(size for size, outcome in self._trials.failures()[first].items() if outcome is failure)
        return (
            f"{counted(len(unreliable), 'config')} passed at some sizes and failed at others; "
            "such a config serves none. "
            f"{describe_config(first.config)} is {failure.status} at {describe_sizes(self._trials.named(size))}: "
            f"{failure.evidence['message']}. If that is by design, say so with a rule or with multiple_of"
        )

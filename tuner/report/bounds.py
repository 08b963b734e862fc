"""What bounds a winner's time: one of the device's ceilings, or else the likeliest cause that was measured."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tuner.core import PREPARE
from tuner.core.ranges import Sizes, describe_sizes
from tuner.report.built_ins import built_in_kernel
from tuner.report.metrics import peak_of, share_of, winner_of
from tuner.report.parameter_analysis import LaunchReader
from tuner.report.range_findings import served_sizes
from tuner.report.search_state import search_state
from tuner.store.records import LaunchShape, Tuning
from tuner.support.plurals import counted
from tuner.support.units import format_bytes, format_ns, format_percent

# A cause explains a time where it accounts for this part of it.
_EXPLAINING_PART = 0.4
# A launch leaves the device idle where its work-groups fill no more than this part of the compute units.
_IDLE_PART = 0.6
# A launch of less than this part of the time is not blamed for it.
_MAIN_STAGE_PART = 0.5


class Floors(NamedTuple):
    """The least time that each of a device's ceilings allows a problem. `arithmetic` names the fastest it may use."""

    launch_ns: float
    copy_ns: float
    arithmetic_ns: float
    arithmetic: str

    @property
    def least_ns(self) -> float:
        return max(self.launch_ns, self.copy_ns, self.arithmetic_ns)

    @property
    def ceiling(self) -> str:
        """The words for the ceiling that allows the longest time."""
        if self.least_ns == self.arithmetic_ns:
            return f"the rate of {self.arithmetic}"
        return "the copy rate" if self.least_ns == self.copy_ns else "an empty launch"


class Work(NamedTuple):
    """What a problem computes and moves. For a range that is at some `sizes`."""

    flops: int
    nbytes: int
    sizes: Sizes


def largest_work(tuning: Tuning) -> Work:
    sizes = {name: each["high"] for name, each in tuning.ranges.items()}
    return Work(tuning.details["flops"], tuning.details["bytes"], sizes)


def timed_work(tuning: Tuning) -> tuple[Work, float | None]:
    """Return a problem's work with its winner's time. For a range, both are of the largest size that was timed."""
    work = largest_work(tuning)
    entry = tuning.entry
    if entry is None:
        return work, None
    if not tuning.is_ranged:
        return work, entry["median_ns"]

    if largest := entry.get("largest_timed"):
        work = Work(largest["flops"], largest["bytes"], largest["sizes"])
    return work, next((each.time_ns for each in served_sizes(entry) if each.sizes == work.sizes), None)


def floors_of(tuning: Tuning, work: Work, cheaper: Mapping[str, Any] | None = None) -> Floors | None:
    """Return the floors of a problem's work, as it is or in one of its `cheaper` precisions."""
    ceilings = tuning.run.ceilings
    if ceilings is None:
        return None

    name, rate = peak_of(tuning)
    nbytes = work.nbytes
    if cheaper:
        nbytes *= cheaper["bytes"] / max(1, tuning.details["bytes"])
        if (peak := cheaper.get("peak")) and peak["flops_per_ns"] > rate:
            name, rate = peak["name"], peak["flops_per_ns"]
    return Floors(ceilings.launch_ns, nbytes / ceilings.bytes_per_ns, work.flops / rate, name)


def what_bounds_it(tuning: Tuning, read_launches: LaunchReader | None = None) -> str:
    """Say what accounts for the winner's time. Where no ceiling does, give each ceiling's part and the cause."""
    work, time_ns = timed_work(tuning)
    floors = floors_of(tuning, work)
    if not (floors and time_ns):
        return ""
    if tuning.is_ranged:
        return _bound_of_range(tuning, work.sizes, floors, time_ns)

    entry = tuning.entry
    assert entry
    shapes = _winners_launches(tuning, read_launches)
    launches = max(1, len(shapes), len(entry.get("stages_ns", ())))
    launching_ns = launches * floors.launch_ns
    if launching_ns >= max(_EXPLAINING_PART * time_ns, floors.copy_ns, floors.arithmetic_ns):
        return f"Launches bound it: {counted(launches, 'empty one')} would take {format_ns(launching_ns)}."

    # The share counts the operation's FLOPs, and a kernel that does fewer has its own explanation.
    kernel = built_in_kernel(tuning, entry["kernel"])
    if kernel and (explanation := kernel.explain_stages(entry.get("stages_ns", {}))):
        return explanation

    share = share_of(tuning)
    assert share
    if share.part >= _EXPLAINING_PART:
        if share.ceiling == "copy":
            cached = ", which warm caches can pass" if share.part > 1 else ""
            return f"Memory bounds it: it reaches {share.part:.0%} of the copy rate{cached}."
        return f"Arithmetic bounds it: it reaches {share.part:.0%} of the rate of {share.ceiling}."

    floors = floors._replace(launch_ns=launching_ns)
    cause = (
        _idle_units(tuning, shapes)
        or _scratch_traffic(tuning, floors, time_ns)
        or _ceilings_together(floors, time_ns)
        or _search_or_kernel(tuning)
    )
    return f"{cause} {_breakdown(tuning, floors, time_ns)}"


def _bound_of_range(tuning: Tuning, sizes: Sizes, floors: Floors, time_ns: float) -> str:
    where = f"At {describe_sizes(sizes)} it takes {format_ns(time_ns)}"
    if floors.least_ns >= _EXPLAINING_PART * time_ns:
        return f"{where}, and {floors.ceiling} bounds it, which allows {format_ns(floors.least_ns)}."
    cause = _ceilings_together(floors, time_ns) or _search_or_kernel(tuning)
    return f"{where}. {cause} {_breakdown(tuning, floors, time_ns)}"


def _winners_launches(tuning: Tuning, read_launches: LaunchReader | None) -> Sequence[LaunchShape]:
    """Return the launches that the winner's time is of, which those that prepare weights are not."""
    winner = winner_of(tuning)
    trial = next((each for each in reversed(tuning.trials) if each.candidate == winner), None)
    if trial is None or read_launches is None:
        return []
    return [launch for launch in read_launches([trial.id])[trial.id] if launch.stage != PREPARE]


def _idle_units(tuning: Tuning, launches: Sequence[LaunchShape]) -> str:
    """Blame a main launch that has too few work-groups for the device."""
    assert tuning.entry
    stages_ns = tuning.entry.get("stages_ns", {})
    units = tuning.run.facts.get("compute_units", 0)
    for launch in launches:
        is_main = len(launches) == 1 or stages_ns.get(launch.stage, 0) >= _MAIN_STAGE_PART * tuning.entry["median_ns"]
        groups = math.ceil(math.prod(launch.global_size) / math.prod(launch.local_size or [1]))
        if is_main and groups <= _IDLE_PART * units:
            who = "it launches" if len(launches) == 1 else f"its stage {launch.stage} launches"
            work = counted(groups, "work-group" if launch.local_size else "work-item")
            return f"Too little parallel work bounds it: {who} {work} on {units} compute units."
    return ""


def _scratch_traffic(tuning: Tuning, floors: Floors, time_ns: float) -> str:
    """Blame the bytes that a pipeline writes and reads back between its stages, which the share does not count."""
    assert tuning.entry and tuning.run.ceilings
    scratch_bytes = tuning.entry.get("scratch_bytes", 0)
    scratch_ns = 2 * scratch_bytes / tuning.run.ceilings.bytes_per_ns
    if scratch_ns < floors.copy_ns or scratch_ns + floors.copy_ns < _EXPLAINING_PART * time_ns:
        return ""
    return (
        f"Its scratch bounds it: writing and reading {format_bytes(scratch_bytes)} at the copy rate "
        f"would take {format_percent(scratch_ns / time_ns)} of its time."
    )


def _ceilings_together(floors: Floors, time_ns: float) -> str:
    together = (floors.launch_ns + floors.copy_ns + floors.arithmetic_ns) / time_ns
    if together < _EXPLAINING_PART:
        return ""
    return (
        f"Several costs bound it together: one after another, they would take {format_percent(together)} of its time."
    )


def _search_or_kernel(tuning: Tuning) -> str:
    """Where the device is not the limit, blame a search that has not settled, or else the kernel's code."""
    state = search_state(tuning)
    configs = counted(state.trials, "config")
    if state.stage == "open" and tuning.is_ranged:
        return f"Its kernel or its search bounds it, not the device: the range has had {configs}."
    if state.stage == "open":
        return f"Its kernel or its short search bounds it, not the device: the search stopped unsettled at {configs}."

    assert tuning.entry
    stages_ns = tuning.entry.get("stages_ns", {})
    code = "Its kernel's code"
    if len(stages_ns) > 1:
        longest = max(stages_ns, key=stages_ns.__getitem__)
        code = f"The code of its stage {longest}, which takes {format_ns(stages_ns[longest])},"
    uncounted = "" if tuning.details["flops"] else " or arithmetic that it does not count"
    ended = "had nothing left to try" if state.stage == "exhausted" else "settled"
    return f"{code}{uncounted} bounds it: the search {ended} after {configs}, far from every ceiling."


def _breakdown(tuning: Tuning, floors: Floors, time_ns: float) -> str:
    parts = [f"memory would take {format_percent(floors.copy_ns / time_ns)} of its time"]
    if tuning.details["flops"]:
        parts.append(f"arithmetic {format_percent(floors.arithmetic_ns / time_ns)}")
    if floors.launch_ns:
        parts.append(f"launching {format_percent(floors.launch_ns / time_ns)}")
    uncounted = "" if tuning.details["flops"] else " It counts no FLOPs."
    return f"At the ceilings, {', '.join(parts)}.{uncounted}"

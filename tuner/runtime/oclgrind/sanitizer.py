"""Running launches under Oclgrind, which sees the stray reads, unset values and races that a device can hide."""

import contextlib
import dataclasses
import functools
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from tuner.core import Arrays, Device, Launch, Outcome, Plan
from tuner.core.views import all_seen_in, regions_by_buffer
from tuner.errors import InputError
from tuner.runtime.machine.drivers import simulator_advice, simulator_environment
from tuner.runtime.oclgrind.log import is_likely_unset
from tuner.runtime.oclgrind.simulated_code.unset_memory import FILL_BYTES
from tuner.runtime.oclgrind.simulator import FaultFound, Mode, Simulator, Start, Tolerates
from tuner.runtime.protocol.failures import TrialFailure

# The race detector takes about 50 bytes of memory, and this long, for each byte of the buffers.
_RACE_S_BY_BYTE, _MAX_RACE_BYTES = 40e-9, 12 << 20
# Where the buffers are larger, races are sought on this much of the start of each.
_SHORTENED_BYTES = 2 << 20
# Looking for unset values, with the optimiser off, takes up to this many times as long.
_UNSET_SLOWDOWN = 10
# For up to so many work-items, an estimate from two work-groups may be mostly fixed costs, so all are tried.
_FEW_WORK_ITEMS = 1 << 17
# A stand-in for a report, where the detector of unset values cannot run a kernel.
_UNREPORTED = {"message": "Oclgrind: Uninitialized value read", "sanitizer": "Oclgrind", "log": ""}

Matters = Callable[[int, Arrays, Arrays], bool]
"""A test of whether the results suffer, given a launch's number and what it left under two fills of unset memory."""


class Sanitized(NamedTuple):
    """What Oclgrind found. `scope` says what it simulated to the end, if anything, and `unexamined` what it did not.

    It `has_doubts` where it reported races that may be harmless.
    """

    finding: Outcome | None = None
    scope: str | None = None
    unexamined: str = ""
    has_doubts: bool = False


class _FirstPass(NamedTuple):
    """The mode in which a launch's first and last work-groups ran, and the seconds of their work alone."""

    mode: Mode
    work_s: float


class _Pass(NamedTuple):
    """A further simulation of every launch, each in its mode."""

    expected_s: float
    name: Literal["unset", "whole"]
    modes: Sequence[Mode]


def require_simulator() -> None:
    """Raise InputError, with advice, where Oclgrind is not installed."""
    if simulator_environment() is None:
        raise InputError(simulator_advice())


def sanitize(
    starts: Sequence[Start],
    device: Device,
    seconds: float,
    unset_matters: Matters | None,
    tolerates: Tolerates | None = None,
) -> Sanitized:
    """Simulate a plan's launches within a time, under a device's limits. The device's own check judges their values.

    Every launch's first and last work-groups come first, since most faults show there. Then, where time allows, come
    the same again for unset values, and all work-groups. Without `unset_matters`, unset values are not sought.
    A fault that it `tolerates` is no finding.
    """
    with _simulator(device, seconds, tolerates) as simulator:
        try:
            return _simulate_in_passes(simulator, starts, unset_matters)
        except FaultFound as found:
            return Sanitized(found.outcome)
        except TrialFailure as failure:
            is_late = failure.status == "timeout"
            cause = f"Oclgrind did not finish in {seconds:g} s" if is_late else f"under Oclgrind, {failure}"
            return Sanitized(unexamined=f"races and unset values, since {cause}")


def _simulate_in_passes(simulator: Simulator, starts: Sequence[Start], unset_matters: Matters | None) -> Sanitized:
    firsts = [_first_pass(simulator, start) for start in starts]
    has_more_groups = any(_group_count(start.plan.launches[0]) > 2 for start in starts)

    passes = []
    if unset_matters:
        passes.append(_unset_pass(starts, firsts))
    if has_more_groups:
        whole = _whole_pass(starts, firsts)
        work_items = sum(math.prod(start.plan.launches[0].global_size) for start in starts)
        if work_items <= _FEW_WORK_ITEMS or whole.expected_s <= simulator.left_s:
            passes.append(whole)

    # The quicker goes first, since the other may take all the time that is left.
    finished = set()
    for each in sorted(passes):
        if _further_pass(simulator, starts, each.modes, unset_matters):
            finished.add(each.name)

    is_whole = "whole" in finished or not has_more_groups
    gaps = []
    if not is_whole:
        gaps.append("the other work-groups")
    if not all(first.mode.finds_races for first in firsts):
        gaps.append("races outside the first work-group")
    if unset_matters and "unset" not in finished:
        gaps.append("unset values")
    gaps += sorted(simulator.doubts)

    scope = "all work-groups" if is_whole else "first and last work-groups"
    return Sanitized(None, scope, "; ".join(gaps), bool(simulator.doubts))


def _unset_pass(starts: Sequence[Start], firsts: Sequence[_FirstPass]) -> _Pass:
    # The optimiser removes reads of unset values, and some races too.
    modes = [
        Mode(finds_races=_bytes_of(start) <= _SHORTENED_BYTES, finds_unset=True, is_optimised=False) for start in starts
    ]
    return _Pass(_UNSET_SLOWDOWN * sum(first.work_s for first in firsts), "unset", modes)


def _whole_pass(starts: Sequence[Start], firsts: Sequence[_FirstPass]) -> _Pass:
    expected_s = 0.0
    for start, first in zip(starts, firsts, strict=True):
        expected_s += first.work_s / 2 * _group_count(start.plan.launches[0])
    return _Pass(expected_s, "whole", [first.mode._replace(is_whole=True) for first in firsts])


def _first_pass(simulator: Simulator, start: Start) -> _FirstPass:
    """Simulate the first and last work-groups."""
    mode = Mode(finds_races=_bytes_of(start) <= _MAX_RACE_BYTES)
    if not mode.finds_races:
        _seek_races_in_first_group(simulator, start)
    try:
        taken_s = simulator.run(start, mode).seconds
    except TrialFailure as failure:
        if failure.status in ("timeout", "build_failed"):
            raise
        # Its optimiser can emit instructions that its interpreter lacks.
        mode = mode._replace(is_optimised=False)
        taken_s = simulator.run(start, mode).seconds

    fixed_s = _RACE_S_BY_BYTE * _bytes_of(start) if mode.finds_races else 0
    return _FirstPass(mode, max(taken_s / 10, taken_s - fixed_s))


def _further_pass(
    simulator: Simulator, starts: Sequence[Start], modes: Sequence[Mode], unset_matters: Matters | None
) -> bool:
    """Simulate each launch in its mode, and say whether all came to their end."""
    if simulator.left_s <= 0:
        return False
    try:
        for number, (start, mode) in enumerate(zip(starts, modes, strict=True)):
            if mode.finds_unset and unset_matters:
                _seek_unset(simulator, start, mode, functools.partial(unset_matters, number))
            else:
                simulator.run(start, mode)
    except TrialFailure:
        return False
    return True


def _seek_unset(simulator: Simulator, start: Start, mode: Mode, matters: Callable[[Arrays, Arrays], bool]) -> None:
    """Follow up what Oclgrind's detector reports, even where it then runs out of time or meets code that it lacks."""
    try:
        simulator.run(start, mode)
        reports = simulator.unset
    except TrialFailure as failure:
        if failure.status == "timeout" and not simulator.unset:
            raise
        reports = simulator.unset or [TrialFailure("wrong", _UNREPORTED)]
    if reports:
        _confirm_unset(simulator, start, reports, matters)


def _confirm_unset(
    simulator: Simulator, start: Start, reports: Sequence[TrialFailure], matters: Callable[[Arrays, Arrays], bool]
) -> None:
    """Raise FaultFound where the results really depend on unset memory, as other contents of that memory show.

    A report alone proves nothing. Right kernels mask unset values, or copy them into padding that nothing reads.
    """
    has_images = any(buffer.image for buffer in all_seen_in(start.plan))
    likely = [] if has_images else list(filter(is_likely_unset, reports))
    first_mode, *other_modes = (Mode(finds_races=False, is_optimised=False, fill=byte) for byte in FILL_BYTES)

    with simulator.overtime(_UNSET_SLOWDOWN) if likely else contextlib.nullcontext():
        first = simulator.run(start, first_mode).contents
        for mode in other_modes:
            if matters(first, simulator.run(start, mode).contents):
                _blame_unset(simulator, [*likely, *reports])
                return


def _blame_unset(simulator: Simulator, reports: Sequence[TrialFailure]) -> None:
    """Raise FaultFound for the first report that is not tolerated. Any of them may be what changes the output."""
    for report in reports:
        message = f"{report.evidence['message']}. The output changes with what the unset memory holds"
        fault = TrialFailure("wrong", {**report.evidence, "message": message})
        if not simulator.tolerates(fault):
            raise FaultFound(fault)


def _seek_races_in_first_group(simulator: Simulator, start: Start) -> None:
    """Simulate with only the start of each buffer. That is faithful until the first access past such an end."""
    buffers = list(start.plan.buffers)
    contents = dict(start.contents)
    viewed = regions_by_buffer(start.plan)
    for place, buffer in enumerate(buffers):
        if buffer.nbytes > _SHORTENED_BYTES and not buffer.image and buffer.name not in viewed:
            values = contents[buffer.name].reshape(-1)
            values = values[: _SHORTENED_BYTES // values.itemsize]
            contents[buffer.name] = values
            buffers[place] = dataclasses.replace(buffer, shape=values.shape, _lanes=0)

    if sum(buffer.nbytes for buffer in buffers) <= 2 * _MAX_RACE_BYTES:
        try:
            simulator.run(Start(Plan(buffers, start.plan.launches), contents), Mode(is_shortened=True))
        except FaultFound as found:
            if found.outcome.status != "out_of_bounds":
                raise
        except TrialFailure:
            pass  # The simulation on whole buffers says what is in the way.


def _bytes_of(start: Start) -> int:
    return sum(buffer.nbytes for buffer in start.plan.buffers)


def _group_count(launch: Launch) -> int:
    return math.ceil(math.prod(launch.global_size) / math.prod(launch.local_size or ()))


@contextlib.contextmanager
def _simulator(device: Device, seconds: float, tolerates: Tolerates | None) -> Iterator[Simulator]:
    with tempfile.TemporaryDirectory() as folder:
        simulator = Simulator(device, seconds, Path(folder), tolerates)
        with contextlib.closing(simulator):
            yield simulator

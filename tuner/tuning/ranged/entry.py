"""The table entry of a range whose configs are settled."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from tuner.core import Candidate, Entry, interval
from tuner.core.objective import Objective
from tuner.search.ranges.sizes import Box, is_inside
from tuner.store.ranged_entries import Bounds, Timing, make_piece, ranged_entry
from tuner.tuning.ranged.confirming import RangeConfirmation
from tuner.tuning.ranged.serving import Service
from tuner.tuning.ranged.settling import Settling
from tuner.tuning.ranged.trials import RangeTrials
from tuner.tuning.winners.entry import measured_part, objective_part, problem_part, requirements_of


def entry_of_range(
    service: Service, settling: Settling, trials: RangeTrials, model: Mapping[str, Any], check_kind: str
) -> Entry:
    """Return the entry. Every time in it was taken side by side with the others of its size."""
    runner = trials.runner
    shared = {
        **problem_part(trials.problem, model),
        "check": check_kind,
        "cache": trials.settings.cache,
        "driver": runner.device.driver,
    }
    if partly_served := [_bounds(box, trials) for box, is_partly in service.gaps.items() if is_partly]:
        shared["partly_served"] = partly_served

    if largest := _largest_timed(service, settling.confirmation, trials):
        shared["largest_timed"] = largest

    pieces = [_piece(box, candidate, settling, trials) for box, candidate in service.pieces.items()]

    return ranged_entry(shared, pieces, _timings(service, settling.confirmation, trials), service.loss_by_count)


def _largest_timed(service: Service, confirmation: RangeConfirmation, trials: RangeTrials) -> dict[str, Any] | None:
    """Return the largest size at which its own config was timed, with the work there, to set against the ceilings."""
    timed = []
    for box, candidate in service.pieces.items():
        timed += [size for size, times in confirmation.times_ns.items() if is_inside(size, box) and candidate in times]
    size = max(timed, key=math.prod, default=None)
    if size is None or (sized := trials.open(size)) is None:
        return None
    return {"sizes": trials.named(size), "flops": sized.bound.problem.flops, "bytes": sized.bound.problem.bytes_moved}


def _timings(service: Service, confirmation: RangeConfirmation, trials: RangeTrials) -> Iterator[Timing]:
    best_times_ns = {size: min(times.values()) for size, times in confirmation.model().times_ns.items()}
    for size, times_ns in confirmation.times_ns.items():
        if times_ns.keys().isdisjoint(service.configs):
            continue

        interval_ns = None
        for box, candidate in service.pieces.items():
            if is_inside(size, box) and candidate in times_ns:
                # The spread is that of its latest comparison, around its time over all of them.
                latest = confirmation.outcomes[size][candidate]
                interval_ns = [end * times_ns[candidate] / latest.median_ns for end in interval(latest.samples_ns)]
        yield Timing(trials.named(size), best_times_ns.get(size), times_ns, interval_ns)


def _piece(box: Box, candidate: Candidate, settling: Settling, trials: RangeTrials) -> dict[str, Any]:
    timed = settling.confirmation.beside_default(box, candidate)
    assert timed
    size, outcomes = timed
    sized = trials.open(size)
    assert sized
    device = trials.runner.device
    problem = trials.problem
    formulas = sized.bound.problem.entry_formulas

    outcome = outcomes[candidate]
    of_default = outcomes.get(sized.bound.default)
    measured = {
        **requirements_of(problem, candidate),
        **(problem.size_rules(device) if problem.size_rules else {}),
        **(formulas(candidate.config, problem.ranges) if formulas else {}),
        **measured_part(outcome, of_default, sized.bound.plan(candidate), device, trials.runner.clock.timer),
        **settling.notes[candidate],
        **objective_part(Objective(), outcome, of_default),
    }
    if paths := settling.paths_of(candidate, box):
        measured["legal_where"] = paths

    checked = [trials.named(each) for each in trials.passed_at(candidate) if is_inside(each, box)]
    return make_piece(_bounds(box, trials), candidate, trials.named(size), measured, checked)


def _bounds(box: Box, trials: RangeTrials) -> Bounds:
    return {name: list(ends) for name, ends in zip(trials.problem.ranges, box, strict=True)}

"""Checking and timing a ranged entry again, a piece at a time.

A piece is timed at the sizes that its entry has times for. It is checked there, at both its ends, at a prime inside,
and wherever it was checked when it was tuned.
"""

import dataclasses
import math
from collections.abc import Sequence

from tuner.core import Candidate, Entry, Misfit, interval
from tuner.core.campaign import Sanitize
from tuner.core.problem import BoundProblem, Problem
from tuner.core.ranged_problem import RangedProblem
from tuner.core.ranges import Sizes, describe_sizes
from tuner.errors import InputError
from tuner.lookup import RangedEntry
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.search.ranges.sizes import ends_of, middle_of, rounder_sizes
from tuner.store.folder import Folder
from tuner.store.ranged_entries import (
    SILENT_FAULTS,
    Piece,
    Timing,
    describe_bounds,
    entry_of_piece,
    is_within,
    make_piece,
    ranged_entry,
    sizes_within,
    timings_of,
    winner_of,
)
from tuner.store.records import Tuning
from tuner.support.labels import entry_label
from tuner.support.plurals import counted
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.ranged.typical_outputs import TypicalOutputs
from tuner.tuning.recording.recorded_call import RecordedCall, has_arrays
from tuner.tuning.stored.stored_problem import open_stored_problem
from tuner.tuning.stored.verify_entry import DATA_SEED, Verified, verify_entry, why_illegal


class _PieceFails(Exception):
    """A piece's failure at one size. Its arguments are the status and the reason."""


class RangeVerifier:
    """The verification of one ranged entry. `problem` is None for a `tune_kernel` call, as its `tuning` stands in."""

    def __init__(
        self,
        entry: Entry,
        problem: Problem | None,
        tuning: Tuning | None,
        folder: Folder,
        runner: Runner,
        sanitize: Sanitize,
    ) -> None:
        self._entry = entry
        self._sized = TypicalOutputs(problem, runner) if isinstance(problem, RangedProblem) else None
        self._tuning = tuning.loaded() if tuning and problem is None else None
        self._folder = folder
        self._runner = runner
        self._sanitize = sanitize
        self._lookup = RangedEntry(dict(entry), {})
        self._timings: list[Timing] = []

    def verify(self) -> Verified:
        pieces = _without_faulty_configs([self._verify_piece(piece) for piece in self._entry["pieces"]])
        passed = [each.new for each in pieces if each.new]

        new = None
        if passed:
            # No rival was timed here, so each size's best and the losses are unknown.
            timings = [each for each in self._timings if any(is_within(own["bounds"], each.sizes) for own in passed)]
            new = ranged_entry({**self._entry, "driver": self._runner.device.driver}, passed, timings)

        worst = min(pieces, key=lambda each: (each.status == "ok", each.status == "unchecked"))
        return Verified(self._entry, new, worst.status, worst.detail, entry_label(self._entry), pieces)

    def _verify_piece(self, piece: Piece) -> Verified:
        label = f"{entry_label(self._entry)}, for {describe_bounds(piece['bounds'])}"
        try:
            new, remark = self._renewed(piece)
        except _PieceFails as failure:
            status, reason = failure.args
            return Verified(piece, None, status, reason, label)
        except InputError as error:
            return Verified(piece, None, "unchecked", str(error), label)
        return Verified(piece, new, "ok", remark, label)

    def _renewed(self, piece: Piece) -> tuple[Piece, str]:
        """Return a piece with this device's times and checks, and a remark on it. Raises _PieceFails."""
        own_sizes = piece["sizes"]
        opened = self._open(own_sizes, winner_of(piece))
        if opened is None:
            raise InputError(f"nothing is stored of its config at {describe_sizes(own_sizes)}; tune it again")
        plans, evaluator = opened
        renewed, status, remark = verify_entry(entry_of_piece(self._entry, piece), plans, evaluator, self._sanitize)
        if renewed is None:
            raise _PieceFails(status, f"at {describe_sizes(own_sizes)}: {remark}")

        winner = winner_of(renewed)
        self._timings.append(Timing(own_sizes, None, {winner: renewed["median_ns"]}, renewed["interval_ns"]))
        timed = [each.sizes for each in timings_of(self._entry) if is_within(piece["bounds"], each.sizes)]
        ends, middle = self._ends_and_middle(piece)

        checked = [own_sizes]
        for sizes in sorted([*timed, *ends, *middle, *piece.get("checked", [])], key=_volume):
            if sizes not in checked and self._is_served(sizes) and self._passes_at(sizes, winner, sizes in timed):
                checked.append(sizes)

        remarks = [f"timed at {describe_sizes(own_sizes)}, and checked at {counted(len(checked), 'size')}", remark]
        if self._tuning and any(sizes not in checked for sizes in ends):
            remarks.append("run its script to check its ends, whose arrays are not kept")

        measured = {name: value for name, value in renewed.items() if name in piece or name not in self._entry}
        new = make_piece(piece["bounds"], winner, own_sizes, measured, sorted(checked, key=_volume))
        return new, "; ".join(filter(None, remarks))

    def _ends_and_middle(self, piece: Piece) -> tuple[list[Sizes], list[Sizes]]:
        """Return a piece's two ends, and a prime inside. One that its rules forbid gives way to a rounder neighbour."""
        within = sizes_within(self._entry, piece["bounds"])
        box = tuple((sizes[0], sizes[-1]) for sizes in within.values())
        steps = [sizes.step for sizes in within.values()]

        def served_near(size: tuple[int, ...]) -> list[Sizes]:
            named: list[Sizes] = [dict(zip(within, each, strict=True)) for each in rounder_sizes(size, box, steps)]
            return [sizes for sizes in named if self._is_served(sizes)][:1]

        lowest, highest = ends_of(box)
        return served_near(lowest) + served_near(highest), served_near(middle_of(box, steps))

    def _is_served(self, sizes: Sizes) -> bool:
        return self._lookup.serving({**self._entry["problem"], **sizes}) is not None

    def _passes_at(self, sizes: Sizes, winner: Candidate, is_timed: bool) -> bool:
        """Check a config at a size, and perhaps time it. Return False where it cannot be run. Raises _PieceFails."""
        opened = self._open(sizes, winner)
        if opened is None:
            return False
        plans, evaluator = opened
        if not plans.fits(winner):
            raise _PieceFails("illegal", f"at {describe_sizes(sizes)}: {why_illegal(winner, plans)}")

        if is_timed:
            outcome = evaluator.compare([winner], DATA_SEED, lambda: 0.0)[winner]
        else:
            outcome = evaluator.measure(winner, Sampling(best_ns=0), DATA_SEED)
        if not outcome.ok:
            raise _PieceFails(outcome.status, f"at {describe_sizes(sizes)}: {outcome.evidence['message']}")

        if is_timed:
            self._timings.append(Timing(sizes, None, {winner: outcome.median_ns}, interval(outcome.samples_ns)))
        return True

    def _open(self, sizes: Sizes, winner: Candidate) -> tuple[BoundProblem | RecordedCall, Evaluator] | None:
        """Return a size's plans and evaluator; or None, where it is no problem, or a call kept nothing of it."""
        problem = tuning = None
        if self._sized:
            try:
                problem = self._sized.problem_at(sizes)
            except Misfit:
                return None
        else:
            assert self._tuning
            tuning = self._tuning.at(sizes)
            if not any(trial.candidate == winner and has_arrays(trial) for trial in tuning.trials):
                return None

        plans, data = open_stored_problem(problem, tuning, self._folder, self._runner)
        return plans, Evaluator(plans.plan, data, self._runner, self._entry.get("cache", "warm"))


def with_pieces(old: Entry, new: Entry | None, kept: Sequence[Piece]) -> Entry:
    """Return a verified entry with some of its old pieces too, which keep their times, and it its old driver."""
    if len(kept) == len(old["pieces"]):
        return old
    timings = [each for each in timings_of(old) if any(is_within(piece["bounds"], each.sizes) for piece in kept)]
    if new is None:
        return ranged_entry(old, kept, timings)
    return ranged_entry(old, [*kept, *new["pieces"]], [*timings, *timings_of(new)])


def _without_faulty_configs(pieces: Sequence[Verified]) -> list[Verified]:
    """Fail every piece whose config gave wrong results in another one."""
    faults = {winner_of(each.old): each for each in pieces if each.status in SILENT_FAULTS}
    judged = []
    for each in pieces:
        fault = faults.get(winner_of(each.old))
        if fault and each.status in ("ok", "unchecked"):
            reason = f"its config fails for {describe_bounds(fault.old['bounds'])}"
            each = dataclasses.replace(each, new=None, status=fault.status, detail=reason)
        judged.append(each)
    return judged


def _volume(sizes: Sizes) -> int:
    return math.prod(sizes.values())

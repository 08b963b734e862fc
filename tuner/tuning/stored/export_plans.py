"""Finding the plans of tables' entries, for an export. It needs no device."""

import dataclasses
import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tuner.core import Entry, Plan, entry_key
from tuner.core.identity import is_as_tuned, source_hash
from tuner.core.kernel import Candidate, KernelRoutes
from tuner.core.problem import Problem
from tuner.core.ranged_problem import RangedProblem
from tuner.errors import InputError, located
from tuner.formats.c_header import Exported, gaps_of
from tuner.formats.c_header.devices import device_key, full_driver
from tuner.resolving import adopt
from tuner.store.database import Store
from tuner.store.folder import Folder, folder_of_table
from tuner.store.ranged_entries import entry_of_piece, is_ranged
from tuner.store.recordings import Recordings
from tuner.store.records import Tuning
from tuner.store.tables import load_table, standalone_entries
from tuner.support.labels import entry_label
from tuner.support.plurals import counted
from tuner.tuning.stored.export_devices import device_of_table
from tuner.tuning.stored.export_ranges import pieces_of
from tuner.tuning.stored.follow_plans import Unfollowable
from tuner.tuning.stored.stored_problem import find_stored_problem, winning_tunings

# A notice of the layers that a header lacks names at most so many.
_NAMED_LAYERS = 10


class _Origin(NamedTuple):
    """Where an entry's plans come from: its table's device, its tuning and folder, and the command that renews it."""

    about: Mapping[str, Any]
    tuning: Tuning | None
    folder: Folder
    command: str


def gather_entries(
    tables: Sequence[Path], root: Path, files: Sequence[Path], notify: Callable[[str], None]
) -> list[Exported]:
    """Return the tables' entries with their plans. Of two for one device, driver and problem, the later stays."""
    found: dict[object, list[Exported]] = {}
    for path in tables:
        table = load_table(path)
        folder = folder_of_table(path, root)
        tunings = winning_tunings(folder, table)
        for entry in standalone_entries(table):
            origin = _Origin(table.device, tunings.get(entry_key(entry)), folder, _verify_command(path, root, files))
            with located(f"{path}: {entry_label(entry)}"):
                problem = find_stored_problem(entry["problem"], origin.tuning, folder, files, notify)
                exported = (
                    _ranged(entry, problem, origin, notify)
                    if is_ranged(entry)
                    else _of_one_size(entry, problem, origin)
                )
            if exported:
                key = device_key(table.device), entry_key(entry)
                found[key] = [*_of_other_drivers(found.pop(key, []), exported), exported]

    gathered = [each for alike in found.values() for each in alike]
    if count := sum(not each.is_measured for each in gathered):
        notify(
            f"{counted(count, 'entry was', 'entries were')} tuned with another source than this release's, "
            "so such configs are borrowed and have no time; "
            "`tuner verify TABLE -o TABLE` checks and times them"
        )
    _report_shared_nodes(gathered, notify)
    _report_gaps(gathered, notify)
    return gathered


def _of_one_size(entry: Entry, problem: Problem | None, origin: _Origin) -> Exported:
    if problem is None:
        assert origin.tuning
        return _recorded(origin.about, entry, origin.tuning, origin.folder)
    if problem.is_built_in:
        return _built_in(origin.about, entry, problem)
    return _users_own(origin.about, entry, problem, origin.command)


def _ranged(entry: Entry, problem: Problem | None, origin: _Origin, notify: Callable[[str], None]) -> Exported | None:
    """Return a ranged entry with its pieces; or None for a built-in operation that is built anew for each size."""
    assert problem is None or isinstance(problem, RangedProblem)
    pieces = []
    for piece in entry["pieces"]:
        sizes = piece["sizes"]
        at_sizes = origin._replace(tuning=origin.tuning.at(sizes)) if origin.tuning and not problem else origin
        timed = _of_one_size(entry_of_piece(entry, piece), problem and problem.at(sizes), at_sizes)
        try:
            pieces += pieces_of(entry, piece, timed, problem)
        except Unfollowable:
            if not (problem and problem.is_built_in):
                raise
            notify(f"the header lacks {entry_label(entry)}, which needs a build for each size; tune those that C runs")
            return None

    if not pieces:
        raise InputError("none of its pieces has a size with a plan; tune it again")
    is_measured = all(piece.is_measured for piece in pieces)
    return dataclasses.replace(timed, entry=entry, plan=pieces[0].plan, is_measured=is_measured, pieces=pieces)


def _of_other_drivers(earlier: Sequence[Exported], later: Exported) -> list[Exported]:
    """Return the earlier entries of a problem that a later one does not replace. They take its nodes' names."""
    names = {part: later.entry.get(part, []) for part in ("nodes", "names")}
    return [
        dataclasses.replace(each, entry={**each.entry, **names})
        for each in earlier
        if full_driver(each.device, each.entry) != full_driver(later.device, later.entry)
    ]


def _built_in(about: Mapping[str, Any], entry: Entry, problem: Problem) -> Exported:
    """Return an entry as it is, or without a time and with a legal config where the source has changed."""
    kernel = _kernel(problem, entry["kernel"])
    config = entry["config"]
    plan = kernel.plan(config) if kernel and not kernel.objection(config) else None
    if plan and is_as_tuned(entry, plan):
        return Exported(about, entry, plan, **_about_buffers(problem))

    if not plan or "limits" in about:
        device = device_of_table(about, entry.get("requires", ()))
        legal = adopt(entry, device, problem, is_foreign=True).candidate
        entry = {**entry, "kernel": legal.kernel, "config": legal.config}
        plan = problem.kernels(device)[legal.kernel].plan(legal.config)
    untimed = {**entry, "median_ns": 0, "source_hash": source_hash(plan)}
    return Exported(about, untimed, plan, is_measured=False, **_about_buffers(problem))


def _about_buffers(problem: Problem) -> dict[str, Any]:
    """Return the fields of an `Exported` that its operation gives."""
    operation = problem.operation
    return {"layouts": operation.layouts(problem.fields), "bounds": operation.input_bounds(problem.fields)}


def _users_own(about: Mapping[str, Any], entry: Entry, problem: Problem, command: str) -> Exported:
    """Return the entry of a user's operation, which must be as it was tuned. `command` is what would renew it."""
    kernel = _kernel(problem, entry["kernel"])
    objection = kernel.objection(entry["config"]) if kernel else f"there is no kernel {entry['kernel']!r} for it now"
    if objection or not kernel:
        raise InputError(f"its config is not legal: {objection}; tune it again, or let `{command}` take it out")
    plan = kernel.plan(entry["config"])
    if not is_as_tuned(entry, plan):
        raise InputError(f"it was tuned with another source or launch than today's; `{command}` checks and times it")

    inouts = _inouts(plan)
    make_inputs = problem.operation.inputs
    made = make_inputs(problem.fields, np.random.default_rng(0)) if make_inputs and inouts else {}
    zeroed = {name for name in inouts if name in made and not np.any(made[name])}
    return Exported(about, entry, plan, zeroed, **_about_buffers(problem))


def _recorded(about: Mapping[str, Any], entry: Entry, tuning: Tuning, folder: Folder) -> Exported:
    """Return the entry of a kernel that was tuned in one call, with the plan that was stored then."""
    winner = Candidate(entry["kernel"], entry["config"])
    with Store(folder.database, check=False) as store:
        for trial in reversed(tuning.trials):
            if trial.candidate != winner or trial.phase == "check":  # A range's checks have no recording.
                continue
            plan, recording = store.plan_and_recording(trial.id)
            if not is_as_tuned(entry, plan):
                continue

            inouts = _inouts(plan)
            if "zeroed" in recording or not inouts:
                return Exported(about, entry, plan, recording.get("zeroed", ()))
            # This recording does not list the zeroed buffers, so its arrays must tell.
            initial = Recordings(folder.recordings).load(recording["inputs"])
            return Exported(about, entry, plan, {name for name in inouts if not initial[name].any()})
    raise InputError("the stored source is not the one that this entry was tuned with; run its script again")


def _inouts(plan: Plan) -> list[str]:
    """Return the buffers that a header can mark as starting from zeros."""
    return [buffer.name for buffer in plan.buffers if buffer.role == "inout" and not buffer.image]


def _kernel(problem: Problem, name: str) -> KernelRoutes | None:
    for kernel in problem.operation.kernels:
        if kernel.name == name and kernel.supports(problem.fields):
            return KernelRoutes(kernel, problem.fields)
    return None


def _verify_command(table: Path, root: Path, files: Sequence[Path]) -> str:
    words = ["tuner", "verify", str(table), "-o", str(table)]
    for file in files:
        words += ["--kernels", str(file)]
    if root != Path():
        words += ["--dir", str(root)]
    return shlex.join(words)


def _report_shared_nodes(exported: Sequence[Exported], notify: Callable[[str], None]) -> None:
    problems = defaultdict(set)
    for each in exported:
        for node in each.entry.get("nodes", []):
            problems[device_key(each.device), str(node)].add(entry_key(each.entry).problem)
    if shared := [node for (_, node), keys in problems.items() if len(keys) > 1]:
        names = counted(len(shared), "node name stands", "node names stand")
        notify(f"{names} for several problems, such as {shared[0]!r}; find those by problem")


def _report_gaps(exported: Sequence[Exported], notify: Callable[[str], None]) -> None:
    for gap in gaps_of(exported):
        device = gap.device.get("model", gap.device.get("name"))
        named = ", ".join(gap.nodes[:_NAMED_LAYERS])
        if len(gap.nodes) > _NAMED_LAYERS:
            named += ", ..."
        notify(
            f"the header lacks {len(gap.nodes)} of the {gap.layer_count} layers of {gap.file} ({gap.shapes}) on "
            f"{device}, and lists them: {named}; a run without --top and --only tunes them all"
        )

"""Finding a stored problem's operation again, for `retry`, `verify` and exports."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.core.problem import BoundProblem, Problem
from tuner.core.ranged_problem import parse_problem
from tuner.errors import InputError, unknown
from tuner.lookup import Table
from tuner.runtime.trials.runner import Runner
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.records import Tuning
from tuner.store.tables import device_block
from tuner.tuning.measuring.trial_data import TrialData
from tuner.tuning.preflight.capacity import check_problems
from tuner.tuning.recording.recorded_call import RecordedCall
from tuner.user.catalog import find_operations


def open_stored_problem(
    problem: Problem | None, tuning: Tuning | None, folder: Folder, runner: Runner
) -> tuple[BoundProblem, TrialData] | tuple[RecordedCall, RecordedCall]:
    """Return the source of plans and the source of data for what `find_stored_problem` found."""
    if problem is None:
        assert tuning
        recorded = RecordedCall(tuning, folder, runner.device)
        return recorded, recorded

    check_problems([problem], runner.device)
    bound = BoundProblem(problem, runner.device)
    return bound, TrialData(bound, runner)


def find_stored_problem(
    values: Mapping[str, Any],
    tuning: Tuning | None,
    folder: Folder,
    files: Sequence[Path],
    notify: Callable[[str], None],
) -> Problem | None:
    """Load a stored problem's operation. Return None for a kernel that was tuned in one call.

    Only the store and the caller name files to run. A table never does, since tables are passed around.
    """
    origin = tuning.details["origin"] if tuning else {"kind": "unknown"}
    named = find_operations(files) if files else {}
    if values["op"] in named and origin["kind"] in ("file", "unknown"):
        return parse_problem(named[values["op"]], values)

    if origin["kind"] == "call":
        return None
    if origin["kind"] == "t1":
        from tuner.formats.t1 import read_t1

        return read_t1(folder.root / origin["path"]).problems[0]
    if origin["kind"] == "clblast":
        from tuner.user.clblast.operations import stored_problem

        return stored_problem(folder.root / origin["path"], values)

    paths = []
    if origin["kind"] == "file":
        paths.append(folder.root / origin["path"])
        notify(f"loading {paths[0]}")
    operations = find_operations(paths)
    if values["op"] not in operations:
        advice = "For your own, give its file as --kernels, or the folder that it was tuned in as --dir"
        raise InputError(f"{unknown('operation', values['op'], operations)}. {advice}")
    return parse_problem(operations[values["op"]], values)


def winning_tunings(folder: Folder, table: Table) -> Mapping[tuple[str, ...], Tuning]:
    """Return the tunings that found winners by their entries' keys, preferring those of the table's own device."""
    if not folder.database.exists():
        return {}
    with Store(folder.database) as store:
        tunings = store.winning_tunings()

    def is_own(tuning: Tuning) -> bool:
        about = device_block(tuning.run.facts)
        parts = ("platform", "model") if "model" in about and "model" in table.device else ("platform", "name")
        return all(about[part] == table.device.get(part) for part in parts)

    by_key: dict[tuple[str, ...], Tuning] = {}
    for tuning in sorted(tunings, key=lambda tuning: (is_own(tuning), tuning.id)):  # The preferred come last, and stay.
        by_key[tuning.key] = tuning
        by_key[tuning.key.question] = tuning  # For an entry that does not state its arguments' sizes.
    return by_key

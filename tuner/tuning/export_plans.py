"""Finding the plans of tables' entries, for an export. It needs no device."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tuner.core import Arrays, Entry, Plan, entry_key
from tuner.core.identity import source_hash
from tuner.core.kernel import Candidate, KernelRoutes
from tuner.errors import InputError, located, unknown
from tuner.formats.c_header import Exported
from tuner.store.database import Store
from tuner.store.folder import Folder, folder_of_table
from tuner.store.recordings import Recordings
from tuner.store.records import Tuning
from tuner.store.tables import load_table
from tuner.support.labels import entry_label
from tuner.tuning.stored_problem import find_stored_problem, winning_tunings


def gather_entries(
    tables: Sequence[Path], root: Path, files: Sequence[Path], notify: Callable[[str], None]
) -> list[Exported]:
    """Where tables have the same device and problem, the later one's entry is taken."""
    found: dict[object, Exported] = {}
    for path in tables:
        table, folder = load_table(path), folder_of_table(path, root)
        tunings = winning_tunings(folder, table)
        for entry in table.entries:
            with located(f"{path}: {entry_label(entry)}"):
                plan, initial = _plan(entry, tunings.get(entry_key(entry)), folder, files, notify)
            zeroed = {
                b.name
                for b in plan.buffers
                if b.role == "inout" and not b.image and b.name in initial and not initial[b.name].any()
            }
            key = table.device.get("platform"), table.device.get("name"), entry_key(entry)
            found[key] = Exported(table.device, entry, plan, zeroed)
    if not found:
        raise InputError("the tables have no entries; run a campaign first")
    _report_shared_nodes(list(found.values()), notify)
    return list(found.values())


def _plan(
    entry: Entry, tuning: Tuning | None, folder: Folder, files: Sequence[Path], notify: Callable[[str], None]
) -> tuple[Plan, Arrays]:
    """Return an entry's plan, with the values that its in-out buffers started from."""
    problem = find_stored_problem(entry["problem"], tuning, folder, files, notify)
    if problem is None:
        assert tuning
        return _recorded_plan(entry, tuning, folder)
    kernels = {kernel.name: kernel for kernel in problem.operation.kernels if kernel.supports(problem.fields)}
    if entry["kernel"] not in kernels:
        raise unknown("kernel for this problem", entry["kernel"], kernels)
    kernel = KernelRoutes(kernels[entry["kernel"]], problem.fields)
    config = kernel.completed(entry["config"]) if problem.is_built_in else entry["config"]
    if objection := kernel.objection(config):
        raise InputError(f"its config is not legal: {objection}; tune it again")
    plan = kernel.plan(config)
    if source_hash(plan) != entry.get("source_hash"):
        notify(f"{problem.label} was tuned with another source than the one exported; `tuner verify` checks it again")
    make_inputs = problem.operation.inputs if any(buffer.role == "inout" for buffer in plan.buffers) else None
    made = make_inputs(problem.fields, np.random.default_rng(0)) if make_inputs else {}
    return plan, {name: np.asarray(values) for name, values in made.items()}


def _recorded_plan(entry: Entry, tuning: Tuning, folder: Folder) -> tuple[Plan, Arrays]:
    winner = Candidate(entry["kernel"], entry["config"])
    with Store(folder.database) as store:
        for trial in (trial for trial in reversed(tuning.trials) if trial.candidate == winner):
            plan, recording = store.plan_and_recording(trial.id)
            if source_hash(plan) == entry.get("source_hash"):
                has_inouts = any(buffer.role == "inout" for buffer in plan.buffers)
                return plan, Recordings(folder.recordings).load(recording["inputs"]) if has_inouts else {}
    raise InputError("the stored source is not the one that this entry was tuned with; run its script again")


def _report_shared_nodes(exported: Sequence[Exported], notify: Callable[[str], None]) -> None:
    problems = defaultdict(set)
    for each in exported:
        for node in each.entry.get("nodes", []):
            problems[str(each.device.get("name")), str(node)].add(entry_key(each.entry)[1])
    if shared := [node for (_, node), keys in problems.items() if len(keys) > 1]:
        notify(f"{len(shared)} node name(s), such as {shared[0]!r}, stand for several problems; find those by problem")

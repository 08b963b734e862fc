"""Leave-one-out over a table: how near a config that is borrowed from the nearest size comes to the tuned one.

    python -m benchmarks.borrowing results/tables/DEVICE.json

Each entry is left out in turn, and its problem gets what `tuner.ops` would then run: another entry's config, or the
default. A score is the tuned time over that one's, timed side by side.
"""

import argparse
import statistics
from pathlib import Path

from benchmarks.live import rounds_ns
from tuner.cli.output import show, show_table
from tuner.core.campaign import Settings
from tuner.core.kernel import Candidate, first_default
from tuner.core.problem import BoundProblem, Problem
from tuner.kernels import built_in_operations
from tuner.lookup import FORMAT, VERSION, Table
from tuner.resolving import resolve
from tuner.runtime.devices.locks import exclusive
from tuner.store.tables import load_table
from tuner.tuning.preflight.device_choice import choose_devices, open_runner


def borrowed(table: Table, entry: dict, bound: BoundProblem) -> tuple[str, Candidate | None]:
    others = [other for other in table.entries if other["problem"] != entry["problem"]]
    rest = Table({"format": FORMAT, "version": VERSION, "device": {}, "entries": others})
    found = resolve(rest, bound.device, bound.problem)
    return ("borrowed", found.candidate) if found.entry else ("no neighbour", None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--device")
    arguments = parser.parse_args()
    table, device, rows = load_table(arguments.table), choose_devices(arguments.device)[0][0], []
    with exclusive(device, None, print), open_runner(device, Settings()) as runner:
        for entry in table.entries:
            problem = Problem.parse(built_in_operations()[entry["problem"]["op"]], entry["problem"])
            bound = BoundProblem(problem, device)
            (how, borrowed_config), default = borrowed(table, entry, bound), first_default(bound.kernels.values())
            tuned = bound.candidate_of(entry["kernel"], entry["config"])
            tuned_ns, borrowed_ns, default_ns = rounds_ns(
                bound,
                runner,
                entry["cache"],
                [tuned, borrowed_config or default, default],
                allowance_s=0.5 if device.kind == "gpu" else 1.5,
            )
            rows.append((problem.label, how, tuned_ns / borrowed_ns, tuned_ns / default_ns))
    for name, some in (("all", rows[:]), ("borrowed", [row for row in rows if row[1] == "borrowed"])):
        means = (statistics.geometric_mean(row[column] for row in some) for column in (2, 3))
        rows += [(f"geometric mean of {len(some)}", name, *means)] if some else []
    show(str(device))
    cells = [(label, how, f"{borrowed_config:.0%}", f"{default:.0%}") for label, how, borrowed_config, default in rows]
    show_table(("problem", "config", "left out", "default"), cells, right=(2, 3))


if __name__ == "__main__":
    main()

"""How near a short run of a model comes to a long one: the summed time of its layers under each run's winners.

    python -m benchmarks.convergence short/results/tables/DEVICE.json long/results/tables/DEVICE.json

Both tables come from `tuner run MODEL`, with the same flags but for --time. Each layer's two winners are timed side by
side, since the times that the runs published are from different moments.
"""

import argparse
import collections
import json
from pathlib import Path

from benchmarks.live import rounds_ns
from tuner.core.campaign import Settings
from tuner.core.problem import BoundProblem, Problem
from tuner.kernels import built_in_operations
from tuner.runtime.devices.locks import exclusive
from tuner.store.tables import load_table
from tuner.tuning.preflight.device_choice import choose_devices, open_runner

_ALLOWANCE_S = 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", type=Path, nargs=2)
    parser.add_argument("--device")
    arguments = parser.parse_args()
    tables = [load_table(path) for path in arguments.tables]
    device = choose_devices(arguments.device)[0][0]

    # Equal layers are one problem, which counts once for each.
    nodes_of: dict[Problem, list[str]] = collections.defaultdict(list)
    (model,) = json.loads(arguments.tables[0].read_bytes())["models"]
    for node in model["layers"]:
        fields = tables[0].node(node).entry["problem"]
        nodes_of[Problem.parse(built_in_operations()[fields["op"]], fields)].append(node)

    short_ns = long_ns = 0.0
    with exclusive(device, None, print), open_runner(device, Settings()) as runner:
        for problem, nodes in nodes_of.items():
            bound = BoundProblem(problem, device)
            matches = [table.node(nodes[0]) for table in tables]
            winners = list(dict.fromkeys(bound.candidate_of(match.kernel, match.config) for match in matches))
            times_ns = rounds_ns(bound, runner, "warm", winners, _ALLOWANCE_S)
            short_ns += len(nodes) * times_ns[0]
            long_ns += len(nodes) * times_ns[-1]
    print(f"{device}: {short_ns / 1e3:.0f} µs against {long_ns / 1e3:.0f} µs, {short_ns / long_ns - 1:+.1%}")


if __name__ == "__main__":
    main()

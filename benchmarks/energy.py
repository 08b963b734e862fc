"""Find the front of time and energy for one gemm, and see whether its energies repeat.

    python -m benchmarks.energy --dir DIR --plot front.png

Each confirmed config has a reading from the search, and the median of three or more later ones.
"""

import argparse
from pathlib import Path

import tuner
from tuner.store.database import Store
from tuner.store.folder import Folder

PROBLEM = {"op": "gemm", "m": 4096, "n": 4096, "k": 4096, "dtype": "float16"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dir", type=Path, required=True)
    parser.add_argument("--device")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    settings = {"trials": arguments.trials, "device": arguments.device, "dir": arguments.dir}
    (result,) = tuner.tune([PROBLEM], objective=["time", "energy_j"], **settings)
    print(result.front[["kernel", "median_ns", "energy_j", "power_w", "confirmed_energy_j"]].to_string())
    with Store(Folder(arguments.dir).database) as store:
        (tuning,) = store.latest_tunings()
    searched, confirmed = (
        {t.candidate: t.outcome.measurements["energy_j"] for t in tuning.trials if t.phase == phase and t.outcome.ok}
        for phase in ("search", "confirm")
    )
    print("confirmed over searched:", *(f"{energy / searched[each] - 1:+.1%}" for each, energy in confirmed.items()))
    if arguments.plot:
        tuner.Report(arguments.dir).figures(1)["objective"].savefig(arguments.plot, dpi=130)


if __name__ == "__main__":
    main()

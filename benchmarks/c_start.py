"""Time a C program's first answer from an ImageNet model, as a whole process, with full caches.

    python -m benchmarks.c_start resnet50.onnx --dim batch=1

It builds examples/c/classify.c. Flags after the model go to `tuner export c`. One untimed run fills the caches.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tuner.runtime.machine.drivers import embedded_driver_variables

_ROUNDS = 7
_EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "c" / "classify.c"


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--system", action="store_true", help="use the system's drivers, not the cpu extra's")
    arguments, flags = parser.parse_known_args()
    environment = {**os.environ, **({} if arguments.system else embedded_driver_variables())}

    with tempfile.TemporaryDirectory() as folder:
        export = [sys.executable, "-m", "tuner", "export", "c", "--model", arguments.model, "-o", folder, *flags]
        subprocess.run(export, check=True, stdout=subprocess.DEVNULL)
        subprocess.run(["cc", "-O2", "-I.", _EXAMPLE, "-lOpenCL", "-o", "classify"], cwd=folder, check=True)
        Path(folder, "grey.ppm").write_bytes(b"P6 224 224 255\n" + b"\x80" * (224 * 224 * 3))
        command = ["./classify", arguments.model.stem, f"{arguments.model.stem}.weights", "grey.ppm"]
        subprocess.run(command, cwd=folder, env=environment, check=True)

        wall_s, cpu_s = [], []
        for _ in range(_ROUNDS):
            started, cpu_before = time.perf_counter(), _children_cpu_s()
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
            wall_s.append(time.perf_counter() - started)
            cpu_s.append(_children_cpu_s() - cpu_before)
    print(f"median of {_ROUNDS}: {statistics.median(wall_s):.2f} s, and {statistics.median(cpu_s):.2f} s of CPU time")


if __name__ == "__main__":
    main()

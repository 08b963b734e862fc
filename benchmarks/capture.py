"""Measure what a kernel costs a program under `tuner capture`, once its launch is recorded.

    python -m benchmarks.capture --platform NVIDIA
    python -m benchmarks.capture --platform Intel --pairs 9

Two processes of benchmarks/capture.c take turns at short batches of launches, one with the layer and one without. A
pair's figure is the median ratio of neighbouring batches. It needs a C compiler, and no OpenCL headers or loader: the
program is linked to the loader in pyopencl's wheel, which has layers.
"""

import argparse
import contextlib
import importlib.util
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tuner.capture.recording import Recording, start_recording
from tuner.runtime.layer.building import SOURCE, built_layer
from tuner.runtime.layer.launching import LayerSettings, layer_variables
from tuner.runtime.machine.drivers import register_embedded_driver
from tuner.support.units import format_ns

# Each case's work-items in a launch, and its launches between two waits.
_CASES = {
    "tiny, queued": (64, 256),
    "tiny, each awaited": (64, 1),
    "middling, queued": (1 << 16, 256),
    "large, each awaited": (1 << 22, 1),
}
# A batch is long enough to have its share of the launches that the layer times.
_BATCH_NS = 10e6
_LIMIT_BYTES = 1 << 30


def _compile(folder: Path) -> Path:
    package = Path(importlib.util.find_spec("pyopencl").origin).parent
    bundled = [*package.glob(".libs/libOpenCL*"), *package.parent.glob("pyopencl.libs/libOpenCL*")]
    loader = [bundled[0], f"-Wl,-rpath,{bundled[0].parent}"] if bundled else ["-l:libOpenCL.so.1"]

    program = folder / "launches"
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-O2", "-iquote", SOURCE.parent, source, *loader, "-o", program], check=True)
    return program


@contextlib.contextmanager
def _started(command: list[str], variables: dict[str, str]) -> Iterator[subprocess.Popen]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={**os.environ, **variables}, text=True, **pipes) as process:
        yield process


def _launch_ns(process: subprocess.Popen, launches: int) -> float:
    print(launches, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def _time_pair(command: list[str], variables: dict[str, str], seconds: float) -> tuple[float, float]:
    """Return a launch's time without the layer, and the ratio of its time with the layer to that."""
    with _started(command, {}) as plain, _started(command, variables) as layered:
        for process in (plain, layered):
            _launch_ns(process, 1)  # The launch that is recorded.
            _launch_ns(process, 20)
        launches = max(2, round(_BATCH_NS / _launch_ns(plain, 20)))

        plain_ns = []
        ratios = []
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            order = (plain, layered) if len(ratios) % 2 else (layered, plain)
            times = {process: _launch_ns(process, launches) for process in order}
            plain_ns.append(times[plain])
            ratios.append(times[layered] / times[plain])
    return statistics.median(plain_ns), statistics.median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--platform", default="", help="a part of its name; by default the first with a device")
    parser.add_argument("--pairs", type=int, default=2, help="pairs of processes for each case")
    parser.add_argument("--seconds", type=float, default=0.6, help="how long each pair takes turns")
    parser.add_argument(
        "--cost-of",
        choices=["layer", "profiling", "nothing"],
        default="layer",
        help="what the second process has: the layer; only a queue that profiles; or nothing, which shows the noise",
    )
    arguments = parser.parse_args()
    register_embedded_driver()
    layer = built_layer(["cc"])

    with tempfile.TemporaryDirectory() as scratch:
        program = _compile(Path(scratch))
        settings = LayerSettings(Path(scratch, "recording"), _LIMIT_BYTES)
        variables = {"layer": layer_variables(layer, settings), "profiling": {"WITH_PROFILING": "1"}, "nothing": {}}

        for name, case in _CASES.items():
            command = [str(program), arguments.platform, *map(str, case)]
            pairs = []
            for _ in range(arguments.pairs):
                start_recording(settings.folder, _LIMIT_BYTES, (), 0)
                pairs.append(_time_pair(command, variables[arguments.cost_of], arguments.seconds))
                recorded = [kernel for kernel in Recording(settings.folder).kernels if kernel.launch_folder]
                if not recorded and arguments.cost_of == "layer":
                    raise SystemExit("the layer recorded no launch")

            launch = format_ns(statistics.median(plain_ns for plain_ns, _ in pairs))
            costs = sorted(ratio - 1 for _, ratio in pairs)
            spread = f"pairs from {costs[0]:+.1%} to {costs[-1]:+.1%}"
            print(f"{name:20} {launch:>9} a launch, {statistics.median(costs):+.1%} ({spread})", flush=True)


if __name__ == "__main__":
    main()

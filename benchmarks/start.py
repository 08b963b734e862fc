"""Time a script that tunes one small config, as a whole process, against the same under Kernel Tuner.

    python -m benchmarks.start --device pocl

Ours runs with Oclgrind, and with a PATH that lacks it. Each run has a new folder. They take turns,
and share the drivers' caches, as in a loop of editing and running.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tuner.runtime.devices.selection import list_devices, select

_ROUNDS = 7
_DATA = """
import numpy as np
source = "__kernel void twice(global float *y, global float *x) { y[get_global_id(0)] = 2 * x[get_global_id(0)]; }"
x = np.random.default_rng(0).random(4096, np.float32)
"""
_OURS = """
import tuner
launch = {{"global_size": [4096], "local_size": ["WG"], "space": {{"WG": [64]}}}}
print(tuner.tune_kernel(source, "twice", [tuner.Out(x), x], expected=[2 * x], device={index}, **launch).best)
"""
_THEIRS = """
import kernel_tuner, pyopencl
platform = [each.name.strip() for each in pyopencl.get_platforms()].index({platform!r})
space = {{"block_size_x": [64]}}
kernel_tuner.tune_kernel("twice", source, 4096, [0 * x, x], space, answer=[2 * x, None], platform=platform)
"""


def _without_oclgrind(folder: str) -> str:
    """Return a PATH that has only the linker, which PoCL runs."""
    Path(folder, "ld").symlink_to(shutil.which("ld") or "ld")
    return folder


def seconds(script: str, finds_oclgrind: bool) -> float:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | ({} if finds_oclgrind else {"PATH": _without_oclgrind(folder)})
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", _DATA + script], cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL
        )
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="0")
    devices = list_devices()
    device = select(devices, parser.parse_args().device)[0]
    script = _OURS.format(index=devices.index(device))
    contestants = (script, False), (script, True), (_THEIRS.format(platform=device.platform), True)
    rounds = [[seconds(*each) for each in contestants] for _ in range(_ROUNDS)]
    ours, simulated, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"{device}: ours {ours:.2f} s, Kernel Tuner {theirs:.2f} s, {ours / theirs:.2f}×")
    print(f"With Oclgrind, ours takes {simulated - ours:.2f} s more")


if __name__ == "__main__":
    main()

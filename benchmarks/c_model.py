"""A model in the C runner, as a process that times runs on request. whole_models.py takes turns with it."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tuner.core import Array, Arrays
from tuner.runtime.machine.drivers import embedded_driver_variables

_PROGRAM = Path(__file__).with_name("time_model.c")


class CModel(NamedTuple):
    """A running program. `times_s` runs its model for about so many seconds, and gives each run's time."""

    device: str
    output: Array
    times_s: Callable[[float], list[float]]


@contextlib.contextmanager
def c_model(
    path: Path, feed: Arrays, export_flags: Sequence[str], include: Path | None, is_cpu: bool
) -> Iterator[CModel]:
    """Export, build and start a model whose first output is float32. `include` is a folder that holds CL/cl.h."""
    with tempfile.TemporaryDirectory() as folder:
        export = [sys.executable, "-m", "tuner", "export", "c", "--model", str(path), "-o", folder, *export_flags]
        subprocess.run(export, check=True, stdout=subprocess.DEVNULL)
        includes = [f"-I{each}" for each in (folder, include) if each]
        subprocess.run(["cc", "-O2", *includes, _PROGRAM, "-lOpenCL", "-o", f"{folder}/time_model"], check=True)
        for place, values in enumerate(feed.values()):
            values.tofile(Path(folder, f"{place}.bin"))

        command = ["./time_model", path.stem, f"{path.stem}.weights"]
        environment = {**os.environ, **(embedded_driver_variables() if is_cpu else {})}
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, text=True) as program:

            def answer() -> str:
                assert program.stdout
                return str(program.stdout.readline().strip()) or sys.exit("the C program has failed")

            def times_s(wanted_s: float) -> list[float]:
                print(wanted_s, file=program.stdin, flush=True)
                return list(map(float, answer().split()))

            yield CModel(answer(), np.fromfile(Path(folder, "output.bin"), np.float32), times_s)

"""CLBlast's routine under some parameters, in a worker that a fault of the library may end."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from tuner.core import Device, Outcome
from tuner.core.gemm_call import GemmCall, Size
from tuner.errors import InputError
from tuner.runtime.processes.worker_process import Worker
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.protocol.failures import TrialFailure
from tuner.search.timing_rounds import run_rounds
from tuner.user.clblast.program import Parameters

_INSTALL_ADVICE = """Install it with one of these, or give its file as --library:
    sudo apt-get install libclblast-dev
    sudo dnf install clblast-devel
    conda install -c conda-forge clblast
    brew install clblast"""

# Single elements, less than a tile, edges beside whole tiles, and whole tiles alone, which need no padded copy.
_AWKWARD_SIZES = [Size(*each) for each in ((1, 1, 1), (7, 5, 3), (1, 150, 65), (131, 67, 1), (137, 259, 71))]
_WHOLE_TILES = [Size(128, 256, 128), Size(128, 128, 128)]
ORIENTATIONS = list(itertools.product(("row", "column"), ("nn", "nt", "tn", "tt")))


def awkward_calls() -> list[GemmCall]:
    """Return small calls in every orientation: dense ones, and ones with offsets, gaps, an alpha and a beta."""
    calls = []
    for size, (layout, transpose) in itertools.product([*_AWKWARD_SIZES, *_WHOLE_TILES], ORIENTATIONS):
        calls.append(GemmCall(size, layout, transpose))
        calls.append(GemmCall(size, layout, transpose, alpha=-0.5, beta=2, offset=3, gap=5))
    # These offsets and gaps keep vectors aligned, so the direct kernel reads whole ones.
    calls += [GemmCall(_WHOLE_TILES[0], *each, alpha=2, beta=-1, offset=16, gap=32) for each in ORIENTATIONS]
    return calls


def open_library(worker: Worker, device: Device, library: Path | None, precision: int) -> None:
    """Have a worker open a device and load CLBlast. Raises InputError, with advice, where it cannot be loaded."""
    worker.call("open", device)
    try:
        worker.call("open_clblast", library and str(library.resolve()), precision)
    except TrialFailure as failure:
        advice = "" if library else f". {_INSTALL_ADVICE}"
        raise InputError(f"CLBlast cannot be loaded: {failure}{advice}") from None


class Routine:
    """One worker's routine. It has a worker of its own, since the library builds anew for any changed parameter.

    Attributes:
        failure: Why it failed, or "" while it has not.
    """

    def __init__(self, parameters: Parameters, deadlines: Deadlines) -> None:
        self.parameters = parameters
        self.failure = ""
        self.worker = Worker(deadlines)

    def check(self, calls: Sequence[GemmCall]) -> None:
        self.ask("check", calls)

    def time(self, call: GemmCall) -> Outcome:
        time_ns = self.ask("time", call)
        return Outcome("launch_failed") if self.failure else Outcome("ok", (time_ns,))

    def ask(self, method: str, *arguments: object) -> Any:
        """Call the worker's `Routine`. A failure ends the worker, and every later call does nothing."""
        if self.failure:
            return None
        try:
            return self.worker.call("call_clblast", method, *arguments)
        except TrialFailure as failure:
            self.failure = str(failure)
            self.worker.close()
            return None


class Routines(contextlib.ExitStack):
    """The source of routines on one device and in one precision. Leaving it ends their workers."""

    def __init__(self, device: Device, library: Path | None, precision: int, deadlines: Deadlines) -> None:
        super().__init__()
        self._opening = device, library, precision
        self._deadlines = deadlines

    def __enter__(self) -> Self:
        return self

    def start(self, checks: Sequence[tuple[Parameters, Sequence[GemmCall]]]) -> list[Routine]:
        """Return a routine for each set of parameters, once it has been checked on its calls. They build at once."""
        # A worker dies with the thread that started it, so this thread starts them all.
        routines = [Routine(parameters, self._deadlines) for parameters, _ in checks]
        for routine in routines:
            self.callback(routine.worker.close)

        threads = ThreadPoolExecutor(max(1, len(routines)))
        try:
            list(threads.map(self._prepare, routines, [calls for _, calls in checks]))
        finally:
            threads.shutdown(wait=False)  # After Ctrl-C they end with their workers.
        return routines

    def _prepare(self, routine: Routine, calls: Sequence[GemmCall]) -> None:
        try:
            open_library(routine.worker, *self._opening)
        except TrialFailure as failure:
            routine.failure = str(failure)
        routine.ask("build", routine.parameters)
        routine.check(calls)


def time_side_by_side(routines: Sequence[Routine], call: GemmCall, allowance_s: float) -> Mapping[Routine, Outcome]:
    """Time a call in shuffled rounds, and return the outcomes of the routines that have not failed."""
    sound = [routine for routine in routines if not routine.failure]
    outcomes = run_rounds(sound, lambda routine: routine.time(call), allowance_s, seed=0)
    return {routine: outcome for routine, outcome in outcomes.items() if outcome.ok}

"""One launch at a time under Oclgrind, with its reports sorted into faults, doubts and suspicions."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tuner.core import Arrays, Device, Launch, Outcome, Plan
from tuner.core.plan import program_text
from tuner.runtime.devices.selection import devices_of
from tuner.runtime.machine.drivers import simulator_environment, simulator_library
from tuner.runtime.oclgrind.log import is_about_unset, is_global_race, may_be_a_guess, read_reports
from tuner.runtime.oclgrind.simulated_code.atomics import has_signals, make_guesses_atomic
from tuner.runtime.oclgrind.simulated_code.dialect import for_oclgrind
from tuner.runtime.oclgrind.simulated_code.halves import compute_halves_as_floats
from tuner.runtime.oclgrind.simulated_code.llvm_text import Module
from tuner.runtime.oclgrind.simulated_code.unset_memory import fill_unset_memory
from tuner.runtime.processes.worker_process import Worker
from tuner.runtime.protocol.clock import Clock
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.protocol.failures import TrialFailure
from tuner.support.host import available_cores
from tuner.support.source import without_comments

# Oclgrind falls silent after so many reports in one process. So after a long log, the next launch gets a new one.
_MAX_REPORTS = 2000
_LONG_LOG_BYTES = 32 << 10
_MAX_LOG_BYTES = 4 << 20

Tolerates = Callable[[TrialFailure], bool]
"""A test of whether a reported fault is known, so that the simulation goes on to look for others."""


class Start(NamedTuple):
    """A plan of one launch, and all that its buffers hold when that begins."""

    plan: Plan
    contents: Arrays


class Mode(NamedTuple):
    """How one launch is simulated.

    Attributes:
        is_whole: Run all work-groups, and not only the first and the last.
        finds_races: Switch on the detector of races.
        finds_unset: Switch on the detector of unset values.
        is_optimised: Let the compiler optimise.
        fill: A byte that private and local memory start full of.
        is_shortened: The buffers lack their ends, so nothing counts from the first access past one.
    """

    is_whole: bool = False
    finds_races: bool = True
    finds_unset: bool = False
    is_optimised: bool = True
    fill: int | None = None
    is_shortened: bool = False


class Simulated(NamedTuple):
    """How long a launch took. `contents` is what it left in its buffers, in a mode with a `fill`."""

    seconds: float
    contents: Arrays


class FaultFound(Exception):
    """A fault of the kernel."""

    def __init__(self, failure: TrialFailure) -> None:
        self.report = failure
        self.outcome = Outcome(failure.status, evidence=failure.evidence)


class Simulator:
    """A worker that has Oclgrind, for so many seconds in all. Each launch gets a new context and log.

    `doubts` names the races that were reported and cannot be judged. `unset` has the latest launch's reports of unset
    values, which prove nothing by themselves.
    """

    def __init__(self, device: Device, seconds: float, folder: Path, tolerates: Tolerates | None = None) -> None:
        self.tolerates: Tolerates = tolerates or (lambda report: False)
        self.doubts: set[str] = set()
        self.unset: list[TrialFailure] = []
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._log = folder / "oclgrind.log"
        self._worker: Worker | None = None
        self._compiled = functools.cache(self._compile)
        self._environment = {
            **(simulator_environment() or {}),
            "OCLGRIND_LOG": str(self._log),
            "OCLGRIND_MAX_ERRORS": str(_MAX_REPORTS),
            "OCLGRIND_GLOBAL_MEM_SIZE": str(2**31 - 1),
            "OCLGRIND_LOCAL_MEM_SIZE": str(device.local_memory_bytes),
            "OCLGRIND_CONSTANT_MEM_SIZE": str(1 << 24),
            "OCLGRIND_MAX_WGSIZE": str(device.max_work_group_size),
        }

    @property
    def left_s(self) -> float:
        return self._deadline - time.monotonic()

    @contextlib.contextmanager
    def overtime(self, factor: float) -> Iterator[None]:
        """Allow a multiple of the whole time, to confirm a report. Afterwards the former deadline holds again."""
        former = self._deadline
        self._deadline = time.monotonic() + factor * self._seconds
        try:
            yield
        finally:
            self._deadline = former

    def run(self, start: Start, mode: Mode) -> Simulated:
        """Simulate a launch. Raises FaultFound for a fault, and TrialFailure where it cannot be run.

        Oclgrind miscomputes some optimised code, so a fault in that is dropped where the plain code runs clean.
        """
        try:
            return self._run_once(start, mode)
        except FaultFound as found:
            if not mode.is_optimised:
                raise
            try:
                with self.overtime(1):
                    return self._run_once(start, mode._replace(is_optimised=False))
            except TrialFailure:
                pass
            if not self._is_tolerated(found.report, mode):
                raise
            return self._run_once(start, mode, tolerates_optimised=True)

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def _is_tolerated(self, report: TrialFailure, mode: Mode) -> bool:
        return not (mode.is_shortened and report.status == "out_of_bounds") and self.tolerates(report)

    def _run_once(self, start: Start, mode: Mode, tolerates_optimised: bool = False) -> Simulated:
        def is_tolerated(report: TrialFailure) -> bool:
            # The plain code's reports name the same places in every config, so they are asked for first.
            return (tolerates_optimised or not mode.is_optimised) and self._is_tolerated(report, mode)

        self._log.write_bytes(b"")
        self.unset = []
        launch = for_oclgrind(start.plan.launches[0], mode.is_optimised)
        module = None

        try:
            self._open(mode)
            binary, module = self._build(start.plan.launches[0], mode)
            simulated = self._launch(Start(Plan(start.plan.buffers, [launch]), start.contents), binary, mode)
        except TrialFailure:
            said = self._worker.take_log() if self._worker else ""
            self.close()
            self._judge_reports(
                launch, module, is_tolerated, said
            )  # What was found before a deadline or a crash counts.
            raise
        self._judge_reports(launch, module, is_tolerated)
        return simulated

    def _open(self, mode: Mode) -> None:
        if self._worker is None:
            self._worker = Worker(Deadlines(), self._environment)
            found = [each for each in devices_of(self._worker, with_features=False) if each.kind == "simulator"]
            if not found:
                raise TrialFailure("build_failed", {"message": "OpenCL does not list the simulator; reinstall it"})
            self._device = found[0]

        switches = {"QUICK": not mode.is_whole, "DATA_RACES": mode.finds_races, "UNINITIALIZED": mode.finds_unset}
        variables = {f"OCLGRIND_{name}": str(int(is_on)) for name, is_on in switches.items()}
        # One thread takes the first work-group before the last, and so gives its reports first.
        variables["OCLGRIND_NUM_THREADS"] = str(available_cores() if mode.is_whole else 1)
        self._call("set_variables", variables)
        self._call("open", self._device)
        self._call("set_clock", Clock("host"))

    def _compile(self, launch: Launch, is_optimised: bool) -> str:
        return str(self._call("compile_to_text", for_oclgrind(launch, is_optimised), simulator_library()))

    def _build(self, launch: Launch, mode: Mode) -> tuple[bytes | None, Module | None]:
        """Return the rewritten kernel, as a binary and as a module. Where LLVM is out of reach, the source must do."""
        try:
            module = _rewritten(self._compiled(launch, mode.is_optimised), launch, mode.fill)
            return self._call("assemble", module.text(), simulator_library()), module
        except TrialFailure as failure:
            if "bitcode" not in failure.evidence or mode.fill is not None:
                raise
            return None, None

    def _launch(self, start: Start, binary: bytes | None, mode: Mode) -> Simulated:
        self._call("load", dict(start.contents))
        # Nothing is expected. No output is read back, except under a fill, where all are.
        self._call("expect", {}, {}, [] if mode.fill is None else None)
        self._call("build", start.plan, [binary])

        began = time.monotonic()
        contents = self._call("launch_checked").outputs
        return Simulated(time.monotonic() - began, contents)

    def _call(self, method: str, *arguments: object) -> Any:
        assert self._worker
        left_s = max(0.0, self.left_s)
        self._worker.deadlines = Deadlines(left_s, left_s, left_s)
        return self._worker.call(method, *arguments)

    def _judge_reports(
        self, launch: Launch, module: Module | None, is_tolerated: Tolerates, standard_error: str = ""
    ) -> None:
        """Raise the first fault. Oclgrind names a function that it lacks on standard error, and all else in its log."""
        with self._log.open(errors="replace") as log:
            reports = read_reports(log.read(_MAX_LOG_BYTES), program_text(launch))
        reports += [each for each in read_reports(standard_error) if "sanitizer" not in each.evidence]
        if self._log.stat().st_size > _LONG_LOG_BYTES:
            self.close()

        is_signalling = has_signals(module) if module else "mem_fence" in without_comments(launch.source)
        for report in reports:
            if "sanitizer" not in report.evidence:
                raise report
            if is_about_unset(report):
                self.unset.append(report)
            elif is_signalling and is_global_race(report):
                self.doubts.add("races in global memory, which the kernel orders with a fence and an atomic")
            elif module is None and may_be_a_guess(report):
                self.doubts.add("races between an atomic and a plain read")
            elif not is_tolerated(report):
                raise FaultFound(report)
            elif len(reports) >= _MAX_REPORTS:
                self.doubts.add(f"faults behind the first {_MAX_REPORTS:,} reports of the program's own")


def _rewritten(text: str, launch: Launch, fill: int | None) -> Module:
    """Return a compiled kernel with the changes of `simulated_code`."""
    try:
        module = Module(text, launch.entry)
        make_guesses_atomic(module)
        if fill is not None:
            fill_unset_memory(module, launch, fill)
        module = Module(module.text(), launch.entry)  # Read the added instructions too.
        compute_halves_as_floats(module)
    except (LookupError, ValueError) as error:  # Each release of LLVM writes a little differently.
        evidence = {"message": f"its compiled code cannot be read: {error}", "bitcode": True}
        raise TrialFailure("launch_failed", evidence) from error
    return module

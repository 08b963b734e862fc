"""Running trials on one device, from the parent's side. Nothing that a config does can end it."""

import contextlib
import dataclasses
import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self, cast

import numpy as np

from tuner.checking.accuracy import Reference
from tuner.checking.case import Case, OutputCheck, Outputs
from tuner.core import Array, Ceilings, Device, Launch, Outcome, Plan
from tuner.errors import DeviceError, TunerError
from tuner.runtime.builders import Builders
from tuner.runtime.drivers import shares_builds
from tuner.runtime.process import Deadlines, Worker
from tuner.runtime.protocol import SCREEN_BYTES, TrialFailure, WorkerError
from tuner.runtime.signature import Signature
from tuner.runtime.timing import Clock, Sampling, agreed_clock, judge_clock
from tuner.support.files import cannot_write
from tuner.support.host import available_cores

_MAX_BUILDERS = 14
_MIN_FREE_BYTES = 1 << 20


class Runner:
    """It owns a device's worker and builders. Entering it tries the device, and leaving ends them."""

    def __init__(
        self,
        device: Device,
        deadlines: Deadlines,
        builders: int | None = None,
        environment: Mapping[str, str] | None = None,
        neighbours: int = 1,
    ) -> None:
        """`neighbours` is the count of GPUs whose builders share the host's cores, this one included."""
        self.device, self.deadlines = device, deadlines
        self.clock = Clock()
        self._environment = environment
        # A GPU is timed while the builders work. A CPU device waits for them, since they would disturb its times.
        self.builds_alongside = device.kind == "gpu"
        if builders is None:
            # Beside a GPU, two cores stay free for the parent and the measuring worker.
            cores = available_cores() // max(1, neighbours) - 2 if self.builds_alongside else available_cores()
            is_useful = device.kind in ("gpu", "cpu") and shares_builds(device) and cores + self.builds_alongside > 1
            builders = min(_MAX_BUILDERS, cores) if is_useful else 0
        self.builders = builders
        self._builders = Builders(device, deadlines, builders) if builders else None
        self._worker: Worker | None = None
        self._loaded: Case | None = None
        self._spent: Counter[str] = Counter()

    def __enter__(self) -> Self:
        try:
            worker = self._start_worker("does not work")
            if self.device.kind != "simulator":
                self._calibrate(worker)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._retire_worker()
        self.stop_building()

    def stop_building(self) -> None:
        """Stop the builders, also from another thread. Closing from there would be taken for a config's crash."""
        if self._builders:
            self._builders.close()

    def prepare(self, *plans: Plan, if_started: bool = False) -> None:
        """Start building plans that will be run soon. With `if_started`, a CPU's builders are not started for them."""
        if self._builders and (self._builders.has_started or self.builds_alongside or not if_started):
            for plan in plans:
                self._builders.start(plan)

    def first_built(self, plans: Sequence[Plan]) -> int:
        """Return which prepared plan to run next, so that one slow build does not leave a GPU idle."""
        return self._builders.first_built(plans) if self._builders and self.builds_alongside else 0

    def ceilings(self) -> Ceilings | None:
        """Measure the ceilings now. Return None where the device fails at it."""
        return cast(Ceilings | None, self._ask("ceilings"))

    def signatures(self, plan: Plan) -> list[Signature] | None:
        """Return each launch's parameters as the compiler sees them, or None where the plan does not build."""
        return cast(list[Signature] | None, self._ask("signatures", plan.launches))

    def build_log(self, launch: Launch) -> str:
        """Return the compiler's log where a launch does not build, and else nothing."""
        return str(self._ask("build_log", launch) or "")

    def _ask(self, method: str, *arguments: object) -> object:
        worker = self._worker or self._start_worker("was lost")
        try:
            return worker.call(method, *arguments)
        except TrialFailure as failure:
            if failure.status != "build_failed":
                self._retire_worker()
            return None
        except BaseException:
            self._retire_worker()
            raise

    def run(self, plan: Plan, case: Case, sampling: Sampling | None) -> Outcome:
        """Build, check and, given a `sampling`, time a plan. Raises DeviceError where the device is lost."""
        self._spent = Counter()
        is_fresh, has_raised = self._worker is None or self._loaded is None, False
        while True:
            with self._timed("starting"):
                worker = self._worker or self._start_worker("was lost")
            try:
                outcome, raised = self._trial(worker, plan, case, sampling), False
            except TrialFailure as failure:
                outcome, raised = Outcome(failure.status, evidence=failure.evidence), isinstance(failure, WorkerError)
                if failure.status not in ("build_failed", "wrong") and "work_group_limit" not in failure.evidence:
                    self._retire_worker()
            except BaseException:
                self._retire_worker()
                raise
            if raised and has_raised:
                raise TunerError(f"this is a fault in opencl-tuner, and no config's:\n{outcome.evidence['log']}")
            # An earlier config's stray write may have left the damage, so only a fresh worker's crash counts.
            if outcome.status != "crashed" or (is_fresh and not raised) or not self._restart():
                break
            is_fresh, has_raised = True, raised
        if outcome.status in ("build_failed", "crashed"):
            _require_disk_space()
        return dataclasses.replace(outcome, spent_s=dict(self._spent))

    def _restart(self) -> bool:
        with contextlib.suppress(DeviceError), self._timed("starting"):
            self._start_worker("was lost")
        return self._worker is not None

    def _trial(self, worker: Worker, plan: Plan, case: Case, sampling: Sampling | None) -> Outcome:
        with self._timed("building"):
            worker.call("build", plan, self._binaries(plan))
            worker.take_log()
        with self._timed("checking"):
            self._load(worker, case)
            first, outputs, compiling_s = worker.call("launch_checked")
            self._spent.update({"building": compiling_s, "checking": -compiling_s})
            if self.device.kind == "simulator" and (log := worker.take_log()):
                raise _simulator_finding(log)
            error = _judge(case.answer, outputs, "")
        samples, stages = [first.pop("")], first
        # By the host's clock, a first launch includes whatever the driver compiles then.
        first_ns = 0 if self.clock.timer == "host" else samples[0]
        if sampling is not None and not sampling.needs_no_more(first_ns):
            with self._timed("timing"):
                samples, stages, outputs = worker.call("sample", sampling, first_ns)
            with self._timed("checking"):
                error = max(error, _judge(case.answer, outputs, "right at first, but after more launches "))
        positive = tuple(sample for sample in samples if sample > 0)
        if sampling is not None and 2 * len(positive) <= len(samples):
            raise TrialFailure("launch_failed", {"message": "the device reported a duration of zero or less"})
        return Outcome("ok", positive, error, stages_ns=stages)

    def _binaries(self, plan: Plan) -> list[bytes | None]:
        if not self._builders:
            return [None] * len(plan.launches)
        if self.builds_alongside:
            self._builders.start(plan)
        else:
            self._builders.wait()
        return self._builders.binaries(plan)

    def _load(self, worker: Worker, case: Case) -> None:
        if self._loaded is None or self._loaded.inputs is not case.inputs:
            worker.call("load", dict(case.inputs))
        elif self._loaded.answer is case.answer:
            return
        worker.call("expect", *_for_the_device(case.answer))
        self._loaded = case

    def _start_worker(self, fate: str) -> Worker:
        self._worker = worker = Worker(self.deadlines, self._environment)
        try:
            worker.call("open", self.device)
            if self.device.kind != "simulator":
                worker.call("try_device")
            worker.call("set_clock", self.clock)
        except TrialFailure as failure:
            self._retire_worker()
            _require_disk_space()
            raise DeviceError(f"{self.device} {fate}: a known good kernel failed too ({failure})") from None
        return worker

    def _calibrate(self, worker: Worker) -> None:
        try:
            self.clock = judge_clock(worker.call("clock_readings"))
            if self.clock != Clock():  # A busy host can make a sound clock look wrong, but not twice alike.
                self.clock = agreed_clock(self.clock, judge_clock(worker.call("clock_readings")))
            worker.call("set_clock", self.clock)
        except TrialFailure as failure:
            raise DeviceError(f"{self.device} does not work: a known good kernel failed ({failure})") from None

    def _retire_worker(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = self._loaded = None

    @contextlib.contextmanager
    def _timed(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._spent[activity] += time.perf_counter() - start  # type: ignore[assignment]


def _judge(answer: OutputCheck, outputs: Outputs, prefix: str) -> float:
    error, complaint = answer.judge(outputs)
    if complaint:
        raise TrialFailure("wrong", {**complaint, "message": prefix + complaint["message"]})
    return error


def _for_the_device(answer: OutputCheck) -> tuple[dict[str, Array], dict[str, float]]:
    """Return what the worker needs of the references: integers for their poison, and large floats for screening."""
    sent, screened = {}, {}
    for name, reference in answer.references.items():
        may_screen = answer.check is None and not reference.padded and reference.is_usual
        if reference.expected.dtype.kind != "f":
            sent[name] = np.asarray(reference.expected, order="C")
        elif may_screen and (narrow := _narrowed(reference)) is not None:
            sent[name] = narrow
        if may_screen and name in sent:
            screened[name] = reference.tolerance.rtol or 0.0
    return sent, screened


def _narrowed(reference: Reference) -> Array | None:
    """The screen works in float32, so its own rounding must be far below the limit, or the values exact in it."""
    expected, tolerance = reference.expected, reference.tolerance
    if tolerance.rtol is None and tolerance.atol is None:
        is_loose = tolerance.max_error is None or tolerance.max_error >= 1e-5
    else:
        is_loose = (tolerance.rtol or 0) >= 1e-5
    if 4 * expected.size < SCREEN_BYTES or not (is_loose or (expected.itemsize <= 4 and not tolerance.rtol)):
        return None
    with np.errstate(over="ignore"):
        narrow = np.ascontiguousarray(expected, np.float32)
    return narrow if 1e-20 < max(narrow.max(), -narrow.min()) < 1e30 else None


def _simulator_finding(log: str) -> TrialFailure:
    lines = [line.strip() for line in log.splitlines()]
    if "OCLGRIND FATAL ERROR" in log:
        return TrialFailure("launch_failed", {"message": f"Oclgrind cannot run it: {' '.join(lines[1:2])}", "log": log})
    place = next((line for line in lines if line.startswith("At line")), "").rstrip(":")
    evidence = {"message": f"Oclgrind: {lines[0]}. {place}".strip(), "sanitizer": "Oclgrind", "log": log}
    return TrialFailure("out_of_bounds" if lines[0].startswith("Invalid") else "wrong", evidence)


def _require_disk_space() -> None:
    """Drivers write their builds to disk. Where it is full, the failure must not be held against the config."""
    folders = [tempfile.tempdir, *map(os.environ.get, ("POCL_CACHE_DIR", "CUDA_CACHE_PATH"))]
    for folder in filter(None, [*folders, os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~")]):  # noqa: PTH111
        if Path(folder).is_dir() and os.access(folder, os.W_OK) and shutil.disk_usage(folder).free < _MIN_FREE_BYTES:
            raise cannot_write(folder, "the disk is full, and the driver builds there")

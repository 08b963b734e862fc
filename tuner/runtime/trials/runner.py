"""Running trials on one device, from the parent's side. Nothing that a config does can end it."""

import contextlib
import dataclasses
import functools
import statistics
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self, TypeVar, cast

import numpy as np

from tuner.checking.accuracy import Reference
from tuner.checking.case import Case, OutputCheck, Outputs
from tuner.core import Array, Ceilings, Device, Launch, Outcome, Plan
from tuner.core.device import machine_of
from tuner.errors import DeviceError, TunerError
from tuner.runtime.devices.measurement_cache import keep, recall
from tuner.runtime.devices.thermal import wait_until_cool
from tuner.runtime.oclgrind.log import read_findings
from tuner.runtime.processes.protocol import Deadlines, LinkLost, TrialFailure, WorkerError, screen_bytes
from tuner.runtime.processes.worker_process import AnyWorker, start_worker
from tuner.runtime.trials.blame import leaves_worker_sound, may_be_the_devices, names_disk_trouble, require_disk_space
from tuner.runtime.trials.builders import Builders, plan_builders
from tuner.runtime.trials.fillers import Filler
from tuner.runtime.trials.signature import Signature
from tuner.runtime.trials.timing import Clock, Sampling, agreed_clock, judge_clock
from tuner.runtime.worker.trial_executor import Launched, Turn

T = TypeVar("T")
Repeat = Callable[[float], tuple[int, float]]
"""It launches a config back to back for at least so many seconds, and gives the count and the seconds that they
took.
"""
Observe = Callable[[Repeat], Mapping[str, float]]

# A config is blamed only where its target went down this often while it ran. A link gets twice as many tries.
_SUSPECT_LOSSES = 3
_RECONNECT_PAUSE_S = 1.0


class Runner:
    """It owns a device's worker and builders. Entering it tries the device, and leaving ends them."""

    def __init__(
        self,
        device: Device,
        deadlines: Deadlines,
        builders: int | None = None,
        environment: Mapping[str, str] | None = None,
        neighbours: int = 1,
        max_celsius: float | None = None,
        notify: Callable[[str], None] = lambda message: None,
    ) -> None:
        """`neighbours` is the count of GPUs whose builders share the host's cores, this one included."""
        self.device, self.deadlines, self.clock = device, deadlines, Clock()
        self._environment, self._max_celsius, self._notify = environment, max_celsius, notify
        self.watches_heat = bool(device.target) or max_celsius is not None
        usual_builders, self.builds_alongside = plan_builders(device, neighbours)
        self.builders = usual_builders if builders is None else builders
        self._builders = Builders(device, deadlines, self.builders) if self.builders else None
        self._worker: AnyWorker | None = None
        # A worker that has listed the devices may serve as the first, which spares starting one.
        self.spare: AnyWorker | None = None
        self.starts_builders_early = False
        self._celsius: float | None = None
        self._ahead: dict[Plan, Turn] = {}
        # This has the first launch's time of each plan that may run ahead.
        self._first_ns: weakref.WeakKeyDictionary[Plan, float] = weakref.WeakKeyDictionary()
        self._loaded: Case | None = None
        # These are how much longer the latest configs' checked launches took than their samples, on the loaded data.
        self._excesses_ns: deque[float] = deque(maxlen=8)
        self._peaks: dict[object, float | None] = {}
        self._spent: Counter[str] = Counter()

    def __enter__(self) -> Self:
        try:
            self._start_worker("does not work")
            if self._builders and self.builds_alongside and self.starts_builders_early:
                self._builders.open_all()
            if self.device.kind != "simulator":
                self._reconnecting(self._calibrate)
            if self._max_celsius is not None and self._celsius is None:
                self._notify(f"no temperature can be read for {self.device}, so --max-temperature has no effect on it")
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

    def known_ceilings(self) -> Ceilings | None:
        """Return the ceilings that any folder's run has measured lately, or else measure them."""
        fact = "ceilings", self.clock.timer, machine_of(self.device)
        if known := recall(self.device, fact):
            return Ceilings(**known)
        if measured := self.ceilings():
            keep(self.device, fact, vars(measured))
        return measured

    def known_peak(self, feature: str, operand: str) -> float | None:
        """Return the rate of a feature's arithmetic, likewise."""
        fact = "peak", feature, operand, self.clock.timer, machine_of(self.device)
        if fact not in self._peaks:
            self._peaks[fact] = recall(self.device, fact)
            if not self._peaks[fact] and (measured := self._ask("peak", feature, operand)):
                keep(self.device, fact, measured)
                self._peaks[fact] = cast(float, measured)
        return self._peaks[fact]

    def signatures(self, plan: Plan) -> list[Signature] | None:
        """Return each launch's parameters as the compiler sees them, or None where the plan does not build."""
        return cast(list[Signature] | None, self._ask("signatures", plan.launches))

    def build_log(self, launch: Launch) -> str:
        """Return the compiler's log where a launch does not build, and else nothing."""
        return str(self._ask("build_log", launch) or "")

    def _ask(self, method: str, *arguments: object) -> object:
        try:
            return self._reconnecting(lambda worker: worker.call(method, *arguments))
        except TrialFailure as failure:
            if failure.status != "build_failed":
                self._retire_worker()
            return None
        except BaseException:
            self._retire_worker()
            raise

    def run(
        self,
        plan: Plan,
        case: Case,
        sampling: Sampling | None,
        observe: Observe | None = None,
        filler: Filler | None = None,
    ) -> Outcome:
        """Build, check and, given a `sampling`, time a plan, and then `observe` it. A `filler` replaces the poison.

        A failure that may be the device's own counts only where it repeats, straight after a control has passed.
        Raises DeviceError where the control fails too.
        """
        trial = functools.partial(self._trial, plan=plan, case=case, sampling=sampling, observe=observe, filler=filler)
        result = first = self._attempt(trial)
        if isinstance(first, TrialFailure) and may_be_the_devices(first) and self.device.kind != "simulator":
            with self._timed("starting"):
                self._require_new_build()
            result = self._attempt(functools.partial(trial, takes_binaries=False))
            if isinstance(result, WorkerError) and isinstance(first, WorkerError):
                raise TunerError(f"this is a fault in opencl-tuner, and no config's:\n{result.evidence['log']}")
            if isinstance(result, TrialFailure) and names_disk_trouble(result):
                raise self._cannot_build(result)

        spent, self._spent = dict(self._spent), Counter()
        if isinstance(result, TrialFailure):
            repeated = {} if result is first else {"repeated": True}
            return Outcome(result.status, evidence={**result.evidence, **repeated}, spent_s=spent)
        return dataclasses.replace(result, spent_s=spent)

    def _attempt(self, trial: Callable[[AnyWorker], Outcome]) -> Outcome | TrialFailure:
        try:
            return self._reconnecting(trial)
        except TrialFailure as failure:
            if not leaves_worker_sound(failure):
                self._retire_worker()
            return failure
        except BaseException:
            self._retire_worker()
            raise

    def _require_new_build(self) -> None:
        """Raise DeviceError unless a new, known good kernel builds and runs. A target is given its time to recover."""
        until = time.monotonic() + (self.device.target.wait_s if self.device.target else 0)
        while True:
            is_fresh = self._worker is None
            try:
                return cast(None, self._reconnecting(lambda worker: worker.call("try_new_build")))
            except TrialFailure as failure:
                self._retire_worker()
                if is_fresh and time.monotonic() >= until:
                    raise self._cannot_build(failure) from None
            if is_fresh:
                self._notify(f"{self.device} cannot build a known good kernel; waiting for it to recover")
                time.sleep(_RECONNECT_PAUSE_S)

    def _cannot_build(self, failure: TrialFailure) -> DeviceError:
        if not self.device.target:
            require_disk_space()
        return DeviceError(
            f"{self.device} cannot build and run new kernels ({failure}). No config is blamed. See whether its "
            "driver's disk is full or read-only; all finished trials are stored, and the same command resumes"
        )

    def run_ahead(self, plans: Sequence[Plan], case: Case, sampling: Sampling) -> None:
        """Launch plans that are about to be `run` in this order, so that over a link they share one round trip.

        The time that this takes is counted in the first one's outcome.
        """
        known = {plan: self._first_ns[plan] for plan in plans if plan in self._first_ns}
        self._ahead = {}
        if self._worker and len(known) == len(plans) and not any(map(sampling.needs_no_more, known.values())):
            try:
                self._cool(self._worker)
                with self._timed("timing"):
                    self._load(self._worker, case)
                    self._ahead = self._worker.call("take_turns", known, sampling)
                # The first turn's wait for the compiler includes the later ones'.
                if isinstance(turn := next(iter(self._ahead.values()), None), tuple):
                    self._spent.update({"building": turn[0].building_s, "timing": -turn[0].building_s})
            except (TrialFailure, LinkLost):  # Run singly, they show which is at fault.
                self._retire_worker()

    def _reconnecting(self, work: Callable[[AnyWorker], T]) -> T:
        """Do some work with a worker, and again with a new one for as long as its link is lost."""
        suspect_losses = 0
        for _ in range(2 * _SUSPECT_LOSSES):
            with self._timed("starting"):
                worker = self._worker or self._start_worker("was lost")
            try:
                return work(worker)
            except LinkLost as error:
                self._retire_worker()
                self._notify(f"{error}; connecting again")
                cause, suspect_losses = error, suspect_losses + error.is_suspect
            if suspect_losses == _SUSPECT_LOSSES:
                self._start_worker("was lost")  # A target that stays away blames nothing.
                message = f"the target went down {suspect_losses} times while it ran: {cause}"
                raise TrialFailure(
                    "crashed",
                    {"message": message.replace(f"{self._url}: ", ""), "losses": suspect_losses, "repeated": True},
                )
        raise DeviceError(f"{cause}, again and again. All finished trials are stored, and the same command resumes")

    @property
    def _url(self) -> str:
        return self.device.target.url if self.device.target else ""

    def _cool(self, worker: AnyWorker) -> None:
        if self._max_celsius is not None and self._celsius is not None and self._celsius > self._max_celsius:
            self._notify(f"{self.device} is above {self._max_celsius:g} °C, so trials wait for it to cool")
            with self._timed("cooling"):
                wait_until_cool(lambda: worker.call("temperature"), self._max_celsius, str(self.device))

    def _trial(
        self,
        worker: AnyWorker,
        plan: Plan,
        case: Case,
        sampling: Sampling | None,
        observe: Observe | None,
        filler: Filler | None,
        takes_binaries: bool = True,
    ) -> Outcome:
        if isinstance(turn := self._ahead.pop(plan, None), TrialFailure):
            raise turn
        last: Launched | None = None
        if turn:
            first, last = turn
        else:
            self._cool(worker)
            with self._timed("building"):
                worker.call("build", plan, self._binaries(plan) if takes_binaries else [None] * len(plan.launches))
                worker.take_log()
        with self._timed("checking"):
            if not turn:
                self._load(worker, case)
                first = worker.call("launch_checked", filler)
                self._spent.update({"building": first.building_s, "checking": -first.building_s})
            if self.device.kind == "simulator" and (findings := read_findings(worker.take_log())):
                raise findings[0]
            error = _judge(case.answer, first.outputs, "")
        # By the host's clock, a first launch includes whatever the driver compiles then.
        first_ns = 0 if self.clock.timer == "host" else first.samples_ns[0]
        if sampling and len(self._excesses_ns) == self._excesses_ns.maxlen:
            sampling = dataclasses.replace(sampling, first_excess_ns=max(map(abs, self._excesses_ns)))
        if sampling and not last and not sampling.needs_no_more(first_ns):
            with self._timed("timing"):
                last = worker.call("sample", sampling, first_ns)
            self._excesses_ns.append(first_ns - statistics.median(last.samples_ns))
        if last:
            with self._timed("checking"):
                error = max(error, _judge(case.answer, last.outputs, "right at first, but after more launches "))
        # The screen of an integer output reads it again where it differs, so nothing may run in between.
        if self.device.target and all(
            each.dtype[0] == "f" for each in plan.buffers if each.role in ("output", "inout")
        ):
            self._first_ns[plan] = first_ns
        samples, stages, _, self._celsius, _ = last or first
        positive = tuple(sample for sample in samples if sample > 0)
        if sampling is not None and 2 * len(positive) <= len(samples):
            raise TrialFailure("launch_failed", {"message": "the device reported a duration of zero or less"})
        heat = {} if self._celsius is None else {"temperature_c": self._celsius}
        afresh = bool(sampling and sampling.afresh)

        def repeat(seconds: float) -> tuple[int, float]:
            count, taken_s, outputs = worker.call("repeat", seconds, statistics.median(positive), afresh)
            _judge(case.answer, outputs, "right at first, but after more launches ")
            return count, taken_s

        with self._timed("timing"):
            observed = observe(repeat) if observe else {}
        return Outcome("ok", positive, error, stages_ns=stages, measurements={**heat, **observed})

    def _binaries(self, plan: Plan) -> list[bytes | None]:
        if not self._builders:
            return [None] * len(plan.launches)
        if self.builds_alongside:
            self._builders.start(plan)
        else:
            self._builders.wait()
        return self._builders.binaries(plan)

    def _load(self, worker: AnyWorker, case: Case) -> None:
        if self._loaded is None or self._loaded.inputs is not case.inputs:
            worker.call("load", dict(case.inputs))
            self._excesses_ns.clear()
        elif self._loaded.answer is case.answer:
            return
        judged = None if case.answer.check else list(case.answer.references)
        worker.call("expect", *_for_the_device(case.answer, screen_bytes(self.device)), judged)
        self._loaded = case

    def _start_worker(self, fate: str) -> AnyWorker:
        """Start a worker. A target that was lost is waited for, and after a restart its driver may come later still."""
        until = time.monotonic() + (self.device.target.wait_s if self.device.target else 0)
        while True:
            try:
                return self._open_worker()
            except (TrialFailure, DeviceError) as failure:
                self._retire_worker()
                if time.monotonic() < until and (fate == "was lost" or isinstance(failure, LinkLost)):
                    time.sleep(_RECONNECT_PAUSE_S)
                    continue
                if isinstance(failure, DeviceError):
                    advice = "All finished trials are stored, and the same command resumes; --wait allows longer"
                    raise DeviceError(f"{self.device} {fate}: {failure}\n{advice}") from None
                if not self.device.target:
                    require_disk_space()
                advice = "See whether its driver's disk is full or read-only"
                raise DeviceError(f"{self.device} {fate}: a known good kernel failed ({failure}). {advice}") from None

    def _open_worker(self) -> AnyWorker:
        self._worker = worker = self.spare or start_worker(self.device, self.deadlines, self._environment)
        self.spare = None
        worker.call("open", self.device)
        if self.device.kind != "simulator":
            worker.call("try_device")
        worker.call("set_clock", self.clock)
        if self.watches_heat:
            self._celsius = worker.call("watch_temperature")
        return worker

    def _calibrate(self, worker: AnyWorker) -> None:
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
        self._first_ns.clear()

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


def _for_the_device(answer: OutputCheck, least_bytes: int) -> tuple[dict[str, Array], dict[str, float]]:
    """Return what the worker needs of the references: integers for their poison, and large floats for screening."""
    sent, screened = {}, {}
    for name, reference in answer.references.items():
        rtol = reference.screening_rtol if answer.check is None else None
        if reference.expected.dtype.kind != "f":
            sent[name] = np.asarray(reference.as_stored, order="C")
        elif rtol is not None and (narrow := _narrowed(reference, least_bytes)) is not None:
            sent[name] = narrow
        if rtol is not None and name in sent:
            screened[name] = rtol
    return sent, screened


def _narrowed(reference: Reference, least_bytes: int) -> Array | None:
    """The screen works in float32, so its own rounding must be far below the limit, or the values exact in it."""
    expected, tolerance = reference.expected, reference.tolerance
    if not tolerance.is_elementwise:
        is_loose = tolerance.max_error is None or tolerance.max_error >= 1e-5
    else:
        is_loose = (tolerance.rtol or 0) >= 1e-5
    if 4 * expected.size < least_bytes or not (is_loose or (expected.itemsize <= 4 and not tolerance.rtol)):
        return None
    with np.errstate(over="ignore"):
        narrow = np.ascontiguousarray(expected, np.float32)
    return narrow if 1e-20 < max(narrow.max(), -narrow.min()) < 1e30 else None

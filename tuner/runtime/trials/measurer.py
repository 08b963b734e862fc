"""One attempt at a trial: build, launch and check, time, and check again."""

import contextlib
import dataclasses
import statistics
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from tuner.checking.case import Case, Outputs
from tuner.core import Outcome, Plan
from tuner.runtime.oclgrind.log import read_findings
from tuner.runtime.processes.worker_process import Worker
from tuner.runtime.protocol.failures import LinkLost, TrialFailure
from tuner.runtime.protocol.messages import Launched, Turn
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.builders import Builders
from tuner.runtime.trials.heat import HeatWatch
from tuner.runtime.trials.loaded_case import LoadedCase
from tuner.runtime.trials.stopwatch import Activity, Stopwatch
from tuner.runtime.trials.supervisor import Supervisor
from tuner.runtime.trials.trial import TrialRequest
from tuner.runtime.trials.workers import AnyWorker

# The cost of a first launch is taken as known once so many configs have shown it.
_WARM_UP_COSTS_KEPT = 8
_WRONG_LATER = "right at first, but after more launches "


class _Answer(NamedTuple):
    """A worker's reply, and how long it had been ready when the parent had done what it did meanwhile."""

    value: Any
    kept_waiting_s: float = 0.0


class Measurer:
    """The steps of a trial, as calls of a worker. A failure is raised, and `Runner` decides whose it is."""

    def __init__(self, supervisor: Supervisor, builders: Builders, heat: HeatWatch, stopwatch: Stopwatch) -> None:
        self._device = supervisor.device
        self._supervisor = supervisor
        self._builders = builders
        self._heat = heat
        self._stopwatch = stopwatch
        self._loaded = LoadedCase(self._device)
        self._choose: Callable[[], None] | None = None
        self._store: Callable[[], None] | None = None

        # Warm-up cost of recent configs on the loaded inputs: the checked launch's time less the median sample.
        self._warm_up_costs_ns: deque[float] = deque(maxlen=_WARM_UP_COSTS_KEPT)
        # The results of `run_ahead` that `measure` has yet to take.
        self._turns: dict[Plan, Turn] = {}
        # For the living worker, the checked launch's time of each plan that has passed in it and may run ahead.
        self._passed: weakref.WeakKeyDictionary[AnyWorker, weakref.WeakKeyDictionary[Plan, float]]
        self._passed = weakref.WeakKeyDictionary()

    def measure(self, worker: AnyWorker, request: TrialRequest) -> Outcome:
        """Return the outcome of a plan that is right. Raises TrialFailure for any other."""
        checked, timed = self._take_turn(request.plan) or (self._launch_checked(worker, request), None)
        with self._stopwatch.spending("checking"):
            if self._device.kind == "simulator" and (findings := read_findings(worker.take_log())):
                raise findings[0]
            error = _judge(request.case, checked.outputs)

        # By the host's clock, a first launch includes whatever the driver compiles then.
        first_ns = 0 if self._supervisor.clock.timer == "host" else checked.samples_ns[0]
        if request.sampling and not timed:
            timed = self._time(worker, request.sampling, first_ns)
        if timed:
            with self._stopwatch.spending("checking"):
                error = max(error, _judge(request.case, timed.outputs, _WRONG_LATER))
        self._allow_running_ahead(worker, request.plan, first_ns)

        latest = timed or checked
        self._heat.celsius = latest.celsius
        samples_ns = tuple(sample for sample in latest.samples_ns if sample > 0)
        if request.sampling and 2 * len(samples_ns) <= len(latest.samples_ns):
            raise TrialFailure("launch_failed", {"message": "the device reported a duration of zero or less"})

        measurements = {} if latest.celsius is None else {"temperature_c": latest.celsius}
        with self._stopwatch.spending("timing"):
            measurements |= _observe(worker, request, samples_ns)
        return Outcome("ok", samples_ns, error, stages_ns=latest.stages_ns, measurements=measurements)

    @contextlib.contextmanager
    def meanwhile(self, store: Callable[[], None], choose: Callable[[], None]) -> Iterator[None]:
        """Within a block, call `store` while the worker loads a plan, and `choose` while it checks and times one.

        That happens only where the host has cores to spare, and the worker is a process of its own.
        """
        if self._builders.has_idle_cores:
            self._store = store
            self._choose = choose
        try:
            yield
        finally:
            self._store = self._choose = None

    def run_ahead(self, plans: Sequence[Plan], case: Case, sampling: Sampling) -> None:
        """Launch plans that are about to be run in this order, so that over a link they share one round trip.

        It does nothing unless all have passed in the living worker. Its time is counted in the first one's outcome.
        """
        self._turns = {}
        worker = self._supervisor.worker
        if worker is None:
            return
        passed: Mapping[Plan, float] = self._passed.get(worker, {})
        first_ns = {plan: passed[plan] for plan in plans if plan in passed}
        if len(first_ns) < len(plans) or any(map(sampling.needs_no_more, first_ns.values())):
            return

        try:
            self._heat.cool_down(worker)
            self._load(worker, case)
            with self._stopwatch.spending("timing"):
                self._turns = worker.call("take_turns", first_ns, sampling)
        except (TrialFailure, LinkLost):  # Run singly, they show which is at fault.
            self._supervisor.retire()
            return

        # The first turn's wait for the compiler includes the later ones'.
        first_turn = next(iter(self._turns.values()), None)
        if isinstance(first_turn, tuple):
            self._stopwatch.count_as("building", first_turn[0].building_s, instead_of="timing")

    def _take_turn(self, plan: Plan) -> tuple[Launched, Launched] | None:
        """Return a plan's checked and timed launches, where it has run ahead."""
        turn = self._turns.pop(plan, None)
        if isinstance(turn, TrialFailure):
            raise turn
        return turn

    def _allow_running_ahead(self, worker: AnyWorker, plan: Plan, first_ns: float) -> None:
        # The screen of an integer output reads it again where it differs, so nothing may run in between.
        outputs = [buffer for buffer in plan.buffers if buffer.role in ("output", "inout")]
        if self._device.target and all(buffer.dtype.startswith("f") for buffer in outputs):
            self._passed.setdefault(worker, weakref.WeakKeyDictionary())[plan] = first_ns

    def _launch_checked(self, worker: AnyWorker, request: TrialRequest) -> Launched:
        plan = request.plan
        self._heat.cool_down(worker)

        with self._stopwatch.spending("building"):
            binaries = self._builders.binaries(plan) if request.takes_binaries else [None] * len(plan.launches)
            kept_waiting_s = _call(worker, self._store, "build", plan, binaries).kept_waiting_s
            worker.take_log()  # What a compiler prints is no finding.
        self._stopwatch.discount("building", kept_waiting_s)

        self._load(worker, request.case)
        checked = self._launch(worker, "checking", "launch_checked", request.filler)
        self._stopwatch.count_as("building", checked.building_s, instead_of="checking")
        return checked

    def _launch(self, worker: AnyWorker, activity: Activity, method: str, *arguments: object) -> Launched:
        """Call the worker, and choose configs meanwhile. The time for which that leaves it idle is the choosing's."""
        with self._stopwatch.spending(activity):
            answer = _call(worker, self._choose, method, *arguments)
        self._stopwatch.count_as("sampling", answer.kept_waiting_s, instead_of=activity)
        return cast(Launched, answer.value)

    def _load(self, worker: AnyWorker, case: Case) -> None:
        with self._stopwatch.spending("references"):
            has_new_inputs = self._loaded.load(worker, case)
        if has_new_inputs:
            self._warm_up_costs_ns.clear()

    def _time(self, worker: AnyWorker, sampling: Sampling, first_ns: float) -> Launched | None:
        """Time the plan that has just been checked. Return None where its checked launch is sample enough."""
        if len(self._warm_up_costs_ns) == _WARM_UP_COSTS_KEPT:
            sampling = dataclasses.replace(sampling, first_excess_ns=max(map(abs, self._warm_up_costs_ns)))
        if sampling.needs_no_more(first_ns):
            return None

        timed = self._launch(worker, "timing", "sample", sampling, first_ns)
        self._warm_up_costs_ns.append(first_ns - statistics.median(timed.samples_ns))
        return timed


def _call(worker: AnyWorker, meanwhile: Callable[[], None] | None, method: str, *arguments: object) -> _Answer:
    if meanwhile is None or not isinstance(worker, Worker):
        return _Answer(worker.call(method, *arguments))

    worker.meanwhile = meanwhile
    try:
        return _Answer(worker.call(method, *arguments), worker.kept_waiting_s)
    finally:
        worker.meanwhile = None


def _observe(worker: AnyWorker, request: TrialRequest, samples_ns: Sequence[float]) -> Mapping[str, float]:
    """Let the request's observers repeat the plan, whose outputs must stay right, and return their measurements."""
    afresh = bool(request.sampling and request.sampling.afresh)

    def repeat(seconds: float) -> tuple[int, float]:
        count, taken_s, outputs = worker.call("repeat", seconds, statistics.median(samples_ns), afresh)
        _judge(request.case, outputs, _WRONG_LATER)
        return count, taken_s

    return request.observe(repeat) if request.observe else {}


def _judge(case: Case, outputs: Outputs, prefix: str = "") -> float:
    """Return the outputs' error. Raises TrialFailure, with a `prefix` to its message, where they are wrong."""
    error, complaint = case.answer.judge(outputs)
    if complaint:
        raise TrialFailure("wrong", {**complaint, "message": prefix + complaint["message"]})
    return error

"""Sharing the fixed costs of a run between the tests of one process. Subprocesses and `unshared` tests pay them all."""

import os
import threading

from tuner.runtime.processes.worker_process import Worker
from tuner.runtime.trials.supervisor import Supervisor
from tuner.search.timing_rounds import run_rounds
from tuner.tuning.measuring import evaluator
from tuner.tuning.winners import hidden_faults

_DEVICE_FACTS = ("devices", "ceilings", "clock_readings")
_facts, _idle_workers = {}, {}


def _conditions(environment):
    merged = {**os.environ, **(environment or {})}
    return tuple(sorted(pair for pair in merged.items() if pair[0].startswith(("POCL", "OCL", "PYOPENCL", "RUSTICL"))))


def skip_simulation(monkeypatch):
    """Tune as though Oclgrind were not installed, which spares a second for each winner."""
    monkeypatch.setattr(hidden_faults, "simulator_environment", lambda: None)


def share(monkeypatch):
    """Measure each device's facts once, hand a sound worker on to the next run, and confirm in the fewest rounds."""
    start, call, start_worker, close = Worker.__init__, Worker.call, Supervisor.start, Supervisor.close
    end = Worker.close

    def remember_conditions(worker, deadlines, environment=None):
        start(worker, deadlines, environment)
        worker.conditions = _conditions(environment)

    def call_once(worker, method, *arguments):
        if method == "open":
            worker.conditions = *getattr(worker, "conditions", ()), arguments[0]
        if method not in _DEVICE_FACTS or not hasattr(worker, "conditions"):
            return call(worker, method, *arguments)
        if (key := (method, arguments, worker.conditions)) not in _facts:
            _facts[key] = call(worker, method, *arguments)
        return _facts[key]

    def take_worker(supervisor, is_restart=False):
        supervisor.worker = _idle_workers.pop((*_conditions(supervisor._environment), supervisor.device), None)
        if supervisor.worker is None:
            return start_worker(supervisor, is_restart)
        supervisor.spare = None
        supervisor.worker.deadlines = supervisor.deadlines
        return supervisor.worker

    def keep_worker(supervisor):
        # A worker dies with the thread that started it, and Oclgrind reports only a process's first findings.
        conditions = supervisor.device.kind != "simulator" and getattr(supervisor.worker, "conditions", None)
        if conditions and conditions not in _idle_workers and threading.current_thread() is threading.main_thread():
            _idle_workers[conditions], supervisor.worker = supervisor.worker, None
        close(supervisor)

    monkeypatch.setattr(Worker, "__init__", remember_conditions)
    monkeypatch.setattr(Worker, "call", call_once)
    monkeypatch.setattr(Worker, "close", lambda worker: worker in _idle_workers.values() or end(worker))
    monkeypatch.setattr(Supervisor, "start", take_worker)
    monkeypatch.setattr(Supervisor, "close", keep_worker)
    monkeypatch.setattr(
        evaluator,
        "run_rounds",
        lambda entrants, measure, _, seed, **more: run_rounds(entrants, measure, 0, seed, **more),
    )

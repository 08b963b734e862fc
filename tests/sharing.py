"""Sharing the fixed costs of a run between the tests of one process. Subprocesses and `unshared` tests pay them all."""

import contextlib
import os
import sqlite3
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


def skip_disk_waits(monkeypatch):
    """Write without waiting for the disk, which only a power cut could tell."""
    connect = sqlite3.connect

    def connect_without_waits(*arguments, **options):
        connection = connect(*arguments, **options)
        # A damaged or locked file is for the caller to find.
        with contextlib.suppress(sqlite3.Error):
            connection.execute("PRAGMA synchronous = OFF")
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_without_waits)
    monkeypatch.setattr(os, "fsync", lambda file: None)


def share(monkeypatch):
    """Measure each device's facts once, hand a sound worker on to the next run, and confirm in the fewest rounds."""
    start, call, end = Worker.__init__, Worker.call, Worker.close
    start_worker, close = Supervisor.start, Supervisor.close

    def defer_start(worker, deadlines, environment=None):
        # Each run starts a worker to list the devices, and would waste its imports where they are known.
        worker.deadlines = deadlines
        worker.conditions = _conditions(environment)
        worker.deferred_start = lambda: start(worker, worker.deadlines, environment)

    def start_and_call(worker, method, *arguments):
        if deferred_start := vars(worker).pop("deferred_start", None):
            deferred_start()
        return call(worker, method, *arguments)

    def call_once(worker, method, *arguments):
        if method == "open":
            worker.conditions = *getattr(worker, "conditions", ()), arguments[0]
        if method not in _DEVICE_FACTS or not hasattr(worker, "conditions"):
            return start_and_call(worker, method, *arguments)
        if (key := (method, arguments, worker.conditions)) not in _facts:
            _facts[key] = start_and_call(worker, method, *arguments)
        return _facts[key]

    def end_unless_kept(worker):
        if not hasattr(worker, "deferred_start") and worker not in _idle_workers.values():
            end(worker)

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

    monkeypatch.setattr(Worker, "__init__", defer_start)
    monkeypatch.setattr(Worker, "call", call_once)
    monkeypatch.setattr(Worker, "close", end_unless_kept)
    monkeypatch.setattr(Supervisor, "start", take_worker)
    monkeypatch.setattr(Supervisor, "close", keep_worker)
    monkeypatch.setattr(
        evaluator,
        "run_rounds",
        lambda entrants, measure, _, seed, **more: run_rounds(entrants, measure, 0, seed, **more),
    )

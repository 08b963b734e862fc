"""A Dask preload that gives a worker one simulated GPU. It waits instead of computing, and its times are made up."""

import contextlib
import os
import random
import time
from types import SimpleNamespace
from typing import Any

from tuner.core.device import Device
from tuner.core.trial import Outcome
from tuner.fleet import dask_worker
from tuner.runtime.protocol.clock import Clock
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.builders import Builders
from tuner.runtime.trials.stopwatch import Stopwatch

DEVICE = Device(
    platform="Simulation",
    name="Simulated GPU",
    driver="none",
    kind="gpu",
    slot=str(os.getpid()),
    compute_units=1,
    vector_width=4,
    max_work_group_size=1024,
    max_work_item_sizes=(1024, 1024, 64),
    local_memory_bytes=48 << 10,
    global_memory_bytes=8 << 30,
    max_buffer_bytes=2 << 30,
)
# A trial with its build, and a confirmation's turn.
TRIAL_S, TURN_S = 0.5, 0.02


class SimulatedRunner:
    clock = Clock()
    heat = SimpleNamespace(is_watched=False)
    ceilings = SimpleNamespace(known=lambda: None)

    def __init__(self, device: Device, *_: object) -> None:
        self.device, self.deadlines, self._built = device, Deadlines(), set()
        self.stopwatch = Stopwatch()
        self.builders = Builders(device, self.deadlines, count=0)
        self.builders.work_alongside = False

    def run(self, plan: Any, case: object, sampling: object, observe: object = None, filler: object = None) -> Outcome:
        launches = str([(each.defines, each.local_size) for each in plan.launches])
        time.sleep(TURN_S if launches in self._built else TRIAL_S)
        self._built.add(launches)
        return Outcome("ok", (random.Random(launches).uniform(1e4, 1e5),), 0.0)


def dask_setup(worker: object) -> None:
    dask_worker.list_devices = lambda: [DEVICE]
    dask_worker.open_runner = lambda *arguments: contextlib.nullcontext(SimulatedRunner(*arguments))

"""Measuring a device's ceilings: the rate of a large copy, those of its kinds of arithmetic, and the cost of a
launch.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tuner.core import Ceilings, Device, Launch
from tuner.core.device import FEATURE_OPTIONS
from tuner.core.plan import program_text
from tuner.runtime.backends.interface import Backend, KernelCall
from tuner.runtime.backends.programs import ProgramCache, work_group_limit
from tuner.runtime.protocol.failures import TrialFailure
from tuner.runtime.worker.timers import Timer
from tuner.support.source import load_source

# Far larger than the caches, and long enough for the launch not to count.
_OWN_MEMORY_COPY_BYTES, _HOST_MEMORY_COPY_BYTES = 1 << 30, 64 << 20
_LAUNCHES = 5
# A busy host can keep a CPU runtime's threads on one core for many launches.
_WATCHED_NS = 0.15e9
_CHAINS, _STEPS = 12, 8
_LONG_ENOUGH_NS, _MOST_ROUNDS = 5e6, 1 << 15
# Each type that matrix units multiply has its depth, its sums' type, and the flags that wgmma takes with it.
_OPERANDS = {"f16": (16, "f32", ", 1, 1, 0, 0"), "tf32": (8, "f32", ", 1, 1"), "s8": (32, "s32", "")}


class CeilingsMeter:
    """It runs the kernels of ceilings.cl. Each ceiling is the best of a few launches, whose results are checked."""

    def __init__(self, backend: Backend, programs: ProgramCache, device: Device, timer: Timer) -> None:
        self._backend, self._programs, self._device, self._timer = backend, programs, device, timer
        self._lanes = 4 if device.kind == "gpu" else min(16, device.vector_width)
        text = Path(__file__).with_suffix(".cl").read_text()
        self._program = programs.build(f"typedef float{self._lanes} floatv;\n{text}")

    def measure(self) -> Ceilings:
        """Raises TrialFailure where a result is wrong."""
        return Ceilings(self._copy_rate(), self._fma_rate(), self._launch_ns())

    def peak(self, feature: str, operand: str) -> float:
        """Return the operations in a nanosecond of a feature's instructions. Matrix units multiply an `operand`."""
        macros, flops = {feature.upper(): "1"}, 2 * _CHAINS * _STEPS * {"half": 8, "avx2": 16}.get(feature, 4)
        if feature.endswith("mma"):
            depth, total, flags = _OPERANDS[operand]
            types, registers = f".{total}.{operand}.{operand}", ", ".join(f"%{number}" for number in range(64))
            shape = f"{types} {{{registers}}}, %64, %64, 1{flags}" if feature == "wgmma" else f".row.col{types}.{total}"
            is_float, flops = total == "f32", 2 * _STEPS * depth * (64 if feature == "wgmma" else 4)
            macros |= {"SHAPE": f'"k{depth}{shape}"', "SUM": "float" if is_float else "uint"}
            macros["REGISTER"] = '"+f"' if is_float else '"+r"'
        launch = Launch(load_source(Path(__file__).with_name("peaks.cl")), "count", [], [1], defines=macros)
        kernel, limit = self._kernel(
            "count", self._programs.build(program_text(launch), FEATURE_OPTIONS.get(feature, ()))
        )
        return self._rate(kernel, limit, 1, flops, lambda rounds: ([np.int32(rounds)], 1))

    def _launch_ns(self) -> float:
        kernel, nbytes = self._kernel("copy")[0], 4 * self._lanes
        source, target = self._filled(nbytes, 1.25), self._filled(nbytes, 0)
        self._backend.set_arguments(kernel, [source, target])
        return self._best_ns(KernelCall(kernel, [1], None), 2 * _LAUNCHES, target, nbytes, 1.25)

    def _copy_rate(self) -> float:
        device, (kernel, limit) = self._device, self._kernel("copy")
        wanted = _OWN_MEMORY_COPY_BYTES if device.kind == "gpu" and not device.shares_host_memory else 0
        room = min(device.max_buffer_bytes, device.global_memory_bytes // 8)
        nbytes = min(wanted or _HOST_MEMORY_COPY_BYTES, 1 << room.bit_length() - 1)
        source, target = self._filled(nbytes, 1.25), self._filled(nbytes, 0)
        self._backend.set_arguments(kernel, [source, target])
        call = KernelCall(kernel, [nbytes // (4 * self._lanes)], [min(256, 1 << limit.bit_length() - 1)])
        return 2 * nbytes / self._best_ns(call, _LAUNCHES, target, nbytes, 1.25)

    def _fma_rate(self) -> float:
        def arguments(rounds: int) -> tuple[list[Any], float]:
            return [np.float32(1), np.float32(1), np.int32(rounds)], _CHAINS * _STEPS * rounds

        return self._rate(*self._kernel("count"), self._lanes, 2 * _CHAINS * _STEPS * self._lanes, arguments)

    def _rate(
        self, kernel: Any, limit: int, lanes: int, flops: int, arguments: Callable[[int], tuple[list[Any], float]]
    ) -> float:
        """A work-item does `flops` in each round. For some rounds, `arguments` also gives what it must then write."""
        group = min(256 if self._device.kind == "gpu" else 1, limit)
        work_items = 32 * self._device.compute_units * group
        nbytes = 4 * lanes * work_items

        def best_ns(rounds: int, launches: int) -> float:
            totals, (values, expected) = self._filled(nbytes, 0), arguments(rounds)
            self._backend.set_arguments(kernel, [totals, *values])
            return self._best_ns(
                KernelCall(kernel, [work_items], [group]), launches, totals, nbytes, expected, resets=True
            )

        rounds = 16
        while (time_ns := best_ns(rounds, 2)) < _LONG_ENOUGH_NS and rounds < _MOST_ROUNDS:
            rounds = min(_MOST_ROUNDS, rounds * math.ceil(1.2 * _LONG_ENOUGH_NS / time_ns))
        launches = int(np.clip(_WATCHED_NS * (self._device.kind != "gpu") / time_ns, _LAUNCHES, 8 * _LAUNCHES))
        return flops * rounds * work_items / min(time_ns, best_ns(rounds, launches))

    def _kernel(self, entry: str, program: Any = None) -> tuple[Any, int]:
        kernel = self._backend.kernel(program or self._program, entry)
        return kernel, work_group_limit(self._backend.limits(kernel)(), self._device)

    def _filled(self, nbytes: int, value: float) -> Any:
        buffer = self._backend.allocate(nbytes)
        self._backend.fill(buffer, np.float32(value), 0, nbytes)
        return buffer

    def _best_ns(
        self, call: KernelCall, count: int, output: Any, nbytes: int, expected: float, resets: bool = False
    ) -> float:
        times = []
        for _ in range(count):
            if resets:
                self._backend.fill(output, np.float32(0), 0, nbytes)
            times.append(self._timer.time_alone(call))
        if (last := self._backend.read(output, np.float32, 1, nbytes - 4)()[0]) != expected:
            raise TrialFailure("wrong", {"message": f"a ceiling's kernel gave {last}, not {expected}"})
        return max(1, min(reply() for reply in times))

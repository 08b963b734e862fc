"""Measuring a device's ceilings: the rate of a large copy, the rates of its arithmetic, and the cost of a launch."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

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
_COPIED_VALUE = 1.25
_LAUNCHES = 5
_GROUP_SIZE, _GROUPS_BY_UNIT = 256, 32
# A busy host can keep a CPU runtime's threads on one core for many launches, so a CPU is watched for this long.
_WATCHED_NS = 0.15e9
# A round of ceilings.cl or peaks.cl takes each of so many independent chains through so many steps.
_CHAINS, _STEPS = 12, 8
_FIRST_ROUNDS, _MOST_ROUNDS = 16, 1 << 15
_LONG_ENOUGH_NS = 5e6
# The products in one step of a chain. Those of dot.cl's instructions have four.
_PRODUCTS_BY_STEP = {"half": 8, "avx2": 16, "vnni": 64}


class _MatrixOperand(NamedTuple):
    """A type that matrix units multiply, in PTX's terms."""

    depth: int
    sum_type: str
    wgmma_flags: str


_MATRIX_OPERANDS = {
    "f16": _MatrixOperand(16, "f32", ", 1, 1, 0, 0"),
    "tf32": _MatrixOperand(8, "f32", ", 1, 1"),
    "s8": _MatrixOperand(32, "s32", ""),
}


class _Output(NamedTuple):
    """A buffer of floats, whose last must be as `expected` after a launch."""

    buffer: Any
    nbytes: int
    expected: float


# Given a count of rounds, returns a counting kernel's further arguments, and the value that it must then write.
_ForRounds = Callable[[int], tuple[list[Any], float]]


class CeilingsMeter:
    """The host's side of ceilings.cl and peaks.cl. Each figure is the best of a few launches, which are checked."""

    def __init__(self, backend: Backend, programs: ProgramCache, device: Device, timer: Timer) -> None:
        self._backend = backend
        self._programs = programs
        self._device = device
        self._timer = timer
        self._lanes = 4 if device.kind == "gpu" else min(16, device.vector_width)

        text = Path(__file__).with_suffix(".cl").read_text()
        self._program = programs.build(f"typedef float{self._lanes} floatv;\n{text}")

    def measure(self) -> Ceilings:
        """Measure the ceilings that every device has. Raises TrialFailure where a result is wrong."""
        return Ceilings(self._copy_rate(), self._fma_rate(), self._launch_ns())

    def peak(self, feature: str, operand: str) -> float:
        """Return the operations in a nanosecond of a feature's instructions. Matrix units multiply an `operand`."""
        macros = {feature.upper(): "1"}
        if feature in ("mma", "wgmma"):
            macros |= _matrix_macros(feature, operand)
            sums_by_instruction = 64 if feature == "wgmma" else 4  # In one work-item.
            flops = 2 * _STEPS * _MATRIX_OPERANDS[operand].depth * sums_by_instruction
        else:
            flops = 2 * _CHAINS * _STEPS * _PRODUCTS_BY_STEP.get(feature, 4)

        launch = Launch(load_source(Path(__file__).with_name("peaks.cl")), "count", [], [1], defines=macros)
        program = self._programs.build(program_text(launch), FEATURE_OPTIONS.get(feature, ()))
        return self._arithmetic_rate(program, 1, flops, lambda rounds: ([np.int32(rounds)], 1))

    def _launch_ns(self) -> float:
        kernel, _ = self._kernel(self._program, "copy")
        return self._best_copy_ns(KernelCall(kernel, [1], None), 4 * self._lanes, 2 * _LAUNCHES)

    def _copy_rate(self) -> float:
        """Return the bytes that are read and written in a nanosecond."""
        device = self._device
        has_own_memory = device.kind == "gpu" and not device.shares_host_memory
        room = min(device.max_buffer_bytes, device.global_memory_bytes // 8)
        nbytes = min(_OWN_MEMORY_COPY_BYTES if has_own_memory else _HOST_MEMORY_COPY_BYTES, _power_of_two_within(room))

        kernel, group_limit = self._kernel(self._program, "copy")
        group = min(_GROUP_SIZE, _power_of_two_within(group_limit))
        call = KernelCall(kernel, [nbytes // (4 * self._lanes)], [group])
        return 2 * nbytes / self._best_copy_ns(call, nbytes, _LAUNCHES)

    def _best_copy_ns(self, call: KernelCall, nbytes: int, launches: int) -> float:
        source = self._filled(nbytes, _COPIED_VALUE)
        target = self._filled(nbytes, 0)
        self._backend.set_arguments(call.kernel, [source, target])
        return self._best_ns(call, launches, _Output(target, nbytes, _COPIED_VALUE))

    def _fma_rate(self) -> float:
        def for_rounds(rounds: int) -> tuple[list[Any], float]:
            factor = term = np.float32(1)
            return [factor, term, np.int32(rounds)], _CHAINS * _STEPS * rounds

        return self._arithmetic_rate(self._program, self._lanes, 2 * _CHAINS * _STEPS * self._lanes, for_rounds)

    def _arithmetic_rate(self, program: Any, lanes: int, flops: int, for_rounds: _ForRounds) -> float:
        """Time a program's kernel `count`, whose work-items each do `flops` in a round and write `lanes` floats."""
        is_gpu = self._device.kind == "gpu"
        kernel, group_limit = self._kernel(program, "count")
        group = min(_GROUP_SIZE if is_gpu else 1, group_limit)
        work_items = _GROUPS_BY_UNIT * self._device.compute_units * group
        nbytes = 4 * lanes * work_items

        def best_ns(rounds: int, launches: int) -> float:
            arguments, expected = for_rounds(rounds)
            totals = _Output(self._filled(nbytes, 0), nbytes, expected)
            self._backend.set_arguments(kernel, [totals.buffer, *arguments])
            return self._best_ns(KernelCall(kernel, [work_items], [group]), launches, totals, clears=True)

        # Raise the rounds until a launch is long enough for its fixed cost not to count.
        rounds = _FIRST_ROUNDS
        while (time_ns := best_ns(rounds, 2)) < _LONG_ENOUGH_NS and rounds < _MOST_ROUNDS:
            rounds = min(_MOST_ROUNDS, rounds * math.ceil(1.2 * _LONG_ENOUGH_NS / time_ns))

        launches = _LAUNCHES if is_gpu else int(np.clip(_WATCHED_NS / time_ns, _LAUNCHES, 8 * _LAUNCHES))
        return flops * rounds * work_items / min(time_ns, best_ns(rounds, launches))

    def _kernel(self, program: Any, entry: str) -> tuple[Any, int]:
        """Return a kernel and its largest work-group."""
        kernel = self._backend.kernel(program, entry)
        return kernel, work_group_limit(self._backend.limits(kernel)(), self._device)

    def _filled(self, nbytes: int, value: float) -> Any:
        buffer = self._backend.allocate(nbytes)
        self._backend.fill(buffer, np.float32(value), 0, nbytes)
        return buffer

    def _best_ns(self, call: KernelCall, launches: int, output: _Output, clears: bool = False) -> float:
        """Return the least time of some launches. With `clears`, each starts from an output of zeros."""
        times = []
        for _ in range(launches):
            if clears:
                self._backend.fill(output.buffer, np.float32(0), 0, output.nbytes)
            times.append(self._timer.time_alone(call))

        (last,) = self._backend.read(output.buffer, np.float32, 1, output.nbytes - 4)()
        if last != output.expected:
            raise TrialFailure("wrong", {"message": f"a ceiling's kernel gave {last}, not {output.expected}"})
        return max(1, min(reply() for reply in times))


def _matrix_macros(feature: str, operand: str) -> dict[str, str]:
    """Return the macros that complete peaks.cl's matrix instruction for an operand's type."""
    depth, sum_type, wgmma_flags = _MATRIX_OPERANDS[operand]
    types = f".{sum_type}.{operand}.{operand}"
    if feature == "wgmma":
        sums = ", ".join(f"%{number}" for number in range(64))
        shape = f"k{depth}{types} {{{sums}}}, %64, %64, 1{wgmma_flags}"
    else:
        shape = f"k{depth}.row.col{types}.{sum_type}"

    if sum_type == "f32":
        return {"SHAPE": f'"{shape}"', "SUM": "float", "REGISTER": '"+f"'}
    return {"SHAPE": f'"{shape}"', "SUM": "uint", "REGISTER": '"+r"'}


def _power_of_two_within(limit: int) -> int:
    return 1 << (limit.bit_length() - 1)

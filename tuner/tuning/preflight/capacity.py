"""Refusing a problem that is too large for the device or the host, before anything is allocated."""

from collections.abc import Sequence

from tuner.checking.expected import host_bytes
from tuner.core import Device, buffers_misfit, first_default
from tuner.core.device import machine_of
from tuner.core.plan import NO_LIMITS, MemoryLimits
from tuner.core.problem import Problem
from tuner.core.ranged_problem import RangedProblem
from tuner.errors import InputError, located
from tuner.support.host import available_host_bytes
from tuner.support.units import format_bytes

_ADVICE = "reduce the problem's sizes, such as batch"


def check_problems(problems: Sequence[Problem], device: Device, memory: MemoryLimits = NO_LIMITS) -> None:
    """Raise InputError for a problem that is too large, or that has no config which fits the device."""

    def require_default(problem: Problem) -> None:
        first_default(problem.kernels(device, memory).values())

    available_bytes = available_host_bytes()
    for problem in problems:
        with located(problem.where or problem.label):
            _require_room(problem, device, available_bytes)
            if isinstance(problem, RangedProblem):
                problem.at_largest(require_default)
            else:
                require_default(problem)


def _require_room(problem: Problem, device: Device, available_bytes: int) -> None:
    advice = "lower the end of its range" if isinstance(problem, RangedProblem) else _ADVICE
    for buffer in problem.buffers:
        if min(buffer.shape, default=1) < 1:
            raise InputError(f"{buffer.name} has the shape {list(buffer.shape)}, and OpenCL has no empty buffers")
    if objection := buffers_misfit(problem.buffers, device):
        raise InputError(f"too large for the device: {objection}; {advice}")

    needed_bytes = host_bytes(problem)
    if device.kind == "cpu" and not machine_of(device):
        needed_bytes += 2 * problem.bytes_moved  # Its buffers, and their copies for screening, are host memory too.
    if needed_bytes > available_bytes:
        sizes = f"checking it takes {format_bytes(needed_bytes)} of memory, and {format_bytes(available_bytes)} is free"
        raise InputError(f"too large for the host: {sizes}; {advice}")

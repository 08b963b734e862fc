"""Choosing devices, and refusing what cannot fit before anything is allocated or launched."""

import contextlib
from collections.abc import Iterator, Sequence

from tuner.device import Device, buffers_misfit
from tuner.errors import InputError
from tuner.host import available_host_bytes
from tuner.kernel import first_default
from tuner.problem import Problem
from tuner.runtime.devices import list_devices, select, usable
from tuner.truth import host_bytes
from tuner.units import format_bytes

_ADVICE = "reduce the problem's sizes, such as batch"


def choose_devices(wanted: str | int | None) -> list[list[Device]]:
    """For each device to tune on, the one wanted and then its stand-ins. Only the default has stand-ins."""
    devices = list_devices()
    return [usable(devices)] if wanted is None else [[device] for device in select(devices, wanted)]


def check_problems(problems: Sequence[Problem], device: Device, max_scratch: int | None = None) -> None:
    available = available_host_bytes()
    for problem in problems:
        try:
            _check(problem, device, available)
            first_default(problem.kernels(device, max_scratch).values())
        except InputError as error:
            raise InputError(f"{problem.where or problem.label}: {error}") from None


@contextlib.contextmanager
def naming(problem: Problem) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{problem.where or problem.operation.name}: {error}") from error.__cause__


def _check(problem: Problem, device: Device, available: int) -> None:
    for buffer in problem.buffers:
        if min(buffer.shape, default=1) < 1:
            raise InputError(f"{buffer.name} has the shape {list(buffer.shape)}, and OpenCL has no empty buffers")
    if objection := buffers_misfit(problem.buffers, device):
        raise InputError(f"too large for the device: {objection}; {_ADVICE}")
    # A CPU device's buffers, and their copies for screening, are host memory too.
    needed = host_bytes(problem) + (2 * problem.bytes_moved if device.kind == "cpu" else 0)
    if needed > available:
        sizes = f"checking it takes {format_bytes(needed)} of memory, and {format_bytes(available)} is free"
        raise InputError(f"too large for the host: {sizes}; {_ADVICE}")

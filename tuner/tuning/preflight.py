"""What comes before the first trial: choosing and opening devices, and refusing what could never run."""

import itertools
from collections.abc import Container, Iterator, Sequence

from tuner.checking.expected import host_bytes
from tuner.core import BoundKernel, Candidate, Device, buffers_misfit, first_default
from tuner.core.campaign import Settings
from tuner.core.problem import BoundProblem, Problem
from tuner.errors import InputError, located
from tuner.runtime.devices import list_devices, select, usable
from tuner.runtime.process import Deadlines
from tuner.runtime.runner import Runner
from tuner.runtime.signature import mismatches
from tuner.search.study import Study
from tuner.support.host import available_host_bytes
from tuner.support.units import format_bytes

_ADVICE = "reduce the problem's sizes, such as batch"


def choose_devices(wanted: str | int | None) -> list[list[Device]]:
    """Return, for each device to tune on, the one wanted and then its fallbacks. Only the default has any."""
    devices = list_devices()
    return [usable(devices)] if wanted is None else [[device] for device in select(devices, wanted)]


def open_runner(device: Device, settings: Settings, neighbours: int = 1) -> Runner:
    return Runner(device, Deadlines(settings.build_timeout, settings.timeout), neighbours=neighbours)


def check_problems(problems: Sequence[Problem], device: Device, max_scratch: int | None = None) -> None:
    available = available_host_bytes()
    for problem in problems:
        with located(problem.where or problem.label):
            _check(problem, device, available)
            first_default(problem.kernels(device, max_scratch).values())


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


_TRIES = 6


def validate_arguments(bound: BoundProblem, runner: Runner, failed: Container[Candidate]) -> None:
    """Raise InputError where arguments do not match the signature. That may follow the config, so a few are tried."""
    for kernel in bound.kernels.values():
        complaints = []
        for candidate in itertools.islice((each for each in _some_configs(kernel) if each not in failed), _TRIES):
            plan = bound.plan(candidate)
            if signatures := runner.signatures(plan):
                pairs = zip(plan.launches, signatures, strict=True)
                found = [text for launch, each in pairs for text in mismatches(launch, plan.buffers, each)]
                if not found:
                    break
                complaints.append("; ".join(found))
        else:
            if complaints:
                raise InputError(complaints[0])


def _some_configs(kernel: BoundKernel) -> Iterator[Candidate]:
    default = first_default([kernel])
    yield default
    if (route := kernel.route_of(default.config)) and "" in route.stages:
        study = Study(route.stages[""].space, "random", 0, kernel.fits)
        study.reserve(default.config)
        yield from (Candidate(kernel.name, config) for config in iter(study.ask, None))

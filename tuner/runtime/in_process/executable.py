"""A plan that is built and ready to run in this process, again and again."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyopencl as cl

from tuner.core import PREPARE, Launch, Plan
from tuner.runtime.backends.opencl import PyOpenCL
from tuner.runtime.backends.programs import require_work_group
from tuner.runtime.in_process.arrays import empty_on_device
from tuner.runtime.in_process.queues import built_kernels, device_of


class _BuiltLaunch(NamedTuple):
    kernel: Any
    launch: Launch


class _OpenArgument(NamedTuple):
    """A kernel's argument that each run sets to the array that it is given for a buffer."""

    kernel: Any
    position: int
    buffer: str


class Executable:
    """A built plan, whose constants are prepared and whose kernels have their arguments.

    A plan's buffers fall into three groups:

        constants    given once, as device arrays; the plan's "prepare" launches read them
        scratch      allocated here, and shared by all runs
        the rest     the inputs and outputs, which each run binds by name

    A constant or a scratch buffer that only the "prepare" launches use is freed after them. Runs share kernel objects
    and scratch, so only one thread may be in `run` at a time. A driver's errors are raised as they are.
    """

    def __init__(self, queue: Any, plan: Plan, constants: Mapping[str, Any]) -> None:
        self._queue = queue
        self._backend = PyOpenCL(queue)
        self._is_in_order = not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self._outputs = [buffer.name for buffer in plan.buffers if buffer.role in ("output", "inout")]

        built = self._build(plan.launches)
        self._launches = [each for each in built if each.launch.stage != PREPARE]

        memory = {name: array.base_data for name, array in constants.items()}
        for buffer in plan.buffers:
            if buffer.role == "scratch":
                is_image = buffer.image
                memory[buffer.name] = self._backend.image(buffer) if is_image else empty_on_device(queue, buffer).data
        self._open_arguments = self._set_arguments(built, memory)

        self._latest_events = [event for array in constants.values() for event in array.events]
        self._enqueue([each for each in built if each.launch.stage == PREPARE])

        # A kernel does not keep its arguments alive.
        used = {name for each in self._launches for name in each.launch.buffer_names}
        self._memory = {name: kept for name, kept in memory.items() if name in used}

    def run(self, arrays: Mapping[str, Any]) -> None:
        """Queue the launches on whole device arrays, by buffer name. The outputs get the last launch's event."""
        for kernel, position, name in self._open_arguments:
            kernel.set_arg(position, arrays[name].base_data)

        self._latest_events += [event for array in arrays.values() for event in array.events]
        self._enqueue(self._launches)
        for name in self._outputs:
            arrays[name].add_event(self._latest_events[-1])

    def _build(self, launches: Sequence[Launch]) -> list[_BuiltLaunch]:
        built = list(map(_BuiltLaunch, built_kernels(self._queue, launches), launches))
        for kernel, launch in built:
            require_work_group(self._backend.limits(kernel)(), launch, device_of(self._queue))
        return built

    def _set_arguments(self, built: Sequence[_BuiltLaunch], memory: Mapping[str, Any]) -> list[_OpenArgument]:
        """Set every argument that stays the same from run to run, and return the others."""
        still_open = []
        for kernel, launch in built:
            for position, argument in enumerate(launch.args):
                if not isinstance(argument, str):
                    self._backend.set_argument(kernel, position, argument)
                elif argument in memory:
                    kernel.set_arg(position, memory[argument])
                else:
                    still_open.append(_OpenArgument(kernel, position, argument))
        return still_open

    def _enqueue(self, launches: Sequence[_BuiltLaunch]) -> None:
        """Queue launches behind the latest events. Only an out-of-order queue needs each to wait for the one before."""
        waits: list[Any] | None = self._latest_events
        for kernel, launch in launches:
            event = cl.enqueue_nd_range_kernel(self._queue, kernel, launch.global_size, launch.local_size, None, waits)
            self._latest_events = [event]
            waits = None if self._is_in_order else self._latest_events
        self._queue.flush()

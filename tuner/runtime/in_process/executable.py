"""A plan that is built and ready to run in this process, again and again."""

from collections.abc import Mapping, MutableMapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyopencl as cl

from tuner.core import PREPARE, Buffer, Launch, Plan
from tuner.runtime.backends.interface import KernelCall
from tuner.runtime.backends.launch_list import LaunchList
from tuner.runtime.backends.opencl import PyOpenCL
from tuner.runtime.backends.programs import require_work_group
from tuner.runtime.in_process.arrays import on_device
from tuner.runtime.in_process.queues import built_kernels, device_of


class _BuiltLaunch(NamedTuple):
    kernel: Any
    launch: Launch

    @property
    def call(self) -> KernelCall:
        return KernelCall(self.kernel, self.launch.global_size, self.launch.local_size, self.launch.global_offset)


class _OpenArgument(NamedTuple):
    """A kernel's argument that each run sets to the array that it is given for a buffer."""

    kernel: Any
    position: int
    buffer: str


@dataclass(frozen=True, eq=False)
class Memory:
    """A buffer or an image, in a form that can be held weakly."""

    handle: Any


class Executable:
    """A built plan, whose constants are prepared and whose kernels have their arguments.

    A plan's buffers fall into three groups:

        constants    given once, as numpy or device arrays; the plan's "prepare" launches read them
        scratch      allocated here, and shared by all runs
        the rest     the inputs and outputs, which each run binds by name

    A constant or a scratch buffer that only the "prepare" launches use is freed after them. Runs share kernel objects
    and scratch, so only one thread may be in `run` at a time. A driver's errors are raised as they are.

    Executables whose plans name their constants and prepared weights by content can have them once between them, in
    one `shared` mapping. What is there already is neither uploaded nor prepared again.
    """

    def __init__(
        self, queue: Any, plan: Plan, constants: Mapping[str, Any], shared: MutableMapping[str, Memory] | None = None
    ) -> None:
        self._queue = queue
        self._backend = PyOpenCL(queue)
        self._is_in_order = not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self._outputs = [buffer.name for buffer in plan.buffers if buffer.role in ("output", "inout")]
        self._latest_events: list[Any] = []

        # A kernel does not keep its arguments alive, so this does.
        self._memory: dict[str, Memory] = {}
        self._scratch_bytes: dict[str, int] = {}
        self._has_siblings = shared is not None
        shared = {} if shared is None else shared
        self._memory |= {each.name: kept for each in plan.buffers if (kept := shared.get(each.name))}

        running = [launch for launch in plan.launches if launch.stage != PREPARE]
        used = {name for launch in running for name in launch.buffer_names}
        preparing = [launch for launch in plan.launches if launch.stage == PREPARE]
        prepared = {name for launch in preparing for name in launch.buffer_names}
        built = self._build([*_needed(preparing, plan, used - self._memory.keys()), *running])
        self._launches = [each for each in built if each.launch.stage != PREPARE]
        self._middle = LaunchList(queue, [each.call for each in self._launches[1:-1]])

        # Each weight is uploaded just before it is prepared and freed just after, so that few are there twice.
        buffers = {buffer.name: buffer for buffer in plan.buffers}
        last_reader = {name: each for each in built for name in each.launch.buffer_names}
        self._open_arguments: list[_OpenArgument] = []
        for each in built:
            for name in each.launch.buffer_names:
                self._provide(buffers[name], constants.get(name))
            self._open_arguments += self._set_arguments(each)
            if each.launch.stage == PREPARE:
                self._enqueue(each)
                for name in {name for name in each.launch.buffer_names if last_reader[name] is each}:
                    del self._memory[name]

        queue.flush()
        self._memory = {name: kept for name, kept in self._memory.items() if name in used}
        shared.update({name: kept for name, kept in self._memory.items() if name in constants or name in prepared})

    def run(self, arrays: Mapping[str, Any]) -> None:
        """Queue the launches on whole device arrays, by buffer name. The outputs get the last launch's event."""
        for kernel, position, name in self._open_arguments:
            kernel.set_arg(position, arrays[name].base_data)

        self._latest_events += [event for array in arrays.values() for event in array.events]
        if self._has_siblings and not self._is_in_order:
            # A launch may count in what was prepared, so plans that share that must not overlap.
            self._latest_events.append(cl.enqueue_marker(self._queue))
        if self._is_in_order and len(self._launches) > 2:
            # Only the first launch has to wait for events, and only the last has to make one.
            self._enqueue(self._launches[0])
            self._middle.enqueue()
            self._enqueue(self._launches[-1])
        else:
            for each in self._launches:
                self._enqueue(each)
        self._queue.flush()

        for name in self._outputs:
            arrays[name].add_event(self._latest_events[-1])

    def resize(self, plan: Plan) -> None:
        """Take the sizes and the numbers of a plan that has the same programs and the same prepared weights.

        Scratch grows to the largest size that it has had.
        """
        for buffer in plan.buffers:
            if buffer.nbytes > self._scratch_bytes.get(buffer.name, buffer.nbytes):
                del self._memory[buffer.name]
                self._provide(buffer, None)

        running = [launch for launch in plan.launches if launch.stage != PREPARE]
        self._launches = [_BuiltLaunch(old.kernel, new) for old, new in zip(self._launches, running, strict=True)]
        self._middle = LaunchList(self._queue, [each.call for each in self._launches[1:-1]])
        for kernel, launch in self._launches:
            for position, argument in enumerate(launch.args):
                if not isinstance(argument, str):
                    self._backend.set_argument(kernel, position, argument)
                elif argument in self._scratch_bytes:
                    kernel.set_arg(position, self._memory[argument].handle)

    def _build(self, launches: Sequence[Launch]) -> list[_BuiltLaunch]:
        built = list(map(_BuiltLaunch, built_kernels(self._queue, launches), launches))
        for kernel, launch in built:
            require_work_group(self._backend.limits(kernel)(), launch, device_of(self._queue))
        return built

    def _provide(self, buffer: Buffer, constant: Any) -> None:
        """Give a constant or a scratch buffer its memory, unless it has some."""
        if buffer.name in self._memory:
            return
        if constant is not None:
            array = on_device(self._queue, buffer, constant)
            self._latest_events += array.events
            self._memory[buffer.name] = Memory(array.base_data)
        elif buffer.image:
            self._memory[buffer.name] = Memory(self._backend.image(buffer))
        elif buffer.role == "scratch":
            self._memory[buffer.name] = Memory(self._backend.allocate(buffer.nbytes))
            self._scratch_bytes[buffer.name] = buffer.nbytes

    def _set_arguments(self, built: _BuiltLaunch) -> list[_OpenArgument]:
        """Set every argument that stays the same from run to run, and return the others."""
        still_open = []
        for position, argument in enumerate(built.launch.args):
            if not isinstance(argument, str):
                self._backend.set_argument(built.kernel, position, argument)
            elif argument in self._memory:
                built.kernel.set_arg(position, self._memory[argument].handle)
            else:
                still_open.append(_OpenArgument(built.kernel, position, argument))
        return still_open

    def _enqueue(self, built: _BuiltLaunch) -> None:
        """Queue a launch behind the latest events, and make its event the latest."""
        self._latest_events = [self._backend.enqueue(built.call, self._latest_events)]


def _needed(preparing: Sequence[Launch], plan: Plan, lacking: Set[str]) -> list[Launch]:
    """Return the preparing launches that lead to a scratch buffer which is `lacking`."""
    scratch = {buffer.name for buffer in plan.buffers if buffer.role == "scratch"}
    wanted = scratch & lacking
    needed = []
    for launch in reversed(preparing):
        if not wanted.isdisjoint(launch.buffer_names):
            needed.append(launch)
            wanted.update(scratch.intersection(launch.buffer_names))
    return needed[::-1]

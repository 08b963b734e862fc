"""A model at one set of input shapes, built and on the device."""

import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from tuner.core import Buffer, Device
from tuner.core.fields import stored_dtype
from tuner.errors import InputError
from tuner.model.choosing import Choice, require_room
from tuner.model.linking import link
from tuner.model.steps import ModelSteps, Step
from tuner.runtime.backends.programs import WorkGroupTooLarge, program_keys
from tuner.runtime.in_process.arrays import (
    download,
    empty_like,
    empty_on_device,
    is_device_array,
    on_device,
    start_upload,
)
from tuner.runtime.in_process.executable import Executable, Memory
from tuner.runtime.in_process.program_supply import PROGRAM_BYTES
from tuner.runtime.in_process.queues import device_of

Chooser = Callable[[Sequence[Step], Device], Sequence[Choice]]
"""Gives each of a model's steps its config on a device."""


class LoadedPlan:
    """One plan of a model, ready to run. Only one thread may run it at a time.

    Attributes:
        resolutions: Where each step's config came from.
        own_bytes: An estimate of the memory that it keeps for itself: all but the `shared` weights.
    """

    def __init__(self, queue: Any, model: ModelSteps, choose: Chooser, shared: MutableMapping[str, Memory]) -> None:
        self._queue = queue
        self._ports = model.outputs

        # A kernel's own work-group limit shows only once it is built, and may mean choosing again.
        device = device_of(queue)
        while True:
            choices = choose(model.steps, device)
            linked = link(model, [choice.plan for choice in choices])
            require_room(linked, device)
            try:
                self._executable = linked.plan and Executable(queue, linked.plan, linked.constants, shared)
                break
            except WorkGroupTooLarge as error:
                device = dataclasses.replace(device, max_work_group_size=error.limit)

        self.resolutions = [choice.resolution for choice in choices]
        programs = set(program_keys(linked.plan.launches)) if linked.plan else set()
        own_buffers = [buffer for buffer in linked.kept_buffers if buffer.name not in shared]
        self.own_bytes = sum(buffer.nbytes for buffer in own_buffers) + PROGRAM_BYTES * len(programs)

        self._inputs = linked.inputs
        self._outputs = linked.outputs
        self._guards = linked.guards
        # The device arrays through which numpy's pass, and the guards. They are kept from one run to the next.
        self._staged = {name: empty_on_device(queue, Buffer(name, "output", [1], "int32")) for name in linked.guards}

    def run(self, feed: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
        """Return some outputs: new device arrays where any input is one, and else numpy arrays."""
        stays_on_device = any(map(is_device_array, feed.values()))
        arrays = {name: self._staged[name] for name in self._guards}
        for name, buffer in self._inputs.items():
            arrays[buffer.name] = self._input(buffer, feed[name], must_wait=stays_on_device)
        for name, buffer in self._outputs.items():
            staged = self._staging(buffer)
            is_given_away = stays_on_device and name in names
            arrays[buffer.name] = empty_like(staged) if is_given_away else staged
        if self._executable:
            self._executable.run(arrays)

        # The guards come back with the outputs, so that a call waits for the device only once.
        outputs = [arrays[self._outputs[name].name] if name in self._outputs else self._empty(name) for name in names]
        guards = [arrays[name] for name in self._guards]
        downloaded = download(guards if stays_on_device else [*guards, *outputs])
        for message, count in zip(self._guards.values(), downloaded, strict=False):
            if count[0]:
                raise InputError(message)

        results = outputs if stays_on_device else downloaded[len(guards) :]
        return [
            each.view(bool) if self._ports[name].dtype == "bool" else each
            for name, each in zip(names, results, strict=True)
        ]

    def _staging(self, buffer: Buffer) -> Any:
        if buffer.name not in self._staged:
            self._staged[buffer.name] = empty_on_device(self._queue, buffer)
        return self._staged[buffer.name]

    def _input(self, buffer: Buffer, given: Any, must_wait: bool) -> Any:
        """Return an input on the device. A call that ends with a wait need not wait for the upload too."""
        if is_device_array(given):
            return on_device(self._queue, buffer, given)
        staged = self._staging(buffer)
        start_upload(staged, np.asarray(given, staged.dtype, order="C"))
        if must_wait:
            staged.finish()
        return staged

    def _empty(self, name: str) -> Any:
        port = self._ports[name]
        return empty_on_device(self._queue, Buffer(name, "output", port.shape, stored_dtype(port.dtype)))

"""The buffers of the problem under trial: loading, poisoning and inspecting them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from tuner.checking.accuracy import WorstElement, without_padding
from tuner.core.device import GUARD_BYTES, Device
from tuner.core.plan import Array, Arrays, Buffer, has_padding_lane
from tuner.runtime.protocol import SCREEN_BYTES, TrialFailure
from tuner.runtime.worker.guarded_buffer import GuardedBuffer, bits
from tuner.runtime.worker.harness import Harness


class TrialBuffers:
    """It owns the buffers of the problem under trial. Large buffers are screened on the device against copies kept
    there, and only the worst element travels. Small ones, and any for which the device has no room to spare, are read
    whole.
    """

    def __init__(self, queue: Any, harness: Harness, device: Device, inputs: Arrays) -> None:
        self._queue, self._harness, self._device, self._inputs = queue, harness, device, inputs
        self._buffers: dict[str, GuardedBuffer] = {}
        self._originals: dict[str, Any] = {}
        self.expect({}, {})

    def expect(self, expected: Arrays, screened: Mapping[str, float]) -> None:
        """`expected` has the integer outputs, and large float ones as float32. `screened` has the relative
        tolerance of each output that the parent does not need whole.
        """
        self._expected, self._screened = expected, screened
        self._expected_copies: dict[str, Any] = {}

    def bind(self, specs: Sequence[Buffer]) -> dict[str, Any]:
        """Make the buffers ready for a checked launch. Those that the last plan had too are kept."""
        self._buffers = {name: buffer for name, buffer in self._buffers.items() if buffer.spec in specs}
        # Each buffer may get a copy, and that of a half output is twice its size.
        self._has_room = 4 * sum(spec.nbytes for spec in specs) < self._device.global_memory_bytes
        for spec in specs:
            if spec.name not in self._buffers:
                guard_bytes = 0 if self._device.kind == "simulator" else GUARD_BYTES
                self._buffers[spec.name] = GuardedBuffer(self._queue, spec, guard_bytes)
                if spec.role == "input":
                    self._buffers[spec.name].write(self._inputs[spec.name])
            if spec.role == "output" and spec.name in self._expected and np.dtype(spec.dtype).kind != "f":
                self._buffers[spec.name].write(np.asarray(~self._expected[spec.name]))
            elif spec.role in ("output", "scratch"):
                self._buffers[spec.name].poison()
        return {name: buffer.payload for name, buffer in self._buffers.items()}

    def restore_inouts(self) -> None:
        for name, buffer in self._buffers.items():
            if buffer.spec.role == "inout" and self._is_screened(buffer):
                buffer.copy_from(self._original(name))
            elif buffer.spec.role == "inout":
                buffer.write(self._inputs[name])

    def inspect(self) -> dict[str, Array | WorstElement]:
        """Return the outputs, for the parent to judge. Raises TrialFailure for a damaged guard or a changed input."""
        for buffer in self._buffers.values():
            if evidence := buffer.overrun():
                raise TrialFailure("out_of_bounds", evidence)
        for buffer in self._buffers.values():
            if buffer.spec.role == "input":
                self._check_unchanged(buffer)
        outputs = [buffer for buffer in self._buffers.values() if buffer.spec.role in ("output", "inout")]
        return {buffer.spec.name: self._screen(buffer) or _whole(buffer) for buffer in outputs}

    def _is_screened(self, buffer: GuardedBuffer) -> bool:
        return self._has_room and buffer.spec.nbytes >= SCREEN_BYTES and self._device.kind != "simulator"

    def _original(self, name: str) -> Any:
        if name not in self._originals:
            self._originals[name] = self._harness.upload(self._inputs[name])
        return self._originals[name]

    def _check_unchanged(self, buffer: GuardedBuffer) -> None:
        name = buffer.spec.name
        if self._is_screened(buffer):
            if not self._harness.differ(buffer.payload, self._original(name), buffer.spec.nbytes):
                return
            del self._originals[name]  # The copy may be the one that was damaged.
        found, original = buffer.read(), self._inputs[name].reshape(-1)
        changed = bits(found) != bits(original)
        if changed.any():
            at = int(changed.argmax())
            index = [int(i) for i in np.unravel_index(at, tuple(buffer.spec.shape))]
            message = f"the input {name} was changed: {name}{index} is {found[at]}, and was {original[at]}"
            values = {"got": str(found[at]), "want": str(original[at])}
            self._buffers.clear()  # Any other input may be changed too.
            raise TrialFailure("wrong", {"message": message, "buffer": name, "index": index, **values})

    def _screen(self, buffer: GuardedBuffer) -> WorstElement | None:
        """Return the output's worst element, or None where the host must look at all of it."""
        spec = buffer.spec
        if spec.name not in self._screened or not self._is_screened(buffer) or spec.dtype == "float64":
            return None
        expected, is_float = self._expected[spec.name], np.dtype(spec.dtype).kind == "f"
        if expected.nbytes > self._device.max_buffer_bytes:
            return None
        if spec.name not in self._expected_copies:
            self._expected_copies[spec.name] = self._harness.upload(expected)
        copy = self._expected_copies[spec.name]
        if not is_float:
            return (
                None
                if self._harness.differ(buffer.payload, copy, spec.nbytes)
                else WorstElement(0, buffer.read(0, 1)[0])
            )
        is_half, rtol = spec.dtype == "float16", self._screened[spec.name]
        position = self._harness.worst_position(buffer.payload, copy, spec.size, is_half, rtol)
        seen = np.empty(1, np.float32)
        cl.enqueue_copy(self._queue, seen, copy, src_offset=4 * position)
        if seen[0] != expected.flat[position]:
            del self._expected_copies[spec.name]  # A wild write has reached the copy.
            return None
        return WorstElement(position, buffer.read(position, 1)[0])


def _whole(buffer: GuardedBuffer) -> Array:
    values = buffer.read().reshape(buffer.spec.shape)
    return without_padding(values) if has_padding_lane(buffer.spec) else values

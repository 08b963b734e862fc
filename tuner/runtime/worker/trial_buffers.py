"""The buffers of the problem under trial: loading, poisoning and inspecting them."""

import functools
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np

from tuner.checking.accuracy import WorstElement, poison_of, without_padding
from tuner.core.device import Device
from tuner.core.plan import Array, Arrays, Buffer, Plan, has_padding_lane
from tuner.core.views import regions_by_buffer
from tuner.runtime.backends.interface import Backend, Reply, upload
from tuner.runtime.backends.programs import DeviceMemory
from tuner.runtime.protocol.failures import TrialFailure
from tuner.runtime.protocol.fillers import Filler
from tuner.runtime.protocol.messages import screen_bytes
from tuner.runtime.worker.guarded_buffer import GuardedBuffer, Noise, bits
from tuner.runtime.worker.harness import Harness, Ranges
from tuner.runtime.worker.viewed_buffer import ViewedBuffer

Inspection = Reply[dict[str, Array | WorstElement]]


class TrialBuffers:
    """The device's buffers for the problem under trial.

    Guards and large buffers are *screened*: compared on the device with copies that are kept there, so that only the
    worst element travels. Small buffers, and any for which the device has no room to spare, are read whole. Whatever
    the screen finds is read and judged again, since a wild write may have hit a copy.
    """

    def __init__(self, backend: Backend, harness: Harness, device: Device) -> None:
        self._backend = backend
        self._harness = harness
        self._device = device
        self._noise: Callable[[str, Filler], Noise] = functools.cache(functools.partial(Noise, backend))

        self._buffers: dict[str, GuardedBuffer] = {}
        self._inputs = _Copies(backend)
        self._expected = _Copies(backend)
        self._screened: Mapping[str, float] = {}
        self._judged: Container[str] | None = None
        self._has_room = False

    def load(self, inputs: Arrays) -> None:
        self._buffers.clear()
        self._inputs.replace(inputs)

    def expect(self, expected: Arrays, screened: Mapping[str, float], judged: Container[str] | None) -> None:
        """Take what the outputs should be.

        Args:
            expected: The integer outputs, and large float ones as float32.
            screened: The relative tolerance of each output that the parent does not need whole.
            judged: The outputs that the parent needs, or None for all.
        """
        self._expected.replace(expected)
        self._screened = screened
        self._judged = judged

    def bind(self, plan: Plan, filler: Filler = "poison") -> DeviceMemory:
        """Make a plan's buffers ready for a checked launch, and return them. Those of the last plan are reused."""
        specs = plan.buffers
        regions = regions_by_buffer(plan)
        self._buffers = {
            name: buffer
            for name, buffer in self._buffers.items()
            if buffer.spec in specs and buffer.regions == regions.get(name, ())
        }
        # Each buffer may get a copy, and that of a half output is twice its size. Regions may be copies too.
        held_bytes = sum(spec.nbytes for spec in specs)
        regions_bytes = sum(region.nbytes for own in regions.values() for region in own)
        self._has_room = 4 * held_bytes + regions_bytes < self._device.global_memory_bytes

        noise_for = functools.partial(self._noise_for, filler="poison" if filler == "leftovers" else filler)
        for spec in specs:
            is_new = spec.name not in self._buffers
            if is_new and spec.name in regions:
                own = regions[spec.name]
                self._buffers[spec.name] = ViewedBuffer(self._backend, self._device, spec, own, noise_for)
            elif is_new:
                self._buffers[spec.name] = GuardedBuffer(self._backend, spec, noise_for(spec))

            buffer = self._buffers[spec.name]
            for allocation in buffer.allocations:
                if noise := noise_for(allocation.spec):
                    allocation.change_guards(noise)

            if spec.role == "input" and is_new:
                self._restore(buffer)
            elif spec.role in ("output", "scratch"):
                self._fill_written(buffer, filler, is_new)
        return {key: memory for buffer in self._buffers.values() for key, memory in buffer.arguments.items()}

    def restore_inouts(self) -> None:
        for buffer in self._with_role("inout"):
            self._restore(buffer)

    def clear_leftovers(self) -> None:
        """Poison what the last launch wrote, so that the next can gain nothing from it."""
        for buffer in self._with_role("output", "scratch"):
            buffer.fill("poison")

    def inspect(self) -> Inspection:
        """Return the outputs, for the parent to judge. Raises TrialFailure for a damaged guard or a changed input."""
        for buffer in self._with_role("input", "output", "inout"):
            buffer.sync(is_to_kernel=False)

        allocations = [each for buffer in self._buffers.values() for each in buffer.allocations]
        guards = [(buffer, guard) for buffer in allocations for guard in buffer.guards]
        damage = self._harness.differ([buffer.guards[guard] for buffer, guard in guards])
        inputs = [(buffer, self._read_if_changed(buffer, self._inputs)) for buffer in self._with_role("input")]
        outputs = {
            buffer.spec.name: self._screen(buffer)
            for buffer in self._with_role("output", "inout")
            if self._judged is None or buffer.spec.name in self._judged
        }

        def conclude() -> dict[str, Array | WorstElement]:
            for (buffer, guard), is_damaged in zip(guards, damage(), strict=True):
                if is_damaged and (evidence := buffer.overrun(guard)):
                    raise TrialFailure("out_of_bounds", evidence)
            for buffer, values in inputs:
                self._require_unchanged(buffer.spec, values())

            found = {name: reply() for name, reply in outputs.items()}
            if any(damage()):  # The guards are whole, so the noise itself was hit.
                raise TrialFailure("out_of_bounds", {"message": "it wrote far outside its buffers"})
            return found

        return conclude

    def _with_role(self, *roles: str) -> list[GuardedBuffer]:
        return [buffer for buffer in self._buffers.values() if buffer.spec.role in roles]

    def _noise_for(self, spec: Buffer, filler: Filler) -> Noise | None:
        return None if self._device.kind == "simulator" or spec.image else self._noise(spec.dtype, filler)

    def _is_screened(self, spec: Buffer) -> bool:
        return self._has_room and spec.nbytes >= screen_bytes(self._device) and self._device.kind != "simulator"

    def _restore(self, buffer: GuardedBuffer) -> None:
        spec = buffer.spec
        # An inout is restored before every launch, so even a small one should not cross a link each time.
        is_remote_inout = spec.role == "inout" and self._backend.is_remote
        if self._is_screened(spec) or (is_remote_inout and self._has_room):
            self._backend.copy(self._inputs.on_device(spec.name), buffer.payload, spec.nbytes)
        else:
            self._backend.write(buffer.payload, self._inputs.arrays[spec.name])
        buffer.sync(is_to_kernel=True)

    def _fill_written(self, buffer: GuardedBuffer, filler: Filler, is_new: bool) -> None:
        """Fill an output or a scratch buffer. A new one has no leftovers, so it gets poison in their place."""
        if filler == "poison" or (filler == "leftovers" and is_new):
            self._poison(buffer)
        elif filler != "leftovers":
            buffer.fill(filler)

    def _poison(self, buffer: GuardedBuffer) -> None:
        """Fill a buffer with values that cannot pass. For an integer output, they follow from those expected."""
        spec = buffer.spec
        if spec.role != "output" or spec.name not in self._expected.arrays or np.dtype(spec.dtype).kind == "f":
            buffer.fill("poison")
            return
        if self._is_screened(spec):
            self._harness.invert(self._expected.on_device(spec.name), buffer.payload, spec.nbytes)
        else:
            self._backend.write(buffer.payload, poison_of(self._expected.arrays[spec.name]))
        buffer.sync(is_to_kernel=True)

    def _read_if_changed(self, buffer: GuardedBuffer, copies: "_Copies") -> Reply[Array | None]:
        """Return a buffer's values, or None where the device finds them equal to their copy."""
        spec = buffer.spec
        if not self._is_screened(spec):
            return buffer.read()
        differs = self._harness.differ([Ranges(buffer.payload, 0, copies.on_device(spec.name), 0, spec.nbytes)])

        def values() -> Array | None:
            if not differs()[0]:
                return None
            copies.distrust(spec.name)
            return buffer.read()()

        return values

    def _require_unchanged(self, spec: Buffer, found: Array | None) -> None:
        if found is None:
            return
        original = self._inputs.arrays[spec.name].reshape(-1)
        changed = bits(found) != bits(original)
        if not changed.any():
            return

        self._buffers.clear()  # Any other input may be changed too.
        at = int(changed.argmax())
        index = [int(i) for i in np.unravel_index(at, tuple(spec.shape))]
        message = f"the input {spec.name} was changed: {spec.name}{index} is {found[at]}, and was {original[at]}"
        values = {"got": str(found[at]), "want": str(original[at])}
        raise TrialFailure("wrong", {"message": message, "buffer": spec.name, "index": index, **values})

    def _screen(self, buffer: GuardedBuffer) -> Reply[Array | WorstElement]:
        """Return an output's worst element, or all of it where the host must look at that."""
        spec = buffer.spec
        expected = self._expected.arrays.get(spec.name)
        is_screened = spec.name in self._screened and self._is_screened(spec) and spec.dtype != "float64"
        if expected is None or not is_screened or expected.nbytes > self._device.max_buffer_bytes:
            values = buffer.read()
            return lambda: _shaped(spec, values())

        if np.dtype(spec.dtype).kind == "f":
            return self._screen_floats(buffer, expected)
        return self._screen_integers(buffer)

    def _screen_integers(self, buffer: GuardedBuffer) -> Reply[Array | WorstElement]:
        changed = self._read_if_changed(buffer, self._expected)
        first = buffer.read(1)

        def worst() -> Array | WorstElement:
            values = changed()
            if values is None:  # All are exact, so any may stand for the worst.
                return WorstElement(0, first()[0])
            return _shaped(buffer.spec, values)

        return worst

    def _screen_floats(self, buffer: GuardedBuffer, expected: Array) -> Reply[Array | WorstElement]:
        spec = buffer.spec
        copy = self._expected.on_device(spec.name)
        is_half = spec.dtype == "float16"
        reply = self._harness.worst(buffer.payload, copy, spec.size, is_half, self._screened[spec.name])

        def worst() -> Array | WorstElement:
            finding = reply()
            position = int(finding["position"])
            if position < spec.size and finding["want"] == expected.flat[position]:
                return WorstElement(position, finding["got"].astype(spec.dtype), float(finding["largest_gap"]))

            self._expected.distrust(spec.name)
            return _shaped(spec, buffer.read()())

        return worst


class _Copies:
    """Arrays on the host, each of which is uploaded when the device first needs it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.arrays: Arrays = {}
        self._uploaded: dict[str, Any] = {}

    def replace(self, arrays: Arrays) -> None:
        """Take other arrays. Over a link, it pays to keep the uploads of those that are the same as before."""
        kept = {}
        if self._backend.is_remote:
            for name, buffer in self._uploaded.items():
                if name in arrays and _are_identical(arrays[name], self.arrays[name]):
                    kept[name] = buffer
        self.arrays = arrays
        self._uploaded = kept

    def on_device(self, name: str) -> Any:
        if name not in self._uploaded:
            self._uploaded[name] = upload(self._backend, self.arrays[name])
        return self._uploaded[name]

    def distrust(self, name: str) -> None:
        """Drop an upload that a wild write may have hit."""
        del self._uploaded[name]


def _are_identical(one: Array, other: Array) -> bool:
    return bool(one.dtype == other.dtype and np.array_equal(bits(one), bits(other)))


def _shaped(spec: Buffer, flat: Array) -> Array:
    values = flat.reshape(spec.shape)
    return without_padding(values) if has_padding_lane(spec) else values

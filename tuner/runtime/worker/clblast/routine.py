"""Checking and timing CLBlast's own GEMM routine, as a program calls it."""

import contextlib
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from tuner.core import Array
from tuner.core.gemm_call import DTYPE_OF_PRECISION, GemmCall, Size, Storage, exact_elements
from tuner.runtime.backends.opencl import PyOpenCL
from tuner.runtime.protocol.failures import TrialFailure
from tuner.runtime.worker.clblast.library import Library, require_success
from tuner.runtime.worker.clblast.stand_in import StandIn

# A checked call has so many elements after each matrix, which it must leave alone.
_GUARD_ELEMENTS = 1024
# A timing repeats its call for about this long, and up to so often. A longer call is timed once.
_TIMING_S = 0.01
_MOST_REPEATS = 50
_SMALLEST_CALL = GemmCall(Size(1, 1, 1))


class Routine:
    """CLBlast's GEMM on a worker's device. Each method raises TrialFailure where the library fails."""

    def __init__(self, backend: PyOpenCL, path: str | None, precision: int) -> None:
        try:
            self._library = Library(path, precision)
        except OSError as error:
            raise TrialFailure("launch_failed", {"message": str(error), "is_missing": True}) from None
        self._backend = backend
        self._device = backend.queue.device
        self._dtype = DTYPE_OF_PRECISION[precision]
        self._timing_buffers: list[Any] = []
        self._timed: set[GemmCall] = set()

    def program(self) -> tuple[str, str]:
        """Return the source that the routine would build for this device, and its options."""
        stand_in = StandIn(self._device.int_ptr)
        self._library.clear_cache()
        status = self._library.gemm(_SMALLEST_CALL, [stand_in.handle] * 3, stand_in.handle)
        if not stand_in.source:
            require_success(status, "asking for its source")
        return stand_in.source, stand_in.options

    def device_facts(self) -> dict[str, str]:
        """Return what CLBlast's files say of a device, in the driver's words."""
        device = self._device
        facts = {
            "name": device.name,
            "vendor": device.vendor,
            "core_clock": device.max_clock_frequency,
            "compute_units": device.max_compute_units,
            "platform": device.platform.name,
            "platform_vendor": device.platform.vendor,
            "platform_version": device.platform.version,
        }
        with contextlib.suppress(cl.Error, AttributeError):
            if "cl_nv_device_attribute_query" in device.extensions:
                facts["capability"] = f"SM{device.compute_capability_major_nv}.{device.compute_capability_minor_nv}"
            if "cl_amd_device_attribute_query" in device.extensions:
                facts["board"] = device.board_name_amd
        return {name: str(value) for name, value in facts.items()}

    def build(self, parameters: Mapping[str, Mapping[str, int]]) -> None:
        """Override some kernels' parameters, and have the library build its program."""
        for kernel, values in parameters.items():
            self._library.override(self._device.int_ptr, kernel, values)
        self._backend.begin("build")
        self._run(_SMALLEST_CALL, [self._backend.allocate(4) for _ in range(3)])

    def check(self, calls: Sequence[GemmCall]) -> None:
        """Require each call's result to be exact, and all of C's buffer beside it to be untouched."""
        rng = np.random.default_rng(0)
        for call in calls:
            self._backend.begin("host")
            a, b, c = (exact_elements(storage, self._dtype, rng) for storage in call.storages)
            expected = call.alpha * call.product(a, b) + call.beta * c
            if call.beta == 0:  # BLAS says that C is then not read.
                c[:] = np.nan
            buffers = [self._upload(self._placed(lines, call)) for lines in (a, b, c)]

            self._backend.begin("build")  # Some drivers compile each kernel at its first launch.
            self._run(call, buffers)
            wanted = self._placed(expected, call)
            got = self._backend.read(buffers[2], self._dtype, len(wanted))()

            is_right = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
            if not is_right.all():
                first = is_right.argmin()
                message = f"{call}: element {first} of C's buffer is {got[first]}, expected {wanted[first]}"
                raise TrialFailure("wrong", {"message": message})

    def time(self, call: GemmCall) -> float:
        """Return the median nanoseconds from a call until its queue is finished, on the host's clock."""
        buffers = self._buffers_for(call)
        if call not in self._timed:  # Its first run may compile, and touches new memory.
            self._backend.begin("build")
            self._run(call, buffers)
            self._timed.add(call)

        samples_ns: list[int] = []
        while sum(samples_ns) < 1e9 * _TIMING_S and len(samples_ns) < _MOST_REPEATS:
            self._backend.begin("run")
            began_ns = time.perf_counter_ns()
            self._run(call, buffers)
            samples_ns.append(time.perf_counter_ns() - began_ns)
        return statistics.median(samples_ns)

    def _run(self, call: GemmCall, buffers: Sequence[Any]) -> None:
        queue = self._backend.queue
        status = self._library.gemm(call, [buffer.int_ptr for buffer in buffers], queue.int_ptr)
        require_success(status, str(call))
        try:
            queue.finish()
        except cl.Error as error:
            raise TrialFailure("launch_failed", {"message": f"{call}: {error}"}) from None

    def _placed(self, lines: Array, call: GemmCall) -> Array:
        """Return a buffer's elements: a matrix's lines at the call's offset and gaps, and NaN around them."""
        count, length = lines.shape
        end = call.offset + count * (length + call.gap)
        elements = np.full(end + _GUARD_ELEMENTS, np.nan, self._dtype)
        elements[call.offset : end].reshape(count, -1)[:, :length] = lines
        return elements

    def _upload(self, values: Array) -> Any:
        buffer = self._backend.allocate(values.nbytes)
        self._backend.write(buffer, values)
        return buffer

    def _buffers_for(self, call: GemmCall) -> list[Any]:
        """Return three buffers of random elements that are large enough for a dense call. All timings share them."""
        count = max(storage.lines * storage.length for storage in call.storages)
        if not self._timing_buffers or self._timing_buffers[0].size < count * np.dtype(self._dtype).itemsize:
            self._backend.begin("host")
            values = exact_elements(Storage(1, count, is_by_rows=True), self._dtype, np.random.default_rng(0))
            self._timing_buffers = [self._upload(values) for _ in range(3)]
        return self._timing_buffers

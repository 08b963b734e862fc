"""Making PoCL compile a launch's machine code into its disk cache, which it does only when the launch begins."""

import mmap
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from tuner.core import Buffer, Launch, round_up
from tuner.core.plan import BufferView
from tuner.runtime.backends.opencl import PyOpenCL
from tuner.runtime.backends.programs import make_call
from tuner.runtime.protocol.failures import TrialFailure

# PoCL has other code for a grid that is this wide on some axis.
_WIDE_GRID = 65536
_MARGIN_BYTES = 1 << 20
_PATIENCE_S = 1.0


def precompile(backend: PyOpenCL, program: Any, launch: Launch, specs: Sequence[Buffer]) -> None:
    """Launch as few work-groups as give the same code. Raises TrialFailure where they do not end soon."""
    if launch.local_size is None:
        return  # The driver's choice follows the global size.

    sizes = zip(launch.global_size, launch.local_size, strict=True)
    few = [_least_alike(total, group) for total, group in sizes]
    buffers: dict[str | BufferView, Any] = {spec.name: _stand_in(backend, spec) for spec in specs}
    views = [argument for argument in launch.args if isinstance(argument, BufferView)]
    buffers |= {view: _stand_in(backend, view.seen) for view in views}
    try:
        event = backend.enqueue(make_call(backend, program, launch, buffers)._replace(global_size=few))
    except cl.Error as error:
        raise TrialFailure("launch_failed", {"message": str(error)}) from None

    backend.wait_until_running(event)  # The code is compiled by then.
    backend.begin("host")
    until = time.monotonic() + _PATIENCE_S
    while event.command_execution_status > cl.command_execution_status.COMPLETE:
        if time.monotonic() > until:
            raise TrialFailure("launch_failed", {"message": "the launch that compiles it did not end"})
        time.sleep(0.001)


def _least_alike(total: int, group: int) -> int:
    """Return the least global size on one axis for which PoCL makes the same code as for `total`."""
    is_wide = total >= _WIDE_GRID - 1
    return min(total, round_up(_WIDE_GRID, group)) if is_wide else group


def _stand_in(backend: PyOpenCL, spec: Buffer) -> Any:
    """Make memory of the right kind and size. What it holds, and what it shares with others, changes no code."""
    if spec.image and spec.image_kind != "buffer":
        return backend.image(spec)
    if spec.image:  # An image does not keep the host's pages alive, so its buffer is the driver's own.
        return backend.image(spec, backend.allocate(spec.nbytes))
    return _zeros(backend.queue.context, spec.nbytes)


def _zeros(context: Any, nbytes: int) -> Any:
    """Make a buffer on pages of its own: untouched ones cost nothing, and an overrun misses the compiler's heap."""
    pages = np.frombuffer(mmap.mmap(-1, nbytes + 2 * _MARGIN_BYTES), np.uint8)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
    return cl.Buffer(context, flags, hostbuf=pages[_MARGIN_BYTES:-_MARGIN_BYTES])

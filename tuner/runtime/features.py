"""Finding a device's features, by asking it or by a tiny checked launch."""

import contextlib
import functools
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

_WORK_ITEMS = 128


@functools.cache
def find_features(handle: Any) -> tuple[str, ...]:
    extensions = handle.extensions.split()
    found = {
        "cpu": bool(handle.type & cl.device_type.CPU),
        "half": "cl_khr_fp16" in extensions,
        "images": bool(handle.image_support),
        "sub_groups": not {"cl_khr_subgroups", "cl_intel_subgroups"}.isdisjoint(extensions),
    }
    # Only this compiler takes PTX, and mma.sync has our shapes from the eighth generation on.
    if handle.platform.name.startswith("NVIDIA") and (generation := handle.compute_capability_major_nv) >= 8:
        with contextlib.suppress(cl.Error):
            context = cl.Context([handle])
            found["mma"] = _multiplies(context, is_wgmma=False)
            found["wgmma"] = generation == 9 and _multiplies(context, is_wgmma=True)
    return tuple(name for name, is_present in found.items() if is_present)


def _multiplies(context: Any, is_wgmma: bool) -> bool:
    program = cl._cl._Program(context, Path(__file__).with_suffix(".cl").read_text())
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        program.build(f"-DWGMMA={is_wgmma:d}".encode(), context.devices)
    sums, queue, kernel = np.zeros(4 * _WORK_ITEMS, np.float32), cl.CommandQueue(context), cl.Kernel(program, "probe")
    buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=sums)
    kernel.set_arg(0, buffer)
    cl.enqueue_nd_range_kernel(queue, kernel, (_WORK_ITEMS,), (_WORK_ITEMS,))
    cl.enqueue_copy(queue, sums, buffer)
    return bool((sums == 16).all())

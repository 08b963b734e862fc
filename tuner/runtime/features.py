"""Finding a device's features, by asking it or by a tiny checked launch."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from tuner.runtime.backend import Backend, BuildError, Call, DriverError, upload

CPU_BIT, GPU_BIT = 2, 4
_WORK_ITEMS = 128


def reported(handle: Any, name: str) -> Any:
    """Return an attribute of a device that not every driver has, or None."""
    try:
        return getattr(handle, name)
    except Exception:  # Each backend has its own error for that.
        return None


def reported_features(handle: Any) -> tuple[str, ...]:
    extensions = handle.extensions.split()
    found = {
        "cpu": handle.type & CPU_BIT,
        "half": "cl_khr_fp16" in extensions,
        "images": handle.image_support,
        "sub_groups": not {"cl_khr_subgroups", "cl_intel_subgroups"}.isdisjoint(extensions),
        "non_uniform": handle.version.startswith("OpenCL 2") or reported(handle, "non_uniform_work_group_support"),
    }
    return tuple(name for name, is_present in found.items() if is_present)


def proved_features(handle: Any, backend: Backend) -> list[str]:
    """Return the features that work on a backend's open device."""
    found = {}
    # Only this compiler takes PTX, and mma.sync has our shapes from the eighth generation on.
    if handle.platform.name.startswith("NVIDIA") and (generation := handle.compute_capability_major_nv) >= 8:
        with contextlib.suppress(DriverError, BuildError):
            found["mma"] = _multiplies(backend, is_wgmma=False)
            found["wgmma"] = generation == 9 and _multiplies(backend, is_wgmma=True)
    return [name for name, is_present in found.items() if is_present]


def _multiplies(backend: Backend, is_wgmma: bool) -> bool:
    program = backend.build(Path(__file__).with_suffix(".cl").read_text(), f"-DWGMMA={is_wgmma:d}")
    kernel, sums = backend.kernel(program, "probe"), upload(backend, np.zeros(4 * _WORK_ITEMS, np.float32))
    backend.set_arguments(kernel, [sums])
    backend.run([Call(kernel, (_WORK_ITEMS,), (_WORK_ITEMS,))])
    return bool((backend.read(sums, np.float32, 4 * _WORK_ITEMS)() == 16).all())

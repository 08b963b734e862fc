"""Finding a device's features, by asking it or by a tiny checked launch."""

import contextlib
import functools
from pathlib import Path
from typing import Any

import numpy as np

from tuner.core.device import FEATURE_OPTIONS
from tuner.runtime.backends.interface import Backend, BuildError, DriverError, KernelCall, upload
from tuner.support.source import load_source

# OpenCL's CL_DEVICE_TYPE_CPU and CL_DEVICE_TYPE_GPU.
CPU_BIT, GPU_BIT = 2, 4
# features.cl runs as one warp group, and each work-item writes four floats of this value.
_WORK_ITEMS = 128
_RIGHT_SUM = 16


def reported(handle: Any, name: str) -> Any:
    """Return an attribute of a device that not every driver has, or None."""
    try:
        return getattr(handle, name)
    except Exception:  # Each backend has its own error for that.
        return None


def reported_features(handle: Any) -> tuple[str, ...]:
    """Return the features for which the driver's word is taken."""
    extensions = handle.extensions.split()
    found = {
        "cpu": handle.type & CPU_BIT,
        "half": "cl_khr_fp16" in extensions,
        "images": handle.image_support,
        "sub_groups": not {"cl_khr_subgroups", "cl_intel_subgroups"}.isdisjoint(extensions),
        "non_uniform": handle.version.startswith("OpenCL 2") or reported(handle, "non_uniform_work_group_support"),
    }
    return tuple(name for name, is_present in found.items() if is_present)


def likely_features(handle: Any) -> list[str]:
    """Return the features that a device should have, but which count only once `works` has proved them."""
    extensions = handle.extensions.split()
    platform = handle.platform.name
    # Only NVIDIA's compiler takes PTX. It has half arithmetic too, without listing it.
    generation = handle.compute_capability_major_nv if platform.startswith("NVIDIA") else 0
    has_wide_integers = handle.type & CPU_BIT and handle.native_vector_width_int >= 8
    likely = {
        "half": generation >= 6 and "cl_khr_fp16" not in extensions,
        "dp4a": generation >= 6,
        "mma": generation >= 8,
        "wgmma": generation == 9,
        "tensor_maps": generation == 9,
        "dot_arm": "cl_arm_integer_dot_product_int8" in extensions,
        "dot_qcom": "cl_qcom_dot_product8" in extensions,
        "dot_khr": "cl_khr_integer_dot_product" in extensions,
        "avx2": has_wide_integers and platform.startswith(("Intel", "Portable")),
    }
    return [name for name, is_likely in likely.items() if is_likely]


@functools.cache
def probe_source() -> str:
    return load_source(Path(__file__).with_suffix(".cl"))


def works(backend: Backend, feature: str) -> bool:
    """Say whether a feature's probe builds, and gives the right sums, on the open device."""
    options = " ".join([f"-D{feature.upper()}=1", *FEATURE_OPTIONS.get(feature, ())])
    local_size = (_WORK_ITEMS,) if feature in ("mma", "wgmma", "tensor_maps") else None
    count = 4 * _WORK_ITEMS

    with contextlib.suppress(DriverError, BuildError):
        kernel = backend.kernel(backend.build(probe_source(), options), "probe")
        sums = upload(backend, np.zeros(count, np.float32))
        backend.set_arguments(kernel, [sums])
        backend.run([KernelCall(kernel, (_WORK_ITEMS,), local_size)])
        return bool((backend.read(sums, np.float32, count)() == _RIGHT_SUM).all())
    return False

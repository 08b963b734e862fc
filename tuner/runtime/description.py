"""Describing a backend's devices, from what their driver reports."""

from typing import Any

from tuner.core import Device
from tuner.runtime.backend import Backend
from tuner.runtime.features import CPU_BIT, GPU_BIT, find_features


def find_devices(backend: Backend, with_features: bool = True) -> dict[Device, Any]:
    """Return each device once, with its handle. A driver that is registered twice shows its devices twice."""
    found: dict[Device, Any] = {}
    for handle in backend.handles():
        found.setdefault(describe(handle, backend if with_features else None), handle)
    return found


def describe(handle: Any, prover: Backend | None) -> Device:
    """Describe a device. Its features are found only with a backend to prove them on, which may then be left open."""
    platform = handle.platform.name.strip()
    kind = "gpu" if handle.type & GPU_BIT else "cpu" if handle.type & CPU_BIT else "accelerator"
    return Device(
        platform=platform,
        name=handle.name.strip(),
        driver=handle.driver_version.strip(),
        kind="simulator" if platform == "Oclgrind" else kind,
        slot=_slot(handle),
        compute_units=handle.max_compute_units,
        vector_width=max(4, handle.native_vector_width_float),
        max_work_group_size=handle.max_work_group_size,
        max_work_item_sizes=tuple(handle.max_work_item_sizes),
        local_memory_bytes=handle.local_mem_size,
        global_memory_bytes=handle.global_mem_size,
        max_buffer_bytes=handle.max_mem_alloc_size,
        vendor_id=handle.vendor_id,
        features=find_features(handle, prover) if prover else (),
        shares_host_memory=bool(_optional(handle, "host_unified_memory")),
    )


def _optional(handle: Any, name: str) -> Any:
    try:
        return getattr(handle, name)
    except Exception:  # Each backend has its own error for what a driver does not report.
        return None


def _slot(handle: Any) -> str:
    """Return the bus address where there is one: unlike a list position, CUDA_VISIBLE_DEVICES does not move it."""
    siblings = handle.platform.get_devices()
    if "cl_nv_device_attribute_query" in handle.extensions:
        addresses = [(_optional(each, "pci_domain_id_nv"), _optional(each, "pci_bus_id_nv")) for each in siblings]
        if len(set(addresses)) == len(siblings) and None not in addresses[0]:
            return "pci-{}-{}".format(*addresses[siblings.index(handle)])
    return str(siblings.index(handle) if handle in siblings else 0)

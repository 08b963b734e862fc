"""Describing a backend's devices, from what their driver reports."""

import dataclasses
import re
from typing import Any

from tuner.core import Device
from tuner.core.device import pci_slot
from tuner.core.image import FORMATS
from tuner.lookup import identify
from tuner.runtime.backends import vnni
from tuner.runtime.backends.features import (
    CPU_BIT,
    GPU_BIT,
    likely_features,
    probe_source,
    reported,
    reported_features,
    works,
)
from tuner.runtime.backends.interface import Backend, DriverError
from tuner.runtime.machine.measurement_cache import keep, recall

# OpenCL's CL_LOCAL, as opposed to CL_GLOBAL.
_OWN_LOCAL_MEMORY = 1
# Of the GPUs that Mesa drives, these keep local memory in ordinary memory.
_WITHOUT_LOCAL_MEMORY = re.compile("Mali|V3D|Vivante", re.IGNORECASE)


def find_devices(backend: Backend, with_features: bool = True) -> dict[Device, Any]:
    """Return each device once, with its handle. A driver that is registered twice shows its devices twice."""
    found: dict[Device, Any] = {}
    for handle in backend.handles():
        found.setdefault(describe(handle, backend if with_features else None), handle)
    return found


def describe(handle: Any, prover: Backend | None) -> Device:
    """Describe a device. What only a context shows is found with a `prover`, unless it is known already."""
    identity = identify(handle)
    reported_driver = handle.driver_version.strip()
    device = Device(
        platform=identity.platform,
        name=identity.model,
        driver=identity.driver,
        reported_name=identity.name if identity.name != identity.model else "",
        reported_driver=reported_driver if reported_driver != identity.driver else "",
        kind=_kind(handle, identity.platform),
        slot=_slot(handle),
        compute_units=handle.max_compute_units,
        vector_width=max(4, handle.native_vector_width_float),
        max_work_group_size=handle.max_work_group_size,
        max_work_item_sizes=tuple(handle.max_work_item_sizes),
        local_memory_bytes=handle.local_mem_size,
        global_memory_bytes=handle.global_mem_size,
        max_buffer_bytes=handle.max_mem_alloc_size,
        vendor_id=handle.vendor_id,
        features=reported_features(handle),
        shares_host_memory=bool(reported(handle, "host_unified_memory")),
        versions=(handle.platform.version, handle.version, handle.opencl_c_version),
        has_own_local_memory=_has_own_local_memory(handle),
        max_image_sizes=(handle.image2d_max_width, handle.image2d_max_height),
        max_3d_image_sizes=(handle.image3d_max_width, handle.image3d_max_height, handle.image3d_max_depth),
        max_image_layers=reported(handle, "image_max_array_size") or 0,
        max_buffer_image_pixels=reported(handle, "image_max_buffer_size") or 0,
        sub_buffer_alignment_bytes=max(1, handle.mem_base_addr_align // 8),  # The driver counts bits.
        has_images_over_sub_buffers=identity.platform != "Portable Computing Language",
    )
    return device if prover is None else _with_proven_features(device, handle, prover)


def _with_proven_features(device: Device, handle: Any, prover: Backend) -> Device:
    """Add the features that a launch has proved, and the image formats."""
    likely = likely_features(handle)
    key = ["features", handle.extensions, bool(handle.image_support), likely, probe_source(), list(FORMATS)]

    if (recalled := recall(device, key)) is not None:
        proven, formats = recalled
    else:
        try:
            prover.open(handle)
            prover.wait()
            codes = prover.image_formats() if handle.image_support else ()
            proven = [name for name in likely if works(prover, name)]
        except DriverError:  # A device that cannot be opened says so when it is chosen.
            return device
        formats = [name for name, code in FORMATS.items() if code in codes]
        if proven == likely:  # A proof that failed may have met a busy device.
            keep(device, key, (proven, formats))

    if vnni.is_likely(handle, prover) and _has_vnni(device, handle):
        proven.append("vnni")
    return dataclasses.replace(device, features=(*device.features, *proven), image_formats=tuple(formats))


def _has_vnni(device: Device, handle: Any) -> bool:
    key = ["vnni", vnni.target_settings(), probe_source()]
    verdict = recall(device, key)
    if verdict is None and (verdict := vnni.works_in_child(handle)) is not None:
        keep(device, key, verdict)
    return bool(verdict)


def _kind(handle: Any, platform: str) -> str:
    if platform == "Oclgrind":
        return "simulator"
    if handle.type & GPU_BIT:
        return "gpu"
    return "cpu" if handle.type & CPU_BIT else "accelerator"


def _has_own_local_memory(handle: Any) -> bool:
    # rusticl says of every device that its local memory is global memory, so there a GPU's name decides.
    if handle.platform.name.strip() == "rusticl" and handle.type & GPU_BIT:
        return not _WITHOUT_LOCAL_MEMORY.search(handle.name)
    return bool(handle.local_mem_type == _OWN_LOCAL_MEMORY)


def _slot(handle: Any) -> str:
    """Return the bus address where there is one: unlike a list position, CUDA_VISIBLE_DEVICES does not move it."""
    siblings = handle.platform.get_devices()
    if "cl_nv_device_attribute_query" in handle.extensions:
        addresses = list(map(_pci_address, siblings))
        if len(set(addresses)) == len(siblings) and None not in addresses[0]:
            return pci_slot(*addresses[siblings.index(handle)])
    return str(siblings.index(handle) if handle in siblings else 0)


def _pci_address(handle: Any) -> tuple[Any, Any, int]:
    """Return an NVIDIA card's domain, bus and device number. The low three bits of its slot are the PCI function."""
    number = (reported(handle, "pci_slot_id_nv") or 0) >> 3
    return reported(handle, "pci_domain_id_nv"), reported(handle, "pci_bus_id_nv"), number

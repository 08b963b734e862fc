"""What is known of a device, and whether a plan fits it."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tuner.core.plan import Buffer, Launch, LocalMemory, Plan, image_format, image_region
from tuner.core.views import regions_by_buffer, views_in
from tuner.support.files import safe_name
from tuner.support.units import format_bytes

# A trial puts this much before and after each buffer, to catch writes outside it.
GUARD_BYTES = 64 << 10
# For rough estimates, moving a byte costs this many FLOPs. It is alike on GPUs and CPUs.
BYTE_FLOPS = 12
DOT_PRODUCTS = ("vnni", "avx2", "dp4a", "dot_arm", "dot_qcom", "dot_khr")
FEATURES = ("cpu", "half", "images", "sub_groups", "non_uniform", "mma", "wgmma", "tensor_maps", *DOT_PRODUCTS)
# A program that uses one of these features is built with its options.
FEATURE_OPTIONS = {"dot_khr": ("-cl-std=CL3.0",), "vnni": ("-DWITH_VNNI",)}
# Mesa's CPU device silently ends a work-item's loops after this many steps between them.
_MESA_LOOP_STEPS = 65535
# Its kernels allow only this many work-items in a group, whatever it says of itself.
MESA_CPU_GROUP = 32


@dataclass(frozen=True)
class Target:
    """Another machine, where `command` starts an agent. It comes from the caller, and is never stored.

    `machine` tells it from other machines, and is empty for this one. `wait_s` is how long a lost link is waited for.
    """

    url: str
    command: tuple[str, ...]
    wait_s: float
    machine: str = ""
    cores: int = 1


@dataclass(frozen=True, kw_only=True)
class Device:
    """A description of an OpenCL device, as a kernel's `default` and a run's results give it.

    Attributes:
        platform: The name of its OpenCL platform.
        name: Its model, as `tuner.lookup.identity_of` works that out.
        driver: The driver's version, with its release where only another query shows that.
        kind: "gpu", "cpu", "accelerator" or "simulator".
        slot: What tells it from identical devices, such as its PCI address.
        compute_units: Its cores or multiprocessors.
        vector_width: Its preferred vector width for floats.
        max_work_group_size: The most work-items in a work-group.
        max_work_item_sizes: The most work-items on each of a work-group's dimensions.
        local_memory_bytes: The local memory that a work-group may use.
        global_memory_bytes: The size of its memory.
        max_buffer_bytes: The size of its largest buffer.
        vendor_id: The PCI or Khronos number of its maker.
        features: The features that it was found to have, such as "half" and "mma".
        shares_host_memory: Whether its memory is the host's.
        versions: The versions of its platform, of itself and of its OpenCL C, as the driver words them.
        has_own_local_memory: False where its local memory is ordinary memory.
        max_image_sizes: The width and height of its largest 2-D image.
        max_3d_image_sizes: The width, height and depth of its largest 3-D image.
        max_image_layers: The most layers in an array of images.
        max_buffer_image_pixels: The most pixels in an image that lies over a buffer.
        sub_buffer_alignment_bytes: What a sub-buffer's offset must be a multiple of.
        has_images_over_sub_buffers: False where an image can lie only over the start of a buffer.
        image_formats: The formats of image that it can read and write, such as "float32x4".
        reported_name: What the driver calls it, where that is not `name`; otherwise empty.
        reported_driver: Likewise for `driver`.
        target: The other machine that it is on, or None.

    Example:
        >>> def default(p, device):
        ...     return {"WG": 256 if device.kind == "gpu" else 1}
    """

    platform: str
    name: str
    driver: str
    kind: str
    slot: str
    compute_units: int
    vector_width: int
    max_work_group_size: int
    max_work_item_sizes: tuple[int, ...]
    local_memory_bytes: int
    global_memory_bytes: int
    max_buffer_bytes: int
    vendor_id: int = 0
    features: tuple[str, ...] = ()
    shares_host_memory: bool = False
    versions: tuple[str, ...] = field(default=(), repr=False)
    has_own_local_memory: bool = True
    max_image_sizes: tuple[int, ...] = (0, 0)
    max_3d_image_sizes: tuple[int, ...] = field(default=(0, 0, 0), repr=False)
    max_image_layers: int = field(default=0, repr=False)
    max_buffer_image_pixels: int = field(default=0, repr=False)
    sub_buffer_alignment_bytes: int = field(default=1, repr=False)
    has_images_over_sub_buffers: bool = field(default=True, repr=False)
    image_formats: tuple[str, ...] = field(default=(), repr=False)
    reported_name: str = field(default="", repr=False)
    reported_driver: str = field(default="", repr=False)
    target: Target | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.name} ({self.platform})"


@dataclass(frozen=True)
class Ceilings:
    """A device's best rates: a copy's bytes read plus written, and float32 operations, in a nanosecond.

    `launch_ns` is the time of a near-empty launch, where that was measured.
    """

    bytes_per_ns: float
    flops_per_ns: float
    launch_ns: float = 0.0

    def floor_ns(self, flops: float, nbytes: float) -> float:
        """Return the least time that so much arithmetic and so many bytes could take."""
        return max(flops / self.flops_per_ns, nbytes / self.bytes_per_ns)


def file_name(platform: str, name: str) -> str:
    """Return a device's name in file names. It leaves the driver out, so that a table outlives an update."""
    return f"{safe_name(platform)}--{safe_name(name)}"


def hardware_name(device: Device) -> str:
    """Return a name that devices share where they cannot be timed at once, as all of a host's CPU runtimes do."""
    name = "cpu" if device.kind == "cpu" else f"{file_name(device.platform, device.name)}-{device.slot}"
    return f"{safe_name(machine)}-{name}" if (machine := machine_of(device)) else name


def pci_slot(domain: int, bus: int, number: int) -> str:
    """Return the slot of a card at a PCI address. Most cards are device number 0 on a bus of their own."""
    return f"pci-{domain}-{bus}-{number}" if number else f"pci-{domain}-{bus}"


def is_phone_like(device: Device) -> bool:
    """Say whether it is a GPU whose local memory is ordinary memory, or a small one that shares the host's."""
    is_small = device.shares_host_memory and device.compute_units <= 16
    return device.kind == "gpu" and (is_small or not device.has_own_local_memory)


def is_mesa_cpu(device: Device) -> bool:
    return device.kind == "cpu" and "rusticl" in device.platform.lower()


def machine_of(device: Device) -> str:
    return device.target.machine if device.target else ""


def device_record(device: Device) -> dict[str, Any]:
    """Return what may be stored of a device."""
    return {name: value for name, value in vars(device).items() if name != "target"}


def misfit(plan: Plan, device: Device) -> str | None:
    """Return the limit that a plan breaks on a device, or None."""
    objections = (_launch_misfit(launch, device) for launch in plan.launches)
    objection = next(filter(None, objections), None)
    return objection or buffers_misfit(plan.buffers, device) or _views_misfit(plan, device)


def buffers_misfit(buffers: Iterable[Buffer], device: Device) -> str | None:
    """Return the limit that some buffers break on a device, with their guard zones; or None."""
    total = 0
    for buffer in buffers:
        if objection := _buffer_misfit(buffer, device):
            return objection
        total += buffer.nbytes + 2 * GUARD_BYTES
    if total > device.global_memory_bytes:
        return f"the buffers take {format_bytes(total)}, and {device} has {format_bytes(device.global_memory_bytes)}"
    return None


def _buffer_misfit(buffer: Buffer, device: Device) -> str | None:
    if min(buffer.shape, default=1) < 1:
        return f"the buffer {buffer.name} of shape {list(buffer.shape)} is empty"
    if buffer.image and (objection := _image_misfit(buffer, device)):
        return objection
    if buffer.nbytes + 2 * GUARD_BYTES > device.max_buffer_bytes:
        size, limit = format_bytes(buffer.nbytes), format_bytes(device.max_buffer_bytes)
        return f"the buffer {buffer.name} of shape {list(buffer.shape)} takes {size}, and {device} allows {limit}"
    return None


def _image_misfit(image: Buffer, device: Device) -> str | None:
    if image_format(image) not in device.image_formats:
        return f"{image.name} is an image of {image_format(image)}, which {device} does not have"

    width, height = device.max_image_sizes
    limits = {
        "1d": (width,),
        "2d": (width, height),
        "3d": device.max_3d_image_sizes,
        "1d_array": (width, device.max_image_layers),
        "2d_array": (width, height, device.max_image_layers),
        "buffer": (device.max_buffer_image_pixels,),
    }[image.image_kind]
    if all(size <= limit for size, limit in zip(image_region(image), limits, strict=True)):
        return None

    if image.image_kind.endswith("array"):
        most = f"{limits[-1]} layers of {' × '.join(map(str, limits[:-1]))}"
    else:
        most = " × ".join(map(str, limits))
    return f"the image {image.name} is past the device's {most} pixels"


def _views_misfit(plan: Plan, device: Device) -> str | None:
    views = views_in(plan)
    if not views:
        return None

    for view in views:
        if view.offset_bytes % device.sub_buffer_alignment_bytes:
            return (
                f"the view {view.seen.name} starts at byte {view.offset_bytes}, and a sub-buffer on {device} must "
                f"start at a multiple of {device.sub_buffer_alignment_bytes}"
            )
        if view.seen.image and view.offset_bytes and not device.has_images_over_sub_buffers:
            return f"the image {view.seen.name} lies over a sub-buffer, which {device} does not allow"
        if view.seen.image and (objection := _image_misfit(view.seen, device)):
            return objection

    # A trial holds each region a second time, between guard zones, unless it is all of its buffer.
    regions = regions_by_buffer(plan)
    copies = [
        Buffer(buffer.name, "scratch", [region.nbytes], "uint8")
        for buffer in plan.buffers
        for region in regions.get(buffer.name, ())
        if region.nbytes < buffer.nbytes
    ]
    return buffers_misfit([*plan.buffers, *copies], device)


def _launch_misfit(launch: Launch, device: Device) -> str | None:
    if missing := [feature for feature in launch.requires if feature not in device.features]:
        return f"it requires the feature {missing[0]}, which {device} lacks"

    local = launch.local_size or (1,) * len(launch.global_size)
    dynamic = [argument.nbytes for argument in launch.args if isinstance(argument, LocalMemory)]
    if min(*launch.global_size, *local, *dynamic) < 1:
        return "a global size, local size or local-memory size is below 1"
    if max(launch.global_size) >= 2**63:
        return "a global size is past what OpenCL can count"
    if launch.global_offset and not all(0 <= offset < 2**63 for offset in launch.global_offset):
        return "a global offset is negative, or past what OpenCL can count"
    if math.prod(local) > device.max_work_group_size:
        return f"the work-group is larger than the device's {device.max_work_group_size} work-items"
    if any(size > limit for size, limit in zip(local, device.max_work_item_sizes, strict=False)):
        return f"the local size is past the device's limits of {list(device.max_work_item_sizes)}"
    if is_mesa_cpu(device) and launch.loop_steps > _MESA_LOOP_STEPS:
        return f"its loops are longer than the {_MESA_LOOP_STEPS:,} steps that this driver runs; use another device"
    # A larger group would be the nearest way to shorten such loops, and would fail only at its launch.
    if is_mesa_cpu(device) and launch.loop_steps and math.prod(local) > MESA_CPU_GROUP:
        return f"the work-group is larger than the {MESA_CPU_GROUP} work-items that this driver's kernels allow"
    is_uneven = any(total % size for total, size in zip(launch.global_size, local, strict=True))
    if is_uneven and not ("non_uniform" in device.features and _allows_uneven_groups(" ".join(launch.options))):
        return "the global size is not a multiple of the local size (see round_up)"
    if launch.local_bytes + sum(dynamic) > device.local_memory_bytes:
        return f"it needs more local memory than the device's {format_bytes(device.local_memory_bytes)}"
    return None


def _allows_uneven_groups(options: str) -> bool:
    """OpenCL has non-uniform work-groups only in a program that is built as version 2 or later."""
    return bool(re.search(r"-cl-std=CL(?:[23]|C\+\+)", options, re.I)) and "-cl-uniform-work-group-size" not in options

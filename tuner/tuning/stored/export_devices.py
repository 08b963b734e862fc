"""The devices that an export chooses configs for. None of them need be present."""

from collections.abc import Iterable, Mapping
from typing import Any

from tuner.core import Device
from tuner.errors import InputError

# For a table that does not state its device's limits. Every device has these, and memory is not judged.
_LEAST_LIMITS: dict[str, Any] = {
    "kind": "gpu",
    "vector_width": 1,
    "max_work_group_size": 64,
    "max_work_item_sizes": (64, 64, 64),
    "local_memory_bytes": 16 << 10,
    "global_memory_bytes": 1 << 62,
    "max_buffer_bytes": 1 << 62,
}


def _portable(**traits: Any) -> Device:
    return Device(platform="", name="any device", driver="", slot="", compute_units=8, **{**_LEAST_LIMITS, **traits})


# The devices whose defaults are the portable configs. They have no features, so those configs need no extension.
# A GPU's configs are slow on a CPU, which therefore has its own. Its vectors are AVX2's.
PORTABLE_CPU = _portable(kind="cpu", vector_width=8, has_own_local_memory=False, shares_host_memory=True)
PORTABLE_GPU = _portable(max_work_group_size=256, max_work_item_sizes=(256, 256, 64))
# The last resort, for a driver whose built kernels allow only small work-groups. Those of Mesa's CPU device allow 32.
SMALLEST_DEVICE = _portable(max_work_group_size=32, max_work_item_sizes=(32, 32, 32))


def device_of_table(about: Mapping[str, Any], features: Iterable[str]) -> Device:
    """Return a table's device, as far as the choice of a config depends on it.

    It has the `features` that are given, unless the table lists its own.
    """
    stated = {
        name: tuple(value) if isinstance(value, list) else value for name, value in about.get("limits", {}).items()
    }
    names: dict[str, Any] = {name: str(about.get(name)) for name in ("platform", "name", "driver")}
    if about.get("model"):
        names |= {"name": str(about["model"]), "reported_name": names["name"]}

    limits = {**_LEAST_LIMITS, "features": tuple(features), **stated}
    try:
        return Device(**names, slot="", compute_units=about.get("compute_units") or 1, **limits)
    except TypeError as error:
        raise InputError(f'the table\'s "limits" are damaged: {error}') from None

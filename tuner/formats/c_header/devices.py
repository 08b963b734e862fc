"""What a header says of a table's device and of an entry's driver. devices.h.jinja compares them with a real one."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tuner.core import Entry
from tuner.lookup import identity_of, without_versions


class DeviceKey(NamedTuple):
    """What tells devices apart. `name` lacks Mesa's versions, and `model` is empty where the name says it all.

    A table may name no model. Where several GPUs share its name, `compute_units` tells them apart; otherwise it is 0.
    """

    platform: str
    name: str
    model: str
    compute_units: int


def device_key(about: Mapping[str, Any]) -> DeviceKey:
    """Return the key of a table's "device"."""
    name = without_versions(str(about.get("name", "")))
    model = str(about.get("model", ""))
    units = about.get("compute_units", 0)
    has_only_units = not model and isinstance(units, int) and _is_shared(name)
    platform = str(about.get("platform", ""))
    return DeviceKey(platform, name, "" if model == name else model, units if has_only_units else 0)


def device_values(about: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the header's structs say of a table's "device"."""
    return {**device_key(about)._asdict(), "name": str(about.get("name", ""))}


def _is_shared(name: str) -> bool:
    """Say whether `identity_of` would add to a name, if the driver gave it something to add."""
    return identity_of(platform="", name=name, driver="", units=1, versions=("", "Adreno 1"), board="").model != name


def full_driver(about: Mapping[str, Any], entry: Entry) -> str:
    """Return the driver that an entry was timed on, with its release: its own, or else its table's."""
    return str(entry.get("driver", about.get("driver") or ""))


def reported_driver(about: Mapping[str, Any], entry: Entry) -> str:
    """Return an entry's CL_DRIVER_VERSION, without the release that `identity_of` adds on Mesa, Mali and Apple."""
    release = r"[^()]+" if about.get("platform") == "Apple" else r"(?:LLVM|DRM|ACO|[rg]\d+p\d+)[^()]*"
    return re.sub(rf" \({release}\)$", "", full_driver(about, entry))

"""Working out which model of device a stored run was of.

An *older* run holds only the name and the driver that its device reported, which several models can share. The rest of
its facts usually settle its model. Where they do not, as for an AMD card without its board's name, the run is *open*,
and the first device that fits those facts and runs in the store *adopts* it. That device's own run lists those that it
adopted, so the choice holds in every store that the two are merged into.
"""

from collections.abc import Mapping
from typing import Any

from tuner.core.device import Device
from tuner.lookup import Identity, identity_of

Facts = Mapping[str, Any]
"""A run's `device` column. An older run's gains `is_older`, and `is_open` while its model is not settled."""


def with_models(runs: Mapping[str, Facts]) -> dict[str, Facts]:
    """Return runs' facts by their uids, each with its model as `name`. The runs come in the order they started."""
    adopters: dict[str, Facts] = {}
    for facts in runs.values():
        for uid in facts.get("adopted", ()):
            adopters.setdefault(uid, facts)

    settled = {}
    for uid, facts in runs.items():
        is_older = "reported_name" not in facts
        settled[uid] = _with_model(facts, adopters.get(uid)) if is_older else facts
    return settled


def is_of(facts: Facts, device: Device) -> bool:
    """Say whether a run was of a device's model, or is one that the device would adopt."""
    if not facts.get("is_open"):
        return (facts["platform"], facts["name"]) == (device.platform, device.name)
    reported = facts["platform"], facts["reported_name"] or facts["name"], facts["compute_units"]
    return reported == (device.platform, device.reported_name or device.name, device.compute_units)


def older_identity(facts: Facts) -> Identity:
    """Return as much of an identity as an older run's facts, or an older table's device, tell."""
    platform, name, driver = (str(facts.get(part)) for part in ("platform", "name", "driver"))
    return identity_of(platform, name, driver, facts.get("compute_units") or 0, facts.get("versions", ()), board="")


def _with_model(facts: Facts, adopter: Facts | None) -> Facts:
    """Return an older run's facts in the form of any other's."""
    identity = older_identity(facts)
    model = adopter["name"] if adopter else identity.model
    lacks_board = identity.platform.startswith("AMD") and facts.get("kind") == "gpu"
    lacks_number = "Adreno" in identity.name and not any(map(str.isdigit, identity.model))
    return {
        **facts,
        "name": model,
        "driver": identity.driver,
        "reported_name": identity.name if identity.name != model else "",
        "reported_driver": facts["driver"] if facts["driver"] != identity.driver else "",
        "is_older": True,
        "is_open": not adopter and (lacks_board or lacks_number),
    }

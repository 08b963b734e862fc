"""The devices command."""

from typing import TYPE_CHECKING

from tuner.cli import options
from tuner.cli.output import say, show_json, show_table
from tuner.support.units import format_bytes

if TYPE_CHECKING:
    from tuner.core import Device


def devices(at: options.At = None, agent: options.Agent = None, as_json: options.Json = False) -> None:
    """List the OpenCL devices. The first is the default."""
    from tuner.core.device import device_record
    from tuner.runtime.devices.selection import usable
    from tuner.tuning.placement import Placement
    from tuner.tuning.preflight.device_choice import find_devices

    found = find_devices(Placement(at=at, agent=agent).remote, say)
    usable(found)  # Raises DeviceError, with advice, where there is none.

    if as_json:
        show_json(
            [{"index": index, **device_record(device), **_location(device)} for index, device in enumerate(found)]
        )
    else:
        headings = "index", "kind", "name", "platform", "driver", "units", "memory", "features", *_location(found[0])
        rows = [_row(index, device) for index, device in enumerate(found)]
        show_table(headings, rows, right=(5, 6))


def _location(device: "Device") -> dict[str, str]:
    """Return the column that only another machine's device has."""
    return {"at": device.target.url} if device.target else {}


def _row(index: int, device: "Device") -> list[object]:
    return [
        index,
        device.kind,
        device.name,
        device.platform,
        device.driver,
        device.compute_units,
        format_bytes(device.global_memory_bytes),
        " ".join(device.features),
        *_location(device).values(),
    ]

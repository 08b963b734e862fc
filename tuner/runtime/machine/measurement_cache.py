"""What is slow to find out about a device, kept for a month between folders, by device and driver."""

import contextlib
import json
import time
from pathlib import Path
from typing import Any

from tuner.core import Device
from tuner.core.identity import digest
from tuner.errors import StorageError
from tuner.support.files import write_atomically
from tuner.support.host import cache_folder
from tuner.version import __version__

KEPT_S = 30 * 24 * 3600


def recall(device: Device, fact: Any) -> Any:
    """Return a fact that was kept, or None. `fact` is JSON data that names it, and all else that it depends on."""
    with contextlib.suppress(OSError, ValueError, TypeError, RuntimeError):
        path = _path(device, fact)
        if time.time() < path.stat().st_mtime + KEPT_S:
            value, checksum = json.loads(path.read_bytes())
            return value if checksum == digest(value) else None
    return None


def keep(device: Device, fact: Any, value: Any) -> None:
    """Store the value of a fact, as JSON, with a checksum against a damaged file."""
    with contextlib.suppress(OSError, StorageError, RuntimeError):  # What is not kept is measured again.
        write_atomically(_path(device, fact), json.dumps([value, digest(value)]), durable=False)


def _path(device: Device, fact: Any) -> Path:
    names = device.platform, device.name, device.driver, device.versions, device.compute_units, device.vector_width
    return cache_folder() / "devices" / f"{digest([__version__, names, fact])}.json"

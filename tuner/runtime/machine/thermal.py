"""Choosing a machine's temperature among its thermal zones, and waiting for it to fall."""

import contextlib
import math
import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tuner.errors import DeviceError

ALL_ZONES = range(128)
# A phone also lists its battery's charge, voltage and current as zones, so the processors' are sought by name.
_GPU, _CPU = "gpu|g3d|mali", "cpu|core|pkg|big|little|soc.therm|package"
# Zones that hold a setting and measure nothing, as Qualcomm's cpu-hw-trip-0, lmh-dcvs-00 and pm8550-bcl-lvl0 do.
_LIMIT = re.compile("trip|limit|thresh|crit|shutdown|tjmax|lmh|bcl|lvl", re.IGNORECASE)
# Limits are set to multiples of this.
_LIMIT_STEP_C = 5
_POLL_S = 1.0
# Cooling has stopped where the temperature has not fallen by so much in so long.
_PROGRESS_C, _PATIENCE_S = 0.5, 300.0


class Zone(NamedTuple):
    """One reading of a Linux thermal zone."""

    number: int
    reading: float
    type: str

    @property
    def celsius(self) -> float:
        """The reading in degrees. Most zones count thousandths, and some count tenths or whole ones."""
        if abs(self.reading) > 2000:
            return self.reading / 1000
        return self.reading / (10 if abs(self.reading) > 200 else 1)


def parse_zones(text: str) -> list[Zone]:
    """Read lines of a zone's number, reading and type."""
    found = re.findall(r"^(\d{1,3}) (-?\d{1,9}) (\S+)", text, re.MULTILINE | re.ASCII)
    return [Zone(int(number), int(reading), kind) for number, reading, kind in found]


def read_zones(numbers: Sequence[int]) -> list[Zone]:
    """Read this machine's zones, as the agent reads a target's."""
    lines = []
    for number in numbers:
        folder = Path(os.environ.get("TUNER_THERMAL_FOLDER", "/sys/class/thermal"), f"thermal_zone{number}")
        with contextlib.suppress(OSError, ValueError):
            kind = (folder / "type").read_text().strip() if (folder / "type").exists() else "-"
            lines.append(f"{number} {(folder / 'temp').read_text().strip()} {kind}")
    return parse_zones("\n".join(lines))


def zones_to_watch(zones: Sequence[Zone], kind: str) -> list[int]:
    """Return the zones of a kind of device; or else those of any processor; or else all that read plausibly."""
    plausible = [zone for zone in zones if 5 < zone.celsius < 150 and not _LIMIT.search(zone.type)]
    for pattern in (_GPU if kind == "gpu" else _CPU, f"{_GPU}|{_CPU}", ""):
        if named := [zone.number for zone in plausible if re.search(pattern, zone.type, re.IGNORECASE)]:
            return named
    return []


class Thermometer:
    """A reader of the hottest of some zones, without the limits whose names do not give them away.

    Such a zone reads a round number, and has never changed while another zone has.
    """

    def __init__(self) -> None:
        self._first: dict[int, float] = {}
        self._changed: set[int] = set()

    def celsius(self, zones: Sequence[Zone]) -> float | None:
        for zone in zones:
            if self._first.setdefault(zone.number, zone.reading) != zone.reading:
                self._changed.add(zone.number)

        if any(zone.number in self._changed for zone in zones):
            zones = [zone for zone in zones if zone.number in self._changed or zone.celsius % _LIMIT_STEP_C]
        return max((zone.celsius for zone in zones), default=None)


def wait_until_cool(
    read: Callable[[], float | None],
    limit: float,
    name: str,
    sleep: Callable[[float], None] = time.sleep,
) -> None:
    """Return once the temperature is within the limit. Raises DeviceError where it has stopped falling above that."""
    lowest = math.inf
    waited_s = 0.0
    while (celsius := read()) is not None and celsius > limit:
        if celsius <= lowest - _PROGRESS_C:
            lowest = celsius
            waited_s = 0.0
        else:
            waited_s += _POLL_S

        if waited_s > _PATIENCE_S:
            raise DeviceError(
                f"{name} has stayed near {celsius:.0f} °C for {_PATIENCE_S / 60:.0f} minutes; raise --max-temperature "
                f"from {limit:g}, or cool it. The same command resumes"
            )
        sleep(_POLL_S)

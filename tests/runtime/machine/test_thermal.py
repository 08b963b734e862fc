import itertools

import pytest

from tuner.errors import DeviceError
from tuner.runtime.machine.thermal import (
    ALL_ZONES,
    Thermometer,
    parse_zones,
    read_zones,
    wait_until_cool,
    zones_to_watch,
)

PHONE = "0 87 soc\n1 4100 vbat\n2 41200 cpu-1-0-usr\n3 455 gpuss-0\n4 -273000 gpu-off\n5 31 battery\nnonsense\n"


def test_a_devices_own_zones_are_preferred_in_any_unit():
    zones = parse_zones(PHONE)
    assert [zones[number].celsius for number in (2, 3, 5)] == [41.2, 45.5, 31]
    assert (zones_to_watch(zones, "gpu"), zones_to_watch(zones, "cpu")) == ([3], [2])
    assert zones_to_watch(zones[:3], "gpu") == [2]
    assert zones_to_watch(parse_zones("0 48000 acpitz\n1 0 other"), "gpu") == [0]


def write_zones(folder, readings):
    for number, (kind, reading) in enumerate(readings.items()):
        (zone := folder / f"thermal_zone{number}").mkdir(exist_ok=True)
        (zone / "type").write_text(f"{kind}\n")
        (zone / "temp").write_text(f"{reading}\n")


@pytest.mark.parametrize("limit", ["cpu-hw-trip-0", "gpu-limit", "lmh-dcvs-00", "pm8550-bcl-lvl0", "gpu_crit"])
@pytest.mark.parametrize("sensor", ["cpu-0-0", "skin"])
def test_a_zone_that_is_named_as_a_limit_is_not_watched(tmp_path, monkeypatch, limit, sensor):
    monkeypatch.setenv("TUNER_THERMAL_FOLDER", str(tmp_path))
    write_zones(tmp_path, {limit: 95000, sensor: 41200})
    assert [zones_to_watch(read_zones(ALL_ZONES), kind) for kind in ("gpu", "cpu")] == [[1], [1]]


def test_a_round_reading_that_never_changes_is_not_the_temperature(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_THERMAL_FOLDER", str(tmp_path))
    thermometer = Thermometer()

    def celsius(*readings):
        write_zones(tmp_path, dict(zip(("gpu0", "gpu1", "gpu2"), readings, strict=True)))
        return thermometer.celsius(read_zones(range(3)))

    celsius(95000, 41200, 43300)
    assert celsius(95000, 41600, 43300) == 43.3
    assert celsius(95000, 41200, 43300) == 43.3
    # A sensor that merely began at a round number counts from its first change.
    assert [celsius(reading, 41200, 43300) for reading in (96000, 95000)] == [96, 95]


def test_waiting_goes_on_while_it_cools_and_ends_where_it_does_not():
    falling, waits = (60 - step / 100 for step in itertools.count()), []
    wait_until_cool(lambda: next(falling), 45, "GPU", waits.append)
    assert len(waits) == 1500
    with pytest.raises(DeviceError, match="stayed near 50 °C for 5 minutes; raise --max-temperature from 45"):
        wait_until_cool(lambda: 50, 45, "GPU", waits.append)

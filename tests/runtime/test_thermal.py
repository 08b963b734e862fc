import itertools

import pytest

from tuner.errors import DeviceError
from tuner.runtime.thermal import parse_zones, wait_until_cool, zones_to_watch

PHONE = "0 87 soc\n1 4100 vbat\n2 41200 cpu-1-0-usr\n3 455 gpuss-0\n4 -273000 gpu-off\n5 31 battery\nnonsense\n"


def test_a_devices_own_zones_are_preferred_in_any_unit():
    zones = parse_zones(PHONE)
    assert [zones[number].celsius for number in (2, 3, 5)] == [41.2, 45.5, 31]
    assert (zones_to_watch(zones, "gpu"), zones_to_watch(zones, "cpu")) == ([3], [2])
    assert zones_to_watch(zones[:3], "gpu") == [2]
    assert zones_to_watch(parse_zones("0 48000 acpitz\n1 0 other"), "gpu") == [0]


def test_waiting_goes_on_while_it_cools_and_ends_where_it_does_not():
    falling, waits = (60 - step / 100 for step in itertools.count()), []
    wait_until_cool(lambda: next(falling), 45, "GPU", waits.append)
    assert len(waits) == 1500
    with pytest.raises(DeviceError, match="stayed near 50 °C for 5 minutes; raise --max-temperature from 45"):
        wait_until_cool(lambda: 50, 45, "GPU", waits.append)

"""Which device is tuned on where none is named."""

import dataclasses

import pytest

import tuner
from tests.helpers import COL2IM
from tuner.fleet import run
from tuner.tuning.preflight import device_choice


def test_the_default_device_gives_way_to_one_that_works(tmp_path, monkeypatch):
    working = device_choice.list_devices()[0]
    broken = dataclasses.replace(working, name="Listed but broken")
    monkeypatch.setattr(run, "devices_of", lambda *_: [broken, working])
    with pytest.warns(UserWarning, match="Listed but broken .* does not work"):
        assert tuner.tune([COL2IM], dir=tmp_path, trials=1)[0].device == str(working)
    with pytest.raises(tuner.DeviceError, match="install"):
        tuner.tune([COL2IM], device="broken", dir=tmp_path, trials=1)

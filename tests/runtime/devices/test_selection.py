import dataclasses

import pytest

from tests.helpers import PAPER_GPU
from tuner.core.device import file_name
from tuner.errors import DeviceError
from tuner.runtime.devices.selection import by_preference, list_devices, select

pytestmark = pytest.mark.unshared

GPU = dataclasses.replace(PAPER_GPU, name="RTX 4090")
INTEL = dataclasses.replace(PAPER_GPU, kind="cpu", platform="Intel(R) OpenCL", name="Xeon, 2 cores")
POCL = dataclasses.replace(INTEL, platform="Portable Computing Language", name="pthread")
DEVICES = [GPU, INTEL, POCL]


def test_a_gpu_is_preferred():
    assert by_preference([POCL, INTEL, GPU]) == DEVICES


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        (1, [INTEL]),
        ("GPU", [GPU]),
        ("cpu", [INTEL]),
        ("all", DEVICES),
        ("2, 0,2", [POCL, GPU]),
        ("pocl", [POCL]),
        ("4090", [GPU]),
        ("xeon, 2", [INTEL]),
    ],
)
def test_selection(wanted, chosen):
    assert select(DEVICES, wanted) == chosen


@pytest.mark.parametrize("wanted", ["9", "mali", "accelerator"])
def test_a_device_that_is_not_there_lists_those_that_are(wanted):
    with pytest.raises(DeviceError, match="0: RTX 4090"):
        select(DEVICES, wanted)


def test_a_driver_registered_twice_is_listed_once_and_twins_twice(pocl):
    found = list_devices({"OCL_ICD_FILENAMES": "libpocl.so.2", "POCL_DEVICES": "pthread pthread"})
    assert sorted(device.slot for device in found if device.platform == pocl.platform) == ["0", "1"]


def test_file_names_are_safe_and_have_no_driver():
    assert file_name(INTEL.platform, "../../A b") == "intel-opencl--a-b"

"""Telling devices apart by what their drivers report."""

import struct
import sys
import types

import pytest

from tests.fake_devices import FakeDevice, FakePlatform, adreno, amd, apple, mali, radeon, rusticl
from tuner.core.device import hardware_name, is_phone_like
from tuner.core.identity import stage_conditions, timing_conditions
from tuner.kernels.product.blocked import suits
from tuner.lookup import identify
from tuner.runtime.agent.backend import AgentBackend
from tuner.runtime.agent.wire import Command
from tuner.runtime.backends.description import find_devices
from tuner.runtime.machine.energy import find_counter

MODELS = [
    (adreno(740), "QUALCOMM Adreno(TM) 740", "3.0"),
    (amd("Radeon RX 7900 XTX"), "gfx1100 (Radeon RX 7900 XTX, 48 units)", "3581.0 (HSA1.1,LC)"),
    (amd("", 42), "gfx1100 (42 units)", "3581.0 (HSA1.1,LC)"),
    (mali("r38p1-01eac0"), "Mali-G710 r0p0 (7 units)", "3.0 (r38p1-01eac0)"),
    (mali("g13p0-01eac0"), "Mali-G710 r0p0 (7 units)", "3.0 (g13p0-01eac0)"),
    (apple("Jun 23 2023 20:24:12"), "Apple M2 (10 units)", "1.2 1.0 (Jun 23 2023 20:24:12)"),
    (radeon("6.1.0-9-amd64"), "AMD Radeon RX 6800 (navi21)", "22.3.6 (LLVM 15.0.6, DRM 3.49, 6.1.0-9-amd64)"),
    (rusticl("Radeon (radeonsi, ACO, DRM 3.61, 6.12.1)"), "Radeon (radeonsi)", "22.3.6 (ACO, DRM 3.61, 6.12.1)"),
    (rusticl("llvmpipe (LLVM 15.0.6, 256 bits)"), "llvmpipe (256 bits)", "22.3.6 (LLVM 15.0.6)"),
]


@pytest.mark.parametrize(("handle", "model", "driver"), MODELS)
def test_a_device_has_its_model_and_release_while_trial_keys_keep_what_it_reports(handle, model, driver):
    device = handle.described
    assert (device.name, device.driver) == (model, driver)
    assert identify(device) == identify(handle)
    assert timing_conditions(device, "warm")[:3] == [handle.platform.name, handle.name, handle.driver_version]


def test_an_ordinary_device_is_as_it_reports(device):
    for each in device, FakeDevice("NVIDIA CUDA", "NVIDIA H200").described:
        assert (each.reported_name, each.reported_driver) == ("", "")
        assert stage_conditions(each, "warm") == timing_conditions(each, "warm")


@pytest.mark.parametrize("pair", [(adreno(640), adreno(740)), (amd("A"), amd("B")), (mali("r38p1"), mali("r44p0"))])
def test_models_and_releases_share_no_stage_times(pair):
    assert stage_conditions(pair[0].described, "warm") != stage_conditions(pair[1].described, "warm")


def test_a_driver_may_refuse_the_boards_name():
    handle = amd("")
    del handle.board_name_amd
    assert handle.described.name == "gfx1100 (48 units)"


@pytest.mark.parametrize(
    ("name", "is_desktop"),
    [
        *[(name, True) for name in (radeon("6.1.0").name, "Mesa Intel(R) Arc(tm) A770 Graphics (DG2)", "NV167")],
        *[(name, False) for name in ("Mali-G610 (Panfrost)", "V3D 7.1.7", "Vivante GC7000 rev 6214")],
    ],
)
def test_on_rusticl_a_desktop_gpu_has_local_memory_and_is_no_phone(name, is_desktop):
    device = rusticl(name).described
    assert device.has_own_local_memory == suits({"STAGED": 1}, device) == is_desktop
    assert is_phone_like(device) != is_desktop


def test_on_rusticl_a_cpu_has_no_local_memory():
    assert not rusticl("llvmpipe (LLVM 15.0.6, 256 bits)", type=2).described.has_own_local_memory


def nvidia_cards(*addresses):
    platform = FakePlatform("NVIDIA CUDA")
    for bus, number in addresses:
        place = {"pci_domain_id_nv": 0, "pci_bus_id_nv": bus, "pci_slot_id_nv": number << 3}
        FakeDevice(platform, "NVIDIA H200", extensions="cl_nv_device_attribute_query", **place)
    return [each.described for each in platform.devices]


def test_two_cards_on_one_bus_have_their_own_locks_even_where_each_is_seen_alone():
    alone = [*nvidia_cards((6, 16)), *nvidia_cards((6, 17))]
    assert [each.slot for each in alone] == ["pci-0-6-16", "pci-0-6-17"]
    assert len(set(map(hardware_name, alone))) == 2
    assert nvidia_cards((6, 16), (6, 17)) == alone


def test_two_cards_on_one_bus_have_their_own_energy_counters(monkeypatch):
    addresses = [(6, 16), (6, 17), (7, 0)]
    nvml = types.SimpleNamespace(
        NVMLError=OSError,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 3,
        nvmlDeviceGetHandleByIndex=addresses.__getitem__,
        nvmlDeviceGetPciInfo=lambda handle: types.SimpleNamespace(domain=0, bus=handle[0], device=handle[1]),
        nvmlDeviceGetTotalEnergyConsumption=lambda handle: 1000 * addresses.index(handle),
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    assert [find_counter(card)() for card in nvidia_cards(*addresses)] == [0, 1, 2]


class AnsweringLink:
    """An agent with one device, which gives these answers by OpenCL's numbers, and 4 to every other query."""

    def __init__(self, answers):
        self._answers = answers

    def ask(self, command, words, data, decode, is_optional=False):
        if command == Command.DEVICES:
            return lambda: decode(b"\0")
        answer = self._answers.get(words[2], 4)
        return lambda: decode(struct.pack("<I", answer) if isinstance(answer, int) else answer)


def test_an_agent_is_asked_for_the_boards_name_and_the_pci_slot():
    def described(answers):
        (device,) = find_devices(AgentBackend(AnsweringLink({0x1005: bytes(12), **answers})), with_features=False)
        return device

    card = described({0x102B: b"gfx1100", 0x1030: b"cl_amd_device_attribute_query", 0x4038: b"Radeon PRO W7900\0"})
    assert card.name == "gfx1100 (Radeon PRO W7900, 4 units)"
    card = described({0x1030: b"cl_nv_device_attribute_query", 0x400A: 0, 0x4008: 6, 0x4009: 17 << 3})
    assert card.slot == "pci-0-6-17"

"""Kernel Tuner's numbering of platforms and devices."""

from tuner.core import Device
from tuner.errors import DeviceError
from tuner.runtime.devices.selection import by_preference, list_devices
from tuner.runtime.machine.drivers import is_embedded


def choose_device(platform: int, device: int) -> tuple[int, Device]:
    """Find a device by its place in the loader's order. Return its index in our order, and the device.

    Kernel Tuner would not see the runtime of the `cpu` extra, so that platform comes last.
    """
    listed = list_devices(in_order=True)
    names = list(dict.fromkeys(each.platform for each in sorted(listed, key=is_embedded)))
    try:
        on_platform = [each for each in listed if each.platform == names[platform]]
        chosen = on_platform[device]
    except (IndexError, TypeError):
        message = f"there is no device {device!r} on platform {platform!r}; the platforms are {names}"
        raise DeviceError(message) from None
    return by_preference(listed).index(chosen), chosen

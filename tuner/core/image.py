"""Images and their samplers, with OpenCL's numbers for them."""

from dataclasses import dataclass
from typing import NamedTuple

from tuner.errors import InputError, unknown


class ImageKind(NamedTuple):
    """A kind of image: its cl_mem_object_type, its type in OpenCL C, and its array's axes before the channels."""

    code: int
    type_name: str
    axes: tuple[str, ...]


class ChannelOrder(NamedTuple):
    """A cl_channel_order, and the count of channels that it stores."""

    code: int
    channels: int


KINDS = {
    "1d": ImageKind(0x10F4, "image1d_t", ("W",)),
    "2d": ImageKind(0x10F1, "image2d_t", ("H", "W")),
    "3d": ImageKind(0x10F2, "image3d_t", ("D", "H", "W")),
    "1d_array": ImageKind(0x10F5, "image1d_array_t", ("layers", "W")),
    "2d_array": ImageKind(0x10F3, "image2d_array_t", ("layers", "H", "W")),
    "buffer": ImageKind(0x10F6, "image1d_buffer_t", ("W",)),
}
CHANNEL_ORDERS = {
    "R": ChannelOrder(0x10B0, 1),
    "A": ChannelOrder(0x10B1, 1),
    "INTENSITY": ChannelOrder(0x10B8, 1),
    "LUMINANCE": ChannelOrder(0x10B9, 1),
    "RG": ChannelOrder(0x10B2, 2),
    "RA": ChannelOrder(0x10B3, 2),
    "RGBA": ChannelOrder(0x10B5, 4),
    "BGRA": ChannelOrder(0x10B6, 4),
    "ARGB": ChannelOrder(0x10B7, 4),
    "ABGR": ChannelOrder(0x10C3, 4),
}
USUAL_ORDERS = ("R", "RG", "RGBA")
CHANNEL_TYPES = {
    **{"int8": 0x10D7, "int16": 0x10D8, "int32": 0x10D9, "uint8": 0x10DA, "uint16": 0x10DB, "uint32": 0x10DC},
    **{"snorm8": 0x10D0, "snorm16": 0x10D1, "unorm8": 0x10D2, "unorm16": 0x10D3, "float16": 0x10DD, "float32": 0x10DE},
}
NORMALIZED = {"int8": "snorm8", "int16": "snorm16", "uint8": "unorm8", "uint16": "unorm16"}
_ADDRESSING = {"none": 0x1130, "clamp_to_edge": 0x1131, "clamp": 0x1132, "repeat": 0x1133, "mirrored_repeat": 0x1134}
_FILTERS = {"nearest": 0x1140, "linear": 0x1141}


def format_name(channel_type: str, channels: int, order: str = "") -> str:
    """Return a format's name, such as "float32x4", or "unorm8x4 BGRA" where its order is not the usual one."""
    name = f"{channel_type}x{channels}"
    return f"{name} {order}" if order and order not in USUAL_ORDERS else name


# The channel order and type of each format, by its name.
FORMATS = {
    format_name(type_name, order.channels, order_name): (order.code, type_code)
    for type_name, type_code in CHANNEL_TYPES.items()
    for order_name, order in CHANNEL_ORDERS.items()
}


@dataclass(frozen=True)
class ImageSampler:
    """A `sampler_t` argument.

    Args:
        normalized: Whether coordinates run from 0 to 1, instead of counting pixels.
        address: What a read outside the image gives: "none", "clamp_to_edge", "clamp", "repeat" or "mirrored_repeat".
        filter: "nearest" or "linear".

    Example:
        >>> tuner.ImageSampler(address="clamp_to_edge", filter="linear")
    """

    normalized: bool = False
    address: str = "clamp"
    filter: str = "nearest"

    def __post_init__(self) -> None:
        object.__setattr__(self, "normalized", bool(self.normalized))
        for what, known in (("address", _ADDRESSING), ("filter", _FILTERS)):
            word = str(getattr(self, what)).strip().lower()
            object.__setattr__(self, what, word)
            if word not in known:
                raise InputError(f"ImageSampler: {unknown(what, word, known)}")
        if self.address.endswith("repeat") and not self.normalized:
            raise InputError(f"ImageSampler: OpenCL has the address {self.address!r} only with normalized=True")


def sampler_codes(sampler: ImageSampler) -> tuple[int, int, int]:
    """Return what clCreateSampler takes."""
    return sampler.normalized, _ADDRESSING[sampler.address], _FILTERS[sampler.filter]


def sampler_of_codes(normalized: int, address_code: int, filter_code: int) -> ImageSampler:
    """Return the sampler that clGetSamplerInfo describes, undoing `sampler_codes`."""
    address = next((word for word, code in _ADDRESSING.items() if code == address_code), hex(address_code))
    filter_word = next((word for word, code in _FILTERS.items() if code == filter_code), hex(filter_code))
    return ImageSampler(bool(normalized), address, filter_word)

"""Two-dimensional images and their samplers, with OpenCL's numbers for them."""

from dataclasses import dataclass

from tuner.errors import InputError, unknown

_ORDERS = {1: 0x10B0, 2: 0x10B2, 4: 0x10B5}
_TYPES = {
    **{"int8": 0x10D7, "int16": 0x10D8, "int32": 0x10D9, "uint8": 0x10DA, "uint16": 0x10DB, "uint32": 0x10DC},
    **{"snorm8": 0x10D0, "snorm16": 0x10D1, "unorm8": 0x10D2, "unorm16": 0x10D3, "float16": 0x10DD, "float32": 0x10DE},
}
NORMALIZED = {"int8": "snorm8", "int16": "snorm16", "uint8": "unorm8", "uint16": "unorm16"}
# The channel order and type of each format, by a name such as "float32x4".
FORMATS = {f"{name}x{count}": (order, code) for name, code in _TYPES.items() for count, order in _ORDERS.items()}
_ADDRESSING = {"none": 0x1130, "clamp_to_edge": 0x1131, "clamp": 0x1132, "repeat": 0x1133, "mirrored_repeat": 0x1134}
_FILTERS = {"nearest": 0x1140, "linear": 0x1141}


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

"""The geometry of a convolution as its kernels see it. Each part renders its own macros."""

from dataclasses import dataclass

from tuner.core import ceil_div

Macros = dict[str, int | str]


@dataclass(frozen=True, kw_only=True)
class Taps:
    """Which input pixels and filter taps meet in an output, for taps.cl. The default is a 1×1 filter.

    Each pair is (down, across). `step` leads from one tap of a phase to its next, and `pad` is (top, left).
    """

    filter: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    step: tuple[int, int] = (1, 1)
    pad: tuple[int, int] = (0, 0)
    is_transposed: bool = False

    @property
    def per_phase(self) -> int:
        """The most taps that meet in one output."""
        return ceil_div(self.filter[0], self.step[0]) * ceil_div(self.filter[1], self.step[1])

    @property
    def macros(self) -> Macros:
        macros: Macros = {"TRANSPOSED": self.is_transposed, "PAD_TOP": self.pad[0], "PAD_LEFT": self.pad[1]}
        pairs = {"FILTER": self.filter, "STRIDE": self.stride, "DILATION": self.dilation, "TAP_STEP": self.step}
        for name, (down, across) in pairs.items():
            macros[f"{name}_H"] = down
            macros[f"{name}_W"] = across
        return macros


@dataclass(frozen=True, kw_only=True)
class Images:
    """The sizes of a convolution's input and output. `channels` are the input's, and each pair is (height, width)."""

    batch: int
    input: tuple[int, int]
    output: tuple[int, int]
    channels: int
    groups: int = 1
    is_nchw: bool = False

    @property
    def macros(self) -> Macros:
        return {
            "BATCH": self.batch,
            "HEIGHT": self.input[0],
            "WIDTH": self.input[1],
            "CHANNELS": self.channels,
            "GROUPS": self.groups,
            "OUT_H": self.output[0],
            "OUT_W": self.output[1],
            "NCHW": self.is_nchw,
        }


@dataclass(frozen=True, kw_only=True)
class WeightSteps:
    """The steps in a tensor of weights, in elements, from one group, output channel, tap and input channel onward."""

    group: int
    out_channel: int
    tap: int
    in_channel: int

    @property
    def macros(self) -> Macros:
        return {"W_GROUP": self.group, "W_OUT": self.out_channel, "W_TAP": self.tap, "W_DEPTH": self.in_channel}

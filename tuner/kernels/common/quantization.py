"""The mathematics that 8-bit layers share, as ONNX's QLinear operators have it. quantized.cl is its kernel."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.core import ELEMENT_TYPES, Array, Arrays, Buffer, Tolerance
from tuner.core.fields import Activation, Bias, ByteType, OutputType
from tuner.kernels.common.activation import activate, activation_code, bending_range

# The share of a layer's outputs that may be off by one, since a float32 product can fall on the other side of a tie.
_OFF_BY_ONE = 1 / 500
# That of bytes which are drawn uniformly.
_BYTE_VARIANCE = (256**2 - 1) / 12
# A trial's zero points are up to this far from the middle of their range. Further out, a sum's mean hides its terms.
_INPUT_OFFSET, _WEIGHT_OFFSET = 20, 4
# The largest product of an input and a weight, each less its zero point.
_LARGEST_PRODUCT = 255 * 255
# A layer that sums in int32 alone has room for a bias of this size, whatever its data.
SAFE_BIAS = 2**30


@dataclass(frozen=True, kw_only=True)
class Quantization:
    """The types and the epilogue's fields in qconv2d and qgemm."""

    dtype: ByteType = "int8"
    weight_dtype: ByteType = "int8"
    out_dtype: OutputType = None
    bias: Bias = False
    activation: Activation = "none"

    @property
    def names(self) -> tuple[str, str]:
        """The names of the input and of the weights."""
        raise NotImplementedError

    @property
    def sum_length(self) -> int:
        """The most products that an output sums."""
        raise NotImplementedError

    @property
    def has_float_bias(self) -> bool:
        """Whether a float32 for each channel is added to the scaled sums, before the activation."""
        return False

    @property
    def has_wide_sums(self) -> bool:
        return needs_wide_sums(self.sum_length, self.bias)

    def input_bounds(self) -> dict[str, int]:
        """Return the largest bias with which no sum can pass int32, where the kernels have nothing wider."""
        if not self.bias or self.has_wide_sums:
            return {}
        return {"bias": 2**31 - 1 - self.sum_length * _LARGEST_PRODUCT}

    def check_output(self) -> None:
        """Fill in the default `out_dtype`, and raise ValueError for one that the layer cannot give."""
        object.__setattr__(self, "out_dtype", self.out_dtype or self.dtype)
        if self.out_dtype not in (self.dtype, "float32"):
            raise ValueError(f"out_dtype: must be the input's {self.dtype}, or float32, not {self.out_dtype}")

    @property
    def is_real(self) -> bool:
        """Whether the output is float32, and so has no scale or zero point."""
        return self.out_dtype == "float32"

    @property
    def epilogue_args(self) -> list[str]:
        """The buffers of quantized.cl's EPILOGUE_PARAMETERS."""
        quantized = self.names if self.is_real else (*self.names, "y")
        args = ["weight_sums"]
        for tensor in quantized:
            args += [f"{tensor}_scale", f"{tensor}_zero"]
        biases = {"bias": self.bias, "float_bias": self.has_float_bias}
        return [*args, *(name for name, is_used in biases.items() if is_used)]

    @property
    def epilogue_macros(self) -> dict[str, Any]:
        """The macros of epilogue.cl and quantized.cl."""
        dtypes = {"X_TYPE": self.dtype, "W_TYPE": self.weight_dtype, "Y_TYPE": str(self.out_dtype)}
        activation = {} if self.activation == "none" else {"ACTIVATION": activation_code(self.activation)}
        types = {name: ELEMENT_TYPES[dtype] for name, dtype in dtypes.items()}
        return {"QUANTIZED": True, "BIAS": self.bias, "FLOAT_BIAS": self.has_float_bias, **types, **activation}

    def tensors(self, x: tuple[int, ...], w: tuple[int, ...], channels: int, y: Buffer) -> list[Buffer]:
        """Return the layer's buffers, from the shapes of its input and weights."""
        x_name, w_name = self.names
        buffers = [
            Buffer(x_name, "input", x, self.dtype),
            Buffer(w_name, "input", w, self.weight_dtype),
            *_scale_and_zero(x_name, 1, self.dtype),
            *_scale_and_zero(w_name, channels, self.weight_dtype),
        ]
        if not self.is_real:
            buffers += _scale_and_zero("y", 1, y.dtype)
        if self.bias:
            buffers.append(Buffer("bias", "input", (channels,), "int32"))
        if self.has_float_bias:
            buffers.append(Buffer("float_bias", "input", (channels,)))
        return [*buffers, y]

    def centred(self, inputs: Arrays, weight_axis: int) -> tuple[Array, Array]:
        """Return the input and the weights less their zero points. Their sums of products are exact in float64."""
        x, w = (inputs[name].astype(np.int16) for name in self.names)
        x_zero, w_zero = (inputs[f"{name}_zero"] for name in self.names)
        return x - x_zero, w - _along(w_zero, weight_axis, w.ndim)

    def finish(self, sums: Array, inputs: Arrays) -> Array:
        """Return the output from exact sums, whose channels are last."""
        whole = sums.astype(np.int64) + (inputs["bias"] if self.bias else 0)
        x_scale, w_scale = (inputs[f"{name}_scale"].astype(np.float64) for name in self.names)
        scaled = whole * (x_scale * w_scale)
        real = activate(self.activation, scaled + inputs["float_bias"] if self.has_float_bias else scaled)
        if self.is_real:
            return real
        limits = np.iinfo(self.dtype)
        return np.asarray(np.clip(np.rint(real / inputs["y_scale"]) + inputs["y_zero"], limits.min, limits.max))

    def drawn_inputs(self, channels: int, terms: float, rng: np.random.Generator) -> Arrays:
        """Draw zero points and scales under which sums fall where the activation bends, and outputs fill their range.

        `terms` is how many products an output sums.
        """
        x, w = self.names
        size, _ = bending_range(self.activation)

        # The zero points lie off the middle, so that a kernel which ignores them is wrong.
        x_offset = rng.choice([-1, 1]) * rng.integers(_INPUT_OFFSET // 2, _INPUT_OFFSET)
        w_offsets = rng.choice([-1, 1], channels) * rng.integers(1, _WEIGHT_OFFSET + 1, channels)
        # The size of an integer sum: its random part, and the mean that those offsets give it.
        spread = math.hypot(_BYTE_VARIANCE * math.sqrt(terms), terms * x_offset * _WEIGHT_OFFSET / 1.5)
        x_scale = rng.uniform(0.01, 0.04, 1)

        # The outputs take about 245 of the 256 levels. A window that holds only padding sums to zero, so that value can
        # be common too.
        outputs = activate(self.activation, size * np.append(rng.standard_normal(4096), np.zeros(64)))
        low, high = np.percentile(outputs, [0.5, 99.5])
        low, high = min(low, 0), max(high, 0)
        y_scale = min((high - low or 1) / np.linspace(243, 247, 11), key=lambda scale: _count_ties(outputs / scale))

        drawn = {
            f"{x}_scale": x_scale,
            f"{x}_zero": _middle(self.dtype) + x_offset,
            f"{w}_scale": size / spread / x_scale * rng.uniform(0.7, 1.3, channels),
            f"{w}_zero": _middle(self.weight_dtype) + w_offsets,
            "y_scale": np.array([y_scale]),
            "y_zero": _middle(self.dtype) - 123 + round(-low / y_scale),
            "bias": rng.uniform(-1, 1, channels) * min(spread / 3, SAFE_BIAS),
        }
        if self.has_float_bias:
            drawn["float_bias"] = rng.uniform(-1, 1, channels) * size / 3
        return {name: values for name, values in drawn.items() if name in self.epilogue_args}

    def output_tolerance(self) -> Tolerance:
        if not self.is_real:
            return Tolerance(off_by_one=_OFF_BY_ONE)
        _, result_size = bending_range(self.activation)
        return Tolerance(floor=result_size / 4)


def needs_wide_sums(length: int, has_bias: bool) -> bool:
    """Say whether sums of so many products can pass int32, so that a layer's kernels must be ready for that."""
    return length * _LARGEST_PRODUCT + (SAFE_BIAS if has_bias else 0) >= 2**31


def _scale_and_zero(tensor: str, count: int, dtype: str) -> list[Buffer]:
    return [Buffer(f"{tensor}_scale", "input", (count,)), Buffer(f"{tensor}_zero", "input", (count,), dtype)]


def _count_ties(values: Array) -> int:
    """Count the values that rounding can send either way. An activation's flat part must not lie on one."""
    return int(np.count_nonzero(np.abs(values % 1 - 0.5) < 1e-3))


def _middle(dtype: str) -> Array:
    return np.array([128 if dtype == "uint8" else 0])


def _along(values: Array, axis: int, rank: int) -> Array:
    """Shape a vector so that it broadcasts along one axis."""
    return values.reshape([-1 if each == axis % rank else 1 for each in range(rank)])

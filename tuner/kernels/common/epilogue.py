"""What a layer does to a sum before storing it: y = activation(sum + bias + residual). epilogue.cl is its kernel."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.checking.random_inputs import uniform
from tuner.core import Array, Arrays, Buffer, Tolerance
from tuner.core.fields import Activation, Bias, Residual
from tuner.kernels.common.activation import activate, activation_code, bending_range
from tuner.kernels.common.launches import channels_last
from tuner.kernels.common.pieces import Piece


@dataclass(frozen=True, kw_only=True)
class Epilogue:
    """The epilogue's fields in conv2d, conv_transpose2d and gemm."""

    bias: Bias = False
    residual: Residual = False
    activation: Activation = "none"

    @property
    def is_fused(self) -> bool:
        """Whether it does more than add a bias."""
        return self.residual or self.activation != "none"

    @property
    def epilogue_args(self) -> list[str]:
        """The buffers that come just before the output, in every kernel that stores a sum."""
        return [name for name, is_used in (("bias", self.bias), ("residual", self.residual)) if is_used]

    @property
    def epilogue_macros(self) -> dict[str, Any]:
        """The macros of epilogue.cl."""
        activation = {} if self.activation == "none" else {"ACTIVATION": activation_code(self.activation)}
        return {"QUANTIZED": False, "BIAS": self.bias, "RESIDUAL": self.residual, **activation}

    def with_epilogue_buffers(self, channels: int, output: Buffer) -> list[Buffer]:
        """Return the epilogue's buffers, followed by the output."""
        shapes = {"bias": (channels,), "residual": output.shape}
        return [*(Buffer(name, "input", shapes[name], output.dtype) for name in self.epilogue_args), output]

    def finish(self, biased: Array, inputs: Arrays) -> Array:
        """Return the reference's output from its sums, which have their bias and the output's layout."""
        return activate(self.activation, biased + inputs["residual"] if self.residual else biased)

    def finish_piece(self, sums: Array, inputs: Arrays, piece: Piece, layout: str = "nhwc") -> Array:
        """Return a piece of the reference's output from its bare sums. Both have their channels last."""
        residual = {"residual": channels_last(inputs["residual"], layout)[piece]} if self.residual else {}
        return self.finish(sums + inputs["bias"].astype(np.float64) if self.bias else sums, residual)

    def scaled_inputs(self, buffers: list[Buffer], terms: float, rng: np.random.Generator) -> Arrays:
        """Draw a fused layer's inputs so that sums of so many products fall where its activation bends."""
        if not self.is_fused:
            return {}

        # A product of two uniform values has the size 1/3.
        size, _ = bending_range(self.activation)
        weights, addends = buffers[1], buffers[2:-1]
        factors = {weights: 3 * size / math.sqrt(terms), **dict.fromkeys(addends, size / 3)}
        return {buffer.name: uniform(buffer, rng, factor) for buffer, factor in factors.items()}

    def sum_tolerance(self, terms: float, least_terms: int) -> Tolerance:
        """Set the floor at the size of an output that sums the least products, each about 1/3 before any scaling."""
        if not self.is_fused:
            return Tolerance(floor=math.sqrt(least_terms) / 3)
        return Tolerance(floor=bending_range(self.activation)[1] * math.sqrt(least_terms / terms))

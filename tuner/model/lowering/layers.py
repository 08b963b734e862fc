"""Convolutions and products, with all that is fused into them, as steps. Images are nhwc."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tuner.core import Array
from tuner.core.problem import Problem
from tuner.kernels.common.quantization import SAFE_BIAS
from tuner.model.layers.folding import scale_and_bias
from tuner.model.layers.nodes import Layer, LeftOut, name_of
from tuner.model.lowering.builder import StepBuilder, view_of
from tuner.model.lowering.masks import require_no_masks
from tuner.model.lowering.node import known, require_floats
from tuner.model.lowering.values import FLOATS, Value
from tuner.model.lowering.views import Shape, View
from tuner.model.reading.attributes import attributes_of
from tuner.model.steps import Tensor

# float32 holds every whole number up to this.
_EXACT_SUMS = 2**24


@dataclasses.dataclass(frozen=True)
class LayerLowering:
    """One layer's way to its step.

    Attributes:
        value_of: Gives a tensor of the model by its name.
        shape: The shape of the layer's output.
        dtype: The model's type for that output.
    """

    builder: StepBuilder
    layer: Layer
    problem: Problem
    value_of: Callable[[str], Value]
    shape: Shape
    dtype: str

    def lower(self) -> Value:
        fields = self.problem.as_dict()
        reads = self._byte_operands() if self.layer.tensors else self._float_operands(fields)
        if self._is_product:  # Its operands are a and b.
            reads = {{"x": "a", "w": "b"}.get(name[0], name[0]) + name[1:]: each for name, each in reads.items()}

        nodes = [name_of(each) for each in (self.layer.node, *self.layer.fused)]
        (written,) = self.builder.run(fields["op"], fields, reads, nodes).values()
        if written.dtype == "float32" and self.dtype not in FLOATS:
            return self._exact_sums(written)
        return self._result(written, self.dtype)

    @property
    def _is_product(self) -> bool:
        return self.problem.operation.name.endswith("gemm")

    @property
    def _attributes(self) -> dict[str, Any]:
        return attributes_of(self.layer.node)

    def _order(self, rank: int) -> list[int]:
        """Return the order in which the step has the axes of its input and its output."""
        if self._is_product or self._attributes.get("channels_last"):
            return list(range(rank))
        return [0, *range(2, rank), 1]

    @functools.cached_property
    def _rows_in_place(self) -> Value | None:
        """A product's input, where it is in memory with its rows in another order, which the result can keep.

        nn.MultiheadAttention puts the tokens before the batch, and merges those two axes for its last product.
        """
        p = self.problem.fields
        if not self._is_product or self._attributes.get("transA") or self.layer.residual:
            return None
        x = self.value_of(self.layer.tensors.get("x", self.layer.node.input[0]))
        has_several_bs = not self.layer.block_constants and p.batch > 1 and not p.shared_b
        if has_several_bs or x.shape[-1] != p.k:
            return None

        if copied := self.builder.copied_value(x):
            ends = list(itertools.accumulate(copied.shape, operator.mul))
            if x.size // p.k not in ends:
                return None
            x = copied.reshaped((*copied.shape[: ends.index(x.size // p.k) + 1], p.k)) or x
        order = _rows_order(x)
        view = x.expression
        return x if isinstance(view, View) and view.is_dense(order) and not view.is_dense(range(x.rank)) else None

    def _input(self, x: Value) -> Tensor:
        if rows := self._rows_in_place:
            return self.builder.store(rows, _rows_order(rows))
        x = x.transposed() if self._attributes.get("transA") else x
        return self.builder.store(x, self._order(x.rank))

    def _result(self, written: Tensor, dtype: str) -> Value:
        if rows := self._rows_in_place:
            y = view_of(written, (*rows.shape[:-1], self.layer.channels), dtype, _rows_order(rows))
            return self.builder.reshape(y, self.shape)
        return view_of(written, self.shape, dtype, self._order(len(self.shape)))

    def _weights(self, w: Value, scale: Array | None = None) -> Tensor:
        """Store the weights in the step's layout, with each output channel's multiplied by a `scale`.

        A 4-bit layer gives its blocks' scales for `w`.
        """
        p = self.problem.fields
        if self.layer.block_constants:
            w = self.builder.reshape(w, (p.n, p.codes.blocks))
            order, channels = [0, 1], [-1, 1]
        elif self._is_product:
            order = list(range(w.rank))
            channels = [-1, 1] if p.transpose_b else [-1]
        elif p.is_transposed:
            w = self.builder.reshape(w, (p.groups, p.depth, p.out_depth, *p.filter))
            order, channels = [0, 2, 3, 4, 1], [p.groups, 1, p.out_depth, 1, 1]
        else:
            order, channels = [0, *range(2, w.rank), 1], [-1, *[1] * (w.rank - 1)]

        if scale is not None and np.any(scale != 1):
            scaled = known(w, "weights").astype(np.float32, copy=False) * scale.astype(np.float32).reshape(channels)
            folded = Value.constant(scaled.reshape(w.shape), self.layer.scalable)
            return self.builder.store(folded, order, p.dtype)
        if (array := w.array) is not None and (w.dtype, p.dtype) == ("float32", "float16"):
            require_no_masks(array, self.layer.scalable)
        return self.builder.store(w, order)

    def _by_channel(self, value: Value, dtype: str) -> Tensor:
        """Store one value, or one for each output channel, as one for each."""
        flat = self.builder.reshape(value, [value.size])
        return self.builder.store(flat.broadcast([self.layer.channels]), dtype=dtype)

    def _float_operands(self, fields: dict[str, Any]) -> dict[str, Tensor]:
        layer, dtype = self.layer, self.problem.fields.dtype
        x, w = self.value_of(layer.node.input[0]), self.value_of(layer.scalable)
        require_floats(x, w)

        # Nothing is folded into a bias that the model computes.
        given_bias = self.value_of(layer.bias) if layer.bias else None
        is_bias_computed = given_bias is not None and given_bias.array is None
        foldable = dataclasses.replace(layer, bias=None) if is_bias_computed else layer
        scale, bias = scale_and_bias(foldable, lambda name: known(self.value_of(name), name))

        reads = {"x": self._input(x)}
        if layer.block_constants:
            reads["b"] = self.builder.store(self.value_of(layer.node.input[1]))
            reads["scales"] = self._weights(w, scale)
            if zero_points := layer.block_constants.get("zero_points"):
                reads["zero_points"] = self.builder.store(self.value_of(zero_points))
        elif self._is_product and not fields["transpose_b"] and lies_transposed(w):
            fields["transpose_b"] = True
            reads["w"] = self.builder.store(w.transposed())
        else:
            reads["w"] = self._weights(w, scale)

        if given_bias and is_bias_computed:
            reads["bias"] = self._by_channel(given_bias, dtype)
        elif fields["bias"]:
            reads["bias"] = self._by_channel(Value.constant(bias.astype(np.float32), layer.bias or "bias"), dtype)
        if layer.residual:
            residual = self.builder.reshape(self.value_of(layer.residual), self.shape)
            reads["residual"] = self.builder.store(residual, self._order(residual.rank), dtype)
        return reads

    def _byte_operands(self) -> dict[str, Tensor]:
        given = {role: self.value_of(name) for role, name in self.layer.tensors.items()}
        reads = {"x": self._input(given["x"]), "w": self._weights(given["w"])}

        # A scale that is left out is 1, and a zero point 0.
        for owner in "xwy" if "y_scale" in given else "xw":
            given.setdefault(f"{owner}_scale", Value.constant(np.ones(1, np.float32)))
            given.setdefault(f"{owner}_zero", Value.constant(np.zeros(1, given.get(owner, given["x"]).dtype)))
        if (alpha := self._attributes.get("alpha", 1)) != 1:
            given["w_scale"] = Value.constant(known(given["w_scale"], "b_scale").astype(np.float32) * np.float32(alpha))

        for role in [role for role in given if role.endswith(("_scale", "_zero"))]:
            dtype = "float32" if role.endswith("_scale") else given[role].dtype
            is_by_channel = role.startswith("w")
            reads[role] = (
                self._by_channel(given[role], dtype) if is_by_channel else self.builder.store(given[role], dtype=dtype)
            )
        if "float_bias" in given:
            reads["float_bias"] = self._by_channel(given["float_bias"], "float32")
        if self.problem.fields.bias:
            reads["bias"] = self._by_channel(Value.constant(self._whole_bias(given)), "int32")
        return reads

    def _whole_bias(self, given: dict[str, Value]) -> Array:
        """Return an 8-bit layer's bias in the steps of its sums. Raises LeftOut where that could overflow int32."""
        if "real_bias" in given:  # A QDQ layer is made only where its bias is proved to fit.
            parts = (
                known(given[role], role).astype(np.float64).reshape(-1) for role in ("real_bias", "x_scale", "w_scale")
            )
            real, x_scale, w_scale = parts
            return np.asarray(np.rint(real / (x_scale * w_scale)), np.int32)

        bias = known(given["bias"], "bias")
        if not self.problem.fields.has_wide_sums and np.abs(bias.astype(np.int64)).max() > SAFE_BIAS:
            raise LeftOut("its bias is beyond ±2³⁰, and can take a sum past int32; quantize its weights more coarsely")
        return bias

    def _exact_sums(self, written: Tensor) -> Value:
        """Return the int32 output of a ConvInteger or a MatMulInteger, which the step gives as float32."""
        if self.problem.fields.sum_length * 255**2 > _EXACT_SUMS:
            raise LeftOut(f"its int32 sums are exact only up to {_EXACT_SUMS // 255**2} products; cast them to float")
        return self._result(written, "float32").cast(self.dtype)


def _rows_order(x: Value) -> list[int]:
    """Return the order in which a matrix's rows lie in memory, followed by the axis of its columns."""
    return [*(axis for axis in x.order if axis != x.rank - 1), x.rank - 1]


def lies_transposed(b: Value) -> bool:
    """Say whether a second matrix that the model computes is cheaper to store with its rows as columns."""
    has_data = any(view.tensor.values is None for view in b.views)
    return has_data and b.rank > 1 and min(b.shape[-2:]) > 1 and b.order[-1] == b.rank - 2

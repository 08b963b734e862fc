"""Small encoders, spelt as each exporter spells them."""

import numpy as np
import onnx
from onnx import helper

from tests.onnx_helpers import typed_model, values

BATCH, TOKENS, HEADS = 3, 5, 2
LOWEST = np.finfo(np.float32).min
# The second sequence is padded, and the third is nothing but padding.
PADDING = np.int64([[1] * 5, [1, 1, 1, 0, 0], [0] * 5])


class Encoder:
    """A model of `x` and `mask` that grows. Each method adds nodes, and returns the name of their result."""

    def __init__(self, head_size=8, is_quantized=False, gelu="erf"):
        self.head_size = head_size
        self.width = HEADS * head_size
        self.is_quantized = is_quantized
        self.gelu_form = gelu
        self.nodes = []
        self.weights = {}
        self.feed = {"x": 2 * values(BATCH, TOKENS, self.width), "mask": PADDING}
        self._bytes = {}

    def op(self, op_type, *inputs, **attributes):
        """Add a node. An input that is no name becomes a weight: float32, unless it is an array or a list of sizes."""
        name = f"{op_type}{len(self.nodes)}"
        names = [each if isinstance(each, str) else self._weight(each) for each in inputs]
        self.nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def _weight(self, given):
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(given, np.float32 if isinstance(given, float) else None)
        return name

    def drawn(self, *shape):
        return values(*shape, seed=len(self.weights)) / np.float32(np.sqrt(shape[0]))

    def model(self, *other_outputs, opset=17):
        model = typed_model(self.nodes, self.feed, self.weights, opset)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in other_outputs)
        return model

    def linear(self, x, inputs=1, outputs=1, has_bias=True):
        """Add a projection. Its sizes are multiples of the model's width."""
        weights = self.drawn(inputs * self.width, outputs * self.width)
        y = self._byte_product(x, weights) if self.is_quantized else self.op("MatMul", x, weights)
        return self.op("Add", self.drawn(outputs * self.width), y) if has_bias else y

    def _byte_product(self, x, weights):
        if x not in self._bytes:
            self._bytes[x] = [f"{x}_{part}" for part in ("bytes", "scale", "zero")]
            self.nodes.append(helper.make_node("DynamicQuantizeLinear", [x], self._bytes[x], f"{x}_quantize"))
        codes, scale, zero = self._bytes[x]

        # The weights are small, since ONNX Runtime's products of bytes saturate 16 bits on some CPUs.
        step = float(np.abs(weights).max() / 60)
        sums = self.op("MatMulInteger", codes, np.rint(weights / step).astype(np.int8), zero, np.int8(0))
        return self.op("Mul", self.op("Cast", sums, to=onnx.TensorProto.FLOAT), self.op("Mul", scale, step))

    def norm(self, x):
        return self.op("LayerNormalization", x, self.drawn(self.width) + 1, self.drawn(self.width))

    def gelu(self, x):
        if self.gelu_form == "erf":
            curve = self.op("Erf", self.op("Div", x, 1.4142135))
        else:
            cubic = self.op("Add", x, self.op("Mul", self.op("Pow", x, 3.0), 0.044715))
            curve = self.op("Tanh", self.op("Mul", cubic, 0.7978845608))
        return self.op("Mul", self.op("Mul", x, self.op("Add", curve, 1.0)), 0.5)

    def feed_forward(self, x):
        return self.linear(self.gelu(self.linear(x, outputs=2)), inputs=2)

    def heads(self, x, perm=(0, 2, 1, 3)):
        return self.op("Transpose", self.op("Reshape", x, [BATCH, TOKENS, -1, self.head_size]), perm=perm)

    def joined_heads(self, y):
        return self.op("Reshape", self.op("Transpose", y, perm=[0, 2, 1, 3]), [BATCH, TOKENS, self.width])

    def is_padding(self):
        return self.op("Equal", self.op("Reshape", "mask", [BATCH, 1, 1, TOKENS]), np.int64(0))

    def added_mask(self):
        seen = self.op("Cast", self.op("Reshape", "mask", [BATCH, 1, 1, TOKENS]), to=onnx.TensorProto.FLOAT)
        return self.op("Mul", self.op("Sub", 1.0, seen), float(LOWEST))

    def eager(self, x, masked=lambda scores: scores):
        """Add BERT's attention, whose scores go through `masked`."""
        q, k, v = self.heads(self.linear(x)), self.heads(self.linear(x), (0, 2, 3, 1)), self.heads(self.linear(x))
        scores = self.op("Div", self.op("MatMul", q, k), self.head_size**0.5)
        self.probabilities = self.op("Softmax", masked(scores))
        return self.linear(self.joined_heads(self.op("MatMul", self.probabilities, v)))

    def scaled_dot_product(self, q, k, v, mask=None):
        root = self.head_size**-0.25
        k_transposed = self.op("Transpose", k, perm=[0, 1, 3, 2])
        scores = self.op("MatMul", self.op("Mul", q, root), self.op("Mul", k_transposed, root))
        weights = self.op("Softmax", self.op("Add", scores, mask) if mask else scores)
        return self.op("MatMul", self.op("Where", self.op("IsNaN", weights), 0.0, weights), v)

    def post_norm_layer(self, x, attended):
        x = self.norm(self.op("Add", attended, x))
        return self.norm(self.op("Add", self.feed_forward(x), x))

    def pre_norm_layer(self, x, attention):
        x = self.op("Add", x, attention(self.norm(x)))
        return self.op("Add", x, self.feed_forward(self.norm(x)))


def minilm(e, layers):
    x, mask = "x", e.added_mask()
    for _ in range(layers):
        x = e.post_norm_layer(x, e.eager(x, lambda scores: e.op("Add", scores, mask)))


def bert(e, layers):
    """Add layers with scaled_dot_product_attention, whose mask is expanded over the queries."""
    x = "x"
    mask = e.op("Where", e.op("Expand", e.is_padding(), [BATCH, 1, TOKENS, TOKENS]), -np.inf, 0.0)
    for _ in range(layers):
        y = e.scaled_dot_product(*(e.heads(e.linear(x)) for _ in "qkv"), mask)
        x = e.post_norm_layer(x, e.linear(e.joined_heads(y)))


def vit(e, layers):
    """Add layers with nn.MultiheadAttention, which puts the tokens first and has one projection."""

    def attention(x):
        qkv = e.op("Reshape", e.linear(e.op("Transpose", x, perm=[1, 0, 2]), outputs=3), [1, TOKENS, BATCH, 3, -1])
        stacked = e.op("Squeeze", e.op("Transpose", qkv, perm=[3, 1, 2, 0, 4]), [3])
        operands = []
        for place in range(3):
            merged = e.op("Reshape", e.op("Gather", stacked, np.int64(place)), [TOKENS, BATCH * HEADS, -1])
            operands.append(e.op("Reshape", e.op("Transpose", merged, perm=[1, 0, 2]), [BATCH, HEADS, TOKENS, -1]))

        y = e.op("Transpose", e.scaled_dot_product(*operands), perm=[2, 0, 1, 3])
        y = e.op("Gemm", e.op("Reshape", y, [-1, e.width]), e.drawn(e.width, e.width), e.drawn(e.width), transB=1)
        return e.op("Transpose", e.op("Reshape", y, [TOKENS, BATCH, -1]), perm=[1, 0, 2])

    x = "x"
    for _ in range(layers):
        x = e.pre_norm_layer(x, attention)


def whisper(e, layers):
    """Add layers whose products have the batch and the heads on one axis, and whose keys have no bias."""

    def attention(x):
        projections = e.op("Mul", e.linear(x), e.head_size**-0.5), e.linear(x, has_bias=False), e.linear(x)
        q, k, v = (e.op("Reshape", e.heads(each), [BATCH * HEADS, TOKENS, -1]) for each in projections)
        weights = e.op("Softmax", e.op("MatMul", q, e.op("Transpose", k, perm=[0, 2, 1])))
        return e.linear(e.joined_heads(e.op("Reshape", e.op("MatMul", weights, v), [BATCH, HEADS, TOKENS, -1])))

    x = "x"
    for _ in range(layers):
        x = e.pre_norm_layer(x, attention)


def paddle(e, layers):
    """Add layers as PaddleOCR's recogniser has them."""

    def attention(x):
        qkv = e.op("Reshape", e.linear(x, outputs=3), [BATCH, TOKENS, 3, HEADS, -1])
        stacked = e.op("Transpose", qkv, perm=[2, 0, 3, 1, 4])
        q, k, v = (e.op("Squeeze", e.op("Slice", stacked, [place], [place + 1], [0]), [0]) for place in range(3))
        scores = e.op("MatMul", e.op("Mul", q, e.head_size**-0.5), e.op("Transpose", k, perm=[0, 1, 3, 2]))
        return e.linear(e.joined_heads(e.op("MatMul", e.op("Softmax", scores), v)))

    x = "x"
    for _ in range(layers):
        x = e.pre_norm_layer(x, attention)

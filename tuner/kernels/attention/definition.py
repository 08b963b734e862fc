"""The mathematics of attention: y = softmax(scale · q·kᵀ + mask) · v, for each batch and head."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator

from tuner.core import Array, Arrays, Buffer, Tolerance
from tuner.core.description import OmittedAtDefault, Traits
from tuner.core.fields import Count, Size
from tuner.kernels.common.arithmetic import Arithmetic
from tuner.kernels.common.launches import check_indexable
from tuner.kernels.common.pieces import Piece, assemble, split
from tuner.lookup import spell_word

MAX_HEAD_SIZE = 256
HEAD_SIZE_STEP = 8
# From this size on, adding a mask in float32 leaves no fraction of a score.
_ABSORBING_SIZE = 2.0**23

Mask = Annotated[Literal["none", "keys", "full"], BeforeValidator(spell_word), Traits(spelling="word")]
# Both are filled in when a problem is made, so that kernels always find a number.
KeyHeads = Annotated[Count, Traits(default_from="heads")]
Scale = Annotated[float, Traits(canonical="scale or head_size ** -0.5")]


@dataclass(frozen=True, kw_only=True)
class Attention(Arithmetic):
    """The fields of attention. Head h reads the key head h // group.

    Under `causal`, query i sees the keys up to i + keys - queries. A row with no key left gives zeros.

    A mask is added in float32. The usual one, -3.4e38, absorbs the score, so a row that it hides wholly gives the mean
    of v. No half is that low. Under `float_mask`, the mask is float32 beside tensors of float16.
    """

    batch: Size = 1
    queries: Size
    keys: Size
    heads: Count
    kv_heads: KeyHeads = None  # type: ignore[assignment]
    head_size: Count
    causal: bool = False
    mask: Mask = "none"
    scale: Scale = 0.0  # 0 stands for 1 / sqrt(head_size), as in ONNX Runtime's attention operators.
    packed: bool = False
    float_mask: Annotated[bool, OmittedAtDefault] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "kv_heads", self.kv_heads or self.heads)
        object.__setattr__(self, "scale", self.scale or self.head_size**-0.5)

        if self.head_size % HEAD_SIZE_STEP or self.head_size > MAX_HEAD_SIZE:
            raise ValueError(
                f"head_size: cannot use {self.head_size}; give a multiple of {HEAD_SIZE_STEP} up to {MAX_HEAD_SIZE}"
            )
        if self.heads % self.kv_heads:
            raise ValueError(f"kv_heads: {self.kv_heads} does not divide the {self.heads} heads into equal groups")
        if not float(np.finfo(np.float32).tiny) <= self.scale <= float(np.finfo(np.float32).max):
            raise ValueError(f"scale: cannot use {self.scale}; give a float32 above 0, or leave it out")
        if self.packed and self.queries != self.keys:
            raise ValueError(f"packed: it needs as many queries as keys, and there are {self.queries} and {self.keys}")
        if self.float_mask and (self.mask == "none" or self.dtype != "float16"):
            raise ValueError("float_mask: it is for a mask beside tensors of float16; leave it out")
        self.check_math()
        check_indexable(self.buffers)

    @property
    def group(self) -> int:
        """The heads that share a key head."""
        return self.heads // self.kv_heads

    @property
    def rows(self) -> int:
        """The rows of scores that one key head serves: one for each query, in each head of its group."""
        return self.queries * self.group

    @property
    def buffers(self) -> list[Buffer]:
        like_q = (self.batch, self.queries, self.heads, self.head_size)
        like_k = (self.batch, self.keys, self.kv_heads, self.head_size)
        shapes: dict[str, tuple[int, ...]] = {"q": like_q, "k": like_k, "v": like_k}
        if self.packed:
            shapes = {"qkv": (self.batch, self.queries, self.heads + 2 * self.kv_heads, self.head_size)}

        inputs = [Buffer(name, "input", shape, self.dtype) for name, shape in shapes.items()]
        if self.mask != "none":
            mask_shape = (self.batch, self.keys) if self.mask == "keys" else (self.batch, self.queries, self.keys)
            inputs.append(Buffer("mask", "input", mask_shape, "float32" if self.float_mask else self.dtype))
        return [*inputs, Buffer("y", "output", like_q, self.dtype)]


def operands(p: Attention, inputs: Arrays) -> list[Array]:
    """Return q, k and v, which are views where they are packed."""
    if p.packed:
        return np.split(inputs["qkv"], [p.heads, p.heads + p.kv_heads], axis=2)
    return [inputs["q"], inputs["k"], inputs["v"]]


def reference(p: Attention, inputs: Arrays) -> Arrays:
    """Compute y in pieces, each of which is a band of rows of some key heads."""

    def compute(piece: Piece) -> Array:
        rows = np.arange(piece.rows.start, piece.rows.stop)
        key_heads = (divmod(number, p.kv_heads) for number in range(piece.images.start, piece.images.stop))
        return np.stack([_attend(p, inputs, batch, kv_head, rows) for batch, kv_head in key_heads])

    by_key_head = Buffer("y", "output", (p.batch * p.kv_heads, p.rows, p.head_size), p.dtype)
    pieces = split(p.batch * p.kv_heads, p.rows, row_pixels=1, pixel_elements=max(p.keys, p.head_size))
    with np.errstate(all="ignore"):
        y = assemble(by_key_head, pieces, compute)

    y = y.reshape(p.batch, p.kv_heads, p.queries, p.group * p.head_size)
    return {"y": y.swapaxes(1, 2).reshape(p.buffers[-1].shape)}


def _attend(p: Attention, inputs: Arrays, batch: int, kv_head: int, rows: Array) -> Array:
    """Return some ascending rows of one key head, in float64."""
    q, k, v = operands(p, inputs)
    queries, members = np.divmod(rows, p.group)
    last_keys = queries + p.keys - p.queries
    seen = max(0, int(last_keys[-1]) + 1) if p.causal else p.keys

    scaled = q[batch, queries, kv_head * p.group + members].astype(np.float64) * p.scale
    scores = scaled @ k[batch, :seen, kv_head].astype(np.float64).T
    if p.mask == "keys":
        scores = _masked(scores, inputs["mask"][batch, :seen])
    elif p.mask == "full":
        scores = _masked(scores, inputs["mask"][batch, queries, :seen])
    if p.causal:
        scores[np.arange(seen) > last_keys[:, None]] = -np.inf

    peaks = scores.max(axis=1, keepdims=True, initial=-np.inf)
    is_empty = peaks == -np.inf
    scores -= np.where(is_empty, 0, peaks)
    weights = np.exp(scores, out=scores)
    totals = np.where(is_empty, 1, weights.sum(axis=1, keepdims=True))
    return np.asarray(weights @ v[batch, :seen, kv_head].astype(np.float64) / totals)


def _masked(scores: Array, mask: Array) -> Array:
    """Add a mask. Its huge values absorb their scores, as they do in float32."""
    sums = scores + mask
    is_huge = np.isfinite(mask) & (np.abs(mask.astype(np.float32)) >= _ABSORBING_SIZE)
    return np.asarray(np.where(is_huge, sums.astype(np.float32), sums) if is_huge.any() else sums)


def tolerance(p: Attention) -> Tolerance:
    return p.under_math(Tolerance())


def flops(p: Attention) -> int:
    """Count the two products, over the pairs of a query and a key that `causal` leaves."""
    pairs = p.queries * p.keys
    if p.causal:
        seeing = min(p.queries, p.keys)
        pairs = seeing * p.keys - math.comb(seeing, 2)
    return 4 * p.batch * p.heads * pairs * p.head_size

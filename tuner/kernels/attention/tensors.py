"""What every design of attention hands to tensors.cl, and its problem for Oclgrind."""

import dataclasses
from typing import Any

import numpy as np

from tuner.core.plan import Argument
from tuner.kernels.attention.definition import Attention
from tuner.kernels.common.launches import shrink


def macros(p: Attention) -> dict[str, Any]:
    """Return the macros of tensors.cl. No length is among them, so that a new one needs no build."""
    return {
        "HALF": p.dtype == "float16",
        "HEADS": p.heads,
        "KV_HEADS": p.kv_heads,
        "HEAD_SIZE": p.head_size,
        "CAUSAL": p.causal,
        "MASK": ("none", "keys", "full").index(p.mask),
        "FLOAT_MASK": p.float_mask,
        "PACKED": p.packed,
    }


def input_arguments(p: Attention) -> list[Argument]:
    """Return the arguments of INPUT_PARAMETERS."""
    names = [buffer.name for buffer in p.buffers if buffer.role == "input"]
    return [*names, np.int32(p.batch), np.int32(p.queries), np.int32(p.keys), np.float32(p.scale)]


def small_problem(p: Attention, block_queries: int, block_keys: int) -> Attention:
    """Return a small problem with the same edges, which has more than one block of queries and two of keys."""
    keys = shrink(p.keys, block_keys, least=2 * block_keys + 1)
    queries = keys if p.packed else shrink(p.queries, block_queries, least=block_queries + 1)

    # A second batch and a second key head show wrong strides. One of them is enough for wide heads.
    kv_heads = min(p.kv_heads, 2)
    batch = min(p.batch, 2) if kv_heads * p.head_size <= 64 else 1
    heads = kv_heads * min(p.group, 3)
    return dataclasses.replace(p, batch=batch, queries=queries, keys=keys, heads=heads, kv_heads=kv_heads)

"""Awkward problems and naive loops for attention."""

import itertools

import numpy as np

LENGTHS = (1, 2, 7, 16, 17, 33, 63, 65)
HEAD_SIZES = (8, 16, 24, 32, 40, 64, 72, 128, 256)
# Pairs of heads and key heads.
HEADS = ((1, 1), (2, 2), (3, 1), (4, 2))


def draw(rng, fixed):
    heads, kv_heads = rng.choice(HEADS)
    keys = rng.choice(LENGTHS if fixed["packed"] else (*LENGTHS, 130, 257))
    queries = keys if fixed["packed"] else rng.choice(LENGTHS)
    sizes = {"batch": rng.choice((1, 2)), "queries": queries, "keys": keys, "head_size": rng.choice(HEAD_SIZES)}
    return {**sizes, "heads": heads, "kv_heads": kv_heads, **rng.choice(({}, {"scale": 0.7}))}


def draw_decoding(rng, fixed):
    return {**draw(rng, fixed), "queries": rng.choice((1, 1, 2, 3)), "keys": rng.choice((1, 2, 31, 130, 257, 600))}


def cells(draw, packed):
    for mask, causal, dtype in itertools.product(("none", "keys", "full"), (False, True), ("float32", "float16")):
        yield {"mask": mask, "causal": causal, "dtype": dtype, "packed": packed}, draw


MATRIX = [*cells(draw, packed=False), *cells(draw, packed=True), *cells(draw_decoding, packed=False)]
MATRIX += [
    ({"mask": mask, "dtype": "float16", "packed": False, "float_mask": True, "batch": 3}, each)
    for mask, each in itertools.product(("keys", "full"), (draw, draw_decoding))
]


def attention(p, q=None, k=None, v=None, qkv=None, mask=None):
    if p.packed:
        q, k, v = qkv[:, :, : p.heads], qkv[:, :, p.heads : -p.kv_heads], qkv[:, :, -p.kv_heads :]

    y = np.zeros(q.shape)
    for n, i, h in itertools.product(range(p.batch), range(p.queries), range(p.heads)):
        kv_head = h // (p.heads // p.kv_heads)
        scores = p.scale * (k[n, :, kv_head] @ q[n, i, h])
        if mask is not None:
            scores += mask[n] if p.mask == "keys" else mask[n, i]

        seen = [j for j in range(p.keys) if scores[j] > -np.inf and (not p.causal or j <= i + p.keys - p.queries)]
        if seen:
            weights = np.exp(scores[seen] - scores[seen].max())
            y[n, i, h] = weights / weights.sum() @ v[n, seen, kv_head]
    return y

"""The inputs of attention's trials. On plain uniform ones, a mean of v would nearly pass."""

import math

import numpy as np

from tuner.checking.random_inputs import uniform
from tuner.core import Array, Arrays
from tuner.kernels.attention.definition import Attention, operands

# The standard deviation of a row's scores. A few keys then outweigh the rest, so a wrong scale shows.
_SCORE_SPREAD = 3.0
# The elements of q and k stay below this, so that halves hold them. Only a tiny scale would ask for more.
_MOST_AMPLITUDE = 100.0
# So many of the last queries attend to the edge of what they see.
_EDGE_QUERIES = 64
# The share of a mask's elements that are -infinity. The others are in [-1, 1).
_HIDDEN_SHARE = 0.2


def trial_inputs(p: Attention, rng: np.random.Generator) -> Arrays:
    inputs = {buffer.name: uniform(buffer, rng) for buffer in p.buffers if buffer.role == "input"}
    q, k, _ = operands(p, inputs)

    # A product of two uniform values has the size 1/3.
    amplitude = math.sqrt(3 * _SCORE_SPREAD / (p.scale * math.sqrt(p.head_size)))
    if amplitude <= _MOST_AMPLITUDE:
        q *= amplitude
        k *= amplitude
        _favour_the_edge(p, q, k)

    if p.mask != "none":
        _hide_keys(p, inputs["mask"], rng)
    return inputs


def _favour_the_edge(p: Attention, q: Array, k: Array) -> None:
    """Give every other row a top score at the last key that it sees, and at the first that `causal` hides.

    A key too few or too many then shows, even where one query has thousands.
    """
    top_score = _SCORE_SPREAD * math.sqrt(2 * math.log(p.keys))
    for query in range(max(0, p.queries - _EDGE_QUERIES), p.queries):
        heads = np.arange(query % 2, p.heads, 2)
        last_key = query + p.keys - p.queries if p.causal else p.keys - 1

        for key in range(max(0, last_key), min(last_key + 2, p.keys)):
            rows = q[:, query, heads].astype(np.float64)
            favoured = k[:, key, heads // p.group].astype(np.float64)
            lacking = top_score / p.scale - (rows * favoured).sum(axis=-1, keepdims=True)
            q[:, query, heads] = rows + favoured * lacking / np.square(favoured).sum(axis=-1, keepdims=True)


def _hide_keys(p: Attention, mask: Array, rng: np.random.Generator) -> None:
    """Hide scattered keys, the first half of every other row's, and in a full mask all of one row's."""
    rows = mask.reshape(-1, p.keys)
    but_last = rows[:, :-1]
    but_last[rng.random(but_last.shape, np.float32) < _HIDDEN_SHARE] = -np.inf
    rows[1::2, : p.keys // 2] = -np.inf
    if p.mask == "full" and p.queries > 2:
        mask[:, p.queries // 2] = -np.inf
    if p.float_mask and len(rows) > 2:
        rows[-1] = np.finfo(np.float32).min

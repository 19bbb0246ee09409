"""Packed attention, a tile of queries at a time, so that memory is linear in length.

Scores are held as (keys, queries). The softmax then runs down the columns, a query to a lane.
"""

from typing import Any

import numpy as np

from .jit import BOOL, FLOAT, INDEX, INT, ROWS, ROWS_OUT, VIEW, VIEW_OUT, Array, helper, kernel
from .product import product
from .simd import LANES, below, exp, lane_max, lane_numbers, lane_sum, load, maximum, splat, store

TILE = 32


@helper()
def _tile(top: int, stop: int, first_key: int, keys: int, causal: bool) -> tuple[int, int, slice]:
    """Where the tile of queries from `top` ends, how many keys it can see, and their rows."""
    end = min(top + TILE, stop)
    seen = keys - (stop - end if causal else 0)
    return end, seen, slice(first_key, first_key + seen)


@helper(VIEW, VIEW, BOOL, FLOAT, ROWS_OUT)
def _weights(q: Array, k: Array, causal: bool, scale: float, p: Array) -> None:
    """p[key, query] = softmax over keys. If causal, the last query goes with the last key."""
    product(k, q.T, p[: len(k), : len(q)], p[:0])
    for j in range(0, len(q), LANES):
        last_seen = lane_numbers() + np.float32(len(k) - len(q) + j if causal else len(k))
        top, total = splat(-np.inf), splat(0.0)
        for i in range(len(k)):
            score = below(last_seen, np.float32(i), -np.inf, load(p[:, : len(q)], i, j))
            store(p, i, j, score)
            top = maximum(top, score)
        for i in range(len(k)):
            weight = exp((load(p, i, j) - top) * scale)
            store(p, i, j, weight)
            total += weight
        share = 1.0 / total
        for i in range(len(k)):
            store(p, i, j, load(p, i, j) * share)


@helper(VIEW, VIEW, VIEW, FLOAT, VIEW_OUT, ROWS_OUT)
def _one_query(q: Array, k: Array, v: Array, scale: float, y: Array, scratch: Array) -> None:
    """A decoding step: with a single query, the keys take the lanes."""
    p = scratch.reshape(1, scratch.size)[:, : len(k)]
    top, total = splat(-np.inf), splat(0.0)
    for i in range(len(k)):
        dot = splat(0.0)
        for j in range(0, q.shape[1], LANES):
            dot += load(q, 0, j) * load(k, i, j)
        p[0, i] = lane_sum(dot)
    for i in range(0, len(k), LANES):
        top = maximum(top, load(p, 0, i, -np.inf))
    largest = lane_max(top)
    for i in range(0, len(k), LANES):
        weight = exp((load(p, 0, i, -np.inf) - largest) * scale)
        store(p, 0, i, weight)
        total += weight
    for j in range(0, y.shape[1], LANES):
        mixed = splat(0.0)
        for i in range(len(k)):
            mixed += load(v, i, j) * p[0, i]
        store(y, 0, j, mixed / lane_sum(total) if len(k) else mixed)


@kernel(ROWS, ROWS, ROWS, INDEX, INDEX, INDEX, INT, BOOL, ROWS_OUT, ROWS_OUT)
def _forward(
    q: Array, k: Array, v: Array, offsets: Array, key_starts: Array, key_lengths: Array,
    heads: int, causal: bool, y: Array, p: Array,
) -> None:  # fmt: skip
    width = q.shape[1] // heads
    scale = np.float32(width**-0.5)
    for s in range(len(key_starts)):
        for h in range(heads):
            head = slice(h * width, (h + 1) * width)
            for top in range(offsets[s], offsets[s + 1], TILE):
                end, seen, keys = _tile(top, offsets[s + 1], key_starts[s], key_lengths[s], causal)
                qs, ks, vs, ys = q[top:end, head], k[keys, head], v[keys, head], y[top:end, head]
                if end - top == 1:
                    _one_query(qs, ks, vs, scale, ys, p)
                else:
                    _weights(qs, ks, causal, scale, p)
                    product(p[:seen, : end - top].T, vs, ys, p[:0])


@kernel(ROWS, ROWS, ROWS, ROWS, INDEX, INDEX, INDEX, INT, BOOL, *[ROWS_OUT] * 5)
def _backward(
    dy: Array, q: Array, k: Array, v: Array, offsets: Array, key_starts: Array, key_lengths: Array,
    heads: int, causal: bool, dq: Array, dk: Array, dv: Array, p: Array, dp: Array,
) -> None:  # fmt: skip
    width = q.shape[1] // heads
    scale = np.float32(width**-0.5)
    for s in range(len(key_starts)):
        for h in range(heads):
            head = slice(h * width, (h + 1) * width)
            for top in range(offsets[s], offsets[s + 1], TILE):
                end, seen, keys = _tile(top, offsets[s + 1], key_starts[s], key_lengths[s], causal)
                qs, ks, dys = q[top:end, head], k[keys, head], dy[top:end, head]
                dks, dvs, ds = dk[keys, head], dv[keys, head], dp[:seen, : end - top]
                _weights(qs, ks, causal, scale, p)
                product(p[:seen, : end - top], dys, dvs, dvs)
                product(v[keys, head], dys.T, ds, p[:0])
                for j in range(0, end - top, LANES):
                    mean = splat(0.0)
                    for i in range(seen):
                        mean += load(p, i, j) * load(ds, i, j)
                    for i in range(seen):
                        store(dp, i, j, load(p, i, j) * (load(ds, i, j) - mean) * scale)
                product(ds, qs, dks, dks)
                product(ds.T, ks, dq[top:end, head], p[:0])


def attention(
    q: Array, k: Array, v: Array, queries: Any, keys: Any, heads: int, causal: bool
) -> Array:
    y, p = np.empty_like(q), np.empty((keys.longest, TILE), np.float32)
    _forward(q, k, v, queries.offsets, keys.starts, keys.lengths, heads, causal, y, p)
    return y


def attention_backward(
    dy: Array, q: Array, k: Array, v: Array, queries: Any, keys: Any, heads: int, causal: bool
) -> tuple[Array, Array, Array]:
    dq, dk, dv = np.empty_like(q), np.zeros(k.shape, np.float32), np.zeros(v.shape, np.float32)
    p, dp = np.empty((2, keys.longest, TILE), np.float32)
    spans = queries.offsets, keys.starts, keys.lengths
    _backward(dy, q, k, v, *spans, heads, causal, dq, dk, dv, p, dp)
    return dq, dk, dv

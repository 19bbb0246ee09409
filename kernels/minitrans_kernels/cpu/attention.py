"""Packed attention, a tile of queries at a time, so that memory is linear in length.

Scores are held as (keys, queries). The softmax then runs down the columns, a query to a lane.
"""

from typing import Any

import numpy as np

from .dots import dots
from .jit import BOOL, FLOAT, INDEX, INT, ROWS, ROWS_OUT, VIEW, Array, helper, kernel
from .product import product
from .scratch import TILE, scratch_for
from .simd import (
    LANES,
    below,
    exp,
    lane_max,
    lane_numbers,
    lane_sum,
    load,
    maximum,
    prefetch,
    splat,
    store,
)
from .views import matrix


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


@helper()
def _fetch_ahead(x: Array, rows: Array, first: int, count: int) -> None:
    """Ask for a later block of a long history, which has left the cache since the last token."""
    if count > 1024:
        for i in range(first + 32, min(first + 32 + LANES, count)):
            for j in range(0, x.shape[1], 16):
                prefetch(x, i if rows is None else rows[0, i], j)


@helper()
def attend_one(
    q: Array, k: Array, v: Array, rows: Array, heads: int, y: Array, scratch: Array
) -> None:
    """A decoding step: with a single query, the keys take the lanes. `rows` is as in `dots`."""
    count, width = len(k) if rows is None else rows.shape[1], q.shape[1] // heads
    p, scale = matrix(scratch, 0, heads, count), np.float32(1 / np.sqrt(width))
    for first in range(0, count, LANES):  # all heads of a few keys, so that each is fetched once
        _fetch_ahead(k, rows, first, count)
        for h in range(heads):
            head = slice(h * width, (h + 1) * width)
            store(p, h, first, dots(q[:, head], k[:, head], rows, first))
    for h in range(heads):
        top, total = splat(-np.inf), splat(0.0)
        for i in range(0, count, LANES):
            top = maximum(top, load(p, h, i, -np.inf))
        largest = lane_max(top)
        for i in range(0, count, LANES):
            weight = exp((load(p, h, i, -np.inf) - largest) * scale)
            store(p, h, i, weight)
            total += weight
        share = np.float32(1) / lane_sum(total)
        for i in range(0, count, LANES):
            store(p, h, i, load(p, h, i) * share)
    for first in range(0, max(count, 1), LANES):
        _fetch_ahead(v, rows, first, count)
        for h in range(heads):
            vs, ys = v[:, h * width : (h + 1) * width], y[:, h * width : (h + 1) * width]
            for j in range(0, width, LANES):
                mixed = splat(0.0)
                for i in range(first, min(first + LANES, count)):
                    mixed += load(vs, i if rows is None else rows[0, i], j) * p[h, i]
                store(ys, 0, j, mixed + load(ys, 0, j) if first else mixed)


@helper(ROWS, ROWS, ROWS, INT, BOOL, ROWS_OUT, ROWS_OUT)
def attend(q: Array, k: Array, v: Array, heads: int, causal: bool, y: Array, p: Array) -> None:
    """One sequence."""
    if len(q) == 1:
        attend_one(q, k, v, None, heads, y, p)
        return
    width = q.shape[1] // heads
    for h in range(heads):
        head = slice(h * width, (h + 1) * width)
        for top in range(0, len(q), TILE):
            end, seen, keys = _tile(top, len(q), 0, len(k), causal)
            _weights(q[top:end, head], k[keys, head], causal, np.float32(width**-0.5), p)
            product(p[:seen, : end - top].T, v[keys, head], y[top:end, head], p[:0])


@kernel(ROWS, ROWS, ROWS, INDEX, INDEX, INDEX, INT, BOOL, ROWS_OUT, ROWS_OUT)
def _forward(
    q: Array, k: Array, v: Array, offsets: Array, key_starts: Array, key_lengths: Array,
    heads: int, causal: bool, y: Array, p: Array,
) -> None:  # fmt: skip
    for s in range(len(key_starts)):
        own = slice(offsets[s], offsets[s + 1])
        keys = slice(key_starts[s], key_starts[s] + key_lengths[s])
        attend(q[own], k[keys], v[keys], heads, causal, y[own], p)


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
    y, p = np.empty_like(q), scratch_for(keys.longest, heads)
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

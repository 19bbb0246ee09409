"""Packed attention, a tile of queries at a time, so that memory is linear in length.

Scores are held as (keys, queries). The softmax then runs down the columns, a query to a lane.
`logs` is each query's logsumexp.
"""

from typing import Any

import numpy as np

from .attention_short import SHORT, attend_short, short_backward
from .jit import (
    BOOL,
    INDEX,
    INDEX_OUT,
    INT,
    NOTHING,
    ROWS,
    ROWS_OUT,
    VIEW,
    VIEW_OUT,
    Array,
    helper,
)
from .product import GRAIN, product
from .program_query import one_query
from .sharing import own, shared_kernel, span
from .simd import (
    LANES,
    below,
    exp,
    lane_numbers,
    lane_sum,
    load,
    maximum,
    splat,
    store,
)
from .views import matrix, on_stack

TILE = 32  # queries at a time
_IN_ORDER = np.empty((0, 0), np.int64)  # no index of the keys' rows
_per_query = on_stack(2 * TILE)  # two numbers for each query of a tile


@helper()
def _seen(end: int, queries: int, keys: int, causal: bool) -> int:
    """How many keys the queries before `end` can see. The last query goes with the last key."""
    return keys - (queries - end if causal else 0)


@helper()
def _last_seen(j: int, queries: int, keys: int, causal: bool) -> Array:
    """The last key that each query from j on can see."""
    return lane_numbers() + np.float32(keys - queries + j if causal else keys)


@helper()
def _against(keys: Array, queries: Array, out: Array) -> None:
    """out[key, query] = their dot product. Whole registers are filled."""
    lanes = -(-len(queries) // LANES) * LANES
    product(keys, queries.T, out[: len(keys), :lanes], out[:0])


@helper(VIEW, VIEW, VIEW, BOOL, VIEW_OUT, VIEW_OUT, ROWS_OUT)
def _attend_tile(
    q: Array, k: Array, v: Array, causal: bool, y: Array, logs: Array, p: Array
) -> None:
    """One head of a tile of queries. `logs` is one column, or has no rows."""
    if len(q) <= SHORT and 0 < len(k) <= SHORT:
        attend_short(q, k, v, causal, y, logs)
        return
    scale, found = np.float32(1 / np.sqrt(q.shape[1])), _per_query(2, TILE)
    _against(k, q, p)
    for j in range(0, len(q), LANES):
        last_seen = _last_seen(j, len(q), len(k), causal)
        for i in range(len(k) - len(q) + j + 1 if causal else len(k), len(k)):
            store(p, i, j, below(last_seen, np.float32(i), -np.inf, load(p, i, j)))
        top, total = splat(-np.inf), splat(0.0)
        for i in range(len(k)):
            top = maximum(top, load(p, i, j))
        for i in range(len(k)):
            weight = exp((load(p, i, j) - top) * scale)
            store(p, i, j, weight)
            total += weight
        store(found, 0, j, top * scale)
        store(found, 1, j, total)
    product(p[: len(k), : len(q)].T, v, y, p[:0])
    for i in range(len(q)):
        share = np.float32(1) / found[1, i] if len(k) else np.float32(0)
        for j in range(0, y.shape[1], LANES):
            store(y, i, j, load(y, i, j) * share)
    for i in range(len(logs)):
        logs[i, 0] = found[0, i] + np.log(found[1, i]) if len(k) else 0


@helper(*[VIEW] * 6, BOOL, *[VIEW_OUT] * 3, ROWS_OUT, ROWS_OUT)
def _tile_backward(
    dy: Array, y: Array, logs: Array, q: Array, k: Array, v: Array, causal: bool,
    dq: Array, dk: Array, dv: Array, p: Array, ds: Array,
) -> None:  # fmt: skip
    """A = e^(S - logs) and dS = A (dA - <dy, y>), for one head of a tile of queries."""
    if len(q) <= SHORT and 0 < len(k) <= SHORT:
        short_backward(dy, y, logs, q, k, v, causal, dq, dk, dv)
        return
    scale, given = np.float32(1 / np.sqrt(q.shape[1])), _per_query(2, TILE)
    for j in range(0, TILE, LANES):
        store(given, 0, j, 0.0)
        store(given, 1, j, 0.0)
    for i in range(len(q)):
        pull = splat(0.0)
        for j in range(0, y.shape[1], LANES):
            pull += load(dy, i, j) * load(y, i, j)
        given[0, i], given[1, i] = logs[i, 0], lane_sum(pull)
    _against(k, q, p)
    _against(v, dy, ds)
    for j in range(0, len(q), LANES):
        last_seen = _last_seen(j, len(q), len(k), causal)
        for i in range(len(k) - len(q) + j + 1 if causal else len(k), len(k)):
            store(p, i, j, below(last_seen, np.float32(i), -np.inf, load(p, i, j)))
        log_total, pull = load(given, 0, j), load(given, 1, j)
        for i in range(len(k)):
            weight = exp(load(p, i, j) * scale - log_total)
            store(p, i, j, weight)
            store(ds, i, j, weight * (load(ds, i, j) - pull) * scale)
    product(p[: len(k), : len(q)], dy, dv, dv)
    product(ds[: len(k), : len(q)], q, dk, dk)
    product(ds[: len(k), : len(q)].T, k, dq, p[:0])


@helper(ROWS, ROWS, ROWS, INT, INT, BOOL, ROWS_OUT, ROWS_OUT, ROWS_OUT)
def _attend_head(
    q: Array, k: Array, v: Array, h: int, heads: int, causal: bool, y: Array, logs: Array, p: Array
) -> None:
    width = q.shape[1] // heads
    head = slice(h * width, (h + 1) * width)
    for top in range(0, len(q), TILE):
        end = min(top + TILE, len(q))
        seen = _seen(end, len(q), len(k), causal)
        outputs = y[top:end, head], logs[top:end, h : h + 1]
        _attend_tile(q[top:end, head], k[:seen, head], v[:seen, head], causal, *outputs, p)


@helper()
def _share(part: int, parts: int, sequences: int, apart: bool) -> tuple[int, int, int, int]:
    """A part's (first, stop) sequences, and its (part, parts) of their heads.

    Many sequences that lie apart are cut as the products cut their rows, so they stay in one cache.
    """
    if apart and sequences >= 16 * parts:
        some = span(sequences, 1, part, parts)
        return some.start, some.stop, 0, 1
    return 0, sequences, part, parts


@shared_kernel(*[ROWS] * 3, *[INDEX] * 3, INDEX_OUT, INT, BOOL, *[ROWS_OUT] * 3)
def _forward(
    part: int, parts: int, q: Array, k: Array, v: Array,
    offsets: Array, key_starts: Array, key_lengths: Array, in_order: Array,
    heads: int, causal: bool, y: Array, logs: Array, scratch: Array,
) -> None:  # fmt: skip
    p = matrix(scratch, part * scratch.shape[1], scratch.shape[1] // TILE, TILE)
    first, last, part, parts = _share(part, parts, len(key_starts), True)
    for s in range(first, last):
        rows = slice(offsets[s], offsets[s + 1])
        keys = slice(key_starts[s], key_starts[s] + key_lengths[s])
        if len(logs) or rows.stop - rows.start != 1:
            for h in range((part - s * heads) % parts, heads, parts):
                _attend_head(q[rows], k[keys], v[keys], h, heads, causal, y[rows], logs[rows], p)
        elif s % parts == part:
            one_query(q[rows], k[keys], v[keys], in_order, heads, 0, heads, y[rows], p)


@shared_kernel(*[ROWS] * 6, *[INDEX] * 3, BOOL, BOOL, *[ROWS_OUT] * 4)
def _backward(
    part: int, parts: int, dy: Array, y: Array, logs: Array, q: Array, k: Array, v: Array,
    offsets: Array, key_starts: Array, key_lengths: Array, apart: bool, causal: bool,
    dq: Array, dk: Array, dv: Array, scratch: Array,
) -> None:  # fmt: skip
    """A part takes whole heads, unless the keys lie apart, because sequences may share them."""
    heads, half = logs.shape[1], scratch.shape[1] // 2
    width = q.shape[1] // heads
    p = matrix(scratch, 2 * part * half, half // TILE, TILE)
    ds = matrix(scratch, (2 * part + 1) * half, half // TILE, TILE)
    first, last, part, parts = _share(part, parts, len(key_starts), apart)
    for s in range(first, last):
        stop = offsets[s + 1]
        for h in range(part, heads, parts):
            head = slice(h * width, (h + 1) * width)
            for top in range(offsets[s], stop, TILE):
                rows = slice(top, min(top + TILE, stop))
                seen = _seen(rows.stop, stop, key_lengths[s], causal)
                keys = slice(key_starts[s], key_starts[s] + seen)
                _tile_backward(
                    dy[rows, head], y[rows, head], logs[rows, h : h + 1],
                    q[rows, head], k[keys, head], v[keys, head], causal,
                    dq[rows, head], dk[keys, head], dv[keys, head], p, ds,
                )  # fmt: skip


def _plan(q: Array, keys: Any, tiles: int) -> tuple[int, Array]:
    """How many threads to use, and for each of them room for that many tiles of weights."""
    threads = max(1, min(own.threads, q.size * max(keys.longest, LANES) * 4 // GRAIN))
    return threads, np.empty((threads, tiles * keys.longest * TILE), np.float32)


def attention(
    q: Array, k: Array, v: Array, queries: Any, keys: Any, heads: int, causal: bool,
    logsumexp: Array = None,
) -> Array:  # fmt: skip
    y, logs = np.empty_like(q), NOTHING if logsumexp is None else logsumexp
    threads, scratch = _plan(q, keys, -(-heads // TILE))
    spans = queries.offsets, keys.starts, keys.lengths
    _forward(threads, q, k, v, *spans, _IN_ORDER, heads, causal, y, logs, scratch)
    return y


def attention_backward(
    dy: Array, q: Array, k: Array, v: Array, queries: Any, keys: Any, heads: int, causal: bool,
    y: Array, logsumexp: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    if y is None:
        logsumexp = np.empty((len(q), heads), np.float32)
        y = attention(q, k, v, queries, keys, heads, causal, logsumexp)
    dq, dk, dv = np.empty_like(q), np.zeros(k.shape, np.float32), np.zeros(v.shape, np.float32)
    threads, scratch = _plan(q, keys, 2)
    spans = queries.offsets, keys.starts, keys.lengths, keys.end_to_end
    _backward(threads, dy, y, logsumexp, q, k, v, *spans, causal, dq, dk, dv, scratch)
    return dq, dk, dv

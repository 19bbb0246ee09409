"""Launchers of attention.cu, which uses tensor cores, and of plain_attention.cu."""

from typing import Any

import numpy as np

from .device import Array, cupy, empty, has_tf32, one_call, queue
from .launch import blocks, launch
from .rows import gather_rows, gather_rows_backward

_WIDEST = 128  # the head that a warp's registers hold


@one_call
def _bounds(packing: Any) -> Any:
    """The first row and the stop of each sequence, then empty ones up to one of few sizes."""
    bounds = np.zeros((max(1024, 1 << len(packing).bit_length()), 2), np.int32)
    bounds[: len(packing), 0] = packing.starts
    bounds[: len(packing), 1] = packing.starts + packing.lengths
    return bounds


def _spans(queries: Any, keys: Any, causal: bool, by_key: bool) -> Array:
    """(tokens, 2) the first and the stop of each row's partners, worked out on the card."""
    by_key = by_key and (causal or keys is not queries)
    sides = (keys, queries) if by_key else (queries, keys)

    def partners() -> Array:
        own, other = (queue().upload(_bounds(side), np.int32) for side in sides)
        spans = cupy().empty((sides[0].tokens, 2), np.int32)
        launch("rows.partners", len(own) // 8, 256, own, other, spans, causal, by_key)
        return spans

    return queries.remember(("spans", None if keys is queries else keys, causal, by_key), partners)


def _tiled(keys: Any, width: int, *arrays: Array) -> bool:
    """Whether tensor cores serve. A tile would read what lies between keys that lie apart."""
    aligned = all(x.data.ptr % 16 == 0 for x in arrays)
    return bool(keys.end_to_end) and width <= _WIDEST and aligned and has_tf32()


def _macros(width: int) -> dict[str, int]:
    return {"WIDTH": width, "EXACT": not queue().tf32, "WARPS": 4}


def _plain_sum(inputs: tuple[Array, ...], spans: Array, rows: Array, by_key: bool) -> Array:
    """`inputs` are q, k, v, y, dy and logsumexp."""
    heads = inputs[-1].shape[1]
    width = rows.shape[1] // heads
    out = empty(len(spans), rows.shape[1])
    cells = len(spans) * heads
    arguments = *inputs, spans, rows, out, by_key, width**-0.5, heads, width, cells
    launch("plain_attention.attention_sum", blocks(cells, 4), 128, *arguments)
    return out


def attention(
    q: Array, k: Array, v: Array, queries: Any, keys: Any, heads: int, causal: bool,
    logsumexp: Array = None,
) -> Array:  # fmt: skip
    logsumexp = empty(len(q), heads) if logsumexp is None else logsumexp
    width = q.shape[1] // heads
    spans = _spans(queries, keys, causal, False)
    if not _tiled(keys, width, q, k, v):
        arguments = q, k, spans, logsumexp, width**-0.5, heads, width, logsumexp.size
        launch("plain_attention.attention_logs", blocks(logsumexp.size, 4), 128, *arguments)
        return _plain_sum((q, k, None, None, None, logsumexp), spans, v, False)
    y = empty(*q.shape)
    launch(
        "attention.attention", (blocks(len(q), 16), heads), 128,
        q, k, v, spans, y, logsumexp, width**-0.5, len(q), **_macros(width),
    )  # fmt: skip
    return y


def attention_backward(
    dy: Array, q: Array, k: Array, v: Array, queries: Any, keys: Any, heads: int, causal: bool,
    y: Array = None, logsumexp: Array = None,
) -> tuple[Array, Array, Array]:  # fmt: skip
    if y is None:
        logsumexp = empty(len(q), heads)
        y = attention(q, k, v, queries, keys, heads, causal, logsumexp)
    if not keys.end_to_end or keys.tokens != len(k):  # shared keys add up their gradients
        rows = keys.starts[keys.owners] + keys.places
        own = gather_rows(k, rows), gather_rows(v, rows), queries, type(keys)(keys.lengths)
        dq, *parts = attention_backward(dy, q, *own, heads, causal, y, logsumexp)
        dk, dv = cupy().zeros_like(k), cupy().zeros_like(v)
        for part, grad in zip(parts, (dk, dv), strict=True):
            gather_rows_backward(part, rows, grad)
        return dq, dk, dv

    width = q.shape[1] // heads
    by_query = _spans(queries, keys, causal, False)
    by_key = _spans(queries, keys, causal, True)
    inputs = q, k, v, y, dy, logsumexp
    if not _tiled(keys, width, q, k, v, y, dy):
        dv = _plain_sum((q, k, None, None, None, logsumexp), by_key, dy, True)
        return _plain_sum(inputs, by_query, k, False), _plain_sum(inputs, by_key, q, True), dv
    dq, dk, dv = (empty(*x.shape) for x in (q, k, v))
    launch(
        "attention.attention_backward", (blocks(max(len(q), len(k)), 16), heads, 2), 128,
        *inputs, by_query, by_key, dq, dk, dv, width**-0.5, len(q), len(k),
        **_macros(width),
    )  # fmt: skip
    return dq, dk, dv

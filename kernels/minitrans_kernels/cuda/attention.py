"""Launchers of attention.cu."""

from typing import Any

import numpy as np

from .launch import Array, cupy, empty, launch
from .rows import gather_rows_backward


def _spans(queries: Any, keys: Any, causal: bool, by_key: bool) -> Array:
    """(tokens, 3) on the device. If causal, the last query goes with the last key."""

    def compute() -> Array:
        own, other = (keys, queries) if by_key else (queries, keys)
        first, count = other.starts[own.owners], other.lengths[own.owners]
        later = own.lengths[own.owners] - 1 - own.places  # tokens after this one
        if causal and by_key:
            first, count = first + np.maximum(count - 1 - later, 0), np.minimum(count, later + 1)
        elif causal:
            count = count - later
        return cupy().asarray(np.stack([own.starts[own.owners] + own.places, first, count], axis=1))

    return queries.remember(("spans", None if keys is queries else keys, causal, by_key), compute)


class _Pass:
    def __init__(
        self,
        q: Array,
        k: Array,
        v: Array,
        dy: Array,
        queries: Any,
        keys: Any,
        heads: int,
        causal: bool,
    ) -> None:
        width = q.shape[1] // heads
        self.arrays, self.layout, self.heads = (q, k, v, dy), (queries, keys, causal), heads
        self.shape, self.softmaxes = (width**-0.5, heads, width), empty(len(q), heads, 3)
        arrays = *self.arrays, _spans(*self.layout, False), self.softmaxes
        launch("attention_softmax", *arrays, *self.shape, len(q) * heads, warps=True)

    def sum(self, rows: Array, by_key: bool, of_scores: bool) -> Array:
        spans = _spans(*self.layout, by_key)
        out, cells = empty(len(spans), rows.shape[1]), len(spans) * self.heads
        arrays = *self.arrays, spans, self.softmaxes, rows, out
        launch("attention_sum", *arrays, by_key, of_scores, *self.shape, cells, warps=True)
        return out


def attention(
    q: Array, k: Array, v: Array, queries: Any, keys: Any, heads: int, causal: bool
) -> Array:
    return _Pass(q, k, v, None, queries, keys, heads, causal).sum(v, False, False)


def attention_backward(
    dy: Array, q: Array, k: Array, v: Array, queries: Any, keys: Any, heads: int, causal: bool
) -> tuple[Array, Array, Array]:
    def placed(by_sequence: Array) -> Array:
        """Sequences that share their keys add their gradients."""
        if keys.end_to_end and keys.tokens == len(k):
            return by_sequence
        total = cupy().zeros_like(k)
        gather_rows_backward(by_sequence, keys.starts[keys.owners] + keys.places, total)
        return total

    sums = _Pass(q, k, v, dy, queries, keys, heads, causal).sum
    return sums(k, False, True), placed(sums(q, True, True)), placed(sums(dy, True, False))

"""Multi-head attention: y = softmax(q k^T / sqrt(head width)) v, within each sequence.

q is (query tokens, heads * head width); k and v are (key tokens, heads * head width). Here they
are spread out to (sequences, heads, longest, head width), so that one product serves every head.
"""

from typing import Any

import numpy as np

from ..backend import Array, array_module
from ..packing import Packing
from .activations import softmax, softmax_backward
from .contract import op, require
from .rows import gather_rows, scatter_rows


def split_heads(x: Array, packing: Packing, heads: int) -> Array:
    """(tokens, heads * w) -> (sequences, heads, longest, w), with zeros past each end"""
    padded = gather_rows(x, packing.grid.ravel())
    return padded.reshape(*packing.grid.shape, heads, x.shape[1] // heads).transpose(0, 2, 1, 3)


def merge_heads(x: Array, packing: Packing, rows: int) -> Array:
    """The way back, which is also the gradient of `split_heads`."""
    padded = x.transpose(0, 2, 1, 3).reshape(packing.grid.size, x.shape[1] * x.shape[3])
    return scatter_rows(padded, packing.grid.ravel(), rows)


def visible(xp: Any, queries: Packing, keys: Packing, causal: bool) -> Array:
    """(sequences, 1, queries, keys): who may see whom. The last query goes with the last key."""
    n, m = (xp.asarray(packing.lengths)[:, None, None, None] for packing in (queries, keys))
    i, j = xp.arange(queries.grid.shape[1])[:, None], xp.arange(keys.grid.shape[1])
    return (i < n) & (j <= i + m - n if causal else j < m)


def attention_scores(
    q: Array, k: Array, queries: Packing, keys: Packing, heads: int, causal: bool
) -> Array:
    """S = q k^T / sqrt(w), and -inf where a key is hidden: (sequences, heads, queries, keys)"""
    xp, scale = array_module(q), (q.shape[1] // heads) ** -0.5
    scores = split_heads(q, queries, heads) @ split_heads(k, keys, heads).swapaxes(2, 3)
    return xp.where(visible(xp, queries, keys, causal), scores * scale, -np.inf)


def attention_scores_backward(
    dscores: Array, q: Array, k: Array, queries: Packing, keys: Packing
) -> tuple[Array, Array]:
    """dq = dS k / sqrt(w);  dk = dS^T q / sqrt(w)"""
    heads = dscores.shape[1]
    scaled = dscores * (q.shape[1] // heads) ** -0.5
    dq = scaled @ split_heads(k, keys, heads)
    dk = scaled.swapaxes(2, 3) @ split_heads(q, queries, heads)
    return merge_heads(dq, queries, len(q)), merge_heads(dk, keys, len(k))


def attention_mix(weights: Array, v: Array, queries: Packing, keys: Packing) -> Array:
    """y = A v"""
    return merge_heads(weights @ split_heads(v, keys, weights.shape[1]), queries, queries.tokens)


def attention_mix_backward(
    dy: Array, weights: Array, v: Array, queries: Packing, keys: Packing
) -> tuple[Array, Array]:
    """dA = dy v^T;  dv = A^T dy"""
    heads = weights.shape[1]
    dy = split_heads(dy, queries, heads)
    dweights = dy @ split_heads(v, keys, heads).swapaxes(2, 3)
    return dweights, merge_heads(weights.swapaxes(2, 3) @ dy, keys, len(v))


def check_attention(*arguments: Any) -> None:
    q, k, _, queries, keys, heads, causal = arguments[-7:]
    require(isinstance(queries, Packing) and isinstance(keys, Packing), "attention needs packings")
    require(0 < heads <= q.shape[1] and q.shape[1] % heads == 0, "heads must divide q's width")
    require(queries.end_to_end and queries.tokens == len(q), "the packing does not fit the queries")
    require(
        len(keys) == len(queries) and keys.extent <= len(k), "the packing does not fit the keys"
    )
    if causal and keys is not queries:
        require((keys.lengths >= queries.lengths).all(), "causal attention needs a key a query")


@op(check_attention, q="n d", k="m d", v="m d")
def attention(
    q: Array, k: Array, v: Array, queries: Packing, keys: Packing, heads: int, causal: bool
) -> Array:
    """y = softmax(S) v. A query with no key to see gives zeros."""
    weights = softmax(attention_scores(q, k, queries, keys, heads, causal))
    return attention_mix(weights, v, queries, keys)


@op(check_attention, dy="n d", q="n d", k="m d", v="m d")
def attention_backward(
    dy: Array,
    q: Array,
    k: Array,
    v: Array,
    queries: Packing,
    keys: Packing,
    heads: int,
    causal: bool,
) -> tuple[Array, Array, Array]:
    """(dq, dk, dv): the three steps in reverse. The weights are computed again, not stored."""
    weights = softmax(attention_scores(q, k, queries, keys, heads, causal))
    dweights, dv = attention_mix_backward(dy, weights, v, queries, keys)
    dq, dk = attention_scores_backward(softmax_backward(dweights, weights), q, k, queries, keys)
    return dq, dk, dv

"""Attention (Vaswani et al. 2017, "Attention Is All You Need"), forward and backward.

Read `one_head` first: it is the whole of the mathematics. The rest does the same for every head and
sequence at once. There, q is (query tokens, heads * w), and k and v are (key tokens, heads * w).
They are spread out to (sequences, heads, longest, w), so that one product serves every head.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import Array, array_module
from ..packing import Packing
from .activations import softmax, softmax_backward
from .contract import op, require
from .rows import gather_rows, scatter_rows


def one_head(
    q: Array, k: Array, v: Array, causal: bool = False
) -> tuple[Array, Callable[[Array], tuple[Array, Array, Array]]]:
    """One head over one sequence. q is (n, w), and k and v are (m, w)."""
    xp = array_module(q)
    (n, w), m = q.shape, len(k)
    future = xp.arange(m) > xp.arange(n)[:, None] + m - n  # (n, m)

    S = q @ k.T / w**0.5  # (n, m) how well each query matches each key
    A = softmax(xp.where(future & causal, -np.inf, S))  # (n, m) each row adds up to 1
    y = A @ v  # (n, w)

    def backward(dy: Array) -> tuple[Array, Array, Array]:
        dA, dv = dy @ v.T, A.T @ dy  # (n, m), (m, w)
        dS = A * (dA - (dA * A).sum(axis=1, keepdims=True))  # (n, m)
        dq, dk = dS @ k / w**0.5, dS.T @ q / w**0.5  # (n, w), (m, w)
        return dq, dk, dv

    return y, backward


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
    xp = array_module(q)
    q = split_heads(q, queries, heads)  # (sequences, heads, queries, w)
    k = split_heads(k, keys, heads)  # (sequences, heads, keys, w)
    scores = q @ k.swapaxes(2, 3) * q.shape[3] ** -0.5
    return xp.where(visible(xp, queries, keys, causal), scores, -np.inf)


def attention_scores_backward(
    dscores: Array, q: Array, k: Array, queries: Packing, keys: Packing
) -> tuple[Array, Array]:
    """dq = dS k / sqrt(w);  dk = dS^T q / sqrt(w)"""
    heads = dscores.shape[1]
    scaled = dscores * (q.shape[1] // heads) ** -0.5  # (sequences, heads, queries, keys)
    dq = scaled @ split_heads(k, keys, heads)  # (sequences, heads, queries, w)
    dk = scaled.swapaxes(2, 3) @ split_heads(q, queries, heads)  # (sequences, heads, keys, w)
    return merge_heads(dq, queries, len(q)), merge_heads(dk, keys, len(k))


def attention_mix(weights: Array, v: Array, queries: Packing, keys: Packing) -> Array:
    """y = A v"""
    y = weights @ split_heads(v, keys, weights.shape[1])  # (sequences, heads, queries, w)
    return merge_heads(y, queries, queries.tokens)


def attention_mix_backward(
    dy: Array, weights: Array, v: Array, queries: Packing, keys: Packing
) -> tuple[Array, Array]:
    """dA = dy v^T;  dv = A^T dy"""
    heads = weights.shape[1]
    dy = split_heads(dy, queries, heads)  # (sequences, heads, queries, w)
    dweights = dy @ split_heads(v, keys, heads).swapaxes(2, 3)  # (sequences, heads, queries, keys)
    dv = weights.swapaxes(2, 3) @ dy  # (sequences, heads, keys, w)
    return dweights, merge_heads(dv, keys, len(v))


def check_attention(
    q: Array, k: Array, v: Array, queries: Packing, keys: Packing, heads: int, causal: bool,
    logsumexp: Array = None,
) -> None:  # fmt: skip
    require(isinstance(queries, Packing) and isinstance(keys, Packing), "attention needs packings")
    require(0 < heads <= q.shape[1] and q.shape[1] % heads == 0, "heads must divide q's width")
    require(queries.end_to_end and queries.tokens == len(q), "the packing does not fit the queries")
    require(
        keys.lengths.size == queries.lengths.size and keys.extent <= len(k),
        "the packing does not fit the keys",
    )
    if causal and keys is not queries:
        require((keys.lengths >= queries.lengths).all(), "causal attention needs a key a query")
    require(logsumexp is None or logsumexp.shape[1] == heads, "logsumexp needs a column a head")


@op(check_attention, q="n d", k="m d", v="m d", logsumexp="n h?")
def attention(
    q: Array, k: Array, v: Array, queries: Packing, keys: Packing, heads: int, causal: bool,
    logsumexp: Array = None,
) -> Array:  # fmt: skip
    """y = softmax(S) v. A query with no key to see gives zeros.

    If a (query tokens, heads) `logsumexp` is given, it is set to log(sum(e^S)), or to 0 for those.
    """
    scores = attention_scores(q, k, queries, keys, heads, causal)
    weights = softmax(scores)
    if logsumexp is not None:  # A = e^(S - logsumexp), so any key gives it: take the best
        xp, best = array_module(q), scores.real.argmax(axis=3)[..., None]
        score, weight = (xp.take_along_axis(a, best, axis=3) for a in (scores, weights))
        logs = xp.where(weight == 0, 0, score) - xp.log(xp.where(weight == 0, 1, weight))
        logsumexp[...] = merge_heads(logs, queries, queries.tokens)
    return attention_mix(weights, v, queries, keys)


def _check_saved(dy: Array, *arguments: Any) -> None:
    *inputs, y, logsumexp = arguments
    check_attention(*inputs, logsumexp)  # type: ignore[call-arg]
    require((y is None) == (logsumexp is None), "attention_backward takes y and logsumexp together")


@op(_check_saved, dy="n d", q="n d", k="m d", v="m d", y="n d?", logsumexp="n h?")
def attention_backward(
    dy: Array, q: Array, k: Array, v: Array,
    queries: Packing, keys: Packing, heads: int, causal: bool,
    y: Array = None, logsumexp: Array = None,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """(dq, dk, dv): the three steps in reverse. The weights are made again, and never stored.

    The forward pass's `y` and `logsumexp` spare a kernel from taking that pass again: it works a
    tile at a time, with A = e^(S - logsumexp), and with <dy, y> for the softmax's <dA, A>.
    """
    weights = softmax(attention_scores(q, k, queries, keys, heads, causal))
    dweights, dv = attention_mix_backward(dy, weights, v, queries, keys)
    dq, dk = attention_scores_backward(softmax_backward(dweights, weights), q, k, queries, keys)
    return dq, dk, dv


def _check_repeats(x: Array, head_width: int, times: int) -> None:
    require(head_width > 0 and times > 0, "repeat_heads needs a head width and a count")
    require(x.shape[1] % head_width == 0, "the head width must divide the width")


@op(_check_repeats, x="n d")
def repeat_heads(x: Array, head_width: int, times: int) -> Array:
    """Each head `times` in a row, so that a group of query heads shares one key or value head."""
    heads = x.reshape(len(x), x.shape[1] // head_width, head_width)
    return heads.repeat(times, axis=1).reshape(len(x), x.shape[1] * times)


@op(lambda dy, head_width, times: _check_repeats(dy, head_width * times, times), dy="n d")
def repeat_heads_backward(dy: Array, head_width: int, times: int) -> Array:
    """dx = the sum of dy over each head's copies"""
    width = dy.shape[1] // times
    copies = dy.reshape(len(dy), width // head_width, times, head_width)
    return copies.sum(axis=2).reshape(len(dy), width)

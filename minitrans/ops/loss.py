"""Cross-entropy with label smoothing, squared error, and the choice of tokens."""

from typing import Any

import numpy as np

from ..backend import Array, Ids, array_module, like
from .activations import softmax
from .contract import check_ids, op, require


@op(lambda logits: require(logits.shape[1], "logits need at least one column"), logits="n v")
def log_sum_exp(logits: Array) -> Array:
    """(tokens,) log(sum(e^logits)), so that log p = logits - this."""
    xp, top = array_module(logits), logits.real.max(axis=1)
    return top + xp.log(xp.exp(logits - top[:, None]).sum(axis=1))


@op(dy="n", y="n", logits="n v", skip="n v?")
def log_sum_exp_backward(dy: Array, y: Array, logits: Array, skip: Array = None) -> Array:
    """dlogits = dy softmax(logits), plus `skip`, the gradient that reaches them by another way"""
    dlogits = dy[:, None] * array_module(y).exp(logits - y[:, None])
    return dlogits if skip is None else skip + dlogits


def log_softmax(logits: Array) -> Array:
    return logits - log_sum_exp(logits)[:, None]


def _check_targets(*arguments: Any) -> None:
    logits, targets, smoothing = arguments[-3:]
    check_ids(targets, logits.shape[1], len(logits))
    require(0 <= smoothing <= 1, "label smoothing must lie between 0 and 1")


@op(_check_targets, logits="n v")
def cross_entropy(logits: Array, targets: Ids, smoothing: float = 0.0) -> Array:
    """(tokens,) loss = -sum(q log p), with q = (1 - smoothing) onehot + smoothing / vocabulary"""
    xp = array_module(logits)
    picked = logits[xp.arange(len(logits)), xp.asarray(targets)]
    losses = log_sum_exp(logits) - picked
    return losses + float(smoothing) * (picked - logits.mean(axis=1)) if smoothing else losses


@op(_check_targets, dlosses="n", logits="n v")
def cross_entropy_backward(
    dlosses: Array, logits: Array, targets: Ids, smoothing: float = 0.0
) -> Array:
    """dlogits = dloss (p - q)"""
    xp = array_module(logits)
    difference = softmax(logits) - float(smoothing) / logits.shape[1]
    difference[xp.arange(len(logits)), xp.asarray(targets)] -= 1 - float(smoothing)
    return dlosses[:, None] * difference


def _check_shared_targets(logits: Array, targets: Ids, shares: Any, smoothing: float) -> None:
    _check_targets(logits, targets, smoothing)
    require(np.shape(shares) == (len(logits),), "the loss needs a share for each row")


@op(_check_shared_targets, logits="n v")
def cross_entropy_with_gradient(
    logits: Array, targets: Ids, shares: Any, smoothing: float
) -> tuple[Array, Array]:
    """(1,) sum(share * loss), and its gradient dlogits. The shares are host numbers."""
    dlosses = like(shares, logits)  # (tokens,)
    total = (dlosses * cross_entropy(logits, targets, smoothing)).sum(keepdims=True)
    return total, cross_entropy_backward(dlosses, logits, targets, smoothing)


@op(y="n d", targets="n d")
def squared_error(y: Array, targets: Array) -> Array:
    """(rows,) loss = the mean over a row's features of (y - target)^2"""
    difference = y - targets
    return (difference * difference).mean(axis=1)


@op(dlosses="n", y="n d", targets="n d")
def squared_error_backward(dlosses: Array, y: Array, targets: Array) -> Array:
    """dy = dloss 2 (y - target) / features"""
    return dlosses[:, None] * (2 / y.shape[1]) * (y - targets)


@op(lambda scores, k: require(1 <= k <= scores.shape[1], "k is out of range"), scores="n v")
def top_k(scores: Array, k: int) -> tuple[Array, Array]:
    """The k highest scores of each row and their columns, best first, the lower column on a tie."""
    xp = array_module(scores)
    ids = scores.argmax(axis=1)[:, None] if k == 1 else xp.argsort(-scores, kind="stable")[:, :k]
    return xp.take_along_axis(scores, ids, axis=1), ids


def _check_shares(weights: Array, shares: Any) -> None:
    require(weights.shape[1] and np.shape(shares) == (len(weights),), "pick needs a share a row")


@op(_check_shares, weights="n v")
def pick(weights: Array, shares: Any) -> Array:
    """(rows,) the column where a row's running sum reaches its share of the total.

    With host `shares` that are uniform in (0, 1), column j comes in proportion to weights[j].
    """
    totals = weights.cumsum(axis=1, dtype=np.float64)
    return (totals < like(shares, totals)[:, None] * totals[:, -1:]).sum(axis=1)

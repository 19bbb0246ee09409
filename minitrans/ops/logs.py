"""Sums of probabilities that are kept as logarithms, so that none is too small for float32.

The gradient of log(sum(e^x)) is each term's share of the sum, which lies between 0 and 1. So no
backward pass here divides by a probability.
"""

import math

from ..backend import Array, Ids, array_module
from .contract import check_ids, op
from .rows import gather_rows, scatter_rows

NEVER = -1e30  # log 0, but finite, so that differences are never NaN
IMPOSSIBLE = math.log(1e-20)  # a model's answer for a token that no weights would let it write


def log_add(*terms: Array) -> Array:
    """log(e^a + e^b + ...)"""
    xp = array_module(terms[0])
    stacked = xp.stack(terms)
    top = stacked.real.max(axis=0)
    return top + xp.log(xp.exp(stacked - top).sum(axis=0))


def log_sigmoid(x: Array) -> Array:
    """-log(1 + e^-x). Its slope is sigmoid(-x), and log(1 - sigmoid(x)) is log_sigmoid(-x)."""
    xp = array_module(x)
    below = x * (x.real < 0)  # min(x, 0), so that nothing overflows
    return below - xp.log(1 + xp.exp(2 * below - x))


@op(lambda x, index, rows, empty: check_ids(index, rows, len(x)), x="n d")
def scatter_log_sum_exp(x: Array, index: Ids, rows: int, empty: float) -> Array:
    """y[r] = log(the sum of e^x[i] over the i with index[i] = r), or `empty` if that is log 0"""
    xp = array_module(x)
    top = xp.full((rows, x.shape[1]), NEVER, x.real.dtype)
    xp.maximum.at(top, xp.asarray(index), x.real)
    totals = scatter_rows(xp.exp(x - top[xp.asarray(index)]), index, rows)
    possible = top > NEVER / 2
    return xp.where(possible, top + xp.log(xp.where(possible, totals, 1)), empty)


@op(lambda dy, y, x, index: check_ids(index, len(y), len(x)), dy="r d", y="r d", x="n d")
def scatter_log_sum_exp_backward(dy: Array, y: Array, x: Array, index: Ids) -> Array:
    """dx[i] = dy[r] e^(x[i] - y[r]), with r = index[i]"""
    return gather_rows(dy, index) * array_module(x).exp(x - gather_rows(y, index))

"""The likeliest ways to go on by one token."""

from functools import cache
from typing import Any

import numpy as np

from ..backend import Array, Ids, kernels_for, kernels_on, to_host
from ..ops.loss import log_sum_exp, top_k
from .search import Repeats, Rules

_NO_TOTALS = np.empty(0, np.float32)
_NO_BANS: Ids = np.empty(0, np.int64)


def best_extensions(
    logits: Array,
    totals: Array,
    count: int,
    rules: Rules,
    live: Ids,
    written: Ids,
    repeats: Repeats,
) -> tuple[Array, Ids, Ids]:
    """Each live sentence's `count` best extensions that the rules allow, best first.

    `totals` are the log-probabilities of its rows so far: (sentences, width). Returns those of the
    extensions, the rows that they extend, and their tokens, each (sentences, count).
    """
    sentences, width = totals.shape
    count = min(count, width * logits.shape[1])
    plain = type(logits) is not np.ndarray or logits.dtype != np.float32
    kernel = None if plain or not (kernels_on.get() and logits.flags.carray) else _kernel()
    log_totals, banned = _NO_TOTALS, rules.bans(written.shape[1])
    if kernel is None or banned is None:
        log_totals, banned = log_sum_exp(logits), _NO_BANS
        rules.apply(logits, live.repeat(width), written, repeats)
    if kernel is not None:
        return kernel(logits, log_totals, banned, totals, count)  # type: ignore[no-any-return]

    k = min(count, logits.shape[1])
    values, ids = top_k(logits, k)  # (sentences * width, k)
    extended = totals.reshape(-1, 1) + to_host(values - log_totals[:, None])
    order = (-extended).reshape(sentences, -1).argsort(kind="stable")[:, :count]
    order = order + np.arange(0, extended.size, width * k)[:, None]
    return extended.take(order), order // k, to_host(ids).take(order)


@cache
def _kernel() -> Any:
    if not kernels_for(np):
        return None
    from minitrans_kernels.cpu.program import best_extensions

    return best_extensions

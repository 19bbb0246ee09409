"""The choice of tokens that follows each step of a program."""

import numpy as np
from numba import types

from .jit import FLOAT, INDEX, INDEX_OUT, ROW_OUT, ROWS_OUT, Array, helper, kernel
from .logits import pick
from .sharing import VALUES, shared_kernel, span
from .simd import LANES, any_reaches, exp, lane_max, lane_sum, load, maximum, splat, store

TOTALS = types.float64[:, ::1]
STRIDE = 4 * LANES


@helper()
def _highest(logits: Array, i: int, j: int) -> Array:
    """Of STRIDE logits, in each lane."""
    first = maximum(load(logits, i, j, -np.inf), load(logits, i, j + LANES, -np.inf))
    second = maximum(
        load(logits, i, j + 2 * LANES, -np.inf), load(logits, i, j + 3 * LANES, -np.inf)
    )
    return maximum(first, second)


@helper()
def _log_total(logits: Array, i: int) -> np.float32:
    size, top, total = logits.shape[1], splat(-np.inf), 0.0
    for j in range(0, size, STRIDE):
        top = maximum(top, _highest(logits, i, j))
    largest = lane_max(top)
    for first in range(0, size, 32 * LANES):  # short float32 sums into one float64 sum
        part = splat(0.0)
        for j in range(first, min(first + 32 * LANES, size), 2 * LANES):
            left, right = load(logits, i, j, -np.inf), load(logits, i, j + LANES, -np.inf)
            part += exp(left - largest) + exp(right - largest)
        total += lane_sum(part)
    return np.float32(largest + np.log(total))


@helper()
def _insert(total: float, row: int, token: int, best: Array, parents: Array, tokens: Array) -> None:
    place = len(best) - 1
    while place > 0 and total > best[place - 1]:
        best[place] = best[place - 1]
        parents[place] = parents[place - 1]
        tokens[place] = tokens[place - 1]
        place -= 1
    best[place], parents[place], tokens[place] = total, row, token


@shared_kernel(ROWS_OUT, ROW_OUT, INDEX, TOTALS, TOTALS, INDEX_OUT, INDEX_OUT)
def _extend(
    part: int, parts: int, logits: Array, log_totals: Array, banned: Array, totals: Array,
    best: Array, parents: Array, tokens: Array,
) -> None:  # fmt: skip
    (sentences, width), size = totals.shape, logits.shape[1]
    some = span(sentences, 1, part, parts)
    for s in range(some.start, some.stop):
        for place in range(best.shape[1]):
            best[s, place], parents[s, place], tokens[s, place] = -np.inf, s * width, 0
        for row in range(s * width, (s + 1) * width):
            so_far = totals[s, row - s * width]
            log_total = log_totals[row] if len(log_totals) else _log_total(logits, row)
            for token in banned:
                logits[row, token] = -np.inf
            floor = np.float32(-np.inf)  # a logit below it cannot be among the best
            for first in range(0, size if so_far > -np.inf else 0, STRIDE):
                if not any_reaches(_highest(logits, row, first), max(floor, np.float32(-3e38))):
                    continue
                for token in range(first, min(first + STRIDE, size)):
                    total = so_far + np.float32(logits[row, token] - log_total)
                    if total > best[s, -1]:
                        _insert(total, row, token, best[s], parents[s], tokens[s])
                floor = np.float32(best[s, -1] - so_far + log_total)
                floor -= np.float32(1e-5) * (abs(floor) + abs(log_total))


@kernel(ROWS_OUT, INDEX, FLOAT, ROW_OUT, ROWS_OUT)
def _tempered(logits: Array, banned: Array, scale: float, log_totals: Array, out: Array) -> None:
    for i in range(len(logits)):
        log_totals[i], top = _log_total(logits, i), splat(-np.inf)
        for token in banned:
            logits[i, token] = -np.inf
        for j in range(0, logits.shape[1], STRIDE):
            top = maximum(top, _highest(logits, i, j))
        largest = lane_max(top)
        for j in range(0, logits.shape[1], LANES):
            store(out, i, j, exp((load(logits, i, j) - largest) * scale))


def _check_banned(banned: Array, size: int) -> None:
    if len(banned) and not 0 <= banned[0] <= banned[-1] < size:  # they are sorted
        raise IndexError(f"a banned token lies outside the {size} logits")


def drawn_tokens(logits: Array, banned: Array, scale: float, uniform: Array) -> tuple[Array, Array]:
    """(rows, 1) each: the log-probability and the id of a draw from softmax(scale * logits)."""
    _check_banned(banned, logits.shape[1])
    log_totals, weights = np.empty(len(logits), np.float32), np.empty_like(logits)
    _tempered(logits, banned, scale, log_totals, weights)
    ids = pick(weights, uniform)
    return (logits[np.arange(len(ids)), ids] - log_totals)[:, None], ids[:, None]


def best_extensions(
    logits: Array, log_totals: Array, banned: Array, totals: Array, count: int
) -> tuple[Array, Array, Array]:
    """With no `banned` token. If `log_totals` is empty, they are those of these logits."""
    _check_banned(banned, logits.shape[1])
    shape = len(totals), count
    found = np.empty(shape), np.empty(shape, np.int64), np.empty(shape, np.int64)
    threads = min(logits.size // VALUES, len(totals))
    _extend(threads, logits, log_totals, banned, np.ascontiguousarray(totals), *found)
    return found

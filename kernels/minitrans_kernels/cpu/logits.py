"""Passes over rows of logits: the softmax, the loss, and the choice of tokens."""

import math

import numpy as np
from numba import types

from .jit import FLOAT, INDEX, INDEX_OUT, INT, ROW, ROW_OUT, ROWS, ROWS_OUT, Array, helper, kernel
from .sharing import VALUES, shared_kernel, span
from .simd import LANES, any_reaches, below, exp, lane_max, lane_sum, load, maximum, splat, store


@helper(ROWS, INT, ROWS_OUT)
def _powers(logits: Array, i: int, out: Array) -> tuple[float, float, float]:
    """Row i's maximum, the sum of e^(logit - maximum), and its mean. `out` may take the powers."""
    size, top, plain, total = logits.shape[1], splat(-np.inf), splat(0.0), 0.0
    for j in range(0, size, LANES):
        top = maximum(top, load(logits, i, j, -np.inf))
        plain += load(logits, i, j)
    largest = lane_max(top)
    for first in range(0, size, 32 * LANES):  # short float32 sums into one float64 sum
        part = splat(0.0)
        for j in range(first, min(first + 32 * LANES, size), LANES):
            power = exp(load(logits, i, j, -np.inf) - largest)
            part += power
            if len(out):
                store(out, i, j, power)
        total += lane_sum(part)
    return largest, total, lane_sum(plain) / size


@shared_kernel(ROWS, ROWS_OUT)
def _summarise(part: int, parts: int, logits: Array, out: Array) -> None:
    rows = span(len(logits), 1, part, parts)
    for i in range(rows.start, rows.stop):
        largest, total, mean = _powers(logits, i, out[:0])
        out[0, i], out[1, i] = largest + np.log(total), mean


def _logsumexp_and_mean(logits: Array) -> Array:
    both = np.empty((2, len(logits)), np.float32)
    _summarise(logits.size // VALUES, logits, both)
    return both


def log_sum_exp(logits: Array) -> Array:
    return _logsumexp_and_mean(logits)[0]


@kernel(ROW, ROW, ROWS, ROWS, ROWS_OUT)
def _by_softmax(dy: Array, y: Array, logits: Array, skip: Array, dlogits: Array) -> None:
    for i in range(len(logits)):
        for j in range(0, logits.shape[1], LANES):
            value = dy[i] * exp(load(logits, i, j) - y[i])
            store(dlogits, i, j, value + load(skip, i, j) if len(skip) else value)


def log_sum_exp_backward(dy: Array, y: Array, logits: Array, skip: Array | None) -> Array:
    dlogits = np.empty_like(logits)
    _by_softmax(dy, y, logits, logits[:0] if skip is None else skip, dlogits)
    return dlogits


def cross_entropy(logits: Array, targets: Array, smoothing: float) -> Array:
    logsumexp, means = _logsumexp_and_mean(logits)
    picked = logits[np.arange(len(logits)), targets]
    return logsumexp - picked + (np.float32(smoothing) * (picked - means) if smoothing else 0)


@shared_kernel(ROW, ROWS, INDEX, FLOAT, ROW_OUT, ROWS_OUT)
def _with_gradient(
    part: int, parts: int, shares: Array, logits: Array, targets: Array, smoothing: float,
    losses: Array, out: Array,
) -> None:  # fmt: skip
    size, rows = logits.shape[1], span(len(logits), 1, part, parts)
    for i in range(rows.start, rows.stop):
        largest, total, mean = _powers(logits, i, out)
        picked = logits[i, targets[i]]
        spread = smoothing * (picked - mean) if smoothing else 0.0
        losses[i] = shares[i] * (largest - picked + np.log(total) + spread)
        scale, floor = shares[i] / total, shares[i] * smoothing / size
        for j in range(0, size, LANES):
            store(out, i, j, load(out, i, j) * scale - floor)
        out[i, targets[i]] -= shares[i] * (1 - smoothing)


def cross_entropy_with_gradient(
    logits: Array, targets: Array, shares: Array, smoothing: float
) -> tuple[Array, Array]:
    losses, dlogits = np.empty(len(logits), np.float32), np.empty_like(logits)
    shares = np.ascontiguousarray(shares, np.float32)
    targets = np.ascontiguousarray(targets, np.int64)
    _with_gradient(logits.size // VALUES, shares, logits, targets, smoothing, losses, dlogits)
    return losses.sum(keepdims=True), dlogits


def cross_entropy_backward(
    dlosses: Array, logits: Array, targets: Array, smoothing: float
) -> Array:
    return cross_entropy_with_gradient(logits, targets, dlosses, smoothing)[1]


@kernel(ROWS, ROWS_OUT)
def _softmax(scores: Array, p: Array) -> None:
    for i in range(len(scores)):
        largest, total, _ = _powers(scores, i, p)
        for j in range(0, p.shape[1], LANES):
            if largest == -np.inf:
                store(p, i, j, below(load(scores, i, j), 0.0, 0.0, load(scores, i, j)))  # NaN stays
            else:
                store(p, i, j, load(p, i, j) * (1 / total))


def softmax(scores: Array) -> Array:
    p, shape = np.empty_like(scores), (math.prod(scores.shape[:-1]), scores.shape[-1])
    _softmax(scores.reshape(shape), p.reshape(shape))
    return p


@kernel(ROWS, types.float64[::1], types.int64[::1])
def _pick(weights: Array, shares: Array, ids: Array) -> None:
    size = weights.shape[1]
    for i in range(len(weights)):
        total, block = 0.0, 0
        for first in range(0, size, LANES):
            total += lane_sum(load(weights, i, first))
        left, ids[i] = shares[i] * total, 0
        for first in range(0, size, LANES):
            part = lane_sum(load(weights, i, first))
            if part > 0:
                block = first
                if part >= left:
                    break
                left -= part
        for j in range(block, min(block + LANES, size)):  # rounding never leads to a weight of 0
            if weights[i, j] > 0:
                ids[i], left = j, left - weights[i, j]
                if left <= 0:
                    break


def pick(weights: Array, shares: Array) -> Array:
    ids = np.empty(len(weights), np.int64)
    _pick(weights, np.array(shares, np.float64), ids)
    return ids


@kernel(ROWS, ROWS_OUT, INDEX_OUT)
def _top_k(scores: Array, values: Array, ids: Array) -> None:
    size, k = scores.shape[1], values.shape[1]
    for i in range(len(scores)):
        # The k-th highest of the lanes' maxima is a floor under the k best scores.
        top, floor, found = splat(-np.inf), np.float32(np.inf), 0
        for j in range(0, size, LANES):
            top = maximum(top, load(scores, i, j, -np.inf))
        for _ in range(min(k, LANES + 1)):
            floor = lane_max(below(top, floor, top, -np.inf))
        for first in range(0, size, LANES):
            if not any_reaches(load(scores, i, first, -np.inf), floor):
                continue
            for j in range(first, min(first + LANES, size)):
                score, place = scores[i, j], min(found, k - 1)
                if not score < floor and (found < k or score > values[i, place]):  # insertion sort
                    found += 1
                    while place > 0 and score > values[i, place - 1]:
                        values[i, place], ids[i, place] = values[i, place - 1], ids[i, place - 1]
                        place -= 1
                    values[i, place], ids[i, place] = score, j


def top_k(scores: Array, k: int) -> tuple[Array, Array]:
    values, ids = np.empty((len(scores), k), np.float32), np.empty((len(scores), k), np.int64)
    _top_k(scores, values, ids)
    return values, ids

"""One head of attention over a handful of tokens, a query at a time: the keys take the lanes.

Setting up the matrix products of `attention.py` would take several times as long as these sums.
"""

import numpy as np

from .jit import BOOL, VIEW, VIEW_OUT, Array, helper
from .simd import LANES, below, exp, lane_max, lane_numbers, lane_sum, load, splat, store
from .views import on_stack

SHORT = 4  # the most queries and keys; they fit the narrowest register
_per_key = on_stack(2 * LANES)


@helper()
def _dot(a: Array, i: int, b: Array, j: int) -> float:
    total = splat(0.0)
    for c in range(0, a.shape[1], LANES):
        total += load(a, i, c) * load(b, j, c)
    return lane_sum(total)  # type: ignore[no-any-return]


@helper()
def _dots(a: Array, i: int, b: Array, seen: int, rest: float) -> Array:
    """a[i] . b[j] in lane j, and `rest` in the lanes from `seen` on."""
    dots = splat(0.0)
    for j in range(seen):
        dots = below(lane_numbers(), np.float32(j), dots, _dot(a, i, b, j))
    return below(lane_numbers(), np.float32(seen), dots, rest)


@helper(VIEW, VIEW, VIEW, BOOL, VIEW_OUT, VIEW_OUT)
def attend_short(q: Array, k: Array, v: Array, causal: bool, y: Array, logs: Array) -> None:
    """y = softmax(S) v. `logs` is one column, or has no rows."""
    scale, p = np.float32(1 / np.sqrt(q.shape[1])), _per_key(1, LANES)
    for i in range(len(q)):
        seen = len(k) - len(q) + i + 1 if causal else len(k)
        scores = _dots(q, i, k, seen, -np.inf) * scale
        top = lane_max(scores)
        weights = exp(scores - top)
        total = lane_sum(weights)
        store(p, 0, 0, weights * (np.float32(1) / total))
        if len(logs):
            logs[i, 0] = top + np.log(total)
        for c in range(0, y.shape[1], LANES):
            mixed = splat(0.0)
            for j in range(seen):
                mixed += load(v, j, c) * p[0, j]
            store(y, i, c, mixed)


@helper(*[VIEW] * 6, BOOL, *[VIEW_OUT] * 3)
def short_backward(
    dy: Array, y: Array, logs: Array, q: Array, k: Array, v: Array, causal: bool,
    dq: Array, dk: Array, dv: Array,
) -> None:  # fmt: skip
    """A = e^(S - logs) and dS = A (dA - <dy, y>). Row 0 of p is A, and row 1 is dS."""
    scale, p = np.float32(1 / np.sqrt(q.shape[1])), _per_key(2, LANES)
    for i in range(len(q)):
        seen = len(k) - len(q) + i + 1 if causal else len(k)
        weights = exp(_dots(q, i, k, seen, -np.inf) * scale - logs[i, 0])
        store(p, 0, 0, weights)
        store(p, 1, 0, weights * (_dots(dy, i, v, seen, 0.0) - _dot(dy, i, y, i)) * scale)
        for c in range(0, y.shape[1], LANES):
            total = splat(0.0)
            for j in range(seen):
                total += load(k, j, c) * p[1, j]
                store(dk, j, c, load(dk, j, c) + load(q, i, c) * p[1, j])
                store(dv, j, c, load(dv, j, c) + load(dy, i, c) * p[0, j])
            store(dq, i, c, total)

"""CTC's forward-backward recursion, a sequence at a time."""

import math
from typing import Any

import numpy as np
from numba import types

from .jit import INDEX, ROW_OUT, ROWS, ROWS_OUT, Array, helper, kernel


@helper()
def _log_add(a: float, b: float, c: float) -> float:
    """The sum is held in float64. Its small part, the logarithm, needs only float32."""
    a, b = max(a, b), min(a, b)
    high, c = max(a, c), min(a, c)
    if max(b, c) <= high - 20:  # this includes -inf
        return high
    rest = math.exp(np.float32(c - high)) + (math.exp(np.float32(b - high)) if b > high - 20 else 0)
    return high + math.log(np.float32(1 + rest))


@kernel(ROWS, INDEX, INDEX, INDEX, ROW_OUT, ROWS_OUT, types.float64[:, ::1])
def _ctc(
    log_probs: Array, slot_offsets: Array, ids: Array, offsets: Array,
    losses: Array, posterior: Array, table: Array,
) -> None:  # fmt: skip
    for i in range(len(losses)):
        first, slots = slot_offsets[i], slot_offsets[i + 1] - slot_offsets[i]
        target = ids[offsets[i] : offsets[i + 1]]
        states = 2 * len(target) + 1
        for t in range(slots):
            for s in range(states):
                paths = 0.0 if s < 2 and not t else -np.inf
                if t and s >= states - 2 * (slots - t):  # an earlier state cannot reach the end
                    skips = s % 2 and s > 1 and target[s // 2] != target[s // 2 - 1]
                    step = table[t - 1, s - 1] if s else -np.inf
                    paths = _log_add(
                        table[t - 1, s], step, table[t - 1, s - 2] if skips else -np.inf
                    )
                table[t, s] = paths + log_probs[first + t, target[s // 2] if s % 2 else 0]
        last, later = table[slots - 1], table[slots]  # later: from a state at t + 1 to the end
        total = _log_add(last[states - 1], last[states - 2] if states > 1 else -np.inf, -np.inf)
        losses[i] = -total
        for t in range(slots - 1, -1, -1):
            for s in range(min(states, 2 * t + 2)):  # a later one cannot be reached by now
                paths = 0.0 if s >= states - 2 else -np.inf
                if t < slots - 1:
                    skips = s % 2 and s + 2 < states and target[s // 2] != target[s // 2 + 1]
                    step = later[s + 1] if s + 1 < states else -np.inf
                    paths = _log_add(later[s], step, later[s + 2] if skips else -np.inf)
                label, share = target[s // 2] if s % 2 else 0, table[t, s] + paths - total
                if not share < -40:
                    posterior[first + t, label] += math.exp(np.float32(share))
                later[s] = paths + log_probs[first + t, label]


def ctc(log_probs: Array, slots: Any, targets: Any) -> tuple[Array, Array]:
    losses, posterior = np.empty(len(slots), np.float32), np.zeros_like(log_probs)
    table = np.empty((slots.longest + 1, 2 * targets.packing.longest + 1))
    ids = np.ascontiguousarray(targets.ids, np.int64)
    _ctc(log_probs, slots.offsets, ids, targets.packing.offsets, losses, posterior, table)
    return losses, posterior

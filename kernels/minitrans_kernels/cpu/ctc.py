"""CTC's forward-backward recursion, a sequence at a time."""

import math
from typing import Any

import numpy as np
from numba import types

from .jit import INDEX, ROW_OUT, ROWS, ROWS_OUT, Array, helper, kernel


@helper()
def _log_add(a: float, b: float) -> float:
    high, low = (a, b) if a > b else (b, a)
    return high if low == -np.inf or low < high - 20 else high + math.log1p(math.exp(low - high))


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
                paths = 0.0 if s < 2 else -np.inf
                if t:
                    paths = _log_add(table[t - 1, s], table[t - 1, s - 1] if s else -np.inf)
                    if s % 2 and s > 1 and target[s // 2] != target[s // 2 - 1]:
                        paths = _log_add(paths, table[t - 1, s - 2])
                table[t, s] = paths + log_probs[first + t, target[s // 2] if s % 2 else 0]
        last, later = table[slots - 1], table[slots]  # later: from a state at t + 1 to the end
        total = _log_add(last[states - 1], last[states - 2] if states > 1 else -np.inf)
        losses[i] = -total
        for t in range(slots - 1, -1, -1):
            for s in range(states):
                paths = 0.0 if s >= states - 2 else -np.inf
                if t < slots - 1:
                    paths = _log_add(later[s], later[s + 1] if s + 1 < states else -np.inf)
                    if s % 2 and s + 2 < states and target[s // 2] != target[s // 2 + 1]:
                        paths = _log_add(paths, later[s + 2])
                label = target[s // 2] if s % 2 else 0
                posterior[first + t, label] += math.exp(table[t, s] + paths - total)
                later[s] = paths + log_probs[first + t, label]


def ctc(log_probs: Array, slots: Any, targets: Any) -> tuple[Array, Array]:
    losses, posterior = np.empty(len(slots), np.float32), np.zeros_like(log_probs)
    table = np.empty((slots.longest + 1, 2 * targets.packing.longest + 1))
    ids = np.ascontiguousarray(targets.ids, np.int64)
    _ctc(log_probs, slots.offsets, ids, targets.packing.offsets, losses, posterior, table)
    return losses, posterior

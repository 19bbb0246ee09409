"""Connectionist temporal classification: the probability of a target, summed over every way to
spell it in the slots with repeats and blanks. The blank is id 0."""

from typing import Any

import numpy as np

from ..backend import Array, Ids, array_module, to_host
from ..packing import Packing, Sequences
from .activations import softmax
from .contract import check_ids, op, require
from .logs import NEVER, log_add, scatter_log_sum_exp
from .rows import gather_rows, scatter_rows

BLANK = 0


def slots_needed(targets: Sequences) -> Ids:
    """(sequences,) a slot for each token, and one for a blank between equal neighbours"""
    packing = targets.packing
    repeats = (targets.ids == np.roll(targets.ids, 1)) & (packing.places > 0)
    return packing.lengths + np.bincount(packing.owners[repeats], minlength=len(packing))


def _check(log_probs: Array, slots: Packing, targets: Sequences) -> None:
    require(slots.end_to_end and slots.tokens == len(log_probs), "the slots do not fit the logits")
    require(targets.packing.end_to_end and len(targets) == len(slots), "ctc needs a target each")
    check_ids(targets.ids, log_probs.shape[1], targets.packing.tokens)
    require(log_probs.shape[1] and BLANK not in targets.ids, "id 0 is the blank, and no target")
    needed = np.maximum(slots_needed(targets), 1)
    require((slots.lengths >= needed).all(), "a target needs more slots than it has")


def _states(targets: Sequences) -> tuple[Packing, Ids, Ids]:
    """blank, token, blank, ..., blank: their labels, and which a path may reach by skipping one"""
    states = targets.packing.resized(lambda n: 2 * n + 1)
    labels = np.full(states.tokens, BLANK)
    labels[states.places % 2 == 1] = targets.ids
    return states, labels, (states.places >= 2) & (labels != np.roll(labels, 2))


def _arrivals(emitted: Array, first: Any, may_step: Any, may_skip: Any, direction: int) -> Array:
    """(slots, states) log-probability of arriving at a state, before it emits.

    A path stays, steps to the next state, or skips a blank between two different tokens.
    """
    xp = array_module(emitted)
    first, may_step, may_skip = xp.asarray(first), xp.asarray(may_step), xp.asarray(may_skip)
    arrivals, paths = xp.empty_like(emitted), xp.full(emitted.shape[1], NEVER, emitted.dtype)
    for t in range(len(emitted))[::direction]:
        step = xp.where(may_step, xp.roll(paths, direction), NEVER)
        skip = xp.where(may_skip, xp.roll(paths, 2 * direction), NEVER)
        arrivals[t] = xp.where(first[t], 0, log_add(paths, step, skip))
        paths = arrivals[t] + emitted[t]
    return arrivals


@op(_check, log_probs="n v")
def ctc(log_probs: Array, slots: Packing, targets: Sequences) -> tuple[Array, Array]:
    """-log P(target) of each sequence, and (slots, vocabulary) the chance that a slot emitted v."""
    xp = array_module(log_probs)
    size = log_probs.shape[1]
    states, labels, skips = _states(targets)
    place, owner = states.places, states.owners
    to_end = states.lengths[owner] - 1 - place
    rows = slots.grid[owner].T  # (longest, states)
    cells = np.where(rows >= 0, rows * size + labels, -1).ravel()
    emitted = gather_rows(log_probs.reshape(-1, 1), cells).reshape(rows.shape)

    t = np.arange(len(rows))[:, None]
    starts, ends = (t == 0) & (place < 2), (t == slots.lengths[owner] - 1) & (to_end < 2)
    forward = _arrivals(emitted, starts, place > 0, skips, 1) + emitted
    through = forward + _arrivals(emitted, ends, to_end > 0, np.roll(skips, -2), -1)

    # Every path is in exactly one state at the first slot.
    log_total = scatter_log_sum_exp(through[0, :, None], owner, len(slots), NEVER)[:, 0]
    shares = xp.exp(through - log_total[xp.asarray(owner)]).reshape(-1, 1)
    return -log_total, scatter_rows(shares, cells, log_probs.size).reshape(log_probs.shape)


@op(logits="n v", posterior="n v")
def ctc_backward(logits: Array, posterior: Array) -> Array:
    """d(the summed loss) / dlogits = p - posterior: cross-entropy towards the posterior"""
    return softmax(logits) - posterior


def best_path(log_probs: Array, slots: Packing, targets: Sequences) -> Ids:
    """(slots,) the likeliest single way to spell each target, by Viterbi's algorithm."""
    _check(log_probs, slots, targets)
    states, labels, skips = _states(targets)
    rows = slots.grid[states.owners].T  # (longest, states)
    emitted = to_host(log_probs).real[rows, labels]
    best = np.where(states.places < 2, emitted[0], -np.inf)  # of the paths that end in each state
    moves = np.zeros(rows.shape, np.int64)  # 0: stay, 1: step, 2: skip
    for t in range(1, len(rows)):
        step = np.where(states.places > 0, np.roll(best, 1), -np.inf)
        skip = np.where(skips, np.roll(best, 2), -np.inf)
        ways = np.stack([best, step, skip])
        going = rows[t] >= 0
        moves[t] = going * ways.argmax(axis=0)
        best = np.where(going, ways.max(axis=0) + emitted[t], best)

    state = states.offsets[1:] - 1  # a path ends in the last blank, or in the last token
    state = state - ((states.lengths > 1) & (best[state - 1] > best[state]))
    path = np.empty(slots.grid.shape, np.int64)
    for t in reversed(range(len(rows))):
        path[:, t] = labels[state]
        state = state - moves[t, state]
    return path[slots.grid >= 0]

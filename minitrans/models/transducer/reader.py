"""The transducer's last layer: the next token's probability, summed over where it is written.

A cell (t, j) is target position t with the reader at source token j. There the reader either
writes a token, which leads to (t + 1, j), or moves on to (t, j + 1). The sum over all paths is
exact (Yu et al. 2016, "Online Segment to Segment Neural Transduction").
"""

from collections.abc import Callable

import numpy as np

from ... import ops
from ...backend import Array, Ids, array_module, like
from ...layers import (
    Backward,
    Layer,
    Linear,
    Parameter,
    ReLU,
    Run,
    Sequential,
    Sigmoid,
    incremental,
)
from ...layers.gru import Timeline
from ...packing import Packing
from ...special import END, START

_TINY = 1e-20  # keeps a token that no cell can write from dividing by zero


class Reader(Layer):
    """log P, with P[t, v] = sum_j a[t, j] e[t, j, v]

    h[t, j] = relu(body(ids)[t] Wq + memory[j] Wk) gives a cell's two gates, and e[t, j], the
    distribution of what it writes. a[t, j] is the chance that token t is written at j, given the
    tokens before it. If it `copies`, the start symbol stands for the source token at j.
    """

    def __init__(self, body: Layer, width: int, hidden: int, size: int, copies: bool) -> None:
        self.body = body
        self.query = Linear(width, hidden, gain=0.5)
        self.key = Linear(width, hidden)
        self.relu = ReLU()
        gates = Linear(hidden, 2)
        gates.bias = Parameter((2,), mean=1)  # at first, it tends to write one token at each place
        self.gates = Sequential(linear=gates, sigmoid=Sigmoid())
        self.head = Linear(hidden, size)
        self.size = size
        self.copies = copies

    @incremental
    def forward(self, ids: Ids, run: Run) -> tuple[Array, Backward]:
        memory = run.require_memory()
        tokens = run.packing_of(ids)
        sources = memory.packing.select(tokens.owners)  # the source of each target token
        cells = Packing(sources.lengths)
        t = cells.owners  # (cells,) rows of the target
        j = sources.starts[t] + cells.places  # (cells,) rows of the memory
        at_end = cells.places == cells.lengths[t] - 1
        over_cells = run.over(cells)

        states, body_backward = self.body(ids, run)  # (tokens, width)
        q, query_backward = self.query(states, run)  # (tokens, hidden)
        k, key_backward = run.once(self.key, memory.states)  # (source tokens, hidden)
        h, relu_backward = self.relu(ops.gather_rows(q, t) + ops.gather_rows(k, j), over_cells)
        gates, gates_backward = self.gates(h, over_cells)  # (cells, 2)
        logits, head_backward = self.head(h, over_cells)
        e, written_backward = self._written(logits, at_end, memory.ids, j)  # (cells, vocabulary)

        # The input at t + 1 is what was written at t. After a sequence's last, it goes unused.
        xp = array_module(h)
        chosen = xp.arange(len(e)), xp.asarray(np.roll(ids, -1)[t])
        inside = like(~at_end, h)
        leave = gates[:, 0] * inside  # the reader cannot move past the source's end
        stop = 1 - inside + gates[:, 1] * inside
        before = self._resumed(ids, tokens, run)
        a, align_backward = align(leave, stop, e[chosen] + _TINY, tokens, cells, before)  # (cells,)
        joint = a[:, None] * e
        p = ops.scatter_rows(joint, t, len(ids)) + _TINY  # (tokens, vocabulary)
        if run.cache is not None:
            newest = cells.grid[tokens.offsets[1:] - 1]  # (sequences, S)
            kept = ops.gather_rows(joint, newest.ravel()) + _TINY * _spread(a, newest).reshape(
                -1, 1
            )
            run.cache.states[self] = kept.reshape(*newest.shape, -1)

        def backward(dy: Array) -> Array:
            djoint = ops.gather_rows(dy / p, t)
            dleave, dstop, dchosen = align_backward((djoint * e).sum(axis=1))
            de = a[:, None] * djoint
            de[chosen] += dchosen
            dgates = xp.stack([dleave * inside, dstop * inside], axis=1)
            dsum = relu_backward(head_backward(written_backward(de)) + gates_backward(dgates))
            dstates = memory.grad()
            dstates += key_backward(ops.scatter_rows(dsum, j, len(k)))
            return body_backward(query_backward(ops.scatter_rows(dsum, t, len(q))))

        return xp.log(p), backward

    def _written(self, logits: Array, at_end: Ids, source: Ids, j: Ids) -> tuple[Array, Backward]:
        """e = softmax(logits), with the share of "copy" moved to the source token's id.

        The target can end only where the source does.
        """
        xp, size = array_module(logits), self.size
        masked = logits.copy()
        masked[:, END] = xp.where(xp.asarray(at_end), logits[:, END], -np.inf)
        shares = ops.softmax(masked)
        if not self.copies:
            return shares, lambda de: ops.softmax_backward(de, shares)
        copied = xp.arange(len(j)), xp.asarray(source[j])
        e = xp.zeros((len(j), max(size, int(source.max(initial=0)) + 1)), shares.dtype)
        e[:, :size] = shares
        e[:, START] = 0
        e[copied] += shares[:, START]

        def backward(de: Array) -> Array:
            dshares = de[:, :size].copy()
            dshares[:, START] = de[copied]
            return ops.softmax_backward(dshares, shares)

        return e, backward

    def _resumed(self, ids: Ids, tokens: Packing, run: Run) -> Array | None:
        """(sequences, S) in decoding, where the token that has just been fed was written"""
        if run.cache is None or self not in run.cache.states:
            return None
        joint = run.cache.states[self]  # (sequences, S, vocabulary)
        xp = array_module(joint)
        where = joint[xp.arange(len(joint)), :, xp.asarray(ids[tokens.starts])]
        return _normalised(where)[0]


def align(
    leave: Array, stop: Array, e: Array, tokens: Packing, cells: Packing, before: Array | None
) -> tuple[Array, Callable[[Array], tuple[Array, Array, Array]]]:
    """The forward algorithm. All but `before`, which is b at the start, are (cells,).

    b[j]: the chance that the last token was written at j. The reader leaves that place with chance
    leave[j], and then stops at each later k with chance stop[k].

        a = b (1 - leave) + monotonic_step(stop, b leave, moved one place to the right)
        the next b = a e / sum(a e), with e the chance of writing the true token
    """
    xp, time = array_module(e), Timeline(tokens)
    grid = cells.grid[time.rows]  # (tokens, S) in the order of time
    leave, stop, e = (_spread(x, grid) for x in (leave, stop, e))
    if before is None:
        b = xp.zeros((len(tokens), grid.shape[1]), e.dtype)
    else:  # the longest source may have left the batch
        b = before[xp.asarray(time.order), : grid.shape[1]]
    a, saved = xp.empty_like(e), []
    for step in time.steps:
        b = b[: step.stop - step.start]
        leaving = b * leave[step]
        arriving = xp.empty_like(b)
        arriving[:, 0] = before is None and step.start == 0
        arriving[:, 1:] = leaving[:, :-1]
        a[step] = b - leaving + ops.monotonic_step(stop[step], arriving)
        after, total = _normalised(a[step] * e[step])
        saved.append((step, b, arriving, after, total))
        b = after

    def backward(dcells: Array) -> tuple[Array, Array, Array]:
        das = _spread(dcells, grid)
        dleave, dstop, de = xp.empty((3, *e.shape), e.dtype)
        db = xp.zeros((len(tokens), grid.shape[1]), e.dtype)  # what the next step sends back
        for step, b, arriving, after, total in reversed(saved):
            dafter = db[: len(b)]
            dproduct = (dafter - (dafter * after).sum(axis=1, keepdims=True)) / total
            de[step] = dproduct * a[step]
            da = das[step] + dproduct * e[step]
            dstop[step], darriving = ops.monotonic_step_backward(da, stop[step], arriving)
            dleaving = -da
            dleaving[:, :-1] += darriving[:, 1:]
            dleave[step] = dleaving * b
            db[: len(b)] = da + dleaving * leave[step]
        return _packed(dleave, grid, cells), _packed(dstop, grid, cells), _packed(de, grid, cells)

    return _packed(a, grid, cells), backward


def _normalised(x: Array) -> tuple[Array, Array]:
    """Each row over its total, and the totals. An empty source has a row of zeros."""
    total = x.sum(axis=1, keepdims=True) + _TINY * 1e-15
    return x / total, total


def _spread(x: Array, grid: Ids) -> Array:
    """(cells,) -> (tokens, S), with zeros past each source's end"""
    return ops.gather_rows(x.reshape(-1, 1), grid.ravel()).reshape(grid.shape)


def _packed(x: Array, grid: Ids, cells: Packing) -> Array:
    return ops.scatter_rows(x.reshape(-1, 1), grid.ravel(), cells.tokens)[:, 0]

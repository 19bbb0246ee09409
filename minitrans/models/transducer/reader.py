"""The transducer's last layer: the next token's probability, summed over where it is written.

A cell (t, j) is target position t with the reader at source token j. There the reader either
writes a token, which leads to (t + 1, j), or moves on to (t, j + 1). The sum over all paths is
exact (Yu et al. 2016, "Online Segment to Segment Neural Transduction").
"""

from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from ... import ops
from ...backend import Array, Ids, array_module, like, to_host
from ...layers import Backward, Layer, Linear, Memory, Parameter, ReLU, Run, Sequential, incremental
from ...ops.lattice import alignments, alignments_backward, padded, posterior
from ...ops.logs import (
    IMPOSSIBLE,
    NEVER,
    log_add,
    log_sigmoid,
    scatter_log_sum_exp,
    scatter_log_sum_exp_backward,
)
from ...packing import Packing
from ...special import END, START

type Past = dict[Hashable, Array]  # log a and log e of each sequence's newest token

MOST_CELLS = 1 << 16  # that a pass without gradients holds at a time


class SourceReader(Layer):
    """y[t,v] = log Σ_j a[t,j] e[t,j,v]
    b[t,j] = a[t,j] * e[t,j] / sum(s, a[t,s] * e[t,s])

    After writing, the reader stays, or leaves and stops at a later source token. By these gates
    it writes output t at source token j with probability a. There the head gives each token v a
    probability e. With the e of the token that was written, b is the alignment.

    If it `copies`, the start symbol stands for the source token at j.

    z[t,j] = Q[t] + K[j]

    The lattice has a cell for each output t and source token j. relu(z) feeds its gates and head.

    dQ[t] = Σ_j dz[t,j]. Every cell in a row of the lattice read Q, and every cell in a column K.
    dK[j] = Σ_t dz[t,j]
    """

    symbols = {"y_query": "Q", "y_key": "K", "x_relu": "z", "alignment": "b"}  # noqa: RUF012
    column_names = {"gates": ("leave", "stop")}  # noqa: RUF012
    row_axes = "output", "source"

    def __init__(self, body: Layer, width: int, hidden: int, size: int, copies: bool) -> None:
        self.body = body
        self.query = Linear(width, hidden, gain=0.5)
        self.key = Linear(width, hidden)
        self.relu = ReLU()
        gates = Linear(hidden, 2)
        gates.bias = Parameter((2,), mean=1)  # at first, it tends to write one token at each place
        self.gates = Sequential(linear=gates)  # the logits of leaving and of stopping
        self.head = Linear(hidden, size)
        self.size = size
        self.copies = copies

    @incremental
    def forward(self, ids: Ids, run: Run) -> tuple[Array, Backward]:
        memory, tokens = run.require_memory(), run.packing_of(ids)
        states, body_backward = self.body(ids, run)  # (tokens, width)
        q, query_backward = self.query(states, run)  # (tokens, hidden)
        k, key_backward = run.once(self.key, memory.states)  # (source tokens, hidden)
        keys = Memory(k, memory.packing, memory.ids)
        past = None if run.cache is None else run.cache.states
        only_forward = past is None and run.grads is None
        if only_forward and tokens.lengths @ memory.packing.lengths > MOST_CELLS:
            return self._sum_in_pieces(q, keys, ids, tokens, run), lambda _: run.require_grads()
        y, sum_backward = self._sum(q, keys, ids, tokens, run, past)  # (tokens, vocabulary)

        def backward(dy: Array) -> Array:
            dq, dk = sum_backward(dy)
            memory.grad()[...] += key_backward(dk)
            return body_backward(query_backward(dq))

        return y, backward

    def token_maps(self, ids: Ids, run: Run) -> dict[str, Array]:
        """For the pages: a, e of the written token, and b, each (tokens, source tokens)."""
        memory = run.require_memory()
        q, _ = self.query(self.body(ids, run)[0], run)
        keys = Memory(self.key(memory.states, run)[0], memory.packing, memory.ids)
        past: Past = {}
        rows = []
        for t, written in enumerate([*ids[1:].tolist(), END]):
            self._sum(q[t : t + 1], keys, ids[t : t + 1], Packing([1]), run, past)
            rows.append([to_host(past[self, "a"][0]), to_host(past[self, "e"][0, :, written])])
        log_a, log_e = np.array(rows).swapaxes(0, 1)
        return {
            "a": np.exp(log_a),
            "e": np.exp(log_e),
            "alignment": np.exp(posterior(log_a, log_e)),
        }

    def _sum(
        self, q: Array, keys: Memory, ids: Ids, tokens: Packing, run: Run, past: Past | None
    ) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
        """log P. With a `past`, it goes on from the tokens of the last call."""
        xp, k = array_module(q), keys.states
        cells = Packing(keys.packing.lengths[tokens.owners])
        t = cells.owners  # (cells,) rows of the target
        j = keys.packing.starts[tokens.owners][t] + cells.places  # (cells,) rows of the memory
        at_end = xp.asarray(cells.places == cells.lengths[t] - 1)
        over_cells = replace(run, packing=cells, memory=None, cache=None)

        h, relu_backward = self.relu(ops.gather_rows(q, t) + ops.gather_rows(k, j), over_cells)
        moves, moves_backward = self._moves(h, at_end, over_cells)  # (cells, 4)
        logits, head_backward = self.head(h, over_cells)
        scores, scores_backward = self._scores(logits, at_end, keys.ids, j)  # (cells, vocabulary)
        totals = ops.log_sum_exp(scores)  # log e = scores - totals

        before = None
        if past is not None and (self, "a") in past:
            fed = xp.arange(len(tokens)), slice(None), xp.asarray(ids[tokens.starts])
            before = posterior(past[self, "a"], past[self, "e"][fed])  # (sequences, S)
        # The input at t + 1 is what was written at t. After a sequence's last, it goes unused.
        chosen = xp.arange(len(h)), xp.asarray(np.roll(ids, -1)[t])
        emitted = scores[chosen] - totals
        log_a, shares = alignments(moves, emitted, before, tokens, cells)  # (cells,)
        joint = scores + (log_a - totals)[:, None]  # log(a e)
        y = scatter_log_sum_exp(joint, t, len(ids), IMPOSSIBLE)
        if past is not None:
            newest = cells.grid[tokens.offsets[1:] - 1]  # (sequences, S)
            past[self, "a"] = padded(log_a[:, None], newest)[..., 0]
            past[self, "e"] = padded(scores - totals[:, None], newest, 0)

        def backward(dy: Array) -> tuple[Array, Array]:
            dscores = scatter_log_sum_exp_backward(dy, y, joint, t)
            da = dscores.sum(axis=1)
            dmoves, dchosen = alignments_backward(da, shares, tokens, cells)
            dchosen = xp.where(emitted.real > NEVER / 2, dchosen, 0)  # log 0 is a constant
            dscores[chosen] += dchosen
            dscores = ops.log_sum_exp_backward(-(da + dchosen), totals, scores, dscores)
            dh = head_backward(scores_backward(dscores))
            dh += moves_backward(dmoves)
            dsum = relu_backward(dh)
            return ops.scatter_rows(dsum, t, len(q)), ops.scatter_rows(dsum, j, len(k))

        return y, backward

    def _sum_in_pieces(self, q: Array, keys: Memory, ids: Ids, tokens: Packing, run: Run) -> Array:
        """The same log P, in memory that does not grow with the product of the two lengths."""
        found = []
        for i, rows in enumerate(tokens.split(np.arange(len(ids)))):
            source = Memory(keys.states, keys.packing.select(np.array([i])), keys.ids)
            past: Past = {}
            step = max(1, MOST_CELLS // max(source.packing.tokens, 1))
            for first in rows[::step].tolist():
                piece = slice(first, min(first + step, rows[-1] + 1))
                packing = Packing([len(ids[piece])])
                found.append(self._sum(q[piece], source, ids[piece], packing, run, past)[0])
        return array_module(q).concatenate(found)

    def _moves(self, h: Array, at_end: Array, run: Run) -> tuple[Array, Backward]:
        """The log-probabilities to leave, stop, stay and pass. None goes past the source's end."""
        xp = array_module(h)
        gates, gates_backward = self.gates(h, run)  # (cells, 2)
        gates = xp.where(at_end[:, None], like([NEVER, -NEVER], h), gates)
        both = xp.concatenate([gates, -gates], axis=1)  # 1 - sigmoid(x) = sigmoid(-x)

        def backward(dmoves: Array) -> Array:
            dboth = dmoves * ops.sigmoid(-both)
            return gates_backward(dboth[:, :2] - dboth[:, 2:])

        return log_sigmoid(both), backward

    def _scores(self, logits: Array, at_end: Array, source: Ids, j: Ids) -> tuple[Array, Backward]:
        """The logits of e. The target can end only where the source does, and "copy" gives its
        share to the source token's id. The backward pass writes to its argument."""
        xp, size = array_module(logits), self.size
        extended = max(size, int(source.max(initial=0)) + 1) if self.copies else size
        scores = xp.empty((len(j), extended), logits.dtype)
        scores[:, :size] = logits
        scores[:, size:] = NEVER
        scores[:, END] = xp.where(at_end, logits[:, END], NEVER)
        if not self.copies:
            return scores, lambda dscores: dscores
        scores[:, START] = NEVER
        copied = xp.arange(len(j)), xp.asarray(source[j])
        writing, copying = scores[copied], logits[:, START]
        scores[copied] = either = log_add(writing, copying)

        def backward(dscores: Array) -> Array:
            deither = dscores[copied]
            dscores[copied] = deither * xp.exp(writing - either)
            dscores[:, START] = deither * xp.exp(copying - either)
            return xp.ascontiguousarray(dscores[:, :size])

        return scores, backward

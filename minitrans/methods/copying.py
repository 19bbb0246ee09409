"""The pointer-generator (See et al. 2017): write a word of the vocabulary, or copy one."""

import math
from typing import Any

import numpy as np

from .. import ops
from ..backend import Array, Ids, array_module
from ..layers import (
    Backward,
    CrossAttention,
    Embedding,
    Layer,
    Linear,
    Memory,
    Run,
    Sequential,
    Softmax,
    Unembedding,
    incremental,
)
from ..layers.fusions import is_plain
from ..limits import MAX_LINE_TOKENS
from ..models.config import ModelSettings
from ..ops.contract import check_ids, require
from ..ops.logs import (
    IMPOSSIBLE,
    NEVER,
    log_add,
    log_sigmoid,
    scatter_log_sum_exp,
    scatter_log_sum_exp_backward,
)
from ..packing import Packing
from .watching import Watch, last_cross_attention

SPARE_EMBEDDINGS = 16  # a source's first unknown words each have one; later ones share the last
_LEAST_WEIGHT = 1e-30  # a smaller one counts as 0, since dividing by it could overflow


class CopySettings(ModelSettings):
    copy: bool = False

    def finish(self, model: Any) -> None:
        super().finish(model)
        if self.copy:
            add_copying(model)


def add_copying(model: Any) -> None:
    """Give the embeddings their spare rows, and put a pointer-generator round the decoder."""
    require(model.vocabulary.shared, "copy needs one vocabulary for both sides")
    require(model.stepwise, "copy needs a model that writes token by token")
    if hasattr(model, "add_copying"):  # it has a way of its own
        model.add_copying()
        return
    require(isinstance(model.decoder, Sequential), "copy needs a Sequential that ends in its head")
    size, width = model.vocabulary.target, model.config.width
    for layer in model.layers().values():
        if isinstance(layer, Embedding | Unembedding):
            layer.table.shape = size + SPARE_EMBEDDINGS, layer.table.shape[1]
        if isinstance(layer, Embedding):
            model.replace({layer: OpenEmbedding(size, width, layer.scale, tied_to=layer)})
    body = model.decoder
    _, head = body.steps.popitem()
    model.decoder = PointerGenerator(body, last_cross_attention(body), head, width, size)


class OpenEmbedding(Embedding):
    """Ids past the table read its last row."""

    def forward(self, ids: Ids, run: Run) -> tuple[Array, Backward]:
        size = self.table.shape[0]
        check_ids(ids, size + MAX_LINE_TOKENS)
        return super().forward(ids.clip(max=size - 1), run)


class PointerGenerator(Layer):
    """y[v] = log(g softmax(y_head)[v] + (1 - g) copied[v])
    g = sigmoid(y_gate)

    The gate g chooses between writing token v and copying it. copied[v] is the attention on the
    source positions that hold v, averaged over the heads.

    `attention` lies inside the body. Ids from `size` on stand for words outside the vocabulary.
    """

    def __init__(self, body: Layer, attention: Any, head: Layer, width: int, size: int) -> None:
        self.body = body
        self.attention = attention
        self.head = head
        self.size = size
        self.gate = Linear(width, 1)

    @incremental
    def forward(self, ids: Ids, run: Run) -> tuple[Array, Backward]:
        memory, queries, size = run.require_memory(), run.packing_of(ids), self.size
        attention, pattern = self.attention, self.attention.pattern
        plain = is_plain(attention, CrossAttention, run) and is_plain(pattern, Softmax, run)
        from_scores = plain and run.cache is None
        pointer: Any = _FromScores(attention) if from_scores else _FromWeights(pattern)
        h, body_backward = self.body(ids, pointer.during(run))  # (tokens, width)
        logits, head_backward = self.head(h, run)
        switch, gate_backward = self.gate(h, run)  # (tokens, 1)
        extended = max(size, int(memory.ids.max(initial=0)) + 1)
        if run.cache is not None:
            y = _decoded(logits[:, :size].copy(), switch, pointer.y, queries, memory, extended)
            return y, lambda _: run.require_grads()

        xp = array_module(h)
        pointing, pointing_backward = pointer.logs(queries, run)
        copied, cells, copied_backward = _by_id(pointing, queries, memory)  # (cells,)
        gates = log_sigmoid(xp.concatenate([switch, -switch], axis=1))  # log g and log(1 - g)
        known = logits.copy()
        known[:, size:] = NEVER  # the spare embeddings are only read
        totals = ops.log_sum_exp(known)
        y = xp.empty((len(h), extended), h.dtype)
        xp.add(known[:, :size], (gates[:, 0] - totals)[:, None], out=y[:, :size])
        y[:, size:] = IMPOSSIBLE
        t, v = map(xp.asarray, cells)  # where P has a second term
        writing, copying = xp.where(v < size, y[t, v], NEVER), gates[:, 1][t] + copied
        either = log_add(writing, copying)
        y[t, v] = either = xp.where(either.real > NEVER / 2, either, IMPOSSIBLE)

        def backward(dy: Array) -> Array:
            dcopying = dy[t, v] * xp.exp(copying - either)
            pointing_backward(copied_backward(dcopying))
            dwriting = xp.empty_like(logits)
            dwriting[:, :size] = dy[:, :size]
            dwriting[:, size:] = 0
            both = xp.asarray(np.flatnonzero(cells[1] < size))  # the cells that have both terms
            dwriting[t[both], v[both]] *= xp.exp(writing - either)[both]
            dwrite = dwriting.sum(axis=1, keepdims=True)
            dcopy = ops.scatter_rows(dcopying[:, None], cells[0], len(h))
            dswitch = dwrite * ops.sigmoid(-switch) - dcopy * ops.sigmoid(switch)
            dlogits = ops.log_sum_exp_backward(-dwrite[:, 0], totals, known, dwriting)
            return body_backward(head_backward(dlogits) + gate_backward(dswitch))

        return y, backward


def _decoded(
    logits: Array, switch: Array, weights: Array, queries: Packing, memory: Memory, extended: int
) -> Array:
    """The same log P from probabilities, which is quicker. Decoding has no gradient to lose."""
    rows, keys = queries.grid[:, :, None], memory.packing.grid[:, None, :]
    cells = np.where(keys >= 0, rows * extended + memory.ids[keys], -1).ravel()
    copied = ops.scatter_rows(weights.mean(axis=1).reshape(-1, 1), cells, len(logits) * extended)
    p = ops.sigmoid(-switch) * copied.reshape(-1, extended)
    p[:, : logits.shape[1]] += ops.sigmoid(switch) * ops.softmax(logits)
    return array_module(p).log(array_module(p).where(p == 0, math.exp(IMPOSSIBLE), p))


def _by_id(
    logs: Array, queries: Packing, memory: Memory
) -> tuple[Array, tuple[Ids, Ids], Backward]:
    """The log of the heads' mean attention on each id of a source, and the (token, id) of each.

    `logs` is (sequences, heads, keys, queries).
    """
    xp, (sequences, heads, _, longest) = array_module(logs), logs.shape
    source = np.append(memory.ids, 0)[memory.packing.grid]  # padding adds nothing to id 0
    pairs = source * sequences + np.arange(sequences)[:, None]  # (id, sequence) as one number
    kinds, index = np.unique(pairs, return_inverse=True)
    index = index.reshape(sequences, 1, -1).repeat(heads, axis=1).ravel()
    terms = logs.reshape(-1, longest)
    sums = scatter_log_sum_exp(terms, index, len(kinds), NEVER)  # (kinds, queries)
    rows = queries.grid[kinds % sequences]
    kind, place = np.nonzero(rows >= 0)
    real = xp.asarray(kind), xp.asarray(place)

    def backward(dy: Array) -> Array:
        dsums = xp.zeros_like(sums)
        dsums[real] = dy
        return scatter_log_sum_exp_backward(dsums, sums, terms, index).reshape(logs.shape)

    return sums[real] - math.log(heads), (rows[kind, place], kinds[kind] // sequences), backward


class _FromScores:
    """The logarithms of a plain attention's weights, from its queries and keys.

    Unlike the weights themselves, they do not vanish where the attention is sure of another place.
    """

    def __init__(self, attention: Any) -> None:
        self.heads = attention.heads
        self.q, self.k = Watch(attention.query), Watch(attention.key)

    def during(self, run: Run) -> Run:
        return self.k.during(self.q.during(run))

    def logs(self, queries: Packing, run: Run) -> tuple[Array, Backward]:
        q, k, keys, heads = self.q.y, self.k.y, run.require_memory().packing, self.heads
        # With k in the place of q, the scores are (sequences, heads, keys, queries).
        scores = ops.attention_scores(k, q, keys, queries, heads, False)
        terms = scores.reshape(-1, scores.shape[3])
        index = np.arange(len(terms)) // scores.shape[2]
        totals = scatter_log_sum_exp(terms, index, len(scores) * heads, 0.0)  # over the keys
        logs = scores - totals.reshape(len(scores), heads, 1, -1)

        def backward(dlogs: Array) -> None:
            dtotals = ops.scatter_rows(dlogs.reshape(terms.shape), index, len(totals))
            dterms = scatter_log_sum_exp_backward(dtotals, totals, terms, index)
            dscores = dlogs - dterms.reshape(scores.shape)
            self.k.dy, self.q.dy = ops.attention_scores_backward(dscores, k, q, keys, queries)

        return logs, backward


class _FromWeights(Watch):
    """The same, with the heads as one, for other attention and for one that is watched."""

    def logs(self, queries: Packing, run: Run) -> tuple[Array, Backward]:
        xp, keys = array_module(self.y), run.require_memory().packing
        mean = self.y.mean(axis=1, keepdims=True)
        seen = (mean.real > _LEAST_WEIGHT) & xp.asarray(keys.grid >= 0)[:, None, None]
        mean = xp.where(seen, mean, 1)

        def backward(dlogs: Array) -> None:
            self.dy = dlogs.swapaxes(2, 3) / (self.y.shape[1] * mean)

        return xp.ascontiguousarray(xp.where(seen, xp.log(mean), NEVER).swapaxes(2, 3)), backward

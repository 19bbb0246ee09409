"""The pointer-generator (See et al. 2017): write a word of the vocabulary, or copy one."""

from typing import Any

import numpy as np

from .. import ops
from ..backend import Array, Ids, array_module
from ..layers import Backward, Embedding, Layer, Linear, Run, Sequential, Unembedding, incremental
from ..limits import MAX_LINE_TOKENS
from ..models.config import ModelSettings
from ..ops.contract import check_ids, require
from .watching import Watch, last_cross_attention

SPARE_EMBEDDINGS = 16  # a source's first unknown words each have one; later ones share the last
_TINY = 1e-20  # keeps the logarithm finite for an id that can be neither written nor copied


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
    """log P, with P(v) = g softmax(head(h))[v] + (1 - g) (the attention on the places that hold v)

    h = body(ids) and g = sigmoid(h w + b). `attention` lies inside the body, and its heads are
    averaged. Ids from `size` on stand for source words outside the vocabulary.
    """

    def __init__(self, body: Layer, attention: Layer, head: Layer, width: int, size: int) -> None:
        self.body = body
        self.attention = attention
        self.head = head
        self.size = size
        self.gate = Linear(width, 1)

    @incremental
    def forward(self, ids: Ids, run: Run) -> tuple[Array, Backward]:
        memory = run.require_memory()
        queries = run.packing_of(ids)
        seen = Watch(self.attention)
        h, body_backward = self.body(ids, seen.during(run))  # (tokens, width)
        logits, head_backward = self.head(h, run)
        switch, gate_backward = self.gate(h, run)
        xp = array_module(h)
        size = self.size
        shape = seen.weights.shape  # (sequences, heads, queries, keys)
        g = ops.sigmoid(switch)  # (tokens, 1)
        written = ops.softmax(logits[:, :size].copy())  # (tokens, vocabulary)

        # Each attention weight goes to the cell (its query, the id at its key) of P.
        extended = max(size, int(memory.ids.max(initial=0)) + 1)
        rows, keys = queries.grid[:, :, None], memory.packing.grid[:, None, :]
        cells = np.where((rows >= 0) & (keys >= 0), rows * extended + memory.ids[keys], -1).ravel()
        pointing = seen.weights.mean(axis=1).reshape(-1, 1)
        copied = ops.scatter_rows(pointing, cells, len(h) * extended).reshape(len(h), extended)
        p = (1 - g) * copied + _TINY
        p[:, :size] += g * written

        def backward(dy: Array) -> Array:
            dp = dy / p
            dg = (dp[:, :size] * written).sum(axis=1) - (dp * copied).sum(axis=1)
            dpointing = ops.gather_rows(((1 - g) * dp).reshape(-1, 1), cells)
            seen.dweights = dpointing.reshape(shape[0], 1, *shape[2:]) / shape[1]
            dlogits = xp.zeros_like(logits)
            dlogits[:, :size] = ops.softmax_backward(g * dp[:, :size], written)
            dh = head_backward(dlogits) + gate_backward(ops.sigmoid_backward(dg[:, None], g))
            return body_backward(dh)

        return xp.log(p), backward

"""The pointer-generator: write a word of the vocabulary, or copy one from the source."""

import numpy as np

from .. import ops
from ..backend import Array, Ids, array_module
from .base import Backward, Layer
from .basic import Linear
from .run import Run

_TINY = 1e-20  # keeps the logarithm finite for an id that can be neither written nor copied


class PointerGenerator(Layer):
    """log P, with P(v) = g softmax(head(h))[v] + (1 - g) (the attention on the places that hold v)

    h = body(ids) and g = sigmoid(h w + b). `attention` lies inside the body, and its heads are
    averaged. Ids from `size` on stand for source words outside the vocabulary.
    """

    def __init__(self, body: Layer, attention: Layer, head: Layer, width: int, size: int) -> None:
        self.body, self.attention, self.head, self.size = body, attention, head, size
        self.gate = Linear(width, 1)

    def forward(self, ids: Ids, run: Run) -> tuple[Array, Backward]:
        memory, queries, seen = run.require_memory(), run.packing_of(ids), run.watch(self.attention)
        h, body_backward = self.body(ids, run)
        logits, head_backward = self.head(h, run)
        switch, gate_backward = self.gate(h, run)
        xp, size, shape = array_module(h), self.size, seen.weights.shape
        g, written = ops.sigmoid(switch), ops.softmax(logits[:, :size].copy())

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
            seen.extra = seen.extra + dpointing.reshape(shape[0], 1, *shape[2:]) / shape[1]
            dlogits = xp.zeros_like(logits)
            dlogits[:, :size] = ops.softmax_backward(g * dp[:, :size], written)
            dh = head_backward(dlogits) + gate_backward(ops.sigmoid_backward(dg[:, None], g))
            return body_backward(dh)

        return xp.log(p), backward

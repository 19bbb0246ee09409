"""Cross-entropy under teacher forcing, and the shape of every objective.

`loss, backward = objective(model, batch, run, progress)` gives the loss summed over the batch's
target tokens, and `backward(dloss)` fills `run.grads`. Being a sum, it can be taken in shards.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from .. import ops
from ..backend import Array, Ids, array_module, like
from ..layers import Parameter, Run
from ..packing import Batch

Loss: TypeAlias = tuple[Array, Callable[[float], Any]]

MOST_LOGITS = {"numpy": 1 << 23, "cupy": 1 << 28}  # that training holds at a time


class Objective(Protocol):
    def __call__(self, model: Any, batch: Batch, run: Run, progress: float = 0.0) -> Loss: ...


def token_loss(
    logits: Array, targets: Ids, smoothing: float, weights: Any = None, dloss: float | None = None
) -> Loss:
    """The cross-entropy summed over rows, with host `weights`. The backward pass gives dlogits.

    If the `dloss` that it will be given is known already, one op makes the loss and dlogits.
    """
    weights = np.ones(len(logits)) if weights is None else weights
    if dloss:
        shares = weights if dloss == 1 else dloss * weights
        total, dlogits = ops.cross_entropy_with_gradient(logits, targets, shares, smoothing)
        return total[0] if dloss == 1 else total[0] / dloss, lambda _: dlogits
    weights = like(weights, logits)

    def backward(dloss: float) -> Array:
        return ops.cross_entropy_backward(dloss * weights, logits, targets, smoothing)

    return (weights * ops.cross_entropy(logits, targets, smoothing)).sum(), backward


@dataclass(frozen=True)
class TeacherForcing:
    """-log P(each target token | the true tokens before it)"""

    smoothing: float = 0.0

    def __call__(self, model: Any, batch: Batch, run: Run, progress: float = 0.0) -> Loss:
        if run.dloss:
            most = MOST_LOGITS[array_module(run.require_grads().flat).__name__]
            rows = max(1, most // model.vocabulary.target)
            if len(batch.targets) > rows and (parts := model.without_head(run)):
                return self._in_pieces(parts[0], parts[1], rows, batch, run)
        logits, model_backward = model(batch, run)  # (tokens, vocabulary)
        loss, loss_backward = token_loss(
            logits, batch.targets, self.smoothing, batch.weights, run.dloss
        )
        return loss, lambda dloss: model_backward(loss_backward(dloss))

    def _in_pieces(self, body: Any, table: Parameter, most: int, batch: Batch, run: Run) -> Loss:
        """The head, the loss and their backward passes, for at most that many tokens at a time."""
        states, body_backward = body(batch, run)  # (tokens, width)
        dstates = array_module(states).zeros_like(states)
        weights = np.ones(len(states)) if batch.weights is None else batch.weights
        scored = np.flatnonzero(weights)
        dloss = run.dloss or 1.0
        loss: Array = 0
        for rows in np.array_split(scored, max(1, -(-len(scored) // most))):
            x = ops.gather_rows(states, rows)
            piece, loss_backward = token_loss(
                ops.dot_rows(x, table.value),
                batch.targets[rows],
                self.smoothing,
                weights[rows],
                dloss,
            )
            dx = ops.dot_rows_backward(loss_backward(dloss), x, table.value, run.wanted(table))
            ops.gather_rows_backward(dx, rows, dstates)
            loss = loss + piece
        return loss, lambda _: body_backward(dstates)

"""Cross-entropy under teacher forcing, and the shape of every objective.

`loss, backward = objective(model, batch, run, progress)` gives the loss summed over the batch's
target tokens, and `backward(dloss)` fills `run.grads`. Being a sum, it can be taken in shards.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from .. import ops
from ..backend import Array, Ids, array_module, like, to_host
from ..layers import Parameter, Run
from ..packing import Batch

Loss: TypeAlias = tuple[Array, Callable[[float], Any]]

MOST_LOGITS = {"numpy": 1 << 23, "cupy": 1 << 28}  # that the loss holds at a time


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
        if run.dloss and (parts := _head_apart(model, batch, run)):
            return self._in_pieces(*parts, batch, run)
        logits, model_backward = model(batch, run)  # (tokens, vocabulary)
        loss, loss_backward = token_loss(
            logits, batch.targets, self.smoothing, batch.weights, run.dloss
        )
        return loss, lambda dloss: model_backward(loss_backward(dloss))

    def _in_pieces(
        self, body: Any, table: Parameter, pieces: list[Ids], batch: Batch, run: Run
    ) -> Loss:
        """The head, the loss and their backward passes, for one piece of the tokens at a time."""
        states, body_backward = body(batch, run)  # (tokens, width)
        dstates = array_module(states).zeros_like(states)
        weights = np.ones(len(states)) if batch.weights is None else batch.weights
        dloss = run.dloss or 1.0
        loss: Array = 0
        for rows in pieces:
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


def token_losses(model: Any, batch: Batch) -> Array:
    """(tokens,) -log P(each target token), on the host."""
    parts = _head_apart(model, batch, Run())
    if parts is None:
        return to_host(ops.cross_entropy(model(batch, Run())[0], batch.targets))
    body, table, pieces = parts
    states, _ = body(batch, Run())
    losses = np.zeros(len(states))
    for rows in pieces:
        logits = ops.dot_rows(ops.gather_rows(states, rows), table.value)
        losses[rows] = to_host(ops.cross_entropy(logits, batch.targets[rows]))
    return losses


def _head_apart(model: Any, batch: Batch, run: Run) -> tuple[Any, Parameter, list[Ids]] | None:
    """If the logits are too many: the model's body, its head's table, and pieces of the rows."""
    most = max(1, MOST_LOGITS[array_module(model.weights.flat).__name__] // model.vocabulary.target)
    if len(batch.targets) <= most or not (parts := model.without_head(run)):
        return None
    rows = np.arange(len(batch.targets)) if batch.weights is None else np.flatnonzero(batch.weights)
    return parts[0], parts[1], np.array_split(rows, max(1, -(-len(rows) // most)))

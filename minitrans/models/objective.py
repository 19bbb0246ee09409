"""Cross-entropy under teacher forcing, and the shape of every objective.

`loss, backward = objective(model, batch, run, progress)` gives the loss summed over the batch's
target tokens, and `backward(dloss)` fills `run.grads`. Being a sum, it can be taken in shards.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .. import ops
from ..backend import Array, Ids, like, to_host
from ..layers import Run
from ..layers.fusable import fusable
from ..packing import Batch

type Loss = tuple[Array, Callable[[float], Any]]


class Objective(Protocol):
    def __call__(self, model: Any, batch: Batch, run: Run, progress: float = 0.0) -> Loss: ...


def token_loss(logits: Array, targets: Ids, smoothing: float, weights: Any = None) -> Loss:
    """The cross-entropy summed over rows, with host `weights`. The backward pass gives dlogits."""
    weights = like(np.ones(len(logits)) if weights is None else weights, logits)  # (rows,)

    def backward(dloss: float) -> Array:
        return ops.cross_entropy_backward(dloss * weights, logits, targets, smoothing)

    return (weights * ops.cross_entropy(logits, targets, smoothing)).sum(), backward


@dataclass(frozen=True)
class TeacherForcing:
    """-log P(each target token | the true tokens before it)"""

    smoothing: float = 0.0

    @fusable
    def __call__(self, model: Any, batch: Batch, run: Run, progress: float = 0.0) -> Loss:
        logits, model_backward = model(batch, run)  # (tokens, vocabulary)
        loss, loss_backward = token_loss(logits, batch.targets, self.smoothing, batch.weights)
        return loss, lambda dloss: model_backward(loss_backward(dloss))


@fusable
def add_gradient(
    objective: Objective, model: Any, batch: Any, run: Run, progress: float, dloss: float
) -> Array:
    """Both passes, one straight after the other. Returns the loss."""
    loss, backward = objective(model, batch, run, progress)
    backward(dloss)
    return loss


@fusable
def token_losses(model: Any, batch: Batch) -> Array:
    """(tokens,) -log P(each target token), on the host."""
    logits, _ = model(batch, Run())
    return to_host(ops.cross_entropy(logits, batch.targets))

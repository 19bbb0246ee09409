"""Cross-entropy under teacher forcing, and the shape of every objective."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from .. import ops
from ..backend import Array, Ids, like
from ..layers import Run
from ..packing import Batch
from . import Model

Loss: TypeAlias = tuple[Array, Callable[[float], Any]]


class Objective(Protocol):
    def __call__(self, model: Any, batch: Batch, run: Run, progress: float = 0.0) -> Loss: ...


def token_loss(logits: Array, targets: Ids, smoothing: float, weights: Any = None) -> Loss:
    """The cross-entropy summed over rows, with host `weights`. Backward gives dlogits."""
    weights = like(np.ones(len(logits)) if weights is None else weights, logits)
    loss = (weights * ops.cross_entropy(logits, targets, smoothing)).sum()
    return loss, lambda dloss: ops.cross_entropy_backward(
        dloss * weights, logits, targets, smoothing
    )


@dataclass(frozen=True)
class TeacherForcing:
    """-log P(each target token | the true tokens before it)"""

    smoothing: float = 0.0

    def __call__(self, model: Model, batch: Batch, run: Run, progress: float = 0.0) -> Loss:
        logits, model_backward = model(batch, run)
        loss, loss_backward = token_loss(logits, batch.targets, self.smoothing)
        return loss, lambda dloss: model_backward(loss_backward(dloss))

"""What training minimises.

`loss, backward = objective(model, batch, run, progress)` gives the loss summed over the batch's
target tokens, and `backward(dloss)` fills `run.grads`. Being a sum, it can be taken in shards.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from .. import ops
from ..backend import Array, Ids, array_module
from ..layers import Run
from ..models import Model
from ..packing import Batch

Loss: TypeAlias = tuple[Array, Callable[[float], Any]]


class Objective(Protocol):
    def __call__(self, model: Any, batch: Batch, run: Run, progress: float = 0.0) -> Loss: ...


def token_loss(logits: Array, targets: Ids, smoothing: float) -> Loss:
    """The summed cross-entropy. Its backward pass returns dlogits."""

    def backward(dloss: float) -> Array:
        dlosses = array_module(logits).full(len(logits), dloss, logits.dtype)
        return ops.cross_entropy_backward(dlosses, logits, targets, smoothing)

    return ops.cross_entropy(logits, targets, smoothing).sum(), backward


@dataclass(frozen=True)
class TeacherForcing:
    """-log P(each target token | the true tokens before it)"""

    smoothing: float = 0.0

    def __call__(self, model: Model, batch: Batch, run: Run, progress: float = 0.0) -> Loss:
        logits, model_backward = model(batch, run)
        loss, loss_backward = token_loss(logits, batch.targets, self.smoothing)
        return loss, lambda dloss: model_backward(loss_backward(dloss))

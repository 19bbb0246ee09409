"""The heart of a training step: one forward pass, and one backward pass.

Threads, worker processes, MPI ranks and a GPU's replayed graph all run `learn`.
"""

from typing import Any, Protocol, Self

from ..backend import Array, Ids
from ..layers import Layer, Run, Tensors
from ..models.objective import Objective, add_gradient
from ..ops.dropout import mix_keys
from .optimizer import Optimizer


class Shardable(Protocol):
    """All that training asks of a batch. Only its objective looks inside."""

    def __len__(self) -> int:
        """How many examples it holds."""

    @property
    def sizes(self) -> Ids:
        """(examples,) the work that each is, in tokens."""

    @property
    def scored(self) -> float:
        """Its weight in the loss: the objective's sum over this is the mean loss."""

    @property
    def tokens(self) -> int:
        """How many it counts as in the reported speed."""

    def shard(self, first: int, stop: int) -> Self:
        """Those examples, as a batch."""


def learn(
    model: Layer,
    objective: Objective,
    batch: Any,
    grads: Tensors,
    dloss: float,
    key: int,
    progress: float = 0.0,
    trace: Any = None,
) -> Array:
    """Add `dloss` times the gradient of the batch's summed loss to `grads`. Returns that loss."""
    run = Run(grads, training=True, key=key, trace=trace)
    return add_gradient(objective, model, batch, run, progress, dloss)


def next_key(optimizer: Optimizer) -> int:
    """The key of the next step's random choices."""
    return mix_keys(optimizer.config.seed, optimizer.steps)


def takes_whole_batch(model: Layer, objective: Objective | None = None) -> bool:
    """Whether a layer or the objective lets examples meet, so that a batch cannot be sharded."""
    return any(
        getattr(part, "whole_batch", False) for part in (objective, *model.layers().values())
    )

"""One training step: forward and backward over shards of the batch, and then the update."""

import gc
from typing import Any

import numpy as np

from ..backend import Array, use_precision
from ..errors import notice
from ..models.objective import Objective
from ..ops.contract import require
from ..workers import Workers
from .config import TrainConfig
from .optimizer import Optimizer
from .replay import Replay, can_capture
from .shards import Shards
from .step import Shardable, next_key


class Trainer:
    """`shards` makes the gradient, on every core, and `optimizer` takes the step.

    On a GPU, `replay` does both at once, for as long as it can.
    """

    def __init__(
        self,
        model: Any,
        config: TrainConfig,
        workers: Workers,
        objective: Objective | None = None,
        optimizer: Optimizer | None = None,
    ) -> None:
        self.model = model
        self.config = config
        self.workers = workers
        self.objective = objective or model.objective()
        self.optimizer = (optimizer or Optimizer()).attach(model, config)
        require(len(self.optimizer.weights), "there is nothing to train: no parameter is unfrozen")
        self.shards = Shards(model, self.objective, workers, config.accumulate)
        self.grads = self.shards.grads
        self.replay: Replay | None = None
        if can_capture(self.grads.flat):
            self.replay = Replay(model, self.objective, self.optimizer, self.grads)

    def begin(self) -> None:
        """The weights and the optimiser are now as the first step should find them."""

    def step(self, batch: Any, lr: float, progress: float = 0.0) -> tuple[Array, Array]:
        """Returns the mean loss and the gradient's norm, still on the device.

        Once either is not finite, no step changes the weights. So they may be read steps later.
        """
        if self.replay is None:
            return self._op_by_op(batch, lr, progress)
        try:
            return self.replay.step(batch, lr, progress)
        except Exception as error:  # a fault of the model or the batch comes up again below
            cause = (str(error) or type(error).__name__).splitlines()[0]
        self.replay = None
        gc.collect()  # gives back the graphs' memory
        result = self._op_by_op(batch, lr, progress)
        notice(f"the step cannot be replayed, so it runs op by op, which is slower: {cause}")
        return result

    def _op_by_op(self, batch: Shardable, lr: float, progress: float) -> tuple[Array, Array]:
        loss, norm = self._whole_gradient(batch, progress)
        with use_precision(self.config.precision, norm), np.errstate(all="ignore"):
            guarded = self.optimizer.unless_halted(loss, norm)
            self.optimizer.step(self.grads.flat, lr, guarded, self.workers)
        return loss, norm

    def _whole_gradient(self, batch: Shardable, progress: float) -> tuple[Array, Array]:
        """The gradient that the optimiser is given. Ranks make it together."""
        return self.gradients(batch, progress)

    def gradients(
        self,
        batch: Shardable,
        progress: float = 0.0,
        trace: Any = None,
        part: tuple[int, int] | None = None,
    ) -> tuple[Array, Array]:
        """Fill `self.grads` with the gradient of the mean loss, or with one part's share of it."""
        with use_precision(self.config.precision, self.grads.flat):
            return self.shards.gradients(batch, next_key(self.optimizer), progress, trace, part)

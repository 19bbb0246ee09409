"""One training step: forward and backward over shards of the batch, and then the update."""

import gc
import weakref
from typing import Any

import numpy as np

from ..backend import Array, array_module, use_precision
from ..errors import notice
from ..models import Model
from ..models.objective import Objective, TeacherForcing
from ..ops.contract import require
from ..ops.dropout import mix_keys
from ..packing import Batch
from ..workers import Workers
from .config import TrainConfig
from .optimizer import Optimizer
from .replay import Replay, can_capture
from .shards import Shards


class Trainer:
    """`shards` makes the gradient, on every core, and `optimizer` takes the step.

    On a GPU, `replay` does both at once, for as long as it can.
    """

    def __init__(
        self,
        model: Model,
        config: TrainConfig,
        workers: Workers,
        objective: Objective | None = None,
    ) -> None:
        self.model, self.config, self.workers = model, config, workers
        self.objective = objective or TeacherForcing(config.label_smoothing)
        self.optimizer = Optimizer(model, config)
        self.shards = Shards(model, self.objective, workers, config.accumulate)
        self.grads = self.shards.grads
        require(len(self.grads.flat), "every parameter is frozen, so there is nothing to train")
        self.whole_batch = self.shards.whole_batch
        self.halted = array_module(self.grads.flat).zeros(1, self.grads.flat.dtype)  # 0, or NaN
        self.replay = Replay(weakref.proxy(self)) if can_capture(self.grads.flat) else None

    def step(self, batch: Batch, lr: float, progress: float = 0.0) -> tuple[Array, Array]:
        """Returns the loss a token and the gradient's norm, still on the device.

        Once either is not finite, no step changes the weights. So they may be read steps later.
        """
        if self.replay is None:
            return self.update(*self.gradients(batch, progress), lr)
        try:
            return self.replay.step(batch, lr)
        except Exception as error:  # a fault of the model or the batch comes up again below
            cause = (str(error) or type(error).__name__).splitlines()[0]
        self.replay = None
        gc.collect()  # gives back the graphs' memory
        result = self.update(*self.gradients(batch, progress), lr)
        notice(f"the step cannot be replayed, so it runs op by op, which is slower: {cause}")
        return result

    def update(self, loss: Array, norm: Array, lr: float) -> tuple[Array, Array]:
        with use_precision(self.config.precision, norm), np.errstate(invalid="ignore"):
            self.optimizer.step(self.grads.flat, lr, self.unless_halted(loss, norm), self.workers)
        return loss, norm

    def unless_halted(self, loss: Array, norm: Array) -> Array:
        """The norm, or NaN if any loss or norm so far was not finite."""
        self.halted += 0 * (loss + norm)
        return norm + self.halted

    def key(self) -> int:
        """Of the next step's random choices."""
        return mix_keys(self.config.seed, self.optimizer.steps)

    def gradients(
        self,
        batch: Batch,
        progress: float = 0.0,
        trace: Any = None,
        part: tuple[int, int] | None = None,
    ) -> tuple[Array, Array]:
        """Fill `self.grads` with the gradient of the loss a token, or with one part's share."""
        with use_precision(self.config.precision, self.grads.flat):
            return self.shards.gradients(batch, self.key(), progress, trace, part)

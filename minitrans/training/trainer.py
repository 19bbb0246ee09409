"""One training step: forward and backward over shards of the batch, and then the update."""

from typing import Any

import numpy as np

from ..backend import Array, array_module
from ..layers import Run
from ..models import Model
from ..models.objective import Objective, TeacherForcing
from ..ops.contract import require
from ..ops.dropout import mix_keys
from ..ops.updates import sum_of_squares
from ..packing import Batch
from ..workers import Workers, shard_cuts
from .config import TrainConfig
from .optimizer import Optimizer

SHARD_VALUES = 1 << 17  # tokens * width: a shard's activations then stay in the cache
THREAD_VALUES = 1 << 14  # below this, a thread waits for the GIL more than it works


class Trainer:
    """Each thread has its own gradient buffer. They add in a fixed order, so steps repeat."""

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
        self.buffers = [model.zero_grads() for _ in range(workers.threads)]
        self.grads = self.buffers[0]
        require(len(self.grads.flat), "every parameter is frozen, so there is nothing to train")
        self.whole_batch = any(layer.whole_batch for layer in model.layers().values())

    def step(self, batch: Batch, lr: float, progress: float = 0.0) -> tuple[Array, Array]:
        """Returns the loss a token and the gradient's norm, still on the device."""
        return self.update(*self.gradients(batch, progress), lr)

    def update(self, loss: Array, norm: Array, lr: float) -> tuple[Array, Array]:
        self.optimizer.step(self.grads.flat, lr, norm + 0 * loss, self.workers)  # NaN spreads
        return loss, norm

    def gradients(
        self,
        batch: Batch,
        progress: float = 0.0,
        trace: Any = None,
        part: tuple[int, int] | None = None,
    ) -> tuple[Array, Array]:
        """Fill `self.grads` with the gradient of the loss a token, or with one part's share."""
        threads, shards = self._shards(batch, *part or (0, len(batch)))
        share = 1 / (batch.scored or 1)  # of the whole batch, not of the shard
        key = mix_keys(self.config.seed, self.optimizer.steps)

        def learn(shard: Batch, run: Run) -> Array:
            loss, backward = self.objective(self.model, shard, run, progress)
            backward(share)
            return loss

        def work(thread: int) -> Array:
            grads = self.buffers[thread]
            grads.flat.fill(0)
            return sum(
                learn(s, Run(grads, training=True, key=key, trace=trace, dloss=share))
                for s in shards[thread::threads]
            )

        def add_up(part: int) -> Array:
            size = len(self.grads.flat)
            span = slice(size * part // threads, size * (part + 1) // threads)
            total = self.grads.flat[span]
            for buffer in self.buffers[1:threads]:
                total += buffer.flat[span]
            return sum_of_squares(total)

        loss = sum(self.workers.map(work, range(threads))) * share
        squares = sum(self.workers.map(add_up, range(threads)))
        return loss, array_module(squares).sqrt(squares)

    def _shards(self, batch: Batch, first: int, stop: int) -> tuple[int, list[Batch]]:
        if self.whole_batch:
            return 1, [batch]
        sizes, width = batch.sizes[first:stop], self.model.config.width
        total = int(sizes.sum())
        threads = max(1, min(self.workers.threads, len(sizes), total * width // THREAD_VALUES))
        most = -(-total // self.config.accumulate)
        if isinstance(self.grads.flat, np.ndarray):
            most = min(most, max(SHARD_VALUES // width, 512))
        cuts = shard_cuts(sizes, threads, max(most, 1))
        return threads, [batch.shard(first + a, first + b) for a, b in cuts]

"""One training step: forward and backward over shards of the batch, and then the update."""

import gc
from typing import Any

import numpy as np

from ..backend import Array, array_module, use_precision
from ..errors import notice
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
from .replay import Replay, can_capture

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
        self.halted = array_module(self.grads.flat).zeros(1, self.grads.flat.dtype)  # 0, or NaN
        self.replay = Replay(self) if can_capture(self.grads.flat) else None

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
        notice(f"training goes on op by op, which is slower, as the step cannot be replayed: {cause}")
        return result

    def update(self, loss: Array, norm: Array, lr: float) -> tuple[Array, Array]:
        with use_precision(self.config.precision, norm):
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
            return self._in_shards(batch, progress, trace, part or (0, len(batch)))

    def _in_shards(
        self, batch: Batch, progress: float, trace: Any, part: tuple[int, int]
    ) -> tuple[Array, Array]:
        threads, shards = self._shards(batch, *part)
        share = 1 / (batch.scored or 1)  # of the whole batch, not of the shard
        key = self.key()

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

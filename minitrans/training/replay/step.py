"""A training step as one graph for each shard's gradient, and one for the update.

Op by op, a padded batch goes through the same kernels in the same order. So a step gives the same
bits whichever way it is taken, and a run resumes exactly.
"""

import gc
import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from minitrans_kernels.cuda.device import Queue
from minitrans_kernels.cuda.graph import Arena, Graph

from ...backend import Array, array_module, kernels_on, like, to_host, use_precision
from ...errors import InputError, MinitransError, notice
from ...layers import Layer, Tensors
from ...models.objective import Objective
from ...ops.updates import sum_of_squares
from ...workers import even_cuts
from ..optimizer import Optimizer
from ..step import Shardable, learn, next_key, takes_whole_batch
from .comparing import change, differing, perturbed
from .constants import Constants
from .padding import backwards, padded
from .varying import HostWork

MOST_GRAPHS = 64  # that a run captures
_MOST_OF_A_SIZE = 16  # with more, few would be used twice
_AUDITS = {4**power for power in range(3, 16)}  # steps at which a trusted graph is compared again
_TOLERANCE = 1e-4
_PADDING_TOLERANCE = 0.05  # other shapes round differently, and a ReLU near zero may flip
_UNSTEADY = "it depends on a Python number that changes from step to step"

Launch = Callable[[], None]


class NotReplayable(MinitransError):
    """The trainer goes on op by op."""


def can_capture(weights: Array) -> bool:
    return array_module(weights) is not np and weights.dtype == np.float32 and kernels_on.get()


class Replay:
    """If `step` cannot be replayed, it raises before it changes the weights or the optimiser."""

    def __init__(
        self, model: Layer, objective: Objective, optimizer: Optimizer, grads: Tensors
    ) -> None:
        self.model = model
        self.objective = objective
        self.optimizer = optimizer
        self.config = optimizer.config
        self.grads = grads
        self.results = array_module(grads.flat).zeros(2, np.float32)  # the summed loss, the norm
        self.graphs: dict[Hashable, list[tuple[HostWork, Constants, Graph]]] = defaultdict(list)
        self.arena: Arena | None = None
        self.captures = 0
        self.overflowed = False
        self._shard_count = 1 if takes_whole_batch(model, objective) else self.config.accumulate

    def step(self, batch: Shardable, lr: float, progress: float = 0.0) -> tuple[Array, Array]:
        """Queues the step, and waits for the device only to check a graph."""
        try:
            return self._step(batch, lr, progress)
        except Exception:
            to_host(self.results)  # the steps before must end while their feeds still exist
            raise

    def _step(self, batch: Shardable, lr: float, progress: float) -> tuple[Array, Array]:
        cuts = even_cuts(batch.sizes, self._shard_count)
        shards = [batch.shard(*cut) for cut in cuts] if len(cuts) > 1 else [batch]
        launches = [self._gradient(shard, float(progress)) for shard in shards]
        if self._shard_count > 1:
            self._clear()
        for launch in launches:
            launch()
        share = 1 / (batch.scored or 1)  # a graph would freeze it, if it were the passes' dloss
        update = self._updater(float(lr), self.optimizer.steps + 1, share)
        self.optimizer.steps += 1
        update()
        results = self.results.copy()
        return results[:1], results[1:]

    # The work that is captured

    def add_gradient(self, batch: Shardable, key: int, progress: float) -> None:
        if self._shard_count == 1:  # each call outside a graph costs the host many microseconds
            self._clear()
        total = self.results[:1]
        total += learn(self.model, self.objective, batch, self.grads, 1.0, key, progress)

    def update(self, lr: float, step: int, share: float) -> None:
        """`share` turns the sums into means."""
        grads, loss, norm = self.grads.flat, self.results[:1], self.results[1:]
        factor = like(share, grads)
        grads *= factor
        loss *= factor
        array_module(grads).sqrt(sum_of_squares(grads), out=norm)
        self.optimizer.apply(grads, lr, step, self.optimizer.unless_halted(loss, norm))

    def _clear(self) -> None:
        self.grads.flat.fill(0)
        self.results.fill(0)

    # Finding a graph, or capturing and checking one

    def _gradient(self, shard: Shardable, progress: float) -> Launch:
        batch, key = padded(self.model, shard), next_key(self.optimizer)
        size, inputs = int(batch.sizes.sum()), (batch, key, progress)
        launch = self._find(size, *inputs)
        if launch and self.optimizer.steps not in _AUDITS:
            return launch
        queue = Queue(self.config.precision)
        op_by_op = partial(_run, queue, self.add_gradient, *inputs)
        if not launch and self.captures >= MOST_GRAPHS:
            if not self.overflowed:
                notice(f"after {MOST_GRAPHS} graphs, batches that fit none of them run op by op")
            self.overflowed = True
            return op_by_op
        with perturbed(self.optimizer.weights):
            if not self.captures or self.graphs[size]:  # the pass may be another than before
                self._check_padding(shard, progress)
            wanted = self._outcome(op_by_op)  # first, so that kernels and tables are made
            if not launch:
                others = backwards(batch), key + 1, progress + 1e-6
                self._capture(size, self.add_gradient, others, queue.words + 16 * size)
            launch = self._require(size, *inputs)
            if name := self._differing(self._outcome(launch), wanted, _TOLERANCE):
                raise NotReplayable(f"replay changes {name}")
        return self._require(size, *inputs)

    def _updater(self, lr: float, step: int, share: float) -> Launch:
        if launch := self._find("update", lr, step, share):
            return launch
        optimizer, queue = self.optimizer, Queue(self.config.precision)
        op_by_op = partial(_run, queue, self.update, lr, step, share)
        if optimizer.is_own:
            return op_by_op
        outputs = (
            optimizer.weights,
            optimizer.moments,
            optimizer.halted,
            self.grads.flat,
            self.results,
        )
        wanted = change(op_by_op, *outputs)  # wrong moments would show in the weights
        self._capture("update", self.update, (lr + 1, step + 1, share + 1), queue.words)
        launch = self._require("update", lr, step, share)
        if name := differing(change(launch, *outputs), wanted, self.grads, _TOLERANCE):
            raise NotReplayable(f"replay changes the update of {name}")
        return launch

    def _find(self, size: Hashable, *inputs: Any) -> Launch | None:
        for host_work, constants, graph in reversed(self.graphs[size]):
            if constants.unchanged() and (now := host_work.again(*inputs)):
                return partial(graph.replay, now)
        return None

    def _require(self, size: Hashable, *inputs: Any) -> Launch:
        if launch := self._find(size, *inputs):
            return launch
        raise NotReplayable(_UNSTEADY)

    def _capture(
        self, size: Hashable, work: Callable[..., None], inputs: tuple[Any, ...], words: int
    ) -> None:
        """`words` is the room for its uploads."""
        if len(self.graphs[size]) >= _MOST_OF_A_SIZE:
            raise NotReplayable(_UNSTEADY)
        self.arena = self.arena or Arena()
        roots = [] if size == "update" else [self.model, self.objective]
        constants = Constants(*roots, device_array=type(self.results))
        # Our code keeps the rules of side streams. In other code, a race might show only rarely.
        apart = None if constants.has_user_code else self.grads.flat
        graph = Graph(self.config.precision, self.arena, 16_384 + words, apart)
        host_work = HostWork(*inputs)
        try:
            graph.capture(partial(work, *host_work.inputs))
        except MemoryError:
            if not any(self.graphs.values()):
                raise
        else:
            host_work.remembered.clear()
            self.graphs[size].append((host_work, constants, graph))
            self.captures += 1
            return
        # Smaller graphs have filled the arena with blocks that are too small for this one.
        del graph, host_work
        self.graphs.clear()
        self.arena = None
        gc.collect()
        self._capture(size, work, inputs, words)

    def _check_padding(self, batch: Shardable, progress: float) -> None:
        """Padding must change nothing. Here there is far more of it than in a step."""
        if any(layer.whole_batch for layer in self.model.layers().values()):
            raise NotReplayable("a layer takes statistics over the whole batch")
        few = batch.shard(0, 1 + int(np.searchsorted(batch.sizes.cumsum()[:-1], 256)))
        with use_precision("float32", self.results):
            wanted = self._outcome(partial(self.add_gradient, few, 0, progress))
            longer = padded(self.model, few, times=2)
            try:
                found = self._outcome(partial(self.add_gradient, longer, 0, progress))
            except InputError:  # its message would blame the user's data
                raise NotReplayable("the model or its objective refuses a padded batch") from None
        if name := self._differing(found, wanted, _PADDING_TOLERANCE):
            raise NotReplayable(f"padding the batch changes {name}")

    def _outcome(self, add_gradient: Launch) -> tuple[Array, float]:
        """The gradient and the loss."""
        self._clear()
        add_gradient()
        return self.grads.flat.copy(), self.results[0].item()

    def _differing(self, found: Any, wanted: Any, tolerance: float) -> str | None:
        if name := differing(found[0], wanted[0], self.grads, tolerance):
            return f"the gradient of {name}"
        return None if math.isclose(found[1], wanted[1], rel_tol=_TOLERANCE) else "the loss"


def _run(queue: Queue, work: Callable[..., None], *inputs: Any) -> None:
    with queue.in_use():
        work(*inputs)

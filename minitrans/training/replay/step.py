"""A training step as one graph for each shard's gradient, and one for the update.

Op by op, a padded batch goes through the same kernels in the same order. So a step gives the same
bits whichever way it is taken, and a run resumes exactly.
"""

import gc
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from minitrans_kernels.cuda.graph import Arena, Graph

from ...backend import Array, array_module, kernels_on, to_host, use_precision
from ...errors import MinitransError, notice
from ...layers import Layer, Tensors
from ...models.objective import Objective, TeacherForcing
from ...ops.updates import sum_of_squares
from ...packing import Batch
from ...workers import even_cuts
from ..optimizer import Optimizer
from ..step import learn, next_key, takes_whole_batch
from .comparing import changes, differing, perturbed
from .padding import backwards, padded, weighted
from .varying import Record

MOST_GRAPHS = 64  # that a run captures
_AUDITS = {4**power for power in range(3, 16)}  # steps at which a trusted graph is compared again
_REPLAY_TOLERANCE = 1e-4
_PADDING_TOLERANCE = 0.05  # other shapes round differently, and a ReLU near zero may flip

Launch = Callable[[], None]


class NotReplayable(MinitransError):
    """The trainer goes on op by op."""


def can_capture(weights: Array) -> bool:
    return array_module(weights) is not np and weights.dtype == np.float32 and kernels_on.get()


class Replay:
    """If `step` raises, it has changed neither the weights nor the optimiser."""

    def __init__(
        self, model: Any, objective: Objective, optimizer: Optimizer, grads: Tensors
    ) -> None:
        self.model = model
        self.objective = objective
        self.optimizer = optimizer
        self.config = optimizer.config
        self.grads = grads
        self.results = array_module(self.grads.flat).zeros(2, np.float32)  # the loss and the norm
        self.graphs: dict[Hashable, list[tuple[Record, Graph]]] = defaultdict(list)  # by size
        self.arena: Arena | None = None
        self.captures = 0
        self.overflowed = False

    def step(self, batch: Batch, lr: float, progress: float = 0.0) -> tuple[Array, Array]:
        """Queues the step, and waits for the device only to check a graph."""
        try:
            return self._step(batch, lr)
        except Exception:
            to_host(self.results)  # the steps before must end while their feeds still exist
            raise

    def _step(self, batch: Batch, lr: float) -> tuple[Array, Array]:
        optimizer = self.optimizer
        if not self.captures:
            self._check_model(batch)
        share = 1 / (batch.scored or 1)
        cuts = even_cuts(batch.sizes, self.config.accumulate)
        shards = [batch.shard(*cut) for cut in cuts] if len(cuts) > 1 else [batch]
        launches = [self._gradient(padded(weighted(self.model, s, share))) for s in shards]
        self._clear()
        for launch in launches:
            launch()
        self._updater(float(lr), optimizer.steps + 1)()
        optimizer.steps += 1
        results = self.results.copy()
        return results[0], results[1:]

    # The work that is captured

    def learn(self, batch: Batch, key: int) -> None:
        loss = learn(self.model, self.objective, batch, self.grads, 1.0, key)
        total = self.results[:1]
        total += loss

    def update(self, lr: float, step: int) -> None:
        grads = self.grads.flat
        norm = array_module(grads).sqrt(sum_of_squares(grads))
        self.results[1:] = norm
        self.optimizer.apply(grads, lr, step, self.optimizer.unless_halted(self.results[:1], norm))

    def _clear(self) -> None:
        self.grads.flat.fill(0)
        self.results.fill(0)

    # Finding a graph, or capturing and checking one

    def _gradient(self, batch: Batch) -> Launch:
        size = len(batch.targets), 0 if batch.source is None else len(batch.source.ids)
        key = next_key(self.optimizer)
        launch = self._find(size, batch, key)
        if launch and self.optimizer.steps not in _AUDITS:
            return launch
        op_by_op = partial(self._op_by_op, self.learn, batch, key)
        if not launch and self.captures >= MOST_GRAPHS:
            if not self.overflowed:
                notice(f"after {MOST_GRAPHS} graphs, batches of other sizes run op by op")
            self.overflowed = True
            return op_by_op
        self._clear()
        outputs = self.grads.flat, self.results
        with perturbed(self.optimizer.weights):
            wanted = changes(op_by_op, outputs)  # first, so that kernels and tables are made
            if not launch:
                self._capture(size, self.learn, (backwards(batch), key + 1), 64 * sum(size))
            found = changes(self._require(size, batch, key), outputs)
        if name := differing(found[0], wanted[0], self.grads, _REPLAY_TOLERANCE):
            raise NotReplayable(f"the replayed gradient of {name} differs")
        if not np.allclose(found[1], wanted[1], _REPLAY_TOLERANCE, 0):
            raise NotReplayable("the replayed loss differs")
        return self._require(size, batch, key)

    def _updater(self, lr: float, step: int) -> Launch:
        if launch := self._find("update", lr, step):
            return launch
        optimizer = self.optimizer
        outputs = optimizer.weights, optimizer.moments, optimizer.halted
        wanted = changes(partial(self._op_by_op, self.update, lr, step), outputs)
        self._capture("update", self.update, (lr + 1, step + 1), 2 * len(self.grads))
        launch = self._require("update", lr, step)
        for got, expected in zip(changes(launch, outputs)[:2], wanted, strict=False):
            if name := differing(got, expected, self.grads, _REPLAY_TOLERANCE):
                raise NotReplayable(f"the replayed update of {name} differs")
        return launch

    def _op_by_op(self, work: Callable[..., None], *inputs: Any) -> None:
        with use_precision(self.config.precision, self.results):
            work(*inputs)

    def _find(self, size: Hashable, *inputs: Any) -> Launch | None:
        for record, graph in self.graphs[size]:
            if now := record.again(*inputs):
                return partial(graph.replay, now)
        return None

    def _require(self, size: Hashable, *inputs: Any) -> Launch:
        if launch := self._find(size, *inputs):
            return launch
        raise NotReplayable("a layer turns the batch or the random key into a Python number")

    def _capture(
        self, size: Hashable, work: Callable[..., None], inputs: tuple[Any, ...], words: int
    ) -> None:
        """`words` is the room for its uploads."""
        self.arena = self.arena or Arena()
        apart = self.grads.flat if _all_ours(self.model) else None
        graph = Graph(self.config.precision, self.arena, 4096 + words, apart)
        record = Record(*inputs)
        try:
            graph.capture(partial(work, *record.inputs))
        except MemoryError:
            if not any(self.graphs.values()):
                raise
        else:
            record.remembered.clear()
            self.graphs[size].append((record, graph))
            self.captures += 1
            return
        # Smaller graphs have filled the arena with blocks that are too small for this one.
        del graph, record
        self.graphs.clear()
        self.arena = None
        gc.collect()
        self._capture(size, work, inputs, words)

    def _check_model(self, batch: Batch) -> None:
        """Padding must change nothing. Here there is far more of it than in a step."""
        if type(self.objective) is not TeacherForcing:
            raise NotReplayable(f"its objective is {type(self.objective).__name__}")
        if takes_whole_batch(self.model, self.objective):
            raise NotReplayable("a layer takes statistics over the whole batch")
        count = 1 + int(np.searchsorted(batch.inputs.packing.offsets[1:-1], 256))
        few = weighted(self.model, batch.shard(0, count), 1.0)
        self._clear()
        with perturbed(self.optimizer.weights), use_precision("float32", self.results):
            (wanted,), (found,) = (
                changes(partial(self.learn, b, 0), [self.grads.flat]) for b in (few, padded(few, 2))
            )
        if name := differing(found, wanted, self.grads, _PADDING_TOLERANCE):
            raise NotReplayable(f"padding the batch changes the gradient of {name}")


def _all_ours(model: Layer) -> bool:
    """Our layers keep the rules of side streams. In others, a race might show only now and then."""
    homes = {
        getattr(code, "__module__", None) or ""
        for layer in model.layers().values()
        for code in (type(layer), layer.forward)
    }
    return all(home.startswith("minitrans.") for home in homes)

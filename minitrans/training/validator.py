"""How `fit` scores its validation data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import ops
from ..backend import to_host
from ..layers import Layer, Run
from ..workers import Workers, even_cuts
from .arrays import forward
from .losses import Supervised
from .measure import ENOUGH_TO_RANK, Criterion, Validated, ratio_measure, summed_loss
from .step import takes_whole_batch

PIECE = 1024  # tokens that go through a model at a time, outside training


@dataclass(frozen=True)
class BatchValidator:
    """Classes go by their accuracy, which often still rises when the loss has turned up."""

    model: Layer
    objective: Any
    batch: Any  # all of the validation data
    batch_size: int
    workers: Workers

    @property
    def _classifies(self) -> bool:
        return isinstance(self.objective, Supervised) and self.objective.loss == "cross_entropy"

    @property
    def criterion(self) -> Criterion:
        return Criterion("accuracy", sign=-1, matters=0.5) if self._classifies else Criterion()

    def __call__(self) -> Validated:
        count = max(ENOUGH_TO_RANK, int(self.batch.sizes.sum()) // PIECE)
        if takes_whole_batch(self.model, self.objective):  # so groups are as large as in training
            count = -(-len(self.batch) // self.batch_size)
        groups = even_cuts(np.ones(len(self.batch)), count)
        weights, losses, hits = np.transpose(self.workers.map(self._sums, groups))
        loss = ratio_measure(losses, weights)
        measure = ratio_measure(100 * hits, weights) if self._classifies else loss
        return Validated(loss.value(), measure, len(groups) >= ENOUGH_TO_RANK)

    def _sums(self, group: tuple[int, int]) -> tuple[float, float, float]:
        """Those examples' weight in the loss, their loss, and how many classes they get right."""
        batch, run = self.batch.shard(*group), Run(key=group[0])
        if not self._classifies:
            return batch.scored, summed_loss(self.model, self.objective, batch, run), 0
        logits, y, weights = self.objective.compared(forward(self.model, batch, run)[0], batch)
        losses, hits = to_host(ops.cross_entropy(logits, y)), to_host(logits.argmax(axis=1)) == y
        weights = np.ones(len(y)) if weights is None else weights
        return batch.scored, weights @ losses, weights @ hits

"""How `fit` scores its validation data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..layers import Layer
from ..models.objective import Objective
from ..workers import Workers, even_cuts, shard_cuts
from .losses import NAMED, Supervised
from .measure import ENOUGH_TO_RANK, Criterion, Validated, objective_losses, ratio_measure
from .step import takes_whole_batch

PIECE = 1024  # tokens that go through a model at a time, outside training
_BLOCKS = 1000  # of neighbouring rows, whose scores are kept for resampling


@dataclass(frozen=True)
class BatchValidator:
    """Classes go by their accuracy, which often still rises when the loss has turned up."""

    model: Layer
    objective: Objective
    batch: Any  # all of the validation data
    batch_size: int
    workers: Workers

    @property
    def _loss(self) -> Any:
        return self.objective.loss if isinstance(self.objective, Supervised) else None

    @property
    def criterion(self) -> Criterion:
        accuracy = Criterion("accuracy", sign=-1, matters=0.5)
        return accuracy if self._loss == "cross_entropy" else Criterion()

    def __call__(self) -> Validated:
        if self._loss not in NAMED:
            loss = ratio_measure(*self._by_group())
            return Validated(loss.value(), loss, len(loss.counts) >= ENOUGH_TO_RANK)
        losses, weights, hits = self._by_row()
        loss = ratio_measure(losses, weights)
        measure = loss if self._loss == "mse" else ratio_measure(100 * hits, weights)
        return Validated(loss.value(), measure, len(self.batch) >= ENOUGH_TO_RANK)

    def _by_row(self) -> Any:
        """(3, blocks)"""
        objective: Any = self.objective

        def score(cut: tuple[int, int]) -> Any:
            return objective.row_scores(self.model, self._shard(cut))

        cuts = shard_cuts(self.batch.sizes, self.workers.threads, PIECE)
        cuts = self._groups() if takes_whole_batch(self.model, objective) else cuts
        scores = np.concatenate(self.workers.map(score, cuts))
        return np.add.reduceat(scores, np.arange(0, len(scores), -(-len(scores) // _BLOCKS))).T

    def _by_group(self) -> Any:
        """(2, groups)"""
        return objective_losses(
            self.model, self.objective, self._shard, self._groups(), self.workers
        )

    def _shard(self, cut: tuple[int, int]) -> Any:
        return self.batch.shard(*cut)

    def _groups(self) -> list[tuple[int, int]]:
        """If examples meet in the model or the loss, the groups are as large as in training."""
        count = -(-len(self.batch) // self.batch_size)
        if not takes_whole_batch(self.model, self.objective):
            count = max(count, ENOUGH_TO_RANK)
        return even_cuts(np.ones(len(self.batch)), count)

"""Losses on the cross-attention weights, added to another objective."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ..backend import Array, array_module, like
from ..config import Config, Range, Weight
from ..layers import Run
from ..models.base import Model
from ..models.objective import Loss, Objective
from ..packing import Batch, Packing
from .watching import Watch, last_cross_attention


class AlignmentSettings(Config):
    guided_attention: Weight = 0.0
    guided_spread: Annotated[float, Range(1e-3, 100)] = 0.2
    coverage_loss: Weight = 0.0


def off_diagonal(queries: Packing, keys: Packing, spread: float) -> Array:
    """(sequences, 1, T, N) W[t, n] = 1 - exp(-(n / N - t / T)^2 / (2 spread^2)), on the host"""
    t, n = (np.arange(p.grid.shape[1]) / np.maximum(p.lengths, 1)[:, None] for p in (queries, keys))
    return 1 - np.exp(-((n[:, None, None, :] - t[:, None, :, None]) ** 2) / (2 * spread**2))


@dataclass(frozen=True)
class GuidedAttention:
    """Adds weight * mean(A W) over each sentence's cells, in the last cross-attention layer."""

    inner: Objective
    weight: float
    spread: float

    def __call__(self, model: Model, batch: Batch, run: Run, progress: float = 0.0) -> Loss:
        seen = Watch(last_cross_attention(model.decoder).pattern)
        loss, inner_backward = self.inner(model, batch, seen.during(run), progress)
        source, target = batch.pair()
        queries, keys = model.slots(source.packing, target), source.packing
        cells = seen.y.shape[1] * queries.lengths * keys.lengths
        share = self.weight * batch.inputs.packing.lengths / np.maximum(cells, 1)
        costs = off_diagonal(queries, keys, self.spread) * share[:, None, None, None]
        costs = like(costs, seen.y)

        def backward(dloss: float) -> None:
            seen.dy = dloss * costs
            inner_backward(dloss)

        return loss + (seen.y * costs).sum(), backward


@dataclass(frozen=True)
class CoverageLoss:
    """Adds weight * sum(min(a[t], c[t])), with c[t] the sum of the attention before step t.

    It starts late in the run: attention that is still spread out would pay it at every step.
    """

    inner: Objective
    weight: float
    start: float = 0.8

    def __call__(self, model: Model, batch: Batch, run: Run, progress: float = 0.0) -> Loss:
        if progress < self.start:
            return self.inner(model, batch, run, progress)
        seen = Watch(last_cross_attention(model.decoder).pattern)
        loss, inner_backward = self.inner(model, batch, seen.during(run), progress)
        a = seen.y  # (sequences, heads, queries, keys)
        xp = array_module(a)
        share = self.weight / a.shape[1]
        covered = xp.zeros_like(a)
        covered[:, :, 1:] = a[:, :, :-1].cumsum(axis=2)
        took_a = a.real <= covered.real

        def backward(dloss: float) -> None:
            dcovered = (~took_a).astype(a.dtype)
            from_later = dcovered.sum(axis=2, keepdims=True) - dcovered.cumsum(axis=2)
            seen.dy = dloss * share * (took_a + from_later)
            inner_backward(dloss)

        return loss + share * xp.where(took_a, a, covered).sum(), backward

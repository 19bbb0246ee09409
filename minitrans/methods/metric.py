"""Training on a metric that has no gradient: sample translations, and favour the good ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from .. import ops
from ..backend import Array, Ids, array_module, like
from ..config import Config, Range, Rate, Weight
from ..errors import InputError
from ..layers import Run
from ..limits import MAX_BEAM
from ..models.base import Model
from ..models.objective import Loss, Objective
from ..ops.dropout import mix_keys
from ..packing import Batch, Packing, Sequences

# (model, sources, caps on length, random keys, temperature) -> a translation of each source
type Writer = Callable[[Model, Sequences, Ids, list[int], float], list[list[int]]]


class MetricSettings(Config):
    objective: Literal["likelihood", "risk", "self_critical"] = "likelihood"
    reward: str = "bleu"
    reward_from: Rate = 0.0
    samples: Annotated[int, Range(1, MAX_BEAM)] = 4
    sharpness: Weight = 0.005


def log_likelihoods(
    model: Model, source: Sequences, candidates: Sequences, owners: Ids, run: Run
) -> tuple[Array, Callable[[Array], None]]:
    """(candidates,) log P(candidate | source[owner]). Each source is encoded once."""
    run = Run(run.grads, trace=run.trace, hooks=run.hooks)  # no dropout, as in sampling
    memory, encoder_backward = model.encode(source, run)
    assert memory is not None
    memory.packing = memory.packing.select(owners)
    tokens_of = candidates.packing.owners
    logits, decoder_backward = model.decode(candidates.shifted(0), memory, run)
    losses = ops.cross_entropy(logits, candidates.ids)

    def backward(dtotals: Array) -> None:
        dlosses = -ops.gather_rows(dtotals[:, None], tokens_of)[:, 0]
        decoder_backward(ops.cross_entropy_backward(dlosses, logits, candidates.ids))
        encoder_backward()

    return -ops.scatter_rows(losses[:, None], tokens_of, len(candidates))[:, 0], backward


def risk(totals: Array, costs: Array, groups: Packing, sharpness: float) -> tuple[Array, Array]:
    """R = sum(Q cost), Q = softmax(sharpness l) by group; dl = sharpness Q (cost - R)"""
    xp, real = array_module(totals), groups.grid >= 0
    grid = xp.asarray(groups.grid)
    q = ops.softmax(xp.where(xp.asarray(real), sharpness * totals[grid], -np.inf))
    # Beside the likeliest candidate's cost, so that cost - R keeps its digits where Q is near 1.
    baseline = xp.take_along_axis(costs[grid], q.real.argmax(axis=1)[:, None], axis=1)
    extra = costs[grid] - baseline  # (groups, candidates)
    dscores = ops.softmax_backward(extra, q).ravel()[xp.asarray(np.flatnonzero(real))]
    return baseline.sum() + (q * extra).sum(), sharpness * dscores


@dataclass(frozen=True)
class MetricTraining:
    """Minimum risk training or self-critical REINFORCE, from `start` on. Before, it is `inner`.

    risk: the expected cost over the distinct samples and the reference.
    self_critical: -(reward(sample) - reward(greedy)) log P(sample), averaged over the samples.
    """

    inner: Objective
    end: int  # the id that ends a translation
    reward: Callable[[list[int], list[int]], float]  # of a translation and its reference
    write: Writer
    method: str
    samples: int
    sharpness: float
    start: float

    def __call__(self, model: Model, batch: Batch, run: Run, progress: float = 0.0) -> Loss:
        if progress < self.start:
            return self.inner(model, batch, run, progress)
        source, target = batch.pair()
        return self.loss(model, source, *self.candidates(model, source, target, run.key), run)

    def loss(
        self,
        model: Model,
        source: Sequences,
        found: Sequences,
        groups: Packing,
        costs: Array,
        run: Run,
    ) -> Loss:
        totals, backward = log_likelihoods(model, source, found, groups.owners, run)
        costs = like(costs, totals)
        if self.method == "risk":
            loss, dtotals = risk(totals, costs, groups, self.sharpness)
        else:
            loss, dtotals = (costs * totals).sum(), costs
        return loss, lambda dloss: backward(dloss * dtotals)

    def candidates(
        self, model: Model, source: Sequences, target: Sequences, key: int
    ) -> tuple[Sequences, Packing, Array]:
        """The translations to score, how many belong to each source, and their costs.

        Costs are multiplied by the reference's length, as the loss is later divided by tokens.
        """
        references, n = [ids[:-1] for ids in target.tolist()], self.samples
        longest = (model.config.position_limit or 2**31) - 1
        caps = np.minimum(target.packing.lengths * 3 // 2 + 3, longest)

        def write(count: int, temperature: float) -> list[list[int]]:
            owners = np.arange(len(source)).repeat(count)
            first = len(source.packing.before) * count
            keys = [mix_keys(key, first + i) for i in range(len(owners))]
            return self.write(model, source.take(owners), caps[owners], keys, temperature)

        drawn = write(n, temperature=1.0)
        groups = [drawn[i : i + n] for i in range(0, len(drawn), n)]
        if self.method == "risk":
            pools = (
                [reference, *group] for reference, group in zip(references, groups, strict=True)
            )
            groups = [list(map(list, dict.fromkeys(map(tuple, pool)))) for pool in pools]
            baselines, scale = [1.0] * len(groups), 1.0
        else:
            greedy = write(1, temperature=0.0)
            baselines, scale = list(map(self._rewarded, greedy, references)), 1 / n
        costs = [
            (baseline - self._rewarded(ids, reference)) * (len(reference) + 1) * scale
            for group, reference, baseline in zip(groups, references, baselines, strict=True)
            for ids in group
        ]
        found = Sequences.of(ids for group in groups for ids in group).ended(self.end)
        return found, Packing([len(group) for group in groups]), np.array(costs)

    def _rewarded(self, ids: list[int], reference: list[int]) -> float:
        value = self.reward(ids, reference)
        if not isinstance(value, int | float | np.number) or not math.isfinite(value):
            raise InputError(f"the reward function must return a finite number, not {value!r}")
        return float(value)

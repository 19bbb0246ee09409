"""Changes to a batch's inputs, made before another objective scores it. They have no gradient."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..backend import Ids, to_host
from ..config import Config, Rate, Share, Size
from ..layers import Run
from ..models.base import Model
from ..models.objective import Loss, Objective
from ..packing import Batch, Sequences
from ..special import FIRST

# Sites of the random numbers. Each round of mixing takes the next after _MIX.
_NOISE, _TOKEN, _RATE, _HIDE, _WAY, _MIX = range(1000, 1006)


class InputSettings(Config):
    scheduled_sampling: Share = 0.0
    sampling_schedule: Literal["linear", "exponential", "inverse_sigmoid"] = "linear"
    sampling_rounds: Size = 1
    token_noise: Rate = 0.0
    hide_words: Share = 0.8


def gold_share(schedule: str, progress: float, final: float, k: float = 100.0) -> float:
    """The chance that an input is the true token. It falls from about 1 to `final`."""
    if schedule == "linear":
        return 1 - (1 - final) * progress
    if schedule == "exponential":
        return math.pow(final, progress)
    growth = k * (1 - final) / max(final, 1e-9)  # exp(i / k) at the last step i
    return k / (k + math.pow(growth, progress)) if growth > 1 else final


@dataclass(frozen=True)
class ScheduledSampling:
    """A first pass predicts every token at once. Some of its predictions then become inputs."""

    inner: Objective
    rate: float  # the share of inputs that are the model's own by the end
    schedule: str
    rounds: int

    def __call__(self, model: Model, batch: Batch, run: Run, progress: float = 0.0) -> Loss:
        mixed = self.mix(model, batch, run, gold_share(self.schedule, progress, 1 - self.rate))
        return self.inner(model, replace(batch, inputs=mixed), run, progress)

    def mix(self, model: Model, batch: Batch, run: Run, gold: float) -> Sequences:
        inputs = batch.inputs
        packing = inputs.packing
        run = run.without_grads()
        memory, _ = model.encode(batch.source, run)
        for k in range(self.rounds):
            logits, _ = model.decode(inputs, memory, run)
            guesses = np.roll(to_host(logits.real.argmax(axis=1)), 1)  # output t is input t + 1
            own = run.uniform(_MIX + k, packing.first_row, packing.tokens) >= gold
            mixed = np.where(own, guesses, batch.inputs.ids)
            inputs = Sequences(np.where(packing.places > k, mixed, inputs.ids), packing)
        return inputs


@dataclass(frozen=True)
class TokenNoise:
    """Each of the decoder's inputs but the first becomes a random token with chance `rate`."""

    inner: Objective
    rate: float

    def __call__(self, model: Model, batch: Batch, run: Run, progress: float = 0.0) -> Loss:
        packing = batch.inputs.packing
        coin, pick = (run.uniform(s, packing.first_row, packing.tokens) for s in (_NOISE, _TOKEN))
        random = (FIRST + pick * (model.vocabulary.target - FIRST)).astype(np.int64)
        ids = np.where((coin < self.rate) & (packing.places > 0), random, batch.inputs.ids)
        return self.inner(model, replace(batch, inputs=Sequences(ids, packing)), run, progress)


@dataclass(frozen=True)
class HideWords:
    """Disguise words that a source and its target share, so that a model must copy them.

    Without this it learns the training set's names by heart. In a `share` of the pairs, a rate is
    drawn from 0 to 1, and each shared word that is not `common` (a mask over ids) is disguised at
    that rate, on both sides: it becomes an unknown word or, with chance `swap`, a random known one.
    """

    inner: Objective
    common: Ids
    share: float
    swap: float = 0.5

    def __call__(self, model: Model, batch: Batch, run: Run, progress: float = 0.0) -> Loss:
        return self.inner(model, self.hide(batch, run), run, progress)

    def hide(self, batch: Batch, run: Run) -> Batch:
        source, target = batch.pair()
        size = len(self.common)
        packing = source.packing
        span = size + packing.longest  # past every id

        def keys(side: Sequences) -> Ids:
            return side.packing.owners * span + side.ids

        words, first = np.unique(keys(source), return_index=True)
        owners, ids = np.divmod(words, span)  # each sentence's distinct words
        rates = 1 - run.uniform(_RATE, len(packing.before), len(packing)) / self.share
        coin, way = (
            run.uniform(s, packing.first_row, packing.tokens)[first] for s in (_HIDE, _WAY)
        )
        disguised = (
            (coin < rates[owners])
            & (ids < size)
            & ~self.common[ids % size]
            & np.isin(words, keys(target))
        )
        swapped, rare = disguised & (way < self.swap), np.flatnonzero(~self.common)
        ids[swapped] = rare[(way[swapped] / self.swap * len(rare)).astype(int)]
        unknown = np.flatnonzero((ids >= size) | (disguised & ~swapped))
        order = unknown[np.argsort(first[unknown])]  # numbered as they first come
        ids[order] = size + np.arange(len(order)) - np.searchsorted(owners[order], owners[order])

        def renamed(side: Sequences) -> Sequences:
            at = np.minimum(np.searchsorted(words, keys(side)), len(words) - 1)
            return Sequences(np.where(words[at] == keys(side), ids[at], side.ids), side.packing)

        return Batch(renamed(source), renamed(batch.inputs), renamed(target).ids)


def common_words(source: Sequences, size: int) -> Ids:
    """(size,) the special symbols, and the words that a tenth of the sources hold"""
    distinct = np.unique(source.packing.owners * size + np.minimum(source.ids, size - 1)) % size
    return (np.bincount(distinct, minlength=size) > len(source) / 10) | (np.arange(size) < FIRST)

"""Encoded examples, cut into batches by token count. Batches are packed, so need no bucketing."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..backend import Ids
from ..packing import Batch, Packing, Sequences
from ..workers import even_cuts


class Examples(ABC):
    @property
    @abstractmethod
    def tokens(self) -> int:
        """How many tokens there are to predict."""

    @abstractmethod
    def order(self, rng: np.random.Generator | None) -> tuple[Ids, Ids]:
        """One epoch's examples, shuffled if there is a generator, and their target lengths."""

    @abstractmethod
    def batch(self, chosen: Ids) -> Batch: ...

    def plan(self, batch_tokens: int, rng: np.random.Generator | None = None) -> list[Ids]:
        """An epoch as batches of nearly equal size, so that the last is no small remainder."""
        chosen, lengths = self.order(rng)
        count = min(len(chosen), round(int(lengths.sum()) / batch_tokens))
        return [chosen[first:stop] for first, stop in even_cuts(lengths, count)]

    def stream(
        self, batch_tokens: int, seed: int, epoch: int = 0, index: int = 0
    ) -> Iterator[tuple[Batch, int, int]]:
        """Batches without end, each with the (epoch, index) from which to go on after it."""
        while True:
            plan = self.plan(batch_tokens, np.random.default_rng([seed, epoch]))
            for i in range(index, len(plan)):
                yield self.batch(plan[i]), epoch, i + 1
            epoch, index = epoch + 1, 0


@dataclass(frozen=True)
class PairExamples(Examples):
    source: Sequences
    target: Sequences
    start: int = 0

    @property
    def tokens(self) -> int:
        return self.target.packing.tokens

    def order(self, rng: np.random.Generator | None) -> tuple[Ids, Ids]:
        chosen = rng.permutation(len(self.target)) if rng else np.arange(len(self.target))
        return chosen, self.target.packing.lengths[chosen]

    def batch(self, chosen: Ids) -> Batch:
        return Batch.of_pairs(self.source.take(chosen), self.target.take(chosen), self.start)


@dataclass(frozen=True)
class LineExamples(Examples):
    """Items of a list. Each has its end symbol, and is predicted from `start` alone."""

    lines: Sequences
    start: int = 0

    @property
    def tokens(self) -> int:
        return self.lines.packing.tokens

    def take(self, chosen: Ids) -> "LineExamples":
        return LineExamples(self.lines.take(chosen), self.start)

    def order(self, rng: np.random.Generator | None) -> tuple[Ids, Ids]:
        chosen = rng.permutation(len(self.lines)) if rng else np.arange(len(self.lines))
        return chosen, self.lines.packing.lengths[chosen]

    def batch(self, chosen: Ids) -> Batch:
        lines = self.lines.take(chosen)
        return Batch(None, lines.shifted(self.start), lines.ids)


@dataclass(frozen=True)
class TextExamples(Examples):
    """Windows of `context` tokens. In training they start at new places in each epoch."""

    ids: Ids  # of any integer type
    context: int

    @property
    def tokens(self) -> int:
        return len(self.ids) - 1

    def _lengths(self, starts: Ids) -> Ids:
        return np.minimum(starts + self.context, self.tokens) - np.maximum(starts, 0)

    def order(self, rng: np.random.Generator | None) -> tuple[Ids, Ids]:
        starts = np.arange(-rng.integers(self.context) if rng else 0, self.tokens, self.context)
        starts = rng.permutation(starts) if rng else starts
        return starts, self._lengths(starts)

    def batch(self, chosen: Ids) -> Batch:
        packing = Packing(self._lengths(chosen))
        rows = np.maximum(chosen, 0)[packing.owners] + packing.places
        inputs, targets = self.ids[rows].astype(np.int32), self.ids[rows + 1].astype(np.int32)
        return Batch(None, Sequences(inputs, packing), targets)

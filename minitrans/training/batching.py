"""Encoded examples, cut into batches by token count. Batches are packed, so need no bucketing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..backend import Ids
from ..packing import Batch, Packing, Sequences
from ..workers import even_cuts


def endless_epochs(
    plan: Callable[..., list[Ids]], batch: Callable[[Ids], Any], seed: int, epoch: int, index: int
) -> Iterator[tuple[Any, int, int]]:
    """Batches without end, each with the (epoch, index) from which to go on after it.

    `plan(rng)` shuffles one epoch's examples into groups, and `batch` makes a batch of a group.
    """
    while True:
        groups = plan(np.random.default_rng([seed, epoch]))
        for i in range(index, len(groups)):
            yield batch(groups[i]), epoch, i + 1
        epoch, index = epoch + 1, 0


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
        return endless_epochs(partial(self.plan, batch_tokens), self.batch, seed, epoch, index)


@dataclass(frozen=True)
class SequenceExamples(Examples):
    """Pairs or, without a source, the items of a list. Each target is predicted from `start` on.

    With `prompt_lengths`, a target's first tokens are only read, and there is no start symbol.
    """

    source: Sequences | None
    target: Sequences
    start: int = 0
    prompt_lengths: Ids = None  # (examples,) at least 1

    @property
    def sides(self) -> list[Sequences]:
        return [self.target] if self.source is None else [self.source, self.target]

    @property
    def longer_side(self) -> Ids:
        """(examples,) its tokens, with the end symbol"""
        return np.max([side.packing.lengths for side in self.sides], axis=0)

    @cached_property
    def _lengths(self) -> Ids:
        """(examples,) the decoder's positions. Prompts count too, as they cost as much."""
        lengths = self.target.packing.lengths
        return lengths if self.prompt_lengths is None else lengths - 1

    @property
    def tokens(self) -> int:
        return int(self._lengths.sum())

    def take(self, chosen: Ids) -> "SequenceExamples":
        source = None if self.source is None else self.source.take(chosen)
        prompt_lengths = None if self.prompt_lengths is None else self.prompt_lengths[chosen]
        return SequenceExamples(source, self.target.take(chosen), self.start, prompt_lengths)

    def order(self, rng: np.random.Generator | None) -> tuple[Ids, Ids]:
        chosen = rng.permutation(len(self.target)) if rng else np.arange(len(self.target))
        return chosen, self._lengths[chosen]

    def batch(self, chosen: Ids) -> Batch:
        part = self.take(chosen)
        if part.prompt_lengths is None:
            return Batch(part.source, part.target.shifted(self.start), part.target.ids)
        batch = Batch.of_text(part.target)
        packing = batch.inputs.packing
        in_answer = packing.places + 1 >= part.prompt_lengths[packing.owners]
        return replace(batch, weights=in_answer.astype(float))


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

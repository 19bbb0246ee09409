"""An encoder at work: its examples, and from sentences to labels or tags."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import ops
from ..backend import Array, Ids, to_host
from ..layers import Run
from ..ops.contract import require
from ..packing import Batch, Sequences
from ..text.classes import NO_CLASS, ClassCodec, packed
from ..training.batching import SequenceExamples
from ..workers import shard_cuts
from .translating import Inputs, Prefixes, Translation, Translator, line_limit

PIECES = 4096  # that go through the model at a time


@dataclass(frozen=True, kw_only=True)
class ClassExamples(SequenceExamples):
    """Their tokens are the pieces, since those are the work. A class that is new has no loss."""

    source: Sequences
    target: Sequences
    firsts: Sequences

    @classmethod
    def of(cls, codec: ClassCodec, pairs: Sequence[tuple[str, str]]) -> "ClassExamples":
        target = codec.targets(pairs)
        source, firsts = codec.pieces(source for source, _ in pairs)
        return cls(source=source, target=target, firsts=firsts)

    @property
    def _lengths(self) -> Ids:
        return self.source.packing.lengths

    def take(self, chosen: Ids) -> "ClassExamples":
        parts = self.source, self.target, self.firsts
        source, target, firsts = (packed(x.packing.select(chosen).split(x.ids)) for x in parts)
        return ClassExamples(source=source, target=target, firsts=firsts)

    def batch(self, chosen: Ids) -> Batch:
        part = self.take(chosen)
        known = part.target.ids != NO_CLASS
        weights = None if known.all() else known.astype(float)
        return Batch(part.source, part.firsts, part.target.ids * known, weights)


@dataclass(frozen=True)
class Classifier(Translator):
    """An encoder's `Translator`. One pass gives the probability of every class."""

    codec: ClassCodec

    @property
    def limit(self) -> int:
        return line_limit(self.model) + 1  # there is no end symbol to leave room for

    def _encoded(self, lines: Sequence[str], prefixes: Prefixes) -> tuple[Inputs, Ids]:
        source, firsts = self.codec.pieces(lines)
        filled = np.array([bool(line.strip()) for line in lines], bool)

        def batch(chosen: Ids) -> Batch:
            outputs = firsts.take(chosen)
            return Batch(source.take(chosen), outputs, outputs.ids)

        return batch, source.packing.lengths * filled

    def _batches(self, wanted: Ids, lengths: Ids, threads: int) -> list[Ids]:
        return [wanted[first:stop] for first, stop in shard_cuts(lengths, threads, PIECES)]

    def _log_probabilities(self, batch: Batch) -> Array:
        """(outputs, classes) on the host"""
        return to_host(ops.log_softmax(self.model(batch, Run().with_hooks(self.hooks))[0]))

    def _label_scores(self, source: Any, lines: list[str]) -> Iterable[tuple[Array, Any]]:
        ids = [[i] for i in range(len(self.labels))]
        return [(row, ids) for row in self._log_probabilities(source)]

    def _labelled(
        self, inputs: Any, lines: list[str], prefixes: Prefixes, keys: list[int]
    ) -> Iterable[list[Translation]]:
        """Tags have the mean of their log-probabilities for a score."""
        if not self.codec.per_word:
            return super()._labelled(inputs, lines, prefixes, keys)
        plain = not (prefixes or self.search.temperature or self.search.n_best > 1)
        require(
            plain, "a tagger gives its best tags alone: it has no prefix, temperature or n_best"
        )
        found = []
        for log_p in inputs.inputs.packing.split(self._log_probabilities(inputs)):
            ids = self.codec.best_tags(log_p)
            score = float(log_p[np.arange(len(ids)), ids].mean())
            found.append([Translation(self.codec.text(ids), score, ids)])
        return found

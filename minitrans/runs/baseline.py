"""The best of the trivial answers, which a model must beat to be of any use.

A run keeps what these need of its training data in a file of numbers: how often each token came,
and a checksum of each source with a checksum of its commonest target. So the file holds no text.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import contains

import numpy as np

from ..backend import Array, Ids
from ..text.classes import ClassCodec
from ..text.codec import Codec
from ..text.metrics import Comparison, composed
from ..training.batching import Examples, SequenceExamples, TextExamples
from ..training.store import Store
from .scoring import Pairs

FILE = "baseline.safetensors"
_CLOSED_VOCABULARY = 300  # words, such as phonemes or tags
_ADVICE = (
    "Check that the sources and targets are the columns that you meant and belong together. "
    "If they do, train for longer or on more data"
)


@dataclass(frozen=True)
class Baseline:
    """A trivial answer's score beside the model's, on the same data."""

    name: str
    metric: str  # loss, chrf or accuracy, which is the percentage that is exactly right
    score: float
    model_score: float

    @property
    def beaten(self) -> bool:
        if self.metric == "loss":
            return self.model_score < self.score
        return self.model_score > self.score or self.model_score == 100

    def __str__(self) -> str:
        both = f"{self.metric} {self.score:#.4g}, where the model has {self.model_score:#.4g}"
        return f"{self.name} gives {both}"

    @property
    def warning(self) -> str:
        advice = "Train for longer, or on more text" if self.metric == "loss" else _ADVICE
        return f"The model does not beat {self.name}. {advice}"


def are_sentences(targets: Sequence[str], codec: Codec) -> bool:
    """Whether the targets are free text, which is seldom exactly right."""
    closed = codec.target.kind == "words" and codec.target.size <= _CLOSED_VOCABULARY
    words = sum(len(target.split()) for target in targets)
    return words >= 4 * len(targets) and not (closed or isinstance(codec, ClassCodec))


@dataclass(frozen=True)
class Trivial:
    """What the trivial answers know of the training data."""

    counts: Array  # (vocabulary,) of the targets' tokens
    answers: Array = None  # (sources, 2) the checksums of a source and of its commonest target

    @classmethod
    def learnt(cls, codec: Codec, examples: Examples, pairs: Pairs) -> "Trivial":
        counts = _counts(examples, codec.target.size)
        sample = [target for _, target in pairs[:: 1 + len(pairs) // 1000]]
        if not pairs or are_sentences(sample, codec):
            return cls(counts)
        if isinstance(codec, ClassCodec) and codec.per_word:  # each word is looked up
            pairs = [unit for a, b in pairs for unit in zip(a.split(), b.split(), strict=True)]
        commonest = dict(pair for pair, _ in reversed(Counter(pairs).most_common()))
        answers = list(zip(_checksums(commonest), _checksums(commonest.values()), strict=True))
        return cls(counts, np.array(answers, float))

    def save(self, folder: Store) -> None:
        folder.save_tensors(FILE, {name: x for name, x in vars(self).items() if x is not None})

    @classmethod
    def saved(cls, folder: Store) -> "Trivial | None":
        """An imported run has none, and nor has one from before version 0.4."""
        return cls(**dict(folder.read_tensors(FILE))) if (folder.path / FILE).exists() else None

    def beside_loss(self, examples: Examples, loss: float, spelling: float) -> Baseline:
        """`loss` is the model's. Both are charged the same `spelling` nats for unknown text."""
        p = (self.counts + 0.5) / (self.counts + 0.5).sum()
        counts = _counts(examples, len(p))
        nats = spelling - counts @ np.log(p)
        return Baseline("a unigram model", "loss", float(nats / max(counts.sum(), 1)), loss)

    def beside_outputs(self, codec: Codec, sources: Sequence[str], model: Comparison) -> Baseline:
        """`model` compares the model's outputs for these sources with their references."""
        references = model.references
        if are_sentences(list(chain(*references)), codec):
            copied = Comparison(sources, references).chrf
            return Baseline("copying the source", "chrf", copied.value(), model.chrf.value())
        if of_tags := model.tokens == "tags":
            sources = " ".join(sources).split()
            references = [[tag] for (tags,) in references for tag in tags.split()]
        right = [set(_checksums(group)) for group in references]
        guesses = self._guesses(sources, of_tags)
        hits = {name: sum(map(contains, right, answers)) for name, answers in guesses.items()}
        best = max(hits, key=hits.__getitem__)
        name = best if hits[best] else "every trivial answer"
        return Baseline(name, "accuracy", 100 * hits[best] / len(right), model.accuracy.value())

    def _guesses(self, sources: Sequence[str], tags: bool) -> dict[str, Sequence[float]]:
        """By name, each trivial way's answers as checksums. The simplest come first."""
        copies = _checksums(source.partition("\t")[0] for source in sources)
        if self.answers is None:
            return {"copying the source": copies}
        known = dict(self.answers.tolist())
        ((commonest, _),) = Counter(known.values()).most_common(1)
        keys = _checksums(sources)
        looked_up = [known.get(key, commonest) for key in keys]
        if tags:
            return {"each word's commonest tag": looked_up}
        return {
            "copying the source": copies,
            "the commonest target": [commonest] * len(keys),
            "looking the source up": looked_up,
            "looking the source up, or else copying it": list(map(known.get, keys, copies)),
        }


def _checksums(texts: Iterable[str]) -> list[int]:
    return [zlib.crc32(composed(text).encode("utf-8", "surrogatepass")) for text in texts]


def _counts(examples: Examples, size: int) -> Array:
    """(size,) how often each token is predicted. A copied word's id counts as the last."""
    ids: Ids
    if isinstance(examples, SequenceExamples):
        ids, packing = examples.target.ids, examples.target.packing
        if examples.prompt_lengths is not None:
            ids = ids[packing.places >= examples.prompt_lengths[packing.owners]]
    else:
        assert isinstance(examples, TextExamples)
        ids = examples.ids[1:]
    counts = np.zeros(size)
    for first in range(0, len(ids), 1 << 20):  # bincount widens its ids, so it gets a few at a time
        counts += np.bincount(ids[first : first + (1 << 20)].clip(0, size - 1), minlength=size)
    return counts

"""How likely a model finds given text. Unknown text counts as spelt out, never as predicted."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..backend import Array, Ids
from ..errors import InputError
from ..models import ARCHITECTURES, Model
from ..packing import Sequences
from ..text.classes import ClassCodec
from ..text.codec import Codec
from ..text.inputs import Text
from ..text.unknown import Unknown
from ..training.batching import Examples, SequenceExamples, TextExamples
from ..training.measure import objective_losses
from ..workers import Workers, shard_cuts
from .classifying import ClassExamples
from .notices import report, unknown_in_pairs
from .prompts import prompt_examples
from .translating import line_limit, too_long

Pairs = Sequence[tuple[str, str]]
_GROUPS = 64


class Losses(NamedTuple):
    nats: Array  # (examples,)
    tokens: Array  # (examples,)
    characters: int  # of all the scored text
    unknown: Unknown
    examples: Examples


def has_own_objective(model: Model) -> bool:
    """Our objectives are judged by the likelihood that they serve. A user's judges itself."""
    return type(model).objective not in {kind.objective for kind in ARCHITECTURES.values()}


def pair_examples(codec: Codec, pairs: Pairs) -> SequenceExamples:
    if isinstance(codec, ClassCodec):
        return ClassExamples.of(codec, pairs)
    if codec.source is None:
        return prompt_examples(codec, pairs)
    return SequenceExamples(*codec.pairs(pairs), codec.target.start)


def item_examples(codec: Codec, items: Sequence[str]) -> SequenceExamples:
    return SequenceExamples(None, codec.items(items), codec.bounds[0])


def even_sample(examples: Examples, most: int | None) -> tuple[Ids, Ids]:
    """The numbers and the lengths of examples that have about that many tokens, or of all."""
    chosen, lengths = examples.order(None)
    if most is None or examples.tokens <= most:
        return chosen, lengths
    sample = np.linspace(0, len(chosen) - 1, max(1, len(chosen) * most // examples.tokens))
    return chosen[sample.astype(int)], lengths[sample.astype(int)]


def refuse_long(model: Model, examples: SequenceExamples, noun: str) -> None:
    lengths = examples.longer_side - 1
    for i in np.flatnonzero(lengths > line_limit(model)):
        raise too_long(f"{noun} {i + 1}", lengths[i], line_limit(model))


@dataclass(frozen=True)
class Scorer:
    """With `by_objective`, the model's own objective, if it has one, gives the loss."""

    model: Model
    codec: Codec
    workers: Workers
    by_objective: bool = True

    def losses(self, examples: Examples, most: int | None = None) -> Array:
        """(2, examples): each example's nats and tokens. `most` tokens are an even sample of them.

        An objective gives one sum for a batch, so it scores a sample in groups, and anything else
        an example at a time.
        """
        model, workers = self.model, self.workers
        chosen, lengths = even_sample(examples, most)
        if self.by_objective and has_own_objective(model):
            groups = np.array_split(chosen, min(len(chosen), _GROUPS) if most else len(chosen))
            return objective_losses(model, model.objective(), examples.batch, groups, workers)

        def measure(cut: tuple[int, int]) -> Array:
            batch = examples.batch(chosen[cut[0] : cut[1]])
            tokens = np.bincount(batch.inputs.packing.owners, batch.weights, len(batch))
            return np.stack([model.negative_log_likelihood(batch), tokens])

        found = workers.map(measure, shard_cuts(lengths, workers.threads, 1024))
        return np.concatenate([np.zeros((2, 0)), *found], axis=1)

    def pairs(self, pairs: Pairs) -> Losses:
        """None is left out, and none is cut."""
        examples = pair_examples(self.codec, pairs)
        refuse_long(self.model, examples, "pair")
        nats, tokens = self.losses(examples)
        in_sources, unknown = unknown_in_pairs(self.codec, pairs)
        report(in_sources, "the source text")
        report(unknown, "the target text")
        characters = _characters(target for _, target in pairs) + len(pairs)  # and their ends
        return Losses(nats + unknown.nats, tokens, characters, unknown, examples)

    def lines(self, lines: Sequence[str], window: int | None) -> Losses:
        """Each from its start to its end. A long one is read a window at a time."""
        examples, most = item_examples(self.codec, lines), window or line_limit(self.model) + 1
        if window is None:
            refuse_long(self.model, examples, "line")
        windows, owners = [], []
        for number, ids in enumerate(examples.target.tolist()):
            ids = [examples.start, *ids]
            for first in range(0, len(ids) - 1, most):
                windows.append(ids[first : first + most + 1])
                owners.append(number)
        pieces = SequenceExamples(None, Sequences.of(windows), prompt_lengths=np.ones_like(owners))
        nats, tokens = (np.bincount(owners, row) for row in self.losses(pieces))
        unknown = report(self.codec.unknown_targets(lines), "the text")
        characters = _characters(lines) + len(lines)
        return Losses(nats + unknown.nats, tokens, characters, unknown, examples)

    def text(self, text: Text, context: int) -> Losses:
        """Every token but the first is predicted once, in windows that do not overlap."""
        ids = self.codec.target.encode_long(text)
        if len(ids) < 2:
            raise InputError("the text needs at least two tokens to be scored")
        examples = TextExamples(ids, context)
        nats, tokens = self.losses(examples)
        unknown = report(self.codec.unknown_targets(text), "the text")
        nats += unknown.nats.sum() * tokens / tokens.sum()
        characters = _characters(text) - len(self.codec.target.decode(ids[:1]))
        return Losses(nats, tokens, max(characters, 1), unknown, examples)


def _characters(texts: Iterable[str]) -> int:
    return sum(len(unicodedata.normalize("NFC", text)) for text in texts)

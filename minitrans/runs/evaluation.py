"""How good a model is on held-out data."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np

from ..backend import Array
from ..decoding.translate import Translator, accepted, line_limit, too_long
from ..errors import InputError
from ..models import Model
from ..text import metrics
from ..text.batching import Examples, PairExamples, TextExamples
from ..text.codec import Codec
from ..workers import Workers, shard_cuts

Pairs = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Evaluation:
    """`loss` is nats a token without smoothing. Errors are percentages.

    A language model has only the first two.
    """

    loss: float
    bits_per_char: float
    bleu: float | None = None
    chrf: float | None = None
    sequence_error: float | None = None
    token_error: float | None = None
    bleu_signature: str | None = None


def surprises(model: Model, examples: Examples, workers: Workers, most: int | None = None) -> Array:
    """(2, examples): each example's nats and tokens. `most` tokens are an even sample of them."""
    chosen, lengths = examples.order(None)
    if most is not None and examples.tokens > most:
        sample = np.linspace(0, len(chosen) - 1, max(1, len(chosen) * most // examples.tokens))
        chosen, lengths = chosen[sample.astype(int)], lengths[sample.astype(int)]

    def measure(cut: tuple[int, int]) -> Array:
        return model.surprise(examples.batch(chosen[cut[0] : cut[1]]))

    nats = workers.map(measure, shard_cuts(lengths, workers.threads, 1024))
    return np.stack([np.concatenate([np.zeros(0), *nats]), lengths])


def pair_examples(model: Model, codec: Codec, pairs: Pairs) -> PairExamples:
    """Pairs to score, none left out and none cut."""
    source, target = codec.pairs(pairs)
    lengths = np.maximum(source.packing.lengths, target.packing.lengths) - 1
    for i in np.flatnonzero(lengths > line_limit(model)):
        raise too_long(f"pair {i + 1}", lengths[i], line_limit(model))
    return PairExamples(source, target, codec.target.start)


def _translated(
    translator: Translator, pairs: Pairs, workers: Workers
) -> tuple[list[str], list[list[str]]]:
    """Each distinct source's translation, and all of its references."""
    references = metrics.group_references(pairs)
    outputs = [best[0].text for best in accepted(translator(list(references), workers))]
    return outputs, list(references.values())


def translation_scores(
    translator: Translator, pairs: Pairs, workers: Workers, bleu_tokenizer: str | None = None
) -> metrics.Scores:
    outputs, references = _translated(translator, pairs, workers)
    unit: Literal["words", "chars"] = "words" if translator.codec.in_words else "chars"
    return metrics.score(outputs, references, tokens=unit, bleu_tokenizer=bleu_tokenizer)


def mean_reward(
    translator: Translator, pairs: Pairs, workers: Workers, reward: Callable[[str, str], float]
) -> float:
    """Each translation counts with the reference that rewards it most."""
    found = zip(*_translated(translator, pairs, workers), strict=True)
    return float(np.mean([max(reward(text, r) for r in references) for text, references in found]))


def evaluate_pairs(
    translator: Translator, pairs: Pairs, workers: Workers, bleu_tokenizer: str | None = None
) -> Evaluation:
    model, codec = translator.model, translator.codec
    nats, tokens = (
        surprises(model, pair_examples(model, codec, pairs), workers).sum(axis=1).tolist()
    )
    characters = sum(len(unicodedata.normalize("NFC", target)) + 1 for _, target in pairs)
    scores = translation_scores(translator, pairs, workers, bleu_tokenizer)
    return Evaluation(nats / tokens, metrics.bits_per_char(nats, characters), **asdict(scores))


def evaluate_text(
    model: Model, codec: Codec, text: str, context: int, workers: Workers
) -> Evaluation:
    """Every token but the first is predicted once, in windows of `context` that do not overlap."""
    ids = codec.target.encode(text)
    if len(ids) < 2:
        raise InputError("the text needs at least two tokens to be scored")
    nats, tokens = surprises(model, TextExamples(ids, context), workers).sum(axis=1).tolist()
    characters = len(unicodedata.normalize("NFC", text)) - len(codec.target.decode(ids[:1]))
    return Evaluation(nats / tokens, metrics.bits_per_char(nats, max(characters, 1)))

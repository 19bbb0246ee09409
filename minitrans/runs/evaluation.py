"""How good a model is on held-out data."""

import math
import unicodedata
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ..text import metrics
from ..text.class_metrics import class_scores
from ..text.classes import ClassCodec
from ..text.codec import Codec
from ..text.spreadsheet import write_rows
from ..training.measure import ratio_measure
from ..workers import Workers
from .baseline import Baseline, Trivial
from .notices import report_capped
from .scoring import Losses, Pairs, Scorer
from .translating import Translation, Translator


@dataclass(frozen=True)
class Evaluation:
    """`loss` is nats a token without smoothing. Errors, accuracy and F1 are percentages.

    Running text and lists have no outputs to score. Only labels and tags have an accuracy and an
    F1, and an encoder has no other scores of its outputs.
    """

    loss: float
    bits_per_char: float | None
    bleu: float | None = None
    chrf: float | None = None
    sequence_error: float | None = None
    token_error: float | None = None
    bleu_signature: str | None = None
    accuracy: float | None = None
    macro_f1: float | None = None
    span_f1: float | None = None
    unknown: float = 0.0  # the percentage of the scored characters that the vocabulary lacks
    capped: int = 0  # outputs that were cut at the cap
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)  # 95%, by bootstrap
    confusions: list[metrics.Confusion] = field(default_factory=list)  # the commonest first
    baseline: Baseline | None = None  # the best trivial answer on the same data


def error_unit(codec: Codec) -> Literal["words", "chars"]:
    return "words" if codec.in_words else "chars"


def evaluate_pairs(
    writer: Translator,
    pairs: Pairs,
    workers: Workers,
    bleu_tokenizer: str | None,
    predictions: str | Path | None,
    trivial: Trivial | None,
) -> Evaluation:
    """A source that comes several times is translated once, and may match any of its targets."""
    codec, labels = writer.codec, bool(writer.labels)
    result = evaluate_losses(Scorer(writer.model, codec, workers).pairs(pairs))
    references = metrics.group_references(pairs)
    outputs = writer.best(list(references), workers)
    texts = [best.text for best in outputs]
    by_source = dict(zip(references, outputs, strict=True))
    if isinstance(codec, ClassCodec):  # every pair counts, as is usual for these scores
        found = [codec.classes(by_source[_key(source)].text) for source, _ in pairs]
        scores = class_scores(found, [codec.classes(target) for _, target in pairs])
        result = replace(result, bits_per_char=None, intervals={"loss": result.intervals["loss"]})
    else:
        compared = metrics.Comparison(texts, list(references.values()), error_unit(codec))
        scores = compared.scores(labels, bleu_tokenizer)
        scores["confusions"] = compared.confusions(labels)
    scores["intervals"] = result.intervals | scores["intervals"]
    if trivial:
        written = dict(zip(references, texts, strict=True))
        scores["baseline"] = trivial.beside_outputs(codec, pairs, written)
    if predictions is not None:
        _write_predictions(predictions, pairs, by_source, writer)
    capped = sum(best.capped for best in outputs)
    report_capped(capped)
    return replace(result, **scores, capped=capped)


def evaluate_losses(losses: Losses, trivial: Trivial | None = None) -> Evaluation:
    nats, tokens, characters, unknown, examples = losses
    loss = float(nats.sum() / max(tokens.sum(), 1))
    low, high = metrics.interval(ratio_measure(nats, tokens))
    to_bits = float(tokens.sum()) / math.log(2) / characters  # for each nat a token
    intervals = {"loss": (low, high), "bits_per_char": (low * to_bits, high * to_bits)}
    baseline = trivial.beside_loss(examples, loss, float(unknown.nats.sum())) if trivial else None
    share = 100 * unknown.share
    return Evaluation(loss, loss * to_bits, unknown=share, intervals=intervals, baseline=baseline)


def _key(source: str) -> str:
    return unicodedata.normalize("NFC", source)


def _write_predictions(
    path: str | Path, pairs: Pairs, outputs: dict[str, Translation], writer: Translator
) -> None:
    """A row for each pair, in order. A label has its probability, too."""
    rows: list[list[Any]] = [["source", "reference", "output", "score", "probability"]]
    for source, reference in pairs:
        best = outputs[_key(source)]
        score, probability = round(float(best.score), 6), round(best.probability, 6)
        rows.append([source, reference, best.text, score, probability])
    write_rows(path, rows if writer.labels else [row[:-1] for row in rows], writer.multiline)

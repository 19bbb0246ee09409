"""How good a model is on held-out data."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..text.classes import ClassCodec
from ..text.codec import Codec
from ..text.metrics import Comparison, Confusion, group_references, interval
from ..text.spreadsheet import write_rows
from ..training.measure import ratio_measure
from ..workers import Workers
from .baseline import Baseline, Trivial
from .notices import report_capped
from .scoring import Losses, Pairs, Scorer
from .translating import Translation, Translator

_OF_TEXT = "chrf", "sequence_error", "token_error"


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
    confusions: list[Confusion] = field(default_factory=list)  # the commonest first
    baseline: Baseline | None = None  # the best trivial answer on the same data


def compare(
    codec: Codec, references: dict[str, list[str]], outputs: Iterable[str]
) -> tuple[Sequence[str], Comparison]:
    """Each source's output against all of its targets, and the sources in the same order."""
    rows = list(zip(references, outputs, references.values(), strict=True))
    tokens = "words" if codec.in_words else "chars"
    if isinstance(codec, ClassCodec):  # every pair counts, as is usual for its scores
        rows = [(source, output, [target]) for source, output, group in rows for target in group]
        tokens = "tags" if codec.per_word else tokens
    sources, outputs, groups = zip(*rows, strict=True)
    return sources, Comparison(outputs, groups, tokens)


def evaluate_pairs(
    writer: Translator,
    pairs: Pairs,
    workers: Workers,
    bleu_tokenizer: str | None,
    predictions: str | Path | None,
    trivial: Trivial | None,
) -> Evaluation:
    """A source that comes several times is translated once, and may match any of its targets."""
    codec, references = writer.codec, group_references(pairs)
    result = evaluate_losses(Scorer(writer.model, codec, workers).pairs(pairs))
    outputs = writer.best(list(references), workers)
    sources, compared = compare(codec, references, (best.text for best in outputs))
    fields: dict[str, Any] = {"confusions": compared.confusions(bool(writer.labels))}
    measures, intervals = {}, result.intervals
    if isinstance(codec, ClassCodec):
        fields["bits_per_char"] = None
        del intervals["bits_per_char"]
    else:
        measures["bleu"], fields["bleu_signature"] = compared.bleu_by(bleu_tokenizer)
        measures |= {name: getattr(compared, name) for name in _OF_TEXT}
    if writer.labels:
        measures["accuracy"] = compared.accuracy
        fields["macro_f1"], intervals["macro_f1"] = compared.macro_f1()
    if span_f1 := compared.span_f1:
        measures["span_f1"] = span_f1
    for name, measure in measures.items():
        fields[name], intervals[name] = measure.value(), interval(measure)
    if trivial:
        fields["baseline"] = trivial.beside_outputs(codec, sources, compared)
    if predictions is not None:
        _write_predictions(predictions, pairs, dict(zip(references, outputs, strict=True)), writer)
    return replace(result, **fields, capped=report_capped(sum(best.capped for best in outputs)))


def evaluate_losses(losses: Losses, trivial: Trivial | None = None) -> Evaluation:
    nats, tokens, characters, unknown, examples = losses
    loss = float(nats.sum() / max(tokens.sum(), 1))
    low, high = interval(ratio_measure(nats, tokens))
    to_bits = float(tokens.sum()) / math.log(2) / characters  # for each nat a token
    intervals = {"loss": (low, high), "bits_per_char": (low * to_bits, high * to_bits)}
    baseline = trivial.beside_loss(examples, loss, float(unknown.nats.sum())) if trivial else None
    share = 100 * unknown.share
    return Evaluation(loss, loss * to_bits, unknown=share, intervals=intervals, baseline=baseline)


def _write_predictions(
    path: str | Path, pairs: Pairs, outputs: dict[str, Translation], writer: Translator
) -> None:
    """A row for each pair, in order. A label has its probability, too."""
    rows: list[list[Any]] = [["source", "reference", "output", "score", "probability"]]
    for source, reference in pairs:
        best = outputs[unicodedata.normalize("NFC", source)]
        score, probability = round(float(best.score), 6), round(best.probability, 6)
        rows.append([source, reference, best.text, score, probability])
    write_rows(path, rows if writer.labels else [row[:-1] for row in rows], writer.multiline)

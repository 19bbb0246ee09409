"""How good a model is on held-out data."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ..backend import Array
from ..errors import InputError
from ..models import Model
from ..text import metrics
from ..text.codec import Codec
from ..text.inputs import Text
from ..text.spreadsheet import write_tsv
from ..text.unknown import Unknown
from ..training.batching import TextExamples
from ..workers import Workers
from .notices import report, report_capped
from .scoring import Pairs, example_losses, line_losses, pair_losses
from .translating import Translation
from .writing import Writer, best_outputs


@dataclass(frozen=True)
class Evaluation:
    """`loss` is nats a token without smoothing. Errors, accuracy and F1 are percentages.

    Running text and lists have no outputs to score, and only labels have an accuracy and an F1.
    """

    loss: float
    bits_per_char: float
    bleu: float | None = None
    chrf: float | None = None
    sequence_error: float | None = None
    token_error: float | None = None
    bleu_signature: str | None = None
    accuracy: float | None = None
    macro_f1: float | None = None
    unknown: float = 0.0  # the percentage of the scored characters that the vocabulary lacks
    capped: int = 0  # outputs that were cut at the cap
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)  # 95%, by bootstrap
    confusions: list[metrics.Confusion] = field(default_factory=list)  # the commonest first


def error_unit(codec: Codec) -> Literal["words", "chars"]:
    return "words" if codec.in_words else "chars"


def evaluate_pairs(
    writer: Writer,
    pairs: Pairs,
    workers: Workers,
    bleu_tokenizer: str | None = None,
    predictions: str | Path | None = None,
    escape: bool = False,
) -> Evaluation:
    """A source that comes several times is translated once, and may match any of its targets."""
    model, codec, labels = writer.model, writer.codec, bool(writer.labels)
    nats, tokens, unknown = pair_losses(model, codec, pairs, workers, by_objective=True)
    result = _of_loss(nats, tokens, _characters([target for _, target in pairs]), unknown)
    references = metrics.group_references(pairs)
    outputs = best_outputs(writer, list(references), workers)
    texts = [best.text for best in outputs]
    answers = list(references.values())
    unit = error_unit(codec)
    scores = asdict(
        metrics.assess(texts, answers, tokens=unit, labels=labels, bleu_tokenizer=bleu_tokenizer)
    )
    scores["intervals"] = result.intervals | scores["intervals"]
    if predictions is not None:
        by_source = dict(zip(references, outputs, strict=True))
        _write_predictions(predictions, pairs, by_source, labels, escape)
    capped = sum(best.capped for best in outputs)
    report_capped(capped)
    confusions = metrics.confusions(texts, answers, tokens="labels" if labels else unit)
    return replace(result, **scores, capped=capped, confusions=confusions)


def evaluate_lines(
    model: Model, codec: Codec, lines: Sequence[str], window: int | None, workers: Workers
) -> Evaluation:
    nats, tokens, unknown = line_losses(model, codec, lines, window, workers, by_objective=True)
    return _of_loss(nats, tokens, _characters(lines), unknown)


def evaluate_text(
    model: Model, codec: Codec, text: Text, context: int, workers: Workers
) -> Evaluation:
    """Every token but the first is predicted once, in windows of `context` that do not overlap."""
    ids = codec.target.encode_long(text)
    if len(ids) < 2:
        raise InputError("the text needs at least two tokens to be scored")
    nats, tokens = example_losses(model, TextExamples(ids, context), workers, by_objective=True)
    unknown = report(codec.unknown_targets(text), "the text")
    nats += unknown.nats.sum() * tokens / tokens.sum()
    characters = sum(len(unicodedata.normalize("NFC", chunk)) for chunk in text)
    characters -= len(codec.target.decode(ids[:1]))
    return _of_loss(nats, tokens, max(characters, 1), unknown)


def _characters(texts: Sequence[str]) -> int:
    """The end of each text counts as one."""
    return sum(len(unicodedata.normalize("NFC", text)) + 1 for text in texts)


def _of_loss(nats: Array, tokens: Array, characters: int, unknown: Unknown) -> Evaluation:
    """From the nats and tokens of each example."""
    loss = float(nats.sum() / tokens.sum())
    low, high = metrics.ratio_interval(nats, tokens)
    to_bits = metrics.bits_per_char(float(tokens.sum()), characters)  # for each nat a token
    intervals = {"loss": (low, high), "bits_per_char": (low * to_bits, high * to_bits)}
    return Evaluation(loss, loss * to_bits, unknown=100 * unknown.share, intervals=intervals)


def _write_predictions(
    path: str | Path, pairs: Pairs, outputs: dict[str, Translation], labels: bool, escape: bool
) -> None:
    """A row for each pair, in order. A label has its probability, too."""
    header = ["source", "reference", "output", "score"] + (["probability"] if labels else [])
    rows: list[list[Any]] = []
    for source, reference in pairs:
        best = outputs[unicodedata.normalize("NFC", source)]
        rows.append([source, reference, best.text, round(float(best.score), 6)])
        if labels:
            rows[-1].append(round(math.exp(best.score), 6))
    write_tsv(path, header, rows, escape)

"""Scores of raw output text against raw references."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from ..training.measure import Measure, ratio_measure
from .corpus import HAN, UNSPACED, script_share

RESAMPLES = 1000
BLEU_TOKENIZERS = ("13a", "zh", "intl", "char", "none")


@dataclass(frozen=True)
class Assessment:
    """BLEU and chrF run from 0 to 100; the others are percentages. Each has a 95% interval."""

    bleu: float
    bleu_signature: str
    chrf: float
    sequence_error: float
    token_error: float
    accuracy: float | None  # for labels, as is the next
    macro_f1: float | None
    intervals: dict[str, tuple[float, float]]


class Confusion(NamedTuple):
    """What was written for what. An empty side is an insertion or a deletion."""

    reference: str
    output: str
    count: int  # type: ignore[assignment]


def bleu_tokenizer_for(references: Sequence[str]) -> str:
    """Characters for a script without spaces, `zh` if that is Chinese alone, and else `13a`."""
    text = "".join(references)
    if text.isascii():
        return "13a"
    han, others = script_share(HAN, text), script_share(UNSPACED, text)
    return "13a" if han + others <= 0.3 else "char" if others > 0.05 else "zh"


def assess(
    hypotheses: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    tokens: Literal["chars", "words"],
    labels: bool = False,
    bleu_tokenizer: str | None = None,
) -> Assessment:
    """Score each hypothesis against all of its references, `references[i]`.

    The error rates count in units of `tokens`. BLEU's tokeniser suits the references' script
    unless it is named. Intervals come from resampling the lines (Koehn 2004).
    """
    outputs, answers = _cleaned(hypotheses, references)
    bleu = _bleu(answers, bleu_tokenizer)
    measures = {
        "bleu": _sacrebleu_measure(bleu, outputs, answers),
        "chrf": measure("chrf", outputs, answers, tokens=tokens),
        **_error_measures(outputs, answers, tokens),
    }
    signature = str(bleu.get_signature())
    values: dict[str, Any] = {"accuracy": None, "macro_f1": None, "bleu_signature": signature}
    values |= {name: one.value() for name, one in measures.items()}
    intervals = {name: _interval(_resampled(one)) for name, one in measures.items()}
    if labels:
        low, high = intervals["sequence_error"]
        macro_f1 = _macro_f1(outputs, answers)
        values["accuracy"] = 100 - values["sequence_error"]
        values["macro_f1"] = macro_f1(np.ones(len(outputs)))
        intervals["accuracy"] = 100 - high, 100 - low
        intervals["macro_f1"] = _interval(map(macro_f1, _draws(len(outputs))))
    return Assessment(**values, intervals=intervals)


def ratio_interval(numerators: ArrayLike, denominators: ArrayLike) -> tuple[float, float]:
    """The 95% bootstrap interval of a ratio of sums over lines, such as nats a token."""
    return _interval(_resampled(ratio_measure(numerators, denominators)))


def measure(
    name: str,
    hypotheses: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    tokens: Literal["chars", "words"],
) -> Measure:
    """One of the four scores, without the work of the others."""
    outputs, answers = _cleaned(hypotheses, references)
    if name == "bleu":
        return _sacrebleu_measure(_bleu(answers, None), outputs, answers)
    if name == "chrf":
        from sacrebleu.metrics.chrf import CHRF

        return _sacrebleu_measure(CHRF(), outputs, answers)
    return _error_measures(outputs, answers, tokens)[name]


def confusions(
    hypotheses: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    tokens: Literal["chars", "words", "labels"],
) -> list[Confusion]:
    """The ten commonest edits from the closest references to the outputs."""
    from rapidfuzz.distance import Levenshtein

    counts: Counter[tuple[str, str]] = Counter()
    for output, group in zip(*_cleaned(hypotheses, references), strict=True):
        written, (_, right) = _units(output, tokens), _closest(output, group, tokens)
        for edit in Levenshtein.editops(right, written):
            wanted = "" if edit.tag == "insert" else right[edit.src_pos]
            found = "" if edit.tag == "delete" else written[edit.dest_pos]
            counts[wanted, found] += 1
    return [Confusion(*pair, count) for pair, count in counts.most_common(10)]


def group_references(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Each distinct source, in order of first appearance, with all of its targets."""
    groups: dict[str, list[str]] = {}
    for source, target in pairs:
        groups.setdefault(unicodedata.normalize("NFC", source), []).append(target)
    return groups


def bits_per_char(total_nats: float, characters: int) -> float:
    """A summed loss in a unit that does not depend on the tokeniser."""
    if characters <= 0:
        raise InputError("there are no characters to score")
    return total_nats / math.log(2) / characters


def _cleaned(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]]
) -> tuple[list[str], list[list[str]]]:
    def clean(text: str) -> str:
        return unicodedata.normalize("NFC", text).strip()

    return list(map(clean, hypotheses)), [list(map(clean, group)) for group in references]


def _bleu(answers: list[list[str]], tokenizer: str | None) -> Any:
    from sacrebleu.metrics.bleu import BLEU

    if tokenizer not in (None, *BLEU_TOKENIZERS):
        raise InputError(
            f"unknown BLEU tokeniser {tokenizer!r}; choose one of {', '.join(BLEU_TOKENIZERS)}"
        )
    tokenizer = tokenizer or bleu_tokenizer_for([group[0] for group in answers])
    split = BLEU(tokenize=tokenizer).tokenizer
    # Where no reference has four tokens, 4-grams would give a perfect output 0.
    short = all(len(split(answer).split()) < 4 for group in answers for answer in group)
    return BLEU(tokenize=tokenizer, force=True, effective_order=short)


def _error_measures(
    outputs: list[str], answers: list[list[str]], tokens: str
) -> dict[str, Measure]:
    """Outputs that match no reference, and edits per token of the closest references."""
    closest = [_closest(*line, tokens) for line in zip(outputs, answers, strict=True)]
    edits = np.array([distance for distance, _ in closest])
    return {
        "sequence_error": ratio_measure(100 * (edits > 0), np.ones(len(edits))),
        "token_error": ratio_measure(100 * edits, [len(answer) for _, answer in closest]),
    }


def _sacrebleu_measure(metric: Any, outputs: list[str], answers: list[list[str]]) -> Measure:
    """sacreBLEU's own bootstrap takes a corpus score apart with these two methods."""
    streams = list(zip_longest(*answers))  # all first references, all second ones or None, ...

    def of_sums(sums: NDArray[np.float64]) -> float:
        found = metric._compute_score_from_stats(sums.astype(int).tolist()).score
        return min(float(found), 100.0)  # rounding takes a perfect score just past 100

    return Measure(np.array(metric._extract_corpus_statistics(outputs, streams), float), of_sums)


def _units(text: str, tokens: str) -> Sequence[str]:
    return text.split() if tokens == "words" else [text] if tokens == "labels" else text


def _closest(output: str, answers: list[str], tokens: str) -> tuple[int, Sequence[str]]:
    """The fewest edits to a reference, and the longest reference that takes so few."""
    from rapidfuzz.distance import Levenshtein

    written, choices = _units(output, tokens), [_units(answer, tokens) for answer in answers]
    distances = ((Levenshtein.distance(written, choice), choice) for choice in choices)
    return min(distances, key=lambda found: (found[0], -len(found[1])))


def _macro_f1(outputs: list[str], answers: list[list[str]]) -> Callable[[NDArray[Any]], float]:
    """The mean over labels of F1 = 2 hits / (written + true), given how often each line counts."""
    truths = [o if o in group else group[0] for o, group in zip(outputs, answers, strict=True)]
    numbers = {label: i for i, label in enumerate(dict.fromkeys(outputs + truths))}
    written, true = (np.array([numbers[label] for label in side]) for side in (outputs, truths))

    def weighted(weights: NDArray[Any]) -> float:
        hits = np.bincount(true, weights * (written == true), len(numbers))
        both = np.bincount(written, weights, len(numbers))
        both += np.bincount(true, weights, len(numbers))
        return float(100 * np.mean(2 * hits[both > 0] / both[both > 0]))

    return weighted


def _draws(lines: int) -> Iterator[NDArray[np.float64]]:
    """For each resample, how often each line is drawn. They are the same every time."""
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        yield np.bincount(rng.integers(lines, size=lines), minlength=lines).astype(float)


def _resampled(measure: Measure) -> Iterator[float]:
    return (measure.of_sums(draw @ measure.counts) for draw in _draws(len(measure.counts)))


def _interval(values: Iterable[float]) -> tuple[float, float]:
    low, high = np.percentile(list(values), [2.5, 97.5])
    return float(low), float(high)

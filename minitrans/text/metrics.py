"""Scores of raw output text against raw references."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..training.measure import Measure, ratio_measure
from .corpus import HAN, UNSPACED, script_share

RESAMPLES = 1000
BLEU_TOKENIZERS = ("13a", "zh", "intl", "char", "none")


class Confusion(NamedTuple):
    """A substitution and its count. An empty side is an insertion or a deletion."""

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


class Comparison:
    """Each output against all of its references, `references[i]`.

    Errors are counted in `tokens`. BLEU and chrF run from 0 to 100; the others are percentages.
    """

    def __init__(
        self, outputs: Sequence[str], references: Sequence[Sequence[str]], tokens: str
    ) -> None:
        self.outputs = list(map(_clean, outputs))
        self.references = [list(map(_clean, group)) for group in references]
        self.tokens = tokens  # "chars" or "words"

    def measure(self, name: str) -> Measure:
        """One of bleu, chrf, sequence_error and token_error, without the work of the others."""
        if name == "chrf":
            from sacrebleu.metrics.chrf import CHRF

            return self._by_sacrebleu(CHRF())
        return self._by_sacrebleu(self._bleu(None)) if name == "bleu" else self._errors()[name]

    def scores(self, labels: bool = False, bleu_tokenizer: str | None = None) -> dict[str, Any]:
        """Every score by name, BLEU's signature, and the `intervals` of the scores.

        BLEU's tokeniser suits the references' script unless it is named.
        """
        bleu = self._bleu(bleu_tokenizer)
        measures = {"bleu": self._by_sacrebleu(bleu), "chrf": self.measure("chrf")} | self._errors()
        scores = {name: measure.value() for name, measure in measures.items()}
        intervals = {name: interval(measure) for name, measure in measures.items()}
        if labels:
            low, high = intervals["sequence_error"]
            both = zip(self.outputs, self.references, strict=True)
            pairs = [(output, output if output in group else group[0]) for output, group in both]
            scores["accuracy"] = 100 - scores["sequence_error"]
            intervals["accuracy"] = 100 - high, 100 - low
            scores["macro_f1"], intervals["macro_f1"] = macro_f1(pairs, [1] * len(pairs))
        return {**scores, "bleu_signature": str(bleu.get_signature()), "intervals": intervals}

    def confusions(self, labels: bool = False) -> list[Confusion]:
        """The ten commonest edits from the closest references to the outputs."""
        from rapidfuzz.distance import Levenshtein

        counts: Counter[tuple[str, str]] = Counter()
        for _, right, written in self._closest("labels" if labels else self.tokens):
            for edit in Levenshtein.editops(right, written):
                wanted = "" if edit.tag == "insert" else right[edit.src_pos]
                found = "" if edit.tag == "delete" else written[edit.dest_pos]
                counts[wanted, found] += 1
        return [Confusion(*pair, count) for pair, count in counts.most_common(10)]

    def _bleu(self, tokenizer: str | None) -> Any:
        from sacrebleu.metrics.bleu import BLEU

        if tokenizer not in (None, *BLEU_TOKENIZERS):
            raise InputError(
                f"unknown BLEU tokeniser {tokenizer!r}; choose one of {', '.join(BLEU_TOKENIZERS)}"
            )
        tokenizer = tokenizer or bleu_tokenizer_for([group[0] for group in self.references])
        split = BLEU(tokenize=tokenizer).tokenizer
        # Where no reference has four tokens, 4-grams would give a perfect output 0.
        short = all(len(split(text).split()) < 4 for group in self.references for text in group)
        return BLEU(tokenize=tokenizer, force=True, effective_order=short)

    def _by_sacrebleu(self, metric: Any) -> Measure:
        """Split a corpus score into per-line counts, as sacreBLEU's own bootstrap does."""
        streams = list(zip_longest(*self.references))  # all first ones, all second ones or None ...
        counts = metric._extract_corpus_statistics(self.outputs, streams)

        def of_sums(sums: NDArray[np.float64]) -> float:
            found = metric._compute_score_from_stats(sums.astype(int).tolist()).score
            return min(float(found), 100.0)  # rounding takes a perfect score just past 100

        return Measure(np.array(counts, float), of_sums)

    def _errors(self) -> dict[str, Measure]:
        """Outputs that match no reference, and edits per token of the closest references."""
        closest = list(self._closest(self.tokens))
        edits = np.array([distance for distance, _, _ in closest])
        return {
            "sequence_error": ratio_measure(100 * (edits > 0), np.ones(len(edits))),
            "token_error": ratio_measure(100 * edits, [len(right) for _, right, _ in closest]),
        }

    def _closest(self, tokens: str) -> Iterator[tuple[int, Sequence[str], Sequence[str]]]:
        """Each line's edit distance, its closest reference (the longest of ties), and output."""
        from rapidfuzz.distance import Levenshtein

        def units(text: str) -> Sequence[str]:
            return text.split() if tokens == "words" else [text] if tokens == "labels" else text

        for written, group in zip(map(units, self.outputs), self.references, strict=True):
            choices = ((Levenshtein.distance(written, right), right) for right in map(units, group))
            edits, right = min(choices, key=lambda choice: (choice[0], -len(choice[1])))
            yield edits, right, written


def group_references(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Each distinct source, in order of first appearance, with all of its targets."""
    groups: dict[str, list[str]] = {}
    for source, target in pairs:
        groups.setdefault(unicodedata.normalize("NFC", source), []).append(target)
    return groups


def interval(measure: Measure) -> tuple[float, float]:
    return _bootstrap(lambda draw: measure.of_sums(draw @ measure.counts), len(measure.counts))


def _bootstrap(score: Callable[[NDArray[Any]], float], lines: int) -> tuple[float, float]:
    """The middle 95% of a score over resamples of the lines, the same every time (Koehn 2004).

    `score` is given how often each line is drawn.
    """
    rng = np.random.default_rng(0)
    drawn = (rng.integers(lines, size=lines) for _ in range(RESAMPLES))
    draws = (np.bincount(numbers, minlength=lines).astype(float) for numbers in drawn)
    low, high = np.percentile(list(map(score, draws)), [2.5, 97.5])
    return float(low), float(high)


def _clean(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def macro_f1(
    pairs: Sequence[tuple[str, str]], sizes: Sequence[int]
) -> tuple[float, tuple[float, float]]:
    """The mean over classes of F1 = 2 hits / (written + true), and its interval.

    `pairs` are (output, reference), and `sizes` says how many of them each line has.
    """
    numbers = {name: i for i, name in enumerate(dict.fromkeys(chain(*pairs)))}
    written, true = np.array([[numbers[name] for name in pair] for pair in pairs]).T

    def weighted(draws: NDArray[Any]) -> float:
        weights = draws.repeat(sizes)
        hits = np.bincount(true, weights * (written == true), len(numbers))
        both = np.bincount(written, weights, len(numbers))
        both += np.bincount(true, weights, len(numbers))
        return float(100 * np.mean(2 * hits[both > 0] / both[both > 0]))

    return weighted(np.ones(len(sizes))), _bootstrap(weighted, len(sizes))

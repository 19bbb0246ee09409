"""Scores of raw output text against raw references."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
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


class Comparison:
    """Each output against all of its references, `references[i]`.

    Errors are counted in `tokens`: "chars", "words", or "tags", which match by position. BLEU and
    chrF run from 0 to 100, and the other measures are percentages. Each is computed on first use.
    """

    def __init__(
        self, outputs: Iterable[str], references: Iterable[Sequence[str]], tokens: str = "chars"
    ) -> None:
        self.outputs = list(map(composed, outputs))
        self.references = [list(map(composed, group)) for group in references]
        self.tokens = tokens

    @cached_property
    def chrf(self) -> Measure:
        from sacrebleu.metrics.chrf import CHRF

        return self._by_sacrebleu(CHRF())

    @property
    def bleu(self) -> Measure:
        return self.bleu_by(None)[0]

    def bleu_by(self, tokenizer: str | None) -> tuple[Measure, str]:
        """With its signature. The tokeniser suits the references' script unless it is named."""
        from sacrebleu.metrics.bleu import BLEU

        if tokenizer not in (None, *BLEU_TOKENIZERS):
            raise InputError(
                f"unknown BLEU tokeniser {tokenizer!r}; choose one of {', '.join(BLEU_TOKENIZERS)}"
            )
        tokenizer = tokenizer or bleu_tokenizer_for([group[0] for group in self.references])
        split = BLEU(tokenize=tokenizer).tokenizer
        # Where no reference has four tokens, 4-grams would give a perfect output 0.
        short = all(len(split(text).split()) < 4 for group in self.references for text in group)
        metric = BLEU(tokenize=tokenizer, force=True, effective_order=short)
        return self._by_sacrebleu(metric), str(metric.get_signature())

    def _by_sacrebleu(self, metric: Any) -> Measure:
        """Split a corpus score into per-line counts, as sacreBLEU's own bootstrap does."""
        streams = list(zip_longest(*self.references))  # all first ones, all second ones or None ...
        counts = metric._extract_corpus_statistics(self.outputs, streams)

        def of_sums(sums: NDArray[np.float64]) -> float:
            found = metric._compute_score_from_stats(sums.astype(int).tolist()).score
            return min(float(found), 100.0)  # rounding takes a perfect score just past 100

        return Measure(np.array(counts, float), of_sums)

    @property
    def sequence_error(self) -> Measure:
        """Outputs that match no reference."""
        wrong = [100 * bool(edits) for edits, _ in self._edits]
        return ratio_measure(wrong, np.ones(len(wrong)))

    @property
    def token_error(self) -> Measure:
        """Edits per token of the closest references."""
        return ratio_measure(*np.array([(100 * len(edits), n) for edits, n in self._edits]).T)

    @cached_property
    def _edits(self) -> list[tuple[list[tuple[str, str]], int]]:
        """Each line's edits from its closest reference (the longest of ties), and its length."""
        from rapidfuzz.distance.Levenshtein import distance, editops

        units: Callable[[str], Sequence[str]] = str if self.tokens == "chars" else str.split
        found = []
        for written, group in zip(map(units, self.outputs), self.references, strict=True):
            right = min(map(units, group), key=lambda x: (distance(written, x), -len(x)))
            edits = [
                (
                    "" if edit.tag == "insert" else right[edit.src_pos],
                    "" if edit.tag == "delete" else written[edit.dest_pos],
                )
                for edit in editops(right, written)
            ]
            found.append((edits, len(right)))
        return found

    @cached_property
    def _classes(self) -> list[list[tuple[str, str]]]:
        """Each line's (reference, output) pairs: one for each tag, or else one for all its text."""
        both = zip(self.references, self.outputs, strict=True)
        if self.tokens == "tags":
            return [
                list(zip(right.split(), found.split(), strict=True)) for (right,), found in both
            ]
        return [[(found if found in group else group[0], found)] for group, found in both]

    @property
    def accuracy(self) -> Measure:
        hits = [100 * sum(right == found for right, found in row) for row in self._classes]
        return ratio_measure(hits, list(map(len, self._classes)))

    @property
    def span_f1(self) -> Measure | None:
        """F1 = 2 hits / (found + true), if the tags mark spans as O, B-city and I-city do."""
        starts = {right[:2] for right, _ in chain(*self._classes)} - {"O"}
        if self.tokens != "tags" or not starts or starts - {"B-", "I-", "E-", "S-", "L-", "U-"}:
            return None
        both = [list(map(spans, zip(*row, strict=True))) for row in self._classes]
        return ratio_measure(
            [200 * len(a & b) for a, b in both], [len(a) + len(b) for a, b in both]
        )

    def macro_f1(self) -> tuple[float, tuple[float, float]]:
        """The mean F1 of the classes, and its interval. Its counts are too many for a `Measure`."""
        pairs, sizes = list(chain(*self._classes)), list(map(len, self._classes))
        numbers = {name: i for i, name in enumerate(dict.fromkeys(chain(*pairs)))}
        true, written = np.array([[numbers[name] for name in pair] for pair in pairs]).T

        def weighted(draws: NDArray[Any]) -> float:
            weights = draws.repeat(sizes)
            hits = np.bincount(true, weights * (written == true), len(numbers))
            both = np.bincount(written, weights, len(numbers))
            both += np.bincount(true, weights, len(numbers))
            return float(100 * np.mean(2 * hits[both > 0] / both[both > 0]))

        return weighted(np.ones(len(sizes))), _bootstrap(weighted, len(sizes))

    def confusions(self, of_classes: bool = False) -> list[Confusion]:
        """The ten commonest wrong classes, or edits from the closest references to the outputs."""
        rows = self._classes if of_classes else [edits for edits, _ in self._edits]
        counts = Counter((right, found) for right, found in chain(*rows) if right != found)
        return [Confusion(*pair, count) for pair, count in counts.most_common(10)]


def spans(tags: Sequence[str]) -> set[tuple[int, int, str]]:
    """(first, last, kind), as CoNLL's script finds them: an I- that follows nothing begins one."""
    found: list[tuple[int, int, str]] = []
    for i, (before, tag) in enumerate(zip(["O", *tags], tags, strict=False)):
        if tag[0] in "IEL" and before[0] in "BI" and before[2:] == tag[2:]:
            found[-1] = found[-1][0], i, tag[2:]
        elif tag != "O":
            found.append((i, i, tag[2:]))
    return set(found)


def bleu_tokenizer_for(references: Sequence[str]) -> str:
    """Characters for a script without spaces, `zh` if that is Chinese alone, and else `13a`."""
    text = "".join(references)
    if text.isascii():
        return "13a"
    han, others = script_share(HAN, text), script_share(UNSPACED, text)
    return "13a" if han + others <= 0.3 else "char" if others > 0.05 else "zh"


def group_references(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Each distinct source, in order of first appearance, with all of its targets."""
    groups: dict[str, list[str]] = {}
    for source, target in pairs:
        groups.setdefault(unicodedata.normalize("NFC", source), []).append(target)
    return groups


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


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

"""Scores of raw output text against raw references."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

from ..errors import InputError
from .corpus import HAN, script_share

BLEU_TOKENIZERS = ("13a", "zh", "intl", "char", "none")


@dataclass(frozen=True)
class Scores:
    """BLEU and chrF run from 0 to 100; the errors are percentages."""

    bleu: float
    bleu_signature: str
    chrf: float
    sequence_error: float
    token_error: float


def bleu_tokenizer_for(references: Sequence[str]) -> str:
    return "zh" if script_share(HAN, "".join(references)) > 0.3 else "13a"


def score(
    hypotheses: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    tokens: Literal["chars", "words"],
    bleu_tokenizer: str | None = None,
) -> Scores:
    """Score each hypothesis against all of its references, `references[i]`.

    The error rates count in units of `tokens`. BLEU's tokeniser defaults to "zh" for Chinese
    references and "13a" for others; "none" is for text that is tokenised already.
    """
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

    _check(hypotheses, references, tokens, bleu_tokenizer)
    outputs = [_clean(text) for text in hypotheses]
    answers = [[_clean(text) for text in group] for group in references]
    bleu_tokenizer = bleu_tokenizer or bleu_tokenizer_for([group[0] for group in answers])
    streams = list(zip_longest(*answers))  # all first references, all second ones or None, ...
    bleu = BLEU(tokenize=bleu_tokenizer, force=True)
    bleu_score = bleu.corpus_score(outputs, streams).score
    sequence_error, token_error = _error_rates(outputs, answers, tokens)
    return Scores(
        bleu=min(bleu_score, 100.0),  # rounding takes a perfect score just past 100
        bleu_signature=str(bleu.get_signature()),
        chrf=CHRF().corpus_score(outputs, streams).score,
        sequence_error=sequence_error,
        token_error=token_error,
    )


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


def _clean(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def _error_rates(outputs: list[str], answers: list[list[str]], tokens: str) -> tuple[float, float]:
    """Outputs that match no reference, and edits per token of the closest references."""
    from rapidfuzz.distance import Levenshtein

    def units(text: str) -> Sequence[str]:
        return text.split() if tokens == "words" else text

    wrong = edits = length = 0
    for output, group in zip(outputs, answers, strict=True):
        distance, closest = min(
            ((Levenshtein.distance(units(output), answer), answer) for answer in map(units, group)),
            key=lambda found: (found[0], -len(found[1])),
        )
        wrong += distance > 0
        edits += distance
        length += len(closest)
    return 100 * wrong / len(outputs), 100 * edits / max(length, 1)


def _check(
    hypotheses: Sequence[str],
    references: Sequence[Sequence[str]],
    tokens: str,
    bleu_tokenizer: str | None,
) -> None:
    if not hypotheses or len(hypotheses) != len(references):
        raise InputError(
            f"cannot score {len(hypotheses):,} hypotheses against references for "
            f"{len(references):,}; both must be the same number, and at least one"
        )
    if any(isinstance(group, str) or not group for group in references):
        raise InputError("each hypothesis needs a list of one or more references")
    if tokens not in ("chars", "words"):
        raise InputError(f"errors are counted in chars or words, not {tokens!r}")
    if bleu_tokenizer not in (None, *BLEU_TOKENIZERS):
        raise InputError(
            f"unknown BLEU tokeniser {bleu_tokenizer!r}; choose one of {', '.join(BLEU_TOKENIZERS)}"
        )

"""Measures of a corpus of pairs, taken before there is any model."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...methods.stems import stems
from ...packing import Sequences
from ...text.style import Style
from ...text.tokenizers import BareWordTokenizer

Pairs = Sequence[tuple[str, str]]


def mostly_share_stems(source: Sequences, target: Sequences) -> bool:
    """Whether at least half of the targets have a run of three tokens from their source."""
    return bool(np.mean(stems(source, target)[2].lengths >= 3) >= 0.5)


def word_counts(pairs: Pairs) -> tuple[int, int]:
    """How many of the targets' words are in their source, and how many are new.

    A new word is not in its source and comes only once, so a model of words could not write it.
    """
    split = BareWordTokenizer([], Style()).split
    copied, written = 0, Counter[str]()
    for source, target in pairs:
        offered = set(split(source))
        words = [word for word in split(target) if word[0].isalnum()]
        copied += sum(word in offered for word in words)
        written.update(word for word in words if word not in offered)
    return copied, list(written.values()).count(1)


def spaced_symbols(texts: Sequence[str]) -> bool:
    """Whether the texts are rows of short symbols from a small set, as phones are."""
    symbols = " ".join(texts).split()
    short = sum(map(len, symbols)) <= 2 * len(symbols)
    few = len(set(symbols)) <= min(300, len(symbols) / 4)
    return short and few and len(symbols) >= 3 * len(texts)

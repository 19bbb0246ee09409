"""Measures of a corpus of pairs, taken before any model: is it in order, and is it copied?"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...methods.stems import stems
from ...packing import Packing, Sequences
from ...text.style import Style
from ...text.tokenizers import BareWordTokenizer

Pairs = Sequence[tuple[str, str]]


def order(source: Sequences, target: Sequences) -> float:
    """1 if targets follow their sources from left to right, and about 0 or less if they do not.

    Each target token is linked to a source token, by IBM model 1 (Brown et al. 1993). Links that
    never go left are scored against free links, with links that never go right as the zero.
    It is 0 for labels, and where so many target tokens come only once that links mean nothing.
    """
    once = (np.bincount(target.ids) == 1).sum()
    if target.packing.lengths.mean() < 3 or once > 0.05 * len(target.ids):
        return 0.0
    cells = Packing(source.packing.lengths[target.packing.owners])  # each target token's source
    rows = cells.owners
    columns = source.packing.starts[target.packing.owners][rows] + cells.places
    size = int(target.ids.max()) + 1
    kinds, kind = np.unique(source.ids[columns] * size + target.ids[rows], return_inverse=True)
    chance = np.ones(len(kinds))  # of a target token, given a source token
    for _ in range(5):
        links = chance[kind] / np.bincount(rows, chance[kind])[rows]
        counts = np.bincount(kind, links)
        chance = counts / (np.bincount(kinds // size, counts)[kinds // size] + 1)
    scores = chance[kind] * (target.ids[rows] != target.ids[-1])  # the two ends always agree
    scores = np.append(scores, 0)[cells.grid]  # (target tokens, S)

    def rightward(scores: np.ndarray) -> float:
        best = np.zeros((len(source), scores.shape[1]))  # of the paths that end at or before j
        for rows in target.packing.grid.T:
            best = np.maximum.accumulate(best + scores[rows] * (rows >= 0)[:, None], axis=1)
        return float(best[:, -1].sum())

    free, leftward = scores.max(axis=1).sum(), rightward(scores[:, ::-1])
    return float((rightward(scores) - leftward) / (free - leftward + 1e-3 * len(source)))


def stem_share(source: Sequences, target: Sequences) -> float:
    """The share of the targets' tokens that lie in a run of three or more from the source."""
    lengths = stems(source, target)[2].lengths
    return float(lengths[lengths >= 3].sum() / max(target.packing.tokens - len(target), 1))


def word_shares(pairs: Pairs) -> tuple[float, float]:
    """The shares of the targets' words that are in their source, and that are new.

    A new word is not in its source and comes only once, so a model of words could not write it.
    """
    split = BareWordTokenizer([], Style()).split
    copied, written = 0, Counter[str]()
    for source, target in pairs:
        offered = set(split(source))
        words = [word for word in split(target) if word[0].isalnum()]
        copied += sum(word in offered for word in words)
        written.update(word for word in words if word not in offered)
    total = max(copied + written.total(), 1)
    return copied / total, list(written.values()).count(1) / total


def spaced_symbols(texts: Sequence[str]) -> bool:
    """Whether the texts are rows of short symbols from a small set, as phones are."""
    symbols = " ".join(texts).split()
    short = sum(map(len, symbols)) <= 2 * len(symbols)
    few = len(set(symbols)) <= min(300, len(symbols) / 4)
    return short and few and len(symbols) >= 3 * len(texts)

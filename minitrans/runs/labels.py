"""Whether the targets of pairs are a closed set of labels."""

import unicodedata
from collections import Counter

Pairs = list[tuple[str, str]]
MOST_LABELS = 500


def find_labels(pairs: Pairs, closed: bool | None) -> tuple[str, ...]:
    """The targets, if there are few of them and a new source is unlikely to have a new one.

    The chance of that is about the share of pairs whose target occurs once (Good 1953).
    """
    if closed is False:
        return ()
    counts = Counter(composed(target) for _, target in set(pairs))
    rows, once = counts.total(), list(counts.values()).count(1)
    few = 2 <= len(counts) <= min(MOST_LABELS, rows / 4)
    return tuple(sorted(counts)) if closed or (few and once <= max(1, rows / 50)) else ()


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())

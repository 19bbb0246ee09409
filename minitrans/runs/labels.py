"""Whether the targets of pairs are a closed set of labels, or a tag for each word."""

from collections import Counter, defaultdict
from difflib import SequenceMatcher

import numpy as np

from ..text.metrics import composed
from ..text.tables import CONLL_COLUMNS

Pairs = list[tuple[str, str]]
MOST_LABELS = 500
_SAMPLE, _MOST_CHARACTERS = 300, 200  # pairs to compare, and of each side
_TAG_SAMPLE = 5000  # pairs that show whether targets are tags
_FEW = 20  # so few targets may be classes even if every text names its own


def find_class_task(
    pairs: Pairs, columns: tuple[str, ...], closed: bool | None
) -> tuple[str, str] | None:
    """The task, if the targets are tags or labels, and the reason."""
    if columns == CONLL_COLUMNS:
        return "tags", "the data has words and tags"
    if not closed and _are_tags(pairs[:: -(-len(pairs) // _TAG_SAMPLE)]):
        return "tags", "each word has one target, which that word helps to predict"
    if find_labels(pairs, closed):
        return "labels", "they repeat and are not made from their sources"
    return None


def _are_tags(pairs: Pairs) -> bool:
    """One target for each word, from a small set, which looking the word up often gets right.

    Sorting or reversing words also keeps their number, but there a word says little of its target.
    """
    split = [(source.casefold().split(), target.split()) for source, target in pairs]
    rows = [list(zip(a, b, strict=True)) for a, b in split if len(a) == len(b)]
    counts = Counter(tag for row in rows for _, tag in row)
    aligned = len(rows) >= 0.95 * len(pairs) and counts.total() >= 2 * len(rows)
    if not (aligned and 2 <= len(counts) <= min(MOST_LABELS, counts.total() / 10)):
        return False
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for word, tag in (pair for row in rows[::2] for pair in row):
        seen[word][tag] += 1
    tried = [(word, tag) for row in rows[1::2] for word, tag in row if word in seen]
    by_word = sum(seen[word].most_common(1)[0][0] != tag for word, tag in tried)
    commonest = counts.most_common(1)[0][0]
    copied = sum(word == tag.casefold() for word, tag in tried) > len(tried) / 2
    return not copied and by_word < 0.7 * sum(tag != commonest for _, tag in tried)


def find_labels(pairs: Pairs, closed: bool | None) -> tuple[str, ...]:
    """The targets, if there are few of them and a new source is unlikely to have a new one.

    The chance of that is about the share of pairs whose target occurs once (Good 1953). But a
    list of lemmas repeats each one, and a new word still has a new lemma. So targets that are made
    from their sources are no labels.
    """
    if closed is False:
        return ()
    distinct = list(dict.fromkeys(pairs))
    counts = Counter(composed(target) for _, target in distinct)
    rows, once = counts.total(), list(counts.values()).count(1)
    repeat = 2 <= len(counts) <= min(MOST_LABELS, rows / 2.5) and once <= max(1, rows / 50)
    if closed or (repeat and not _made(distinct[:: -(-rows // _SAMPLE)], len(counts) > _FEW)):
        return tuple(sorted(counts))
    return ()


def _made(pairs: Pairs, many: bool) -> bool:
    """Whether nine targets in ten are copied or edited from a column of their source.

    In another alphabet no letter is copied, but a word's target still grows with its length.
    """
    rows = [(composed(s).casefold().split("\t"), composed(t).casefold()) for s, t in pairs]
    made = sum(any(_made_from(x, target, many) for x in columns) for columns, target in rows)
    words = [(len(x), len(target)) for (x, *_), target in rows if " " not in x]
    enough = 0.9 * len(rows)
    if made >= enough or not many or len(words) < enough:
        return made >= enough
    with np.errstate(invalid="ignore"):  # the lengths may not vary
        return bool(np.min(np.corrcoef(words, rowvar=False)) > 0.7)


def _made_from(text: str, target: str, many: bool) -> bool:
    """An edit of the whole text or, among many targets, a part of it or a word with its stem."""
    text, target = text[:_MOST_CHARACTERS], target[:_MOST_CHARACTERS]
    both = SequenceMatcher(None, text, target, autojunk=False)
    if len(text.split()) == len(target.split()) and both.ratio() >= 0.6:
        return True
    one_word = not set(target) & set(" _-")
    has_stem = one_word and both.find_longest_match().size >= max(3, len(target) / 2)
    return many and (has_stem or target in text)

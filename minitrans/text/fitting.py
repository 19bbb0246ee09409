"""Learning a vocabulary from text, and choosing the kind of token that suits it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from ..errors import InputError
from . import bpe
from .corpus import alphabet, han_share, sample
from .tokenizers import (
    FIRST,
    WORD_KINDS,
    BpeTokenizer,
    ByteTokenizer,
    CharTokenizer,
    Tokenizer,
    WordTokenizer,
    check_kind,
)


def fit_tokenizer(
    kind: str, texts: Sequence[str], max_size: int = 8000, *, multiline: bool = False
) -> Tokenizer:
    """Learn a vocabulary from `texts`. For words and bpe it has at most `max_size` ids."""
    check_kind(kind)
    if kind == "bytes":
        return ByteTokenizer(multiline)
    texts = [texts] if isinstance(texts, str) else texts
    texts = [unicodedata.normalize("NFC", text) for text in texts]
    if not any(texts):
        raise InputError("there is no text to learn a vocabulary from")
    if kind == "chars":
        return CharTokenizer(alphabet(texts), multiline)
    if kind in WORD_KINDS:
        return _fit_words(WORD_KINDS[kind], texts, max_size, multiline)
    return _fit_bpe(texts, max_size, multiline)


def _fit_words(
    kind: type[WordTokenizer], texts: Sequence[str], max_size: int, multiline: bool
) -> Tokenizer:
    if max_size <= FIRST:
        raise InputError(f"a vocabulary of {max_size} has no room for words; raise its size")
    counts: Counter[str] = Counter()
    for text in sample(texts):
        counts.update(kind.split(text, multiline))
    return kind([word for word, _ in counts.most_common(max_size - FIRST)], multiline)


def _fit_bpe(texts: Sequence[str], max_size: int, multiline: bool) -> Tokenizer:
    # The line break is in the vocabulary exactly if `multiline`: that is how the model saves it.
    characters = sorted({*alphabet(texts), " ", "\n"} - (set() if multiline else {"\n"}))
    if max_size < FIRST + len(characters):
        raise InputError(
            f"a vocabulary of {max_size:,} cannot hold the text's {len(characters):,} characters; "
            f"raise its size to {FIRST + len(characters):,} or more, or use bytes"
        )
    counts: Counter[str] = Counter()
    for text in sample(texts):
        counts.update(bpe.WORD.findall(text if multiline else " " + text))
    del counts["\n"]
    return BpeTokenizer(bpe.train(counts, characters, max_size))


def suggest_kind(texts: Sequence[str]) -> str:
    """The kind of token that suits one side of a corpus of pairs."""
    seen = list(sample(texts, 1_000_000))
    distinct = set(seen)
    joined = " ".join(distinct)
    words = Counter(joined.split())
    total = words.total()
    if not total or han_share(joined) > 0.3:
        return "chars"
    if total < 2 * len(distinct) and len(distinct) <= min(100, len(seen) / 10):
        return "words"  # labels
    numbers = sum(count for word, count in words.items() if re.search(r"\d\d", word))
    if total < 2 * len(distinct) or numbers > 0.2 * total:
        return "chars"  # single words, dates, codes
    if len(words) <= 300 and list(words.values()).count(1) <= 0.01 * total:
        return "words"  # a closed set: few symbols occur once, so few are still unseen
    return "bpe" if total >= 3 * len(distinct) and len(joined) >= 100_000 else "chars"

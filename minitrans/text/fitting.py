"""Learning a vocabulary from text, and choosing the kind of token that suits it."""

import base64
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import Any

from ..errors import InputError
from ..special import FIRST
from . import bpe
from .codec import Codec
from .config import TextConfig
from .corpus import HAN, UNSPACED, alphabet, sample, script_share
from .fields import SEPARATOR, Fields, find_fields
from .style import Style, case_of, joints_of
from .tokenizers import CLASSES, OWN_KINDS, BpeTokenizer, Tokenizer, WordTokenizer, check_kind


def fit_codec(
    config: TextConfig,
    targets: Iterable[str],
    sources: Sequence[str] | None = None,
    copy: bool = False,
) -> Codec:
    """A run's tokenisers. A language model has no sources, and its text may come in chunks."""
    size, style = config.vocab_size, Style(config.task == "lm", config.normalize)
    if sources is None:
        target = _fit(config.target_tokens, targets, size, style)
        return Codec(target.extended([], case=case_of(target.tokens)))
    style = style._replace(**_shown_by_pairs(style, sources, targets))
    shared = config.shared_vocab and config.source_tokens == config.target_tokens
    fields, texts, symbols = _columns(sources, style, targets if shared else [])
    source = _fit(config.source_tokens, [*texts, *targets] if shared else texts, size, style)
    source = source.extended(symbols, fields=fields, case=case_of(texts))
    target = source if shared else _fit(config.target_tokens, targets, size, style)
    return Codec(target, source, copy)


def fit_tokenizer(
    kind: str,
    texts: Iterable[str],
    max_size: int = 8000,
    *,
    multiline: bool = False,
    normalize: str = "nfc",
) -> Tokenizer:
    """Learn a vocabulary from `texts`. For words and bpe it has at most `max_size` ids."""
    TextConfig.typed({"normalize": normalize})
    texts = [texts] if isinstance(texts, str) else list(texts)
    return _fit(kind, texts, max_size, Style(multiline, normalize))


def grow_codec(
    codec: Codec, config: TextConfig, targets: Iterable[str], sources: Sequence[str] | None = None
) -> Codec:
    """The same tokenisers with ids for new text after the old ids. Imported ones need none.

    A vocabulary of words gains at most `vocab_size` of them. With `copy` it does not grow past
    that size, as a model learns to copy from the words that it lacks.
    """
    if codec.target.kind not in OWN_KINDS:
        return codec

    def grown(tokenizer: Tokenizer, texts: Iterable[str]) -> Tokenizer:
        room = config.vocab_size - (tokenizer.size if codec.copy else 0)
        return tokenizer.extended(_new_tokens(tokenizer, texts, max(room, 0)))

    if codec.source is None or sources is None:
        target = grown(codec.target, targets)
        return Codec(target.extended([], case=codec.target.style.case and case_of(target.tokens)))
    shown = _shown_by_pairs(codec.target.style, sources, targets)
    source, target = codec.source.extended([], **shown), codec.target.extended([], **shown)
    shared = codec.source is codec.target
    fields, texts, symbols = _columns(sources, source.style, targets if shared else [])
    if case_of(texts) is None and any(text.lower() != text.upper() for text in texts):
        source = source.extended([], case=None)  # the new sources have both cases
    texts = list(map(Codec(source, source, codec.copy).cased, texts))
    source = grown(source, [*texts, *targets] if shared else texts)
    source = source.extended(symbols, fields=fields)
    return Codec(source if shared else grown(target, targets), source, codec.copy)


def _shown_by_pairs(style: Style, sources: Sequence[str], targets: Iterable[str]) -> dict[str, Any]:
    """The style that these pairs need: line breaks, and where combining marks may go."""
    multiline = style.multiline or any("\n" in text for text in chain(sources, targets))
    joints = joints_of(map(style.normalized, targets)).union(style.joints or ())
    return {"multiline": multiline, "joints": frozenset(joints)}


def _columns(
    sources: Sequence[str], style: Style, sharing: Iterable[str]
) -> tuple[Fields, list[str], list[str]]:
    """The sources' fields, unless `style` has some already, their text, and their distinct tags.

    Tabs are ordinary text if the targets `sharing` the vocabulary have them too.
    """
    fields = style.fields
    if fields.columns == 1 and not any(SEPARATOR in target for target in sharing):
        fields = find_fields(sources)
    if fields.columns == 1:
        return fields, list(sources), []
    parts = chain.from_iterable(map(fields.parts, sources))
    symbols = {style.normalized(part) for part in parts if fields.is_symbol(part)}
    return fields, [text for source in sources for text in fields.texts(source)], sorted(symbols)


def _fit(kind: str, texts: Iterable[str], max_size: int, style: Style) -> Tokenizer:
    check_kind(kind)
    if kind != "bytes" and not any(texts):
        raise InputError("there is no text to learn a vocabulary from")
    if kind == "bpe":
        return _fit_bpe(texts, max_size, style)
    empty = CLASSES[kind]([], style)
    if isinstance(empty, WordTokenizer) and max_size <= FIRST:
        raise InputError(f"a vocabulary of {max_size} has no room for words; raise its size")
    return empty.extended(_new_tokens(empty, texts, max_size - FIRST))


def _new_tokens(tokenizer: Tokenizer, texts: Iterable[str], most_words: int) -> list[str]:
    """What a vocabulary lacks: its commonest missing words, or else every missing character."""
    if tokenizer.kind == "bytes":
        return []
    if not isinstance(tokenizer, WordTokenizer):
        characters = alphabet(map(tokenizer.style.normalized, texts))
        return [unit for character in characters for unit in tokenizer.unknown_units(character)]
    counts: Counter[str] = Counter()
    for text in sample(texts):
        counts.update(tokenizer.unknown_units(text))
    return [word for word, _ in counts.most_common(most_words)]


def _fit_bpe(texts: Iterable[str], max_size: int, style: Style) -> Tokenizer:
    def joined(texts: Iterable[str]) -> Iterator[str]:
        """Many at a time, as lines. Each starts with a space, unless the text has line breaks."""
        lead = "" if style.multiline else " "
        for some in batched(texts, 100):
            yield bpe.without_stand_ins(style.normalized(lead + f"\n{lead}".join(some)))

    characters = {*alphabet(joined(texts)), " ", "\n"}
    characters -= set() if style.multiline else {"\n"}
    if max_size < FIRST + len(characters):
        raise InputError(
            f"a vocabulary of {max_size:,} cannot hold the text's {len(characters):,} characters; "
            f"raise its size to {FIRST + len(characters):,} or more, or use bytes"
        )
    counts: Counter[str] = Counter()
    for text in joined(sample(texts)):
        counts.update(bpe.words(text))
    del counts["\n"], counts[""]
    model = bpe.train(counts, sorted(characters), max_size)
    return BpeTokenizer([], style, base64.b64encode(model).decode())


def suggest_kind(texts: Sequence[str]) -> str:
    """The kind of token that suits one side of a corpus of pairs."""
    seen = _sampled_text(texts)
    distinct = set(seen)
    joined = " ".join(distinct)
    words = Counter(joined.split())
    total = words.total()
    if not total or _lacks_spaces(joined):
        return "chars"
    if total < 2 * len(distinct) and len(distinct) <= min(100, len(seen) / 10):
        return "words"  # labels
    numbers = sum(count for word, count in words.items() if re.search(r"\d\d", word))
    if total < 2 * len(distinct) or numbers > 0.2 * total:
        return "chars"  # single words, dates, codes
    if len(words) <= 300 and list(words.values()).count(1) <= 0.01 * total:
        return "words"  # a closed set: few symbols occur once, so few are still unseen
    return "bpe" if total >= 3 * len(distinct) and len(joined) >= 100_000 else "chars"


def suggest_copy_kind(sources: Sequence[str]) -> str:
    """What a model should copy: the words of sentences, or the characters of single words."""
    seen = _sampled_text(sources)
    joined = " ".join(seen)
    if "\n" in joined:  # bare words have no token for it
        return "chars"
    return "chars" if len(joined.split()) < 2 * len(seen) or _lacks_spaces(joined) else "bare_words"


def _sampled_text(texts: Sequence[str]) -> list[str]:
    fields = find_fields(texts)
    return [" ".join(fields.texts(text)) for text in sample(texts, 1_000_000)]


def _lacks_spaces(text: str) -> bool:
    """Whether the script has no spaces between words. Some corpora add them, or spell by sound."""
    if script_share(HAN, text) > 0.3:
        return True
    return script_share(UNSPACED, text) > 0.3 and len(text) > 8 * len(text.split())

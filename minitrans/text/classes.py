"""The tokenisers of a classifier or tagger: n-gram features in, and classes out."""

import json
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate, chain, groupby, pairwise
from typing import Any

import numpy as np

from ..errors import InputError
from ..packing import Packing, Sequences
from .codec import Codec
from .tokenizers import Tokenizer
from .unknown import Unknown

NO_CLASS = -1  # of a target that training never saw
_WORD_OR_MARK = re.compile(r"[^\s!-/:-@\[-`{-~]+|\S")
_LONGEST_WORD = 40  # characters; a longer one, as in a script without spaces, is not remembered


class Listed(Tokenizer):
    """A plain list of tokens, with no special symbols. The base class lists the classes."""

    kind = "classes"
    unknown = NO_CLASS
    unwritable = ()

    def __init__(self, tokens: Sequence[str], inner: Sequence[str] = ()) -> None:
        self.inner = list(inner)  # the I- tags that only ever came after their B- or themselves
        self.tokens = self._labels = self._texts = list(tokens)
        self.size = max(len(tokens), 1)
        self.multiline = any("\n" in token for token in tokens)
        self._id_of = {token: i for i, token in enumerate(tokens)}

    def to_bytes(self) -> bytes:
        return json.dumps({"kind": self.kind, "tokens": self.tokens, "inner": self.inner}).encode()

    def __reduce__(self) -> Any:
        return type(self), (self.tokens, self.inner)

    def id_of(self, token: str) -> int:
        return self._id_of.get(token, NO_CLASS)

    def _encode_chunk(self, text: str) -> bytes:
        return array("i", [self.id_of(text)]).tobytes()

    def _join(self, texts: list[str]) -> str:
        return " ".join(texts)


class Ngrams(Listed):
    """A word's pieces are its lower-cased character n-grams, so unseen words have features too.

    The commonest come first. Every word has piece 0, and pieces that training lacked are dropped.
    """

    kind = "ngrams"

    @cached_property
    def _word_ids(self) -> Callable[[str, bool], list[int]]:
        return lru_cache(maxsize=1 << 17)(self._spelling_ids)

    def extended_by(self, texts: Iterable[str], per_word: bool, most: int) -> "Ngrams":
        """A copy with at most `most` new pieces. In large data, those seen once are left out."""
        sentences = [words_of(text, per_word) for text in texts]
        counts = Counter(() if per_word else chain.from_iterable(map(_word_pairs, sentences)))
        for word, count in Counter(chain.from_iterable(sentences)).items():
            for piece in _spelling(word, per_word):
                counts[piece] += count
        fewest = 1 if len(counts) <= (3000 if per_word else 30_000) else 2
        new = [p for p, n in counts.most_common() if n >= fewest and p not in self._id_of]
        return Ngrams([*(self.tokens or ["\t"]), *new[:most]])

    def encode_words(self, words: Sequence[str], per_word: bool) -> tuple[list[int], list[int]]:
        """The ids of the pieces, and the index of each word's first piece."""
        found = []
        for word in words:
            spell = self._word_ids if len(word) <= _LONGEST_WORD else self._spelling_ids
            found.append([0, *spell(word, per_word)])
        if not per_word:
            for ids, pair in zip(found, _word_pairs(words), strict=True):
                ids += self._known([pair])
        return list(chain(*found)), [0, *accumulate(map(len, found))][:-1]

    def _spelling_ids(self, word: str, per_word: bool) -> list[int]:
        return self._known(_spelling(word, per_word))

    def _known(self, pieces: list[str]) -> list[int]:
        return [i for i in map(self.id_of, pieces) if i != NO_CLASS]

    def _unknown_units(self, text: str) -> list[str]:
        """Any word can be split into pieces, but a character may be unknown."""
        folded = "".join(text.split()).casefold()
        return [c for c in folded if not c.isascii() and c not in self._id_of]


def words_of(text: str, per_word: bool) -> list[str]:
    """A tagger splits at spaces. For labels, each punctuation mark is a word too."""
    text = unicodedata.normalize("NFC", text)
    return text.split() if per_word else _WORD_OR_MARK.findall(text)


def _spelling(word: str, per_word: bool) -> list[str]:
    """The word between spaces, its 2- to 5-grams, and each of its non-ASCII characters.

    A tag depends on how a word begins and ends, and on its shape, which counts twice.
    """
    spaced = f" {word.casefold()} "
    sizes = range(2, min(len(spaced), 6))
    if per_word:
        runs = [spaced[-n:] for n in sizes] + [spaced[:n] for n in sizes[:3]] + 2 * [_shape(word)]
    else:
        runs = [spaced[i : i + n] for n in sizes for i in range(len(spaced) - n + 1)]
    return [spaced, *runs, *(character for character in spaced if not character.isascii())]


def _shape(word: str) -> str:
    """The word's shape after a tab: "Aa-0" for "Apollo-13"."""
    kinds = (
        "A" if c.isupper() else "a" if c.isalpha() else "0" if c.isdigit() else c for c in word
    )
    return "\t" + "".join(kind for kind, _ in groupby(kinds))


def _word_pairs(words: Sequence[str]) -> list[str]:
    """The word bigrams, one for each word."""
    return [f"{a}\t{b}".casefold() for a, b in pairwise(["^", *words])]


@dataclass(frozen=True)
class ClassCodec(Codec):
    """An encoder's tokenisers: `Ngrams` or an imported one for the text, `Listed` for classes."""

    target: Listed
    source: Any = None
    per_word: bool = False

    def words(self, text: str) -> list[str]:
        return words_of(text, self.per_word or self.source.kind != "ngrams")

    def pieces(self, texts: Iterable[str]) -> tuple[Sequences, Sequences]:
        """Each text's pieces and, for each of its outputs, the index of the first piece to pool."""
        pieces, firsts = [], []
        for text in texts:
            ids, places = self.source.encode_words(self.words(text), self.per_word)
            pieces.append(np.array(ids, np.int32))
            firsts.append(places if self.per_word else [0])
        return packed(pieces), packed(firsts)

    def classes(self, target: str) -> list[str]:
        target = unicodedata.normalize("NFC", target.strip())
        return target.split() if self.per_word else [target]

    def targets(self, pairs: Sequence[tuple[str, str]]) -> Sequences:
        found = [self.classes(target) for _, target in pairs]
        for number, ((source, _), classes) in enumerate(zip(pairs, found, strict=True), 1):
            if self.per_word and (words := len(source.split())) != len(classes):
                raise InputError(
                    f"pair {number:,} has {words} words but {len(classes)} tags: {source[:60]!r}. "
                    "Each word needs one tag; if these are not tags, train with --task translate"
                )
        return packed([list(map(self.target.id_of, classes)) for classes in found])

    def unknown_targets(
        self, texts: Iterable[str], sources: Iterable[str] | None = None
    ) -> Unknown:
        def unseen(text: str) -> list[str]:
            return [name for name in self.classes(text) if self.target.id_of(name) == NO_CLASS]

        return Unknown.of(((len(text), unseen(text)) for text in texts), words=True)

    def best_tags(self, log_p: Any) -> list[int]:
        """From (words, tags) log-probabilities, the likeliest tags whose spans are well formed.

        This is Viterbi's algorithm, where I-kind may only follow B-kind or itself.
        """
        if not self.target.inner:
            return list(log_p.argmax(axis=1).tolist())
        best, links = log_p[0] + self._follows[-1], []  # (tags,) of the paths that end in each
        for row in log_p[1:]:
            paths = best[:, None] + self._follows[:-1]  # (tag before, tag)
            links.append(paths.argmax(axis=0))
            best = paths.max(axis=0) + row
        tags = [int(best.argmax())]
        for link in reversed(links):
            tags.append(int(link[tags[-1]]))
        return tags[::-1]

    @cached_property
    def _follows(self) -> Any:
        """(tags + 1, tags) -inf where a tag cannot follow another or, in the last row, begin."""
        tags = self.target.tokens
        follows = np.zeros((len(tags) + 1, len(tags)), np.float32)
        for i, tag in enumerate(tags):
            if tag in self.target.inner:
                follows[[name not in (tag, f"B{tag[1:]}") for name in [*tags, ""]], i] = -np.inf
        return follows


def fit_class_codec(
    texts: Iterable[str], targets: Iterable[str], per_word: bool, most: int, start: Codec | None
) -> ClassCodec:
    """Another run's classes stay if they cover these, and its n-grams gain at most `most`."""
    codec = ClassCodec(Listed([]), start.source if start else Ngrams([]), per_word=per_word)
    rows = list(map(codec.classes, targets))
    if len(names := set(chain(*rows))) < 2:
        raise InputError(f"every target is {min(names)!r}, so there is nothing to tell apart")
    if isinstance(codec.source, Ngrams):
        codec = replace(codec, source=codec.source.extended_by(texts, per_word, most))
    old = start.target if isinstance(start, ClassCodec) else Listed([])
    return replace(codec, target=old if names <= set(old.tokens) else _listed(rows))


def _listed(rows: list[list[str]]) -> Listed:
    """Some data begins a span with I-, so a tag needs its B- only if the data keeps to that."""
    names = sorted({name for row in rows for name in row})
    steps = {step for row in rows for step in pairwise(["", *row])}
    free = {tag for before, tag in steps if before not in (tag, f"B{tag[1:]}")}
    return Listed(names, [tag for tag in names if tag.startswith("I-") and tag not in free])


def packed(rows: Sequence[Any]) -> Sequences:
    """Packed as int32 to save memory, since a text has many n-grams."""
    ids = np.concatenate([np.zeros(0, np.int32), *(np.asarray(row, np.int32) for row in rows)])
    return Sequences(ids, Packing([len(row) for row in rows]))


def load_listed(data: bytes) -> Listed:
    saved = json.loads(data)
    return (Ngrams if saved["kind"] == "ngrams" else Listed)(saved["tokens"], saved["inner"])

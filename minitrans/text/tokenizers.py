"""Text to token ids and back, by characters, bytes, words or byte-pair encoding."""

import base64
import json
import re
import sys
import unicodedata
from array import array
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import repeat

import numpy as np

from ..errors import InputError
from ..special import FIRST, UNKNOWN
from . import bpe
from .corpus import chunks, code_points
from .style import Style, case_of
from .vocabulary import Tokenizer as Tokenizer

KINDS = ("chars", "bytes", "words", "bpe")
OWN_KINDS = (*KINDS, "bare_words")  # as against those of imported models


class CharTokenizer(Tokenizer):
    """One token for each code point."""

    kind = "chars"

    def __init__(self, tokens: Sequence[str], style: Style) -> None:
        super().__init__(tokens, style)
        ids = {ord(token): i for token, i in self._id_of.items() if len(token) == 1}
        self._id_of_point = np.full(sys.maxunicode + 1, UNKNOWN, np.int32)
        self._id_of_point[list(ids)] = list(ids.values())

    def _encode_chunk(self, text: str) -> bytes:
        return self._id_of_point.take(code_points(text)).tobytes()

    def _unknown_units(self, text: str) -> list[str]:
        return self._unknown_character.findall(text)


class ByteTokenizer(Tokenizer):
    """One token for each byte of UTF-8, so that no text is unknown."""

    kind = "bytes"
    # Python's "surrogateescape" stands a lone surrogate in for each byte above 127.
    BYTES = tuple(bytes(range(256)).decode("ascii", "surrogateescape"))

    def __init__(self, tokens: Sequence[str], style: Style) -> None:
        super().__init__([*self.BYTES, *tokens[256:]], style)
        self._labels[FIRST + 128 : FIRST + 256] = [f"<0x{byte:02X}>" for byte in range(128, 256)]

    def _encode_chunk(self, text: str) -> bytes:
        utf8 = np.frombuffer(text.encode("utf-8", "replace"), np.uint8)
        return np.add(utf8, FIRST, dtype=np.int32).tobytes()

    def _join(self, texts: list[str]) -> str:
        return "".join(texts).encode("utf-8", "surrogateescape").decode("utf-8", "replace")


class WordTokenizer(Tokenizer):
    """One token for each run of non-spaces. If `multiline`, extra whitespace is tokens too."""

    kind = "words"
    # A word, a line break, or any run of spaces but the single one between two words.
    WITH_LAYOUT = re.compile(r"\S+|\n|(?!(?<=\S) \S)[^\S\n]+")

    def split(self, text: str) -> list[str]:
        return self.WITH_LAYOUT.findall(text) if self.multiline else text.split()

    def _units(self, text: str) -> list[str]:
        return [word for chunk in chunks(text) for word in self.split(chunk)]

    def _unknown_units(self, text: str) -> list[str]:
        return [word for word in self._units(text) if word not in self._id_of]

    def _encode_chunk(self, text: str) -> bytes:
        return array("i", map(self._id_of.get, self.split(text), repeat(UNKNOWN))).tobytes()

    def _join(self, texts: list[str]) -> str:
        if not self.multiline:
            return " ".join(filter(None, texts))
        return _spaced(texts, str.strip)


class BareWordTokenizer(WordTokenizer):
    """Words without their punctuation, so that a name is the same token wherever it stands.

    Each mark is a token, and carries the spaces beside it. `marks` is the inside of a character
    class. It is saved, so that ids do not depend on Python's version of Unicode.
    """

    kind = "bare_words"
    FORMAT_1_MARKS = r"!-/:-@\[-`{-~¡«»¿\u2010-\u2027\u3001-\u3011\uff01-\uff0f\uff1a-\uff1f"

    def __init__(self, tokens: Sequence[str], style: Style, marks: str | None = None) -> None:
        marks = marks or _unicode_marks()
        super().__init__(tokens, style, marks=marks)
        # `re` tries ranges past U+FFFF one by one, so only characters from there meet them.
        low = marks.partition(r"\U0001")[0]
        word = rf"(?:[^ {low}\U00010000-\U0010ffff]++|[^\0-\uffff{marks}])++"
        self._word = re.compile(word)
        self._token = re.compile(rf"{word}| ?(?:[{low}]|[^\0-\uffff](?<=[{marks}])) ?")

    def split(self, text: str) -> list[str]:
        return self._token.findall(" ".join(text.split()))

    def _join(self, texts: list[str]) -> str:
        return " ".join(_spaced(texts, self._word.fullmatch).split())


def _spaced(texts: list[str], is_word: Callable[[str], object]) -> str:
    """Joined, with a space between two words."""
    parts: list[str] = []
    for text in filter(None, texts):
        if parts and is_word(parts[-1]) and is_word(text):
            parts.append(" ")
        parts.append(text)
    return "".join(parts)


@cache
def _unicode_marks() -> str:
    """Punctuation and symbols: categories P and S, which lie in the first two planes."""
    marks = [unicodedata.category(chr(point))[0] in "PS" for point in range(0x20000)]
    edges = np.flatnonzero(np.diff(marks)) + 1
    return "".join(f"\\U{first:08x}-\\U{stop - 1:08x}" for first, stop in edges.reshape(-1, 2))


class BpeTokenizer(Tokenizer):
    """Byte-pair encoding. No piece crosses a word, so a word's ids can be cached.

    Tokens past SentencePiece's own are tags, or characters that came later.
    """

    kind = "bpe"

    def __init__(self, tokens: Sequence[str], style: Style, model: str) -> None:
        self._model = bpe.SentencePieceModel(base64.b64decode(model))
        pieces = self._model.pieces()[FIRST:]
        added = tokens[len(pieces) :]
        super().__init__([*pieces, *added], style, model=model)
        self._added = {token for token in added if len(token) == 1}
        self._encode_word = lru_cache(maxsize=1 << 17)(self._word_ids)

    def __reduce__(self) -> tuple[type, tuple[list[str], Style, str]]:
        return BpeTokenizer, (self.tokens, self.style, self.own["model"])

    def _prepare(self, text: str) -> str:
        """A leading space gives a sentence's first word the pieces it has anywhere else."""
        text = bpe.without_stand_ins(super()._prepare(text))
        return text if self.multiline or not text else " " + text

    def _encode_chunk(self, text: str) -> bytes:
        return b"".join(map(self._encode_word, bpe.WORD.findall(text)))

    def _word_ids(self, word: str) -> bytes:
        if self._added.isdisjoint(word):
            return self._model.encode_word(word)
        parts = re.split(f"([{re.escape(''.join(self._added))}])", word)
        return b"".join(
            self._token_id(x) if x in self._added else self._model.encode_word(x) for x in parts
        )

    def _unknown_units(self, text: str) -> list[str]:
        return self._unknown_character.findall(bpe.without_stand_ins(text))

    def _join(self, texts: list[str]) -> str:
        text = "".join(texts)
        return text if self.multiline else text.removeprefix(" ")


_CLASSES = CharTokenizer, ByteTokenizer, WordTokenizer, BareWordTokenizer, BpeTokenizer
CLASSES: dict[str, Callable[..., Tokenizer]] = {each.kind: each for each in _CLASSES}


def load_tokenizer(kind: str, data: bytes) -> Tokenizer:
    """Rebuild a tokeniser from its `to_bytes()`, or from a file of format 1."""
    check_kind(kind)
    try:
        if kind == "bpe" and not data.startswith(b"{"):  # format 1: SentencePiece's model alone
            pieces = bpe.SentencePieceModel(data).pieces()[FIRST:]
            style = Style("\n" in pieces, case=case_of(pieces))
            return BpeTokenizer(pieces, style, base64.b64encode(data).decode())
        saved = json.loads(data)
        tokens = saved["tokens"]
        if saved["kind"] == kind and all(isinstance(token, str) and token for token in tokens):
            style = Style.from_json({"case": case_of(tokens)} | saved)
            if kind == "bare_words":
                saved.setdefault("marks", BareWordTokenizer.FORMAT_1_MARKS)
            own = {name: saved[name] for name in ("model", "marks") if name in saved}
            return CLASSES[kind](tokens, style, **own)
    except (ValueError, TypeError, KeyError, RuntimeError, re.error):
        pass
    raise InputError(f"the saved {kind} tokeniser is damaged or of another kind")


def check_kind(kind: str) -> None:
    if kind not in OWN_KINDS:
        raise InputError(f"unknown token kind {kind!r}; choose one of {', '.join(KINDS)}")

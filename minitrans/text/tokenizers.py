"""Text to token ids and back, by characters, bytes, words or byte-pair encoding."""

import base64
import json
import re
import sys
import unicodedata
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..special import END, FIRST, START, UNKNOWN
from . import bpe
from .corpus import CHUNK, chunks, code_points
from .style import Style, case_of

KINDS = ("chars", "bytes", "words", "bpe")
OWN_KINDS = (*KINDS, "bare_words")  # as against those of imported models
SPECIAL_LABELS = ("<s>", "</s>", "<unk>")
Ids = Sequence[int] | NDArray[np.integer]


class Tokenizer(ABC):
    """A vocabulary: the start, end and unknown symbols, then `tokens`.

    Special symbols exist only as ids, so no text can be mistaken for one. Unless `multiline`,
    tokens that hold a line break are never generated, which keeps each output on one line.
    """

    kind: str
    start: int = START
    end: int = END
    unknown: int = UNKNOWN
    style: Style = Style()

    def __init__(self, tokens: Sequence[str], style: Style, **own: Any) -> None:
        self.own = own  # what else its kind is built from, which is saved with it
        self.style, self.multiline = style, style.multiline
        self.tokens = list(tokens)
        self._id_of = {token: i for i, token in enumerate(tokens, FIRST)}
        self._texts = ["", "", "\ufffd", *tokens]
        self._labels = [*SPECIAL_LABELS, *tokens]
        self.size: int = len(self._texts)
        breaks = [i for i, token in enumerate(tokens, FIRST) if token.splitlines() != [token]]
        # The tags, and the separator of a source's columns.
        self.symbol_ids = [i for token, i in self._id_of.items() if style.fields.is_symbol(token)]
        for i in self.symbol_ids:
            self._labels[i] = self._labels[i].strip() or "<tab>"
        unwritable = [*([] if style.multiline else breaks), *self.symbol_ids]
        self.unwritable: tuple[int, ...] = (START, UNKNOWN, *unwritable)

    def encode(self, text: str) -> NDArray[np.int32]:
        """The ids of a text, without start or end symbols."""
        return self.encode_all([text])[0]

    def encode_all(self, texts: Iterable[str]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """The ids of all texts end to end; text i is `ids[offsets[i] : offsets[i + 1]]`."""
        ids = array("i")  # grows in place, where joining parts would need twice the memory
        offsets = [0]
        encode = self._text_ids if self.style.fields.columns == 1 else self._field_ids
        for text in texts:
            ids.frombytes(encode(text))
            offsets.append(len(ids))
        return np.frombuffer(ids, np.int32), np.array(offsets, np.int64)

    def _text_ids(self, text: str) -> bytes:
        text = self._prepare(text)
        if len(text) <= CHUNK:
            return self._encode_chunk(text)
        return b"".join(map(self._encode_chunk, chunks(text)))

    def _field_ids(self, source: str) -> bytes:
        fields = self.style.fields
        return b"".join(
            self._token_id(part) if fields.is_symbol(part) else self._text_ids(part)
            for part in fields.parts(self.style.normalized(source))
        )

    def _token_id(self, token: str) -> bytes:
        return array("i", [self._id_of.get(token, UNKNOWN)]).tobytes()

    def encode_long(self, text: Iterable[str]) -> NDArray[Any]:
        """The ids of a text that comes in chunks, in the narrowest type that holds them."""
        code = "B" if self.size <= 1 << 8 else "H" if self.size <= 1 << 16 else "i"
        ids = array(code)
        for part in self._long_parts(chunks(text) if isinstance(text, str) else text):
            ids.frombytes(part.astype(code).tobytes())
        return np.frombuffer(ids, code)

    def _long_parts(self, text: Iterable[str]) -> Iterator[NDArray[np.int32]]:
        return map(self.encode, text)

    def decode(self, ids: Ids) -> str:
        """The text of `ids`. Start and end are left out, and the unknown symbol is U+FFFD."""
        return self.style.composed(self._join([self._texts[i] for i in self._checked(ids)]))

    def pieces(self, ids: Ids) -> list[str]:
        """The display text of each id."""
        return [self._labels[i] for i in self._checked(ids)]

    def to_bytes(self) -> bytes:
        """What `load_tokenizer` needs to rebuild this tokeniser."""
        saved = {"kind": self.kind, **self.style.to_json(), "tokens": self.tokens}
        return json.dumps(saved | self.own).encode()

    def extended(self, tokens: Iterable[str], **style: Any) -> "Tokenizer":
        """A copy with the new ones of `tokens` appended. Existing ids do not change."""
        new = [token for token in dict.fromkeys(tokens) if token not in self._id_of]
        return type(self)(self.tokens + new, self.style._replace(**style), **self.own)

    def units(self, text: str) -> list[str]:
        """For characters and words: the text of each id that `encode` gives, known or not."""
        fields, units = self.style.fields, []
        for part in fields.parts(self.style.normalized(text)):
            units += [part] if fields.is_symbol(part) else self._units(part)
        return units

    def _units(self, text: str) -> list[str]:
        return list(text)

    def unknown_units(self, text: str) -> list[str]:
        """The characters, words or tags of a text that have no id."""
        fields, unknown = self.style.fields, []
        for part in fields.parts(self.style.normalized(text)):
            if not fields.is_symbol(part):
                unknown += self._unknown_units(part)
            elif part not in self._id_of:
                unknown.append(part)
        return unknown

    def _unknown_units(self, text: str) -> list[str]:
        return []

    @cached_property
    def _unknown_character(self) -> re.Pattern[str]:
        known = "".join(token for token in self.tokens if len(token) == 1)
        return re.compile(f"[^{re.escape(known)}]" if known else "(?s).")

    def decode_with(self, ids: Ids, extra: Sequence[str]) -> str:
        """Like `decode`, where id `size + j` stands for `extra[j]`."""
        extra = [*extra, self._texts[UNKNOWN]]
        size, last = self.size, len(extra) - 1
        texts = [self._texts[i] if i < size else extra[min(i - size, last)] for i in ids]
        return self.style.composed(self._join(texts))

    def _checked(self, ids: Ids) -> list[int]:
        values: list[Any] = ids.tolist() if isinstance(ids, np.ndarray) else list(ids)
        for value in values:
            if not isinstance(value, (int, np.integer)) or not 0 <= value < self.size:
                raise InputError(f"{value} is not a token id; ids run from 0 to {self.size - 1}")
        return values

    def _prepare(self, text: str) -> str:
        return self.style.normalized(text)

    @abstractmethod
    def _encode_chunk(self, text: str) -> bytes:
        """The ids of a short text as packed int32, which is cheaper to join than arrays."""

    def _join(self, texts: list[str]) -> str:
        return "".join(texts)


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
        self._model = bpe.load(base64.b64decode(model))
        pieces = bpe.pieces(self._model)[FIRST:]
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
        return b"".join(map(self._encode_word, bpe.words(text)))

    def _word_ids(self, word: str) -> bytes:
        if self._added.isdisjoint(word):
            return bpe.encode(self._model, word)
        parts = re.split(f"([{re.escape(''.join(self._added))}])", word)
        return b"".join(self._token_id(x) if x in self._added else self._word_ids(x) for x in parts)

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
            pieces = bpe.pieces(bpe.load(data))[FIRST:]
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

"""Text to token ids and back, by characters, bytes, words or byte-pair encoding."""

import json
import re
import sys
import unicodedata
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from . import bpe
from .corpus import chunks, code_points

KINDS = ("chars", "bytes", "words", "bpe")
START, END, UNKNOWN = 0, 1, 2
SPECIAL_LABELS = ("<s>", "</s>", "<unk>")
FIRST = len(SPECIAL_LABELS)  # the id of the first ordinary token

Ids = Sequence[int] | NDArray[np.integer]
_WHOLE = int, np.integer


class Tokenizer(ABC):
    """A vocabulary: the start, end and unknown symbols, then `tokens`.

    Special symbols exist only as ids, so no text can be mistaken for one. Unless `multiline`,
    tokens that hold a line break are unwritable, which keeps each output on one line.
    """

    kind: str
    start: int = START
    end: int = END

    def __init__(self, tokens: Sequence[str], multiline: bool) -> None:
        self.multiline = multiline
        self._tokens = list(tokens)
        self._texts = ["", "", "\ufffd", *tokens]
        self._labels = [*SPECIAL_LABELS, *tokens]
        self.size: int = len(self._texts)
        breaks = [i for i, token in enumerate(tokens, FIRST) if token.splitlines() != [token]]
        self.unwritable: tuple[int, ...] = (START, UNKNOWN, *([] if multiline else breaks))

    def encode(self, text: str) -> NDArray[np.int32]:
        """The ids of a text, without start or end symbols."""
        return self.encode_all([text])[0]

    def encode_all(self, texts: Iterable[str]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """The ids of all texts end to end; text i is `ids[offsets[i] : offsets[i + 1]]`."""
        ids = array("i")  # grows in place, where joining parts would need twice the memory
        offsets = [0]
        for text in texts:
            for chunk in chunks(self._prepare(text)):
                ids.frombytes(self._encode_chunk(chunk))
            offsets.append(len(ids))
        return np.frombuffer(ids, np.int32), np.array(offsets, np.int64)

    def decode(self, ids: Ids) -> str:
        """The text of `ids`. Start and end are left out, and the unknown symbol is U+FFFD."""
        return self._join([self._texts[i] for i in self._checked(ids)])

    def pieces(self, ids: Ids) -> list[str]:
        """A label for each id."""
        return [self._labels[i] for i in self._checked(ids)]

    def to_bytes(self) -> bytes:
        """What `load_tokenizer` needs to rebuild this tokeniser."""
        saved = {"kind": self.kind, "multiline": self.multiline, "tokens": self._tokens}
        return json.dumps(saved).encode()

    def units(self, text: str) -> list[str]:
        """The text of each id that `encode` gives, even where the id is the unknown symbol."""
        raise InputError(f"copy needs words or chars as tokens, not {self.kind}")

    def decode_with(self, ids: Ids, extra: Sequence[str]) -> str:
        """Like `decode`, where id `size + j` stands for `extra[j]`."""
        extra = [*extra, self._texts[UNKNOWN]]
        size, last = self.size, len(extra) - 1
        return self._join([self._texts[i] if i < size else extra[min(i - size, last)] for i in ids])

    def _checked(self, ids: Ids) -> list[int]:
        values: list[Any] = ids.tolist() if isinstance(ids, np.ndarray) else list(ids)
        for value in values:
            if not isinstance(value, _WHOLE) or not 0 <= value < self.size:
                raise InputError(f"{value} is not a token id; ids run from 0 to {self.size - 1}")
        return values

    def _prepare(self, text: str) -> str:
        return unicodedata.normalize("NFC", text)

    @abstractmethod
    def _encode_chunk(self, text: str) -> bytes:
        """The ids of a short text as packed int32, which is cheaper to join than arrays."""

    def _join(self, texts: list[str]) -> str:
        return "".join(texts)


class CharTokenizer(Tokenizer):
    """One token for each code point."""

    kind = "chars"

    def __init__(self, tokens: Sequence[str], multiline: bool) -> None:
        super().__init__(tokens, multiline)
        self._id_of = np.full(sys.maxunicode + 1, UNKNOWN, np.int32)
        self._id_of[[ord(token) for token in tokens]] = np.arange(FIRST, self.size)

    def _encode_chunk(self, text: str) -> bytes:
        return self._id_of.take(code_points(text)).tobytes()

    def units(self, text: str) -> list[str]:
        return list(self._prepare(text))


class ByteTokenizer(Tokenizer):
    """One token for each byte of UTF-8, so that no text is unknown."""

    kind = "bytes"

    def __init__(self, multiline: bool) -> None:
        # Python's "surrogateescape" stands a lone surrogate in for each byte above 127.
        tokens = [bytes([byte]).decode("ascii", "surrogateescape") for byte in range(256)]
        super().__init__(tokens, multiline)
        self._labels[FIRST + 128 :] = [f"<0x{byte:02X}>" for byte in range(128, 256)]

    def _encode_chunk(self, text: str) -> bytes:
        utf8 = np.frombuffer(text.encode("utf-8", "replace"), np.uint8)
        return np.add(utf8, FIRST, dtype=np.int32).tobytes()

    def _join(self, texts: list[str]) -> str:
        return "".join(texts).encode("utf-8", "surrogateescape").decode("utf-8", "replace")


class WordTokenizer(Tokenizer):
    """One token for each run of non-spaces. If `multiline`, layout is made of tokens too."""

    kind = "words"
    # A word, a line break, or any run of spaces but the single one between two words.
    WITH_LAYOUT = re.compile(r"\S+|\n|(?!(?<=\S) \S)[^\S\n]+")

    def __init__(self, tokens: Sequence[str], multiline: bool) -> None:
        super().__init__(tokens, multiline)
        self._id_of = {token: i for i, token in enumerate(tokens, FIRST)}

    @classmethod
    def split(cls, text: str, multiline: bool) -> list[str]:
        return cls.WITH_LAYOUT.findall(text) if multiline else text.split()

    def units(self, text: str) -> list[str]:
        return [
            word
            for chunk in chunks(self._prepare(text))
            for word in self.split(chunk, self.multiline)
        ]

    def _encode_chunk(self, text: str) -> bytes:
        words = self.split(text, self.multiline)
        return array("i", map(self._id_of.get, words, repeat(UNKNOWN))).tobytes()

    def _join(self, texts: list[str]) -> str:
        if not self.multiline:
            return " ".join(filter(None, texts))
        parts: list[str] = []
        for text in filter(None, texts):
            if parts and not parts[-1].isspace() and not text.isspace():
                parts.append(" ")
            parts.append(text)
        return "".join(parts)


class BareWordTokenizer(WordTokenizer):
    """Words without their punctuation, so that a name is the same token wherever it stands.

    Each mark is a token, and carries the spaces beside it.
    """

    kind = "bare_words"
    _MARKS = r"!-/:-@\[-`{-~¡«»¿\u2010-\u2027\u3001-\u3011\uff01-\uff0f\uff1a-\uff1f"
    _TOKEN, _WORD = re.compile(f" ?[{_MARKS}] ?|[^ {_MARKS}]+"), re.compile(f"[^ {_MARKS}]+")

    @classmethod
    def split(cls, text: str, multiline: bool) -> list[str]:
        return cls._TOKEN.findall(" ".join(text.split()))

    def _join(self, texts: list[str]) -> str:
        parts: list[str] = []
        for text in filter(None, texts):
            if parts and self._WORD.fullmatch(parts[-1]) and self._WORD.fullmatch(text):
                parts.append(" ")
            parts.append(text)
        return " ".join("".join(parts).split())


class BpeTokenizer(Tokenizer):
    """Byte-pair encoding. No piece crosses a word, so a word's ids can be remembered."""

    kind = "bpe"

    def __init__(self, proto: bytes) -> None:
        self._proto = proto
        model = bpe.Model(proto)
        tokens = model.pieces()[FIRST:]
        super().__init__(tokens, multiline="\n" in tokens)
        self._encode_word = lru_cache(maxsize=1 << 17)(model.encode_word)

    def to_bytes(self) -> bytes:
        return self._proto

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return BpeTokenizer, (self._proto,)

    def _prepare(self, text: str) -> str:
        """A leading space gives a sentence's first word the pieces it has anywhere else."""
        return super()._prepare(text if self.multiline or not text else " " + text)

    def _encode_chunk(self, text: str) -> bytes:
        return b"".join(map(self._encode_word, bpe.WORD.findall(text)))

    def _join(self, texts: list[str]) -> str:
        text = "".join(texts)
        return text if self.multiline else text.removeprefix(" ")


WORD_KINDS = {kind.kind: kind for kind in (WordTokenizer, BareWordTokenizer)}


def load_tokenizer(kind: str, data: bytes) -> Tokenizer:
    """Rebuild a tokeniser from its `to_bytes()`."""
    check_kind(kind)
    try:
        if kind == "bpe":
            return BpeTokenizer(data)
        match json.loads(data):
            case {"kind": saved, "multiline": bool(multiline), "tokens": list(tokens)} if (
                saved == kind and all(isinstance(token, str) and token for token in tokens)
            ):
                if kind == "bytes":
                    return ByteTokenizer(multiline)
                return WORD_KINDS.get(kind, CharTokenizer)(tokens, multiline)
    except (ValueError, TypeError, RuntimeError):
        pass
    raise InputError(f"the saved {kind} tokeniser is damaged or of another kind")


def check_kind(kind: str) -> None:
    if kind not in (*KINDS, *WORD_KINDS):
        raise InputError(f"unknown token kind {kind!r}; choose one of {', '.join(KINDS)}")

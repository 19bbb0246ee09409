"""What every kind of tokeniser shares: special ids, columns, growth and unknown text."""

import json
import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..special import END, FIRST, START, UNKNOWN
from .corpus import CHUNK, chunks
from .style import Style

SPECIAL_LABELS = ("<s>", "</s>", "<unk>")

Ids = Sequence[int] | NDArray[np.integer]
_WHOLE = int, np.integer


class Tokenizer(ABC):
    """A vocabulary: the start, end and unknown symbols, then `tokens`.

    Special symbols exist only as ids, so no text can be mistaken for one. Unless `multiline`,
    tokens that hold a line break are never generated, which keeps each output on one line.
    """

    kind: str
    start: int = START
    end: int = END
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
            if not isinstance(value, _WHOLE) or not 0 <= value < self.size:
                raise InputError(f"{value} is not a token id; ids run from 0 to {self.size - 1}")
        return values

    def _prepare(self, text: str) -> str:
        return self.style.normalized(text)

    @abstractmethod
    def _encode_chunk(self, text: str) -> bytes:
        """The ids of a short text as packed int32, which is cheaper to join than arrays."""

    def _join(self, texts: list[str]) -> str:
        return "".join(texts)

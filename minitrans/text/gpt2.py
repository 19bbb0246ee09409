"""GPT-2's byte-level BPE, through Hugging Face's `tokenizers`."""

import importlib
import json
from array import array
from typing import Any

from ..errors import InputError
from .tokenizers import Ids, Tokenizer

END_OF_TEXT = "<|endoftext|>"


def require_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"GPT-2 needs {module}: install minitrans with its gpt2 extra") from None


class Gpt2Tokenizer(Tokenizer):
    """One symbol both starts and ends a text. Written out, it is ordinary text."""

    kind = "gpt2"

    def __init__(self, vocabulary: dict[str, int], merges: list[tuple[str, str]]) -> None:
        library = require_extra("tokenizers")
        self._saved = {"vocabulary": vocabulary, "merges": merges}
        self._model = library.Tokenizer(library.models.BPE(vocabulary, merges))
        self._model.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=False)
        self._model.decoder = library.decoders.ByteLevel()
        self.size, self.multiline, self.unwritable = max(vocabulary.values()) + 1, True, ()
        self.start = self.end = vocabulary[END_OF_TEXT]

    @classmethod
    def from_bytes(cls, data: bytes) -> "Gpt2Tokenizer":
        saved = json.loads(data)
        return cls(saved["vocabulary"], [(a, b) for a, b in saved["merges"]])

    def to_bytes(self) -> bytes:
        return json.dumps(self._saved).encode()

    def _encode_chunk(self, text: str) -> bytes:
        (encoded,) = self._model.encode_batch_fast([text.encode(errors="replace").decode()])
        return array("i", encoded.ids).tobytes()

    def decode(self, ids: Ids) -> str:
        return str(self._model.decode([i for i in self._checked(ids) if i != self.end]))

    def pieces(self, ids: Ids) -> list[str]:
        return [self._model.decode([i]) for i in self._checked(ids)]

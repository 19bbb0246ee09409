"""The one path from text to ids, which training, translating and scoring share."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..backend import Ids
from ..errors import InputError
from ..packing import Packing, Sequences
from .tokenizers import Tokenizer


@dataclass(frozen=True)
class Codec:
    """A model's tokenisers. A language model has no source side."""

    target: Tokenizer
    source: Tokenizer | None = None

    def sources(self, texts: Sequence[str]) -> Sequences:
        """Sentences as the encoder reads them, each with its end symbol."""
        if self.source is None:
            raise InputError("this run is a language model: it generates, and does not translate")
        return _sentences(self.source, texts)

    def pairs(self, pairs: Sequence[tuple[str, str]]) -> tuple[Sequences, Sequences]:
        sources = self.sources([source for source, _ in pairs])
        return sources, _sentences(self.target, [target for _, target in pairs])

    def text(self, ids: Ids, source: str = "") -> str:
        """What the model wrote for a source."""
        return self.target.decode(ids)


def _sentences(tokenizer: Tokenizer, texts: Sequence[str]) -> Sequences:
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise InputError("sentences must come as a list of strings")
    ids, offsets = tokenizer.encode_all(text.strip() for text in texts)
    return Sequences(ids, Packing(offsets[1:] - offsets[:-1])).ended(tokenizer.end)

"""The one path from text to ids, which training, translating and scoring share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..backend import Ids
from ..errors import InputError
from ..packing import Packing, Sequences
from .tokenizers import UNKNOWN, Tokenizer


@dataclass(frozen=True)
class Codec:
    """A model's tokenisers. A language model has no source side.

    With `copy`, each source numbers its own unknown words `size`, `size + 1`, ... in the order in
    which they first come, and its target uses the same numbers.
    """

    target: Tokenizer
    source: Tokenizer | None = None
    copy: bool = False

    @property
    def in_words(self) -> bool:
        """Whether errors in the output are counted in words, and not in characters."""
        return self.target.kind not in ("chars", "bytes")

    def sources(self, texts: Sequence[str]) -> Sequences:
        """Sentences as the encoder reads them, each with its end symbol."""
        if self.source is None:
            raise InputError("this run is a language model: it generates, and does not translate")
        return self._sentences(self.source, texts, texts)

    def pairs(self, pairs: Sequence[tuple[str, str]]) -> tuple[Sequences, Sequences]:
        sources, targets = [source for source, _ in pairs], [target for _, target in pairs]
        return self.sources(sources), self._sentences(self.target, targets, sources)

    def text(self, ids: Ids, source: str | None = None) -> str:
        """What the model wrote. Without the source, a copied word is shown by its number."""
        if not self.copy:
            return self.target.decode(ids)
        if source is None:
            return self.target.decode_with(
                ids, [f"copy{j}" for j in range(max(ids, default=0) + 1 - self.target.size)]
            )
        return self.target.decode_with(ids, self.unknown_words(source))

    def unknown_words(self, source: str) -> list[str]:
        units, ids = self.target.units(source.strip()), self.target.encode(source.strip())
        return list(dict.fromkeys(units[i] for i in np.flatnonzero(ids == UNKNOWN)))

    def _sentences(
        self, tokenizer: Tokenizer, texts: Sequence[str], sources: Sequence[str]
    ) -> Sequences:
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise InputError("sentences must come as a list of strings")
        ids, offsets = tokenizer.encode_all(text.strip() for text in texts)
        packing = Packing(offsets[1:] - offsets[:-1])
        for i in np.unique(packing.owners[ids == UNKNOWN]) if self.copy else ():
            numbers = {
                word: j for j, word in enumerate(self.unknown_words(sources[i]), tokenizer.size)
            }
            for row, unit in enumerate(tokenizer.units(texts[i].strip()), int(offsets[i])):
                ids[row] = numbers.get(unit, ids[row])
        return Sequences(ids, packing).ended(tokenizer.end)

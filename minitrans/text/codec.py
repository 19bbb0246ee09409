"""The one path from text to ids, which training, translating and scoring share."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..backend import Ids
from ..errors import InputError
from ..packing import Packing, Sequences
from ..special import UNKNOWN
from .tokenizers import OWN_KINDS, Tokenizer, WordTokenizer
from .unknown import Unknown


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
        return self._sentences(self.source, list(map(self._source, _strings(texts))), texts)

    def pairs(self, pairs: Sequence[tuple[str, str]]) -> tuple[Sequences, Sequences]:
        sources, targets = [source for source, _ in pairs], [target for _, target in pairs]
        stripped = [target.strip() for target in _strings(targets)]
        return self.sources(sources), self._sentences(self.target, stripped, sources)

    @property
    def bounds(self) -> tuple[int, int]:
        """The ids that start and end an item. A model of running text has line breaks there."""
        tokenizer = self.target
        if tokenizer.multiline and tokenizer.kind in OWN_KINDS:
            line_break = int([*tokenizer.encode("\n"), UNKNOWN][0])
            return line_break, line_break
        return tokenizer.start, tokenizer.end

    def items(self, texts: Sequence[str]) -> Sequences:
        """The items of a list, each with its end symbol."""
        ids, offsets = self.target.encode_all(text.strip() for text in _strings(texts))
        return Sequences(ids, Packing(np.diff(offsets))).ended(self.bounds[1])

    def cased(self, text: str) -> str:
        """Convert a source or prompt to upper or lower case, if training saw only that case."""
        tokenizer = self.source or self.target
        if tokenizer.style.case is None:
            return text
        fold = str.upper if tokenizer.style.case == "upper" else str.lower

        def fold_known(word: re.Match[str]) -> str:  # any other word is copied as it is
            return word[0] if tokenizer.unknown_units(fold(word[0])) else fold(word[0])

        if self.copy and self.in_words:
            return tokenizer.style.fields.changed(text, lambda s: re.sub(r"\w+", fold_known, s))
        return tokenizer.style.fields.changed(text, fold)

    def unknown_sources(self, texts: Iterable[str]) -> Unknown:
        tokenizer = self.source or self.target
        found = ((len(text), tokenizer.unknown_units(self._source(text))) for text in texts)
        return Unknown.of(found, isinstance(tokenizer, WordTokenizer))

    def unknown_targets(
        self, texts: Iterable[str], sources: Iterable[str] | None = None
    ) -> Unknown:
        """The targets' unknown text. With `copy`, text that is in the source counts as known."""
        found = ((len(text), self.target.unknown_units(text)) for text in texts)
        if self.copy and sources is not None:
            found = (
                (length, self._uncopied(units, source))
                for (length, units), source in zip(found, sources, strict=True)
            )
        return Unknown.of(found, isinstance(self.target, WordTokenizer))

    def _uncopied(self, units: list[str], source: str) -> list[str]:
        copied = set(self.unknown_words(source)) if units else set()
        return [unit for unit in units if unit not in copied]

    def text(self, ids: Ids, source: str | None = None) -> str:
        """What the model wrote. Without the source, a copied word is shown by its number."""
        target = self.target
        if not self.copy:
            text = target.decode(ids)
        elif source is None:
            count = max(ids, default=0) + 1 - target.size
            text = target.decode_with(ids, [f"copy{j}" for j in range(count)])
        else:
            text = target.decode_with(ids, self.unknown_words(source))
        if source is None or text.isascii():
            return text
        return target.style.mended(text, self._source(source))

    def unknown_words(self, source: str) -> list[str]:
        return list(dict.fromkeys(self.target.unknown_units(self._source(source))))

    def _source(self, text: str) -> str:
        """Clean a source. A tab at either end stays if it may stand for an empty column."""
        tokenizer = self.source or self.target
        if "\n" in text and not tokenizer.multiline:  # as in a table's cell
            text = re.sub(r"[\r\n]+", " ", text)
        has_columns = tokenizer.style.fields.columns > 1 and text.strip()
        return self.cased(text if has_columns and "\t" in text else text.strip())

    def _sentences(
        self, tokenizer: Tokenizer, texts: Sequence[str], sources: Sequence[str]
    ) -> Sequences:
        ids, offsets = tokenizer.encode_all(texts)
        packing = Packing(offsets[1:] - offsets[:-1])
        for i in np.unique(packing.owners[ids == UNKNOWN]) if self.copy else ():
            numbers = {
                word: j for j, word in enumerate(self.unknown_words(sources[i]), tokenizer.size)
            }
            for row, unit in enumerate(tokenizer.units(texts[i]), int(offsets[i])):
                ids[row] = numbers.get(unit, ids[row])
        return Sequences(ids, packing).ended(tokenizer.end)


def _strings(texts: Sequence[str]) -> Sequence[str]:
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise InputError("sentences must come as a list of strings")
    return texts

"""The training data: read, tokenised, split, and measured."""

import hashlib
import math
import unicodedata
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import InputError
from ..models.bytenet import fit_unfolding
from ..settings import TextConfig
from ..text.batching import Examples, PairExamples, TextExamples
from ..text.codec import Codec
from ..text.corpus import alphabet, chunks
from ..text.data import Data, load_pairs, load_text
from ..text.tokenizers import fit_tokenizer, suggest_kind

Pairs = list[tuple[str, str]]
FEWEST_TO_SPLIT = 100  # distinct sources, or tokens of text over 10


@dataclass(frozen=True)
class Corpus:
    train: Examples
    valid: Examples
    notes: list[str]  # for the user, before training starts
    fitted: dict[str, Any] = field(default_factory=dict)  # settings that follow from the lengths
    valid_pairs: Pairs = field(default_factory=list)


def fingerprint(texts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        for chunk in chunks(text):
            digest.update(chunk.encode("utf-8", "surrogatepass"))
        digest.update(b"\xff")
    return digest.hexdigest()


class RawPairs:
    def __init__(
        self, data: Data, valid: Data | None, columns: Sequence[str] | str | None, encoding: str
    ) -> None:
        self.pairs = load_pairs(data, columns, encoding)
        self.valid = load_pairs(valid, columns, encoding) if valid else []
        rows = (*self.pairs, ("", ""), *self.valid)
        self.fingerprint = fingerprint(f"{source}\0{target}" for source, target in rows)

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Kinds of token and, for BPE, a size at which most pieces are still seen often."""
        sources, targets = zip(*self.pairs, strict=True)
        kinds = {
            "source_tokens": given.get("source_tokens") or suggest_kind(sources),
            "target_tokens": given.get("target_tokens") or suggest_kind(targets),
        }
        if "bpe" not in kinds.values() or "words" in kinds.values():
            return kinds
        characters = sum(map(len, sources + targets))
        size = min(16_000, 100 * round(math.sqrt(characters) / 40))
        return kinds | {"vocab_size": max(size, len(alphabet(sources + targets)) + 300)}

    def fit_codec(self, c: TextConfig) -> Codec:
        sources, targets = zip(*self.pairs, strict=True)
        if c.shared_vocab and c.source_tokens == c.target_tokens:
            both = fit_tokenizer(c.target_tokens, sources + targets, c.vocab_size)
            return Codec(both, both)
        target = fit_tokenizer(c.target_tokens, targets, c.vocab_size)
        return Codec(target, fit_tokenizer(c.source_tokens, sources, c.vocab_size))

    def encode(self, codec: Codec, c: TextConfig) -> Corpus:
        pairs = self.pairs + self.valid
        source, target = codec.pairs(pairs)
        fits = np.maximum(source.packing.lengths, target.packing.lengths) - 1 <= c.max_length
        held = np.arange(len(pairs)) >= len(self.pairs) if self.valid else self._hold_out(fits)
        train, valid = np.flatnonzero(fits & ~held), np.flatnonzero(fits & held)
        if not len(train) or (self.valid and not len(valid)):
            part = "validation" if len(train) else "training"
            raise InputError(f"every {part} pair is over {c.max_length:,} tokens: raise max_length")
        validation = (
            f"{len(valid):,} {'given' if self.valid else 'held out'} for validation"
            if len(valid)
            else "too few to hold any out, so they validate too"
        )
        notes = [
            f"First pair: {pairs[0][0][:200]!r} -> {pairs[0][1][:200]!r}",
            f"Read {len(self.pairs):,} pairs: {len(train):,} kept for training, {validation}, "
            f"{(~fits).sum():,} left out for being over {c.max_length:,} tokens",
        ]
        valid = valid if len(valid) else train
        n, m = source.packing.lengths[train], target.packing.lengths[train]
        a, b = fit_unfolding(n, m)
        cap_ratio = round(1.5 * m.sum() / n.sum(), 2).item()
        fitted = {"unfold_ratio": a, "unfold_extra": b, "cap_ratio": cap_ratio}
        fitted["cap_extra"] = max(0, math.ceil((m - cap_ratio * n).max())) + 5
        train_examples, valid_examples = (
            PairExamples(source.take(part), target.take(part), codec.target.start)
            for part in (train, valid)
        )
        return Corpus(train_examples, valid_examples, notes, fitted, [pairs[i] for i in valid])

    def _hold_out(self, fits: Any) -> Any:
        """One source in twenty, up to 1,000, with all of its pairs, so that none is on both sides."""
        texts = (unicodedata.normalize("NFC", source) for source, _ in self.pairs)
        hashes = np.array([zlib.crc32(text.encode("utf-8", "surrogatepass")) for text in texts])
        distinct = np.unique(hashes[fits])
        if len(distinct) < FEWEST_TO_SPLIT:
            return np.zeros(len(hashes), bool)
        return hashes < distinct[min(len(distinct) // 20, 1000)]


class RawText:
    def __init__(self, data: Data, valid: Data | None, encoding: str) -> None:
        self.text = load_text(data, encoding)
        self.valid = load_text(valid, encoding) if valid else ""
        self.fingerprint = fingerprint([self.text, self.valid])

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"target_tokens": "chars"}

    def fit_codec(self, c: TextConfig) -> Codec:
        return Codec(fit_tokenizer(c.target_tokens, [self.text], c.vocab_size, multiline=True))

    def encode(self, codec: Codec, c: TextConfig) -> Corpus:
        """Without validation text, the last tenth is held out, up to 200,000 tokens."""
        train = valid = ids = codec.target.encode(self.text)
        validation = "too few to hold any out, so they validate too"
        if self.valid:
            valid = codec.target.encode(self.valid)
            validation = f"{len(valid):,} given for validation"
        elif len(ids) >= 10 * FEWEST_TO_SPLIT:
            train, valid = np.split(ids, [max(len(ids) * 9 // 10, len(ids) - 200_000)])
            validation = f"the last {len(valid):,} held out for validation"
        if min(len(train), len(valid)) < 2:
            raise InputError("a text needs at least two tokens")
        notes = [
            f"First text: {self.text[:80]!r}",
            f"Read {len(ids):,} tokens: {len(train):,} kept for training, {validation}",
        ]
        return Corpus(TextExamples(train, c.context), TextExamples(valid, c.context), notes)

"""The training data: read, tokenised, split, and measured."""

import hashlib
import math
import unicodedata
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from ..backend import Ids, to_host
from ..errors import InputError
from ..ops.contract import require
from ..text.batching import Examples, PairExamples, TextExamples
from ..text.codec import Codec
from ..text.corpus import alphabet, chunks
from ..text.fitting import fit_tokenizer, suggest_kind
from .settings import Settings
from .trained import Trained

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
    """With a teacher, training targets become its translations. Validation keeps the true ones."""

    def __init__(self, pairs: Pairs, valid: Pairs, teacher: Trained | None = None) -> None:
        rows = (f"{source}\0{target}" for source, target in (*pairs, ("", ""), *valid))
        taught = [str(zlib.crc32(to_host(teacher.model.weights.flat)))] if teacher else []
        self.fingerprint = fingerprint(chain(rows, taught))
        self.pairs, self.read, self.teacher = pairs + valid, len(pairs), teacher
        self.held = np.arange(len(self.pairs)) >= len(pairs) if valid else _hold_out(pairs)

    def _sides(self, pairs: Pairs) -> tuple[list[str], list[str]]:
        read = pairs[: self.read]
        return [source for source, _ in read], [target for _, target in read]

    def _leaked(self) -> int:
        trained = {source for source, _ in self.pairs[: self.read]}
        return sum(source in trained for source, _ in self.pairs[self.read :])

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Kinds of token and, for BPE, a size at which most pieces are still seen often."""
        sources, targets = self._sides(self.pairs)
        kinds = {
            "source_tokens": given.get("source_tokens") or suggest_kind(sources),
            "target_tokens": given.get("target_tokens") or suggest_kind(targets),
        }
        if given.get("copy"):
            kinds = dict.fromkeys(
                kinds, given.get("source_tokens") or given.get("target_tokens") or "words"
            )
        if self.teacher:  # a student grows sure of one answer, so its loss on the truth rises
            kinds["select_by"] = "token_error"
        if "bpe" not in kinds.values() or "words" in kinds.values():
            return kinds
        size = min(16_000, 100 * round(math.sqrt(sum(map(len, sources + targets))) / 40))
        return kinds | {"vocab_size": max(size, len(alphabet(sources + targets)) + 300)}

    def fit_codec(self, settings: Settings) -> Codec:
        c, (sources, targets) = settings.text, self._sides(self.taught)
        if c.shared_vocab and c.source_tokens == c.target_tokens:
            both = fit_tokenizer(c.target_tokens, sources + targets, c.vocab_size)
            return Codec(both, both, settings.model.copy)
        target = fit_tokenizer(c.target_tokens, targets, c.vocab_size)
        return Codec(target, fit_tokenizer(c.source_tokens, sources, c.vocab_size))

    @cached_property
    def taught(self) -> Pairs:
        if self.teacher is None:
            return self.pairs
        sources = list(dict.fromkeys(self.pairs[i][0] for i in np.flatnonzero(~self.held)))
        found = zip(sources, next(self.teacher.stream([sources])), strict=True)
        taught = {source: best[0].text for source, best in found if isinstance(best, list)}
        return [
            (source, target if held else taught.get(source) or target)
            for (source, target), held in zip(self.pairs, self.held, strict=True)
        ]

    def encode(self, codec: Codec, settings: Settings, given: Mapping[str, Any]) -> Corpus:
        pairs = self.taught
        (source, target), most = codec.pairs(pairs), settings.text.max_length
        n, m = source.packing.lengths, target.packing.lengths
        fits = np.maximum(n, m) - 1 <= most
        train, valid = np.flatnonzero(fits & ~self.held), np.flatnonzero(fits & self.held)
        valid_given = len(pairs) > self.read
        if not len(train) or (valid_given and not len(valid)):
            part = "validation" if len(train) else "training"
            raise InputError(f"every {part} pair is over {most:,} tokens: raise max_length")
        left_out = f"{(~fits).sum():,} left out for being over {most:,} tokens"
        kind, sides = settings.model.architecture, (source.take(train), target.take(train))
        fitted = _fit_cap(n[train], m[train]) | kind.fit(settings.model, *sides)
        shape = {
            name: value
            for name, value in (fitted | dict(given)).items()
            if name in settings.model.names()
        }
        roomy = kind.holds(settings.model.changed(**shape), *sides)
        if not roomy.all():
            train, left_out = train[roomy], f"{left_out} and {(~roomy).sum():,} for the canvas"
            require(len(train), "no target fits its canvas: raise canvas_ratio or canvas_extra")
        validation = (
            f"{len(valid):,} {'given' if valid_given else 'held out'} for validation"
            if len(valid)
            else "too few to hold any out, so they validate too"
        )
        notes = [
            f"First pair: {self.pairs[0][0][:200]!r} -> {self.pairs[0][1][:200]!r}",
            f"Read {self.read:,} pairs: {len(train):,} kept for training, {validation}, {left_out}",
        ]
        if valid_given and (shared := self._leaked()):
            notes.append(
                f"{shared:,} validation pairs have a source that training also has, "
                "which can mislead the choice of the best weights"
            )
        valid = valid if len(valid) else train
        train_examples, valid_examples = (
            PairExamples(source.take(part), target.take(part), codec.target.start)
            for part in (train, valid)
        )
        return Corpus(train_examples, valid_examples, notes, fitted, [pairs[i] for i in valid])


def _hold_out(pairs: Pairs) -> Ids:
    """One source in twenty, up to 1,000, with all of its pairs, so that none is on both sides."""
    texts = (unicodedata.normalize("NFC", source) for source, _ in pairs)
    hashes = np.array([zlib.crc32(text.encode("utf-8", "surrogatepass")) for text in texts])
    distinct = np.unique(hashes)
    count = min(len(distinct) // 20, 1000) if len(distinct) >= FEWEST_TO_SPLIT else 0
    return hashes < distinct[count]


def _fit_cap(n: Ids, m: Ids) -> dict[str, Any]:
    """A cap on translations that every training target is within."""
    ratio = round(1.5 * float(m.sum() / n.sum()), 2)
    return {"cap_ratio": ratio, "cap_extra": max(0, math.ceil((m - ratio * n).max())) + 5}


class RawText:
    def __init__(self, text: str, valid: str) -> None:
        self.text, self.valid, self.fingerprint = text, valid, fingerprint([text, valid])

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"target_tokens": "chars"}

    def fit_codec(self, settings: Settings) -> Codec:
        c = settings.text
        return Codec(fit_tokenizer(c.target_tokens, [self.text], c.vocab_size, multiline=True))

    def encode(self, codec: Codec, settings: Settings, given: Mapping[str, Any]) -> Corpus:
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
        context = settings.text.context
        return Corpus(TextExamples(train, context), TextExamples(valid, context), notes)

"""The training data of a language model: read, tokenised, split, and measured."""

import hashlib
import unicodedata
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..backend import Ids
from ..errors import InputError
from ..special import UNKNOWN
from ..text.codec import Codec
from ..text.corpus import chunks
from ..text.fitting import fit_codec, grow_codec
from ..text.inputs import Text
from ..text.reading import Reading, Rows
from ..text.unknown import Unknown
from ..training.batching import Examples, TextExamples
from ..training.measure import ENOUGH_TO_RANK
from .scoring import item_examples
from .settings import Settings

_FEWEST_IN_FORMAT_1 = 100  # keys to split. It did not record how many it held out
_NONE_HELD_OUT = "too few to hold any out, so they validate too"


@dataclass(frozen=True)
class Corpus:
    codec: Codec
    train: Examples
    valid: Examples
    notes: list[str]  # for the user, before training starts
    fitted: dict[str, Any] = field(default_factory=dict)  # settings that follow from the data
    valid_pairs: list[tuple[str, str]] = field(default_factory=list)
    labels: tuple[str, ...] = ()  # the targets, if they are a closed set
    spelling: float = 0.0  # nats that the validation data's unknown text costs, in all
    train_pairs: list[tuple[str, str]] = field(default_factory=list)
    holds_out: bool = True  # false if the training data validates too


class Raw(ABC):
    """Data as it was read: pairs, the items of a list, or running text."""

    def __init__(self, training: Any, valid: Any, fingerprint: str) -> None:
        self.training, self.valid = training, valid
        self.reading: Reading = training.reading
        self.fingerprint = fingerprint

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that suit it, of those that must be known before there are tokens."""
        return {"target_tokens": "chars"}

    def codec(self, settings: Settings, start: Codec | None) -> Codec:
        """New tokenisers or, from another run's, ones that have grown to cover this data."""
        if start:
            return grow_codec(start, settings.text, self.training)
        return fit_codec(settings.text, self.training)

    @abstractmethod
    def encode(self, codec: Codec, settings: Settings, given: Mapping[str, Any]) -> Corpus: ...


def fingerprint(texts: Iterable[str | Text]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        for chunk in chunks(text) if isinstance(text, str) else text:
            digest.update(chunk.encode("utf-8", "surrogatepass"))
        digest.update(b"\xff")
    return digest.hexdigest()


class Split:
    """Which rows train and which validate. Any rows that are `given` for validation come last.

    Others are held out in the order of a hash of their keys, so that equal keys stay together.
    """

    def __init__(self, keys: Iterable[str], given: int, noun: str) -> None:
        composed = (unicodedata.normalize("NFC", key) for key in keys)
        hashes = np.array([zlib.crc32(key.encode("utf-8", "surrogatepass")) for key in composed])
        distinct, self.ranks = np.unique(hashes, return_inverse=True)
        self.distinct, self.given, self.noun = len(distinct), given, noun

    def twentieth(self, fewest: int) -> int:
        """One key in twenty and up to 1,000, if there are that many keys."""
        return min(self.distinct // 20, 1000) if self.distinct >= fewest and not self.given else 0

    def held(self, count: int | None) -> Ids:
        """(rows,) true for those that are given, or else those of the first `count` keys"""
        if count is None or self.given:
            count = self.twentieth(_FEWEST_IN_FORMAT_1)
        if count >= self.distinct:
            raise InputError(f"hold_out={count} leaves none of the {self.distinct:,} to train on")
        return np.concatenate([self.ranks < count, np.ones(self.given, bool)])

    def parts(self, count: int | None, lengths: Ids, most: int) -> tuple[Ids, Ids, str]:
        """The rows to train and to validate on, without those that are too long, and a note."""
        fits, held = lengths <= most, self.held(count)
        train, valid = np.flatnonzero(fits & ~held), np.flatnonzero(fits & held)
        if not len(train) or (self.given and not len(valid)):
            part = "validation" if len(train) else "training"
            raise InputError(f"every {part} {self.noun} is over {most:,} tokens: raise max_length")
        note = counted(len(self.ranks), self.noun, len(train), len(valid), bool(self.given))
        note += f", {(~fits).sum():,} left out for being over {most:,} tokens"
        return train, valid if len(valid) else train, note


def counted(read: int, noun: str, train: int, valid: int, given: bool) -> str:
    validation = f"{valid:,} {'given' if given else 'held out'} for validation"
    kept = f"{train:,} kept for training"
    return f"Read {read:,} {noun}s: {kept}, {validation if valid else _NONE_HELD_OUT}"


def unknown_notes(training: Unknown | None, validation: Unknown | None) -> list[str]:
    found = {"The training data": training, "The validation data": validation}
    return [unknown.message(where) for where, unknown in found.items() if unknown]


def has_unknown(codec: Codec, *ids: Ids) -> bool:
    """This is far quicker than finding out which text is unknown."""
    parts = (some[i : i + 2**24] for some in ids for i in range(0, len(some), 2**24))
    return any(codec.target.unknown in part for part in parts)


class RawLines(Raw):
    """The items of a list."""

    def __init__(self, items: Rows[str], valid: Sequence[str]) -> None:
        super().__init__(items, valid, fingerprint([*items, "", *valid]))

    def encode(self, codec: Codec, settings: Settings, given: Mapping[str, Any]) -> Corpus:
        """A list that is learnt by heart yields nothing new, so even a short one holds some out."""
        items, split = [*self.training, *self.valid], Split(self.training, len(self.valid), "item")
        count = settings.train.hold_out
        if count is None:
            count = split.twentieth(fewest=5 * ENOUGH_TO_RANK)
            count = count and max(count, ENOUGH_TO_RANK)
        examples = item_examples(codec, items)
        lengths = examples.longer_side - 1
        train, valid, note = split.parts(count, lengths, settings.text.max_length)
        notes, spelling = [f"First item: {items[0][:200]!r}", note], 0.0
        if has_unknown(codec, examples.target.ids):
            unknown = [codec.unknown_targets(items[i] for i in part) for part in (train, valid)]
            notes += unknown_notes(*unknown)
            spelling = float(unknown[1].nats.sum())
        parts, apart = (examples.take(train), examples.take(valid)), valid is not train
        return Corpus(codec, *parts, notes, {"hold_out": count}, spelling=spelling, holds_out=apart)


class RawText(Raw):
    """Running text, which is never held whole: only its ids are."""

    def __init__(self, text: Text, valid: Text | None) -> None:
        super().__init__(text, valid, fingerprint([text, valid or ""]))

    def encode(self, codec: Codec, settings: Settings, given: Mapping[str, Any]) -> Corpus:
        """Without validation text, the last tenth is held out, up to 200,000 tokens."""
        train = valid = ids = codec.target.encode_long(self.training)
        count = 0 if self.valid else settings.train.hold_out
        if count is None:
            count = min(-(-len(ids) // 10), 200_000) if len(ids) >= 1000 else 0
        if self.valid:
            valid = codec.target.encode_long(self.valid)
        elif count:
            train, valid = ids[:-count], ids[-count:]
        if min(len(train), len(valid)) < 2:
            raise InputError("a text needs at least two tokens, for training and for validation")
        apart = len(valid) if self.valid else count
        notes = [
            f"First text: {self.training.head[:80]!r}",
            counted(len(ids), "token", len(train), apart, bool(self.valid)),
        ]
        spelling = 0.0
        if has_unknown(codec, ids, valid):
            unknown = codec.unknown_targets(self.training)
            in_valid = codec.unknown_targets(self.valid) if self.valid else None
            notes += unknown_notes(unknown, in_valid)
            found = unknown if in_valid is None else in_valid
            spelling = found.nats.sum() * np.count_nonzero(valid == UNKNOWN) / max(found.count, 1)
        context = settings.text.context
        parts = TextExamples(train, context), TextExamples(valid, context)
        fitted = {"hold_out": count}
        return Corpus(codec, *parts, notes, fitted, spelling=spelling, holds_out=bool(apart))

"""The training data of a language model: read, tokenised, split, and measured."""

import hashlib
import unicodedata
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from ..backend import Ids
from ..errors import InputError
from ..special import UNKNOWN
from ..text.codec import Codec
from ..text.corpus import chunks
from ..text.data import Text
from ..text.fitting import fit_codec, grow_codec
from ..text.reading import Reading, Rows
from ..text.tokenizers import OWN_KINDS
from ..text.unknown import Unknown
from ..training.batching import Examples, TextExamples
from .settings import Settings

ENOUGH_TO_RANK = 30  # held-out sources or items. Fewer cannot tell two models apart
ENOUGH_TOKENS_TO_RANK = 300  # the same, for running text
_NONE_HELD_OUT = "too few to hold any out, so they validate too"


@dataclass(frozen=True)
class Corpus:
    train: Examples
    valid: Examples
    notes: list[str]  # for the user, before training starts
    fitted: dict[str, Any] = field(default_factory=dict)  # settings that follow from the data
    valid_pairs: list[tuple[str, str]] = field(default_factory=list)
    labels: tuple[str, ...] = ()  # the targets, if they are a closed set
    spelling: float = 0.0  # nats that the validation data's unknown text costs, in all


class Raw(Protocol):
    """Data as it was read: pairs, the items of a list, or running text."""

    reading: Reading
    fingerprint: str

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that suit it, of those that must be known before there are tokens."""

    def codec(self, settings: Settings, start: Codec | None) -> Codec:
        """New tokenisers or, from another run's, ones that have grown to cover this data."""

    def encode(self, codec: Codec, settings: Settings, given: Mapping[str, Any]) -> Corpus: ...


def fingerprint(texts: Iterable[str | Text]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        for chunk in chunks(text) if isinstance(text, str) else text:
            digest.update(chunk.encode("utf-8", "surrogatepass"))
        digest.update(b"\xff")
    return digest.hexdigest()


class Split:
    """Rows in the order of a hash of their keys, so that equal keys are held out together."""

    def __init__(self, keys: Iterable[str]) -> None:
        composed = (unicodedata.normalize("NFC", key) for key in keys)
        hashes = np.array([zlib.crc32(key.encode("utf-8", "surrogatepass")) for key in composed])
        distinct, self.ranks = np.unique(hashes, return_inverse=True)
        self.distinct = len(distinct)

    def held(self, count: int) -> Ids:
        """(rows,) true for those of the first `count` keys"""
        if count >= self.distinct:
            raise InputError(f"hold_out={count} leaves none of the {self.distinct:,} to train on")
        return self.ranks < count

    def twentieth(self, fewest: int) -> int:
        """One key in twenty and up to 1,000, if there are that many keys."""
        return min(self.distinct // 20, 1000) if self.distinct >= fewest else 0


def within(most: int, lengths: Ids, held: Ids, given: bool, noun: str) -> tuple[Ids, Ids, str]:
    """The rows to train and to validate on, and the count of those that are too long."""
    fits = lengths <= most
    train, valid = np.flatnonzero(fits & ~held), np.flatnonzero(fits & held)
    if not len(train) or (given and not len(valid)):
        part = "validation" if len(train) else "training"
        raise InputError(f"every {part} {noun} is over {most:,} tokens: raise max_length")
    return train, valid, f"{(~fits).sum():,} left out for being over {most:,} tokens"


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
    return codec.target.kind in OWN_KINDS and any(UNKNOWN in part for part in parts)


class RawLines:
    """The items of a list."""

    def __init__(self, items: Rows[str], valid: Sequence[str]) -> None:
        self.items = items
        self.valid = valid
        self.reading = items.reading
        self.fingerprint = fingerprint([*items, "", *valid])

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"target_tokens": "chars"}

    def codec(self, settings: Settings, start: Codec | None) -> Codec:
        if start:
            return grow_codec(start, settings.text, self.items)
        return fit_codec(settings.text, self.items)

    def encode(self, codec: Codec, settings: Settings, given: Mapping[str, Any]) -> Corpus:
        """A list that is learnt by heart yields nothing new, so even a short one holds some out."""
        items, read = [*self.items, *self.valid], len(self.items)
        split = Split(self.items)
        count = 0 if self.valid else settings.train.hold_out
        if count is None:
            count = split.twentieth(fewest=5 * ENOUGH_TO_RANK)
            count = count and max(count, ENOUGH_TO_RANK)
        held = np.concatenate([split.held(count), np.ones(len(self.valid), bool)])
        examples, is_given = codec.lines(items), bool(self.valid)
        lengths = examples.lines.packing.lengths - 1
        train, valid, left_out = within(settings.text.max_length, lengths, held, is_given, "item")
        notes = [
            f"First item: {items[0][:200]!r}",
            f"{counted(read, 'item', len(train), len(valid), is_given)}, {left_out}",
        ]
        valid, spelling = valid if len(valid) else train, 0.0
        if has_unknown(codec, examples.lines.ids):
            unknown = [codec.unknown_targets(items[i] for i in part) for part in (train, valid)]
            notes += unknown_notes(*unknown)
            spelling = float(unknown[1].nats.sum())
        fitted = {"hold_out": count}
        return Corpus(examples.take(train), examples.take(valid), notes, fitted, spelling=spelling)


class RawText:
    """Running text, which is never held whole: only its ids are."""

    def __init__(self, text: Text, valid: Text | None) -> None:
        self.text = text
        self.valid = valid
        self.reading = text.reading
        self.fingerprint = fingerprint([text, valid or ""])

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"target_tokens": "chars"}

    def codec(self, settings: Settings, start: Codec | None) -> Codec:
        if start:
            return grow_codec(start, settings.text, self.text)
        return fit_codec(settings.text, self.text)

    def encode(self, codec: Codec, settings: Settings, given: Mapping[str, Any]) -> Corpus:
        """Without validation text, the last tenth is held out, up to 200,000 tokens."""
        train = valid = ids = codec.target.encode_long(self.text)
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
            f"First text: {self.text.head[:80]!r}",
            counted(len(ids), "token", len(train), apart, bool(self.valid)),
        ]
        spelling = 0.0
        if has_unknown(codec, ids, valid):
            unknown = codec.unknown_targets(self.text)
            in_valid = codec.unknown_targets(self.valid) if self.valid else None
            notes += unknown_notes(unknown, in_valid)
            found = unknown if in_valid is None else in_valid
            spelling = found.nats.sum() * np.count_nonzero(valid == UNKNOWN) / max(found.count, 1)
        train_examples = TextExamples(train, settings.text.context)
        valid_examples = TextExamples(valid, settings.text.context)
        return Corpus(train_examples, valid_examples, notes, {"hold_out": count}, spelling=spelling)

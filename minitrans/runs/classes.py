"""Training data for an encoder: labels or tags."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ..limits import MAX_NGRAMS
from ..ops.contract import require
from ..text import conll
from ..text.classes import ClassCodec, Listed, Ngrams
from ..text.codec import Codec
from .classifying import ClassExamples
from .corpus import Corpus, unknown_notes
from .labels import MOST_LABELS, Pairs, find_labels
from .pairs import RawPairs
from .settings import Settings

_SAMPLE = 5000  # pairs that show whether targets are tags


def find_class_task(raw: RawPairs, closed: bool | None) -> tuple[str, str] | None:
    """The task, if the targets are tags or labels, and the reason."""
    if raw.reading.names == conll.COLUMNS:
        return "tags", "the data has words and tags"
    if not closed and _are_tags(raw.training[:: -(-len(raw.training) // _SAMPLE)]):
        return "tags", "each word has one target, which that word helps to predict"
    if find_labels(raw.training, closed):
        return "labels", "they repeat and are not made from their sources"
    return None


def _are_tags(pairs: Pairs) -> bool:
    """One target for each word, from a small set, which looking the word up often gets right.

    Sorting or reversing words also keeps their number, but there a word says little of its target.
    """
    split = [(source.casefold().split(), target.split()) for source, target in pairs]
    rows = [list(zip(a, b, strict=True)) for a, b in split if len(a) == len(b)]
    counts = Counter(tag for row in rows for _, tag in row)
    aligned = len(rows) >= 0.95 * len(pairs) and counts.total() >= 2 * len(rows)
    if not (aligned and 2 <= len(counts) <= min(MOST_LABELS, counts.total() / 10)):
        return False
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for word, tag in (pair for row in rows[::2] for pair in row):
        seen[word][tag] += 1
    tried = [(word, tag) for row in rows[1::2] for word, tag in row if word in seen]
    by_word = sum(seen[word].most_common(1)[0][0] != tag for word, tag in tried)
    commonest = counts.most_common(1)[0][0]
    copied = sum(word == tag.casefold() for word, tag in tried) > len(tried) / 2
    return not copied and by_word < 0.7 * sum(tag != commonest for _, tag in tried)


def _listed(rows: list[list[str]]) -> Listed:
    """Some data begins a span with I-, so a tag needs its B- only if the data keeps to that."""
    names = sorted({name for row in rows for name in row})
    steps = {step for row in rows for step in pairwise(["", *row])}
    free = {tag for before, tag in steps if before not in (tag, f"B{tag[1:]}")}
    return Listed(names, [tag for tag in names if tag.startswith("I-") and tag not in free])


class RawClasses(RawPairs):
    fewest_to_split = 1000  # a twentieth of fewer would say little, and would be missed

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        kinds = {"source_tokens": "ngrams", "target_tokens": "classes"}
        return kinds | {"arch": "encoder", "vocab_size": 200_000}

    def codec(self, settings: Settings, start: Codec | None) -> Codec:
        """Another run's classes stay if they cover these, and its n-grams gain the new ones."""
        codec = ClassCodec(Listed([]), start.source if start else Ngrams([]))
        codec = replace(codec, per_word=settings.text.task == "tags")
        rows = [codec.classes(target) for _, target in self.training]
        names = {name for row in rows for name in row}
        require(
            len(names) > 1, f"every target is {min(names)!r}, so there is nothing to tell apart"
        )
        old = start.target if isinstance(start, ClassCodec) else Listed([])
        codec = replace(codec, target=old if names <= set(old.tokens) else _listed(rows))
        if isinstance(codec.source, Ngrams):
            held = self.split.held(settings.train.hold_out)
            texts = (
                source for (source, _), out in zip(self.training, held, strict=False) if not out
            )
            source = codec.source.extended_by(texts, codec.per_word, settings.text.vocab_size)
            return replace(codec, source=source)
        return codec

    def encode(self, codec: Codec, settings: Settings, given: Mapping[str, Any]) -> Corpus:
        assert isinstance(codec, ClassCodec)
        pairs = self.training + self.valid
        examples = ClassExamples.of(codec, pairs)
        lengths = examples.source.packing.lengths
        most = MAX_NGRAMS
        if limit := settings.model.position_limit:  # max_length does not count the end symbol
            most = min(limit, settings.text.max_length + 1)
        train, valid, note = self.split.parts(settings.train.hold_out, lengths, most)
        unknown = codec.unknown_targets(pairs[i][1] for i in valid)
        notes = [*self.first_notes(note), *unknown_notes(None, unknown)]
        parts = examples.take(train), examples.take(valid)
        return Corpus(
            codec,
            *parts,
            notes,
            valid_pairs=[pairs[i] for i in valid],
            labels=tuple(codec.target.tokens),
            train_pairs=[pairs[i] for i in train],
            holds_out=valid is not train,
        )

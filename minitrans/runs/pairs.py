"""Training pairs: read, tokenised, split, and measured."""

import math
import zlib
from collections.abc import Mapping, Sequence
from itertools import chain, compress
from typing import Any

from ..backend import Ids, to_host
from ..limits import MAX_NGRAMS
from ..ops.contract import require
from ..packing import Sequences
from ..text.classes import ClassCodec, fit_class_codec
from ..text.codec import Codec
from ..text.config import CLASS_TASKS
from ..text.conversations import turns
from ..text.corpus import alphabet
from ..text.fitting import fit_codec, grow_codec, suggest_copy_kind, suggest_kind
from ..text.metrics import composed
from ..text.reading import Rows
from ..training.batching import SequenceExamples
from .corpus import Corpus, Raw, Split, fingerprint, has_unknown, unknown_notes
from .labels import Pairs, find_labels
from .notices import unknown_in_pairs
from .prompts import for_answers
from .scoring import pair_examples
from .settings import Settings
from .trained import Trained

_SHORTEST_ANSWER_CAP = 64  # tokens
_OF_AN_ENCODER: dict[str, Any] = {"source_tokens": "ngrams", "target_tokens": "classes"}
_OF_AN_ENCODER |= {"arch": "encoder", "vocab_size": 200_000}


class RawPairs(Raw):
    """With a teacher, training targets become its translations. Validation keeps the true ones."""

    def __init__(
        self, pairs: Rows[tuple[str, str]], valid: Pairs, teacher: Trained | None = None
    ) -> None:
        rows = (f"{source}\0{target}" for source, target in (*pairs, ("", ""), *valid))
        taught = [str(zlib.crc32(to_host(teacher.model.weights.flat)))] if teacher else []
        super().__init__(pairs, valid, fingerprint(chain(rows, taught)))
        keys = [source for source, _ in pairs]
        if self.reading.revision > 1:  # each turn is a pair, held out with its conversation
            keys = [pair[0] for pair in pairs for _ in turns([pair])]
            self.training, self.valid = turns(pairs), turns(valid)
        self.split = Split(keys, len(self.valid), "pair")
        self.teacher = teacher
        self._taught: Pairs | None = None
        self._examples: dict[Codec, SequenceExamples] = {}  # approaches may share a codec

    def suggested(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Kinds of token and, for BPE, a size at which most pieces are still seen often."""
        if given.get("task") in CLASS_TASKS:
            return _OF_AN_ENCODER
        sources, targets = _sides(self.training)
        kinds = {
            "source_tokens": given.get("source_tokens") or suggest_kind(sources),
            "target_tokens": given.get("target_tokens") or suggest_kind(targets),
        }
        if given.get("copy"):
            named = given.get("source_tokens") or given.get("target_tokens")
            kinds = dict.fromkeys(kinds, named or suggest_copy_kind(sources))
        if "bpe" not in kinds.values() or "words" in kinds.values():
            return kinds
        size = min(16_000, 100 * round(math.sqrt(sum(map(len, sources + targets))) / 40))
        return kinds | {"vocab_size": max(size, len(alphabet(sources + targets)) + 300)}

    def codec(self, settings: Settings, start: Codec | None) -> Codec:
        text, (sources, targets) = settings.text, _sides(self._learnt(settings))
        if text.task in CLASS_TASKS:  # held-out texts must meet new n-grams, as later ones will
            kept = compress(sources, ~self.split.held(settings.train.hold_out))
            return fit_class_codec(kept, targets, text.task == "tags", text.vocab_size, start)
        if start is None:
            return fit_codec(text, targets, sources, settings.model.copy)
        if start.source is None:
            return for_answers(grow_codec(start, text, sources + targets), sources)
        return grow_codec(start, text, targets, sources)

    def _learnt(self, settings: Settings) -> Pairs:
        if self.teacher and self._taught is None:
            rows = list(zip(self.training, self.split.held(settings.train.hold_out), strict=False))
            sources = list(dict.fromkeys(source for (source, _), held in rows if not held))
            (results,) = self.teacher.stream([sources])
            found = zip(sources, results, strict=True)
            taught = {source: best[0].text for source, best in found if isinstance(best, list)}
            self._taught = [(s, t if held else taught.get(s) or t) for (s, t), held in rows]
        return self._taught or self.training

    def encode(self, codec: Codec, settings: Settings, given: Mapping[str, Any]) -> Corpus:
        learnt, classifies = self._learnt(settings), isinstance(codec, ClassCodec)
        pairs = learnt + self.valid
        if codec not in self._examples:
            self._examples[codec] = pair_examples(codec, pairs)
        examples, fitted = self._examples[codec], dict[str, Any]()
        lengths, most = examples.longer_side - 1, settings.text.max_length
        if classifies:  # its pieces have no end symbol, and max_length does not limit n-grams
            limit = settings.model.position_limit
            lengths, most = lengths + 1, min(limit, most + 1) if limit else MAX_NGRAMS
        train, valid, note = self.split.parts(settings.train.hold_out, lengths, most)
        if examples.source is None:
            longest = int((examples.target.packing.lengths - examples.prompt_lengths)[train].max())
            fitted = {"cap_ratio": 0.0, "cap_extra": max(2 * longest, _SHORTEST_ANSWER_CAP)}
        elif not classifies:
            fitted, roomy = _fit_lengths(examples.take(train).sides, settings, given)
            if not roomy.all():
                valid = train[roomy] if valid is train else valid
                train = train[roomy]
                note += f"; {(~roomy).sum():,} of those kept are then left out for the canvas"
                require(len(train), "no target fits its canvas: raise canvas_ratio or canvas_extra")
        source, target = self.training[0]
        notes = [f"First pair: {source[:200]!r} -> {target[:200]!r}", note]
        if self.valid and (shared := _shared_sources(self.training, self.valid)):
            notes.append(
                f"{shared:,} validation pairs have a source that training also has, "
                "which can mislead the choice of the best weights"
            )
        train_pairs, valid_pairs = [pairs[i] for i in train], [pairs[i] for i in valid]
        spelling = 0.0
        if has_unknown(codec, *(side.ids for side in examples.sides)):
            in_training = unknown_in_pairs(codec, train_pairs)
            in_valid = unknown_in_pairs(codec, valid_pairs)
            notes += unknown_notes(in_training[0] + in_training[1], in_valid[0] + in_valid[1])
            spelling = float(in_valid[1].nats.sum())
        closed = settings.text.labels
        labels = tuple(codec.target.tokens) if classifies else find_labels(learnt, closed)
        if labels and not (closed or classifies):
            notes.append(
                f"Took the {len(labels):,} targets as labels, as they repeat and are not made from "
                "their sources. Every output will be one of them, unless you set labels=false"
            )
        parts = examples.take(train), examples.take(valid)
        apart = valid is not train
        return Corpus(
            codec, *parts, notes, fitted, valid_pairs, labels, spelling, train_pairs, apart
        )


def _shared_sources(training: Pairs, valid: Pairs) -> int:
    trained = {composed(source) for source, _ in training}
    return sum(composed(source) in trained for source, _ in valid)


def _sides(pairs: Sequence[tuple[str, str]]) -> tuple[list[str], list[str]]:
    return [source for source, _ in pairs], [target for _, target in pairs]


def _fit_lengths(
    sides: list[Sequences], settings: Settings, given: Mapping[str, Any]
) -> tuple[dict[str, Any], Ids]:
    """The settings that follow from the pairs' lengths, and which pairs the model can write.

    Every training target is within the cap on translations.
    """
    n, m = (side.packing.lengths for side in sides)
    ratio = round(1.5 * float(m.sum() / n.sum()), 2)
    cap = {"cap_ratio": ratio, "cap_extra": max(0, math.ceil((m - ratio * n).max())) + 5}
    kind = settings.model.architecture
    fitted = kind.fit(settings.model, *sides)
    shape = {name: value for name, value in fitted.items() if name not in given}
    return cap | fitted, kind.holds(settings.model.changed(**shape), *sides)

"""One sentence as a model reads it, with a name for every token."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from ...backend import Ids
from ...errors import InputError
from ...methods.ensemble import members
from ...models import Model
from ...packing import Batch, Sequences
from ...runs.trained import Trained
from ...runs.translating import too_long
from ...text.classes import ClassCodec
from ...text.tokenizers import Tokenizer

Namer = Callable[[Ids], list[str]]
NO_TOKEN = "·"


@dataclass(frozen=True)
class Example:
    model: Model
    batch: Batch  # of one sequence
    title: str
    source: str
    output: str
    source_names: Namer
    target_names: Namer
    pooled: Sequence[str] = ()  # what each of an encoder's outputs is of

    @cached_property
    def member(self) -> Model:
        """The model to look inside: of an ensemble, its first member."""
        return members(self.model)[0].copy() if self.note else self.model

    @property
    def note(self) -> str:
        count = getattr(self.model.config, "ensemble", 1)
        return f"the first of {count} members" if count > 1 else ""

    @property
    def sources(self) -> list[str]:
        """What the encoder reads, with ByteNet's padding. A language model reads its inputs."""
        if self.batch.source is None:
            return self.inputs
        names = self.source_names(self.batch.source.ids)
        return names + [NO_TOKEN] * (len(self.model.unfold(self.batch.source).ids) - len(names))

    @property
    def inputs(self) -> list[str]:
        return list(self.pooled) or self.target_names(self.batch.inputs.ids)


def from_run(trained: Trained, source: str, target: str | None, limit: int) -> Example:
    """The model's own output for `source`, or else `target`. Each has `limit` tokens at most."""
    codec = trained.codec
    if not source.strip():
        raise InputError("the sentence is empty")
    if isinstance(codec, ClassCodec):
        return _classified(trained, codec, source, target, limit)
    refuse_long("the sentence", len((codec.source or codec.target).encode(source)), limit)
    if codec.source is None and trained.translates:
        target = trained.translate(source) if target is None else target
        batch = trained.batch([(source, target)])
    elif codec.source is None:
        target = trained.generate(source, 12, temperature=0) if target is None else target
        batch = trained.batch([source + target])
    elif target is None:
        best = trained.hypotheses([source])[0][0]
        target = best.text
        written = Sequences.of([best.ids]).ended(codec.target.end)
        batch = Batch.of_pairs(codec.sources([source]), written, codec.target.start)
    else:
        batch = trained.batch([(source, target)])
    refuse_long("the output", len(batch.targets) - 1, limit)
    copied = codec.unknown_words(source) if codec.copy else []
    source_names = partial(_names, codec.source or codec.target, copied)
    target_names = partial(_names, codec.target, copied)
    title = trained.folder.path.resolve().name
    return Example(trained.model, batch, title, source, target, source_names, target_names)


def _classified(
    trained: Trained, codec: ClassCodec, source: str, target: str | None, limit: int
) -> Example:
    """A word has up to a score of n-grams, so there the limit is lower, and in words."""
    words, ngrams = codec.words(source), trained.model.config.body == "ngrams"
    count = len(words) if ngrams else codec.pieces([source])[0].packing.tokens
    refuse_long("the sentence", count, limit // 2 if ngrams else limit)
    target = trained.translate(source) if target is None else target
    if unknown := codec.unknown_targets([target]):
        raise InputError(f"{next(iter(unknown.units))!r} is not one of this run's classes")
    names = partial(_names, codec.source, []), partial(_names, codec.target, [])
    title, batch = trained.folder.path.resolve().name, trained.batch([(source, target)])
    pooled = words if codec.per_word else ["text"]
    return Example(trained.model, batch, title, source, target, *names, pooled)


def refuse_long(what: str, tokens: int, limit: int) -> None:
    if tokens > limit:
        raise too_long(f"{what} to show", tokens, limit)


def _names(tokenizer: Tokenizer, copied: Sequence[str], ids: Ids) -> list[str]:
    def name(i: int) -> str:
        if i < tokenizer.size:
            return tokenizer.pieces([i])[0]
        return tokenizer.decode_with([i], copied) if i < tokenizer.size + len(copied) else NO_TOKEN

    return [name(i) for i in ids.tolist()]

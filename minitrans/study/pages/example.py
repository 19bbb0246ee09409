"""One sentence as a model reads it, with a name for every token."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ... import ops
from ...backend import Array, Ids, to_host
from ...decoding.stepper import stepper_for
from ...errors import InputError
from ...methods.ensemble import members
from ...models import Model
from ...ops.ctc import BLANK
from ...packing import Batch, Sequences
from ...runs.generating import Continuation
from ...runs.notices import report
from ...runs.pieces import opening
from ...runs.trained import Trained
from ...runs.translating import too_long
from ...text.classes import ClassCodec
from ...text.tokenizers import Tokenizer
from ...workers import Workers

Namer = Callable[[Ids], list[str]]
NO_TOKEN = "·"
_CONTINUED = 12  # tokens that a language model writes after the prompt


@dataclass(frozen=True)
class Example:
    model: Model
    batch: Batch  # of one sequence
    title: str
    source: str
    output: str  # the model's own
    source_names: Namer
    target_names: Namer
    given: str | None = None  # the user's target, which the batch then holds in place of `output`
    warning: str = ""
    pooled: Sequence[str] = ()  # what each of an encoder's outputs is of
    # A language model's: the ids after the prompt, and their (ids, vocabulary) probabilities.
    continuation: tuple[Ids, Array] | None = None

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

    @property
    def in_slots(self) -> bool:
        """Whether the model fills a row of slots all at once, and may leave some blank."""
        return not (self.model.stepwise or self.pooled)

    def output_names(self, ids: Ids) -> list[str]:
        names = zip(ids, self.target_names(ids), strict=True)
        return [NO_TOKEN if self.in_slots and i == BLANK else name for i, name in names]


def from_run(trained: Trained, source: str, target: str | None, limit: int) -> Example:
    """The model's own output for `source`, or else `target`. Each has `limit` tokens at most."""
    codec = trained.codec
    if not source.strip():
        raise InputError("the sentence is empty")
    if isinstance(codec, ClassCodec):
        return _classified(trained, codec, source, target, limit)
    refuse_long("the sentence", len((codec.source or codec.target).encode(source)), limit)
    if not trained.translates:
        return _continued(trained, source, target, limit)
    best = trained.hypotheses([source])[0][0]
    if target is None and codec.source is not None:
        written = Sequences.of([best.ids]).ended(codec.target.end)
        batch = Batch.of_pairs(codec.sources([source]), written, codec.target.start)
    else:
        batch = trained.batch([(source, best.text if target is None else target)])
    refuse_long("the output", len(batch.targets) - 1, limit)
    return _example(trained, batch, source, best.text, target)


def _example(trained: Trained, batch: Batch, source: str, own: str, given: str | None) -> Example:
    codec, title = trained.codec, trained.folder.path.resolve().name
    copied = codec.unknown_words(source) if codec.copy else []
    source_names = partial(_names, codec.source or codec.target, copied)
    target_names = partial(_names, codec.target, copied)
    unknown = (
        report(codec.unknown_targets([given or ""], [source]), "the target") if given else None
    )
    warning = f"{unknown.message('The target')}." if unknown else ""
    return Example(
        trained.model, batch, title, source, own, source_names, target_names, given, warning
    )


def _continued(trained: Trained, prompt: str, target: str | None, limit: int) -> Example:
    """The probabilities are those of generation, which reads a window of the latest tokens."""
    generator, codec = trained.generator(), trained.codec
    report(codec.unknown_sources([prompt]), "the prompt")
    own = Continuation(generator, codec.cased(prompt), _CONTINUED, temperature=0)
    (best,) = own.samples(1, Workers(1))
    written, ends = best.ids, len(best.ids) < _CONTINUED
    if target is not None:
        apart = codec.in_words and target[:1].isalnum() and not prompt[-1].isspace()
        whole = codec.cased(prompt) + (" " if apart else "") + target
        written = opening(codec.target, whole, generator.lines)[0][len(own.start) :].tolist()
        ends = generator.lines
    ids = np.array([*written, generator.rules(own.search, 1, 1).end] if ends else written, int)
    if not len(ids):
        raise InputError("the target is empty")
    refuse_long("the output", len(own.start) + len(ids) - 2, limit)

    stepper = stepper_for(trained.model, None, generator.context)
    feeds = [own.start, *ids[:-1, None]]
    chances = [to_host(ops.softmax(stepper.feed(tokens[None])))[0] for tokens in feeds]
    window = np.concatenate([own.start, ids])[-stepper.position - 1 :]
    example = _example(trained, Batch.of_text(Sequences.of([window])), prompt, best.text, target)
    return replace(example, continuation=(ids, np.stack(chances)))


def _classified(
    trained: Trained, codec: ClassCodec, source: str, target: str | None, limit: int
) -> Example:
    """A word has up to about 20 n-grams, so their limit is lower, and counts words."""
    words, ngrams = codec.words(source), trained.model.config.body == "ngrams"
    count = len(words) if ngrams else codec.pieces([source])[0].packing.tokens
    refuse_long("the sentence", count, limit // 2 if ngrams else limit)
    own = trained.translate(source)
    shown = own if target is None else target
    if unknown := codec.unknown_targets([shown]):
        raise InputError(f"{next(iter(unknown.units))!r} is not one of this run's classes")
    example = _example(trained, trained.batch([(source, shown)]), source, own, target)
    return replace(example, pooled=words if codec.per_word else ["text"])


def refuse_long(what: str, tokens: int, limit: int) -> None:
    if tokens > limit:
        raise too_long(f"{what} to show", tokens, limit)


def _names(tokenizer: Tokenizer, copied: Sequence[str], ids: Ids) -> list[str]:
    def name(i: int) -> str:
        if i < tokenizer.size:
            return tokenizer.pieces([i])[0]
        return tokenizer.decode_with([i], copied) if i < tokenizer.size + len(copied) else NO_TOKEN

    return [name(i) for i in ids.tolist()]

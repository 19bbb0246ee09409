"""Pairs for a language model: it reads the source as a prompt, and learns the answer alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..backend import Array, Ids
from ..decoding.decode import decode
from ..decoding.stepper import stepper_for
from ..decoding.tree import along_tree
from ..ops.contract import require
from ..packing import Sequences
from ..text.codec import Codec
from ..text.conversations import messages_of
from ..text.imported import ImportedTokenizer
from ..training.batching import SequenceExamples
from .generating import Generator, checked_cap
from .pieces import Pieces
from .translating import Inputs, Prefixes, Translation, Translator, line_limit


def for_answers(codec: Codec, sources: Sequence[str] = ()) -> Codec:
    """A language model's codec for pairs. A system prompt that all sources share is its default."""
    if not isinstance(codec.target, ImportedTokenizer) or codec.target.template is None:
        return codec
    firsts = (messages_of(source)[0] for source in sources)
    systems = {first["content"] if first["role"] == "system" else None for first in firsts}
    return Codec(codec.target.for_answers(systems.pop() if len(systems) == 1 else None))


def prompt_for(codec: Codec, source: str) -> Ids:
    """By the chat template, if there is one. Otherwise a separator follows the messages."""
    tokenizer = codec.target
    text = "\n".join(message["content"] for message in messages_of(source))
    if not isinstance(tokenizer, ImportedTokenizer):  # no text can be taken for a start symbol
        return np.array([tokenizer.start, *tokenizer.encode(codec.cased(text)), tokenizer.start])
    chat = tokenizer.chat(source)
    return tokenizer.encode(f"{text}\n") if chat is None else chat


def prompt_examples(codec: Codec, pairs: Sequence[tuple[str, str]]) -> SequenceExamples:
    tokenizer, texts, prompt_lengths = codec.target, [], []
    for source, target in pairs:
        prompt = prompt_for(codec, source).tolist()
        if isinstance(tokenizer, ImportedTokenizer):
            answer = tokenizer.answer_ids(source, prompt, target.strip())
        else:
            answer = [*tokenizer.encode(target.strip()), tokenizer.end]
        texts.append(np.array(prompt + answer))
        prompt_lengths.append(len(prompt))
    return SequenceExamples(None, Sequences.of(texts), prompt_lengths=np.array(prompt_lengths, int))


@dataclass(frozen=True)
class Answerer(Translator):
    """A language model's `Translator`: each source is a prompt, and its output the answer."""

    @property
    def limit(self) -> int:
        return line_limit(self.model)

    @cached_property
    def _generator(self) -> Generator:
        return Generator(self.model, self.codec.target)

    @cached_property
    def _cap(self) -> int:
        asked = self.search.max_length
        return checked_cap(self.text.cap_extra if asked is None else asked, self.search)

    def _encoded(self, lines: Sequence[str], prefixes: Prefixes) -> tuple[Inputs, Ids]:
        require(prefixes is None, "a language model takes no prefix: use generate, with a prompt")
        prompts: list[Ids] = [prompt_for(self.codec, x) if x.strip() else [] for x in lines]
        lengths = np.array([len(prompt) for prompt in prompts], np.int64)
        return lambda chosen: [prompts[i] for i in chosen.tolist()], lengths

    def _batches(self, wanted: Ids, lengths: Ids, threads: int) -> list[Ids]:
        if self.labels:  # a prompt at a time, as every label has its own copy of it
            return [wanted]
        batches, most = [], min(-(-len(wanted) // threads), self.batch_size)
        for length in sorted(set(lengths.tolist())):  # the sequences of a batch advance together
            alike = wanted[lengths == length]
            batches += self._generator.batches(alike, length + self._cap, self.search, most)
        return batches

    def _written(
        self, prompts: list[Ids], lines: list[str], prefixes: Prefixes, keys: list[int]
    ) -> Iterable[list[Translation]]:
        rules = self._generator.rules(self.search, self._cap, len(prompts))
        start = np.array(prompts, np.int64)
        window = self._generator.context
        for best in decode(self.model, None, start, rules, keys, window, self.hooks):
            yield [Translation(self._text(h.ids), h.score, h.ids, h.capped) for h in best]

    def _text(self, ids: list[int]) -> str:
        text = Pieces(self.codec.target, []).finish(ids).strip()
        return text if self.multiline else " ".join(filter(None, text.splitlines()))

    def _label_scores(self, prompts: list[Ids], lines: list[str]) -> Iterable[tuple[Array, Any]]:
        for prompt, line in zip(prompts, lines, strict=True):
            texts = prompt_examples(self.codec, [(line, label) for label in self.labels]).target
            answers = [tuple(ids[len(prompt) :]) for ids in texts.tolist()]
            stepper = stepper_for(self.model, None, hooks=self.hooks)
            (log_p,) = along_tree(stepper, np.array([prompt], np.int64), answers, self.label_beam)
            yield log_p - np.logaddexp.reduce(log_p), [list(ids[:-1]) for ids in answers]

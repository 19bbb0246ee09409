"""Pairs for a language model: it reads the source as a prompt, and learns the answer alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..backend import Ids
from ..packing import Batch, Packing, Sequences
from ..text.codec import Codec
from ..text.imported import ImportedTokenizer
from ..training.batching import Examples


@dataclass(frozen=True)
class PromptExamples(Examples):
    """Texts whose first `prompt_lengths` tokens are read, and whose others are predicted."""

    texts: Sequences
    prompt_lengths: Ids  # (texts,) at least 1

    @property
    def tokens(self) -> int:
        """Prompts count too, as they cost as much."""
        return self.texts.packing.tokens - len(self.texts)

    def take(self, chosen: Ids) -> "PromptExamples":
        return PromptExamples(self.texts.take(chosen), self.prompt_lengths[chosen])

    def order(self, rng: np.random.Generator | None) -> tuple[Ids, Ids]:
        chosen = rng.permutation(len(self.texts)) if rng else np.arange(len(self.texts))
        return chosen, self.texts.packing.lengths[chosen] - 1

    def batch(self, chosen: Ids) -> Batch:
        batch = Batch.of_text(self.texts.take(chosen))
        packing = batch.inputs.packing
        in_answer = packing.places + 1 >= self.prompt_lengths[chosen][packing.owners]
        return replace(batch, weights=in_answer.astype(float))


def prompt_for(codec: Codec, source: str) -> Ids:
    """By the chat template, if there is one. Otherwise a separator follows the source."""
    tokenizer, source = codec.target, source.strip()
    if not isinstance(tokenizer, ImportedTokenizer):  # no text can be taken for a start symbol
        return np.array([tokenizer.start, *tokenizer.encode(codec.cased(source)), tokenizer.start])
    chat = tokenizer.chat(source)
    return tokenizer.encode(f"{source}\n") if chat is None else chat


def prompt_examples(codec: Codec, pairs: Sequence[tuple[str, str]]) -> PromptExamples:
    prompts = [prompt_for(codec, source) for source, _ in pairs]
    ids, offsets = codec.target.encode_all(target.strip() for _, target in pairs)
    answers = Sequences(ids, Packing(np.diff(offsets))).ended(codec.target.end)
    texts = map(np.concatenate, zip(prompts, answers.packing.split(answers.ids), strict=True))
    return PromptExamples(Sequences.of(texts), np.array([len(p) for p in prompts], np.int64))

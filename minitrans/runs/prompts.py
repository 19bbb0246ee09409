"""Pairs for a language model: it reads the source as a prompt, and learns the answer alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..backend import Ids
from ..packing import Batch, Sequences
from ..text.codec import Codec
from ..text.conversations import messages_of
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


def prompt_examples(codec: Codec, pairs: Sequence[tuple[str, str]]) -> PromptExamples:
    tokenizer, texts, prompt_lengths = codec.target, [], []
    for source, target in pairs:
        prompt = prompt_for(codec, source).tolist()
        if isinstance(tokenizer, ImportedTokenizer):
            answer = tokenizer.answer_ids(source, prompt, target.strip())
        else:
            answer = [*tokenizer.encode(target.strip()), tokenizer.end]
        texts.append(np.array(prompt + answer))
        prompt_lengths.append(len(prompt))
    return PromptExamples(Sequences.of(texts), np.array(prompt_lengths, np.int64))

"""What turns sources into outputs: a translation model, or a language model tuned on pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..decoding import Search
from ..decoding.choose import stepper_for
from ..decoding.tree import along_tree
from ..errors import InputError
from ..models import NAT, Model
from ..ops.contract import require
from ..text.codec import Codec
from ..text.config import TextConfig
from ..workers import Workers
from .generating import Generator
from .prompts import prompt_examples, prompt_for
from .translating import Translation, Translator, accepted, line_limit, too_long

DEFAULT_BEAM = 4


@dataclass(frozen=True)
class Answerer:
    """A `Translator` for a language model: each source is a prompt, and its output the answer."""

    model: Model
    codec: Codec
    text: TextConfig
    search: Search
    labels: Sequence[str] = ()
    multiline: bool = True  # whether an answer keeps its line breaks
    label_beam: int | None = None  # to find the best label sooner, without its true probability

    def __call__(
        self,
        lines: Sequence[str],
        workers: Workers,
        prefixes: Sequence[str] | None = None,
        first_line: int = 1,
    ) -> list[list[Translation] | InputError]:
        require(prefixes is None, "a language model takes no prefix: use generate, with a prompt")
        limit, nothing = line_limit(self.model), np.zeros(0, np.int64)
        prompts = [prompt_for(self.codec, line) if line.strip() else nothing for line in lines]
        fitting = [prompt if len(prompt) <= limit else nothing for prompt in prompts]
        if self.labels:
            found = [
                self._ranked(line) if len(prompt) else [Translation("", 0.0, [])]
                for line, prompt in zip(lines, fitting, strict=True)
            ]
        else:
            generator, cap = Generator(self.model, self.codec.target), self.text.cap_extra
            answers = generator.complete(fitting, cap, workers, self.search, first_line=first_line)
            found = [best if self.multiline else list(map(_on_one_line, best)) for best in answers]
        return [
            best if len(prompt) <= limit else too_long(f"line {number}", len(prompt), limit)
            for number, (prompt, best) in enumerate(zip(prompts, found, strict=True), first_line)
        ]

    def _ranked(self, line: str) -> list[Translation]:
        """The likeliest labels, each with its log-probability among the labels."""
        require(not self.search.temperature, "this run ranks its labels, and does not sample them")
        examples = prompt_examples(self.codec, [(line, label) for label in self.labels])
        texts, length = examples.texts.tolist(), examples.prompt_lengths[0]
        prompt, answers = np.array([texts[0][:length]]), [tuple(ids[length:]) for ids in texts]
        (log_p,) = along_tree(stepper_for(self.model, None), prompt, answers, self.label_beam)
        log_p -= np.logaddexp.reduce(log_p)
        spelt = [list(ids[:-1]) for ids in answers]
        best = np.argsort(-log_p, kind="stable")[: self.search.n_best]
        return [Translation(self.labels[i], float(log_p[i]), spelt[i]) for i in best]


def _on_one_line(answer: Translation) -> Translation:
    return answer._replace(text=" ".join(filter(None, answer.text.splitlines())))


Writer = Translator | Answerer


def writer_for(
    model: Model, codec: Codec, text: TextConfig, labels: Sequence[str], **options: Any
) -> Writer:
    """`options` are `batch_size` and the fields of `Search`."""
    batch_size = options.pop("batch_size", Translator.batch_size)
    options = Search.typed(options)
    one_answer = isinstance(model, NAT) and not model.config.predicts_length
    greedy = options.get("temperature") or one_answer or codec.source is None
    beam = max(1 if greedy else DEFAULT_BEAM, options.get("n_best", 1))
    search = Search.read({"beam": beam} | options)
    if codec.source is None:
        return Answerer(model, codec, text, search, labels)
    return Translator(model, codec, text, search, batch_size, labels)


def best_outputs(writer: Writer, sources: Sequence[str], workers: Workers) -> list[Translation]:
    return [best[0] for best in accepted(writer(sources, workers))]

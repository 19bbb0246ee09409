"""A trained model with its tokenisers: text in, text out."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np

from ..backend import aligned_empty, load_device
from ..catalog import config_for
from ..errors import InputError
from ..methods.lora import add_lora, merge_lora
from ..models import Model, Vocabulary, build_model
from ..ops.contract import require
from ..packing import Batch, Sequences
from ..text.codec import Codec
from ..text.columns import Columns
from ..text.conversations import are_messages, turns
from ..text.data import Data, Reader
from ..text.overwriting import check_output
from ..text.reading import Reading
from ..text.tokenizers import OWN_KINDS
from ..training.store import MODEL
from ..workers import Workers
from . import evaluation, scoring
from .folder import RunFolder, Usage
from .generating import Generator, Stop
from .notices import Tally, report, report_capped, unknown_in_sources
from .own import refuse_if_unlike
from .prompts import for_answers
from .settings import Settings
from .translating import Translation, accepted
from .writing import Answerer, Writer, writer_for

MAX_TOKENS = 200  # that `generate` writes unless it is told otherwise


def model_for(settings: Settings, codec: Codec) -> Model:
    """The model that these settings and tokenisers call for, without weights."""
    source = codec.source.size if codec.source else None
    vocabulary = Vocabulary(codec.target.size, source, codec.source is codec.target)
    return build_model(settings.model, vocabulary)


def without_weights(run: str | Path, model: type[Model] | None = None) -> "Trained":
    folder = RunFolder(run)
    manifest = folder.manifest(model)
    settings, codec = manifest.settings, folder.codec(manifest)
    return Trained(model_for(settings, codec), codec, settings, folder, usage=manifest.usage)


def load(
    run: str | Path,
    device: str = "cpu",
    threads: int | None = None,
    *,
    model: type[Model] | None = None,
) -> "Trained":
    """Open a run folder, with its best weights. A model of your own needs its class again."""
    xp, trained = load_device(device), without_weights(run, model)
    network, rank = trained.model, trained.settings.train.lora
    if rank:
        add_lora(network, rank)
    network.bind(xp.asarray(aligned_empty((network.parameter_count(),))))
    trained.folder.load_tensors(MODEL, network.weights)
    if rank:
        merge_lora(network)
    return replace(trained, device=device, threads=threads)


@dataclass(frozen=True, repr=False)
class Trained:
    """Keyword options of the decoding methods are the fields of `decoding.Search`.

    Data is read as the run's own was, unless `columns`, `encoding` or `header` say otherwise.
    """

    model: Model
    codec: Codec
    settings: Settings
    folder: RunFolder
    device: str = "cpu"
    threads: int | None = None
    usage: Usage = field(default_factory=Usage)

    def __repr__(self) -> str:
        count = self.model.parameter_count()
        return f"<{self.settings.model.arch} of {count:,} weights in {self.folder.path}>"

    @property
    def translates(self) -> bool:
        """Whether it has learnt pairs, as a translation model or as a tuned language model."""
        return self.codec.source is not None or self.usage.prompted

    @property
    def multiline(self) -> bool:
        """Whether its translations may hold line breaks. Runs that 0.3.0 tuned write spaces."""
        learnt_without = self.usage.prompted and self._reading.revision == 1
        return self.codec.target.multiline and not learnt_without

    @property
    def labels(self) -> tuple[str, ...]:
        """All that it can write, if its targets are a closed set."""
        return self.usage.labels

    def save(self, out: str | Path, model: type[Model] | None = None) -> "Trained":
        """Write a new run folder with the weights as they are now.

        If layers have changed too, `model` is a class of your own that builds them so.
        """
        own = {} if model is None else {"model": model, "arch": config_for(model).arch}
        settings = self.settings.changed(lora=0, **own)
        refuse_if_unlike(self.model, model_for(settings, self.codec))
        folder = RunFolder(out)
        folder.refuse_if_taken()
        with folder.locked():
            folder.create(settings, self.codec, self.model, usage=self.usage)
        return replace(self, settings=settings, folder=folder)

    # Writing

    @overload
    def translate(self, sentences: str, **options: Any) -> str: ...
    @overload
    def translate(self, sentences: Data, **options: Any) -> list[str]: ...
    def translate(self, sentences: Data, **options: Any) -> str | list[str]:
        """The best translation of a sentence, or of each in a list, a column or a table.

        A list of messages is one conversation, and gets one answer.
        """
        texts = [best[0].text for best in self.hypotheses(sentences, **options)]
        return texts[0] if isinstance(sentences, str) or are_messages(sentences) else texts

    def hypotheses(
        self,
        sentences: Data,
        prefix: str | Sequence[str] | None = None,
        *,
        columns: Columns | None = None,
        encoding: str | None = None,
        header: bool | None = None,
        **options: Any,
    ) -> list[list[Translation]]:
        """Each sentence's `n_best` translations with scores. They all start with `prefix`."""
        sentences = [{"messages": sentences}] if are_messages(sentences) else sentences
        sources = self.reader(columns, encoding, header).sources(sentences)
        (results,) = self.stream([sources], prefix, **options)
        return accepted(results)

    def stream(
        self,
        groups: Iterable[Sequence[str]],
        prefix: str | Sequence[str] | None = None,
        **options: Any,
    ) -> Iterator[list[list[Translation] | InputError]]:
        """Translate lines a group at a time. A line past the limit gives its error in its place.

        Unknown text and outputs that were cut are reported when they first come, and at the end
        in all, if there were more.
        """
        writer, first_line = self._writer(**options), 1
        tally = Tally()
        for lines in groups:
            prefixes = [prefix] * len(lines) if isinstance(prefix, str) else prefix
            prefixes = None if prefixes is None else list(prefixes)
            with self._workers() as workers:
                results = writer(lines, workers, prefixes, first_line)
            first_line += len(lines)
            capped = sum(best[0].capped for best in results if isinstance(best, list))
            tally.add(unknown_in_sources(self.codec, lines), capped)
            yield results
        tally.finish()

    @overload
    def generate(
        self, prompt: str = ..., max_tokens: int = ..., *, samples: int, **options: Any
    ) -> list[str]: ...
    @overload
    def generate(self, prompt: str = ..., max_tokens: int = ..., **options: Any) -> str: ...
    def generate(
        self,
        prompt: str = "",
        max_tokens: int = MAX_TOKENS,
        *,
        samples: int | None = None,
        stop: Stop = None,
        **options: Any,
    ) -> str | list[str]:
        """What a language model writes after the prompt and before `stop`, or a list of `samples`.

        A temperature of 0 is greedy.
        """
        generator, prompt = self._generator(prompt)
        count = 1 if samples is None else samples
        with self._workers() as workers:
            if count == 1 and not generator.lines:
                texts = ["".join(generator.stream(prompt, max_tokens, workers, stop, **options))]
            else:
                found = generator.samples(prompt, count, max_tokens, workers, stop, **options)
                texts = [sample.text for sample in found]
                if generator.lines:
                    report_capped(sum(s.capped for s in found), "--max-tokens")
        return texts[0] if samples is None else texts

    def generating(
        self, prompt: str = "", max_tokens: int = MAX_TOKENS, *, stop: Stop = None, **options: Any
    ) -> Iterator[str]:
        """The text of `generate`, in pieces as it is written. `sample=i` gives sample i."""
        generator, prompt = self._generator(prompt)
        with self._workers() as workers:
            yield from generator.stream(prompt, max_tokens, workers, stop, **options)

    # Judging

    def score(
        self,
        data: Data,
        columns: Columns | None = None,
        encoding: str | None = None,
        *,
        header: bool | None = None,
    ) -> list[float]:
        """log P(target | source) of each pair, or log P of each line, in nats. A blank is NaN.

        A conversation has the sum over the assistant's turns.
        """
        reader = self.reader(columns, encoding, header)
        with self._workers() as workers:
            if self.translates:
                rows: Any = reader.pairs(data)
                nats, *_ = scoring.pair_losses(self.model, self.codec, turns(rows), workers)
                counts = [len(turns([row])) for row in rows]
                nats = np.bincount(np.repeat(np.arange(len(rows)), counts), nats)
            else:
                rows = reader.items(data)
                window = self._window
                nats, *_ = scoring.line_losses(self.model, self.codec, rows, window, workers)
        scores: list[float] = rows.spread((-nats).tolist(), math.nan)
        return scores

    def evaluate(
        self,
        data: Data,
        columns: Columns | None = None,
        encoding: str | None = None,
        bleu_tokenizer: str | None = None,
        *,
        header: bool | None = None,
        predictions: str | Path | None = None,
        **options: Any,
    ) -> evaluation.Evaluation:
        """The loss and, for pairs, the outputs' scores. `predictions` is a file for the outputs."""
        check_output(predictions, "table of predictions", data)
        reader = self.reader(columns, encoding, header)
        model, codec, text = self.model, self.codec, self.settings.text
        with self._workers() as workers:
            if self.translates:
                writer, pairs = self._writer(**options), turns(reader.pairs(data))
                return evaluation.evaluate_pairs(
                    writer, pairs, workers, bleu_tokenizer, predictions, self.multiline
                )
            require(predictions is None, "predictions need a model of pairs: use score for lines")
            if text.task == "lines":
                lines = reader.items(data)
                return evaluation.evaluate_lines(model, codec, lines, self._window, workers)
            return evaluation.evaluate_text(model, codec, reader.text(data), text.context, workers)

    def batch(self, examples: Sequence[tuple[str, str]] | Sequence[str]) -> Batch:
        """Pairs, or a language model's texts, as the model reads them."""
        items: Any = examples
        are_texts = all(isinstance(item, str) for item in items)
        if self.codec.source is not None or (self.usage.prompted and not are_texts):
            return scoring.pair_examples(self.model, self.codec, items).batch(np.arange(len(items)))
        require(are_texts and not isinstance(items, str), "give a list of texts")
        if self.settings.text.task == "lines":
            return self.codec.lines(items).batch(np.arange(len(items)))
        windows = Sequences.of(map(self.codec.target.encode, items))
        require(
            (windows.packing.lengths > 1).all(), "give a list of texts, each of at least two tokens"
        )
        return Batch.of_text(windows)

    def reader(self, columns: Columns | None, encoding: str | None, header: bool | None) -> Reader:
        return Reader(columns, encoding, header, self._reading)

    @property
    def _reading(self) -> Reading:
        """Format 1 did not record how it read its data, and an imported run has read none."""
        is_own = self.codec.target.kind in OWN_KINDS
        return self.usage.reading or (Reading(revision=1, raw=True) if is_own else Reading())

    def _workers(self) -> Workers:
        return Workers(self.threads, self.device)

    @property
    def _window(self) -> int | None:
        """How many tokens of running text the model has learnt to read at once, if it is bound."""
        text = self.settings.text
        return text.context if text.task == "lm" and self.model.windowed else None

    def _writer(self, **options: Any) -> Writer:
        codec, text = self.codec, self.settings.text
        if not self.translates:
            codec, text = self._chat_codec, text.changed(cap_extra=MAX_TOKENS)
        writer = writer_for(self.model, codec, text, self.labels, **options)
        return replace(writer, multiline=self.multiline) if isinstance(writer, Answerer) else writer

    @cached_property
    def _chat_codec(self) -> Codec:
        """That of an instruct model which has not been tuned here."""
        if getattr(self.codec.target, "template", None) is None:
            raise InputError("this run is a language model: it generates, and does not translate")
        return for_answers(self.codec)

    def _generator(self, prompt: str) -> tuple[Generator, str]:
        """And the prompt as the model will read it."""
        if self.codec.source is not None:
            raise InputError(
                "this run is a translation model: it translates, and does not generate"
            )
        report(self.codec.unknown_sources([prompt]), "the prompt")
        lines = self.settings.text.task == "lines"
        generator = Generator(self.model, self.codec.target, self._window, lines)
        return generator, self.codec.cased(prompt)

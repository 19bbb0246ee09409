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
from ..decoding import Search
from ..errors import InputError
from ..layers import Run
from ..layers.run import Edits
from ..methods.lora import add_lora, merge_lora
from ..models import NAT, Model, Vocabulary, build_model
from ..ops.contract import require
from ..packing import Batch, Sequences
from ..text.classes import ClassCodec
from ..text.codec import Codec
from ..text.columns import Columns
from ..text.conversations import are_messages, turns
from ..text.data import Data, Reader
from ..text.overwriting import check_output
from ..text.reading import Reading
from ..text.tokenizers import OWN_KINDS
from ..text.unknown import Unknown
from ..training.store import MODEL
from ..workers import Workers
from .baseline import Trivial
from .classifying import Classifier
from .evaluation import Evaluation, evaluate_losses, evaluate_pairs
from .folder import RunFolder, Usage, refuse_if_unlike
from .generating import Continuation, Generator, Stop
from .notices import report, report_capped, unknown_in_sources
from .prompts import Answerer, for_answers
from .scoring import Scorer, has_own_objective, item_examples, pair_examples, refuse_long
from .settings import Settings
from .translating import Translation, Translator, accepted

DEFAULT_BEAM = 4
MAX_TOKENS = 200  # that `generate` writes unless it is told otherwise


def model_for(settings: Settings, codec: Codec) -> Model:
    """The model that these settings and tokenisers call for, without weights."""
    source = codec.source.size if codec.source else None
    vocabulary = Vocabulary(codec.target.size, source, codec.source is codec.target)
    return build_model(settings.model, vocabulary)


def without_weights(run: str | Path, model: type[Model] | None = None) -> "Trained":
    folder = RunFolder(run)
    settings, codec, usage = folder.read(model)
    return Trained(model_for(settings, codec), codec, settings, folder, usage=usage)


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
    """Keyword options of the decoding methods are `hooks` and the fields of `decoding.Search`.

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
        """Its labels or tags, if its targets are a fixed set."""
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
        writer, first_line = self.writer(**options), 1
        unknown, capped = Unknown.of([]), 0
        told_unknown = told_capped = 0
        for lines in groups:
            prefixes = [prefix] * len(lines) if isinstance(prefix, str) else prefix
            prefixes = None if prefixes is None else list(prefixes)
            with self._workers() as workers:
                results = writer(lines, workers, prefixes, first_line)
            first_line += len(lines)
            unknown += unknown_in_sources(self.codec, lines)
            capped += sum(best[0].capped for best in results if isinstance(best, list))
            told_unknown = told_unknown or report(unknown, "the input").count
            told_capped = told_capped or report_capped(capped)
            yield results
        if unknown.count > told_unknown:
            report(unknown, "in all, the input")
        if capped > told_capped:
            report_capped(capped)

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
        continuation = self._continuation(prompt, max_tokens, stop=stop, **options)
        with self._workers() as workers:
            texts = continuation.texts(1 if samples is None else samples, workers)
        return texts[0] if samples is None else texts

    def generating(
        self, prompt: str = "", max_tokens: int = MAX_TOKENS, *, sample: int = 0, **options: Any
    ) -> Iterator[str]:
        """The text of `generate`, in pieces as it is written. `sample=i` gives sample i."""
        continuation = self._continuation(prompt, max_tokens, **options)
        with self._workers() as workers:
            yield from continuation.stream(workers, sample)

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
            scorer = Scorer(self.model, self.codec, workers, by_objective=False)
            if self.translates:
                rows: Any = reader.pairs(data)
                owners = np.repeat(np.arange(len(rows)), [len(turns([row])) for row in rows])
                nats = np.bincount(owners, scorer.pairs(turns(rows)).nats)
            else:
                rows = reader.items(data)
                nats = scorer.lines(rows, self._window).nats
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
    ) -> Evaluation:
        """The loss and, for pairs, the outputs' scores. `predictions` is a file for the outputs."""
        require("hooks" not in options, "evaluate takes no hooks: translate and generate do")
        check_output(predictions, "table of predictions", data)
        reader, trivial = self.reader(columns, encoding, header), Trivial.saved(self.folder)
        with self._workers() as workers:
            if self.translates:
                writer, pairs = self.writer(**options), turns(reader.pairs(data))
                return evaluate_pairs(writer, pairs, workers, bleu_tokenizer, predictions, trivial)
            require(predictions is None, "predictions need a model of pairs: use score for lines")
            scorer, text = Scorer(self.model, self.codec, workers), self.settings.text
            trivial = None if has_own_objective(self.model) else trivial
            if text.task == "lines":
                return evaluate_losses(scorer.lines(reader.items(data), self._window), trivial)
            return evaluate_losses(scorer.text(reader.text(data), text.context), trivial)

    def batch(self, examples: Sequence[tuple[str, str]] | Sequence[str]) -> Batch:
        """Pairs, or a language model's texts, as the model reads them."""
        items: Any = examples
        are_texts = all(isinstance(item, str) for item in items)
        if self.codec.source is not None or (self.usage.prompted and not are_texts):
            pairs = pair_examples(self.codec, items)
            refuse_long(self.model, pairs, "pair")
            return pairs.batch(np.arange(len(items)))
        require(are_texts and not isinstance(items, str), "give a list of texts")
        if self.settings.text.task == "lines":
            return item_examples(self.codec, items).batch(np.arange(len(items)))
        windows = Sequences.of(map(self.codec.target.encode, items))
        require((windows.packing.lengths > 1).all(), "each text needs at least two tokens")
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
        """The context length that the model was trained on, if it cannot read more at once."""
        text = self.settings.text
        return text.context if text.task == "lm" and self.model.windowed else None

    def writer(
        self, batch_size: int = Translator.batch_size, hooks: Edits = None, **options: Any
    ) -> Translator:
        """The object that translates, answers or classifies with these options."""
        model, codec, text = self.model, self.codec, self.settings.text
        self._check(hooks)
        options = Search.typed(options)
        one_answer = isinstance(model, NAT) and not model.config.predicts_length
        greedy = options.get("temperature") or one_answer or codec.source is None
        beam = max(1 if greedy else DEFAULT_BEAM, options.get("n_best", 1))
        search = Search.read({"beam": beam} | options)
        if not self.translates:
            codec, text = self._chat_codec, text.changed(cap_extra=MAX_TOKENS)
        kind: type[Translator] = Answerer if codec.source is None else Translator
        if isinstance(codec, ClassCodec):
            require(self.labels, "this encoder has no head yet: train one with --init")
            kind = Classifier
        return kind(
            model, codec, text, search, batch_size, self.labels, self.multiline, hooks=hooks
        )

    @cached_property
    def _chat_codec(self) -> Codec:
        """The codec of an imported chat model that has not been fine-tuned."""
        if getattr(self.codec.target, "template", None) is None:
            raise InputError("this run is a language model: it generates, and does not translate")
        return for_answers(self.codec)

    def generator(self, hooks: Edits = None) -> Generator:
        self._check(hooks)
        refusal = "this run is a translation model: it translates, and does not generate"
        require(self.codec.source is None, refusal)
        lines = self.settings.text.task == "lines"
        return Generator(self.model, self.codec.target, self._window, lines, hooks)

    def _check(self, hooks: Edits) -> None:
        on_root = self.model in Run().with_hooks(hooks).hooks
        require(not on_root, 'decoding never calls the whole model: hook "decoder" for its logits')

    def _continuation(self, prompt: str, max_tokens: int, **options: Any) -> Continuation:
        generator = self.generator(options.pop("hooks", None))
        report(self.codec.unknown_sources([prompt]), "the prompt")
        return Continuation(generator, self.codec.cased(prompt), max_tokens, **options)

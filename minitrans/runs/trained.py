"""A trained model with its tokenisers: text in, text out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np

from ..backend import aligned_empty, load_device
from ..decoding import Rules, Search, decode
from ..decoding.translate import Translation, Translator, accepted
from ..errors import InputError
from ..limits import MAX_BEAM_TOKENS, MAX_GENERATED_TOKENS
from ..models import NAT, Model, Vocabulary, build_model
from ..ops.dropout import mix_keys
from ..packing import Batch, Sequences
from ..text.codec import Codec
from ..text.data import Data, load_pairs, load_text
from ..training.store import MODEL
from ..workers import Workers
from . import evaluation
from .folder import RunFolder
from .settings import Settings

DEFAULT_BEAM = 4


def model_for(settings: Settings, codec: Codec) -> Model:
    """The model that these settings and tokenisers call for, without weights."""
    source = codec.source.size if codec.source else None
    vocabulary = Vocabulary(codec.target.size, source, codec.source is codec.target)
    return build_model(settings.model, vocabulary)


def load(run: str | Path, device: str = "cpu", threads: int | None = None) -> "Trained":
    """Open a run folder, with its best weights."""
    xp, folder = load_device(device), RunFolder(run)
    manifest = folder.manifest()
    codec = folder.codec(manifest)
    model = model_for(manifest.settings, codec)
    model.bind(xp.asarray(aligned_empty((model.parameter_count(),))))
    folder.load_tensors(MODEL, model.weights)
    return Trained(model, codec, manifest.settings, folder, device, threads)


@dataclass(frozen=True, repr=False)
class Trained:
    """Keyword options of the decoding methods are the fields of `decoding.Search`."""

    model: Model
    codec: Codec
    settings: Settings
    folder: RunFolder
    device: str = "cpu"
    threads: int | None = None

    def __repr__(self) -> str:
        count = self.model.parameter_count()
        return f"<{self.settings.model.arch} of {count:,} weights in {self.folder.path}>"

    def _workers(self) -> Workers:
        return Workers(self.threads, self.device)

    def _translator(self, batch_size: int = 128, **options: Any) -> Translator:
        options = Search.typed(options)
        one_answer = isinstance(self.model, NAT) and not self.model.config.predicts_length
        beam = max(
            1 if options.get("temperature") or one_answer else DEFAULT_BEAM,
            options.get("n_best", 1),
        )
        search = Search.read({"beam": beam} | options)
        return Translator(self.model, self.codec, self.settings.text, search, batch_size)

    @overload
    def translate(self, sentences: str, **options: Any) -> str: ...
    @overload
    def translate(self, sentences: Sequence[str], **options: Any) -> list[str]: ...
    def translate(self, sentences: str | Sequence[str], **options: Any) -> str | list[str]:
        """The best translation of a sentence, or of each sentence in a list."""
        if isinstance(sentences, str):
            return self.translate([sentences], **options)[0]
        return [best[0].text for best in self.hypotheses(sentences, **options)]

    def hypotheses(
        self, sentences: Sequence[str], prefix: str | Sequence[str] | None = None, **options: Any
    ) -> list[list[Translation]]:
        """Each sentence's `n_best` translations with scores. They all start with `prefix`."""
        return accepted(next(self.stream([sentences], prefix, **options)))

    def stream(
        self,
        groups: Iterable[Sequence[str]],
        prefix: str | Sequence[str] | None = None,
        **options: Any,
    ) -> Iterator[list[list[Translation] | InputError]]:
        """Translate lines a group at a time. A line past the limit gives its error in its place."""
        translator, first_line = self._translator(**options), 1
        self.codec.sources([])  # a language model is refused before any line is read
        for lines in groups:
            prefixes = [prefix] * len(lines) if isinstance(prefix, str) else prefix
            with self._workers() as workers:
                results = translator(lines, workers, prefixes, first_line)
            first_line += len(lines)
            yield results

    def generate(self, prompt: str = "", max_tokens: int = 200, **options: Any) -> str:
        """What a language model writes after the prompt. A temperature of 0 is greedy."""
        if self.codec.source is not None:
            raise InputError(
                "this run is a translation model: it translates, and does not generate"
            )
        temperature = 0.0 if options.get("beam", 1) > 1 else 0.8
        search, tokenizer = Search.read({"temperature": temperature} | options), self.codec.target
        most = MAX_GENERATED_TOKENS if search.beam == 1 else MAX_BEAM_TOKENS // search.beam
        if not 0 <= max_tokens <= most:
            raise InputError(f"max_tokens must lie between 0 and {most:,}")
        ids = tokenizer.encode(prompt)
        start = ids if len(ids) else tokenizer.encode("\n")
        if tokenizer.start != tokenizer.end:  # its text had no end symbol to learn from
            search = search.changed(min_length=max_tokens)
        rules = Rules(
            search, tokenizer.end, np.array(tokenizer.unwritable, int), np.array([max_tokens])
        )
        window = self.settings.text.context if self.model.windowed else None
        keys = [mix_keys(search.seed, 0)]
        with self._workers():
            found = decode(self.model, None, start[None], rules, keys, window)
        return tokenizer.decode([*ids.tolist(), *found[0][0].ids])[len(tokenizer.decode(ids)) :]

    def score(
        self, data: Data, columns: Sequence[str] | str | None = None, encoding: str = "utf-8"
    ) -> list[float]:
        """log P(target | source) of each pair, in nats."""
        pairs = load_pairs(data, columns, encoding)
        examples = evaluation.pair_examples(self.model, self.codec, pairs)
        with self._workers() as workers:
            return [-float(nats) for nats in evaluation.surprises(self.model, examples, workers)[0]]

    def evaluate(
        self,
        data: Data,
        columns: Sequence[str] | str | None = None,
        encoding: str = "utf-8",
        bleu_tokenizer: str | None = None,
        **options: Any,
    ) -> evaluation.Evaluation:
        """The loss and, for pairs, the scores of the model's translations."""
        with self._workers() as workers:
            if self.codec.source is None:
                text, context = load_text(data, encoding), self.settings.text.context
                return evaluation.evaluate_text(self.model, self.codec, text, context, workers)
            pairs, translator = load_pairs(data, columns, encoding), self._translator(**options)
            return evaluation.evaluate_pairs(translator, pairs, workers, bleu_tokenizer)

    def batch(self, examples: Sequence[tuple[str, str]] | Sequence[str]) -> Batch:
        """Pairs, or a language model's texts, as the model reads them."""
        if self.codec.source is None:
            windows = Sequences.of(self.codec.target.encode(str(text)) for text in examples)
            if isinstance(examples, str) or (windows.packing.lengths < 2).any():
                raise InputError("give a list of texts, each of at least two tokens")
            return Batch.of_text(windows)
        pairs: Any = examples
        return evaluation.pair_examples(self.model, self.codec, pairs).batch(np.arange(len(pairs)))

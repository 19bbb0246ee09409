"""From sentences to translations: limits, batches and threads."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, Ids
from ..decoding.decode import decode, label_log_probabilities
from ..decoding.sampling import draw
from ..decoding.search import Rules, Search
from ..errors import InputError
from ..layers.run import Edits
from ..limits import MAX_BEAM_TOKENS, MAX_OUTPUT_TOKENS
from ..models import Model
from ..ops.dropout import mix_keys
from ..text.codec import Codec
from ..text.config import TextConfig
from ..workers import Workers, even_cuts

_BATCH_TOKENS = 32_768  # source tokens times the beam width; this bounds the cache
Prefixes = Sequence[str] | None  # for each line, the text that its output must start with
Inputs = Callable[[Ids], Any]  # from the numbers of some lines to what the model reads of them


class Translation(NamedTuple):
    text: str
    score: float  # the log-probability over the length penalty
    ids: list[int]
    capped: bool = False  # it was cut at its cap, where the model would have gone on

    @property
    def probability(self) -> float:
        """Of a label, among the labels. Of other text, the geometric mean over its tokens."""
        return math.exp(self.score)


@dataclass(frozen=True)
class Translator:
    """With `labels`, every output is one of them."""

    model: Model
    codec: Codec
    text: TextConfig
    search: Search
    batch_size: int = 128
    labels: Sequence[str] = ()
    multiline: bool = False  # whether an output may hold line breaks
    label_beam: int | None = None  # to find the best label sooner, without its true probability
    hooks: Edits = None

    @property
    def limit(self) -> int:
        """The most tokens that a line may have."""
        return min(line_limit(self.model), MAX_BEAM_TOKENS // self.search.beam)

    def caps(self, lengths: Ids) -> Ids:
        """The most tokens to write for sources of these lengths."""
        caps = np.ceil(self.text.cap_ratio * lengths).astype(np.int64) + self.text.cap_extra
        if self.search.max_length is not None:
            caps[:] = self.search.max_length
        most = (self.model.config.position_limit or MAX_OUTPUT_TOKENS + 1) - 1
        return np.minimum(np.maximum(caps, self.search.min_length), most)

    def __call__(
        self,
        lines: Sequence[str],
        workers: Workers,
        prefixes: Prefixes = None,
        first_line: int = 1,
    ) -> list[list[Translation] | InputError]:
        """For each line its `n_best` translations or, if it is too long, the error that says so."""
        if self.batch_size < 1:
            raise InputError("the batch size must be at least 1")
        if prefixes is not None and len(prefixes) != len(lines):
            raise InputError(f"there are {len(prefixes)} prefixes for {len(lines)} sentences")
        inputs, lengths = self._encoded(lines, prefixes)
        results: list[list[Translation] | InputError] = [[Translation("", 0.0, [])] for _ in lines]
        for i in np.flatnonzero(lengths > self.limit):
            results[i] = too_long(f"line {first_line + i}", lengths[i], self.limit)

        def translate(chosen: Ids) -> None:
            numbers, random = chosen.tolist(), self.search.temperature or self.search.noise
            keys = [mix_keys(self.search.seed, first_line + i) for i in numbers if random]
            starts = prefixes and [prefixes[i] for i in numbers]
            write = self._labelled if self.labels else self._written
            found = write(inputs(chosen), [lines[i] for i in numbers], starts, keys)
            for i, best in zip(numbers, found, strict=True):
                results[i] = best

        wanted = np.flatnonzero((lengths > 0) & (lengths <= self.limit))
        wanted = wanted[np.argsort(lengths[wanted], kind="stable")]  # alike ones end together
        workers.map(translate, self._batches(wanted, lengths[wanted], workers.threads))
        return results

    def best(self, lines: Sequence[str], workers: Workers) -> list[Translation]:
        return [best[0] for best in accepted(self(lines, workers))]

    def _encoded(self, lines: Sequence[str], prefixes: Prefixes) -> tuple[Inputs, Ids]:
        """The inputs, and the lengths that the limit is for. A blank line has 0."""
        if prefixes and (unknown := self.codec.unknown_targets(prefixes, lines)):
            shown = " ".join(map(repr, list(unknown.units)[:10]))
            raise InputError(f"the prefix holds {shown}, which this model cannot write")
        source = self.codec.sources(lines)
        return source.take, source.packing.lengths - 1

    def _batches(self, wanted: Ids, lengths: Ids, threads: int) -> list[Ids]:
        size = 1 if self.search.noise else self.batch_size  # dropout's mask follows the row
        width = (self.label_beam or len(self.labels)) if self.labels else self.search.beam
        shares = np.maximum((lengths + 1) * width / _BATCH_TOKENS, 1 / size)
        count = threads * int(np.ceil(shares.sum() / threads - 1e-9))
        cuts = even_cuts(shares, count) if size > 1 else [(i, i + 1) for i in range(len(wanted))]
        return [wanted[first:stop] for first, stop in cuts]

    def _written(
        self, source: Any, lines: list[str], prefixes: Prefixes, keys: list[int]
    ) -> Iterable[list[Translation]]:
        """Each line's `n_best` outputs."""
        tokenizer, caps, forced = self.codec.target, self.caps(source.packing.lengths), None
        if prefixes:
            _, begun = self.codec.pairs(list(zip(lines, prefixes, strict=True)))
            counts, grid = begun.packing.lengths - 1, begun.packing.grid
            forced = np.where(np.arange(grid.shape[1]) < counts[:, None], begun.ids[grid], -1)
            if self.search.max_length is None:
                caps = np.minimum(caps + counts, self.caps(np.array([2**31])))
            if (counts > caps).any():
                raise InputError(f"a prefix of {counts.max()} tokens is past the maximum length")
        rules = Rules(self.search, tokenizer.end, np.array(tokenizer.unwritable), caps, forced)
        start = np.full((len(lines), 1), tokenizer.start)
        found = decode(self.model, source, start, rules, keys, hooks=self.hooks)
        text = self.codec.text
        for line, best in zip(lines, found, strict=True):
            yield [Translation(text(h.ids, line), h.score, h.ids, h.capped) for h in best]

    def _labelled(
        self, inputs: Any, lines: list[str], prefixes: Prefixes, keys: list[int]
    ) -> Iterable[list[Translation]]:
        """Each line's `n_best` labels, of those that start with its prefix."""
        for i, (log_p, spelt) in enumerate(self._label_scores(inputs, lines)):
            prefix = prefixes[i] if prefixes else ""
            allowed = np.flatnonzero([label.startswith(prefix) for label in self.labels])
            if not len(allowed):
                raise InputError(f"no label starts with the prefix {prefix!r}")
            best = np.argsort(-log_p[allowed], kind="stable")[: self.search.n_best]
            if self.search.temperature:
                best = draw(log_p[allowed][None], self.search, [(keys[i] + 0.5) / 2**32])[1][0]
            yield [Translation(self.labels[j], log_p[j].item(), spelt[j]) for j in allowed[best]]

    def _label_scores(self, source: Any, lines: list[str]) -> Iterable[tuple[Array, Any]]:
        """For each line, the (labels,) log-probabilities among the labels, and the labels' ids."""
        tokenizer = self.codec.target
        spelt = [tokenizer.encode(label.strip()).tolist() for label in self.labels]
        ends = tokenizer.start, tokenizer.end
        log_p = label_log_probabilities(
            self.model, source, spelt, *ends, self.label_beam, self.hooks
        )
        return [(row, spelt) for row in log_p]


def accepted(results: list[list[Translation] | InputError]) -> list[list[Translation]]:
    """All the translations, or the error of the first line that was refused."""
    for result in results:
        if isinstance(result, InputError):
            raise result
    return [result for result in results if isinstance(result, list)]


def line_limit(model: Model) -> int:
    """The most tokens of a sentence, without its end symbol."""
    return min(model.longest, (model.config.position_limit or 2**31) - 1)


def too_long(what: str, tokens: int, limit: int) -> InputError:
    return InputError(f"{what} has {tokens:,} tokens; the limit is {limit:,}")

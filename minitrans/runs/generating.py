"""What a language model writes: a stream of text, or many samples."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from ..decoding.decode import decode
from ..decoding.sampling import Sampler
from ..decoding.search import Hypothesis, Rules, Search
from ..decoding.stepper import stepper_for
from ..errors import InputError
from ..layers.run import Edits
from ..limits import MAX_BEAM_TOKENS, MAX_GENERATED_TOKENS, MAX_SAMPLES
from ..models import Model
from ..ops.dropout import mix_keys
from ..text.codec import Codec
from ..text.tokenizers import OWN_KINDS, Tokenizer
from ..workers import Workers
from .notices import report_capped
from .pieces import Pieces, opening
from .translating import Translation

Stop = str | Sequence[str] | None

TEMPERATURE = 0.8
_PAUSE = 0.05  # seconds between the pieces of a stream
_BATCH_VALUES = 1 << 26  # tokens * width * layers; this bounds what attention keeps
_LAST_POSITIONS = 1 / 32  # of the learned ones. GPT-2 ends its text there, whatever it has read.


@dataclass(frozen=True)
class Generator:
    """`window` is the number of positions that the model was trained on, if it is bound to them.

    With `lines`, the model writes items, each from a start symbol to an end symbol.
    """

    model: Model
    tokenizer: Tokenizer
    window: int | None = None
    lines: bool = False
    hooks: Edits = None

    @property
    def context(self) -> int | None:
        """The most positions that it reads at once."""
        limit = self.model.config.position_limit
        if limit is None:
            return self.window
        return min(self.window or limit, limit - int(limit * _LAST_POSITIONS))

    def batches(self, numbers: Any, tokens: int, search: Search, most: int) -> list[Any]:
        """Split these texts' indexes into batches of at most `most`, given their length."""
        config, kept = self.model.config, min(tokens, self.context or tokens)
        fits = _BATCH_VALUES // (kept * search.beam * config.width * config.layers)
        size = 1 if search.noise else max(1, min(fits, most, 128))  # dropout's mask follows the row
        return [numbers[first : first + size] for first in range(0, len(numbers), size)]

    def rules(self, search: Search, cap: int, count: int) -> Rules:
        end = Codec(self.tokenizer).bounds[1] if self.lines else self.tokenizer.end
        ends = getattr(self.tokenizer, "ends", ())
        unwritable = np.array([i for i in self.tokenizer.unwritable if i not in ends], int)
        others = tuple(set(ends) - {end})
        return Rules(search, end, unwritable, np.full(count, cap), other_ends=others)


class Continuation:
    """The text after a prompt and before `stop`. Keyword options are the fields of `Search`."""

    def __init__(
        self, generator: Generator, prompt: str, max_tokens: int, stop: Stop = None, **options: Any
    ) -> None:
        self.generator = generator
        options = Search.typed(options)
        temperature = 0.0 if options.get("beam", 1) > 1 else TEMPERATURE
        self.search = Search.read({"temperature": temperature} | options)
        if self.search.max_length is not None:
            max_tokens = min(max_tokens, self.search.max_length)
        self.cap = checked_cap(max_tokens, self.search)
        self.stops = [stop] if isinstance(stop, str) else list(stop or ())
        if not all(isinstance(text, str) and text for text in self.stops):
            raise InputError("stop must be a text that is not empty, or a list of them")
        if not generator.lines and generator.tokenizer.kind in OWN_KINDS:  # it learnt no end symbol
            self.search = self.search.changed(min_length=self.cap, max_length=None)
        self.start, self.space = opening(generator.tokenizer, prompt, generator.lines)

    def texts(self, count: int, workers: Workers) -> list[str]:
        """A lone text is streamed, as the threads then share each of its steps."""
        if count == 1 and not self.generator.lines:
            return ["".join(self.stream(workers))]
        found = self.samples(count, workers)
        if self.generator.lines:
            report_capped(sum(sample.capped for sample in found), "--max-tokens")
        return [sample.text for sample in found]

    def stream(self, workers: Workers, sample: int = 0) -> Iterator[str]:
        """The text in pieces, as it is written."""
        if self.search.beam > 1:  # its first token is not known until its last is
            with workers.team():
                (best,) = self._beam(1)
            yield best.text
            return
        tokens, pieces = iter(self._sampler(range(sample, sample + 1))), self._pieces()
        ended = False
        while not (ended or pieces.stopped):
            due, ended = time.monotonic() + _PAUSE, True
            with workers.team():  # not across a yield, where the helpers would spin for nothing
                for _, token in tokens:
                    pieces.pending.append(token)
                    if time.monotonic() > due:
                        ended = False
                        break
            if text := pieces.finish() if ended else pieces.take():
                yield text

    def samples(self, count: int, workers: Workers) -> list[Translation]:
        """Sample i equals `stream(sample=i)`. Beam search gives its best texts."""
        if not 1 <= count <= MAX_SAMPLES:
            raise InputError(f"samples must lie between 1 and {MAX_SAMPLES:,}")
        if self.search.beam > 1:
            return self._beam(count)
        tokens, share = len(self.start) + self.cap, -(-count // workers.threads)
        batches = self.generator.batches(range(count), tokens, self.search, share)
        return list(chain(*workers.map(self._sampled, batches)))

    def _beam(self, count: int) -> list[Translation]:
        if count > self.search.beam:
            raise InputError(f"{count} samples need a beam at least as wide")
        generator, keys = self.generator, [mix_keys(self.search.seed, 0)]
        rules = generator.rules(self.search.changed(n_best=count), self.cap, 1)
        model, start = generator.model, self.start[None]
        (found,) = decode(model, None, start, rules, keys, generator.context, generator.hooks)
        return list(map(self._finished, found))

    def _sampler(self, numbers: range) -> Sampler:
        generator, keys = self.generator, [mix_keys(self.search.seed, i) for i in numbers]
        noise = keys[0] if self.search.noise else None
        stepper = stepper_for(generator.model, None, generator.context, noise, generator.hooks)
        rules = generator.rules(self.search, self.cap, len(keys))
        return Sampler(stepper, np.tile(self.start, (len(keys), 1)), rules, keys)

    def _sampled(self, numbers: range) -> list[Translation]:
        sampler = self._sampler(numbers)
        watched = [self._pieces() for _ in numbers if self.stops]
        for i, token in sampler:
            if self.stops:
                watched[i].pending.append(token)
                watched[i].take()
                if watched[i].stopped:
                    sampler.stopped.add(i)
        return [self._finished(only) for (only,) in sampler.found]

    def _pieces(self) -> Pieces:
        prompt = self.start[self.generator.lines :].tolist()
        return Pieces(self.generator.tokenizer, prompt, self.stops, self.space)

    def _finished(self, found: Hypothesis) -> Translation:
        pieces = self._pieces()
        text = pieces.finish(found.ids)
        return Translation(text, found.score, found.ids, found.capped and not pieces.stopped)


def checked_cap(max_tokens: int, search: Search) -> int:
    most = MAX_GENERATED_TOKENS if search.beam == 1 else MAX_BEAM_TOKENS // search.beam
    if not 0 <= max_tokens <= most:
        raise InputError(f"max_tokens must lie between 0 and {most:,}")
    return max_tokens

"""What a language model writes: a stream of text, many samples, or an answer to each prompt."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend import Ids
from ..decoding.choose import stepper_for
from ..decoding.decode import decode
from ..decoding.sampling import Sampler
from ..decoding.search import Rules, Search
from ..errors import InputError
from ..limits import MAX_BEAM_TOKENS, MAX_GENERATED_TOKENS, MAX_SAMPLES
from ..models import Model
from ..ops.dropout import mix_keys
from ..text.codec import Codec
from ..text.tokenizers import OWN_KINDS, Tokenizer
from ..workers import Workers
from .pieces import Pieces, opening
from .translating import Translation

Stop = str | Sequence[str] | None

TEMPERATURE = 0.8
_PAUSE = 0.05  # seconds between the pieces of a stream
_BATCH_VALUES = 1 << 26  # tokens * width * layers; this bounds what attention keeps
_LAST_POSITIONS = 1 / 32  # of the learned ones. GPT-2 ends its text there, whatever it has read.


@dataclass(frozen=True)
class _Task:
    """One prompt, and how to go on from it."""

    start: Ids
    search: Search
    max_tokens: int
    stops: list[str]
    space: str  # that the prompt ended in


@dataclass(frozen=True)
class Generator:
    """`window` is the number of positions that the model was trained on, if it is bound to them.

    With `lines`, the model writes items, each from a start symbol to an end symbol. Keyword options
    are the fields of `Search`.
    """

    model: Model
    tokenizer: Tokenizer
    window: int | None = None
    lines: bool = False

    def stream(
        self,
        prompt: str,
        max_tokens: int,
        workers: Workers,
        stop: Stop = None,
        sample: int = 0,
        **options: Any,
    ) -> Iterator[str]:
        """The text after the prompt and before `stop`, in pieces as it is written."""
        task = self._task(prompt, max_tokens, stop, options)
        if task.search.beam > 1:  # its first token is not known until its last is
            with workers.team():
                (best,) = self._batch(task, range(1))
            yield best.text
            return
        tokens, pieces = iter(self._sampler(task, range(sample, sample + 1))), self._pieces(task)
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

    def samples(
        self,
        prompt: str,
        count: int,
        max_tokens: int,
        workers: Workers,
        stop: Stop = None,
        **options: Any,
    ) -> list[Translation]:
        """Texts after one prompt. Number i is `stream(sample=i)`; a beam gives its best ones."""
        if not 1 <= count <= MAX_SAMPLES:
            raise InputError(f"samples must lie between 1 and {MAX_SAMPLES:,}")
        task = self._task(prompt, max_tokens, stop, options)
        if task.search.beam > 1:
            if count > task.search.beam:
                raise InputError(f"{count} samples need a beam at least as wide")
            return self._batch(task, range(count))
        share = -(-count // workers.threads)
        batches = self._batches(range(count), len(task.start) + task.max_tokens, task.search, share)
        return [x for found in workers.map(lambda b: self._batch(task, b), batches) for x in found]

    def complete(
        self,
        prompts: Sequence[Ids],
        max_tokens: int,
        workers: Workers,
        search: Search,
        first_line: int = 1,
    ) -> list[list[Translation]]:
        """The `n_best` texts after each prompt's ids, up to an end symbol.

        An empty prompt gives an empty text.
        """
        cap = self._cap(max_tokens if search.max_length is None else search.max_length, search)
        by_length = defaultdict(list)  # the sequences of a batch advance together
        for i, prompt in enumerate(prompts):
            if len(prompt):
                by_length[len(prompt)].append(i)
        batches, share = [], -(-len(prompts) // workers.threads)
        for length, alike in sorted(by_length.items()):
            batches += self._batches(alike, length + cap, search, share)
        results: list[list[Translation]] = [[Translation("", 0.0, [])] for _ in prompts]

        def answer(chosen: list[int]) -> None:
            start = np.array([prompts[i] for i in chosen], np.int64)
            rules = self._rules(search, cap, len(chosen))
            keys = [mix_keys(search.seed, first_line + i) for i in chosen]
            found = decode(self.model, None, start, rules, keys, self._window)
            for i, best in zip(chosen, found, strict=True):
                results[i] = [
                    Translation(Pieces(self.tokenizer, []).finish(ids).strip(), score, ids, capped)
                    for ids, score, capped in best
                ]

        workers.map(answer, batches)
        return results

    def _task(self, prompt: str, max_tokens: int, stop: Stop, options: dict[str, Any]) -> _Task:
        if self.model.encoder is not None:
            raise InputError(
                "this run is a translation model: it translates, and does not generate"
            )
        tokenizer, options = self.tokenizer, Search.typed(options)
        temperature = 0.0 if options.get("beam", 1) > 1 else TEMPERATURE
        search = Search.read({"temperature": temperature} | options)
        if search.max_length is not None:
            max_tokens = min(max_tokens, search.max_length)
        max_tokens = self._cap(max_tokens, search)
        stops = [stop] if isinstance(stop, str) else list(stop or ())
        if not all(isinstance(text, str) and text for text in stops):
            raise InputError("stop must be a text that is not empty, or a list of them")
        if not self.lines and tokenizer.kind in OWN_KINDS:  # it had no end symbol to learn from
            search = search.changed(min_length=max_tokens, max_length=None)
        ids, space = opening(tokenizer, prompt, self.lines)
        return _Task(ids, search, max_tokens, stops, space)

    def _cap(self, max_tokens: int, search: Search) -> int:
        most = MAX_GENERATED_TOKENS if search.beam == 1 else MAX_BEAM_TOKENS // search.beam
        if not 0 <= max_tokens <= most:
            raise InputError(f"max_tokens must lie between 0 and {most:,}")
        return max_tokens

    @property
    def _window(self) -> int | None:
        limit = self.model.config.position_limit
        if limit is None:
            return self.window
        return min(self.window or limit, limit - int(limit * _LAST_POSITIONS))

    def _batches(self, numbers: Any, tokens: int, search: Search, most: int) -> list[Any]:
        """The numbers of some texts of so many tokens, in batches of at most `most`."""
        config, kept = self.model.config, min(tokens, self._window or tokens)
        fits = _BATCH_VALUES // (kept * search.beam * config.width * config.layers)
        size = 1 if search.noise else max(1, min(fits, most, 128))  # dropout's mask follows the row
        return [numbers[first : first + size] for first in range(0, len(numbers), size)]

    def _rules(self, search: Search, cap: int, count: int) -> Rules:
        end = Codec(self.tokenizer).bounds[1] if self.lines else self.tokenizer.end
        ends = getattr(self.tokenizer, "ends", ())
        unwritable = np.array([i for i in self.tokenizer.unwritable if i not in ends], int)
        others = tuple(set(ends) - {end})
        return Rules(search, end, unwritable, np.full(count, cap), other_ends=others)

    def _sampler(self, task: _Task, numbers: range) -> Sampler:
        keys = [mix_keys(task.search.seed, i) for i in numbers]
        rules = self._rules(task.search, task.max_tokens, len(keys))
        start = np.tile(task.start, (len(keys), 1))
        noise = keys[0] if task.search.noise else None
        return Sampler(stepper_for(self.model, None, self._window, noise), start, rules, keys)

    def _pieces(self, task: _Task) -> Pieces:
        return Pieces(self.tokenizer, task.start[self.lines :].tolist(), task.stops, task.space)

    def _batch(self, task: _Task, numbers: range) -> list[Translation]:
        search = task.search
        if search.beam > 1:
            rules = self._rules(search.changed(n_best=len(numbers)), task.max_tokens, 1)
            keys = [mix_keys(search.seed, 0)]
            (found,) = decode(self.model, None, task.start[None], rules, keys, self._window)
        else:
            sampler = self._sampler(task, numbers)
            watched = [self._pieces(task) for _ in numbers if task.stops]
            for i, token in sampler:
                if task.stops:
                    watched[i].pending.append(token)
                    watched[i].take()
                    if watched[i].stopped:
                        sampler.stopped.add(i)
            found = [only for (only,) in sampler.found]
        written = []
        for ids, score, capped in found:
            pieces = self._pieces(task)
            text = pieces.finish(ids)
            written.append(Translation(text, score, ids, capped and not pieces.stopped))
        return written

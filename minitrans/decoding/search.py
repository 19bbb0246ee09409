"""The options of decoding, and the next tokens that they allow at each step."""

import importlib
import math
from array import array
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from ..backend import Array, Ids, array_module, kernels_for, kernels_on, to_host
from ..config import Config, Count, Range, Weight
from ..errors import InputError
from ..limits import MAX_BEAM
from ..ops.loss import log_sum_exp, top_k

Beam = Annotated[int, Range(1, MAX_BEAM)]
_NO_TOTALS = np.empty(0, np.float32)
_NO_BANS: Ids = np.empty(0, np.int64)


class Search(Config):
    """Greedy by default; beam search if `beam` > 1; sampling if `temperature` > 0."""

    beam: Beam = 1
    n_best: Beam = 1
    length_penalty: Annotated[float, Range(0, 10)] = 1.0
    penalty_form: Literal["power", "gnmt"] = "power"
    temperature: Weight = 0.0
    top_k: Count = 0  # 0: no limit
    top_p: Annotated[float, Range(0, 1, "(]")] = 1.0
    seed: Count = 0
    min_length: Count = 0  # lengths count tokens, without the end symbol
    max_length: Count | None = None  # None: a cap that follows each source's length
    no_repeat: Count = 0  # no run of this many tokens comes twice
    iterations: Annotated[int, Range(1, 1000)] = 10  # of Mask-Predict
    noise: bool = False  # keep dropout on

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.beam > 1 and self.temperature:
            raise InputError("beam and temperature do not combine: search or sample")
        if self.n_best > self.beam:
            raise InputError(f"n_best={self.n_best} needs a beam at least as wide")
        if not self.temperature and (self.top_k or self.top_p < 1):
            raise InputError("top_k and top_p need a temperature above 0")
        if self.max_length is not None and self.min_length > self.max_length:
            raise InputError("min_length is above max_length")

    def penalty(self, length: Array) -> Array:
        """What a log-probability is divided by. The length counts the end symbol."""
        return (length if self.penalty_form == "power" else (5 + length) / 6) ** self.length_penalty


class Hypothesis(NamedTuple):
    ids: list[int]  # without the end symbol
    score: float  # the log-probability over the length penalty
    capped: bool = False  # it was cut at its cap, where the model would have gone on


@dataclass(frozen=True)
class Rules:
    """Which tokens may come next in each sentence of a batch."""

    search: Search
    end: int
    unwritable: Ids
    caps: Ids  # (sentences,) the end symbol is forced after this many tokens
    prefixes: Ids = None  # (sentences, longest) forced first tokens, then -1
    other_ends: tuple[int, ...] = ()  # these count as the end symbol

    @cached_property
    def _free_steps(self) -> range:
        """The steps at which no sentence has a token forced on it."""
        return range(0 if self.prefixes is None else self.prefixes.shape[1], self.caps.min())

    @cached_property
    def _bans(self) -> tuple[Ids, Ids]:
        """The forbidden tokens before `min_length`, and from then on."""
        always = np.sort(self.unwritable).astype(np.int64)
        return np.sort(np.append(always, self.end)) if self.search.min_length else always, always

    def bans(self, step: int) -> Ids | None:
        """The forbidden tokens in order, if that is all that `apply` would do at this step."""
        if step not in self._free_steps or self.search.no_repeat or self.other_ends:
            return None
        return self._bans[step >= self.search.min_length]

    def is_capped(self, sentence: int, length: int, end_log_p: float) -> bool:
        return bool(length >= self.caps[sentence] and end_log_p < math.log(0.5))

    def apply(self, logits: Array, sentences: Ids, written: Ids, repeats: "Repeats") -> None:
        """Set forbidden logits to -inf. Row i continues `written[i]` in `sentences[i]`."""
        xp, step = array_module(logits), written.shape[1]
        for other in self.other_ends:
            logits[:, self.end] = xp.logaddexp(logits[:, self.end], logits[:, other])
            logits[:, other] = -np.inf
        forced = None if step in self._free_steps else self._forced(xp, sentences, step)
        kept = forced and logits[forced]
        ending = logits[:, self.end].copy() if self.search.no_repeat else None

        logits.T[xp.asarray(self.unwritable)] = -np.inf
        if step < self.search.min_length:
            logits[:, self.end] = -np.inf
        if self.search.no_repeat:
            rows, tokens = repeats.after(written, self.search.no_repeat)
            logits[xp.asarray(rows), xp.asarray(tokens)] = -np.inf
            stuck = logits.max(axis=1) == -np.inf  # every token would repeat, so the text ends
            logits[:, self.end] = xp.where(stuck, ending, logits[:, self.end])
        if forced:
            logits[forced[0]] = -np.inf
            logits[forced] = kept

    def _forced(self, xp: Any, sentences: Ids, step: int) -> tuple[Array, Array] | None:
        """The rows whose next token is decided, and those tokens."""
        tokens = np.where(self.caps[sentences] <= step, self.end, -1)
        if self.prefixes is not None and step < self.prefixes.shape[1]:
            tokens = np.where(tokens < 0, self.prefixes[sentences, step], tokens)
        (rows,) = (tokens >= 0).nonzero()
        return (xp.asarray(rows), xp.asarray(tokens[rows])) if len(rows) else None


class Repeats:
    """An index of one batch's output, so that a step does not search all that came before."""

    def __init__(self) -> None:
        self.steps: dict[int, array[int]] = defaultdict(lambda: array("q"))  # by what came before

    def after(self, written: Ids, n: int) -> tuple[Ids, Ids]:
        """The rows and tokens that would complete an n-gram for the second time.

        Call it at every step. The index is shared by the rows, so a beam may reorder them.
        """
        step = written.shape[1]
        if step < n - 1:
            return written[:0, :0].ravel(), written[:0, :0].ravel()
        latest = written[:, step - n + 1 :]  # (rows, n - 1)
        lists = [self.steps[key] for key in {hash(tuple(row)) for row in latest.tolist()}]
        earlier = np.concatenate(lists) if len(lists) == 1 else np.unique(np.concatenate(lists))
        for steps in lists:
            steps.append(step)
        before = written[:, earlier[:, None] + np.arange(1 - n, 0)]  # (rows, earlier, n - 1)
        rows, which = (before == latest[:, None]).all(axis=2).nonzero()
        return rows, written[rows, earlier[which]]


def best_extensions(
    logits: Array,
    totals: Array,
    count: int,
    rules: Rules,
    live: Ids,
    written: Ids,
    repeats: Repeats,
) -> tuple[Array, Ids, Ids]:
    """Each live sentence's `count` best extensions that the rules allow, best first.

    `totals` are the log-probabilities of its rows so far: (sentences, width). Returns those of the
    extensions, the rows that they extend, and their tokens, each (sentences, count).
    """
    sentences, width = totals.shape
    count = min(count, width * logits.shape[1])
    kernels = search_kernels(logits)
    log_totals, banned = _NO_TOTALS, rules.bans(written.shape[1])
    if kernels is None or banned is None:
        log_totals, banned = log_sum_exp(logits), _NO_BANS
        rules.apply(logits, live.repeat(width), written, repeats)
    if kernels is not None:
        return kernels.best_extensions(logits, log_totals, banned, totals, count)  # type: ignore[no-any-return]

    k = min(count, logits.shape[1])
    values, ids = top_k(logits, k)  # (sentences * width, k)
    extended = totals.reshape(-1, 1) + to_host(values - log_totals[:, None])
    order = (-extended).reshape(sentences, -1).argsort(kind="stable")[:, :count]
    order = order + np.arange(0, extended.size, width * k)[:, None]
    return extended.take(order), order // k, to_host(ids).take(order)


def search_kernels(logits: Array) -> Any:
    """The CPU's kernels for choosing tokens, or None if they cannot take these logits."""
    suits = type(logits) is np.ndarray and logits.dtype == np.float32 and logits.flags.carray
    return _kernels() if suits and kernels_on.get() else None


@cache
def _kernels() -> Any:
    return importlib.import_module("minitrans_kernels.cpu.program") if kernels_for(np) else None

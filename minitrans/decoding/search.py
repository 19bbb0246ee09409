"""The options of decoding, and the rules that they put on each step's logits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from ..backend import Array, Ids, array_module
from ..config import Config, Count, Range, Weight
from ..errors import InputError
from ..limits import MAX_BEAM

Beam = Annotated[int, Range(1, MAX_BEAM)]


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


@dataclass(frozen=True)
class Rules:
    """Which tokens may come next in each sentence of a batch."""

    search: Search
    end: int
    unwritable: Ids
    caps: Ids  # (sentences,) the end symbol is forced after this many tokens
    prefixes: Ids = None  # (sentences, longest) forced first tokens, then -1

    @cached_property
    def _free_steps(self) -> range:
        """The steps at which no sentence has a token forced on it."""
        return range(0 if self.prefixes is None else self.prefixes.shape[1], self.caps.min())

    def apply(self, logits: Array, sentences: Ids, written: Ids) -> None:
        """Set forbidden logits to -inf. Row i continues `written[i]` in `sentences[i]`."""
        xp, step, n = array_module(logits), written.shape[1], self.search.no_repeat
        forced = None if step in self._free_steps else self._forced(xp, sentences, step)
        kept = forced and logits[forced]

        logits.T[xp.asarray(self.unwritable)] = -np.inf
        if step < self.search.min_length:
            logits[:, self.end] = -np.inf
        if 0 < n <= step:
            grams = np.lib.stride_tricks.sliding_window_view(written, n, axis=1)
            row, at = np.nonzero((grams[..., :-1] == written[:, None, step - n + 1 :]).all(axis=2))
            logits[xp.asarray(row), xp.asarray(grams[row, at, -1])] = -np.inf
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

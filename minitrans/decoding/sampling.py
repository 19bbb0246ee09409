"""Greedy decoding and sampling: one hypothesis for each sentence."""

from collections.abc import Iterator

import numpy as np

from ..backend import Array, Ids, array_module, to_host
from ..ops.activations import softmax
from ..ops.dropout import mix_keys
from ..ops.loss import log_sum_exp, pick, top_k
from .feeder import Feeder
from .search import Hypothesis, Repeats, Rules, Search, best_extensions, search_kernels


def truncate(probabilities: Array, top_p: float) -> Array:
    """Of sorted probabilities, keep the fewest that add up to top_p, and renormalise."""
    kept = probabilities * (probabilities.cumsum(axis=1, dtype=np.float64) - probabilities < top_p)
    return kept / kept.sum(axis=1, keepdims=True)


def _coldness(search: Search) -> float:
    """1 / temperature, within what float32 holds"""
    return min(max(1 / search.temperature, 1e-30), 1e30)


def draw(logits: Array, search: Search, uniform: list[float]) -> tuple[Array, Array]:
    """(rows, 1) each: the logit and the id of a token drawn by temperature, top-k and top-p."""
    xp, size, values, ids = array_module(logits), logits.shape[1], logits, None
    if 0 < search.top_k < min(size, 512):
        values, ids = top_k(logits, search.top_k)
    elif search.top_k or search.top_p < 1:
        ids = xp.argsort(-logits)[:, : search.top_k or size]
        values = xp.take_along_axis(logits, ids, axis=1)
    scaled = values - values.max(axis=1, keepdims=True)
    scaled *= _coldness(search)
    p = softmax(scaled)
    choice = pick(p if search.top_p == 1 else truncate(p, search.top_p), uniform)[:, None]
    rows = xp.arange(len(choice))[:, None]
    return values[rows, choice], choice if ids is None else ids[rows, choice]


def _next_tokens(
    logits: Array, uniform: list[float], rules: Rules, live: Ids, written: Ids, repeats: Repeats
) -> tuple[Array, Ids]:
    """(rows, 1) each: the log-probability and the id of a drawn token that the rules allow."""
    search, kernels, banned = rules.search, search_kernels(logits), rules.bans(written.shape[1])
    if kernels and banned is not None and not search.top_k and search.top_p == 1:
        return kernels.drawn_tokens(logits, banned, _coldness(search), uniform)  # type: ignore[no-any-return]
    log_totals = log_sum_exp(logits)
    rules.apply(logits, live, written, repeats)
    values, drawn = draw(logits, search, uniform)
    return to_host(values - log_totals[:, None]), to_host(drawn)


class Sampler:
    """Continues each row of `start` until the end symbol. A temperature of 0 is greedy.

    Each sentence has its own random key, so its neighbours do not change what it draws.
    """

    def __init__(self, stepper: Feeder, start: Ids, rules: Rules, keys: list[int]) -> None:
        self.stepper = stepper
        self.start = start
        self.rules = rules
        self.keys = keys
        self.found: list[list[Hypothesis]] = [[] for _ in start]
        self.stopped: set[int] = set()  # add a sentence here to end it after its latest token

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """(sentence, token) as each is drawn, without the end symbols."""
        rules, search, repeats = self.rules, self.rules.search, Repeats()
        live, tokens = np.arange(len(self.start)), self.start
        written = np.empty((len(live), rules.caps.max() + 1), np.int64)  # a row for each of `live`
        totals = [0.0] * len(live)
        for step in range(written.shape[1]):
            logits = self.stepper.feed(tokens)  # (live, vocabulary)
            sentences = live.tolist()
            if search.temperature:
                uniform = [(mix_keys(self.keys[s], step) + 0.5) / 2**32 for s in sentences]
                log_ps, tokens = _next_tokens(
                    logits, uniform, rules, live, written[:, :step], repeats
                )
            else:
                log_ps, _, tokens = best_extensions(
                    logits, np.zeros((len(live), 1)), 1, rules, live, written[:, :step], repeats
                )
            written[:, step : step + 1] = tokens  # (live, 1)
            going = []
            chosen = zip(sentences, tokens.tolist(), log_ps.tolist(), strict=True)
            for i, (s, [token], [log_p]) in enumerate(chosen):
                allowed = log_p > -np.inf  # the rules may leave no token at all
                totals[s] += log_p if allowed else 0
                ended = token == rules.end or not allowed
                if not ended:
                    yield s, token
                if ended or s in self.stopped:
                    ids = written[i, : step + (not ended)].tolist()
                    capped = ended and rules.is_capped(s, step, log_p)
                    self.found[s].append(
                        Hypothesis(ids, totals[s] / search.penalty(step + 1), capped)
                    )
                else:
                    going.append(i)
            if not going:
                break
            if len(going) < len(live):
                live, tokens, written = live[going], tokens[going], written[going]
                self.stepper.select(np.array(going))


def sample(stepper: Feeder, start: Ids, rules: Rules, keys: list[int]) -> list[list[Hypothesis]]:
    sampler = Sampler(stepper, start, rules, keys)
    for _ in sampler:
        pass
    return sampler.found

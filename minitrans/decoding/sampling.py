"""Greedy decoding and sampling: one hypothesis for each sentence."""

import numpy as np

from .. import ops
from ..backend import Array, Ids, array_module, to_host
from ..ops.dropout import mix_keys
from .search import Hypothesis, Rules, Search
from .stepper import Feeder


def truncate(probabilities: Array, top_p: float) -> Array:
    """Of falling probabilities, keep the fewest that add up to top_p, and renormalise."""
    kept = probabilities * (probabilities.cumsum(axis=1, dtype=np.float64) - probabilities < top_p)
    return kept / kept.sum(axis=1, keepdims=True)


def draw(logits: Array, search: Search, uniform: list[float]) -> tuple[Array, Array]:
    """(rows, 1) each: the logit and the id of a token drawn by temperature, top-k and top-p."""
    xp, size, values, ids = array_module(logits), logits.shape[1], logits, None
    if 0 < search.top_k < min(size, 512):
        values, ids = ops.top_k(logits, search.top_k)
    elif search.top_k or search.top_p < 1:
        ids = xp.argsort(-logits)[:, : search.top_k or size]
        values = xp.take_along_axis(logits, ids, axis=1)
    scaled = values - values.max(axis=1, keepdims=True)
    scaled *= min(max(1 / search.temperature, 1e-30), 1e30)  # so that float32 holds it
    p = ops.softmax(scaled)
    choice = ops.pick(p if search.top_p == 1 else truncate(p, search.top_p), uniform)[:, None]
    rows = xp.arange(len(choice))[:, None]
    return values[rows, choice], choice if ids is None else ids[rows, choice]


def sample(stepper: Feeder, start: Ids, rules: Rules, keys: list[int]) -> list[list[Hypothesis]]:
    """Continue each row of `start` until the end symbol. A temperature of 0 is greedy.

    Each sentence has its own random key, so its neighbours do not change what it draws.
    """
    search, live, tokens = rules.search, np.arange(len(start)), start
    found: list[list[Hypothesis]] = [[] for _ in live]
    written = np.empty((len(live), rules.caps.max() + 1), np.int64)  # a row for each live sentence
    totals = [0.0] * len(live)
    for step in range(written.shape[1]):
        logits = stepper.feed(tokens)  # (live, vocabulary)
        log_totals = ops.log_sum_exp(logits)
        rules.apply(logits, live, written[:, :step])
        if search.temperature:
            uniform = [(mix_keys(keys[s], step) + 0.5) / 2**32 for s in live.tolist()]
            values, tokens = draw(logits, search, uniform)
        else:
            values, tokens = ops.top_k(logits, 1)
        written[:, step : step + 1] = tokens = to_host(tokens)
        going = []
        log_ps = to_host(values[:, 0] - log_totals).tolist()
        for i, ([token], log_p) in enumerate(zip(tokens.tolist(), log_ps, strict=True)):
            allowed = log_p > -np.inf  # the rules may leave no token at all
            totals[i] += log_p if allowed else 0
            if allowed and token != rules.end:
                going.append(i)
            else:
                score = totals[i] / search.penalty(step + 1)
                found[live[i]].append(Hypothesis(written[i, :step].tolist(), score))
        if not going:
            break
        if len(going) < len(live):
            live, tokens, written = live[going], tokens[going], written[going]
            totals = [totals[i] for i in going]
            stepper.select(np.array(going))
    return found

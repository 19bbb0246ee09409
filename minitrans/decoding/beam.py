"""Beam search over a batch of sentences."""

import numpy as np

from .. import ops
from ..backend import Array, Ids, to_host
from .search import Hypothesis, Rules
from .stepper import Feeder


def beam_search(stepper: Feeder, start: Ids, rules: Rules) -> list[list[Hypothesis]]:
    """The `n_best` hypotheses of each sentence, best first."""
    search, count = rules.search, len(start)
    finished: list[list[Hypothesis]] = [[] for _ in range(count)]
    to_beat = np.full(count, -np.inf)  # the n-th best finished score
    live, tokens = np.arange(count), start
    totals = np.zeros((count, 1))  # (live, width) log-probabilities; a beam starts one wide
    written = np.zeros((count, 0), np.int64)  # (live * width, steps)
    while len(live):
        totals, parents, tokens = _extend(stepper.feed(tokens), totals, written, live, rules)
        ends = tokens == rules.end
        scores = totals / search.penalty(written.shape[1] + 1)
        for i, j in zip(*np.nonzero(ends & (scores > to_beat[live, None])), strict=True):
            best = finished[live[i]]
            best.append(Hypothesis(written[parents[i, j]].tolist(), float(scores[i, j])))
            best.sort(key=lambda hypothesis: -hypothesis.score)
            del best[search.n_best :]
            if len(best) == search.n_best:
                to_beat[live[i]] = best[-1].score

        # A log-probability only falls, so the best that one can do is to last until the cap.
        totals = np.where(ends, -np.inf, totals)
        hope = totals.max(axis=1) / search.penalty(rules.caps[live] + 1)
        going = np.flatnonzero(hope > to_beat[live])
        kept = going[:, None], np.argsort(-totals[going], kind="stable")[:, : search.beam]
        live, totals = live[going], totals[kept]
        parents, tokens = parents[kept].ravel(), tokens[kept].reshape(-1, 1)
        written = np.hstack([written[parents], tokens])
        stepper.select(parents)
    return [best or [Hypothesis([], -np.inf)] for best in finished]


def _extend(
    logits: Array, totals: Array, written: Ids, live: Ids, rules: Rules
) -> tuple[Array, Ids, Ids]:
    """Each sentence's 2 * beam best extensions, of which at most half can end it.

    Returns their log-probabilities, the rows that they extend, and their tokens.
    """
    sentences, width = totals.shape
    k = min(2 * rules.search.beam, logits.shape[1])
    log_totals = ops.log_sum_exp(logits)
    rules.apply(logits, live.repeat(width), written)
    values, ids = ops.top_k(logits, k)  # (sentences * width, k)
    extended = totals.reshape(-1, 1) + to_host(values - log_totals[:, None])
    order = np.argsort(-extended.reshape(sentences, -1), kind="stable")[:, : 2 * rules.search.beam]
    order += np.arange(sentences)[:, None] * width * k
    return extended.ravel()[order], order // k, to_host(ids).ravel()[order]

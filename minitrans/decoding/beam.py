"""Beam search over a batch of sentences."""

import numpy as np

from .. import ops
from ..backend import Array, Ids, to_host
from .search import Hypothesis, Repeats, Rules
from .stepper import Feeder


def beam_search(stepper: Feeder, start: Ids, rules: Rules) -> list[list[Hypothesis]]:
    """The `n_best` hypotheses of each sentence, best first."""
    search, count = rules.search, len(start)
    finished: list[list[Hypothesis]] = [[] for _ in range(count)]
    to_beat = np.full(count, -np.inf)  # the n-th best finished score
    live, tokens = np.arange(count), start
    totals = np.zeros((count, 1))  # (live, width) log-probabilities; a beam starts one wide
    written = np.zeros((count, 0), np.int64)  # (live * width, steps)
    most_penalty = search.penalty(rules.caps + 1)
    repeats = Repeats()
    while len(live):
        logits, before = stepper.feed(tokens), totals  # (live * width, vocabulary)
        log_totals = ops.log_sum_exp(logits)
        rules.apply(logits, live.repeat(totals.shape[1]), written, repeats)
        totals, parents, tokens = _extend(logits, log_totals, totals, search.beam)
        ends = (tokens == rules.end).nonzero()
        if len(ends[0]):
            length = written.shape[1]
            penalty = search.penalty(length + 1)
            for s, row, total in zip(
                live[ends[0]], parents[ends], totals[ends].tolist(), strict=True
            ):
                if total / penalty > to_beat[s]:
                    capped = rules.is_capped(s, length, total - before.flat[row])
                    hypothesis = Hypothesis(written[row].tolist(), total / penalty, capped)
                    to_beat[s] = _admit(hypothesis, finished[s], search.n_best)
            totals[ends] = -np.inf
            order = np.arange(len(live))[:, None], (-totals).argsort(kind="stable")
            totals, parents, tokens = totals[order], parents[order], tokens[order]

        # A log-probability only falls, so the best that one can do is to last until the cap.
        (going,) = (totals[:, 0] / most_penalty[live] > to_beat[live]).nonzero()
        kept = going if len(going) < len(live) else slice(None), slice(search.beam)
        live, totals = live[kept[0]], totals[kept]
        parents, tokens = parents[kept].ravel(), tokens[kept].reshape(-1, 1)
        written = np.concatenate([written.take(parents, axis=0), tokens], axis=1)
        stepper.select(parents)
    return [best or [Hypothesis([], -np.inf)] for best in finished]


def _admit(new: Hypothesis, best: list[Hypothesis], count: int) -> float:
    """Keep the `count` best, best first. Returns the score that the next one must beat."""
    best.append(new)
    best.sort(key=lambda hypothesis: -hypothesis.score)
    del best[count:]
    return best[-1].score if len(best) == count else -np.inf


def _extend(logits: Array, log_totals: Array, totals: Array, beam: int) -> tuple[Array, Ids, Ids]:
    """Each sentence's 2 * beam best extensions, best first. At most half of them can end it.

    Returns their log-probabilities, the rows that they extend, and their tokens.
    """
    sentences, width = totals.shape
    k = min(2 * beam, logits.shape[1])
    values, ids = ops.top_k(logits, k)  # (sentences * width, k)
    extended = totals.reshape(-1, 1) + to_host(values - log_totals[:, None])
    order = (-extended).reshape(sentences, -1).argsort(kind="stable")[:, : 2 * beam]
    order = order + np.arange(0, extended.size, width * k)[:, None]
    return extended.take(order), order // k, to_host(ids).take(order)

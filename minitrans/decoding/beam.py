"""Beam search over a batch of sentences."""

import numpy as np

from ..backend import Ids
from .feeder import Feeder
from .search import Hypothesis, Repeats, Rules, best_extensions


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
        totals, parents, tokens = best_extensions(
            logits, totals, 2 * search.beam, rules, live, written, repeats
        )  # at most half of them can be the end symbol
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

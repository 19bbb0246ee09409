"""Parallel decoding: fill all the output positions, or slots, in a few passes.

The start symbol, which such a model needs for nothing else, is the empty slot and CTC's blank.
"""

from collections.abc import Callable

import numpy as np

from ..backend import Array, Ids, array_module, to_host
from ..ops.loss import log_softmax, log_sum_exp, top_k
from ..packing import Packing, Sequences
from ..special import START
from .search import Hypothesis, Rules


def likely_lengths(logits: Array, sources: Ids, reach: int, rules: Rules) -> tuple[Packing, Array]:
    """The `beam` likeliest numbers of slots, within `reach` of each source's length."""
    log_p, classes = map(
        to_host, top_k(log_softmax(logits), min(rules.search.beam, logits.shape[1]))
    )
    lengths = sources[:, None] + classes - reach
    return Packing(np.clip(lengths, 1, rules.caps[:, None] + 1).ravel()), log_p.ravel()


def remask_counts(lengths: Ids, iteration: int, iterations: int) -> Ids:
    """floor(N (T - t) / T) in whole numbers, and at least one"""
    return np.maximum(lengths * (iterations - iteration) // iterations, 1)


def fill_in(
    logits_of: Callable[[Sequences], Array],
    slots: Packing,
    length_log_p: Array,
    method: str,
    rules: Rules,
) -> list[list[Hypothesis]]:
    """A sentence may have several rows of slots, which are ranked by log-probability per slot."""
    search = rules.search
    banned = rules.unwritable[rules.unwritable != START] if method == "ctc" else rules.unwritable

    def predict(inputs: Sequences) -> tuple[Ids, Array]:
        logits = logits_of(inputs)
        log_totals = log_sum_exp(logits)
        logits[:, array_module(logits).asarray(banned)] = -np.inf
        values, ids = top_k(logits, 1)
        return to_host(ids)[:, 0], to_host(values[:, 0] - log_totals)

    ids, log_p = predict(Sequences(np.full(slots.tokens, START), slots))
    for t in range(1, search.iterations if method == "mask_predict" else 0):
        again = slots.lowest(log_p, remask_counts(slots.lengths, t, search.iterations))
        new_ids, new_log_p = predict(Sequences(np.where(again, START, ids), slots))
        ids, log_p = np.where(again, new_ids, ids), np.where(again, new_log_p, log_p)

    ends = np.cumsum(ids == rules.end)
    kept = ends == np.append(0, ends)[slots.starts][slots.owners]  # before the first end symbol
    if method == "ctc":
        kept &= (ids != START) & ((ids != np.roll(ids, 1)) | (slots.places == 0))
    texts = Sequences(ids[kept], Packing(np.bincount(slots.owners[kept], minlength=len(slots))))
    scores = (np.bincount(slots.owners, log_p) + length_log_p) / slots.lengths
    tries = len(slots) // len(rules.caps)
    unended = np.bincount(slots.owners, ids == rules.end) == 0
    full = slots.lengths > rules.caps.repeat(tries) if method != "canvas" else True
    capped = unended & full & (method != "ctc")
    found = list(map(Hypothesis, texts.tolist(), scores.tolist(), capped.tolist()))
    return [_best(found[i : i + tries], search.n_best) for i in range(0, len(found), tries)]


def _best(found: list[Hypothesis], count: int) -> list[Hypothesis]:
    if len(found) == 1:
        return found
    distinct: dict[tuple[int, ...], Hypothesis] = {}
    for hypothesis in sorted(found, key=lambda hypothesis: -hypothesis.score):
        distinct.setdefault(tuple(hypothesis.ids), hypothesis)
    return list(distinct.values())[:count]

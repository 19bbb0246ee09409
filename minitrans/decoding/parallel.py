"""Decoding for the non-autoregressive model: a few passes, however long the output."""

import numpy as np

from .. import ops
from ..backend import Array, Ids, array_module, to_host
from ..errors import InputError
from ..layers import Memory, Run
from ..models.nat import NAT, PLACEHOLDER, blank_slots
from ..ops.ctc import BLANK
from ..packing import Packing, Sequences
from .search import Hypothesis, Rules, Search


def refuse_stepwise_options(model: NAT, search: Search, prefix: bool) -> None:
    names = ["temperature", "min_length", "max_length", "no_repeat", "noise"]
    for name in [name for name in names if getattr(search, name)] + ["prefix"] * prefix:
        raise InputError(f"{name} needs a model that writes token by token, not arch=nat")
    if search.beam > 1 and not model.config.predicts_length:
        raise InputError(f"beam has no meaning with nat_method={model.config.nat_method}")


def remask_counts(lengths: Ids, iteration: int, iterations: int) -> Ids:
    """floor(N (T - t) / T) in whole numbers, and at least one"""
    return np.maximum(lengths * (iterations - iteration) // iterations, 1)


def decode_parallel(model: NAT, source: Sequences, rules: Rules) -> list[list[Hypothesis]]:
    """The beam is the number of lengths to try. They are ranked by log-probability a slot."""
    memory, _ = model.encode(source, Run())
    assert memory is not None
    method, search = model.config.nat_method, rules.search
    if model.config.predicts_length:
        slots, length_log_p = _likely_lengths(model, memory, rules)
        memory.packing = memory.packing.select(
            np.arange(len(source)).repeat(len(slots) // len(source))
        )
    else:
        slots, length_log_p = model.canvas(source.packing), 0
    banned = rules.unwritable[rules.unwritable != BLANK] if method == "ctc" else rules.unwritable

    def predict(inputs: Sequences) -> tuple[Ids, Array]:
        logits, _ = model.decode(inputs, memory, Run())
        log_totals = ops.log_sum_exp(logits)
        logits[:, array_module(logits).asarray(banned)] = -np.inf
        values, ids = ops.top_k(logits, 1)
        return to_host(ids)[:, 0], to_host(values[:, 0] - log_totals)

    ids, log_p = predict(blank_slots(slots))
    for t in range(1, search.iterations if method == "mask_predict" else 0):
        again = slots.lowest(log_p, remask_counts(slots.lengths, t, search.iterations))
        new_ids, new_log_p = predict(Sequences(np.where(again, PLACEHOLDER, ids), slots))
        ids, log_p = np.where(again, new_ids, ids), np.where(again, new_log_p, log_p)

    ends = np.cumsum(ids == rules.end)
    kept = ends == np.append(0, ends)[slots.starts][slots.owners]  # before the first end symbol
    if method == "ctc":
        kept &= (ids != BLANK) & ((ids != np.roll(ids, 1)) | (slots.places == 0))
    texts = Sequences(ids[kept], Packing(np.bincount(slots.owners[kept], minlength=len(slots))))
    scores = (np.bincount(slots.owners, log_p) + length_log_p) / slots.lengths
    tries = len(slots) // len(source)
    unended = np.bincount(slots.owners, ids == rules.end) == 0
    full = slots.lengths > rules.caps.repeat(tries) if model.config.predicts_length else True
    capped = unended & full & (method != "ctc")
    found = list(map(Hypothesis, texts.tolist(), scores.tolist(), capped.tolist()))
    return [_best(found[i : i + tries], search.n_best) for i in range(0, len(found), tries)]


def _likely_lengths(model: NAT, memory: Memory, rules: Rules) -> tuple[Packing, Array]:
    logits, _ = model.length_logits(memory, Run())
    k = min(rules.search.beam, logits.shape[1])
    log_p, classes = map(to_host, ops.top_k(ops.log_softmax(logits), k))
    lengths = memory.packing.lengths[:, None] + classes - model.config.length_range
    return Packing(np.clip(lengths, 1, rules.caps[:, None] + 1).ravel()), log_p.ravel()


def _best(found: list[Hypothesis], count: int) -> list[Hypothesis]:
    if len(found) == 1:
        return found
    distinct: dict[tuple[int, ...], Hypothesis] = {}
    for hypothesis in sorted(found, key=lambda hypothesis: -hypothesis.score):
        distinct.setdefault(tuple(hypothesis.ids), hypothesis)
    return list(distinct.values())[:count]

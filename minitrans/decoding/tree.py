"""Score a fixed set of outputs along the tree of their shared prefixes."""

import numpy as np

from ..backend import Array, Ids, array_module, to_host
from ..ops.loss import log_sum_exp
from .feeder import Feeder

LABEL_BEAM = 8  # where only the best label is wanted, as in validation


def along_tree(
    stepper: Feeder, tokens: Ids, labels: list[tuple[int, ...]], beam: int | None = None
) -> Array:
    """(sentences, labels) log P(label) after (sentences, count) start symbols or prompts

    A `beam` seeks only the best label, and gives -inf for those that it drops. No label is likelier
    than its prefix, so a prefix continues only while it beats every finished label and is among
    the `beam` likeliest. That never loses a best label with a probability over 1 / (beam + 1).
    """
    count = len(tokens)
    found = np.full((count, len(labels)), -np.inf)
    nodes: dict[tuple[int, ...], int] = {(): 0}  # the beginnings that go on, each with its column
    totals = np.zeros((count, 1))  # (sentences, nodes) their log P
    rows = np.arange(count)[:, None]  # (sentences, nodes) their rows in the stepper, or -1
    for depth in range(1, max(map(len, labels)) + 1):
        logits = stepper.feed(tokens)  # (rows, vocabulary)
        xp = array_module(logits)
        ending = [i for i, label in enumerate(labels) if len(label) == depth]
        going = list(dict.fromkeys(label[:depth] for label in labels if len(label) > depth))
        children = going + [labels[i] for i in ending]
        parents = [nodes[child[:-1]] for child in children]
        last, rows = np.array([child[-1] for child in children]), rows[:, parents]
        on_device = xp.asarray(rows)
        log_p = to_host(logits[on_device, xp.asarray(last)] - log_sum_exp(logits)[on_device])
        totals = np.where(rows >= 0, totals[:, parents] + log_p, -np.inf)  # (sentences, children)
        found[:, ending], totals = totals[:, len(going) :], totals[:, : len(going)]

        kept = np.ones(totals.shape, bool)
        if beam is not None:
            ranks = np.argsort(np.argsort(-totals, axis=1), axis=1)
            kept = (ranks < beam) & (totals > found.max(axis=1, keepdims=True))
        sentences, columns = np.nonzero(kept)
        if not len(sentences):
            break
        stepper.select(rows[sentences, columns])
        tokens, rows = last[columns, None], np.full(kept.shape, -1)
        rows[kept] = np.arange(len(sentences))
        nodes = {node: column for column, node in enumerate(going)}
    return found

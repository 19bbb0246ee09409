"""Scoring a closed set of outputs along the tree of their shared beginnings."""

import numpy as np

from ..backend import Array, Ids, array_module, to_host
from ..ops.loss import log_sum_exp
from .feeder import Feeder


def along_tree(stepper: Feeder, tokens: Ids, labels: list[tuple[int, ...]]) -> Array:
    """(sentences, labels) log P(label) after (sentences, count) start symbols or prompts"""
    count = len(tokens)
    totals: dict[tuple[int, ...], Array] = {(): np.zeros(count)}  # of each beginning of a label
    nodes: dict[tuple[int, ...], int] = {(): 0}  # those that go on, each with its row
    for depth in range(1, max(map(len, labels)) + 1):
        logits = stepper.feed(tokens)  # (sentences * nodes, vocabulary)
        xp = array_module(logits)
        first_rows = np.arange(count)[:, None] * len(nodes)
        children = sorted({label[:depth] for label in labels if len(label) >= depth})
        rows = xp.asarray(first_rows + [nodes[child[:-1]] for child in children])
        last = xp.asarray(np.array([child[-1] for child in children]))
        log_p = to_host(logits[rows, last] - log_sum_exp(logits)[rows])  # (sentences, children)
        for child, column in zip(children, log_p.T, strict=True):
            totals[child] = totals[child[:-1]] + column
        going = sorted({label[:depth] for label in labels if len(label) > depth})
        if going:
            stepper.select((first_rows + [nodes[node[:-1]] for node in going]).ravel())
            tokens = np.tile([node[-1] for node in going], count)[:, None]
            nodes = {node: row for row, node in enumerate(going)}
    return np.stack([totals[label] for label in labels], axis=1)

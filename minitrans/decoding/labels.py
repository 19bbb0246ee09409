"""When the targets are a closed set, every one of them is scored, and there is no search."""

import numpy as np

from .. import ops
from ..backend import Array, array_module, to_host
from ..models import Model
from ..packing import Batch, Sequences
from .choose import stepper_for


def label_log_probabilities(
    model: Model, source: Sequences, labels: list[list[int]], start: int, end: int
) -> Array:
    """(sentences, labels) log P(label | source, and that the output is one of the labels)"""
    ended = [(*label, end) for label in labels]
    if model.stepwise:
        log_p = _along_tree(model, source, ended, start)
    else:
        batches = (Batch.of_pairs(source, Sequences.of([x] * len(source)), start) for x in ended)
        log_p = -np.stack([model.negative_log_likelihood(batch) for batch in batches], axis=1)
    return log_p - np.logaddexp.reduce(log_p, axis=1, keepdims=True)


def _along_tree(
    model: Model, source: Sequences, labels: list[tuple[int, ...]], start: int
) -> Array:
    """The source is encoded once, and labels that begin alike share those steps."""
    stepper, count = stepper_for(model, source), len(source)
    totals: dict[tuple[int, ...], Array] = {(): np.zeros(count)}  # of each beginning of a label
    nodes: dict[tuple[int, ...], int] = {(): 0}  # those that go on, each with its row
    tokens = np.full((count, 1), start)
    for depth in range(1, max(map(len, labels)) + 1):
        logits = stepper.feed(tokens)  # (sentences * nodes, vocabulary)
        xp = array_module(logits)
        first_rows = np.arange(count)[:, None] * len(nodes)
        children = sorted({label[:depth] for label in labels if len(label) >= depth})
        rows = xp.asarray(first_rows + [nodes[child[:-1]] for child in children])
        last = xp.asarray(np.array([child[-1] for child in children]))
        log_p = to_host(logits[rows, last] - ops.log_sum_exp(logits)[rows])  # (sentences, children)
        for child, column in zip(children, log_p.T, strict=True):
            totals[child] = totals[child[:-1]] + column
        going = sorted({label[:depth] for label in labels if len(label) > depth})
        if going:
            stepper.select((first_rows + [nodes[node[:-1]] for node in going]).ravel())
            tokens = np.tile([node[-1] for node in going], count)[:, None]
            nodes = {node: row for row, node in enumerate(going)}
    return np.stack([totals[label] for label in labels], axis=1)

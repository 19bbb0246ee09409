"""When the targets are a closed set, every one of them is scored, and there is no search."""

import numpy as np

from ..backend import Array
from ..models import Model
from ..packing import Batch, Sequences
from .choose import stepper_for
from .tree import along_tree


def label_log_probabilities(
    model: Model, source: Sequences, labels: list[list[int]], start: int, end: int
) -> Array:
    """(sentences, labels) log P(label | source, and that the output is one of the labels)"""
    ended = [(*label, end) for label in labels]
    if model.stepwise:
        log_p = along_tree(stepper_for(model, source), np.full((len(source), 1), start), ended)
    else:
        batches = (Batch.of_pairs(source, Sequences.of([x] * len(source)), start) for x in ended)
        log_p = -np.stack([model.negative_log_likelihood(batch) for batch in batches], axis=1)
    return log_p - np.logaddexp.reduce(log_p, axis=1, keepdims=True)

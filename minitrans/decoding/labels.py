"""When the targets are a closed set, every one of them is scored, and there is no search."""

import numpy as np

from ..backend import Array
from ..models import Model
from ..packing import Batch, Sequences
from .choose import stepper_for
from .tree import along_tree

LABEL_BEAM = 8  # where only the best label is wanted, as in validation


def label_log_probabilities(
    model: Model,
    source: Sequences,
    labels: list[list[int]],
    start: int,
    end: int,
    beam: int | None = None,
) -> Array:
    """(sentences, labels) log P(label | source, and that the output is one of the labels)

    With a `beam`, the labels are those that it reaches: see `along_tree`.
    """
    ended = [(*label, end) for label in labels]
    if model.stepwise:
        starts = np.full((len(source), 1), start)
        log_p = along_tree(stepper_for(model, source), starts, ended, beam)
    else:
        batches = (Batch.of_pairs(source, Sequences.of([x] * len(source)), start) for x in ended)
        log_p = -np.stack([model.negative_log_likelihood(batch) for batch in batches], axis=1)
    return log_p - np.logaddexp.reduce(log_p, axis=1, keepdims=True)

"""The rows of slots that the non-autoregressive decoder reads and fills."""

import numpy as np

from ...backend import Ids
from ...packing import Packing, Sequences

PLACEHOLDER = 0  # the start symbol, which this model needs for nothing else
SHOWN_BLANK = 1  # the input for a slot that is known to be blank: the end symbol, which CTC lacks


def blank_slots(slots: Packing) -> Sequences:
    return Sequences(np.full(slots.tokens, PLACEHOLDER), slots)


def fill_slots(slots: Packing, target: Sequences) -> Ids:
    """The target in each row of slots, with its end symbol repeated to fill it."""
    last = target.packing.lengths[slots.owners] - 1
    return target.ids[target.packing.starts[slots.owners] + np.minimum(slots.places, last)]


def unended(target: Sequences) -> Sequences:
    packing = target.packing
    return Sequences(np.delete(target.ids, packing.offsets[1:] - 1), Packing(packing.lengths - 1))

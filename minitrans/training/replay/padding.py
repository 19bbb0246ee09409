"""Few sizes of batch, so that few graphs are needed."""

import numpy as np

from ...models import Model
from ...packing import Batch, Packing, Sequences

_FILLER = 16  # the most tokens in a sequence of padding


def rounded(tokens: int) -> int:
    """Up to a multiple of 32 or 128 and, past 4,096 tokens, by a sixteenth at most."""
    unit = 32 if tokens <= 128 else max(128, 1 << (tokens.bit_length() - 5))
    return -(-tokens // unit) * unit


def weighted(model: Model, batch: Batch, share: float) -> Batch:
    """With its source as the encoder reads it, and each token's share of the loss as its weight."""
    source = batch.source
    if source is not None and not source.unfolded:
        source = model.unfold(source)
        source = Sequences(source.ids, source.packing, unfolded=True)
    weights = np.full(len(batch.targets), share) if batch.weights is None else share * batch.weights
    return Batch(source, batch.inputs, batch.targets, weights)


def padded(batch: Batch, times: int = 1) -> Batch:
    """A weighted batch, with sequences of no weight that round up `times` the tokens of each side.

    They come last, so dropout is unchanged. None is longer than the longest real one.
    """
    sides = [side for side in (batch.inputs, batch.source) if side is not None]
    extras = [rounded(times * len(side.ids)) - len(side.ids) for side in sides]
    if not any(extras):
        return batch
    longest = max(1, min(_FILLER, *(side.packing.longest for side in sides)))
    count = -(-max(extras) // longest)

    def longer(values: np.ndarray, extra: int) -> np.ndarray:
        return np.concatenate([values, np.zeros(extra, values.dtype)])

    def fill(side: Sequences, extra: int) -> Sequences:
        lengths = np.concatenate([side.packing.lengths, (extra + np.arange(count)) // count])
        packing = Packing(lengths, before=side.packing.before)
        return Sequences(longer(side.ids, extra), packing, side.unfolded)

    source = None if batch.source is None else fill(batch.source, extras[1])
    targets, weights = longer(batch.targets, extras[0]), longer(batch.weights, extras[0])
    return Batch(source, fill(batch.inputs, extras[0]), targets, weights)


def backwards(batch: Batch) -> Batch:
    """Another weighted batch of the same size: this one from its last token to its first."""

    def turn(side: Sequences) -> Sequences:
        return Sequences(side.ids[::-1], Packing(side.packing.lengths[::-1]), side.unfolded)

    source = None if batch.source is None else turn(batch.source)
    return Batch(source, turn(batch.inputs), batch.targets[::-1], batch.weights[::-1])

"""Few sizes of `Batch`, so that few graphs are needed. Any other kind of batch stays as it is."""

from typing import Any

import numpy as np

from ...packing import Batch, Packing, Sequences

_FILLER = 16  # the most tokens in a sequence of padding


def rounded(tokens: int) -> int:
    """Up to a multiple of 32 or 128 and, past 4,096 tokens, by a sixteenth at most."""
    unit = 32 if tokens <= 128 else max(128, 1 << (tokens.bit_length() - 5))
    return -(-tokens // unit) * unit


def padded(model: Any, batch: Any, times: int = 1) -> Any:
    """With sequences of no weight in the loss, which round up `times` the tokens of each side.

    They come last, so dropout is unchanged. None is longer than the longest real one.
    """
    if type(batch) is not Batch:
        return batch
    source = batch.source
    if source is not None and not source.unfolded:  # it is what the encoder reads that counts
        source = model.unfold(source)
        source = Sequences(source.ids, source.packing, unfolded=True)
    weights = np.ones(len(batch.targets)) if batch.weights is None else batch.weights
    sides = [side for side in (batch.inputs, source) if side is not None]
    extras = [rounded(times * len(side.ids)) - len(side.ids) for side in sides]
    if not any(extras):
        return Batch(source, batch.inputs, batch.targets, weights)
    longest = max(1, min(_FILLER, *(side.packing.longest for side in sides)))
    count = -(-max(extras) // longest)

    def longer(values: np.ndarray, extra: int) -> np.ndarray:
        return np.concatenate([values, np.zeros(extra, values.dtype)])

    def fill(side: Sequences, extra: int) -> Sequences:
        lengths = np.concatenate([side.packing.lengths, (extra + np.arange(count)) // count])
        packing = Packing(lengths, before=side.packing.before)
        return Sequences(longer(side.ids, extra), packing, side.unfolded)

    source = None if source is None else fill(source, extras[1])
    targets, weights = longer(batch.targets, extras[0]), longer(weights, extras[0])
    return Batch(source, fill(batch.inputs, extras[0]), targets, weights)


def backwards(batch: Any) -> Any:
    """Another padded batch of the same size: this one from its last token to its first."""
    if type(batch) is not Batch:
        return batch

    def turn(side: Sequences) -> Sequences:
        return Sequences(side.ids[::-1], Packing(side.packing.lengths[::-1]), side.unfolded)

    source = None if batch.source is None else turn(batch.source)
    return Batch(source, turn(batch.inputs), batch.targets[::-1], batch.weights[::-1])

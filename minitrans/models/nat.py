"""The non-autoregressive Transformer: every output slot is predicted at once.

The decoder has no causal mask. Its input is a row of slots, each holding a known token or the
placeholder. The methods differ in how many slots there are:

length, mask_predict: as many as the target has tokens, which a classifier predicts.
canvas: a generous number; the output is cut at the first end symbol.
ctc: a generous number; repeats are merged and blanks dropped.
"""

import math

import numpy as np

from .. import ops
from ..backend import Array, Ids, to_host
from ..layers import AddStretchedSource, Backward, Linear, Memory, Run, Sequential
from ..layers.source import source_mean
from ..ops.contract import require
from ..ops.ctc import slots_needed
from ..packing import Batch, Packing, Sequences
from . import bytenet, transformer
from .base import Model
from .config import ModelConfig, Vocabulary
from .words import embeddings, with_head

PLACEHOLDER = 0  # the start symbol, which this model needs for nothing else


class NAT(Model):
    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        c, (source_embed, embed) = config, embeddings(config, vocabulary)
        require(source_embed is not None and not c.copy, "arch=nat needs pairs, and cannot copy")
        if c.nat_encoder == "bytenet":
            self.encoder = bytenet.encoder(c, vocabulary.source or 0)
        elif source_embed is not None:
            self.encoder = transformer.encoder(c, source_embed)
        # Empty slots are all alike, so they need absolute positions even beside rotary ones.
        placed = c.changed(positions="sinusoidal") if c.positions == "rotary" else c
        self.decoder = with_head(
            c,
            vocabulary,
            embed,
            source=AddStretchedSource(),
            **transformer.entrance(placed),
            **transformer.decoder_stack(c, causal=False, cross=True),
        )
        classes = 2 * c.length_range + 1 if self.config.predicts_length else 0
        self.length = Sequential(*([Linear(c.width, classes)] if classes else []))

    def length_logits(self, memory: Memory, run: Run) -> tuple[Array, Backward]:
        """(sequences, classes) scores of target length - source length + length_range"""
        mean, mean_backward = source_mean(memory)
        logits, length_backward = self.length(mean, run)
        return logits, lambda dlogits: mean_backward(length_backward(dlogits))

    def length_classes(self, source: Packing, target: Packing) -> Ids:
        reach = self.config.length_range
        return np.clip(target.lengths - source.lengths, -reach, reach) + reach

    def canvas(self, source: Packing) -> Packing:
        """Slots by the source's length alone."""
        return source.resized(lambda n: canvas_lengths(self.config, n))

    def slots(self, source: Packing, target: Sequences) -> Packing:
        """The slots in which a known target is scored. A canvas that is too small is widened."""
        if self.config.predicts_length:
            return target.packing
        canvas = self.canvas(source)
        return Packing(
            np.maximum(canvas.lengths, slots_for(self.config, target)), before=canvas.before
        )

    def forward(self, batch: Batch, run: Run) -> tuple[Array, Backward]:
        """The logits of empty slots. The batch's targets decide only how many there are."""
        source, target = batch.pair()
        empty = blank_slots(self.slots(source.packing, target))
        return super().forward(Batch(source, empty, empty.ids), run)

    def surprise(self, batch: Batch) -> Array:
        (source, target), run = batch.pair(), Run()
        memory, _ = self.encode(source, run)
        assert memory is not None
        slots = self.slots(source.packing, target)
        logits, _ = self.decode(blank_slots(slots), memory, run)
        if self.config.nat_method == "ctc":
            return to_host(ops.ctc(ops.log_softmax(logits), slots, unended(target))[0])
        losses = to_host(ops.cross_entropy(logits, fill_slots(slots, target)))
        nats = np.bincount(
            slots.owners, losses * (slots.places < target.packing.lengths[slots.owners])
        )
        if self.config.predicts_length:
            classes = self.length_classes(source.packing, slots)
            nats += to_host(ops.cross_entropy(self.length_logits(memory, run)[0], classes))
        return nats


def canvas_lengths(c: ModelConfig, source_lengths: Ids) -> Ids:
    slots = np.ceil(c.canvas_ratio * source_lengths) + c.canvas_extra
    return np.clip(slots, 1, c.position_limit).astype(np.int64)


def slots_for(c: ModelConfig, target: Sequences) -> Ids:
    """(sequences,) the fewest slots that can hold each target"""
    return slots_needed(unended(target)) if c.nat_method == "ctc" else target.packing.lengths


def blank_slots(slots: Packing) -> Sequences:
    return Sequences(np.full(slots.tokens, PLACEHOLDER), slots)


def fill_slots(slots: Packing, target: Sequences) -> Ids:
    """The target in each row of slots, with its end symbol repeated to fill it."""
    last = target.packing.lengths[slots.owners] - 1
    return target.ids[target.packing.starts[slots.owners] + np.minimum(slots.places, last)]


def unended(target: Sequences) -> Sequences:
    packing = target.packing
    return Sequences(np.delete(target.ids, packing.offsets[1:] - 1), Packing(packing.lengths - 1))


def fit_slots(source_lengths: Ids, target_lengths: Ids, needed: Ids) -> dict[str, float | int]:
    """A canvas that holds 999 targets in 1,000, and length classes that hold them all."""
    ratio = min(round(1.3 * float(needed.sum() / source_lengths.sum()), 2), 16.0)
    short = np.quantile(needed - np.ceil(ratio * source_lengths), 0.999, method="higher")
    reach = int(np.abs(target_lengths - source_lengths).max())
    return {"canvas_ratio": ratio, "canvas_extra": max(0, math.ceil(short)), "length_range": reach}

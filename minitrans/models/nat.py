"""The non-autoregressive Transformer (Gu et al. 2018): every output slot is predicted at once.

The decoder has no causal mask. Its input is a row of slots, each holding a known token or the
placeholder. The methods differ in how many slots there are:

length, mask_predict: as many as the target has tokens, which a classifier predicts.
canvas: a generous number; the output is cut at the first end symbol.
ctc: a generous number; repeats are merged and blanks dropped.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from .. import ops
from ..backend import Array, Ids, to_host
from ..config import Range
from ..layers import AddStretchedSource, Backward, Dropout, Linear, Memory, Run, Sequential
from ..layers.source import source_mean
from ..ops.contract import require
from ..ops.ctc import BLANK, best_path, slots_needed
from ..packing import Batch, Packing, Sequences
from . import bytenet, transformer
from .base import Model, embeddings, head
from .config import Vocabulary
from .objective import Loss, Objective, token_loss

PLACEHOLDER = 0  # the start symbol, which this model needs for nothing else
SHOWN_BLANK = 1  # the input for a slot that is known to be blank: the end symbol, which CTC lacks
_LENGTH_WEIGHT = 0.1
_ORDER, _COUNT = 1, 2  # sites of the random numbers


class NATSettings(transformer.TransformerSettings, bytenet.ConvolutionSettings):
    nat_method: Literal["ctc", "length", "canvas", "mask_predict"] = "ctc"
    nat_encoder: Literal["bytenet", "transformer"] = "bytenet"
    canvas_ratio: Annotated[float, Range(0, 16)] = 2.0
    canvas_extra: Annotated[int, Range(0, 8192)] = 4
    length_range: Annotated[int, Range(0, 4096)] = 128
    glancing: bool = False

    @property
    def predicts_length(self) -> bool:
        """Whether the model chooses its number of slots."""
        return self.nat_method in ("length", "mask_predict")


class NAT(Model):
    Settings = NATSettings
    stepwise = False

    def __init__(self, config: NATSettings, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        c = config
        source_embed, embed = embeddings(c, vocabulary)
        require(source_embed is not None, "arch=nat needs pairs")
        if c.nat_encoder == "bytenet":
            self.encoder = bytenet.encoder(c, vocabulary.source or 0)
        elif source_embed is not None:
            self.encoder = transformer.encoder(c, source_embed)
        # Empty slots are all alike, so they need absolute positions even beside rotary ones.
        placed = c.changed(positions="sinusoidal") if c.positions == "rotary" else c
        self.decoder = Sequential(
            embed=embed,
            source=AddStretchedSource(),
            positions=transformer.positions(placed),
            dropout=Dropout(c.dropout),
            blocks=transformer.blocks(c, c.layers, causal=False, cross=True),
            norm=transformer.last_norm(c),
            head=head(c, embed),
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
        lengths = np.maximum(canvas.lengths, slots_for(self.config, target))
        return Packing(lengths, before=canvas.before)

    def forward(self, batch: Batch, run: Run) -> tuple[Array, Backward]:
        """The logits of empty slots. The batch's targets decide only how many there are."""
        source, target = batch.pair()
        empty = blank_slots(self.slots(source.packing, target))
        return super().forward(Batch(source, empty, empty.ids), run)

    def negative_log_likelihood(self, batch: Batch) -> Array:
        source, target = batch.pair()
        run = Run()
        memory, _ = self.encode(source, run)
        assert memory is not None
        slots = self.slots(source.packing, target)
        logits, _ = self.decode(blank_slots(slots), memory, run)
        if self.config.nat_method == "ctc":
            return to_host(ops.ctc(ops.log_softmax(logits), slots, target.unended())[0])
        losses = to_host(ops.cross_entropy(logits, fill_slots(slots, target)))
        in_target = slots.places < target.packing.lengths[slots.owners]
        nats = np.bincount(slots.owners, losses * in_target)
        if self.config.predicts_length:
            classes = self.length_classes(source.packing, slots)
            nats += to_host(ops.cross_entropy(self.length_logits(memory, run)[0], classes))
        return nats

    def objective(self, smoothing: float = 0.0) -> Objective:
        return ParallelLoss(smoothing, self.config.glancing)

    @classmethod
    def sizes(cls, config: NATSettings) -> list[dict[str, int]]:
        """A ByteNet encoder is made deep, under a shallow decoder."""
        if config.nat_encoder == "transformer":
            return super().sizes(config)
        return [{"width": w, "encoder_layers": 3 * n, "layers": (n + 2) // 3} for w, n in cls.SIZES]

    @classmethod
    def fit(cls, config: NATSettings, source: Sequences, target: Sequences) -> dict[str, Any]:
        """A canvas that holds 999 targets in 1,000, and length classes that hold them all."""
        lengths = source.packing.lengths
        needed = slots_for(config, target)
        ratio = min(round(1.3 * float(needed.sum() / lengths.sum()), 2), 16.0)
        short = np.quantile(needed - np.ceil(ratio * lengths), 0.999, method="higher")
        return {
            "canvas_ratio": ratio,
            "canvas_extra": max(0, math.ceil(short)),
            "length_range": int(np.abs(target.packing.lengths - lengths).max()),
        }

    @classmethod
    def holds(cls, config: NATSettings, source: Sequences, target: Sequences) -> Ids:
        room = canvas_lengths(config, source.packing.lengths)
        return (room >= slots_for(config, target)) | config.predicts_length


def canvas_lengths(c: NATSettings, source_lengths: Ids) -> Ids:
    slots = np.ceil(c.canvas_ratio * source_lengths) + c.canvas_extra
    return np.clip(slots, 1, c.position_limit).astype(np.int64)


def slots_for(c: NATSettings, target: Sequences) -> Ids:
    """(sequences,) the fewest slots that can hold each target"""
    return slots_needed(target.unended()) if c.nat_method == "ctc" else target.packing.lengths


def blank_slots(slots: Packing) -> Sequences:
    return Sequences(np.full(slots.tokens, PLACEHOLDER), slots)


def fill_slots(slots: Packing, target: Sequences) -> Ids:
    """The target in each row of slots, with its end symbol repeated to fill it."""
    last = target.packing.lengths[slots.owners] - 1
    return target.ids[target.packing.starts[slots.owners] + np.minimum(slots.places, last)]


def ctc_loss(logits: Array, slots: Packing, target: Sequences) -> Loss:
    losses, posterior = ops.ctc(ops.log_softmax(logits), slots, target.unended())
    return losses.sum(), lambda dloss: dloss * ops.ctc_backward(logits, posterior)


@dataclass(frozen=True)
class ParallelLoss:
    """Some slots may show their true token; the loss is on the others.

    Mask-Predict shows a random number of them. Glancing first makes a guess, and shows a number
    in proportion to its mistakes: half of them at the start of training, 0.3 at the end.
    """

    smoothing: float = 0.0
    glancing: bool = False

    def __call__(self, model: Any, batch: Batch, run: Run, progress: float = 0.0) -> Loss:
        source, target = batch.pair()
        memory, encoder_backward = model.encode(source, run)
        assert memory is not None
        slots = model.slots(source.packing, target)
        method = model.config.nat_method
        truth = fill_slots(slots, target)
        counts = np.zeros(len(slots))  # how many slots of each sequence are shown
        if self.glancing:
            logits, _ = model.decode(blank_slots(slots), memory, run.without_grads())
            guesses = to_host(logits.real.argmax(axis=1))
            if method == "ctc":  # Gu and Kong 2021, section 3.4
                truth = best_path(ops.log_softmax(logits), slots, target.unended())
                truth, guesses = (np.where(x == BLANK, SHOWN_BLANK, x) for x in (truth, guesses))
            wrong = np.bincount(slots.owners, guesses != truth)
            counts = np.floor((0.5 - 0.2 * progress) * wrong)
        elif method == "mask_predict":
            counts = np.floor(run.uniform(_COUNT, len(slots.before), len(slots)) * slots.lengths)

        shown = slots.lowest(run.uniform(_ORDER, slots.first_row, slots.tokens), counts)
        inputs = Sequences(np.where(shown, truth, PLACEHOLDER), slots)
        logits, decoder_backward = model.decode(inputs, memory, run)
        if method == "ctc":
            loss, loss_backward = ctc_loss(logits, slots, target)
        else:
            loss, loss_backward = token_loss(logits, truth, self.smoothing, ~shown)
        if model.config.predicts_length:
            length_logits, length_backward = model.length_logits(memory, run)
            classes = model.length_classes(source.packing, slots)
            weights = _LENGTH_WEIGHT * slots.lengths  # the whole is divided by tokens later
            length_loss, length_loss_backward = token_loss(length_logits, classes, 0.0, weights)
            loss = loss + length_loss

        def backward(dloss: float) -> None:
            decoder_backward(loss_backward(dloss))
            if model.config.predicts_length:
                length_backward(length_loss_backward(dloss))
            encoder_backward()

        return loss, backward

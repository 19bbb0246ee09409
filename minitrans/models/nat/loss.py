"""Training the non-autoregressive model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import ops
from ...backend import Array, Ids, to_host
from ...layers import Memory, Run
from ...ops.ctc import BLANK, best_path
from ...packing import Batch, Packing, Sequences
from ..objective import Loss, token_loss
from .slots import PLACEHOLDER, SHOWN_BLANK, blank_slots, fill_slots, unended

_LENGTH_WEIGHT = 0.1
_ORDER, _COUNT = 1, 2  # sites of the random numbers


def ctc_loss(logits: Array, slots: Packing, target: Sequences) -> Loss:
    losses, posterior = ops.ctc(ops.log_softmax(logits), slots, unended(target))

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
        truth, counts = self._to_show(model, memory, slots, target, run, progress)
        shown = slots.lowest(run.uniform(_ORDER, slots.first_row, slots.tokens), counts)
        inputs = Sequences(np.where(shown, truth, PLACEHOLDER), slots)
        logits, decoder_backward = model.decode(inputs, memory, run)
        if model.config.nat_method == "ctc":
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

    def _to_show(
        self,
        model: Any,
        memory: Memory,
        slots: Packing,
        target: Sequences,
        run: Run,
        progress: float,
    ) -> tuple[Ids, Ids]:
        """The true token of each slot, and how many slots of each sequence to show."""
        method = model.config.nat_method
        truth = fill_slots(slots, target)
        if self.glancing:
            logits, _ = model.decode(blank_slots(slots), memory, run.without_grads())
            guesses = to_host(logits.real.argmax(axis=1))
            if method == "ctc":  # Gu and Kong 2021, section 3.4
                truth = best_path(ops.log_softmax(logits), slots, unended(target))
                truth, guesses = (np.where(x == BLANK, SHOWN_BLANK, x) for x in (truth, guesses))
            wrong = np.bincount(slots.owners, guesses != truth)
            return truth, np.floor((0.5 - 0.2 * progress) * wrong)
        if method == "mask_predict":
            return truth, np.floor(
                run.uniform(_COUNT, len(slots.before), len(slots)) * slots.lengths
            )
        return truth, np.zeros(len(slots))

"""An ensemble: several models that learn apart, and whose probabilities are averaged.

On small data each makes mistakes of its own (Hansen and Salamon 1990, "Neural Network Ensembles").
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from .. import ops
from ..backend import Array, Ids, array_module
from ..config import Range
from ..layers import Backward, Layer, Memory, Run, incremental
from ..models.base import Model
from ..models.config import ModelSettings
from ..models.objective import Loss, Objective
from ..ops.contract import require
from ..ops.loss import log_softmax
from ..packing import Batch


class EnsembleSettings(ModelSettings):
    ensemble: Annotated[int, Range(1, 32)] = 1  # how many members

    def finish(self, model: Any) -> None:
        super().finish(model)
        if self.ensemble > 1:
            require(model.stepwise, "ensemble needs a model that writes token by token")
            parts = [copy.deepcopy((model.encoder, model.decoder)) for _ in range(self.ensemble)]
            encoders, decoders = zip(*parts, strict=True)
            model.encoder = model.encoder and Concatenated(encoders)
            model.decoder = Mixture(decoders)


class Concatenated(Layer):
    """The states of several encoders, side by side: (tokens, members * width)"""

    def __init__(self, encoders: Sequence[Layer]) -> None:
        self.member = list(encoders)

    def forward(self, ids: Ids, run: Run) -> tuple[Array, Backward]:
        states, backwards = zip(*(encoder(ids, run) for encoder in self.member), strict=True)

        def backward(dy: Array) -> None:
            for member_backward, dstates in zip(backwards, _split(dy, len(states)), strict=True):
                member_backward(dstates)

        return array_module(states[0]).concatenate(states, axis=1), backward


class Mixture(Layer):
    """log P, with P = the mean of softmax(decoder(ids)). Each reads its own encoder's states."""

    def __init__(self, decoders: Sequence[Layer]) -> None:
        self.member = list(decoders)

    @incremental
    def forward(self, ids: Ids, run: Run) -> tuple[Array, Backward]:
        count, whole = len(self.member), run.memory
        parts = _split(whole.states, count) if whole else []
        memories = [Memory(states, whole.packing, whole.ids) for states in parts if whole]
        runs = [replace(run, memory=memory) for memory in memories] or [run] * count
        outputs = [decoder(ids, own) for decoder, own in zip(self.member, runs, strict=True)]
        xp = array_module(outputs[0][0])
        logs = xp.stack(
            [log_softmax(logits) for logits, _ in outputs], axis=2
        )  # (tokens, v, count)
        y = ops.log_sum_exp(logs.reshape(-1, count)).reshape(logs.shape[:2]) - math.log(count)

        def backward(dy: Array) -> None:
            dlogs = dy[:, :, None] * ops.softmax(logs)  # by each member's share of P
            dlogits = dlogs - xp.exp(logs) * dlogs.sum(axis=1, keepdims=True)
            for i, (_, member_backward) in enumerate(outputs):
                member_backward(dlogits[:, :, i].copy())
            if whole:
                whole.grad()[...] += xp.concatenate([m.take_grad() for m in memories], axis=1)

        return y, backward


def _split(x: Array, count: int) -> list[Array]:
    return [part.copy() for part in array_module(x).split(x, count, axis=1)]


def members(model: Any) -> list[Model]:
    """Each member as a plain model, with the ensemble's own weights."""
    found = [copy.copy(model) for _ in model.decoder.member]
    for i, member in enumerate(found):
        member.encoder = model.encoder and model.encoder.member[i]
        member.decoder = model.decoder.member[i]
    return found


@dataclass(frozen=True)
class EachMember:
    """The mean of the members' own losses. The loss of their mean would let one lean on another."""

    inner: Objective
    parts: int = 1  # how many members there are, for cores to learn different ones
    chosen: slice = field(default_factory=lambda: slice(None))

    def only(self, chosen: slice) -> "EachMember":
        """The share of the loss that those members have."""
        return replace(self, chosen=chosen)

    def __call__(self, model: Model, batch: Batch, run: Run, progress: float = 0.0) -> Loss:
        apart = members(model)
        share = 1 / len(apart)
        passes = [self.inner(member, batch, run, progress) for member in apart[self.chosen]]
        losses, backwards = zip(*passes, strict=True)

        def backward(dloss: float) -> None:
            for member_backward in backwards:
                member_backward(dloss * share)

        return share * sum(losses), backward

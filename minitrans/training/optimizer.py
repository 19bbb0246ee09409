"""AdamW, SGD and Muon over the flat parameter buffer, shared out among threads."""

from dataclasses import dataclass

import numpy as np

from ..backend import Array, array_module
from ..layers import Layer
from ..ops import updates
from ..workers import Workers
from .config import TrainConfig

_PIECE = 1 << 17  # numbers; a piece and its moments stay in a core's cache


@dataclass(frozen=True)
class _Piece:
    span: slice
    decays: bool
    matrix: tuple[int, int] | None = None  # Muon's pieces are whole matrices


class Optimizer:
    """Muon takes the hidden matrices and leaves embeddings, gains and biases to AdamW."""

    def __init__(self, model: Layer, config: TrainConfig | None = None) -> None:
        trained = sum(p.size for p in model.parameters().values() if not p.frozen)
        self.weights = model.weights.flat[:trained]  # the frozen ones lie after these
        self.config = config or TrainConfig()
        xp = array_module(self.weights)
        moments = 1 if self.config.optimizer == "sgd" else 2
        self.moments = xp.zeros((moments, len(self.weights)), self.weights.dtype)
        self.steps = 0
        self._pieces = _pieces(
            model, self.config.optimizer == "muon", _PIECE if xp is np else 2**40
        )

    def step(
        self,
        grads: Array,
        lr: float | None = None,
        norm: Array = None,
        workers: Workers | None = None,
    ) -> None:
        """Clip the flat gradient and update the weights, unless its norm is not finite."""
        if norm is None:
            norm = array_module(grads).sqrt(updates.sum_of_squares(grads))
        scale = updates.clip_scale(norm, self.config.clip)
        rate = self.config.lr if lr is None else float(lr)
        self.steps += 1
        (workers or Workers(1)).map(lambda p: self._update(p, grads, scale, rate), self._pieces)

    def _update(self, piece: _Piece, grads: Array, scale: Array, lr: float) -> None:
        c, span = self.config, piece.span
        weights, grads, mean = self.weights[span], grads[span], self.moments[0, span]
        decay = c.weight_decay if piece.decays else 0.0
        if c.optimizer != "sgd" and piece.matrix is None:
            rates = lr, decay, c.beta1, c.beta2, 1e-8
            updates.adamw(weights, grads, mean, self.moments[1, span], scale, *rates, self.steps)
            return
        direction = updates.nesterov(grads, mean, scale, c.momentum)
        if piece.matrix is not None:  # the factor gives it the size of an AdamW step
            direction = updates.orthogonalize(direction.reshape(piece.matrix)).ravel()
            direction *= 0.2 * max(piece.matrix) ** 0.5
        updates.descend(weights, direction, scale, lr, decay)


def _pieces(model: Layer, muon: bool, most: int) -> list[_Piece]:
    matrices: list[_Piece] = []
    plain: dict[bool, slice] = {}  # the buffer is ordered by role, so these are unbroken
    for name, p in model.parameters().items():
        if p.frozen:
            break
        span, decays = model.weights.spans[name], p.role != "vector"
        if muon and p.role == "matrix":
            matrices.append(_Piece(span, True, (p.size // p.shape[-1], p.shape[-1])))
        elif p.role != "statistic":
            plain[decays] = slice(plain.get(decays, span).start, span.stop)
    matrices.sort(key=lambda piece: piece.span.start - piece.span.stop)  # evens out the threads
    return matrices + [
        _Piece(slice(first, min(first + most, span.stop)), decays)
        for decays, span in plain.items()
        for first in range(span.start, span.stop, most)
    ]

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
    matrices: list[tuple[int, int, int]] | None = None  # Muon's: (start, rows, columns) in the span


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
        self._pieces = _pieces(model, self.config.optimizer == "muon", xp is np)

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
        self.steps += 1
        self.apply(grads, self.config.lr if lr is None else float(lr), self.steps, norm, workers)

    def apply(
        self, grads: Array, lr: float, step: int, norm: Array, workers: Workers | None = None
    ) -> None:
        """The update of that step. It changes arrays alone, so it can be replayed."""
        c = self.config
        scale = updates.clip_scale(norm.reshape(1), c.clip)

        def update(piece: _Piece) -> None:
            weights, g = self.weights[piece.span], grads[piece.span]
            moments = self.moments[:, piece.span]
            decay = c.weight_decay if piece.decays else 0.0
            if piece.matrices:
                updates.muon(weights, g, moments[0], scale, piece.matrices, lr, decay, c.momentum)
            elif c.optimizer == "sgd":
                direction = updates.nesterov(g, moments[0], scale, c.momentum)
                updates.descend(weights, direction, scale, lr, decay)
            else:
                rates = lr, decay, c.beta1, c.beta2, 1e-8
                updates.adamw(weights, g, moments[0], moments[1], scale, *rates, step)

        (workers or Workers(1)).map(update, self._pieces)


def _pieces(model: Layer, muon: bool, small: bool) -> list[_Piece]:
    """Small ones for the CPU's threads, or as few as can be for the GPU."""
    matrices: list[tuple[int, int, int]] = []
    plain: dict[bool, slice] = {}  # the buffer is ordered by role, so these are unbroken
    for name, p in model.parameters().items():
        if p.frozen:
            break
        span, decays = model.weights.spans[name], p.role != "vector"
        if muon and p.role == "matrix":
            matrices.append((span.start, p.size // p.shape[-1], p.shape[-1]))
        elif p.role != "statistic":
            plain[decays] = slice(plain.get(decays, span).start, span.stop)
    if small:
        matrices.sort(key=lambda matrix: -matrix[1] * matrix[2])  # evens out the threads
        pieces = [_Piece(slice(at, at + r * c), True, [(0, r, c)]) for at, r, c in matrices]
    else:
        stop = max((at + r * c for at, r, c in matrices), default=0)
        pieces = [_Piece(slice(stop), True, matrices)] if matrices else []
    most = _PIECE if small else 2**40
    return pieces + [
        _Piece(slice(first, min(first + most, span.stop)), decays)
        for decays, span in plain.items()
        for first in range(span.start, span.stop, most)
    ]

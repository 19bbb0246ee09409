"""AdamW, SGD and Muon over the flat parameter buffer, and the base of a user's own optimiser."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ..backend import Array, array_module, like, to_host
from ..config import OWN
from ..errors import InputError, notice
from ..layers import Layer, Parameter, Tensors
from ..ops import updates
from ..ops.contract import require
from ..workers import Workers
from .config import TrainConfig

_PIECE = 1 << 17  # numbers; a piece and its moments stay in a core's cache
_EPS = 1e-8


@dataclass(frozen=True)
class _Piece:
    span: slice
    decays: bool
    matrices: list[tuple[int, int, int]] | None = None  # Muon's: (start, rows, columns) in the span


class Optimizer:
    """Clips a model's gradient, and updates its weights.

    `Optimizer(model, lr=0.01)` is AdamW; `optimizer="sgd"` and `optimizer="muon"` are the others.
    Muon takes the hidden matrices, and leaves embeddings, gains and biases to AdamW.

    For another rule, write a subclass with its own `update` and `moment_count`. `fit` and `train`
    give it their model, so there it needs none.
    """

    moment_count: ClassVar[int] = 2  # arrays of state for each parameter, which start at zero
    settings: Mapping[str, Any] = {}  # those that it was made with
    model: Layer | None = None

    def __init__(self, model: Layer | None = None, **settings: Any) -> None:
        self.settings = TrainConfig.typed(settings)
        if model is not None:
            self.attach(model, TrainConfig(**settings_of(self)))

    def update(self, weights: Array, grads: Array, moments: Array, lr: float, decay: float) -> None:
        """Change one parameter's `weights` and `moments` in place. This one is AdamW's.

        `moments` is (moment_count, *weights.shape), and is all the state that a checkpoint saves.
        `grads` are clipped already. `self.steps` counts from 1, and `self.config` has the settings.
        """
        w, g, mean, square = (x.reshape(-1) for x in (weights, grads, moments[0], moments[1]))
        rates = lr, decay, self.config.beta1, self.config.beta2, _EPS
        updates.adamw(w, g, mean, square, like([1], weights), *rates, self.steps)

    @property
    def is_own(self) -> bool:
        """Whether a subclass has its own rule."""
        return type(self).update is not Optimizer.update

    def attach(self, model: Layer, config: TrainConfig) -> Self:
        """Start afresh on this model."""
        require(hasattr(model, "weights"), "an optimiser needs a model with weights: initialize()")
        if config.optimizer.startswith(OWN) and not self.is_own:
            name = config.optimizer.removeprefix(OWN)
            raise InputError(f"this run has your optimiser {name}: pass optimizer={name}()")
        self.model = model
        self.config = config
        self.steps = 0
        self._spans: dict[Parameter, slice] = {}  # where each trained parameter's moments lie
        self._lay_out(model)
        return self

    def _lay_out(self, model: Layer) -> None:
        """Follow the model's buffer, which `repack` replaces. Each parameter keeps its moments."""
        flat, before = model.weights.flat, self._spans
        xp = array_module(flat)
        self._shapes = model.weights.shapes
        self._spans = {
            p: model.weights.spans[name] for name, p in model.parameters().items() if not p.frozen
        }
        count = 1 if self.config.optimizer == "sgd" else self.moment_count
        moments = xp.zeros((count, sum(p.size for p in self._spans)), flat.dtype)
        for p in before.keys() & self._spans.keys():
            moments[:, self._spans[p]] = like(to_host(self.moments[:, before[p]]), flat)
        self.moments: Array = moments
        self.halted = xp.zeros(1, flat.dtype)  # 0, or NaN
        self._fixed = [(p, part) for p in self._spans for part in p.fixed]
        self._pieces = _pieces(self._spans, self.config.optimizer == "muon", xp is np)

    @property
    def weights(self) -> Array:
        """The trained part of the model's flat buffer. The frozen weights lie after it."""
        if self.model is None:
            raise InputError(f"this optimiser has no model: make it {type(self).__name__}(model)")
        if self.model.weights.shapes is not self._shapes:
            self._lay_out(self.model)
        return self.model.weights.flat[: self.moments.shape[1]]

    def step(
        self,
        grads: Tensors | Array,
        lr: float | None = None,
        norm: Array = None,
        workers: Workers | None = None,
    ) -> None:
        """Clip the gradient and update the weights, unless its norm is not finite."""
        grads = grads.flat if isinstance(grads, Tensors) else grads
        if len(grads) < len(self.weights):
            raise InputError("the gradient is of another model: take model.zero_grads() again")
        if norm is None:
            norm = array_module(grads).sqrt(updates.sum_of_squares(grads))
        self.steps += 1
        self.apply(grads, self.config.lr if lr is None else float(lr), self.steps, norm, workers)

    def unless_halted(self, loss: Array, norm: Array) -> Array:
        """The norm, or NaN if any loss or norm given so far was not finite."""
        self.halted += 0 * (loss + norm)
        return norm + self.halted

    def apply(
        self, grads: Array, lr: float, step: int, norm: Array, workers: Workers | None = None
    ) -> None:
        """The update of that step. Ours change arrays alone, so they can be replayed."""
        scale = updates.clip_scale(norm.reshape(1), self.config.clip)
        fixed = [(p, part, p.value[part].copy()) for p, part in self._fixed]
        if self.is_own:
            self._update_each(grads, lr, float(to_host(scale)[0]))
        else:
            self._update_pieces(grads, lr, step, scale, workers or Workers(1))
        for p, part, values in fixed:
            p.value[part] = values

    def _update_pieces(
        self, grads: Array, lr: float, step: int, scale: Array, workers: Workers
    ) -> None:
        c, every_weight = self.config, self.weights

        def update(piece: _Piece) -> None:
            weights, g = every_weight[piece.span], grads[piece.span]
            moments = self.moments[:, piece.span]
            decay = c.weight_decay if piece.decays else 0.0
            if piece.matrices:
                updates.muon(weights, g, moments[0], scale, piece.matrices, lr, decay, c.momentum)
            elif c.optimizer == "sgd":
                direction = updates.nesterov(g, moments[0], scale, c.momentum)
                updates.descend(weights, direction, scale, lr, decay)
            else:
                rates = lr, decay, c.beta1, c.beta2, _EPS
                updates.adamw(weights, g, moments[0], moments[1], scale, *rates, step)

        if len(every_weight) > _PIECE or c.optimizer == "muon":
            workers.map(update, self._pieces)
        else:  # waking a thread would take longer
            for piece in self._pieces:
                update(piece)

    def _update_each(self, grads: Array, lr: float, scale: float) -> None:
        """A subclass's `update`, a parameter at a time. A scale of 0 marks a bad gradient."""
        before = self.weights.copy() if self.steps == 1 and scale and lr else None
        for p, span in self._spans.items():
            if scale and p.role != "statistic":
                moments = self.moments[:, span].reshape(len(self.moments), *p.shape)
                decay = 0.0 if p.role == "vector" else self.config.weight_decay
                clipped = scale * grads[span].reshape(p.shape)
                if self.update(p.value, clipped, moments, lr, decay) is not None:  # type: ignore[func-returns-value]
                    raise InputError("an optimiser's update must change the weights in place")
        if before is not None and not to_host((before != self.weights).sum()):
            notice("the optimiser's first step changed nothing: write `weights -= ...`, in place")


def settings_of(optimizer: Any) -> dict[str, Any]:
    """The settings that `optimizer=` stands for, be it a name, an instance or None."""
    if optimizer is None or isinstance(optimizer, str):
        return {} if optimizer is None else {"optimizer": optimizer}
    if not isinstance(optimizer, Optimizer):
        raise InputError(f"optimizer must be a name or an instance of Optimizer, not {optimizer!r}")
    name = OWN + type(optimizer).__name__
    return dict(optimizer.settings) | (
        {"optimizer": name} if optimizer.is_own else {"optimizer": "adamw", **optimizer.settings}
    )


def _pieces(spans: Mapping[Parameter, slice], muon: bool, small: bool) -> list[_Piece]:
    """Small ones for the CPU's threads, or as few as can be for the GPU."""
    matrices: list[tuple[int, int, int]] = []
    plain: dict[bool, slice] = {}  # the buffer is ordered by role, so these are unbroken
    for p, span in spans.items():
        decays = p.role != "vector"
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

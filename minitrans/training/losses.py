"""The objective of `fit`: a loss that compares a model's output with y."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from .. import ops
from ..backend import Array, array_module, like
from ..errors import InputError
from ..layers import Backward, Layer, Run
from ..models.objective import Loss, Objective, token_loss
from ..ops.contract import require
from ..packing import Batch
from .arrays import IGNORED, ArrayBatch, forward, is_whole
from .measure import summed_loss
from .step import takes_whole_batch

type LossFunction = Callable[[Array, Any], tuple[Array, Backward]]
NAMED = "mse", "cross_entropy"


@dataclass(frozen=True)
class Supervised:
    """loss(model(x), y), as a sum that `batch.scored` turns into the mean."""

    loss: str | LossFunction
    whole_batch: bool = False  # a function that gives one number may mix the examples

    def __call__(self, model: Any, batch: Any, run: Run, progress: float = 0.0) -> Loss:
        output, model_backward = forward(model, batch, run)
        rows, y, weights = self.compared(output, batch)
        if self.loss == "cross_entropy":
            loss, loss_backward = token_loss(rows, y, 0.0, weights)
        else:
            function = _squared_error if self.loss == "mse" else self.loss
            loss, loss_backward = _summed(function, rows, y, weights, float(batch.scored))
        return loss, lambda dloss: model_backward(loss_backward(dloss).reshape(output.shape))

    def compared(self, output: Array, batch: ArrayBatch | Batch) -> tuple[Array, Any, Any]:
        """The output's rows, y with a row for each, and the rows' weights or None."""
        y, weights = (batch.targets, batch.weights) if isinstance(batch, Batch) else (batch.y, None)
        given = y.shape
        rows = output
        if self.loss in NAMED:
            rows = output.reshape(-1, output.shape[-1] if output.ndim > 1 else 1)
        even = batch.sizes.min() == batch.sizes.max()
        while even and len(y) < len(rows) and y.ndim > 1:
            y = y.reshape(-1, *y.shape[2:])  # (examples, tokens, ...) -> (all tokens, ...)
        if self.loss == "mse":
            y = y[:, None] if y.ndim == 1 else y
        if self.loss == "cross_entropy":
            require(is_whole(y), "cross_entropy needs whole numbers in y: give classes, or use mse")
            require(rows.shape[1] > 1, "cross_entropy needs an output for each class, not just one")
            y = y[:, 0] if y.shape[1:] == (1,) else y
        wanted = rows.shape if self.loss == "mse" else rows.shape[:1]
        if (y.shape if self.loss in NAMED else y.shape[:1]) != wanted:
            raise _mismatch(self.loss, output, given, len(batch))
        if is_whole(y) and y.shape == (len(rows),) and (ignored := y == IGNORED).any():
            return rows, np.where(ignored, 0, y), (~ignored).astype(float)
        return rows, y, weights


def _mismatch(loss: Any, output: Array, y_shape: tuple[int, ...], examples: int) -> InputError:
    name = loss if loss in NAMED else "the loss"
    message = f"{name} cannot compare an output of shape {output.shape} with y of shape {y_shape}"
    message += f", from {examples} examples"
    if y_shape[0] == examples < len(output):
        message += ": MeanPool gives one row for each example"
    elif loss == "cross_entropy" and y_shape == output.shape:
        message += ": give each row's class, as y.argmax(-1) does"
    return InputError(message)


def _squared_error(rows: Array, y: Array) -> tuple[Array, Backward]:
    return ops.squared_error(rows, y), lambda dlosses: ops.squared_error_backward(dlosses, rows, y)


def _summed(function: Any, output: Array, y: Any, weights: Any, scored: float) -> Loss:
    """`scored` times the mean of what the function gives. It never sees a row of no weight."""
    xp, seen = array_module(output), output
    if weights is not None:
        kept = np.flatnonzero(weights)
        if not len(kept):
            return xp.zeros((), output.dtype), lambda _: xp.zeros_like(output)
        seen, y, weights = ops.gather_rows(output, kept), y[kept], like(weights[kept], output)
    losses, function_backward = _checked(function, seen, y)
    shares = weights
    if weights is None or not losses.ndim:
        shares = xp.full(losses.shape, scored / losses.size, output.dtype)

    def backward(dloss: float) -> Array:
        dseen = function_backward(dloss * shares if losses.ndim else dloss * scored)
        if getattr(dseen, "shape", None) != seen.shape:
            raise InputError(f"the loss's backward must return an array of shape {seen.shape}")
        dseen = xp.ascontiguousarray(dseen, output.dtype)
        return dseen if weights is None else ops.scatter_rows(dseen, kept, len(output))

    return (shares * losses).sum(), backward


def _checked(function: Any, output: Array, y: Any) -> tuple[Array, Backward]:
    """Call a loss and check its result. Floats go to the device, and classes do not."""
    result = function(output, y if is_whole(y) else like(y, output))
    if not (isinstance(result, tuple) and len(result) == 2 and callable(result[1])):
        raise InputError("a loss must return (loss, backward), where backward(dloss) is a function")
    losses = array_module(output).asarray(result[0], output.dtype)
    if losses.shape not in ((), (len(output),)):
        raise InputError(f"a loss is one number or one for each row, but has shape {losses.shape}")
    return losses, result[1]


def objective_for(model: Any, loss: Any, batch: ArrayBatch | Batch) -> Objective:
    """What `loss=` stands for. A function is tried on the batch, to see what it gives."""
    if loss is None:
        require(hasattr(model, "objective"), 'give a loss: "mse", "cross_entropy" or a function')
        return cast(Objective, model.objective())
    if isinstance(loss, str) or not callable(loss):
        require(loss in NAMED, f"loss must be {', '.join(NAMED)} or a function, not {loss!r}")
        return Supervised(loss)
    if not _accepts(loss, "output", "y"):
        is_objective = _accepts(loss, "model", "batch", "run", "progress")
        require(is_objective, "a loss takes (output, y), or (model, batch, run, progress)")
        return cast(Objective, loss)
    rows, y, _ = Supervised(loss).compared(forward(model, batch, Run())[0], batch)
    losses, _ = _checked(loss, rows, y)
    return Supervised(loss, whole_batch=not losses.ndim)


def _accepts(function: Any, *arguments: str) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True


def whole_if_examples_meet(model: Layer, objective: Objective, batch: Any) -> Objective:
    """Unless a batch's loss is the sum of its halves', it must not be cut into shards."""
    if len(batch) < 2 or takes_whole_batch(model, objective):
        return objective
    half = len(batch) // 2
    parts = batch, batch.shard(0, half), batch.shard(half, len(batch))
    both, first, second = (summed_loss(model, objective, part, Run()) for part in parts)
    if not abs(both - first - second) > 1e-4 * (abs(first) + abs(second)):
        return objective
    if isinstance(objective, Supervised):
        return replace(objective, whole_batch=True)
    marked: Any = partial(objective)
    marked.whole_batch = True
    return cast(Objective, marked)

"""The twins of `layers/fusions.py` that need a whole model: its head, joined with the loss.

The logits are by far the largest array of a pass. Here one op makes both the loss and dlogits, and
if the logits are many they exist for only a piece of the tokens at a time. Every gradient is linear
in dloss, so dlogits is made for a dloss of 1, and smaller arrays are scaled once dloss is known.
"""

import copy
from typing import Any

import numpy as np

from .. import ops
from ..backend import Array, Ids, array_module, to_host
from ..layers import Backward, Parameter, Run, Sequential, Unembedding
from ..layers.fusable import fuses
from ..layers.fusions import is_plain
from ..packing import Batch
from .base import Model
from .objective import Loss, TeacherForcing, add_gradient, token_losses

MOST_LOGITS = {"numpy": 1 << 24, "cupy": 1 << 28}  # that the loss holds at a time
_AS_WRITTEN = [Model.forward, Model.decode]
_TEACHER_FORCING = TeacherForcing.__call__


def _pieces(model: Any, batch: Batch, run: Run) -> list[Ids] | None:
    """If the logits are too many, the rows that count, in pieces. None if the head is not plain."""
    passes = [getattr(getattr(model, f.__name__, None), "__func__", None) for f in _AS_WRITTEN]
    if passes != _AS_WRITTEN or model in run.hooks or not is_plain(model.decoder, Sequential, run):
        return None
    if not is_plain(head := model.decoder[-1], Unembedding, run):
        return None
    most = max(1, MOST_LOGITS[array_module(head.table.value).__name__] // head.table.shape[0])
    if len(batch.targets) <= most:
        return []
    rows = np.arange(len(batch.targets)) if batch.weights is None else np.flatnonzero(batch.weights)
    return np.array_split(rows, max(1, -(-len(rows) // most)))


def _before_head(model: Any, batch: Batch, run: Run) -> tuple[Array, Backward, Parameter]:
    """The last states, (tokens, width), their backward pass, and the head's table."""
    *layers, head = model.decoder
    body = copy.copy(model)
    body.decoder = Sequential(*layers)
    states, backward = body(batch, run)
    return states, backward, head.table


def _labels(objective: TeacherForcing, batch: Batch) -> tuple[Ids, Any, float]:
    weights = np.ones(len(batch.targets)) if batch.weights is None else batch.weights
    return batch.targets, weights, objective.smoothing


def _in_pieces(
    pieces: list[Ids], states: Array, table: Array, labels: Any, dloss: float, dtable: Array
) -> tuple[Array, Array]:
    """The loss and dstates, for one piece of the tokens at a time. A dloss of 0 spares the rest."""
    targets, weights, smoothing = labels
    dstates = array_module(states).zeros_like(states)
    loss: Array = 0
    for rows in pieces:
        x = ops.gather_rows(states, rows)
        own = targets[rows], weights[rows], smoothing
        piece, dlogits = ops.cross_entropy_with_gradient(ops.dot_rows(x, table), *own)
        loss = loss + piece[0]
        if dloss:
            dx = ops.dot_rows_backward(dlogits, dloss * x, table, dtable)
            ops.gather_rows_backward(dloss * dx, rows, dstates)
        del dlogits  # before the next piece's are made
    return loss, dstates


@fuses(TeacherForcing.__call__)
def _teacher_forcing(
    objective: TeacherForcing, model: Any, batch: Batch, run: Run, progress: float = 0.0
) -> Loss | None:
    pieces, learns = _pieces(model, batch, run), run.grads is not None
    if pieces is None or not (pieces or learns):
        return None
    states, body_backward, table = _before_head(model, batch, run)
    labels = _labels(objective, batch)
    if not pieces:
        loss, dlogits = ops.cross_entropy_with_gradient(ops.dot_rows(states, table.value), *labels)

        def backward(dloss: float) -> None:
            x = states if dloss == 1 else dloss * states  # (tokens, width)
            dx = ops.dot_rows_backward(dlogits, x, table.value, run.wanted(table))
            body_backward(dx if dloss == 1 else dloss * dx)

        return loss[0], backward

    xp = array_module(states)
    dtable: Array = xp.zeros(table.shape, states.dtype) if run.grads and not table.frozen else None
    loss, dstates = _in_pieces(pieces, states, table.value, labels, float(learns), dtable)

    def backward_of_pieces(dloss: float) -> None:
        if (grad := run.wanted(table)) is not None:
            for first in range(0, len(grad), 1024):  # in parts, so that no third table is made
                part = grad[first : first + 1024]
                part += dloss * dtable[first : first + 1024]
        body_backward(dloss * dstates)

    return loss, backward_of_pieces


@fuses(add_gradient)
def _add_gradient(
    objective: Any, model: Any, batch: Any, run: Run, progress: float, dloss: float
) -> Array | None:
    """dloss is known from the start, so each piece adds straight to the table's gradient."""
    plain = type(objective).__call__ is _TEACHER_FORCING
    if not (plain and (pieces := _pieces(model, batch, run))):
        return None
    states, body_backward, table = _before_head(model, batch, run)
    labels = _labels(objective, batch)
    loss, dstates = _in_pieces(pieces, states, table.value, labels, dloss, run.wanted(table))
    body_backward(dstates)
    return loss


@fuses(token_losses)
def _token_losses(model: Any, batch: Batch) -> Array | None:
    if not (pieces := _pieces(model, batch, Run())):
        return None
    states, _, table = _before_head(model, batch, Run())
    losses = np.zeros(len(states))
    for rows in pieces:
        logits = ops.dot_rows(ops.gather_rows(states, rows), table.value)
        losses[rows] = to_host(ops.cross_entropy(logits, batch.targets[rows]))
    return losses

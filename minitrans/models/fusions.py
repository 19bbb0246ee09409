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
from ..layers import Parameter, Run, Sequential, Unembedding
from ..layers.fusable import fuses
from ..layers.fusions import is_plain
from ..packing import Batch
from .base import Model
from .objective import Loss, TeacherForcing, token_losses

MOST_LOGITS = {"numpy": 1 << 23, "cupy": 1 << 28}  # that the loss holds at a time
_AS_WRITTEN = [Model.forward, Model.decode]


def _body_and_table(model: Any, run: Run) -> tuple[Model, Parameter] | None:
    """The model as far as its last states, and its head's table, if the logits come from that."""
    passes = [getattr(getattr(model, f.__name__, None), "__func__", None) for f in _AS_WRITTEN]
    if passes != _AS_WRITTEN or model in run.hooks or not is_plain(model.decoder, Sequential, run):
        return None
    *layers, head = model.decoder
    if not is_plain(head, Unembedding, run):
        return None
    body = copy.copy(model)
    body.decoder = Sequential(*layers)
    return body, head.table


def _pieces(batch: Batch, table: Parameter) -> list[Ids] | None:
    """If the logits are too many, the rows that count, in pieces."""
    most = max(1, MOST_LOGITS[array_module(table.value).__name__] // table.shape[0])
    if len(batch.targets) <= most:
        return None
    rows = np.arange(len(batch.targets)) if batch.weights is None else np.flatnonzero(batch.weights)
    return np.array_split(rows, max(1, -(-len(rows) // most)))


@fuses(TeacherForcing.__call__)
def _teacher_forcing(
    objective: TeacherForcing, model: Any, batch: Batch, run: Run, progress: float = 0.0
) -> Loss | None:
    if not (parts := _body_and_table(model, run)):
        return None
    body, table = parts
    pieces = _pieces(batch, table)
    if pieces is None and run.grads is None:
        return None
    states, body_backward = body(batch, run)  # (tokens, width)
    weights = np.ones(len(states)) if batch.weights is None else batch.weights
    labels = batch.targets, weights, objective.smoothing
    if pieces is not None:
        loss, head_backward = _in_pieces(pieces, states, table, labels, run)
        return loss, lambda dloss: body_backward(head_backward(dloss))
    loss, dlogits = ops.cross_entropy_with_gradient(ops.dot_rows(states, table.value), *labels)

    def backward(dloss: float) -> None:
        x = states if dloss == 1 else dloss * states  # (tokens, width)
        dx = ops.dot_rows_backward(dlogits, x, table.value, run.wanted(table))
        body_backward(dx if dloss == 1 else dloss * dx)

    return loss[0], backward


def _in_pieces(pieces: list[Ids], states: Array, table: Parameter, labels: Any, run: Run) -> Loss:
    """The head, the loss and their backward passes, for one piece of the tokens at a time."""
    targets, weights, smoothing = labels
    xp, learns = array_module(states), run.grads is not None
    dstates = xp.zeros_like(states)
    dtable: Array = xp.zeros(table.shape, states.dtype) if learns and not table.frozen else None
    loss: Array = 0
    for rows in pieces:
        x = ops.gather_rows(states, rows)
        own = targets[rows], weights[rows], smoothing
        piece, dlogits = ops.cross_entropy_with_gradient(ops.dot_rows(x, table.value), *own)
        loss = loss + piece[0]
        if learns:
            dx = ops.dot_rows_backward(dlogits, x, table.value, dtable)
            ops.gather_rows_backward(dx, rows, dstates)

    def backward(dloss: float) -> Array:
        if (grad := run.wanted(table)) is not None:
            for first in range(0, len(grad), 1024):  # in parts, so that no third table is made
                part = grad[first : first + 1024]
                part += dloss * dtable[first : first + 1024]
        return dloss * dstates

    return loss, backward


@fuses(token_losses)
def _token_losses(model: Any, batch: Batch) -> Array | None:
    if not (parts := _body_and_table(model, Run())) or not (pieces := _pieces(batch, parts[1])):
        return None
    body, table = parts
    states, _ = body(batch, Run())
    losses = np.zeros(len(states))
    for rows in pieces:
        logits = ops.dot_rows(ops.gather_rows(states, rows), table.value)
        losses[rows] = to_host(ops.cross_entropy(logits, batch.targets[rows]))
    return losses

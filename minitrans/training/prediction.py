"""`predict`: a model's outputs for arrays, shaped as the inputs were."""

from typing import Any

import numpy as np

from ..backend import array_module, to_host
from ..errors import InputError
from ..layers import Layer, Run
from ..models.base import Model
from ..ops.contract import require
from ..packing import Batch, Packing, Sequences
from ..workers import Workers, shard_cuts
from .arrays import ArrayBatch, Form, forward, inputs, rows_for
from .step import takes_whole_batch
from .validator import PIECE


def predict(model: Layer, x: Any, *, threads: int | None = None, device: str | None = None) -> Any:
    """The outputs for x, which is as for `fit`, as NumPy arrays. Dropout is off.

    A model with a row for each example gives (examples, outputs). One with a row for each token
    gives (examples, tokens, outputs), or a list of arrays if x was one.
    """
    require(isinstance(model, Layer), f"the model must be a Layer, not {type(model).__name__}")
    drawn = all(p.value is not None for p in model.parameters().values())
    require(drawn, "the model has no weights yet: call fit or load_weights")
    if device is not None or not model.is_packed():  # as a part of a larger model is not
        model = model.copy(device=device)
    values, packing, form = inputs(model, x)
    batch = unlabelled(model, values, packing)

    def outputs(cut: tuple[int, int]) -> Any:
        return to_host(forward(model, batch.shard(*cut), Run())[0])

    place = "cpu" if array_module(model.weights.flat) is np else "cuda"
    with Workers(threads, place) as workers:
        cuts = shard_cuts(batch.sizes, workers.threads, PIECE)
        cuts = [(0, len(batch))] if takes_whole_batch(model) else cuts
        try:
            y = np.concatenate(workers.map(outputs, cuts))
        except InputError as error:
            raise InputError(f"x does not fit the model: {error}") from None
    return by_example(y, model, batch, form)


def unlabelled(model: Layer, x: Any, packing: Packing) -> ArrayBatch | Batch:
    """A batch that has only inputs. x stands in for the targets, which nothing reads."""
    if not isinstance(model, Model):
        return ArrayBatch(x, packing, x, packing)
    require(model.encoder is None, "a translation model needs decoding or a Batch, not x alone")
    return Batch(None, Sequences(x, packing), x)


def by_example(y: Any, model: Layer, batch: ArrayBatch | Batch, form: Form) -> Any:
    """The packed output, with an axis of examples or as a list, like the input."""
    packing = model.packing_after((batch.inputs if isinstance(batch, Batch) else batch).packing)
    if len(y) == len(batch) and not (form != "rows" and _keeps_tokens(model, batch, packing)):
        return y
    if form == "ragged" and len(y) == packing.tokens:
        return packing.split(y)
    if len(y) % len(batch) or (packing.lengths != packing.longest).any():
        raise InputError(f"{len(y):,} rows of output match neither the examples nor their tokens")
    return y.reshape(len(batch), -1, *y.shape[1:])


def _keeps_tokens(model: Layer, batch: Any, outputs: Packing) -> bool:
    """If each example has one token of output, only a longer one shows whether the model pools."""
    if isinstance(batch, Batch) or outputs.tokens != len(batch):
        return isinstance(batch, Batch)
    first = batch.shard(0, 1).x
    return (rows_for(model, np.concatenate([first, first])) or 0) > 1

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
from .arrays import ArrayBatch, forward, inputs, rows_for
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
    batch: Any = ArrayBatch(values, packing, values, packing)
    if isinstance(model, Model):
        require(model.encoder is None, "a translation model needs decoding, not predict")
        batch = Batch(None, Sequences(values, packing), values)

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
    packing = model.packing_after(packing)
    if len(y) == len(batch) and not (form != "rows" and _keeps_tokens(model, batch, packing)):
        return y
    if form == "ragged" and len(y) == packing.tokens:
        return packing.split(y)
    if len(y) % len(batch) or (packing.lengths != packing.longest).any():
        raise InputError(f"{len(y):,} rows of output are one neither for each example nor token")
    return y.reshape(len(batch), -1, *y.shape[1:])


def _keeps_tokens(model: Layer, batch: Any, outputs: Packing) -> bool:
    """If each example has one token of output, only a longer one shows whether the model pools."""
    if isinstance(batch, Batch) or outputs.tokens != len(batch):
        return isinstance(batch, Batch)
    first = batch.shard(0, 1).x
    return (rows_for(model, np.concatenate([first, first])) or 0) > 1

"""`predict`: a model's outputs for arrays, shaped as the inputs were."""

from typing import Any

import numpy as np

from ..backend import array_module, to_host
from ..errors import InputError
from ..layers import Layer, Run
from ..models.base import Model
from ..ops.contract import require
from ..packing import Batch, Sequences
from ..workers import Workers, shard_cuts
from .arrays import ArrayBatch, forward, inputs, is_ragged
from .validator import PIECE


def predict(model: Layer, x: Any, *, threads: int | None = None, device: str | None = None) -> Any:
    """The outputs for x, which is as for `fit`, as NumPy arrays. Dropout is off.

    A model with a row for each example gives (examples, outputs). One with a row for each token
    gives (examples, tokens, outputs), or a list of arrays if x was one.
    """
    require(isinstance(model, Layer), f"the model must be a Layer, not {type(model).__name__}")
    require(hasattr(model, "weights"), "the model has no weights yet: call fit or load_weights")
    model = model if device is None else model.copy(device=device)
    values, packing = inputs(model, x)
    batch: Any = ArrayBatch(values, packing, values, packing)
    if isinstance(model, Model):
        require(model.encoder is None, "a translation model needs decoding, not predict")
        batch = Batch(None, Sequences(values, packing), values)

    def outputs(cut: tuple[int, int]) -> Any:
        return to_host(forward(model, batch.shard(*cut), Run())[0])

    place = "cpu" if array_module(model.weights.flat) is np else "cuda"
    with Workers(threads, place) as workers:
        try:
            y = np.concatenate(
                workers.map(outputs, shard_cuts(batch.sizes, workers.threads, PIECE))
            )
        except InputError as error:
            raise InputError(f"x does not fit the model: {error}") from None
    if len(y) == len(batch):
        return y
    if is_ragged(x) and len(y) == packing.tokens:
        return packing.split(y)
    if len(y) % len(batch) or (packing.lengths != packing.longest).any():
        raise InputError(f"{len(y):,} rows of output are one neither for each example nor token")
    return y.reshape(len(batch), -1, *y.shape[1:])

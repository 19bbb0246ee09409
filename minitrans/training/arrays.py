"""A user's arrays as packed batches. Each example is one sequence."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from ..backend import Array, Ids, like
from ..errors import InputError
from ..layers import Backward, Embedding, Layer, Run
from ..models.base import Model
from ..ops.contract import require
from ..packing import Batch, Packing, Sequences

IGNORED = -100  # the class that has no loss, as in PyTorch
Form = Literal["rows", "tokens", "ragged"]  # whether x came with an axis of tokens, or as a list


class EvenPacking(Packing):
    """Sequences of one length. Successive steps share one, and reuse its indexes."""

    def take(self, x: Any, sequences: Ids) -> tuple[Any, Packing]:
        rows = x.reshape(len(self), self.longest, *x.shape[1:])[sequences]
        return rows.reshape(-1, *x.shape[1:]), even_packing(len(sequences), self.longest)

    def shard(self, x: Any, first: int, stop: int) -> tuple[Any, Packing]:
        length = self.longest
        return x[first * length : stop * length], even_packing(stop - first, length, first)

    def __reduce__(self) -> Any:
        return even_packing, (len(self), self.longest, len(self.before))


@lru_cache(maxsize=64)
def even_packing(count: int, length: int, first: int = 0) -> Packing:
    """`count` sequences, from number `first` of their batch on."""
    return EvenPacking(np.full(count, length), before=np.broadcast_to(length, first))


@dataclass(frozen=True)
class ArrayBatch:
    """Examples laid end to end, on the host."""

    x: Any  # (tokens, features) numbers, or (tokens,) ids
    packing: Packing  # of x
    y: Any  # (examples, ...) or, from a ragged list, (the rows of all examples, ...)
    y_packing: Packing

    def __len__(self) -> int:
        return len(self.packing)

    @property
    def sizes(self) -> Ids:
        return self.packing.lengths

    @property
    def tokens(self) -> int:
        return self.packing.tokens

    @cached_property
    def scored(self) -> float:
        """How many of y's numbers count in the loss."""
        return float(np.count_nonzero(self.y != IGNORED) if is_whole(self.y) else self.y.size)

    def shard(self, first: int, stop: int) -> "ArrayBatch":
        x, packing = self.packing.shard(self.x, first, stop)
        y, y_packing = self.y_packing.shard(self.y, first, stop)
        return ArrayBatch(x, packing, y, y_packing)

    def take(self, chosen: Ids) -> "ArrayBatch":
        x, packing = self.packing.take(self.x, chosen)
        y, y_packing = self.y_packing.take(self.y, chosen)
        return ArrayBatch(x, packing, y, y_packing)

    def plan(self, batch_size: int, rng: np.random.Generator) -> list[Ids]:
        """An epoch as batches of nearly equal size, so that the last is no small remainder."""
        return np.array_split(rng.permutation(len(self)), -(-len(self) // batch_size))

    def of_ids(self, model: Model) -> Batch:
        """As a `Batch` for an architecture: y is x's translation, or each position's next id."""
        require(is_whole(self.x) and is_whole(self.y), "x and y must be ids for this model")
        lengths = self.y_packing.lengths * int(np.prod(self.y.shape[1:]))
        counted = self.y.ravel() != IGNORED
        source = Sequences(self.x, self.packing)
        target = Sequences(np.where(counted, self.y.ravel(), 0), Packing(lengths))
        weights = None if counted.all() else counted.astype(float)
        if model.encoder is not None:
            return Batch(source, target.shifted(0), target.ids, weights)
        require(np.array_equal(lengths, self.sizes), "y must have an id for each token of x")
        return Batch(None, source, target.ids, weights)


def is_whole(x: Any) -> bool:
    return bool(x.dtype.kind in "iu")


def forward(model: Layer, batch: ArrayBatch | Batch, run: Run) -> tuple[Array, Backward]:
    """An architecture is given the batch, and any other layer its packed inputs."""
    if isinstance(batch, ArrayBatch):
        x = batch.x if is_whole(batch.x) else like(batch.x, model.weights.flat)
        return model(x, run.over(batch.packing))
    if isinstance(model, Model) or batch.source is not None:
        return model(batch, run)
    return model(batch.inputs.ids, run.over(batch.inputs.packing))


def is_ragged(values: Any) -> bool:
    """A list of arrays, or of lists of unequal length, holds one sequence in each item."""
    values = np.asarray(values) if hasattr(values, "to_numpy") else values  # as from pandas
    if isinstance(values, np.ndarray) and (values.dtype != object or values.ndim != 1):
        return False
    if not isinstance(values, list | tuple | np.ndarray) or not len(values):
        return False
    if not all(isinstance(item, list | tuple) or np.ndim(item) for item in values):
        return False
    return any(isinstance(item, np.ndarray) or len(item) != len(values[0]) for item in values)


def numbers(values: Any, name: str) -> tuple[Any, Packing]:
    """One array, and how many of its rows each example has."""
    try:
        if is_ragged(values):
            array = np.concatenate([item for item in values if len(item)] or [[]])
            packing = Packing([len(item) for item in values])
        else:
            array = np.asarray(values)
            if array.dtype == object:  # as from a DataFrame, where None is a missing number
                array = np.array(array.tolist())
                array = array.astype(float) if array.dtype == object else array
            packing = EvenPacking(np.ones(len(array), np.int64))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{name} is not an array or a list of arrays of numbers: {error}"
        ) from None
    require(array.dtype.kind in "biuf", f"{name} holds {array.dtype}, but must hold numbers")
    require(len(packing), f"{name} has no examples")
    return array, packing


def finite(array: Any, packing: Packing, dtype: Any, name: str) -> Any:
    """Cast the array to that dtype, and refuse NaN and infinity."""
    with np.errstate(over="ignore"):
        cast = np.ascontiguousarray(array, dtype)
    if not np.isfinite(cast).all():
        place = tuple(np.argwhere(~np.isfinite(cast))[0])
        example = packing.owners[place[0]]
        raise InputError(
            f"{name}[{example}] holds {array[place]}, which is not a finite {cast.dtype}"
        )
    return cast


def inputs(model: Layer, x: Any) -> tuple[Any, Packing, Form]:
    """(tokens, features) numbers in the model's dtype, or (tokens,) ids, and their packing."""
    ragged = is_ragged(x)
    array, packing = numbers(x, "x")
    for example in np.flatnonzero(packing.lengths == 0):
        raise InputError(f"x[{example}] is empty")
    require(array.size, f"x has shape {array.shape}, and so holds no numbers")
    ids = is_whole(array) and array.ndim <= (1 if ragged else 2) and _takes_ids(model, array)
    array = array.astype(np.int64) if ids else finite(array, packing, model.weights.flat.dtype, "x")
    if not ragged and array.ndim == (2 if ids else 3):
        packing = EvenPacking(np.full(len(array), array.shape[1]))
        return array.reshape(-1, *array.shape[2:]), packing, "tokens"
    if not ids and array.ndim == 1:
        array = array[:, None]
        even = ragged and (packing.lengths == packing.longest).all()
        if even and rows_for(model, array[: packing.longest]) is None:  # a list of feature rows
            return inputs(model, array.reshape(len(packing), -1))
    return array, packing, "ragged" if ragged else "rows"


def rows_for(model: Layer, x: Any) -> int | None:
    """How many rows of output the model gives for one sequence, or None if it cannot read it."""
    try:
        return len(model(x if is_whole(x) else like(x, model.weights.flat), Run())[0])
    except Exception:  # a layer fails on another kind of input in many ways
        return None


def _takes_ids(model: Layer, x: Any) -> bool:
    """Whole numbers are ids if the model has an embedding or can read them so, else features."""
    embeds = any(isinstance(layer, Embedding) for layer in model.layers().values())
    return embeds or rows_for(model, x.ravel()[:2].astype(np.int64)) is not None


def _are_classes(y: Any, loss: Any) -> bool:
    """Under a user's loss, whole numbers are classes unless one of them is a negative amount."""
    if loss == "cross_entropy":
        return y.dtype.kind != "f" or bool((np.abs(y) < 2**31).all() and (y == np.rint(y)).all())
    if loss == "mse" or y.dtype.kind == "f":
        return False
    return loss is None or bool(((y >= 0) | (y == IGNORED)).all())


def as_batch(model: Layer, data: Any, loss: Any, name: str = "the data") -> ArrayBatch | Batch:
    """Check and pack (x, y). `loss` decides whether y holds classes or numbers."""
    if isinstance(data, Batch):
        return data
    if not (isinstance(data, tuple | list) and len(data) == 2):
        raise InputError(f"{name} must be a pair (x, y), not {type(data).__name__}")
    try:
        x, packing, _ = inputs(model, data[0])
        y, y_packing = numbers(data[1], "y")
        if is_ragged(data[1]) and (y_packing.lengths == y_packing.longest).all():
            y, y_packing = numbers(np.array(list(data[1])), "y")  # it may be a row for each example
        if len(packing) != len(y_packing):
            raise InputError(f"x has {len(packing):,} examples, but y has {len(y_packing):,}")
        outputs = model.packing_after(packing)
        if y_packing.longest > 1 and y_packing.tokens == outputs.tokens:
            for i in np.flatnonzero(y_packing.lengths != outputs.lengths):
                n, m = outputs.lengths[i], y_packing.lengths[i]
                require(isinstance(model, Model), f"x[{i}] gives {n} tokens, but y[{i}] has {m}")
        if _are_classes(y, loss):
            y = y.astype(np.int64)
        else:
            y = finite(y, y_packing, model.weights.flat.dtype, "y")
    except InputError as error:
        raise InputError(f"in {name}, {error}") from None
    return ArrayBatch(x, packing, y, y_packing)

"""Everything that flows through a model in one pass, forward and backward."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from ..backend import Array, like, to_host
from ..errors import InputError
from ..layers import Backward, Identity, Layer, Memory, Run, Tensors
from ..models import Model
from ..models.objective import Objective
from ..ops import cross_entropy_backward
from ..packing import Batch, Packing


@dataclass(repr=False)
class Record:
    """One call of a layer, as NumPy arrays. An attention layer also has the last four, each
    (sequences, heads, queries, keys); additive attention has no scores."""

    layer: Layer
    packing: Packing | None
    input: Any
    output: Array = None
    doutput: Array = None
    dinput: Array = None
    scores: Array = None
    weights: Array = None
    dweights: Array = None
    dscores: Array = None

    def __repr__(self) -> str:
        shapes = (f"{k} {v.shape}" for k, v in vars(self).items() if isinstance(v, np.ndarray))
        return f"<{type(self.layer).__name__}: {', '.join(shapes)}>"


class Trace(Mapping[str, Record]):
    """Records by path, in the order of the calls. A layer's later calls are "path#2", and so on.

    Give one to `Run(trace=...)`, or let `trace` do it.
    """

    loss: float | None = None
    grads: Mapping[str, Array]

    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self._calls: dict[str, Iterator[int]] = {}
        self._latest: dict[Layer, Record] = {}

    def __call__(self, layer: Layer, x: Any, run: Run) -> tuple[Array, Backward]:
        call = next(self._calls.setdefault(layer.path, count(1)))
        record = Record(layer, run.packing, _copy(x))
        self._records[layer.path + (f"#{call}" if call > 1 else "")] = record
        y, backward = layer.forward(x, run)
        record.output = _copy(y)
        self._latest[layer] = record
        inner = getattr(layer, "pattern", None)
        pattern = self._latest.get(inner) if isinstance(inner, Layer) else None
        softmax = pattern is not None and not isinstance(pattern.layer, Identity)
        if pattern:
            record.scores = pattern.input if softmax else None
            record.weights = pattern.output

        def recorded_backward(dy: Array) -> Array:
            record.doutput = _copy(dy)
            dx = backward(dy)
            record.dinput = _copy(dx)
            if pattern:
                record.dweights = pattern.doutput
                record.dscores = pattern.dinput if softmax else None
            return dx

        return y, recorded_backward

    def __getitem__(self, path: str) -> Record:
        return self._records[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def __repr__(self) -> str:
        return "\n".join(f"{path or '(top)'} {record}" for path, record in self.items())


def _copy(x: Any) -> Any:
    return np.array(to_host(x)) if hasattr(x, "dtype") else x


def _on_device(x: Any, layer: Layer) -> Any:
    """Real host numbers in the dtype and on the device of the layer's weights."""
    if not hasattr(layer, "weights"):
        raise InputError("the layer has no weights yet: call its initialize() first")
    real = isinstance(x, np.ndarray) and x.dtype.kind == "f" and layer.weights.flat.size
    return like(x, layer.weights.flat) if real else x


def trace(
    layer: Layer,
    x: Any,
    dy: Array = None,
    packing: Packing | None = None,
    memory: Memory | None = None,
    *,
    objective: Objective | None = None,
    training: bool = False,
) -> Trace:
    """One forward and backward pass, recorded.

    For a model and a `Batch`, the gradient is that of the loss a token. Other layers need `dy`.
    """
    x, record = _on_device(x, layer), Trace()
    run = Run(layer.weights.zeros_like(), packing, memory, training, trace=record)
    if dy is None and isinstance(layer, Model) and isinstance(x, Batch):
        loss, loss_backward = (objective or layer.objective())(layer, x, run)
        loss_backward(1 / x.scored)
        record.loss = float(to_host(loss)) / x.scored
    elif dy is None:
        raise InputError("trace needs dy, unless it is given a model and a Batch")
    else:
        y, backward = layer(x, run)
        backward(like(to_host(dy), y))
    record.grads = Tensors(layer.weights.shapes, to_host(run.require_grads().flat))
    return record


def jacobian(
    layer: Layer, x: Array, packing: Packing | None = None, memory: Memory | None = None
) -> Array:
    """J[i..., j...] = dy[i...] / dx[j...], from one backward pass for each output."""
    x = _on_device(x, layer)
    if getattr(x, "dtype", np.dtype(int)).kind != "f":
        raise InputError("a Jacobian needs real input: ids have no gradient")
    y, backward = layer(x, Run(layer.weights.zeros_like(), packing, memory))
    if y.size * x.size > 2**28:
        raise InputError(
            f"a Jacobian of {y.size:,} by {x.size:,} is past the limit of 2^28 numbers"
        )
    rows = np.empty((y.size, *x.shape), y.dtype)
    for i in range(y.size):
        rows[i] = to_host(backward(like((np.arange(y.size) == i).reshape(y.shape), y)))
    return rows.reshape(y.shape + x.shape)


def example_gradients(
    model: Model, batch: Batch, objective: Objective | None = None
) -> list[Tensors]:
    """The gradient of each example's own summed loss."""
    found = []
    for i in range(len(batch)):
        run = Run(model.weights.zeros_like())
        (objective or model.objective())(model, batch.shard(i, i + 1), run)[1](1.0)
        found.append(Tensors(model.weights.shapes, to_host(run.require_grads().flat)))
    return found


def saliency(model: Model, batch: Batch) -> Array:
    """(outputs, source tokens) |d log P(an output's token) / d(a source token's embedding)|

    For a language model the columns are its own inputs; for a non-autoregressive one the rows are
    its slots, each with its likeliest token.
    """
    first = "decoder" if model.encoder is None else "encoder"
    embed = next(
        layer
        for path, layer in model.layers().items()
        if path.startswith(first) and path.endswith("embed")
    )
    rows: list[Array] = []

    def note(dy: Array) -> None:
        rows.append(np.linalg.norm(to_host(dy), axis=1))

    logits, backward = model(batch, Run(model.zero_grads()).hooked(embed, gradient=note))
    targets = batch.targets if model.stepwise else to_host(logits.argmax(axis=1))
    for t in range(len(logits)):
        backward(cross_entropy_backward(like(np.arange(len(logits)) == t, logits), logits, targets))
    return np.stack(rows)

"""Record every layer's activations and gradients in one forward and backward pass."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..backend import Array, like, to_host
from ..errors import InputError
from ..layers import Backward, Identity, Layer, Memory, Parameter, Run, Tensors
from ..layers.run import Edits
from ..models import Model
from ..models.objective import Objective
from ..ops import cross_entropy_backward
from ..packing import Batch, Packing


@dataclass(eq=False, repr=False)
class LayerCall:
    """One call of a layer, as NumPy arrays. An attention layer also has scores, weights and their
    gradients, each (sequences, heads, queries, keys); additive attention has no scores."""

    layer: Layer
    run: Run
    input: Any
    output: Array = None
    doutput: Array = None
    dinput: Array = None
    scores: Array = None
    weights: Array = None
    dweights: Array = None
    dscores: Array = None
    inside: list["LayerCall"] = field(default_factory=list)  # the calls that it made
    # By parameter, its gradient before and after this call. None stands for no earlier call.
    grads: dict[Parameter, tuple[Array | None, Array]] = field(default_factory=dict)
    reads_memory: bool = False  # whether its input is the encoder's output
    dmemory: Array = 0  # what it added to the gradient of the encoder's output

    @property
    def name(self) -> str:
        return self.layer.path.rpartition(".")[2]

    @property
    def forward(self) -> Any:
        return type(self.layer).forward

    def child(self, name: str) -> Any:
        return next((call for call in self.inside if call.name == name), None)

    def walk(self) -> list["LayerCall"]:
        """The calls inside it, and then itself: the order in which they returned."""
        return [*(call for child in self.inside for call in child.walk()), self]

    def __repr__(self) -> str:
        shapes = (f"{k} {v.shape}" for k, v in vars(self).items() if isinstance(v, np.ndarray))
        return f"<{type(self.layer).__name__}: {', '.join(shapes)}>"


class Trace(dict[str, LayerCall]):
    """Calls by path, in their order. A layer's later calls are "path#2", and so on.

    Give one to `Run(trace=...)`, or let `trace` do it. Of the `closed` layers, only what enters
    and leaves is kept. `detailed` also fills each call's last three fields.
    """

    loss: float | None = None
    grads: Tensors

    def __init__(self, closed: Container[Layer] = (), detailed: bool = False) -> None:
        self.closed, self.detailed = closed, detailed
        self.outermost: list[LayerCall] = []
        self._counts: Counter[str] = Counter()
        self._running: list[LayerCall] = []
        self._latest_grads: dict[Parameter, Array] = {}

    def __call__(self, layer: Layer, x: Any, run: Run) -> tuple[Array, Backward]:
        parent = self._running[-1] if self._running else None
        if parent and parent.layer in self.closed:
            return layer.forward(x, run)
        call = LayerCall(layer, replace(run, trace=None), on_host(x))
        (parent.inside if parent else self.outermost).append(call)
        self._counts[layer.path] += 1
        count = self._counts[layer.path]
        self[f"{layer.path}#{count}" if count > 1 else layer.path] = call
        if self.detailed and run.memory is not None:
            inherited = parent is not None and parent.reads_memory
            call.reads_memory = inherited or np.may_share_memory(x, run.memory.states)

        self._running.append(call)
        try:
            y, backward = layer.forward(x, run)
        finally:
            self._running.pop()
        call.output = on_host(y)
        inner = getattr(layer, "pattern", None)
        pattern = next((child for child in call.inside if child.layer is inner), None)
        softmax = not isinstance(inner, Identity)
        if pattern:
            call.scores = pattern.input if softmax else None
            call.weights = pattern.output

        def traced_backward(dy: Array) -> Array:
            call.doutput = on_host(dy)
            memory = run.memory if self.detailed else None
            before = memory.grad().copy() if memory else 0
            dx = backward(dy)
            call.dmemory = memory.grad() - before if memory else 0
            call.dinput = on_host(dx)
            if pattern:
                call.dweights = pattern.doutput
                call.dscores = pattern.dinput if softmax else None
            for parameter in own_parameters(layer).values() if self.detailed else ():
                now = on_host(run.grad(parameter))
                call.grads[parameter] = self._latest_grads.get(parameter), now
                self._latest_grads[parameter] = now
            return dx

        return y, traced_backward

    def __repr__(self) -> str:
        return "\n".join(f"{path or '(top)'} {call}" for path, call in self.items())


def own_parameters(layer: Layer) -> dict[str, Parameter]:
    """The layer's trained parameters, without those of the layers inside it."""
    members = ((name, p) for name, p in layer.members() if isinstance(p, Parameter))
    return {name: p for name, p in members if p.role != "statistic" and not p.frozen}


def on_host(x: Any) -> Array:
    """A NumPy copy of an array, which later passes cannot change."""
    return np.array(to_host(x)) if hasattr(x, "dtype") else x


def as_input(x: Any, layer: Layer) -> Any:
    """Host floats in the dtype and on the device of the layer's weights. Ids stay as they are."""
    if not hasattr(layer, "weights"):
        raise InputError("the layer has no weights yet: call its initialize() first")
    real = isinstance(x, np.ndarray) and x.dtype.kind in "fc"
    return like(x, layer.weights.flat) if real and layer.weights.flat.size else x


def trace(
    layer: Layer,
    x: Any,
    dy: Array = None,
    packing: Packing | None = None,
    memory: Memory | None = None,
    *,
    objective: Objective | None = None,
    training: bool = False,
    hooks: Edits = None,
) -> Trace:
    """Record one forward and backward pass.

    A model and a `Batch` use the mean loss per token. Other layers need `dy`, the output's
    gradient. A hooked layer's entry holds its own output, and later layers get the replacement.
    """
    x, record = as_input(x, layer), Trace()
    run = Run(layer.weights.zeros_like(), packing, memory, training, trace=record).with_hooks(hooks)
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

    logits, backward = model(batch, Run().hooked(embed, gradient=note))
    targets = batch.targets if model.stepwise else to_host(logits.argmax(axis=1))
    for t in range(len(logits)):
        backward(cross_entropy_backward(like(np.arange(len(logits)) == t, logits), logits, targets))
    return np.stack(rows)

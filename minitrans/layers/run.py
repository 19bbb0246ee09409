"""What belongs to one pass through a model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..backend import Array, Ids, array_module
from ..errors import InputError
from ..ops.dropout import mix_keys, random_bits
from ..packing import Packing
from .cache import Cache
from .parameters import Parameter, Tensors

type Backward = Callable[[Array], Array]
type Edit = Callable[[Array], Array] | None


class Memory:
    """The encoder's output, as the decoder reads it. Like a parameter, it collects gradients."""

    def __init__(self, states: Array, packing: Packing, ids: Ids = None) -> None:
        self.states = states  # (source tokens, width)
        self.packing = packing
        self.ids = ids  # (source tokens,) what the encoder read
        self._grad: Array = None

    def grad(self) -> Array:
        """The array to add the states' gradient to."""
        if self._grad is None:
            self._grad = array_module(self.states).zeros(self.states.shape, self.states.dtype)
        return self._grad

    def take_grad(self) -> Array:
        """The gradient that has collected. The next backward pass starts from zero."""
        total = self.grad()
        self._grad = None
        return total


def _edited(x: Array, edit: Edit) -> Array:
    new = None if edit is None else edit(x)
    if new is None:
        return x
    if getattr(new, "shape", None) != x.shape:
        raise InputError(f"a hook must return None or an array of shape {x.shape}")
    return array_module(x).asarray(new, x.dtype)


@dataclass(slots=True)
class Run:
    """`Run()` is a plain forward pass; `Run(layer.weights.zeros_like())` can also go backward."""

    grads: Tensors | None = None  # parameter gradients are added here
    packing: Packing | None = None  # None: all the rows are one sequence
    memory: Memory | None = None  # what cross-attention reads
    training: bool = False  # dropout, and batch statistics
    key: int = 0  # decides every random choice
    cache: Cache | None = None  # the past, in step-by-step decoding
    trace: Callable[[Any, Any, "Run"], Any] | None = None  # is called in each layer's place
    hooks: dict[Any, tuple[Any, ...]] = field(default_factory=dict)  # by layer

    def over(self, packing: Packing | None, memory: Memory | None = None) -> "Run":
        """The same pass, over other sequences."""
        return replace(self, packing=packing, memory=memory)

    def hooked(self, layer: Any, output: Edit = None, gradient: Edit = None) -> "Run":
        """The same pass, in which `output` is given the layer's y and `gradient` is given its dy.

        Each returns the array to go on with, or None only to look. Neither may write to its array.
        """
        if not hasattr(layer, "forward"):
            raise InputError("a hook needs a layer: find one by its path in model.layers()")

        def hook(y: Array, backward: Backward) -> tuple[Array, Backward]:
            return _edited(y, output), lambda dy: backward(_edited(dy, gradient))

        hooks = (*self.hooks.get(layer, ()), hook)
        return replace(self, hooks=self.hooks | {layer: hooks})

    def without_grads(self) -> "Run":
        """For a first pass that only looks. It has the same dropout."""
        return Run(training=self.training, key=self.key)

    def packing_of(self, x: Array) -> Packing:
        packing = Packing([len(x)]) if self.packing is None else self.packing
        if packing.tokens != len(x):
            raise InputError(f"the packing holds {packing.tokens} tokens, but x has {len(x)} rows")
        return packing

    def require_grads(self) -> Tensors:
        if self.grads is None:
            raise InputError("a backward pass needs gradients: Run(layer.weights.zeros_like())")
        return self.grads

    def require_memory(self) -> Memory:
        if self.memory is None:
            raise InputError("this layer reads an encoder's output: Run(memory=Memory(...))")
        return self.memory

    def grad(self, parameter: Parameter) -> Array:
        """The array to add a parameter's gradient to. A frozen one's is thrown away."""
        grad = self.wanted(parameter)
        return array_module(parameter.value).zeros_like(parameter.value) if grad is None else grad

    def wanted(self, parameter: Parameter | None) -> Array | None:
        """The same, but None for a frozen or absent parameter, so that the work can be saved."""
        grads = self.require_grads()
        return None if parameter is None or parameter.frozen else grads[parameter.name]

    def once(self, layer: Any, source: Array) -> tuple[Array, Any]:
        """`layer(source, run)`. The source does not change during decoding, so it is cached."""
        if self.cache is None:
            return layer(source, self)  # type: ignore[no-any-return]
        if layer not in self.cache.fixed:
            self.cache.fixed[layer] = layer(source, replace(self, cache=None))[0]
        return self.cache.fixed[layer], None

    def uniform(self, site: int, first: int, count: int) -> Array:
        """(count,) host numbers in (0, 1) for places `first` on in the batch, however sharded."""
        return (random_bits(np, mix_keys(self.key, site), first, count) + 0.5) / 2**32

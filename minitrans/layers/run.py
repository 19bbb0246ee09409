"""What belongs to one pass through a model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..backend import Array, Ids, array_module
from ..errors import InputError
from ..ops.dropout import mix_keys, random_bits
from ..packing import Packing
from .cache import Cache
from .parameters import Parameter, Tensors


class Memory:
    """The encoder's output, as the decoder reads it. Like a parameter, it collects gradients."""

    def __init__(self, states: Array, packing: Packing, ids: Ids = None) -> None:
        self.views = states if states.ndim == 3 else states[None]  # (views, tokens, width)
        self.shape, self.packing, self.ids = states.shape, packing, ids
        self._grad: Array = None

    def grad(self, view: int = 0) -> Array:
        """The array to add one view's gradient to."""
        if self._grad is None:
            self._grad = array_module(self.views).zeros(self.views.shape, self.views.dtype)
        return self._grad[view]

    def take_grad(self) -> Array:
        """The gradient that has collected. The next backward pass starts from zero."""
        self.grad()
        total, self._grad = self._grad, None
        return total.reshape(self.shape)


@dataclass(repr=False, eq=False)
class AttentionMap:
    """One layer's attention, laid open. Each array is (sequences, heads, queries, keys)."""

    queries: Packing = field(init=False)
    keys: Packing = field(init=False)
    scores: Array = None
    weights: Array = None
    dweights: Array = None
    dscores: Array = None
    extra: Array = 0  # a loss on the weights adds its gradient here before the backward pass

    def take_extra(self) -> Array:
        extra, self.extra = self.extra, 0
        return extra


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
    maps: dict[Any, AttentionMap] = field(default_factory=dict)  # by attention layer

    def over(self, packing: Packing, memory: Memory | None = None) -> "Run":
        """The same pass, over other sequences."""
        shared = self.training, self.key, self.cache, self.trace, self.maps
        return Run(self.grads, packing, memory, *shared)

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
        """The array to add a parameter's gradient to."""
        return self.require_grads()[parameter.name]

    def once(self, layer: Any, source: Array) -> tuple[Array, Any]:
        """`layer(source, run)`. The source does not change during decoding, so it is cached."""
        if self.cache is None:
            return layer(source, self)  # type: ignore[no-any-return]
        if layer not in self.cache.fixed:
            self.cache.fixed[layer] = layer(source, self)[0]
        return self.cache.fixed[layer], None

    def watch(self, attention: Any) -> AttentionMap:
        """Ask an attention layer to show its weights in this pass."""
        return self.maps.setdefault(attention, AttentionMap())

    def uniform(self, site: int, first: int, count: int) -> Array:
        """(count,) host numbers in (0, 1) for places `first` on in the batch, however sharded."""
        return (random_bits(np, mix_keys(self.key, site), first, count) + 0.5) / 2**32

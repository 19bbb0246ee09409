"""What belongs to one pass through a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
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
type Edits = Mapping[Any, Edit | tuple[Edit, Edit]] | None  # by layer or path: see `with_hooks`

NO_GRADS = Tensors({}, np.zeros(0))  # for a backward pass that skips every parameter's gradient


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


@dataclass(frozen=True)
class Hook:
    layer: Any  # a layer, or its path
    output: Edit
    gradient: Edit

    def is_on(self, layer: Any) -> bool:
        return self.layer is layer or (self.layer == layer.path and bool(layer._paths))

    def __call__(self, y: Array, backward: Backward) -> tuple[Array, Backward]:
        return _edited(y, self.output), lambda dy: backward(_edited(dy, self.gradient))


class Hooks(tuple[Hook, ...]):
    """`layer in hooks` says whether one of them is on that layer."""

    def __contains__(self, layer: object) -> bool:
        return any(hook.is_on(layer) for hook in self)


@dataclass(slots=True)
class Run:
    """`Run()` only goes forward. `Run(layer.zero_grads())` and `Run(NO_GRADS)` also go backward."""

    grads: Tensors | None = None  # parameter gradients are added here
    packing: Packing | None = None  # None: all the rows are one sequence
    memory: Memory | None = None  # what cross-attention reads
    training: bool = False  # dropout, and batch statistics
    key: int = 0  # decides every random choice
    cache: Cache | None = None  # the past, in step-by-step decoding
    trace: Callable[[Any, Any, "Run"], Any] | None = None  # is called in each layer's place
    hooks: tuple[Any, ...] = ()  # `Hooks`, or a plain tuple while there are none, which is quicker

    def over(self, packing: Packing | None, memory: Memory | None = None) -> "Run":
        """The same pass, over other sequences."""
        return replace(self, packing=packing, memory=memory)

    def hooked(self, layer: Any, output: Edit = None, gradient: Edit = None) -> "Run":
        """The same pass, in which `output` is given the layer's y and `gradient` is given its dy.

        `layer` is a layer or its path. Each function returns a replacement, or None to keep the
        array, and must not change it in place.
        """
        if not (isinstance(layer, str) or hasattr(layer, "forward")):
            raise InputError(f"a hook needs a layer or its path, not a {type(layer).__name__}")
        if not all(edit is None or callable(edit) for edit in (output, gradient)):
            raise InputError("a hook must be a function of one array")
        grads = NO_GRADS if gradient and self.grads is None else self.grads
        return replace(self, grads=grads, hooks=Hooks((*self.hooks, Hook(layer, output, gradient))))

    def with_hooks(self, hooks: Edits) -> "Run":
        """`hooked` for each item of {layer: output} or {layer: (output, gradient)}."""
        if not isinstance(hooks, Mapping | None):
            raise InputError("hooks must be a dict from layers or paths to functions")
        run = self
        for layer, edit in (hooks or {}).items():
            run = run.hooked(layer, *edit) if isinstance(edit, tuple) else run.hooked(layer, edit)
        return run

    def without_grads(self) -> "Run":
        """A forward-only pass that draws the same dropout masks as this one."""
        return Run(training=self.training, key=self.key)

    def packing_of(self, x: Array) -> Packing:
        packing = Packing([len(x)]) if self.packing is None else self.packing
        if packing.tokens != len(x):
            raise InputError(f"the packing holds {packing.tokens} tokens, but x has {len(x)} rows")
        return packing

    def require_grads(self) -> Tensors:
        if self.grads is None:
            raise InputError("a backward pass needs gradients: use Run(layer.zero_grads())")
        return self.grads

    def require_memory(self) -> Memory:
        if self.memory is None:
            raise InputError("this layer reads an encoder's output: use Run(memory=Memory(...))")
        return self.memory

    def grad(self, parameter: Parameter) -> Array:
        """The array to add a parameter's gradient to. If none is wanted, a scratch array."""
        grad = self.wanted(parameter)
        return array_module(parameter.value).zeros_like(parameter.value) if grad is None else grad

    def wanted(self, parameter: Parameter | None) -> Array | None:
        """Like `grad`, but None if the gradient is not wanted, so that its work is skipped."""
        grads = self.require_grads()
        return None if parameter is None or parameter.frozen or not grads else grads[parameter.name]

    def once(self, layer: Any, source: Array) -> tuple[Array, Any]:
        """`layer(source, run)`. The source does not change during decoding, so it is cached."""
        if self.cache is None:
            return layer(source, self)  # type: ignore[no-any-return]
        if layer not in self.cache.fixed:
            self.cache.fixed[layer] = layer(source, replace(self, cache=None))[0]
        return self.cache.fixed[layer], None

    def uniform(self, site: int, first: int, count: int) -> Array:
        """(count,) random numbers in (0, 1) for the batch's positions from `first`, on the host."""
        return (random_bits(np, mix_keys(self.key, site), first, count) + 0.5) / 2**32

"""Any causal layer, run on a few new tokens at a time.

No sequence may see another, so a layer that never looks at the packing must treat each token on its
own. Each layer is therefore given the new tokens with the packing hidden, unless its `forward` is
`@incremental`. One that looks is given the whole prefix from then on.
"""

import copy
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from inspect import isfunction
from typing import Any, NoReturn

import numpy as np

from ..backend import Array, Ids, array_module
from ..layers import Cache, Layer, Memory, Run
from ..packing import Packing

# From a layer and its input to a `FusedLayer` that stands in for it, or to None.
Fuse = Callable[[Layer, Array], Any]


class _NeedsPrefix(BaseException):  # so that no layer's `except Exception` takes it
    def __init__(self, layer: Layer | None = None) -> None:
        self.layer = layer


class _Hidden(Packing):
    """It tells only the number of rows."""

    first_row = 0

    def __init__(self, tokens: int) -> None:
        self.tokens = tokens

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else _NeedsPrefix


def is_incremental(layer: Layer) -> bool:
    """The promise does not cover a subclass or an instance that overrides any method."""
    forward = getattr(layer.forward, "__func__", None)
    if forward is None or getattr(forward, "incremental", None) is not forward:
        return False
    kinds = type(layer).__mro__
    maker = next(kind for kind in kinds if vars(kind).get("forward") is forward)
    return not any(
        isfunction(member) and hasattr(maker, name) and not name.startswith("__")
        for later in (layer, *kinds[: kinds.index(maker)])
        for name, member in vars(later).items()
    )


class _Guard(Cache):
    """A cache that gives each layer the new tokens or, if it is one of `whole`, the prefix."""

    packing: Packing
    hidden: _Hidden

    def __init__(self, root: Layer, whole: set[Layer], source_tokens: int, fuse: Fuse) -> None:
        super().__init__()
        self.root = root
        self.whole = whole
        self.source_tokens = source_tokens
        self.fuse = fuse
        self.fused: dict[Hashable, Any] = {}  # by layer, and by the number of its call in a step
        self.inside: dict[Layer, set[Layer]] = {}
        self.incremental: dict[Layer, bool] = {}  # of the layers that run as themselves

    def select(self, sequences: Ids) -> None:
        super().select(sequences)
        for fused in self.fused.values():
            fused.select(sequences)

    def call(self, layer: Layer, x: Any, run: Run) -> Any:
        given = run.packing
        if given is not self.hidden and given is not self.packing:  # rows of its parent's making
            return layer.forward(x, run)
        incremental = self.incremental.get(layer)
        if incremental is None:
            if layer in self.whole:
                return self._over_prefix(layer, x, run), None
            if fused := self._fused(layer, x, run):
                return fused(x, self.packing), None
            incremental = self.incremental[layer] = is_incremental(layer)
        run.packing = self.packing if incremental else self.hidden
        try:
            return layer.forward(x, run)
        except _NeedsPrefix as need:
            need.layer = need.layer or layer
            raise
        finally:
            run.packing = given

    def _is_apart(self, layer: Layer, x: Any, run: Run) -> bool:
        """Whether the layer's only link to the rest is a row in and a row out for each token."""
        if run.hooks and layer not in self.inside:
            self.inside[layer] = set(layer.layers().values())
        watched = run.hooks and not self.inside[layer].isdisjoint(run.hooks)
        return not watched and getattr(x, "shape", ())[:1] == (self.packing.tokens,)

    def _fused(self, layer: Layer, x: Any, run: Run) -> Any:
        key = self.numbered(("fused", layer), self.packing)
        fused = self.fused.get(key)
        if fused is None and self.packing.first_position == 0:
            fused = self.fuse(layer, x)
        if fused is not None and self._is_apart(layer, x, run):
            self.fused[key] = fused
            return fused
        first = self.fused.get((("fused", layer), 0))
        if first is not None and first.program.reach:  # it has a past that the layer lacks
            raise _NeedsPrefix(self.root)
        return None

    def _over_prefix(self, layer: Layer, x: Array, run: Run) -> Array:
        """A sequence at a time, exactly as if it were the whole batch."""
        if not self._is_apart(layer, x, run):
            raise _NeedsPrefix(self.root)
        xp, key = array_module(x), self.numbered(("prefix", layer), self.packing)
        new = x.reshape(len(self.packing), -1, *x.shape[1:])
        seen = self.states[key] = xp.concatenate([self.states.get(key, new[:, :0]), new], axis=1)
        alone = replace(run, packing=Packing([seen.shape[1]]), cache=None)
        outputs = [
            layer.forward(prefix.copy(), replace(alone, memory=self._own(run.memory, i)))[0]
            for i, prefix in enumerate(seen)
        ]
        return _stacked([y[len(y) - new.shape[1] :] for y in outputs])

    def _own(self, memory: Memory | None, i: int) -> Memory | None:
        """Sequence i's part of the memory."""
        if memory is None:
            return None
        start, length = int(memory.packing.starts[i]), int(memory.packing.lengths[i])
        rows, width = slice(start, start + length), memory.states.shape[1]
        states = memory.states.reshape(-1, max(self.source_tokens, 1), width)[:, rows]
        ids = None if memory.ids is None else memory.ids[rows]
        return Memory(states.reshape(-1, width), Packing([length]), ids)


def _stacked(parts: list[Array]) -> Array:
    """A model that copies has more logits for a source with more unknown words."""
    xp, width = array_module(parts[0]), max(part.shape[-1] for part in parts)
    for i, part in enumerate(parts):
        if part.shape[-1] < width:
            parts[i] = xp.full((len(part), width), -np.inf, part.dtype)
            parts[i][:, : part.shape[1]] = part
    return xp.concatenate(parts)


class Steps:
    """`run()` makes each step's `Run`. The layers in `whole` get the prefix from the start."""

    def __init__(
        self,
        layer: Layer,
        memory: Memory | None = None,
        run: Callable[[], Run] = Run,
        whole: set[Layer] | None = None,
        fuse: Fuse | None = None,
    ) -> None:
        self.layer = layer
        self.new_run = run
        self.whole = set() if whole is None else whole
        self.fuse = fuse or (lambda layer, x: None)
        self._first_memory = memory
        self._start()

    def _start(self) -> None:
        self.memory = copy.copy(self._first_memory)
        source_tokens = self.memory.packing.extent if self.memory else 0
        self.cache = _Guard(self.layer, self.whole, source_tokens, self.fuse)
        self.position = 0
        self._log: list[Callable[[Steps], Any]] = []

    def feed(self, x: Any) -> Array:
        """(sequences, count, ...) new inputs -> (sequences * count, ...) their outputs"""
        sequences, count = x.shape[:2]
        run = self.new_run()
        run.packing = Packing(np.full(sequences, count), first_position=self.position)
        run.memory = self.memory
        run.cache = self.cache
        self.cache.packing = run.packing
        self.cache.hidden = _Hidden(sequences * count)
        try:
            y, _ = self.layer(x.reshape(sequences * count, *x.shape[2:]), run)
        except _NeedsPrefix as need:  # that layer's earlier inputs were not kept, so start again
            self.whole.add(need.layer or self.layer)
            log = self._log
            self._start()
            for again in log:
                again(self)
            return self.feed(x)
        self.position += count
        self._log.append(partial(Steps.feed, x=x.copy()))
        return y

    def select(self, rows: Ids) -> None:
        """Go on with these sequences, in this order. One may be taken more than once."""
        self._log.append(partial(Steps.select, rows=rows))
        self.cache.select(rows)
        if self.memory is not None:
            self.memory.packing = self.memory.packing.select(rows)

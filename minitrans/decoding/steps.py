"""Any causal layer, run on a few new tokens at a time, by the rule in `compiler/plan.py`."""

import copy
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from ..backend import Array, Ids, array_module
from ..compiler.compiled import Compiled
from ..compiler.plan import DecodingPlan
from ..layers import Cache, Layer, Memory, Run
from ..packing import Packing


class Steps(Cache):
    """A cache that gives each layer the newest tokens or, if it needs that, the whole prefix.

    With `fuse`, each block that can be recorded takes one call.
    """

    packing: Packing  # of the newest tokens

    def __init__(
        self,
        layer: Layer,
        memory: Memory | None = None,
        known: Compiled | None = None,
        fuse: bool = False,
    ) -> None:
        super().__init__()
        self.layer = layer
        self.memory = copy.copy(memory)
        self.source_tokens = memory.packing.extent if memory else 0
        self.known = known or Compiled(layer)
        self.fuse = fuse
        self.root_is_whole = False  # whether `layer` itself gets the prefix
        self.position = 0
        self.whole: set[Layer] = set()
        self.diverted: set[Layer] = set()  # those that may not run as themselves
        self.fused: dict[Hashable, Any] = {}  # by layer, and by the number of its call in a step

    def feed(self, x: Any, run: Run | None = None) -> Array:
        """(sequences, count, ...) new inputs -> (sequences * count, ...) their outputs"""
        sequences, count = x.shape[:2]
        rows = x.reshape(sequences * count, *x.shape[2:])
        if self.position == 0 and not self.root_is_whole:
            self._follow_plan(rows)
        run = run or Run()
        run.packing = self.packing = Packing([count] * sequences, first_position=self.position)
        run.memory = self.memory
        run.cache = self
        self.position += count
        if self.root_is_whole:
            return self._over_prefix(self.layer, rows, run)
        return self.layer(rows, run)[0]

    def select(self, sequences: Ids) -> None:
        """Continue with these sequences, in this order. One may be taken more than once."""
        super().select(sequences)
        for fused in self.fused.values():
            fused.select(sequences)
        if self.memory is not None:
            self.memory.packing = self.memory.packing.select(sequences)

    def _follow_plan(self, rows: Array) -> None:
        if self.known.plan is None or not self.known.plan.holds():
            sample = rows[:1].repeat(2, axis=0)
            memory = source_of(self.memory, 0, self.source_tokens)
            self.known.plan = DecodingPlan(self.layer, sample, memory)
        plan = self.known.plan
        self.root_is_whole = plan.root_is_whole
        self.whole = plan.whole
        self.diverted = set(plan.apart if self.fuse else plan.whole)

    def call(self, layer: Layer, x: Any, run: Run) -> Any:
        packing = self.packing
        if layer in self.diverted and run.packing is packing and len(x) == packing.tokens:
            if fused := self._fused(layer, x):
                return fused(x, packing), None
            if layer in self.whole:
                return self._over_prefix(layer, x, run), None
        return layer.forward(x, run)

    def _fused(self, layer: Layer, x: Array) -> Any:
        key = self.numbered(("fused", layer), self.packing)
        if self.fuse and self.packing.first_position == 0 and x.ndim == 2 and x.dtype == np.float32:
            if program := self.known.program(layer, x, needed=layer in self.whole):
                from .fused import FusedLayer  # this loads Numba

                self.fused[key] = FusedLayer(program)
            elif layer not in self.whole:
                self.diverted.discard(layer)
        return self.fused.get(key)

    def _over_prefix(self, layer: Layer, x: Array, run: Run) -> Array:
        """Run the layer on each sequence's whole prefix, as if that were the whole batch."""
        xp, key = array_module(x), self.numbered(("prefix", layer), self.packing)
        new = x.reshape(len(self.packing), -1, *x.shape[1:])
        seen = self.states[key] = xp.concatenate([self.states.get(key, new[:, :0]), new], axis=1)
        alone = replace(run, packing=Packing([seen.shape[1]]), cache=None)
        outputs = []
        for i, prefix in enumerate(seen):
            memory = source_of(run.memory, i, self.source_tokens)
            y, _ = layer.forward(prefix.copy(), replace(alone, memory=memory))
            outputs.append(y[len(y) - new.shape[1] :])
        return _stacked(outputs)


def source_of(memory: Memory | None, i: int, tokens: int) -> Memory | None:
    """Sequence i's part of a memory of so many tokens. A wiring stacks several views of them."""
    if memory is None:
        return None
    start, length = int(memory.packing.starts[i]), int(memory.packing.lengths[i])
    rows, width = slice(start, start + length), memory.states.shape[1]
    states = memory.states.reshape(-1, max(tokens, 1), width)[:, rows]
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

"""The rule of decoding: a layer that can be recorded, or is marked `@incremental`, gets the newest
tokens. Any other gets the whole prefix.

Each layer is judged on its own `forward`. The layers that it calls are judged in their turn.
"""

import os
from collections.abc import Callable
from functools import partial
from inspect import getmembers, isclass, isfunction
from pathlib import Path
from typing import Any, NamedTuple

from ..backend import Array
from ..layers import Layer, Memory, Run
from ..packing import Packing, Sequences
from .lowering import lower
from .record import Record, UnrecordableError, expect
from .recording import record

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


class _Visit(NamedTuple):
    """One call of a layer."""

    layer: Layer
    y: Any
    apart: bool  # its only link to its caller is a row in and a row out for each token
    whole: bool  # it needs the prefix


class DecodingPlan:
    """What the layers inside `root` get, from one pass over x, which is one short sequence.

    Those in `apart` can be run by other means than their `forward`, and those in `whole` need the
    prefix. If such a layer is not apart, its caller gets the prefix, and at worst the root does.
    """

    def __init__(self, root: Layer, x: Array, memory: Memory | None) -> None:
        packing, layers = Packing([len(x)]), set(root.layers().values())
        stack: list[list[_Visit]] = [[]]  # the calls that each unfinished call has made
        visits: list[_Visit] = []
        self._again: list[Callable[[], Record | None]] = []

        def visit(layer: Layer, x: Any, run: Run) -> Any:
            stack.append([])
            y, backward = layer.forward(x, run)
            inner = stack.pop()
            by_token = all(getattr(a, "shape", ())[:1] == (packing.tokens,) for a in (x, y))
            hooked = run.hooks and any(each in run.hooks for each in layer.layers().values())
            apart = by_token and run.packing is packing and layer in layers and not hooked
            if not by_token and getattr(x, "ndim", 0) > 2:  # such as attention's scores
                x = x.reshape(-1, x.shape[-1])  # of which it may mix only the last axis
            whole = any(call.whole and not call.apart for call in inner)
            if not (whole or is_incremental(layer)):
                found = _outline(layer, x, run.memory, inner)
                whole = found is None
                owners = layer, *type(layer).__mro__[:-1]
                if not whole and any(is_foreign(tuple(vars(owner).values())) for owner in owners):
                    self._again.append(partial(_outline, layer, x, run.memory, inner, found))
            visits.append(_Visit(layer, y, apart, whole))
            stack[-1].append(visits[-1])
            return y, backward

        root(x, Run(packing=packing, memory=memory, trace=visit))
        self.root_is_whole = visits.pop().whole
        self.apart = {v.layer for v in visits if v.apart}
        self.whole = {v.layer for v in visits if v.apart and v.whole}

    def holds(self) -> bool:
        """Code from outside the package may branch on anything, so it is recorded again."""
        return all(outline() for outline in self._again)


def _outline(
    layer: Layer, x: Any, memory: Memory | None, inner: list[_Visit], known: Record | None = None
) -> Record | None:
    """A record of the layer's own `forward`, if it has one that reads no other target token."""

    def given(rows: Any, like: Array, *read: Any) -> Array:
        """A symbol with those rows and the features of `like`."""
        return rows.call("input", read, like.shape[1:], like.dtype)

    def forward(source: Sequences, inputs: Sequences) -> list[Array]:
        calls = iter(inner)

        def stand_in(called: Layer, x: Any, run: Run) -> Any:
            visited, y, *_ = next(calls)
            expect(not run.hooks and called is visited, "a hook, or another layer")
            return given(x, y, x) if hasattr(x, "record_op") else y, None

        run = Run(packing=inputs.packing, trace=stand_in)
        if memory is not None:
            run.memory = Memory(given(source.ids, memory.states), source.packing, source.ids)
        y, _ = layer.forward(given(inputs.ids, x), run)
        expect("places" not in vars(inputs.packing), "places, which start again at each step")
        return [y]

    try:
        found = record(forward, known)
        mixing = [call for call in lower(found).calls if call.op in ("attention", "taps")]
    except UnrecordableError:
        return None
    return None if any(call.inputs[-1].rows == "target" for call in mixing) else found


def is_incremental(layer: Layer) -> bool:
    """Whether `forward` is marked `@incremental`, and none of its methods has been replaced."""
    forward = getattr(layer.forward, "__func__", None)
    if forward is None or getattr(forward, "incremental", None) is not forward:
        return False
    marked = next(kind for kind in type(layer).__mro__ if vars(kind).get("forward") is forward)
    for name, written in getmembers(marked, isfunction):
        method = getattr(layer, name)
        overridden = getattr(method, "__func__", method) is not written
        patched = is_foreign(written) and not is_foreign(forward)
        if (overridden or patched) and not name.startswith("__"):
            return False
    return True


def is_foreign(member: Any) -> bool:
    """Whether it is, or holds, something to call that was not written in this package."""
    if isinstance(member, tuple):
        return any(map(is_foreign, member))
    member = member.fget if isinstance(member, property) else member
    member = member.__func__ if isinstance(member, classmethod | staticmethod) else member
    if isfunction(member):
        return not member.__code__.co_filename.startswith(_PACKAGE)
    return callable(member) and not (isinstance(member, Layer) or isclass(member))

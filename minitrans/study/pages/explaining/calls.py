"""A trace as a tree of calls, with what each call added to its own parameters' gradients."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ....backend import Array
from ....errors import InputError
from ....layers import Backward, Layer, Parameter, Run
from ...tracing import Record, Trace
from .formulas import Axis


@dataclass(eq=False)
class Call:
    layer: Layer
    run: Run
    reads_memory: bool  # whether its input is the encoder's output
    record: Record = field(init=False)
    inside: list["Call"] = field(default_factory=list)
    # By parameter, its gradient before and after this call. None stands for no earlier call.
    grads: dict[Parameter, tuple[Array | None, Array]] = field(default_factory=dict)
    input_columns: Axis | None = None  # where the first few features are not the ones to show
    output_columns: Axis | None = None

    @property
    def name(self) -> str:
        return self.layer.path.rpartition(".")[2]

    @property
    def hooked(self) -> bool:
        """Whether a gradient may enter from outside, as copying's enters attention."""
        return any(layer in self.run.hooks for layer in self.layer.layers().values())

    def child(self, name: str) -> Any:
        return next((call for call in self.inside if call.name == name), None)

    def walk(self) -> Iterator["Call"]:
        yield self
        for call in self.inside:
            yield from call.walk()


class Calls:
    """Give it to `Run(trace=...)`. Of the `closed` layers, only what enters and leaves is kept."""

    def __init__(self, closed: set[Layer]) -> None:
        self.closed = closed
        self.outermost: list[Call] = []
        self._running: list[Call] = []
        self._latest: dict[Parameter, Array] = {}

    def __call__(self, layer: Layer, x: Any, run: Run) -> tuple[Array, Backward]:
        parent = self._running[-1] if self._running else None
        if parent and parent.layer in self.closed:
            return layer.forward(x, run)
        from_memory = run.memory is not None and np.may_share_memory(x, run.memory.states)
        call = Call(
            layer, replace(run, trace=None), from_memory or bool(parent and parent.reads_memory)
        )
        (parent.inside if parent else self.outermost).append(call)
        self._running.append(call)
        trace = Trace()
        y, backward = trace(layer, x, run)
        call.record = trace[layer.path]
        self._running.pop()

        def watched_backward(dy: Array) -> Array:
            dx = backward(dy)
            for parameter in own_parameters(layer).values():
                now = np.array(run.grad(parameter))
                call.grads[parameter] = self._latest.get(parameter), now
                self._latest[parameter] = now
            return dx

        return y, watched_backward


def own_parameters(layer: Layer) -> dict[str, Parameter]:
    """Those that gradients train, without its children's."""
    members = ((name, p) for name, p in layer.members() if isinstance(p, Parameter))
    return {name: p for name, p in members if p.role != "statistic" and not p.frozen}


def stacks(root: Layer) -> list[list[Layer]]:
    """The runs of blocks: the outermost numbered layers that have layers inside them."""
    found: dict[str, list[Layer]] = {}
    for path, layer in root.layers().items():
        stack = re.fullmatch(r"((?:[^\d.][^.]*\.)*)\d+", path)
        if stack and len(layer.layers()) > 1:
            found.setdefault(stack[1], []).append(layer)
    return list(found.values())


def closed_blocks(root: Layer, chosen: int | None) -> set[Layer]:
    """All but the chosen block of each stack. A stack that has no such block shows its last."""
    found = stacks(root)
    most = max(map(len, found), default=1)
    if chosen is not None and not 0 <= chosen < most:
        raise InputError(f"there is no block {chosen}: choose from 0 to {most - 1}")
    last = most - 1 if chosen is None else chosen
    return {block for stack in found for block in stack if block is not stack[: last + 1][-1]}

"""One layer after another."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..backend import Array
from ..packing import Packing
from .base import Backward, Layer
from .fusable import fusable
from .run import Run


def in_turn(layers: Iterable[Layer], x: Any, run: Run) -> tuple[Array, Backward]:
    """Each layer on the output of the one before, and their backward passes in reverse."""
    backwards = []
    for layer in layers:
        x, layer_backward = layer(x, run)
        if run.grads is not None:  # otherwise the activations can go at once
            backwards.append(layer_backward)
        if isinstance(layer, Layer) and run.packing is not None:
            packing = layer.packing_after(run.packing)
            run = run if packing is run.packing else run.over(packing, run.memory)

    def backward(dy: Array) -> Array:
        run.require_grads()
        for layer_backward in reversed(backwards):
            dy = layer_backward(dy)
        return dy

    return x, backward


class Sequential(Layer):
    """Its layers by number, `stack[0]`, or by name, `stack.norm`. Either can be assigned to."""

    steps: dict[str, Layer]

    def __init__(self, *layers: Layer, **named: Layer | None) -> None:
        self.steps = {str(i): layer for i, layer in enumerate(layers)}
        self.steps |= {name: layer for name, layer in named.items() if layer is not None}

    @fusable
    def forward(self, x: Any, run: Run) -> tuple[Array, Backward]:
        return in_turn(self.steps.values(), x, run)

    def packing_after(self, packing: Packing) -> Packing:
        for layer in self.steps.values():
            packing = layer.packing_after(packing)
        return packing

    def members(self) -> Iterator[tuple[str, Any]]:
        return ((name.removeprefix("steps."), member) for name, member in super().members())

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self.steps.values()))

    def __getitem__(self, index: int) -> Any:
        return list(self.steps.values())[index]

    def __setitem__(self, index: int, layer: Layer) -> None:
        self.steps[list(self.steps)[index]] = layer

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("steps", ()):
            raise AttributeError(f"this {type(self).__name__} has no {name}")
        return self.steps[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("steps", ()):
            vars(self).pop(name, None)
            self.steps[name] = value
        else:
            super().__setattr__(name, value)

"""Reading a model's last cross-attention in one pass, and adding to its gradient."""

from typing import Any

from ..backend import Array
from ..layers import AdditiveAttention, CrossAttention, Layer, Run
from ..ops.contract import require


def last_cross_attention(decoder: Layer) -> Any:
    kinds = CrossAttention, AdditiveAttention
    found = [layer for layer in decoder.layers().values() if isinstance(layer, kinds)]
    require(found, "copy, guided_attention and coverage_loss need a model with cross-attention")
    return found[-1]


class Watch:
    """A pass leaves the layer's output in `y`, and its backward pass adds `dy` to the gradient."""

    y: Array
    dy: Array  # of y's shape, or one that can be broadcast to it

    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    def during(self, run: Run) -> Run:
        gradient = None if run.grads is None else lambda dy: dy + self.dy
        return run.hooked(self.layer, self._keep, gradient)

    def _keep(self, y: Array) -> None:
        self.y = y

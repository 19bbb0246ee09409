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
    """A pass leaves the attention's `weights` here, and its backward pass adds `dweights`.

    Each is (sequences, heads, queries, keys), or can be broadcast to that.
    """

    weights: Array
    dweights: Array

    def __init__(self, attention: Any) -> None:
        self.pattern = attention.pattern

    def during(self, run: Run) -> Run:
        return run.hooked(self.pattern, self._keep, lambda dweights: dweights + self.dweights)

    def _keep(self, weights: Array) -> None:
        self.weights = weights

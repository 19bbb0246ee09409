"""Layers that normalise each token's features."""

from .. import ops
from ..backend import Array
from .base import Backward, Layer
from .parameters import Parameter
from .run import Run


class LayerNorm(Layer):
    """y = gain (x - mean) / deviation + bias"""

    def __init__(self, width: int, eps: float = 1e-5) -> None:
        self.gain, self.bias, self.eps = Parameter((width,), mean=1), Parameter((width,)), eps

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        gain, bias, eps = self.gain, self.bias, self.eps

        def backward(dy: Array) -> Array:
            return ops.layer_norm_backward(dy, x, gain.value, run.grad(gain), run.grad(bias), eps)

        return ops.layer_norm(x, gain.value, bias.value, eps), backward


class RMSNorm(Layer):
    """y = gain x / sqrt(mean(x^2))"""

    def __init__(self, width: int, eps: float = 1e-5) -> None:
        self.gain, self.eps = Parameter((width,), mean=1), eps

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        def backward(dy: Array) -> Array:
            return ops.rms_norm_backward(dy, x, self.gain.value, run.grad(self.gain), self.eps)

        return ops.rms_norm(x, self.gain.value, self.eps), backward

"""Layers that normalise each token's features."""

from .. import ops
from ..backend import Array
from .base import Backward, Layer
from .parameters import Parameter
from .run import Run

EPS = 1e-5  # joins the variance, so that a constant row is not divided by zero


class LayerNorm(Layer):
    """y = gain (x - mean) / deviation + bias"""

    def __init__(self, width: int, eps: float = EPS) -> None:
        self.gain = Parameter((width,), mean=1)
        self.bias = Parameter((width,))
        self.eps = eps

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        gain, bias = self.gain.value, self.bias.value

        def backward(dy: Array) -> Array:
            dgain, dbias = run.grad(self.gain), run.grad(self.bias)
            return ops.layer_norm_backward(dy, x, gain, dgain, dbias, self.eps)

        return ops.layer_norm(x, gain, bias, self.eps), backward


class RMSNorm(Layer):
    """y = gain x / sqrt(mean(x^2))"""

    def __init__(self, width: int, eps: float = EPS) -> None:
        self.gain = Parameter((width,), mean=1)
        self.eps = eps

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        gain = self.gain.value

        def backward(dy: Array) -> Array:
            return ops.rms_norm_backward(dy, x, gain, run.grad(self.gain), self.eps)

        return ops.rms_norm(x, gain, self.eps), backward

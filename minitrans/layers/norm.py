"""Layers that normalise each token's features."""

from .. import ops
from ..backend import Array
from .base import Backward, Layer
from .parameters import Parameter
from .run import Run

EPS = 1e-5  # joins the variance, so that a constant row is not divided by zero


class LayerNorm(Layer):
    """y = gain * z + bias. `ops.layer_norm` gives each token's row mean 0 and variance 1.
    μ[t] = mean(i, x)
    σ[t] = sqrt(mean(i, (x - μ[t]) ** 2) + eps)
    z = (x - μ[t]) / σ[t]
    dx = (g - mean(i, g) - z * mean(i, g * z)) / σ[t]. Shifting or stretching a row leaves z alone.
    g = gain * dy
    dgain += sum(t, dy * z)
    dbias += sum(t, dy)
    """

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
    """y = gain * z. `ops.rms_norm` scales each token's row to a mean square of 1.
    σ[t] = sqrt(mean(i, x ** 2) + eps)
    z = x / σ[t]
    dx = (g - z * mean(i, g * z)) / σ[t]. Stretching a row leaves z alone, so that part is removed.
    g = gain * dy
    dgain += sum(t, dy * z)
    """

    def __init__(self, width: int, eps: float = EPS) -> None:
        self.gain = Parameter((width,), mean=1)
        self.eps = eps

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        gain = self.gain.value

        def backward(dy: Array) -> Array:
            return ops.rms_norm_backward(dy, x, gain, run.grad(self.gain), self.eps)

        return ops.rms_norm(x, gain, self.eps), backward

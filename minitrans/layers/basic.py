"""Linear maps, activations, dropout and pooling."""

import numpy as np

from .. import ops
from ..backend import Array
from ..ops.contract import require
from ..ops.dropout import mix_keys
from ..packing import Packing
from .base import Backward, Layer
from .parameters import Parameter
from .run import Run


class Linear(Layer):
    """A linear map, by `ops.linear`. W starts with a deviation of gain / sqrt(inputs).

    y = x @ W + b. Each output is the dot product of a row of the input and a column of the weights.
    dx = dy @ W.T. The gradient returns through the same weights, transposed.
    dW += x.T @ dy. Every token used the weights, so every token adds to their gradient.
    db += sum(t, dy)
    """

    symbols = {"weight": "W", "bias": "b"}  # noqa: RUF012

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0, bias: bool = True) -> None:
        require(inputs > 0 and outputs > 0, "a linear layer needs at least one input and output")
        self.weight = Parameter((inputs, outputs), "matrix", std=gain * inputs**-0.5)
        self.bias = Parameter((outputs,)) if bias else None

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        weight = self.weight.value  # (inputs, outputs)
        bias = self.bias and self.bias.value  # (outputs,)

        def backward(dy: Array) -> Array:
            dweight, dbias = run.wanted(self.weight), run.wanted(self.bias)
            return ops.linear_backward(dy, x, weight, dweight, dbias)

        return ops.linear(x, weight, bias), backward


class Identity(Layer):
    """y = x"""

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        return x, lambda dy: dy


class ReLU(Layer):
    """y = max(x, 0). `ops.relu` takes each number on its own.
    dx = dy * (x > 0). The slope is 1 where x is positive, and 0 elsewhere.
    """

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        y = ops.relu(x)
        return y, lambda dy: ops.relu_backward(dy, y)


class GELU(Layer):
    """x Phi(x), with the tanh approximation of the normal distribution Phi, by `ops.gelu`.

    y = x * s. Each number is scaled by a gate s between 0 and 1.
    s = sigmoid(1.5957691216057308 * (x + 0.044715 * x ** 3))
    dx = dy * (s + y * (1 - s) * 1.5957691216057308 * (1 + 0.134145 * x ** 2))
    """

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        return ops.gelu(x), lambda dy: ops.gelu_backward(dy, x)


class ErfGELU(Layer):
    """y = x * Phi(x). Phi is the normal distribution function, to float32's precision."""

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        return ops.erf_gelu(x), lambda dy: ops.erf_gelu_backward(dy, x)


class SiLU(Layer):
    """y = x * sigmoid(x). `ops.silu` takes each number on its own.
    dx = dy * (sigmoid(x) + y * (1 - sigmoid(x))). Each gradient is multiplied by the slope.
    """

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        return ops.silu(x), lambda dy: ops.silu_backward(dy, x)


class Tanh(Layer):
    """y = tanh(x). `ops.tanh` takes each number on its own.
    dx = dy * (1 - y ** 2). Each gradient is multiplied by the slope.
    """

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        y = ops.tanh(x)
        return y, lambda dy: ops.tanh_backward(dy, y)


class Sigmoid(Layer):
    """y = 1 / (1 + exp(-x)). `ops.sigmoid` takes each number on its own.
    dx = dy * y * (1 - y). Each gradient is multiplied by the slope.
    """

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        y = ops.sigmoid(x)
        return y, lambda dy: ops.sigmoid_backward(dy, y)


class Softmax(Layer):
    """`ops.softmax` along the last axis. Subtracting each row's largest only prevents overflow.

    y = exp(x - top[t]) / total[t]. Each row becomes positive numbers that add up to 1.
    total[t] = sum(i, exp(x - top[t]))
    dx = y * (dy - sum(i, y * dy)). Raising one score lowers the rest, so a row of dx adds up to 0.
    """

    array_axes = {"top": "tokens"}  # noqa: RUF012

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        y = ops.softmax(x)
        return y, lambda dy: ops.softmax_backward(dy, y)

    def token_maps(self, x: Array, run: Run) -> dict[str, Array]:
        """For the pages, which leave top out where it is small."""
        top = x.max(axis=-1).ravel()
        return {"top": top if np.abs(top).max() > 20 else None}


class Dropout(Layer):
    """In training, zero each value with probability `rate` and scale up the others.

    The choice follows a value's place in the whole batch, so it is the same however that is
    sharded. x has any shape. If its rows are neither the packing's tokens nor equally many for each
    sequence, each shard chooses on its own, unless `run.over` is given their packing.
    """

    def __init__(self, rate: float) -> None:
        require(0 <= rate < 1, "the dropout rate must be at least 0 and below 1")
        self.rate = rate

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        if not (run.training and self.rate):
            return x, lambda dy: dy
        key = mix_keys(run.key, self.site)
        packing = run.packing or Packing([len(x)])

        def drop(a: Array) -> Array:
            if len(a) == packing.tokens and a.ndim == 2:
                return ops.dropout(a, self.rate, key, packing.first_row)
            if len(a) == packing.tokens or len(a) % len(packing):
                return ops.dropout_at(a, self.rate, key, packing.first_row + np.arange(len(a)))
            # A sequence takes its first token's place. So the cases agree where both apply.
            places = packing.first_row + packing.offsets[:-1]
            grouped = a if len(a) == len(packing) else a.reshape(len(packing), -1, *a.shape[1:])
            return ops.dropout_at(grouped, self.rate, key, places).reshape(a.shape)

        return drop(x), drop  # it is linear, and its own transpose


class MeanPool(Layer):
    """y[s] = mean(x[t] for t in sequence s). (tokens, width) -> (sequences, width)"""

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        packing = run.packing_of(x)
        return ops.sequence_mean(x, packing), lambda dy: ops.sequence_mean_backward(dy, packing)

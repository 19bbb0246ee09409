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
    """y = x W + b. W starts with a deviation of gain / sqrt(inputs)."""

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
    """y = max(x, 0)
    dx = dy * (x > 0)
    """

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        y = ops.relu(x)
        return y, lambda dy: ops.relu_backward(dy, y)


class GELU(Layer):
    """x Phi(x), with the tanh approximation of the normal distribution Phi.

    y = x * s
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
    """y = x * sigmoid(x)
    dx = dy * (sigmoid(x) + y * (1 - sigmoid(x)))
    """

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        return ops.silu(x), lambda dy: ops.silu_backward(dy, x)


class Tanh(Layer):
    """y = tanh(x)
    dx = dy * (1 - y ** 2)
    """

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        y = ops.tanh(x)
        return y, lambda dy: ops.tanh_backward(dy, y)


class Sigmoid(Layer):
    """y = 1 / (1 + exp(-x))
    dx = dy * y * (1 - y)
    """

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        y = ops.sigmoid(x)
        return y, lambda dy: ops.sigmoid_backward(dy, y)


class Softmax(Layer):
    """y[t,i] = exp(x[t,i]) / sum(j, exp(x[t,j])). The sum runs along the last axis."""

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        y = ops.softmax(x)
        return y, lambda dy: ops.softmax_backward(dy, y)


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

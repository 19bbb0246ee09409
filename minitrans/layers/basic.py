"""Linear maps, activations, dropout and the feed-forward block."""

from .. import ops
from ..backend import Array
from ..ops.contract import require
from ..ops.dropout import mix_keys
from .base import Backward, Layer, Sequential
from .parameters import Parameter
from .run import Run


class Linear(Layer):
    """y = x W + b. W starts with a deviation of gain / sqrt(inputs)."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        require(inputs > 0 and outputs > 0, "a linear layer needs at least one input and output")
        self.weight = Parameter((inputs, outputs), "matrix", std=gain * inputs**-0.5)
        self.bias = Parameter((outputs,))

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        weight, bias = self.weight, self.bias

        def backward(dy: Array) -> Array:
            return ops.linear_backward(dy, x, weight.value, run.grad(weight), run.grad(bias))

        return ops.linear(x, weight.value, bias.value), backward


class ReLU(Layer):
    """y = max(x, 0)"""

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        y = ops.relu(x)
        return y, lambda dy: ops.relu_backward(dy, y)


class GELU(Layer):
    """y = x Phi(x), with the tanh approximation of the normal distribution Phi"""

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        return ops.gelu(x), lambda dy: ops.gelu_backward(dy, x)


class Tanh(Layer):
    """y = tanh(x)"""

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        y = ops.tanh(x)
        return y, lambda dy: ops.tanh_backward(dy, y)


class Sigmoid(Layer):
    """y = 1 / (1 + e^-x)"""

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        y = ops.sigmoid(x)
        return y, lambda dy: ops.sigmoid_backward(dy, y)


class Dropout(Layer):
    """In training, zero each value with probability `rate` and scale up the others."""

    def __init__(self, rate: float) -> None:
        require(0 <= rate < 1, "the dropout rate must be at least 0 and below 1")
        self.rate = rate

    def forward(self, x: Array, run: Run, skip: Array = None) -> tuple[Array, Backward]:
        """With `skip`, y = skip + dropout(x) in one pass. The backward pass gives x's gradient."""
        if not (run.training and self.rate):
            return x if skip is None else skip + x, lambda dy: dy
        mask = self.rate, mix_keys(run.key, self.site), run.packing.first_row if run.packing else 0
        y = ops.dropout(x, *mask) if skip is None else ops.add_dropout(skip, x, *mask)
        return y, lambda dy: ops.dropout(dy, *mask)

    def added_to(self, skip: Array, x: Array, run: Run) -> tuple[Array, Backward]:
        if run.trace is None:
            return self.forward(x, run, skip)
        dropped, backward = self(x, run)  # apart, so that a trace sees it
        return skip + dropped, backward


class FeedForward(Sequential):
    """y = activation(x W1 + b1) W2 + b2, for each token on its own"""

    def __init__(
        self, width: int, hidden: int, activation: str = "relu", out_gain: float = 1.0
    ) -> None:
        require(activation in ("relu", "gelu"), "the activation is relu or gelu")
        self.kind = activation
        self.up, self.down = Linear(width, hidden), Linear(hidden, width, out_gain)
        super().__init__(
            up=self.up, activation=ReLU() if activation == "relu" else GELU(), down=self.down
        )

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        if run.trace is not None:  # a step at a time, so that the trace sees each
            return super().forward(x, run)
        weight, bias = self.up.weight, self.up.bias
        hidden, saved = ops.linear_activation(x, weight.value, bias.value, self.kind)
        y, down_backward = self.down(hidden, run)

        def backward(dy: Array) -> Array:
            activation_backward = ops.relu_backward if self.kind == "relu" else ops.gelu_backward
            dbefore = activation_backward(down_backward(dy), saved)
            return ops.linear_backward(dbefore, x, weight.value, run.grad(weight), run.grad(bias))

        return y, backward

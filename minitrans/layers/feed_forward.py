"""The feed-forward blocks, which treat each token on its own."""

from ..backend import Array
from ..ops.contract import require
from .base import Backward, Layer
from .basic import GELU, ErfGELU, Linear, ReLU, SiLU
from .fusable import fusable
from .run import Run

_ACTIVATIONS = {"relu": ReLU, "gelu": GELU, "erf_gelu": ErfGELU}


class FeedForward(Layer):
    """y = activation(x W1 + b1) W2 + b2"""

    def __init__(
        self,
        width: int,
        hidden: int,
        activation: str = "relu",
        out_gain: float = 1.0,
        bias: bool = True,
    ) -> None:
        require(activation in _ACTIVATIONS, f"the activation is one of {', '.join(_ACTIVATIONS)}")
        self.up: Layer = Linear(width, hidden, bias=bias)
        self.activation: Layer = _ACTIVATIONS[activation]()
        self.down: Layer = Linear(hidden, width, out_gain, bias)

    @fusable
    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        z, up_backward = self.up(x, run)  # (tokens, hidden)
        h, activation_backward = self.activation(z, run)
        y, down_backward = self.down(h, run)  # (tokens, width)
        return y, lambda dy: up_backward(activation_backward(down_backward(dy)))


class GatedFeedForward(Layer):
    """SwiGLU (Shazeer 2020, "GLU Variants Improve Transformer"): (silu(x Wg) * (x Wu)) Wd

    h = g * u. The gate g decides how much of each number of u passes.
    dg = dh * u. The gradient of each factor is dh times the other factor.
    du = dh * g
    """

    symbols = {"y_activation": "g", "y_up": "u", "x_down": "h"}  # noqa: RUF012

    def __init__(self, width: int, hidden: int, out_gain: float = 1.0, bias: bool = True) -> None:
        self.gate: Layer = Linear(width, hidden, bias=bias)
        self.up: Layer = Linear(width, hidden, bias=bias)
        self.activation: Layer = SiLU()
        self.down: Layer = Linear(hidden, width, out_gain, bias)

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        g, gate_backward = self.gate(x, run)  # (tokens, hidden)
        u, up_backward = self.up(x, run)  # (tokens, hidden)
        opening, activation_backward = self.activation(g, run)
        y, down_backward = self.down(opening * u, run)  # (tokens, width)

        def backward(dy: Array) -> Array:
            dproduct = down_backward(dy)
            dg = activation_backward(dproduct * u)
            du = dproduct * opening
            return gate_backward(dg) + up_backward(du)

        return y, backward

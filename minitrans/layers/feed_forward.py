"""The feed-forward blocks, which treat each token on its own."""

from ..backend import Array
from ..ops.contract import require
from .base import Backward, Layer
from .basic import GELU, Linear, ReLU, SiLU
from .fusions import activated, side_by_side
from .run import Run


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
        require(activation in ("relu", "gelu"), "the activation is relu or gelu")
        self.up: Layer = Linear(width, hidden, bias=bias)
        self.activation: Layer = ReLU() if activation == "relu" else GELU()
        self.down: Layer = Linear(hidden, width, out_gain, bias)

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        h, up_backward = activated(self.up, self.activation, x, run)  # (tokens, hidden)
        y, down_backward = self.down(h, run)  # (tokens, width)
        return y, lambda dy: up_backward(down_backward(dy))


class GatedFeedForward(Layer):
    """y = (silu(x Wg) * (x Wu)) Wd: SwiGLU (Shazeer 2020, "GLU Variants Improve Transformer")"""

    def __init__(self, width: int, hidden: int, out_gain: float = 1.0, bias: bool = True) -> None:
        self.gate: Layer = Linear(width, hidden, bias=bias)
        self.up: Layer = Linear(width, hidden, bias=bias)
        self.activation: Layer = SiLU()
        self.down: Layer = Linear(hidden, width, out_gain, bias)

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        (g, u), project_backward = side_by_side([self.gate, self.up], x, run)  # (tokens, hidden)
        opening, activation_backward = self.activation(g, run)
        y, down_backward = self.down(opening * u, run)  # (tokens, width)

        def backward(dy: Array) -> Array:
            dproduct = down_backward(dy)
            dg = activation_backward(dproduct * u)
            du = dproduct * opening
            return project_backward([dg, du])

        return y, backward

"""Residual connections. The gradient takes both roads back, and the two parts add."""

from ..backend import Array
from .base import Backward, Layer
from .basic import Dropout
from .fusable import fusable
from .run import Run


class PreNormResidual(Layer):
    """y = x + dropout(branch(norm(x)))"""

    def __init__(self, branch: Layer, norm: Layer, dropout: float = 0.0) -> None:
        self.norm = norm
        self.branch = branch
        self.dropout = Dropout(dropout)

    @fusable
    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        normed, norm_backward = self.norm(x, run)  # (tokens, width)
        update, branch_backward = self.branch(normed, run)
        dropped, dropout_backward = self.dropout(update, run)

        def backward(dy: Array) -> Array:
            return dy + norm_backward(branch_backward(dropout_backward(dy)))

        return x + dropped, backward


class PostNormResidual(Layer):
    """y = norm(x + dropout(branch(x)))"""

    def __init__(self, branch: Layer, norm: Layer, dropout: float = 0.0) -> None:
        self.branch = branch
        self.dropout = Dropout(dropout)
        self.norm = norm

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        update, branch_backward = self.branch(x, run)  # (tokens, width)
        dropped, dropout_backward = self.dropout(update, run)
        y, norm_backward = self.norm(x + dropped, run)

        def backward(dy: Array) -> Array:
            dsummed = norm_backward(dy)
            return dsummed + branch_backward(dropout_backward(dsummed))

        return y, backward

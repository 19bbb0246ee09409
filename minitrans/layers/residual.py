"""Residual connections. The gradient takes both roads back, and the two parts add."""

from ..backend import Array
from .base import Backward, Layer
from .basic import Dropout
from .run import Run


class PreNormResidual(Layer):
    """y = x + dropout(branch(norm(x)))"""

    def __init__(self, branch: Layer, norm: Layer, dropout: float = 0.0) -> None:
        self.norm, self.branch, self.dropout = norm, branch, Dropout(dropout)

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        normed, norm_backward = self.norm(x, run)  # (tokens, width)
        update, branch_backward = self.branch(normed, run)
        y, dropout_backward = self.dropout.added_to(x, update, run)

        def backward(dy: Array) -> Array:
            return dy + norm_backward(branch_backward(dropout_backward(dy)))

        return y, backward


class PostNormResidual(Layer):
    """y = norm(x + dropout(branch(x)))"""

    def __init__(self, branch: Layer, norm: Layer, dropout: float = 0.0) -> None:
        self.branch, self.dropout, self.norm = branch, Dropout(dropout), norm

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        update, branch_backward = self.branch(x, run)  # (tokens, width)
        summed, dropout_backward = self.dropout.added_to(x, update, run)
        y, norm_backward = self.norm(summed, run)

        def backward(dy: Array) -> Array:
            dsummed = norm_backward(dy)
            return dsummed + branch_backward(dropout_backward(dsummed))

        return y, backward

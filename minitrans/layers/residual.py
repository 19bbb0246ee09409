"""Residual connections. The gradient takes both roads back, and the two parts add."""

from ..backend import Array
from .base import Backward, Layer
from .basic import Dropout
from .fusions import add_dropped, forked
from .run import Run


class PreNormResidual(Layer):
    """y = x + dropout(branch(norm(x)))"""

    def __init__(self, branch: Layer, norm: Layer, dropout: float = 0.0) -> None:
        self.norm = norm
        self.branch = branch
        self.dropout = Dropout(dropout)

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        normed, norm_backward = forked(self.norm, x, run)  # (tokens, width)
        update, branch_backward = self.branch(normed, run)
        y, dropout_backward = add_dropped(self.dropout, x, update, run)

        def backward(dy: Array) -> Array:
            dnormed = branch_backward(dropout_backward(dy))
            return norm_backward(dnormed, dy)  # dy, which went round, + the norm's dx

        return y, backward


class PostNormResidual(Layer):
    """y = norm(x + dropout(branch(x)))"""

    def __init__(self, branch: Layer, norm: Layer, dropout: float = 0.0) -> None:
        self.branch = branch
        self.dropout = Dropout(dropout)
        self.norm = norm

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        update, branch_backward = self.branch(x, run)  # (tokens, width)
        summed, dropout_backward = add_dropped(self.dropout, x, update, run)
        y, norm_backward = self.norm(summed, run)

        def backward(dy: Array) -> Array:
            dsummed = norm_backward(dy)
            return dsummed + branch_backward(dropout_backward(dsummed))

        return y, backward

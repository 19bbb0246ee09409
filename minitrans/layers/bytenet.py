"""ByteNet's residual blocks, and the join of its decoder to its encoder.

The stream between blocks is 2d wide, and a block works at d.
"""

import numpy as np

from .. import ops
from ..backend import Array, array_module
from ..ops.convolution import Padding
from .base import Backward, Layer, Sequential
from .basic import Linear, ReLU, Sigmoid, Tanh
from .convolution import Convolution
from .norm import LayerNorm
from .residual import PreNormResidual
from .run import Run


class MultiplicativeUnit(Layer):
    """y = g1 tanh(g2 h + g3 u), with g_i = sigmoid(LN(conv_i(h))) and u = tanh(LN(conv_4(h)))"""

    def __init__(self, d: int, kernel: int, dilation: int = 1, padding: Padding = "causal") -> None:
        def gate(squash: Layer) -> Layer:
            convolution = Convolution(d, d, kernel, dilation, padding)
            return Sequential(convolution=convolution, norm=LayerNorm(d), squash=squash)

        self.gates = [gate(Sigmoid()), gate(Sigmoid()), gate(Sigmoid()), gate(Tanh())]

    def forward(self, h: Array, run: Run) -> tuple[Array, Backward]:
        (g1, g2, g3, u), gate_backwards = zip(*(gate(h, run) for gate in self.gates), strict=True)
        t = ops.tanh(g2 * h + g3 * u)  # (tokens, d)

        def backward(dy: Array) -> Array:
            dinner = ops.tanh_backward(dy * g1, t)
            dgates = dy * t, dinner * h, dinner * u, dinner * g3
            dh = dinner * g2
            for gate_backward, dgate in zip(gate_backwards, dgates, strict=True):
                dh += gate_backward(dgate)
            return dh

        return g1 * t, backward


class _Block(PreNormResidual):
    """x + [LN, ReLU, 1x1 to d, LN, ReLU, the middle, 1x1 to 2d]"""

    def __init__(self, d: int, dropout: float, out_gain: float, **middle: Layer) -> None:
        branch = Sequential(
            relu=ReLU(),
            down=Linear(2 * d, d),
            down_norm=LayerNorm(d),
            down_relu=ReLU(),
            **middle,
            up=Linear(d, 2 * d, out_gain),
        )
        super().__init__(branch, LayerNorm(2 * d), dropout)


class ReluBlock(_Block):
    """The middle is a dilated convolution, LN and ReLU."""

    def __init__(
        self,
        d: int,
        kernel: int,
        dilation: int = 1,
        padding: Padding = "causal",
        dropout: float = 0.0,
        out_gain: float = 1.0,
    ) -> None:
        wide = Convolution(d, d, kernel, dilation, padding)
        super().__init__(d, dropout, out_gain, wide=wide, wide_norm=LayerNorm(d), wide_relu=ReLU())


class MultiplicativeBlock(_Block):
    """The middle is a dilated multiplicative unit, and then one with a kernel of 1."""

    def __init__(
        self,
        d: int,
        kernel: int,
        dilation: int = 1,
        padding: Padding = "causal",
        dropout: float = 0.0,
        out_gain: float = 1.0,
    ) -> None:
        wide = MultiplicativeUnit(d, kernel, dilation, padding)
        super().__init__(d, dropout, out_gain, wide=wide, narrow=MultiplicativeUnit(d, 1))


class StackOnEncoder(Layer):
    """y[t] = [x[t], memory[t]]: position t gets the encoder's column t, and zeros past its end."""

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        memory, packing, width = run.require_memory(), run.packing_of(x), x.shape[1]
        inside = packing.positions < memory.packing.lengths[packing.owners]
        rows = np.where(inside, memory.packing.starts[packing.owners] + packing.positions, -1)
        columns = ops.gather_rows(memory.views[0], rows)  # (tokens, encoder width)

        def backward(dy: Array) -> Array:
            ops.gather_rows_backward(dy[:, width:].copy(), rows, memory.grad())
            return dy[:, :width].copy()

        return array_module(x).concatenate([x, columns], axis=1), backward

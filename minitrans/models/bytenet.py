"""ByteNet (Kalchbrenner et al. 2016, "Neural Machine Translation in Linear Time").

A masked convolutional decoder is stacked on a convolutional encoder. There is no attention: the
source is unfolded to about the target's length, and decoder position t reads the encoder's column
t. So time and memory are linear in length.

`width` is the paper's d. The stream between blocks is 2d wide, and a block works at d.
"""

import math
from typing import Annotated, Any, Literal

import numpy as np

from .. import ops
from ..backend import Array, Ids, array_module
from ..config import Range
from ..layers import (
    Backward,
    Convolution,
    Dropout,
    Embedding,
    Layer,
    LayerNorm,
    Linear,
    PreNormResidual,
    ReLU,
    Run,
    Sequential,
    Sigmoid,
    Tanh,
    Unembedding,
    incremental,
)
from ..ops.contract import check_ids
from ..ops.convolution import Padding
from ..packing import Sequences
from .base import Model
from .config import ModelSettings, Vocabulary


class ConvolutionSettings(ModelSettings):
    block: Literal["relu", "multiplicative"] = "relu"
    kernel: Annotated[int, Range(1, 64)] = 3
    max_dilation: Annotated[int, Range(1, 4096)] = 16


class ByteNetSettings(ConvolutionSettings):
    unfold_ratio: Annotated[float, Range(0, 16)] = 1.2
    unfold_extra: Annotated[int, Range(0, 4096)] = 0


class ReluBranch(Sequential):
    """The branch of a block, y = x + branch(LN(x)): narrow, convolve, and widen again."""

    def __init__(
        self, d: int, kernel: int, dilation: int, padding: Padding, gain: float = 1.0
    ) -> None:
        super().__init__(
            relu=ReLU(),  # (tokens, 2d)
            down=Linear(2 * d, d),  # (tokens, d)
            down_norm=LayerNorm(d),
            down_relu=ReLU(),
            wide=Convolution(d, d, kernel, dilation, padding),  # it alone reads other tokens
            wide_norm=LayerNorm(d),
            wide_relu=ReLU(),
            up=Linear(d, 2 * d, gain),  # (tokens, 2d)
        )


def multiplicative_branch(
    d: int, kernel: int, dilation: int, padding: Padding, gain: float = 1.0
) -> Layer:
    """The same, with two multiplicative units in place of the convolution."""
    return Sequential(
        relu=ReLU(),
        down=Linear(2 * d, d),  # (tokens, d)
        down_norm=LayerNorm(d),
        down_relu=ReLU(),
        wide=MultiplicativeUnit(d, kernel, dilation, padding),
        narrow=MultiplicativeUnit(d, 1),
        up=Linear(d, 2 * d, gain),  # (tokens, 2d)
    )


class MultiplicativeUnit(Layer):
    """y = g1 * tanh(g2 * h + g3 * u)

    Each gate g is sigmoid(LN(conv(h))) and u is tanh(LN(conv(h))), from four convolutions.

    r = dy * g1 * (1 - tanh(g2 * h + g3 * u) ** 2). r is the gradient of the sum inside the tanh.
    dg1 = dy * tanh(g2 * h + g3 * u)
    dg2 = r * h
    dg3 = r * u
    du = r * g3
    dh = r * g2 + dx_gates_0 + dx_gates_1 + dx_gates_2 + dx_gates_3
    """

    symbols = {"x": "h", "y_gates_0": "g1", "y_gates_1": "g2", "y_gates_2": "g3", "y_gates_3": "u"}  # noqa: RUF012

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


class StackOnEncoder(Layer):
    """y[t] = [x[t], memory[t]]. Position t gets the encoder's row t, or zeros past its end."""

    @incremental
    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        memory = run.require_memory()
        width = x.shape[1]
        rows = run.packing_of(x).aligned_rows(memory.packing)
        columns = ops.gather_rows(memory.states, rows)  # (tokens, encoder width)

        def backward(dy: Array) -> Array:
            ops.gather_rows_backward(dy[:, width:].copy(), rows, memory.grad())
            return dy[:, :width].copy()

        return array_module(x).concatenate([x, columns], axis=1), backward


class ByteNet(Model):
    Settings = ByteNetSettings
    SIZES = [(32, 5), (48, 5), (64, 5), (64, 10), (96, 10), (128, 10), (128, 15), (256, 15)]  # noqa: RUF012
    windowed = False

    def __init__(self, config: ByteNetSettings, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        d = config.width
        translates = vocabulary.source is not None
        if vocabulary.source is not None:
            self.encoder = encoder(config, vocabulary.source + 1)  # one more id pads the source
        self.decoder = Sequential(
            embed=Embedding(vocabulary.target, d if translates else 2 * d),
            dropout=Dropout(config.dropout),
            stack=StackOnEncoder() if translates else None,  # (tokens, 2d)
            blocks=blocks(config, config.layers, "causal"),
            norm=LayerNorm(2 * d),
            hidden=Linear(2 * d, 2 * d),
            relu=ReLU(),
            head=Unembedding(vocabulary.target, 2 * d),  # (tokens, vocabulary)
        )

    def unfold(self, source: Sequences) -> Sequences:
        """Pad each source to a |s| + b tokens, rounded up, and never below its own length."""
        a, b = self.config.unfold_ratio, self.config.unfold_extra
        pad = self.vocabulary.source or 0
        check_ids(source.ids, pad, source.packing.tokens)
        packing = source.packing.resized(
            lambda n: np.maximum(n, np.ceil(a * n + b - 1e-9).astype(np.int64))
        )
        ids = np.full(packing.tokens, pad)
        ids[packing.starts[source.packing.owners] + source.packing.places] = source.ids
        return Sequences(ids, packing)

    @classmethod
    def fit(cls, config: Any, source: Sequences, target: Sequences) -> dict[str, Any]:
        a, b = fit_unfolding(source.packing.lengths, target.packing.lengths)
        return {"unfold_ratio": a, "unfold_extra": b}


def encoder(c: ConvolutionSettings, size: int) -> Sequential:
    return Sequential(
        embed=Embedding(size, 2 * c.width),  # (source tokens,) ids -> (source tokens, 2d)
        dropout=Dropout(c.dropout),
        blocks=blocks(c, c.encoder_depth, "centred"),
        norm=LayerNorm(2 * c.width),
        columns=Linear(2 * c.width, c.width),  # (source tokens, d)
    )


def blocks(c: ConvolutionSettings, count: int, padding: Padding) -> Sequential:
    def block(dilation: int) -> Layer:
        kind = ReluBranch if c.block == "relu" else multiplicative_branch
        branch = kind(c.width, c.kernel, dilation, padding, c.branch_gain)
        return PreNormResidual(branch, LayerNorm(2 * c.width), c.dropout)

    return Sequential(*map(block, dilations(count, c.max_dilation)))


def dilations(count: int, largest: int = ConvolutionSettings.max_dilation) -> list[int]:
    """1, 2, 4, ... up to `largest`, and round again."""
    return [2 ** (i % largest.bit_length()) for i in range(count)]


def fit_unfolding(source_lengths: Ids, target_lengths: Ids) -> tuple[float, int]:
    """(a, b) such that a |s| + b covers nine targets in ten. a is the ratio of mean lengths."""
    a = min(round(float(target_lengths.sum() / source_lengths.sum()), 2), 16.0)
    return a, max(0, math.ceil(np.quantile(target_lengths - a * source_lengths, 0.9)))

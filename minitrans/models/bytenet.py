"""ByteNet: a masked convolutional decoder stacked on a convolutional encoder.

There is no attention. The encoder's output is unfolded to about the target's length, and decoder
position t reads column t of it. So time and memory are linear in length.
"""

import math

import numpy as np

from ..backend import Ids
from ..layers import (
    Dropout,
    Embedding,
    LayerNorm,
    Linear,
    MultiplicativeBlock,
    ReLU,
    ReluBlock,
    Sequential,
    StackOnEncoder,
    Unembedding,
)
from ..ops.contract import check_ids
from ..ops.convolution import Padding
from ..packing import Sequences
from .base import Model
from .config import ModelConfig, Vocabulary


class ByteNet(Model):
    """`width` is the paper's d, and the stream between blocks is 2d wide."""

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        d, translates = config.width, vocabulary.source is not None
        if vocabulary.source is not None:
            self.encoder = encoder(config, vocabulary.source + 1)  # one more id pads the source
        self.decoder = Sequential(
            embed=Embedding(vocabulary.target, d if translates else 2 * d),
            dropout=Dropout(config.dropout),
            stack=StackOnEncoder() if translates else None,
            blocks=blocks(config, config.layers, "causal"),
            norm=LayerNorm(2 * d),
            hidden=Linear(2 * d, 2 * d),
            relu=ReLU(),
            head=Unembedding(vocabulary.target, 2 * d),
        )

    def unfold(self, source: Sequences) -> Sequences:
        """Pad each source to a |s| + b tokens, rounded up, and never below its own length."""
        a, b, pad = self.config.unfold_ratio, self.config.unfold_extra, self.vocabulary.source or 0
        check_ids(source.ids, pad, source.packing.tokens)
        packing = source.packing.resized(
            lambda n: np.maximum(n, np.ceil(a * n + b - 1e-9).astype(np.int64))
        )
        ids = np.full(packing.tokens, pad)
        ids[packing.starts[source.packing.owners] + source.packing.places] = source.ids
        return Sequences(ids, packing)


def encoder(c: ModelConfig, size: int) -> Sequential:
    """Ids to d-wide columns."""
    return Sequential(
        embed=Embedding(size, 2 * c.width),
        dropout=Dropout(c.dropout),
        blocks=blocks(c, c.encoder_depth, "centred"),
        norm=LayerNorm(2 * c.width),
        columns=Linear(2 * c.width, c.width),
    )


def blocks(c: ModelConfig, count: int, padding: Padding) -> Sequential:
    kind = ReluBlock if c.block == "relu" else MultiplicativeBlock
    rates = dilations(count, c.max_dilation)
    return Sequential(
        *(kind(c.width, c.kernel, r, padding, c.dropout, c.branch_gain) for r in rates)
    )


def dilations(count: int, largest: int = 16) -> list[int]:
    """1, 2, 4, ... up to `largest`, and round again."""
    return [2 ** (i % largest.bit_length()) for i in range(count)]


def fit_unfolding(source_lengths: Ids, target_lengths: Ids) -> tuple[float, int]:
    """(a, b) such that a |s| + b covers nine targets in ten. a is the ratio of mean lengths."""
    a = min(round(float(target_lengths.sum() / source_lengths.sum()), 2), 16.0)
    return a, max(0, math.ceil(np.quantile(target_lengths - a * source_lengths, 0.9)))

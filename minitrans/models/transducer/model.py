"""The neural transducer (Graves 2012, "Sequence Transduction with Recurrent Neural Networks").

    source ids -> embed -> convolutions and self-attention -> norm -> memory
                                                                        |
    target ids -> embed -> convolutions and cross-attention -> norm -> reader -> log P

A Transformer has to learn from its data that the target follows the source. Here it is built in,
so hundreds of pairs are enough. Time and memory grow with source length times target length.
"""

from typing import Annotated

import numpy as np

from ...backend import Array, Ids
from ...config import Range, Size
from ...layers import (
    Backward,
    Convolution,
    CrossAttention,
    Dropout,
    Embedding,
    Layer,
    LayerNorm,
    Linear,
    PreNormResidual,
    ReLU,
    Run,
    SelfAttention,
    Sequential,
)
from ...limits import MAX_TRANSDUCER_TOKENS
from ...ops.contract import require
from ...ops.convolution import Padding
from ...special import UNKNOWN
from ..base import Model
from ..config import ModelSettings, Vocabulary
from .reader import SourceReader


class TransducerSettings(ModelSettings):
    heads: Size = 4
    ff_width: Size | None = None  # None: 2 * width
    kernel: Annotated[int, Range(1, 64)] = 3
    token_dropout: Annotated[float, Range(0, 0.5)] = 0.0  # the target's is twice the source's

    @property
    def position_limit(self) -> int | None:
        transduces = issubclass(getattr(self, "architecture", Transducer), Transducer)
        return MAX_TRANSDUCER_TOKENS + 1 if transduces else super().position_limit


class TokenDropout(Layer):
    """In training, embed each token as the unknown one with probability `rate`.

    So it does, always, with ids from `known` on.
    """

    known: int | None = None

    def __init__(self, embed: Layer, rate: float) -> None:
        self.embed = embed
        self.rate = rate

    def forward(self, ids: Ids, run: Run) -> tuple[Array, Backward]:
        if run.training and self.rate:
            coins = run.uniform(self.site, run.packing_of(ids).first_row, len(ids))
            ids = np.where(coins < self.rate, UNKNOWN, ids)
        if self.known:
            ids = np.where(ids < self.known, ids, UNKNOWN)
        return self.embed(ids, run)


class Transducer(Model):
    Settings = TransducerSettings

    def __init__(self, config: TransducerSettings, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        c = config
        require(vocabulary.source, "arch=transducer needs task=translate")
        hidden = c.ff_width or 2 * c.width

        def residual(branch: Layer) -> Layer:
            return PreNormResidual(branch, LayerNorm(c.width), c.dropout)

        def convolution(padding: Padding) -> Layer:
            wide = Convolution(c.width, hidden, c.kernel, padding=padding)
            down = Linear(hidden, c.width, c.branch_gain)
            return residual(Sequential(wide=wide, relu=ReLU(), down=down))

        def stack(size: int, forgotten: float, blocks: list[Layer]) -> Layer:
            embed = Embedding(size, c.width, c.width**0.5)
            return Sequential(
                tokens=TokenDropout(embed, forgotten),
                dropout=Dropout(c.dropout / 4),  # more would blur which token it is
                blocks=Sequential(*blocks),
                norm=LayerNorm(c.width),
            )

        reading = [convolution("centred")]
        for _ in range(c.encoder_depth):
            attention = SelfAttention(c.width, c.heads, rotary=True, out_gain=c.branch_gain)
            reading += [residual(attention), convolution("centred")]
        writing = []
        for _ in range(c.layers):
            cross = CrossAttention(c.width, c.heads, out_gain=c.branch_gain)
            writing += [convolution("causal"), residual(cross)]

        self.encoder = stack(vocabulary.source or 0, c.token_dropout, reading)
        body = stack(vocabulary.target, 2 * c.token_dropout, writing)
        self.decoder = SourceReader(body, c.width, hidden, vocabulary.target, vocabulary.shared)

    def add_copying(self) -> None:
        """It copies known tokens already. This lets in the ids that stand for unknown ones."""
        for layer in self.layers().values():
            if isinstance(layer, TokenDropout):
                layer.known = self.vocabulary.target

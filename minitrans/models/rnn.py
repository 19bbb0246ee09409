"""The recurrent baseline: GRUs, with attention after the decoder's first one."""

from typing import Literal

from ..layers import (
    GRU,
    AdditiveAttention,
    AddSourceMean,
    BidirectionalGRU,
    Dropout,
    Layer,
    LayerNorm,
    PreNormResidual,
    Sequential,
)
from .base import Model, embeddings, head
from .config import Vocabulary, WordSettings


class RNNSettings(WordSettings):
    attention: Literal["additive", "none", "location", "monotonic"] = "additive"
    coverage: bool = False


class RNN(Model):
    """Without attention, the decoder sees only the mean of the encoder's states."""

    Settings = RNNSettings
    SIZES = [(64, 1), (96, 1), (128, 1), (192, 1), (192, 2), (256, 2), (384, 2)]  # noqa: RUF012
    windowed = False

    def __init__(self, config: RNNSettings, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        c, width = config, config.width

        def residual(branch: Layer) -> Layer:
            return PreNormResidual(branch, LayerNorm(width), c.dropout)

        source_embed, embed = embeddings(c, vocabulary)
        blocks = [residual(GRU(width, width)) for _ in range(c.layers)]
        if source_embed is not None:
            stack = (residual(BidirectionalGRU(width, width)) for _ in range(c.encoder_depth))
            self.encoder = Sequential(
                embed=source_embed,
                dropout=Dropout(c.dropout),
                blocks=Sequential(*stack),
                norm=LayerNorm(width),
            )
            if c.attention != "none":
                inner = max(1, width // 2)
                blocks.insert(1, residual(AdditiveAttention(width, inner, c.attention, c.coverage)))
        self.decoder = Sequential(
            embed=embed,
            dropout=Dropout(c.dropout),
            summary=source_embed and AddSourceMean(),
            blocks=Sequential(*blocks),
            norm=LayerNorm(width),
            head=head(c, embed),
        )

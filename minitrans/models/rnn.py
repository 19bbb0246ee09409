"""The recurrent baseline: GRUs, with attention after the decoder's first one."""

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
from .base import Model
from .config import ModelConfig, Vocabulary
from .words import embeddings, with_head


class RNN(Model):
    """Without attention, the decoder sees only the mean of the encoder's states."""

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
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
        self.decoder = with_head(
            c,
            vocabulary,
            embed,
            dropout=Dropout(c.dropout),
            summary=source_embed and AddSourceMean(),
            blocks=Sequential(*blocks),
            norm=LayerNorm(width),
        )

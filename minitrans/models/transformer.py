"""The Transformer: an encoder and a decoder, or the decoder alone as a language model."""

from ..layers import (
    CrossAttention,
    Dropout,
    Embedding,
    FeedForward,
    Layer,
    LayerNorm,
    LearnedPositions,
    PostNormResidual,
    PreNormResidual,
    RMSNorm,
    SelfAttention,
    Sequential,
    SinusoidalPositions,
    Unembedding,
)
from .base import Model
from .config import ModelConfig, Vocabulary


class Transformer(Model):
    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        embed = embedding(config, vocabulary.target)
        if vocabulary.source is not None:
            tied_to = embed if vocabulary.shared else None
            self.encoder = encoder(config, embedding(config, vocabulary.source, tied_to))
        self.decoder = decoder(config, embed, causal=True, cross=vocabulary.source is not None)


def embedding(c: ModelConfig, size: int, tied_to: Embedding | None = None) -> Embedding:
    return Embedding(size, c.width, c.width**0.5 if c.scale_embeddings else 1.0, tied_to)


def encoder(c: ModelConfig, embed: Embedding) -> Sequential:
    blocks = Sequential(*(block(c, causal=False) for _ in range(c.encoder_depth)))
    return Sequential(**entrance(c, embed), blocks=blocks, norm=last_norm(c))


def decoder(c: ModelConfig, embed: Embedding, causal: bool, cross: bool) -> Sequential:
    blocks = Sequential(*(block(c, causal, 0 if cross else None) for _ in range(c.layers)))
    head = Unembedding(embed.table.shape[0], c.width, embed if c.tie_embeddings else None)
    return Sequential(**entrance(c, embed), blocks=blocks, norm=last_norm(c), head=head)


def entrance(c: ModelConfig, embed: Embedding) -> dict[str, Layer | None]:
    """dropout(E[id] + position). Rotary positions come in later, inside self-attention."""
    positions = {
        "sinusoidal": SinusoidalPositions(),
        "learned": LearnedPositions(c.max_positions, c.width),
    }
    return {"embed": embed, "positions": positions.get(c.positions), "dropout": Dropout(c.dropout)}


def block(c: ModelConfig, causal: bool, view: int | None = None) -> Sequential:
    """Self-attention; cross-attention, if there is a view of the encoder to read; feed-forward."""

    def residual(branch: Layer) -> Layer:
        kind = PreNormResidual if c.norm_position == "pre" else PostNormResidual
        return kind(branch, norm(c), c.dropout)

    shape, gain = (c.width, c.heads, c.head_width), c.branch_gain
    return Sequential(
        attention=residual(SelfAttention(*shape, causal, c.positions == "rotary", gain)),
        cross=None if view is None else residual(CrossAttention(*shape, view, gain)),
        feed_forward=residual(FeedForward(c.width, c.ff_width or 4 * c.width, c.activation, gain)),
    )


def norm(c: ModelConfig) -> Layer:
    return RMSNorm(c.width) if c.norm == "rms" else LayerNorm(c.width)


def last_norm(c: ModelConfig) -> Layer | None:
    """A post-norm block already ends in one."""
    return norm(c) if c.norm_position == "pre" else None

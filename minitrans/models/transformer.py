"""The Transformer: an encoder and a decoder, or the decoder alone as a language model."""

from ..layers import (
    CrossAttention,
    Dropout,
    Embedding,
    EveryOutput,
    FeedForward,
    Layer,
    LayerNorm,
    LearnedPositions,
    PostNormResidual,
    PowerNorm,
    PreNormResidual,
    RMSNorm,
    SelfAttention,
    Sequential,
    SinusoidalPositions,
    Wiring,
)
from ..ops.contract import require
from .base import Model
from .config import ModelConfig, Vocabulary
from .words import embeddings, with_head


class Transformer(Model):
    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        source_embed, embed = embeddings(config, vocabulary)
        if source_embed is not None:
            self.encoder = encoder(config, source_embed)
        stack = decoder_stack(config, causal=True, cross=source_embed is not None)
        self.decoder = with_head(config, vocabulary, embed, **entrance(config), **stack)


def encoder(c: ModelConfig, embed: Embedding) -> Sequential:
    blocks = [block(c, causal=False) for _ in range(c.encoder_depth)]
    if c.wiring == "last":
        return Sequential(embed=embed, **entrance(c), blocks=Sequential(*blocks), norm=last_norm(c))
    stack = EveryOutput(blocks, [last_norm(c) or Sequential() for _ in blocks])
    wiring = Wiring(c.wiring, len(blocks), c.layers, c.width, c.multi_view)
    return Sequential(embed=embed, **entrance(c), stack=stack, wiring=wiring)


def decoder_stack(c: ModelConfig, causal: bool, cross: bool) -> dict[str, Layer | None]:
    if cross and c.norm.startswith("power"):  # as its authors do, use it in the encoder alone
        c = c.changed(norm="layer")
    require(c.norm != "power_v", "norm=power_v would let a language model see the future")
    views = [(0 if c.wiring == "last" else i) if cross else None for i in range(c.layers)]
    return {"blocks": Sequential(*(block(c, causal, view) for view in views)), "norm": last_norm(c)}


def entrance(c: ModelConfig) -> dict[str, Layer | None]:
    """dropout(x + position). Rotary positions come in later, inside self-attention."""
    positions = {
        "sinusoidal": SinusoidalPositions(),
        "learned": LearnedPositions(c.max_positions, c.width),
    }
    return {"positions": positions.get(c.positions), "dropout": Dropout(c.dropout)}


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
    if c.norm.startswith("power"):
        return PowerNorm(c.width, running=c.norm == "power")
    return RMSNorm(c.width) if c.norm == "rms" else LayerNorm(c.width)


def last_norm(c: ModelConfig) -> Layer | None:
    """A post-norm block already ends in one."""
    return norm(c) if c.norm_position == "pre" else None

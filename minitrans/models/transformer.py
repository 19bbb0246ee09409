"""The Transformer (Vaswani et al. 2017, "Attention Is All You Need").

    source ids -> embed -> + positions -> blocks -> norm -> memory
                                                              |
    target ids -> embed -> + positions -> blocks (each attends to it) -> norm -> head -> logits

A language model is the second line alone. Every array between the embedding and the head is
(tokens, width): the sequences of a batch lie end to end.
"""

from typing import Annotated, Any, Literal

from ..backend import Array
from ..config import Range, Size
from ..layers import (
    Backward,
    CrossAttention,
    Dropout,
    Embedding,
    FeedForward,
    GatedFeedForward,
    Identity,
    Layer,
    LayerNorm,
    LearnedPositions,
    PostNormResidual,
    PreNormResidual,
    RMSNorm,
    Run,
    SelfAttention,
    Sequential,
    SinusoidalPositions,
)
from ..layers.norm import EPS
from ..limits import MAX_CONTEXT
from ..ops.positions import BASE
from .base import Model, embeddings, head
from .config import Vocabulary, WordSettings


class TransformerSettings(WordSettings):
    heads: Size = 4
    kv_heads: Size | None = None  # None: as many as `heads`
    head_width: Size | None = None  # None: width / heads
    ff_width: Size | None = None  # None: 4 * width; two thirds of that for swiglu's three matrices
    activation: Literal["relu", "gelu", "erf_gelu", "swiglu"] = "relu"
    bias: bool = True  # in the linear maps
    norm: Literal["layer", "rms", "none"] = "layer"
    norm_position: Literal["pre", "post"] = "pre"
    norm_eps: Annotated[float, Range(0, 1, "(]")] = EPS
    residual: bool = True
    positions: Literal["sinusoidal", "learned", "rotary", "none"] = "sinusoidal"
    max_positions: Annotated[int, Range(2, MAX_CONTEXT)] = 1024  # of the learned kind
    rotary_base: Annotated[float, Range(1, 1e12)] = BASE

    @property
    def position_limit(self) -> int | None:
        return self.max_positions if self.positions == "learned" else super().position_limit


class Block(Layer):
    """Three residual steps. As drawn here they are pre-norm; the paper's norm follows each sum.

    a = x + self_attention(norm(x))       tokens read each other
    b = a + cross_attention(norm(a))      tokens read the source; in a decoder that has one
    y = b + feed_forward(norm(b))         each token on its own
    """

    def __init__(self, c: TransformerSettings, causal: bool, cross: bool) -> None:
        shape: dict[str, Any] = {"width": c.width, "heads": c.heads, "head_width": c.head_width}
        shape |= {"kv_heads": c.kv_heads, "bias": c.bias, "out_gain": c.branch_gain}
        rotary = c.positions == "rotary"
        attention = SelfAttention(**shape, causal=causal, rotary=rotary, rotary_base=c.rotary_base)
        self.attention = residual(c, attention)
        self.cross = residual(c, CrossAttention(**shape)) if cross else None
        self.feed_forward = residual(c, feed_forward(c))

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        a, attention_backward = self.attention(x, run)  # (tokens, width)
        b, cross_backward = self.cross(a, run) if self.cross else (a, None)  # (tokens, width)
        y, feed_forward_backward = self.feed_forward(b, run)  # (tokens, width)

        def backward(dy: Array) -> Array:
            db = feed_forward_backward(dy)
            da = cross_backward(db) if cross_backward else db  # it also adds to the memory's
            dx = attention_backward(da)
            return dx

        return y, backward


class Transformer(Model):
    Settings = TransformerSettings

    def __init__(self, config: TransformerSettings, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        source_embed, embed = embeddings(config, vocabulary)
        translates = source_embed is not None
        if source_embed is not None:
            self.encoder = encoder(config, source_embed)
        self.decoder = Sequential(
            embed=embed,  # (tokens,) ids -> (tokens, width)
            positions=positions(config),
            dropout=Dropout(config.dropout),
            blocks=blocks(config, config.layers, causal=True, cross=translates),
            norm=last_norm(config),
            head=head(config, embed),  # (tokens, vocabulary)
        )


def encoder(c: TransformerSettings, embed: Embedding) -> Sequential:
    return Sequential(
        embed=embed,  # (source tokens,) ids -> (source tokens, width)
        positions=positions(c),
        dropout=Dropout(c.dropout),
        blocks=blocks(c, c.encoder_depth, causal=False, cross=False),
        norm=last_norm(c),
    )


def blocks(c: TransformerSettings, count: int, causal: bool, cross: bool) -> Sequential:
    return Sequential(*(Block(c, causal, cross) for _ in range(count)))


def positions(c: TransformerSettings) -> Layer | None:
    """Rotary positions are not added here: they come in later, inside self-attention."""
    if c.positions == "learned":
        return LearnedPositions(c.max_positions, c.width)
    return SinusoidalPositions() if c.positions == "sinusoidal" else None


def feed_forward(c: TransformerSettings) -> Layer:
    if c.activation == "swiglu":
        hidden = c.ff_width or 32 * -(-c.width // 12)
        return GatedFeedForward(c.width, hidden, c.branch_gain, c.bias)
    return FeedForward(c.width, c.ff_width or 4 * c.width, c.activation, c.branch_gain, c.bias)


def residual(c: TransformerSettings, branch: Layer) -> Layer:
    if c.residual:
        kind = PreNormResidual if c.norm_position == "pre" else PostNormResidual
        return kind(branch, norm(c), c.dropout)
    if c.norm_position == "pre":
        return Sequential(norm=norm(c), branch=branch, dropout=Dropout(c.dropout))
    return Sequential(branch=branch, dropout=Dropout(c.dropout), norm=norm(c))


def norm(c: TransformerSettings) -> Layer:
    if c.norm == "none":
        return Identity()
    return (RMSNorm if c.norm == "rms" else LayerNorm)(c.width, c.norm_eps)


def last_norm(c: TransformerSettings) -> Layer | None:
    """A post-norm block already ends in one."""
    return norm(c) if c.norm_position == "pre" else None

"""Both ends of a decoder: the embeddings, and the head that scores the next token."""

from ..layers import (
    AdditiveAttention,
    CrossAttention,
    Embedding,
    Layer,
    PointerGenerator,
    Sequential,
    Unembedding,
)
from ..ops.contract import require
from .config import ModelConfig, Vocabulary

COPY_EMBEDDINGS = 16  # a source's first unknown words each have an embedding; later ones share


def embeddings(c: ModelConfig, vocabulary: Vocabulary) -> tuple[Embedding | None, Embedding]:
    """The source's, if there is one, and the target's."""
    require(vocabulary.shared or not c.copy, "copy needs one vocabulary for both sides")
    scale, spare = c.width**0.5 if c.scale_embeddings else 1.0, COPY_EMBEDDINGS * c.copy
    target = Embedding(vocabulary.target + spare, c.width, scale, None, c.copy, c.width**-0.5)
    if vocabulary.source is None:
        return None, target
    tied_to = target if vocabulary.shared else None
    return Embedding(vocabulary.source, c.width, scale, tied_to, c.copy, c.width**-0.5), target


def with_head(
    c: ModelConfig, vocabulary: Vocabulary, embed: Embedding, **body: Layer | None
) -> Layer:
    """Ids to logits: the embedding, the body, and a plain head or a pointer-generator."""
    head = Unembedding(embed.table.shape[0], c.width, embed if c.tie_embeddings else None)
    if not c.copy:
        return Sequential(embed=embed, **body, head=head)
    states = Sequential(embed=embed, **body)
    return PointerGenerator(states, last_cross_attention(states), head, c.width, vocabulary.target)


def last_cross_attention(decoder: Layer) -> Layer:
    kinds = CrossAttention, AdditiveAttention
    found = [layer for layer in decoder.layers().values() if isinstance(layer, kinds)]
    require(found, "copy, guided_attention and coverage_loss need a model with cross-attention")
    return found[-1]

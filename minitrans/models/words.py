"""Both ends of a model: the embeddings, and the head that scores the next token."""

from ..layers import Embedding, Unembedding
from .config import ModelSettings, Vocabulary


class WordSettings(ModelSettings):
    tie_embeddings: bool = True  # the head uses the target embedding's table
    scale_embeddings: bool = True  # by sqrt(width)


def embeddings(c: WordSettings, vocabulary: Vocabulary) -> tuple[Embedding | None, Embedding]:
    """The source's, if there is one, and the target's."""
    scale = c.width**0.5 if c.scale_embeddings else 1.0
    target = Embedding(vocabulary.target, c.width, scale, std=c.width**-0.5)
    if vocabulary.source is None:
        return None, target
    tied_to = target if vocabulary.shared else None
    return Embedding(vocabulary.source, c.width, scale, tied_to, std=c.width**-0.5), target


def head(c: WordSettings, embed: Embedding) -> Unembedding:
    return Unembedding(embed.table.shape[0], c.width, embed if c.tie_embeddings else None)

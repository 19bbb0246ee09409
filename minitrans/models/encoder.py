"""An encoder with a head: a label for each sequence, or a tag for each word.

    pieces -> embed -> blocks -> pool -> convolutions -> head -> logits

Text comes as pieces. From scratch they are the character n-grams of its words, as in fastText
(Joulin et al. 2017), and there are no blocks. In BERT (Devlin et al. 2019) they are parts of words,
and there are no convolutions. Pooling turns the pieces of a sequence, or of a word, into one row.

In a `Batch`, the source holds the pieces. The inputs have an id for each output: the place, in its
sequence, of the first piece that it pools.
"""

from typing import Annotated, Literal

import numpy as np

from .. import ops
from ..backend import Array, Ids, array_module, like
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
)
from ..limits import MAX_NGRAMS
from .base import Model
from .config import Vocabulary
from .pooling import Pooling, pooling_weights
from .transformer import TransformerSettings, blocks, norm, positions


class EncoderSettings(TransformerSettings):
    body: Literal["ngrams", "bert"] = "ngrams"
    per_word: bool = False  # a tag for each word, and not a label for the sequence
    token_dropout: Annotated[float, Range(0, 0.5)] = 0.0  # of n-grams


class Pool(Layer):
    """y[o,i] = sum(p, w[o,p] * memory[p,i])

    Each output o is a weighted sum of its own pieces p, which are n-grams or parts of words.
    The memory is the encoder's output, with a row for each piece.

    dmemory[p,i] = sum(o, w[o,p] * dy[o,i]). A piece gets its output's gradient, times its weight.
    """

    row_axes = "target", "source"

    def __init__(self, kind: Pooling, dropout: float = 0.0) -> None:
        self.kind = kind
        self.dropout = Dropout(dropout)

    def forward(self, firsts: Ids, run: Run) -> tuple[Array, Backward]:
        memory = run.require_memory()
        h = memory.states  # (pieces, width)
        outputs = run.packing_of(firsts)
        owners, w = pooling_weights(self.kind, memory.ids, memory.packing, firsts, outputs)
        w, _ = self.dropout(like(w[:, None], h), run.over(memory.packing))  # (pieces, 1)
        pieces, y = np.arange(len(h)), array_module(h).zeros((len(firsts), h.shape[1]), h.dtype)
        ops.mix_rows(h, pieces, w[:, 0], owners, y)
        return y, lambda dy: ops.mix_rows(dy, owners, w[:, 0], pieces, memory.grad())

    def token_maps(self, firsts: Ids, run: Run) -> dict[str, Array]:
        """w as (outputs, pieces), for the pages."""
        memory, outputs = run.require_memory(), run.packing_of(firsts)
        owners, w = pooling_weights(self.kind, memory.ids, memory.packing, firsts, outputs)
        return {"w": w * (owners == np.arange(len(firsts))[:, None])}


class Encoder(Model):
    """`encoder` gives the pieces' states, and `decoder` pools them and scores the classes."""

    Settings = EncoderSettings
    stepwise = False
    longest = MAX_NGRAMS

    encoder: Sequential
    decoder: Sequential

    def __init__(self, config: EncoderSettings, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        c = config
        embed = Embedding(vocabulary.source or 0, c.width, std=0.01)
        mixes_words = c.body == "ngrams" and c.per_word
        if c.body == "bert":
            pool = Pool("first" if c.per_word else "mean")
            self.encoder = Sequential(
                embed=embed,  # (pieces,) ids -> (pieces, width)
                positions=positions(c),
                norm=norm(c),
                dropout=Dropout(c.dropout),
                blocks=blocks(c, c.layers, causal=False, cross=False),
            )
        else:
            pool = Pool("even" if c.per_word else "rare", c.token_dropout)
            self.encoder = Sequential(embed=embed)
        self.decoder = Sequential(
            pool=pool,  # (outputs, width)
            dropout=Dropout(c.dropout),
            blocks=convolutions(c) if mixes_words else None,
            norm=LayerNorm(c.width) if mixes_words else None,
            head=Linear(c.width, vocabulary.target),  # (outputs, classes)
        )


def convolutions(c: EncoderSettings) -> Sequential:
    """Each word reads its neighbours on both sides, at dilations of 1, 2, 4, 1, 2, 4, ..."""

    def block(dilation: int) -> Layer:
        hidden = c.ff_width or 2 * c.width
        convolution = Convolution(c.width, hidden, 3, dilation, padding="centred")
        branch = Sequential(convolution, ReLU(), Linear(hidden, c.width, 0.0))
        return PreNormResidual(branch, LayerNorm(c.width), c.dropout)

    return Sequential(*(block(2 ** (i % 3)) for i in range(c.layers)))

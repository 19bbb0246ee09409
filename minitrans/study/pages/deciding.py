"""Which words decided an encoder's label or tags."""

from itertools import pairwise

import numpy as np

from ...backend import Array, like, to_host
from ...layers import Run
from ...models import Encoder
from ...packing import Batch
from ...text.classes import ClassCodec


def word_effects(model: Encoder, codec: ClassCodec, batch: Batch, text: str) -> Array:
    """(outputs, words) how far each output's log-odds fall when a word's embeddings are zeroed"""
    ids, firsts = codec.source.encode_words(codec.words(text), codec.per_word)
    places, outputs = np.arange(len(ids)), np.arange(len(batch.targets))

    def log_odds(first: int, stop: int) -> Array:
        kept = ((places < first) | (places >= stop))[:, None]
        run = Run().hooked(model.encoder.embed, output=lambda y: y * like(kept, y))
        logits = np.array(to_host(model(batch, run)[0]), float)  # (outputs, classes)
        own = logits[outputs, batch.targets]
        logits[outputs, batch.targets] = -np.inf
        return own - np.logaddexp.reduce(logits, axis=1)

    end = len(ids) - (model.config.body == "bert")  # its last piece is a marker
    without = [log_odds(first, stop) for first, stop in pairwise([*firsts, end])]
    return log_odds(0, 0)[:, None] - np.stack(without, axis=1)

"""Which pieces each of an encoder's outputs adds up, and with what weights. This is host work."""

from typing import Any, Literal

import numpy as np

from ..backend import Ids
from ..packing import Packing

type Pooling = Literal["first", "mean", "even", "rare"]


def pooling_weights(
    kind: Pooling, ids: Ids, pieces: Packing, firsts: Ids, outputs: Packing
) -> tuple[Ids, Any]:
    """(pieces,) each piece's output or -1, and its weight. An output runs to the next one's first.

    first   1 for an output's first piece, and 0 for its others
    mean    1 / n, for n pieces
    even    1 / sqrt(n), so that the weights have a length of 1
    rare    log(id + 2), scaled to a length of 1. Ids go by frequency, so by Zipf's law this is
            close to the inverse document frequency of TF-IDF.
    """
    rows = np.arange(pieces.tokens)
    starts = pieces.starts[outputs.owners] + firsts  # (outputs,)
    owners = np.maximum(np.searchsorted(starts, rows, "right") - 1, 0)
    inside = (outputs.owners[owners] == pieces.owners) & (starts[owners] <= rows)
    if kind == "first":
        return np.where(inside, owners, -1), 1.0 * (starts[owners] == rows)
    w = inside * (np.log(ids + 2) if kind == "rare" else 1.0)
    total = np.bincount(owners, w * w)[owners] + ~inside  # never 0
    return np.where(inside, owners, -1), w / (total if kind == "mean" else np.sqrt(total))

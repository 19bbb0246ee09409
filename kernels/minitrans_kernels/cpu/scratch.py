"""The room that attention needs for its weights. Kernels allocate nothing themselves."""

import numpy as np

from .jit import Array

TILE = 32  # queries at a time


def scratch_for(keys: int, heads: int, least_rows: int = 0) -> Array:
    """It holds (keys, TILE) weights for a tile of queries, or (heads, keys) for one query."""
    return np.empty((max(least_rows, keys * -(-heads // TILE)), TILE), np.float32)

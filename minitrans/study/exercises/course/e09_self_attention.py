"""9. Multi-head self-attention, on a batch.

A batch is its sequences laid end to end. A sequence is a range of rows and a head a range of
columns, so each (sequence, head) is one tile, to which exercise 7 applies.

Each inner layer returned its own backward pass, which also takes care of its parameters. Call
them in reverse. x is used three times: what does that mean for dx?
"""

# ruff: noqa: RUF059  (the unused names are for your answer)

import numpy as np
from e01_linear import Linear
from e07_attention import attention, attention_backward  # noqa: F401  (for your answer)

from minitrans.layers import Layer


class SelfAttention(Layer):
    def __init__(self, width, heads):
        self.query = Linear(width, width)
        self.key = Linear(width, width)
        self.value = Linear(width, width)
        self.out = Linear(width, width)
        self.head_width = width // heads

    def forward(self, x, run):
        q, query_backward = self.query(x, run)  # (tokens, width)
        k, key_backward = self.key(x, run)
        v, value_backward = self.value(x, run)

        packing = run.packing_of(x)
        tiles = [
            np.s_[start : start + length, column : column + self.head_width]
            for start, length in zip(packing.starts, packing.lengths, strict=True)
            for column in range(0, x.shape[1], self.head_width)
        ]
        mixed = np.zeros_like(v)
        for tile in tiles:
            mixed[tile] = attention(q[tile], k[tile], v[tile])
        y, out_backward = self.out(mixed, run)

        def backward(dy):
            """Return dx."""
            raise NotImplementedError("exercise 9")

        return y, backward

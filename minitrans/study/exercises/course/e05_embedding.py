"""5. An embedding: y[t] = table[ids[t]].

A lookup copies, so its backward pass sends each row of dy back to where it came from. What does a
row of the table get if two tokens read it? Try `a = np.zeros(3); a[[0, 0]] += 1` before you trust
it, and then look up `np.add.at`.
"""

import numpy as np  # noqa: F401  (for your answer)

from minitrans.layers import Layer, Parameter


def embed(table, ids):
    """(vocabulary, width), and (tokens,) integers -> (tokens, width)"""
    return table[ids]


def embed_backward(dy, ids, dtable):
    """Add to dtable. There is nothing to return."""
    raise NotImplementedError("exercise 5")


class Embedding(Layer):
    def __init__(self, size, width):
        self.table = Parameter((size, width), "table", std=1)

    def forward(self, ids, run):
        y = embed(self.table.value, ids)
        return y, lambda dy: embed_backward(dy, ids, run.grad(self.table))

"""7. Causal attention, for one head of one sequence.

    S = q k^T / sqrt(width), and -inf where a key comes after its query
    A = softmax(S)
    y = A v

Go through the lines from the last to the first: dA and dv, then dS, then dq and dk. Two are matrix
products, as in exercise 1, and the third is exercise 3. Does the mask need a step of its own?
"""

import numpy as np
from e03_softmax import softmax, softmax_backward  # noqa: F401  (for your answer)


def attention_weights(q, k):
    """A: (tokens, tokens)"""
    scores = q @ k.T * q.shape[1] ** -0.5
    return softmax(np.where(np.tri(len(q), dtype=bool), scores, -np.inf))


def attention(q, k, v):
    """Each is (tokens, width), and so is y."""
    return attention_weights(q, k) @ v


def attention_backward(dy, q, k, v):
    """Return dq, dk, dv."""
    raise NotImplementedError("exercise 7")

"""4. Cross-entropy: loss[t] = -log p[t, target[t]], with p = softmax(logits).

You could chain the logarithm's backward pass to the softmax's, but that divides by a p that may be
0. Write the loss as log(sum(exp(logits))) - logits[target] instead, and differentiate both terms.
The result is short. Each token's loss has its own gradient, dlosses[t].
"""

import numpy as np
from e03_softmax import softmax  # noqa: F401  (for your answer)


def cross_entropy(logits, targets):
    """(tokens, vocabulary), and (tokens,) integers -> (tokens,)"""
    shifted = logits - logits.real.max(axis=1, keepdims=True)
    return np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(logits)), targets]


def cross_entropy_backward(dlosses, logits, targets):
    """Return dlogits. The targets are integers, and have no gradient."""
    raise NotImplementedError("exercise 4")

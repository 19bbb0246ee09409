"""3. Softmax: p[j] = exp(s[j]) / sum over k of exp(s[k]), in each row.

s[k] is in the numerator of p[k], and in the denominator of every p[j]. Find dp[j]/ds[k] for j = k
and for j != k, in terms of p. Then sum over j against dp[j]. No Jacobian matrix is needed.

A test for your answer: adding a constant to a row changes nothing, so each row of ds sums to 0.
"""

import numpy as np


def softmax(scores):
    """(rows, columns) -> the same shape. Subtracting the largest score only prevents overflow."""
    powers = np.exp(scores - scores.real.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def softmax_backward(dp, p):
    """Return dscores."""
    raise NotImplementedError("exercise 3")

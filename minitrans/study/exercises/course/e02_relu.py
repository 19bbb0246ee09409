"""2. ReLU: y = max(x, 0).

Each input moves one output, so there is nothing to sum. At what rate does it move it, on each side
of 0? You can tell the side from y, so x need not be kept.
"""

import numpy as np

from minitrans.layers import Layer


def relu(x):
    return np.maximum(x, 0)


def relu_backward(dy, y):
    """Return dx."""
    raise NotImplementedError("exercise 2")


class ReLU(Layer):
    def forward(self, x, run):
        y = relu(x)
        return y, lambda dy: relu_backward(dy, y)

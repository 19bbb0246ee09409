"""6. LayerNorm: y = gain z + bias, with z = (x - mean(x)) / s and s = sqrt(variance(x) + eps).

The mean and the variance are over one token's features. Start with dgain, dbias and dz. Then x
reaches z by three paths: directly, through the mean, and through s. Their gradients add.

A test for your answer: shifting a row of x changes nothing, so each row of dx sums to 0.
"""

import numpy as np

from minitrans.layers import Layer, Parameter

EPS = 1e-5


def normalise(x):
    """(tokens, width) -> z of that shape, and s (tokens, 1)"""
    centred = x - x.mean(axis=1, keepdims=True)
    s = np.sqrt((centred * centred).mean(axis=1, keepdims=True) + EPS)
    return centred / s, s


def layer_norm(x, gain, bias):
    z, _ = normalise(x)
    return gain * z + bias


def layer_norm_backward(dy, x, gain, dgain, dbias):
    """Add to dgain and dbias, and return dx."""
    raise NotImplementedError("exercise 6")


class LayerNorm(Layer):
    def __init__(self, width):
        self.gain = Parameter((width,), mean=1)
        self.bias = Parameter((width,))

    def forward(self, x, run):
        gain, bias = self.gain, self.bias

        def backward(dy):
            return layer_norm_backward(dy, x, gain.value, run.grad(gain), run.grad(bias))

        return layer_norm(x, gain.value, bias.value), backward

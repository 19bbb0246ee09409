"""8. ByteNet's masked dilated convolution, for one sequence.

    y[t] = b + sum over taps j of x[t - delay(j)] W[j],  with delay(j) = (taps - 1 - j) dilation

x is 0 before the sequence starts, and no tap reads the future. Each tap is a linear map of a
delayed x. What is the backward pass of a delay? Mind the taps that reach past the whole sequence.
"""

import numpy as np

from minitrans.layers import Layer, Parameter


def delayed(x, delay):
    """Row t is x[t - delay], or zeros."""
    return np.pad(x, [(delay, 0), (0, 0)])[: len(x)]


def convolve(x, weight, bias, dilation):
    """(tokens, inputs), (taps, inputs, outputs), (outputs,) -> (tokens, outputs)"""
    taps = len(weight)
    return bias + sum(delayed(x, (taps - 1 - j) * dilation) @ weight[j] for j in range(taps))


def convolve_backward(dy, x, weight, dweight, dbias, dilation):
    """Add to dweight and dbias, and return dx."""
    raise NotImplementedError("exercise 8")


class Convolution(Layer):
    """A batch is its sequences laid end to end. `split` cuts the rows into those sequences."""

    def __init__(self, inputs, outputs, taps, dilation):
        self.weight = Parameter((taps, inputs, outputs), "matrix", std=(taps * inputs) ** -0.5)
        self.bias = Parameter((outputs,))
        self.dilation = dilation

    def forward(self, x, run):
        split, weight = run.packing_of(x).split, self.weight.value
        ys = [convolve(rows, weight, self.bias.value, self.dilation) for rows in split(x)]

        def backward(dy):
            grads = run.grad(self.weight), run.grad(self.bias)
            dxs = [
                convolve_backward(drows, rows, weight, *grads, self.dilation)
                for drows, rows in zip(split(dy), split(x), strict=True)
            ]
            return np.concatenate(dxs)

        return np.concatenate(ys), backward

"""1. A linear map: y[t, o] = sum over i of x[t, i] W[i, o], plus b[o].

The chain rule: a value's gradient is the sum, over every output that it moves, of that output's
gradient times the rate at which it moves it. Which outputs does x[t, i] move? And W[i, o]? And
b[o]? Each answer is one matrix product or one sum, and the shapes leave little choice.
"""

from minitrans.layers import Layer, Parameter


def linear(x, weight, bias):
    """(tokens, inputs), (inputs, outputs), (outputs,) -> (tokens, outputs)"""
    return x @ weight + bias


def linear_backward(dy, x, weight, dweight, dbias):
    """Add to dweight and dbias, and return dx."""
    raise NotImplementedError("exercise 1")


class Linear(Layer):
    """A layer owns parameters. It returns its output, and the function that goes back."""

    def __init__(self, inputs, outputs):
        self.weight = Parameter((inputs, outputs), "matrix", std=inputs**-0.5)
        self.bias = Parameter((outputs,))

    def forward(self, x, run):
        weight, bias = self.weight, self.bias

        def backward(dy):
            return linear_backward(dy, x, weight.value, run.grad(weight), run.grad(bias))

        return linear(x, weight.value, bias.value), backward

"""Inputs, layers and functions that several tests of the checker share."""

import numpy as np

from minitrans.layers import Layer, Parameter

X = np.random.default_rng(0).standard_normal((5, 4))
IDS = np.array([2, 0, 2, 1, 3])


class Scale(Layer):
    def __init__(self, dx_error=0.0, dgain_error=0.0):
        self.gain, self.errors = Parameter((4,), mean=1), (dx_error, dgain_error)

    def forward(self, x, run):
        def backward(dy):
            run.grad(self.gain)[...] += (dy * x).sum(axis=0) * (1 + self.errors[1])
            return dy * self.gain.value * (1 + self.errors[0])

        return x * self.gain.value, backward


class BatchNorm(Layer):
    whole_batch = True

    def __init__(self):
        self.mean = Parameter((4,), "statistic")

    def forward(self, x, run):
        if not run.training:
            return x - self.mean.value, lambda dy: dy
        self.mean.value += 0.1 * (x.mean(axis=0) - self.mean.value)
        z = (x - x.mean(axis=0)) / x.std(axis=0)
        return z, lambda dy: (dy - dy.mean(axis=0) - z * (dy * z).mean(axis=0)) / x.std(axis=0)


def in_float32(x):
    y = np.tanh(x.astype(np.float32))
    return y.astype(x.dtype), lambda dy: dy * (1 - y * y)

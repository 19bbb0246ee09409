"""The checker raises no false alarm."""

import numpy as np
import pytest

from minitrans import check_function, check_layer, ops
from minitrans import layers as L
from minitrans.layers import Layer, LayerNorm, Linear, Parameter, Sequential
from tests.study.subjects import IDS, BatchNorm, Scale, X, in_float32


def relu(x):
    return np.maximum(x, 0), lambda dy: dy * (x > 0)


def tanh(x):
    y = np.tanh(np.asarray(x))
    return y, lambda dy: dy * (1 - y * y)


def lookup(table, ids):
    return table[ids], lambda dy: ops.scatter_rows(dy, ids, len(table))


def loss(targets, logits, smoothing):
    def backward(dy):
        return None, ops.cross_entropy_backward(dy, logits, targets, smoothing), None

    return ops.cross_entropy(logits, targets, smoothing), backward


def classic_loss(logits, targets):
    """A Python number, and a backward pass that uses up what was saved."""
    p, rows = ops.softmax(logits), np.arange(len(logits))

    def backward(dy):
        p[rows, targets] -= 1
        return p * dy / len(p)

    return float(-np.log(p[rows, targets]).mean()), backward


def pool(x):
    winners = np.arange(len(x))[:, None] == x.argmax(axis=0)
    return x.max(axis=0), lambda dy: dy * winners


def hidden(scores):
    seen = np.tri(*scores.shape, dtype=bool)
    return np.where(seen, scores, -np.inf), lambda dy: dy * seen


def cancels(x):
    """The variance as a difference of two large numbers."""
    mean = x.mean(axis=1, keepdims=True)
    s = np.sqrt((x * x).mean(axis=1, keepdims=True) - mean * mean)
    z = (x - mean) / s
    return z, lambda dy: (dy - dy.mean(1)[:, None] - z * (dy * z).mean(1)[:, None]) / s


def wide_relus(x, weight):
    before = x @ weight
    return np.abs(before), lambda dy: (
        dy * np.sign(before) @ weight.T,
        x.T @ (dy * np.sign(before)),
    )


LARGE = np.random.default_rng(1).standard_normal((2, 200, 200))
RIGHT_FUNCTIONS = {
    "ids": (lookup, X, IDS),
    "ids first, and a setting": (loss, IDS, X, 0.1),
    "classic loss": (classic_loss, X, IDS),
    "a size": (lambda x, n: (x**n, lambda dy: dy * n * x ** (n - 1)), X, 3),
    "a mask": (lambda x, keep: (x * keep, lambda dy: dy * keep), X, X > 0),
    "integer data": (lambda x: (x * x, lambda dy: 2 * x * dy), np.arange(4)),
    "a number": (lambda x: (np.exp(x), lambda dy: dy * np.exp(x)), 0.5),
    "an unused input": (lambda x, unused: (2 * x, lambda dy: (2 * dy, None)), X, X),
    "dy itself": (lambda a, b: (a + b, lambda dy: (dy, dy)), X, 2 * X),
    "on the kink": (relu, np.array([-1.0, 0.0, 1.0])),
    "all on the kink": (relu, np.zeros((2, 3))),
    "near the kink": (relu, np.array([-1.0, 1e-7, 1.0])),
    "many kinks": (wide_relus, *LARGE),
    "ties": (pool, np.ones((3, 2))),
    "minus infinity": (hidden, X),
    "a root": (lambda x: (np.sqrt(x), lambda dy: dy * 0.5 / np.sqrt(x)), np.abs(X)),
    "steep": (lambda x: (np.sin(3e3 * x), lambda dy: dy * 3e3 * np.cos(3e3 * x)), X),
    "tiny": (lambda x: (np.log(x), lambda dy: dy / x), 1e-7 * np.abs(X)),
    "huge": (lambda x: (x**3, lambda dy: dy * 3 * x * x), 1e6 * X),
    "an offset": (lambda x: (np.abs(x) + 1e7, lambda dy: dy * np.sign(x)), X),
    "cancellation": (cancels, 3000 + X),
    "saturated": (lambda x: (np.tanh(x), lambda dy: dy * (1 - np.tanh(x) ** 2)), 50 + X),
    "saturating": (tanh, np.arange(10.0, 30).reshape(5, 4)),
    "float32 inside": (in_float32, X),
    "float32 inside, saturated": (in_float32, 100 * X),
    "a float32 gradient": (lambda x: (x * x, lambda dy: (2 * x * dy).astype(np.float32)), X),
    "a float64 constant": (lambda x: (x * X, lambda dy: dy * X), X),
    "no rows": (relu, np.zeros((0, 3))),
}


@pytest.mark.parametrize("name", RIGHT_FUNCTIONS)
def test_a_right_function_passes(name):
    for seed in range(3):
        check = check_function(*RIGHT_FUNCTIONS[name], seed=seed)
        assert check, check
        assert not check.note


class Keyed(Layer):
    def forward(self, x, run):
        self.last_input = x  # only to look at
        keep = np.random.default_rng([run.key, self.site]).random(x.shape) > 0.5 * run.training
        return x * keep, lambda dy: dy * keep


class OneSequence(Layer):
    def forward(self, x, run):
        if len(run.packing_of(x)) > 1:
            raise ValueError("one sequence only")
        return x.cumsum(axis=0), lambda dy: dy[::-1].cumsum(axis=0)[::-1]


class Root(Layer):
    """Added noise would take the parameter below 0."""

    def __init__(self):
        self.variance = Parameter((4,), mean=1e-3)

    def forward(self, x, run):
        root = np.sqrt(self.variance.value)

        def backward(dy):
            run.grad(self.variance)[...] += dy.sum(axis=0) * 0.5 / root
            return dy

        return x + root, backward


RIGHT_LAYERS = {
    "nothing": (Sequential(), X),
    "batch statistics": (BatchNorm(), X),
    "its own dropout": (Keyed(), X),
    "one sequence": (OneSequence(), X),
    "positive weights": (Root(), X),
    "zeros into a kink": (Sequential(L.ReLU(), Linear(4, 2)), np.zeros((3, 4))),
    "a dead ReLU": (Sequential(L.ReLU(), L.ReLU(), LayerNorm(4)), -np.abs(X)),
    "one token": (L.SelfAttention(4, 2), X[:1]),
    "a list": (Linear(2, 2), [[1.0, 2.0]]),
    "float32": (Linear(4, 2).initialize(), X.astype(np.float32)),
    "three axes": (L.GELU(), X.reshape(5, 2, 2)),
    "frozen": (Sequential(Linear(4, 4), Scale(dgain_error=1), Linear(4, 2)).freeze("0,1"), X),
    "all frozen": (L.SelfAttention(4, 2).initialize().freeze("*"), X),
    "tied": (Sequential(*[Linear(4, 4)] * 2), X),
    "identity branch": (L.PreNormResidual(Sequential(), Sequential()), X),
}


@pytest.mark.parametrize("name", RIGHT_LAYERS)
def test_a_right_layer_passes(name):
    check = check_layer(*RIGHT_LAYERS[name])
    assert check, check
    assert not check.note


def softmax(x):
    p = ops.softmax(x)
    return p, lambda dp: ops.softmax_backward(dp, p)


@pytest.mark.parametrize("scale", [1e-3, 10, 100])
def test_right_code_passes_at_any_scale(scale):
    for seed in range(4):
        x = scale * np.random.default_rng(seed).standard_normal((5, 4))
        checks = [check_function(function, x, seed=seed) for function in (tanh, softmax)]
        for layer in (L.SelfAttention(4, 2), Sequential(Linear(4, 3), L.Tanh())):
            checks.append(check_layer(layer, x, training=False, seed=seed))
        assert all(check and check.method == "complex" for check in checks), checks

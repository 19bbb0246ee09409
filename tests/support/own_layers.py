"""A user's layer inside a model, and the check that such a model decodes correctly."""

import numpy as np
from numpy.testing import assert_allclose

from minitrans import Batch, Sequences
from minitrans.layers import (
    Layer,
    Linear,
    Parameter,
    Run,
    SelfAttention,
)
from tests.decoding.test_fused import build

W = 8
SOURCE = Sequences.of([[3, 4, 5, 1], [6, 1], [7, 7, 1]])


class Own(Layer):
    """y = function(self, x, run)"""

    def __init__(self, function):
        self.function = function
        self.gain = Parameter((W,), mean=1, std=0.3)
        self.gate = Parameter((1,))
        self.maps = [Linear(W, W) for _ in range(3)]

    def forward(self, x, run):
        return self.function(self, x, run), None

    def each(self, x, run):
        return [layer(x, run)[0] for layer in self.maps]


def by_sequence(function, x, run):
    return np.concatenate([function(part) for part in run.packing_of(x).split(x)])


def shifted(x, lag=1):
    return np.concatenate([np.zeros_like(x[:lag]), x[:-lag]])


class LocalAttention(SelfAttention):
    def attend(self, q, k, v, queries, keys, run):
        return v + np.concatenate([shifted(own) for own in queries.split(k)]), None


def holding(layer, **config):
    model = build(**config)
    (model.decoder.body if config.get("copy") else model.decoder).blocks.steps["own"] = layer
    return model.repack()


def assert_steps_equal_the_pass(model, stepper, source=SOURCE, length=10):
    ids, rows = np.random.default_rng(0).integers(3, 9, (3, length)), np.arange(3)
    whole = [
        model(Batch(source.take(np.array([i])), Sequences.of([ids[i]]), ids[i]), Run())[0][:, :9]
        for i in rows
    ]
    stepper.feed(ids[:, :2])
    for t in range(2, length):
        if t in (4, 6, 7):
            chosen = np.array({4: [2, 0, 1], 6: [0, 0, 2, 1], 7: [3, 1]}[t])
            stepper.select(chosen)
            rows = rows[chosen]
        logits = stepper.feed(ids[rows, t : t + 1])
        assert_allclose(logits[:, :9], [whole[i][t] for i in rows], atol=1e-4)

"""The checks of causality, leaks between sequences and cached decoding."""

import random

import numpy as np
import pytest

from minitrans import Packing, check_layer
from minitrans import layers as L
from minitrans.layers import Layer, Linear, Sequential
from minitrans.study.cases.draw import Draw
from minitrans.study.cases.models import small_batch, small_model
from tests.study.subjects import BatchNorm, Scale, X


def test_a_causal_layer_that_ignores_the_cache_decodes_rightly():
    class RunningSum(Layer):
        def forward(self, x, run):
            owners = run.packing_of(x).owners
            reads = np.tril(owners[:, None] == owners).astype(x.dtype)
            return reads @ x, lambda dy: reads.T @ dy

    layer = Sequential(Linear(4, 4), RunningSum())
    assert check_layer(layer, X, causal=True, separate=True, cached=True)


def test_batch_statistics_are_no_leak():
    assert check_layer(BatchNorm(), X, separate=True)


@pytest.mark.parametrize("arch", ["transformer", "bytenet", "rnn"])
def test_a_model_is_causal_keeps_sequences_apart_and_decodes_with_a_cache(arch):
    d = Draw(random.Random(0))
    model = small_model(d, arch=arch)
    check = check_layer(model, small_batch(d, model), causal=True, separate=True, cached=True)
    assert check, check


def test_a_layer_may_give_a_row_for_each_sequence():
    layer = Sequential(Linear(4, 3), L.MeanPool(), Linear(3, 2))
    assert check_layer(layer, X, separate=True)
    assert check_layer(L.MeanPool(), X, Packing([2, 0, 3]), separate=True)
    assert check_layer(Sequential(L.MeanPool(), Scale(dgain_error=1)), X).layer == "1 (Scale)"


class Marked(Layer):
    def __init__(self, inner):
        self.inner = inner

    @L.incremental
    def forward(self, x, run):
        return self.inner(x, run)


def test_a_wrong_mark_fails_without_being_asked():
    class Forgets(Layer):
        @L.incremental
        def forward(self, x, run):
            owners = run.packing_of(x).owners
            reads = np.tril(owners[:, None] == owners).astype(x.dtype)
            return reads @ x, lambda dy: reads.T @ dy

    for layer in (Forgets(), Sequential(L.SelfAttention(4, 2), Marked(Forgets()))):
        summary = check_layer(layer, X, training=True).summary
        assert "Forgets is @incremental, but with a cache, position 2 differs" in summary


@pytest.mark.parametrize(
    "layer",
    [
        Sequential(L.SelfAttention(4, 2), Marked(Linear(4, 2))),
        Marked(L.SelfAttention(4, 2)),
        Marked(L.Convolution(4, 2, 3, 1, "centred")),
        Marked(L.BidirectionalGRU(4, 2)),
        Sequential(L.MeanPool(), Marked(Linear(4, 2))),
    ],
)
def test_a_right_mark_passes_among_layers_that_are_not_causal(layer):
    check = check_layer(layer, X, training=False)
    assert check, check

"""Every faster twin gives what its plain function gives."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

from minitrans import Batch, Sequences, ops
from minitrans.layers import FeedForward, LayerNorm, PreNormResidual, Run
from minitrans.layers.fusable import FUSIONS
from minitrans.models import ModelConfig, Transformer, Vocabulary, fusions
from minitrans.models.objective import add_gradient
from minitrans.study.cases.models import SYMBOLS, small_batch
from tests.support.toys import draws, random_model

MODELS = [
    {"activation": "relu", "norm": "layer", "norm_position": "pre", "dropout": 0.2},
    {"activation": "gelu", "norm": "rms", "norm_position": "pre", "positions": "rotary"},
    {"activation": "swiglu", "norm": "layer", "norm_position": "pre", "dropout": 0.2},
    {"arch": "bytenet", "pairs": False},
    {},
]
WIDER_OPS = [
    "add_dropout", "attention", "cross_entropy_with_gradient", "layer_norm_relu",
    "linear_activation", "linear_residual", "linears", "relu_linear_backward",
]  # fmt: skip


def everything(model, batch):
    """Losses with and without a backward pass, and the gradient, after that is taken thrice."""
    objective, run = model.objective(0.1), Run(model.zero_grads(), training=True, key=3)
    loss, backward = objective(model, batch, run)
    assert not run.grads.flat.any()
    backward(0.3)
    backward(1.0)
    again = add_gradient(objective, model, batch, run, 0.0, 0.7)
    others = objective(model, batch, Run())[0], model.negative_log_likelihood(batch)
    return np.hstack([loss, again, *others, run.grads.flat])


def noted(function, name, used):
    def call(*arguments):
        result = function(*arguments)
        if result is not None:
            used.add(name)
        return result

    return call


def test_every_twin_equals_its_plain_function():
    used = set()

    @settings(max_examples=4)
    @given(draws)
    def compare(fixed, most, d):
        model = random_model(d, **fixed)
        model = model.freeze("*.table") if d.flag() else model
        batch = small_batch(d, model)
        batch = replace(batch, weights=d.choice([None, 0.5 * np.arange(len(batch.targets))]))
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(fusions.MOST_LOGITS, "numpy", most)
            for name in WIDER_OPS:
                patch.setattr(ops, name, noted(getattr(ops, name), name, used))
            for function, twin in FUSIONS.items():
                patch.setitem(FUSIONS, function, noted(twin, function, used))
            fused = everything(model, batch)
            for function in FUSIONS:
                patch.setitem(FUSIONS, function, None)
            for name in WIDER_OPS:
                patch.delattr(ops, name)
            assert_allclose(fused, everything(model, batch), rtol=1e-10, atol=1e-12)

    for fixed in MODELS:
        for most in (SYMBOLS, 1 << 20):
            compare(fixed, most)
    assert used == {*FUSIONS, *WIDER_OPS}


def test_a_branch_with_a_call_of_its_own_is_called():
    class Silent(FeedForward):
        def __call__(self, x, run):
            return 0 * x, lambda dy: 0 * dy

    block = PreNormResidual(Silent(4, 8), LayerNorm(4)).initialize(dtype=float)
    x = np.arange(12.0).reshape(3, 4)
    assert_allclose(block(x, Run(block.zero_grads()))[0], x)


@settings(max_examples=4)
@given(draws)
def test_many_logits_exist_only_in_pieces(d):
    model, rows, dot_rows = random_model(d), [], ops.dot_rows
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(fusions.MOST_LOGITS, "numpy", 2 * SYMBOLS)
        patch.setattr(ops, "dot_rows", lambda x, table: rows.append(len(x)) or dot_rows(x, table))
        everything(model, small_batch(d, model))
    assert max(rows) <= 2


def test_a_training_step_in_pieces_holds_no_second_gradient_of_the_table(monkeypatch):
    model = Transformer(ModelConfig(width=32, layers=1), Vocabulary(20_000)).initialize()
    batch, run = Batch.of_text(Sequences.of([range(9)])), Run(model.zero_grads())
    monkeypatch.setitem(fusions.MOST_LOGITS, "numpy", 40_000)
    add_gradient(model.objective(), model, batch, run, 0.0, 0.5)  # it may load the kernels
    tracemalloc.start()
    add_gradient(model.objective(), model, batch, run, 0.0, 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.decoder.head.table.value.nbytes / 2

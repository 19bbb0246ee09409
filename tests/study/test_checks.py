"""The checker itself: planted mistakes must fail, and be named."""

import random

import numpy as np
import pytest

from minitrans import Packing, check_function, check_layer, gradcheck, ops
from minitrans.errors import InputError
from minitrans.layers import Layer, LayerNorm, Linear, Parameter, Sequential
from minitrans.study.cases import run_check

X = np.random.default_rng(0).standard_normal((5, 4))


class Scale(Layer):
    def __init__(self, dx_error=0.0, dgain_error=0.0):
        self.gain, self.errors = Parameter((4,), mean=1), (dx_error, dgain_error)

    def forward(self, x, run):
        def backward(dy):
            run.grad(self.gain)[...] += (dy * x).sum(axis=0) * (1 + self.errors[1])
            return dy * self.gain.value * (1 + self.errors[0])

        return x * self.gain.value, backward


def test_a_right_layer_passes_by_complex_step():
    check = check_layer(Scale(), X)
    assert check.passed
    assert check.method == "complex"


@pytest.mark.parametrize(("errors", "tensor"), [((1e-8, 0), "the input"), ((0, 1e-8), "1.1.gain")])
def test_a_tiny_mistake_fails_and_the_innermost_layer_is_named(errors, tensor):
    stack = Sequential(Linear(4, 4), Sequential(LayerNorm(4), Scale(*errors)), Linear(4, 2))
    check = check_layer(stack, X, Packing([2, 3]))
    assert (check.passed, check.layer, check.tensor) == (False, "1.1 (Scale)", tensor)
    assert "1.1 (Scale)" in str(check)


def test_a_mistake_that_unit_gains_hide_fails():
    class ForgetsTheGain(Scale):
        def forward(self, x, run):
            y, backward = super().forward(x, run)
            return y, lambda dy: backward(dy) / self.gain.value

    assert not check_layer(ForgetsTheGain().initialize(), X)


def test_a_planted_mistake_in_an_op_fails_the_whole_model(monkeypatch):
    right = ops.dot_rows_backward
    monkeypatch.setattr(ops, "dot_rows_backward", lambda *a: right(*a) * (1 + 1e-7))
    check = run_check("Transformer", random.Random(0))
    assert (check.passed, check.layer) == (False, "decoder.head (Unembedding)")


def test_checking_leaves_the_layer_alone():
    layer = Linear(4, 2).initialize()
    before = layer.weights.flat.copy()
    assert check_layer(layer, X)
    np.testing.assert_array_equal(layer.weight.value.ravel(), before[:8])


@pytest.mark.parametrize(
    "unsafe", [np.abs, lambda x: np.hypot(x, 0), lambda x: np.sqrt(x.astype(float) ** 2)]
)
def test_code_that_is_not_complex_safe_gets_central_differences(unsafe):
    right = check_function(lambda x: (unsafe(x), lambda dy: dy * np.sign(x)), X)
    assert (right.passed, right.method) == (True, "central")
    assert not check_function(lambda x: (unsafe(x), lambda dy: dy * np.sign(x) * 1.001), X)


@pytest.mark.parametrize("wrong", [lambda dy: None, lambda dy: dy.T, lambda dy: dy * np.nan])
def test_a_missing_misshapen_or_nan_gradient_fails(wrong):
    assert not check_function(lambda x: (x, wrong), X)


def test_checks_are_chosen_by_part_of_their_name():
    names = [check.name for check in gradcheck(["layer-norm"])]
    assert names == ["layer_norm", "LayerNorm", "layer_norm kernel", "layer_norm_backward kernel"]
    with pytest.raises(InputError, match="is it softmax"):
        gradcheck(["softmux"])

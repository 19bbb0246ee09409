"""The checker finds tiny mistakes, and says where they are."""

import random

import numpy as np
import pytest

from minitrans import Batch, Packing, Sequences, check_function, check_layer, gradcheck, ops
from minitrans import layers as L
from minitrans.errors import InputError
from minitrans.layers import LayerNorm, Linear, Sequential
from minitrans.models import ModelConfig, Transformer, Vocabulary
from minitrans.models.objective import TeacherForcing
from minitrans.study.cases import run_check
from tests.study.subjects import IDS, Scale, X, in_float32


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
    names = [check.name for check in gradcheck(["rms-norm"])]
    assert names == ["rms_norm", "RMSNorm", "rms_norm kernel", "rms_norm_backward kernel"]
    with pytest.raises(InputError, match="is it softmax"):
        gradcheck(["softmux"])


@pytest.mark.parametrize("scale", [1e-3, 10, 100])
def test_rounding_excuses_no_tiny_mistake(scale):
    layer = Sequential(Scale(dx_error=1e-8), L.SelfAttention(4, 2))
    assert check_layer(layer, scale * X).layer == "0 (Scale)"


def test_a_mistake_that_saturation_hides_fails():
    check = check_function(lambda x: (np.tanh(x), lambda dy: 0 * dy), 100 + X)
    assert "for inputs as large as 2:" in check.summary


@pytest.mark.parametrize("size", [1e-7, 1, 1e4])
def test_a_negated_gradient_has_a_relative_error_of_two(size):
    def negated(x):
        return size * np.sin(x), lambda dy: -size * dy * np.cos(x)

    for seed in range(5):
        assert check_function(negated, X, seed=seed).relative_error == pytest.approx(2)


def test_a_cause_explains_the_gap_however_small():
    def nearly(x):
        return np.sin(x), lambda dy: dy * np.cos(x) * (1 + 1e-9 * x)

    assert "right to 9 digits" in check_function(nearly, X, seed=1).cause
    assert "1.0000000003 times" in check_layer(Scale(dgain_error=3e-10), X).cause


def test_a_check_of_a_model_covers_its_own_objective():
    class Ascends(Transformer):
        def objective(self, smoothing=0.0):
            def wrong(model, batch, run, progress=0.0):
                loss, backward = TeacherForcing(smoothing)(model, batch, run)
                return loss, lambda dloss: backward(-dloss)

            return wrong

    model = Ascends(ModelConfig(width=4, heads=1, layers=1, ff_width=2), Vocabulary(6))
    check = check_layer(model, Batch.of_text(Sequences.of([[3, 4, 5], [5, 3]])))
    assert "Ascends FAILED in its objective" in check.summary
    assert "a sign" in check.cause


@pytest.mark.parametrize("target", [IDS, IDS / 2])
def test_a_loss_needs_no_gradient_for_its_target(target):
    def loss(factor):
        def squared(output, y):
            gap = output - y[:, None]
            return float((gap**2).mean()), lambda dloss: dloss * factor * gap / gap.size

        return squared

    assert check_function(loss(2), X, target)
    assert "0.5 times" in check_function(loss(1), X, target).cause


@pytest.mark.parametrize(("scale", "error"), [(1e-3, 1e-5), (1, 1e-3)])
def test_code_in_float32_is_held_to_its_own_rounding(scale, error):
    def wrong(x):
        y, backward = in_float32(x)
        return y, lambda dy: backward(dy) * (1 + error)

    for seed in range(3):
        assert check_function(in_float32, scale * X, seed=seed)
        assert "the gradient of input 1 is wrong" in check_function(wrong, scale * X).summary

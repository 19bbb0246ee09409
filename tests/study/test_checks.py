"""The checker itself: tiny mistakes fail, and right code never does."""

import random

import numpy as np
import pytest

from minitrans import Batch, Packing, Sequences, check_function, check_layer, gradcheck, ops
from minitrans import layers as L
from minitrans.errors import InputError
from minitrans.layers import Layer, LayerNorm, Linear, Parameter, Sequential
from minitrans.models import ModelConfig, Transformer, Vocabulary
from minitrans.models.objective import TeacherForcing
from minitrans.study.cases import run_check
from minitrans.study.cases.draw import Draw
from minitrans.study.cases.models import small_batch, small_model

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
    names = [check.name for check in gradcheck(["rms-norm"])]
    assert names == ["rms_norm", "RMSNorm", "rms_norm kernel", "rms_norm_backward kernel"]
    with pytest.raises(InputError, match="is it softmax"):
        gradcheck(["softmux"])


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


def in_float32(x):
    y = np.tanh(x.astype(np.float32))
    return y.astype(x.dtype), lambda dy: dy * (1 - y * y)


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


IDS, LARGE = np.array([2, 0, 2, 1, 3]), np.random.default_rng(1).standard_normal((2, 200, 200))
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


def test_a_layer_may_give_a_row_for_each_sequence():
    layer = Sequential(Linear(4, 3), L.MeanPool(), Linear(3, 2))
    assert check_layer(layer, X, separate=True)
    assert check_layer(L.MeanPool(), X, Packing([2, 0, 3]), separate=True)
    assert check_layer(Sequential(L.MeanPool(), Scale(dgain_error=1)), X).layer == "1 (Scale)"


@pytest.mark.parametrize(("scale", "error"), [(1e-3, 1e-5), (1, 1e-3)])
def test_code_in_float32_is_held_to_its_own_rounding(scale, error):
    def wrong(x):
        y, backward = in_float32(x)
        return y, lambda dy: backward(dy) * (1 + error)

    for seed in range(3):
        assert check_function(in_float32, scale * X, seed=seed)
        assert "the gradient of input 1 is wrong" in check_function(wrong, scale * X).summary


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
